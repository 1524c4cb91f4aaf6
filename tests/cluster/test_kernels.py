"""Ownership, forwarding and take-over, between kernels in one process."""

import threading
from contextlib import closing

import pytest
import trio

from missiond.journal.postgres import PostgresStore, move_to_postgres
from missiond.journal.postgres.leases import PostgresLeases
from missiond.journal.shared import Peer
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import ControlMission
from missiond_protocol.api.schedules import Clock, ControlSchedule, CreateSchedule, ListSchedules
from missiond_protocol.api.workspaces import Backup, ListWorkspaces
from missiond_protocol.errors import Conflict, NotFound, Unavailable
from tests.cluster.pair import read_mission_from
from tests.support.missions import Coordinator
from tests.support.postgresql import execute

MIDNIGHT_MS = 20_000 * 24 * 3_600_000
OWNERS = "SELECT project, address FROM missiond.owners JOIN missiond.leases ON id = lease"


async def list_overviews(kernel):
    return (await kernel.perform(ListWorkspaces())).workspaces


async def test_any_kernel_answers_for_any_project(cluster, project, tmp_path):
    first, second = await cluster.join("first"), await cluster.join("second")
    workspace = await first.open_workspace(project)
    await second.open_workspace(tmp_path)
    remote = await second.open_workspace(project)
    mission = await remote.create_mission("Port the parser")
    await mission.play()
    assert (first.stats().running_missions, second.stats().running_missions) == (1, 0)
    assert await list_overviews(first) == await list_overviews(second)
    assert [(each.directory, each.running) for each in await list_overviews(second)] == [
        (str(tmp_path), 0),
        (str(project), 1),
    ]

    with pytest.raises(Conflict, match="active missions"):
        await remote.close()
    await mission.stop()
    await remote.close()
    for closed in (workspace, remote):
        with pytest.raises(NotFound, match="no open workspace"):
            await closed.snapshot()
    reopened = await second.open_workspace(project)
    assert (await (await reopened.mission(mission.id)).snapshot()).status == "stopped"
    assert (first.stats().projects, second.stats().projects) == (0, 2)


async def test_a_project_opened_everywhere_at_once_gets_one_owner(cluster, project):
    kernels = [await cluster.join(name) for name in "abc"]
    async with trio.open_nursery() as nursery:
        for kernel in kernels * 2:
            nursery.start_soon(kernel.open_workspace, project)
    assert sorted(kernel.stats().projects for kernel in kernels) == [0, 0, 1]


async def test_changes_reach_the_feed_of_a_kernel_that_is_not_the_owner(cluster, project):
    first, second = await cluster.join("first"), await cluster.join("second")
    mission = await (await first.open_workspace(project)).create_mission("Port the parser")
    async with second.changes(mission.id) as signals:
        # Until the second kernel listens, a signal may give way to "read everything again".
        change = None
        while not (change and change.topic == "mission"):
            edited = await mission.edit(notes=f"After {change} at {trio.current_time()}")
            change = await anext(signals)
    assert (change.mission_id, change.workspace_id) == (mission.id, mission.workspace.id)
    assert change.revision <= edited.revision


async def test_the_successor_delivers_the_outbox_once(cluster, project):
    first, second = await cluster.join("first"), await cluster.join("second")
    workspace = await first.open_workspace(project)
    mission = await workspace.create_mission("Port the parser")
    await mission.play()
    specialist = await Coordinator(first, mission).dispatch("lex")
    hung = cluster.runtime.faults.hang("send", times=1)
    await first.call_tool(specialist, "report", {"outcome": "completed", "summary": "The lexer is in."})
    await hung.reached()
    mission = await read_mission_from(second, mission)

    await cluster.leave("first")
    await mission.wait(lambda now: now.reports[0].notification_status == "admitted")
    announcements = [*(await mission.conversation()).messages, *cluster.runtime[mission.coordinator].inbox]
    assert sum("The lexer is in." in each.text for each in announcements) == 1


async def test_a_lone_kernel_whose_lease_was_ended_takes_its_projects_back(cluster, project, database_url):
    kernel = await cluster.join("only")
    mission = await (await kernel.open_workspace(project)).create_mission("Port the parser")
    [before] = execute(database_url, "SELECT fence FROM missiond.owners")
    async with kernel.changes(mission.id) as signals:
        execute(database_url, "DELETE FROM missiond.leases")
        while execute(database_url, "SELECT fence FROM missiond.owners") == [before]:
            await anext(signals)
    assert (await mission.edit(notes="Back again")).notes == "Back again"


async def test_its_own_clock_stops_a_woken_kernel_that_cannot_ask_the_database(
    mock_clock, cluster, project, monkeypatch
):
    mock_clock.rate = 1
    runtime = cluster.runtime.another_client()
    kernel = await cluster.join("only", runtime=runtime)
    mission = await (await kernel.open_workspace(project)).create_mission("Port the parser")
    last_step = runtime.faults.hang("set_environment")
    database_is_back = threading.Event()

    async def freeze_and_wake():
        await last_step.reached()
        monkeypatch.setattr(PostgresLeases, "renew", lambda *_: database_is_back.wait() and None)
        mock_clock.jump(3)
        last_step.heal()

    play = ControlMission(
        workspace_id=mission.workspace.id, mission_id=mission.id, action="start", request_id="go"
    )
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(freeze_and_wake)
            with pytest.raises(Unavailable):
                await kernel.perform_here(play)
    finally:
        database_is_back.set()
    assert "send" not in [call.operation for call in runtime.calls]


async def test_a_kernel_without_the_projects_runtime_leaves_it_alone(cluster, project):
    first = await cluster.join("first", runtimes={"far": SimulatedRuntime()})
    second = await cluster.join("second")
    await first.open_workspace(project, runtime="far")
    workspace = await second.open_workspace(project, runtime="far")
    await cluster.leave("first")

    with pytest.raises(Unavailable, match="has no runtime named far"):
        await workspace.snapshot()
    [overview] = await list_overviews(second)
    assert (overview.available, second.stats().projects) == (False, 0)
    await workspace.close()
    assert await list_overviews(second) == []


async def test_a_project_on_a_private_runtime_waits_for_its_own_daemon(cluster, project):
    first = await cluster.join("first", private_runtime=True)
    second = await cluster.join("second", private_runtime=True, runtime=SimulatedRuntime())
    mission = await (await first.open_workspace(project)).create_mission("Port the parser")
    await mission.play()
    mission = await read_mission_from(second, mission)
    await cluster.leave("first")
    with pytest.raises(Unavailable, match="its sessions are in another OpenCode"):
        await mission.stop()

    await cluster.join("first")
    assert (await mission.stop()).control.receipts[0].disposition == "interrupt-observed"


async def test_the_successor_runs_the_schedules(cluster, project):
    first = await cluster.join("first", clock=lambda: MIDNIGHT_MS)
    second = await cluster.join("second", clock=lambda: MIDNIGHT_MS + 12 * 3_600_000)
    where = {"workspace_id": (await first.open_workspace(project)).id}
    spec = {"instructions": "Triage the inbox", "clock": Clock(time="09:00", zone="UTC")}
    created = await second.perform(CreateSchedule(**where, **spec, request_id="new"))
    where["schedule_id"] = created.schedule.id
    played = await second.perform(ControlSchedule(**where, action="play", request_id="play"))
    assert played.schedule.pending is None

    # Nine o'clock has passed by the second kernel's clock only.
    async with second.changes() as signals:
        await cluster.leave("first")
        while not second.stats().running_missions:
            await anext(signals)
    [schedule] = (await second.perform(ListSchedules(workspace_id=where["workspace_id"]))).schedules
    passage = schedule.pending
    assert (passage.trigger, passage.due_at) == ("due", played.schedule.next_due_at)


async def test_a_project_that_is_orphaned_twice_in_a_row_is_still_taken_over(cluster, project, monkeypatch):
    first, second = await cluster.join("first"), await cluster.join("second")
    workspace = await first.open_workspace(project)
    leases, rival = cluster.stores["second"].leases, PostgresStore(cluster.database_url)
    claim = leases.claim

    def lose_to_a_rival_that_leaves(project_ids):
        if not rival.leases.claim(project_ids):
            return claim(project_ids)
        try:
            return claim(project_ids)
        finally:
            rival.leases.leave()

    with closing(rival), trio.fail_after(30):
        rival.leases.join(Peer("rival"), 600)
        monkeypatch.setattr(leases, "claim", lose_to_a_rival_that_leaves)
        async with second.changes() as signals:
            await cluster.leave("first")
            while execute(cluster.database_url, OWNERS) != [(workspace.id, "second")]:
                await anext(signals)


async def test_a_project_that_is_closed_just_before_its_claim_is_let_go(cluster, project, monkeypatch):
    first, second = await cluster.join("first"), await cluster.join("second")
    workspace = await first.open_workspace(project)
    leases = cluster.stores["second"].leases
    claim = leases.claim

    def close_and_claim(project_ids):
        execute(cluster.database_url, "DELETE FROM missiond.records WHERE kind = 'workspace'")
        return claim(project_ids)

    monkeypatch.setattr(leases, "claim", close_and_claim)
    await cluster.leave("first")
    with pytest.raises(NotFound):
        await second.perform(ListSchedules(workspace_id=workspace.id))
    assert execute(cluster.database_url, OWNERS) == []


async def test_a_restored_backup_is_served_from_a_new_data_directory(cluster, project, tmp_path, postgresql):
    first = await cluster.join("first", private_runtime=True)
    mission = await (await first.open_workspace(project)).create_mission("Port the parser")
    await first.perform(Backup(path=str(tmp_path / "backup")))
    await cluster.leave("first")

    cluster.database_url = postgresql.new_database()
    move_to_postgres(tmp_path / "backup", cluster.database_url)
    restored = await cluster.join("restored", private_runtime=True)
    assert (await (await read_mission_from(restored, mission)).stop()).status == "stopped"


async def test_the_journals_password_reaches_no_agents_shell(cluster, project, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "the-journals")
    workspace = await (await cluster.join("first")).open_workspace(project)
    mission = await workspace.create_mission("Port the parser")
    await mission.play()

    environment = cluster.runtime[mission.coordinator].environment
    assert "PATH" in environment
    assert "PGPASSWORD" not in environment
