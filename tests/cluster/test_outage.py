"""With PostgreSQL unavailable for longer than the lease, people can still stop the spending."""

import threading
from contextlib import suppress

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond.journal.store import StoreFailure
from missiond_protocol.api.missions import ControlMission, ListMissions
from missiond_protocol.api.people import Say
from missiond_protocol.api.schedules import Clock, ControlSchedule, CreateSchedule, ListSchedules
from missiond_protocol.api.workspaces import ListWorkspaces
from missiond_protocol.errors import Unavailable
from tests.cluster.kernels import LEASE_S
from tests.cluster.pair import read_mission_from, wait_until_recorded
from tests.support.missions import Coordinator, expect_error
from tests.support.postgresql import execute


class FaultyConnection:
    """One kernel's way to the database. Once it is cut, calls fail or hang."""

    def __init__(self, store):
        self.is_whole = threading.Event()
        self.is_whole.set()
        self._hangs = False
        run = store._database.run

        def run_if_whole(*arguments):
            if not (self._hangs or self.is_whole.is_set()):
                raise StoreFailure("The journal is away.")
            self.is_whole.wait()
            return run(*arguments)

        store._database.run = run_if_whole

    def cut(self, *, hangs=False):
        self._hangs = hangs
        self.is_whole.clear()


@pytest.fixture
async def owner(mock_clock, cluster):
    mock_clock.rate = 1
    return await cluster.join("owner")


@pytest.fixture
async def connection(owner, cluster):
    connection = FaultyConnection(cluster.stores["owner"])
    yield connection
    connection.is_whole.set()


@pytest.fixture
async def mission(owner, cluster, project):
    mission = await (await owner.open_workspace(project)).create_mission("Port the parser")
    await mission.play()
    cluster.runtime[mission.coordinator].grow([2, 2])
    return mission


async def wait_until(condition):
    """The simulator and the database have no event in common to wait on."""
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


@pytest.mark.parametrize(
    ("action", "run_state", "hangs"), [("stop", "stopped", False), ("pause", "paused", True)]
)
async def test_a_halt_interrupts_holds_and_is_recorded_later(
    mock_clock, cluster, mission, connection, action, run_state, hangs
):
    root = cluster.runtime[mission.coordinator]
    connection.cut(hangs=hangs)
    mock_clock.jump(LEASE_S)
    with expect_error("control-unrecorded") as refused:
        await getattr(mission, action)()
    assert "The agents were interrupted." in refused.value.message
    assert root.busy == []

    root.receive("A shell has ended.", "shell-result")
    assert root.busy == [root]
    await wait_until(lambda: not root.busy)

    connection.is_whole.set()
    assert (await wait_until_recorded(mission, run_state)).control.complete
    if action == "pause":
        with trio.fail_after(60):
            while (await mission.snapshot()).run_state != "running":
                with suppress(Unavailable):
                    await mission.play()
        assert root.busy == [root]


async def test_nothing_else_is_done_and_what_is_shown_says_why(
    mock_clock, owner, cluster, mission, connection
):
    where = {"workspace_id": mission.workspace.id}
    connection.cut()
    mock_clock.jump(LEASE_S)
    [overview] = (await owner.perform(ListWorkspaces())).workspaces
    listed = await owner.perform(ListMissions(**where, match="port"))
    assert (overview.available, overview.running, listed.available) == (False, 1, False)
    assert overview.reason == listed.reason == "The journal is away. This is what the daemon last knew."
    assert [each.id for each in listed.missions] == [mission.id]

    with expect_error("journal-unavailable"):
        await owner.perform(Say(**where, mission_id=mission.id, request_id="more", text="Go on."))
    with expect_error("revision-conflict"):
        await owner.perform(
            ControlMission(
                **where, mission_id=mission.id, action="stop", request_id="old", expected_revision=0
            )
        )
    assert len(cluster.runtime[mission.coordinator].busy) == 7


async def test_a_halt_from_before_the_lease_expiry_survives_it_and_nothing_is_sent_first(
    mock_clock, owner, cluster, mission, connection
):
    specialist = await Coordinator(owner, mission).dispatch("lex")
    hung = cluster.runtime.faults.hang("send", times=1)
    await owner.call_tool(specialist, "report", {"outcome": "completed", "summary": "The lexer is in."})
    await hung.reached()
    connection.cut()
    with expect_error("control-unrecorded"):
        await mission.pause()
    mock_clock.jump(LEASE_S)
    with expect_error("journal-unavailable"):
        await mission.play()

    connection.is_whole.set()
    assert (await wait_until_recorded(mission, "paused")).reports[0].notification_status == "pending"
    root = cluster.runtime[mission.coordinator]
    assert not any("The lexer is in." in each.text for each in (*root.received, *root.inbox))


async def test_a_stop_at_a_kernel_that_is_cut_off_reaches_the_successor(
    mock_clock, cluster, mission, connection
):
    connection.cut()
    mock_clock.jump(LEASE_S)
    execute(cluster.database_url, "DELETE FROM missiond.leases")
    successor_kernel = await cluster.join("heir")
    at_successor = await read_mission_from(successor_kernel, mission)
    with expect_error("control-unrecorded"):
        await mission.stop()
    assert (await at_successor.snapshot()).status == "active"
    connection.is_whole.set()
    await at_successor.wait(lambda now: now.status == "stopped")
    assert successor_kernel.stats().projects == 1


async def test_another_kernel_names_the_one_to_ask(cluster, mission):
    other = await cluster.join("other")
    at_other = await read_mission_from(other, mission)
    await wait_until(lambda: other._tree._directory.owners)
    FaultyConnection(cluster.stores["other"]).cut()
    [overview] = (await other.perform(ListWorkspaces())).workspaces
    with expect_error("journal-unavailable") as refused:
        await at_other.stop()
    for text in (overview.reason, refused.value.message):
        assert text.endswith("Only its last owner, owner, can pause or stop its missions now.")


async def test_a_request_that_the_journal_leaves_hanging_ends_with_the_lease(
    mock_clock, owner, mission, connection
):
    connection.cut(hangs=True)
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(owner.perform, ListMissions(workspace_id=mission.workspace.id))
            await wait_all_tasks_blocked()
            mock_clock.jump(LEASE_S)
    assert owner.stats().projects == 0


async def test_a_schedules_run_can_be_stopped(mock_clock, owner, cluster, project, connection):
    where = {"workspace_id": (await owner.open_workspace(project)).id}
    spec = {"instructions": "Triage the inbox", "clock": Clock(time="09:00", zone="UTC")}
    one = where | {
        "schedule_id": (await owner.perform(CreateSchedule(**where, **spec, request_id="new"))).schedule.id
    }
    await owner.perform(ControlSchedule(**one, action="run-now", request_id="now"))
    connection.cut()
    mock_clock.jump(LEASE_S)
    [schedule] = (await owner.perform(ListSchedules(**where))).schedules
    root = cluster.runtime[schedule.pending.coordinator_session_id]
    assert root.busy == [root]
    with expect_error("control-unrecorded"):
        await owner.perform(ControlSchedule(**one, action="stop", request_id="stop"))
    assert root.busy == []


async def test_a_runtimes_own_clock_is_allowed_for(mock_clock, cluster, project):
    mock_clock.rate = 1
    remote = cluster.runtime.another_client()
    remote.is_local = False
    cluster.runtime.set_clock_ahead(-300)
    owner = await cluster.join("owner", runtime=remote)
    mission = await (await owner.open_workspace(project)).create_mission("Port the parser")
    await mission.play()
    borrowed = cluster.runtime.add_session(project)
    await Coordinator(owner, mission).dispatch("docs", targetSessionID=borrowed.id)
    await wait_until(lambda: owner._tree.runtimes["default"].link.index.clock_offset)
    cluster.runtime.set_clock_ahead(-290)  # Ten seconds later, as the runtime tells it.
    shell = borrowed.start_shell()
    FaultyConnection(cluster.stores["owner"]).cut()
    mock_clock.jump(LEASE_S)
    with expect_error("control-unrecorded"):
        await mission.stop()
    assert not shell.running


async def test_the_turn_that_a_final_report_excludes_can_be_stopped(
    mock_clock, owner, cluster, mission, connection
):
    await Coordinator(owner, mission).finish()
    await mission.wait(lambda now: not now.control.pending)
    root = cluster.runtime[mission.coordinator]
    connection.cut()
    mock_clock.jump(LEASE_S)
    with expect_error("journal-unavailable"):
        await mission.pause()
    assert root.busy == [root]
    with expect_error("control-unrecorded"):
        await mission.stop()
    assert root.busy == []

    connection.is_whole.set()
    assert (await wait_until_recorded(mission, "stopped")).status == "completed"


async def test_a_stop_of_an_ended_mission_leaves_the_next_one_alone(
    mock_clock, owner, cluster, mission, connection
):
    await Coordinator(owner, mission).finish()
    await mission.wait(lambda now: not now.control.pending)
    await mission.workspace.create_mission("Write the manual", coordinator_session_id=mission.coordinator)
    connection.cut()
    mock_clock.jump(LEASE_S)
    with expect_error("journal-unavailable"):
        await mission.stop()
    assert cluster.runtime[mission.coordinator].active
