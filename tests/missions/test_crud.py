"""Creating, listing, editing and deleting missions."""

from functools import partial

import pytest
import trio
from msgspec.structs import replace
from trio.testing import wait_all_tasks_blocked

from missiond import Budget, Execution, MissionError, ModelRef, Profiles, Settings
from missiond.common.settings import Limits
from missiond_protocol.api.missions import ListMissions
from missiond_protocol.mission import derive_label
from missiond_protocol.selection import Catalog
from tests.support.missions import expect_error, report_as


@pytest.mark.parametrize(
    ("objective", "label"),
    [
        ("\n  Port   the parser.  Then more\nand more", "Port the parser"),
        ("Is v1.2 ready? Check", "Is v1.2 ready?"),
        ("Fix this:", "Fix this"),
        ("word " * 20, "word " * 10 + "word…"),
        ("a " + "x" * 70, "a " + "x" * 57 + "…"),
    ],
)
def test_an_untitled_mission_is_labelled_from_its_objective(objective, label):
    assert derive_label(objective) == label


async def test_creation_prompts_nobody_and_a_replay_makes_nothing_new(mission_runtime, mission_workspace):
    create = partial(
        mission_workspace.create_mission, "  Port the parser ", request_id="once", notes=" as is "
    )
    mission = await create()
    seen = await mission.snapshot()
    assert (seen.objective, seen.notes, seen.title, seen.run_state) == (
        "Port the parser",
        " as is ",
        None,
        "prepared",
    )
    assert (seen.budget, mission_runtime[mission.coordinator].title) == (
        Budget(sessions=1_000),
        "Mission · Port the parser",
    )
    assert ((await create()).id, len(mission_runtime.sessions), mission_runtime.model_requests) == (
        mission.id,
        1,
        0,
    )
    with expect_error("request-conflict"):
        await create(title="Parser")
    await mission.delete()
    with expect_error("mission-deleted"):
        await create()


FREE = Execution(model=ModelRef(provider_id="simulated", id="free"))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"title": "two\nlines"}, "invalid-input"),
        ({"template": "absent"}, "invalid-input"),
        ({"nudges": -1}, "invalid-input"),
        ({"profiles": Profiles(coordinator=Execution(agent="general"))}, "invalid-execution"),
        ({"profiles": Profiles(roles={"unknown": Execution()})}, "invalid-execution"),
        ({"profiles": Profiles(coordinator=FREE), "budget": Budget(cost=1)}, "invalid-execution"),
        ({"directory": "/"}, "foreign-directory"),
        ({"coordinator_session_id": "ses_nobody"}, "session-not-found"),
    ],
)
async def test_a_refused_creation_leaves_nothing(mission_runtime, mission_workspace, options, code):
    with expect_error(code):
        await mission_workspace.create_mission("Port the parser", **options)
    assert ((await mission_workspace.snapshot()).missions, dict(mission_runtime.sessions)) == ([], {})


async def test_with_no_model_or_no_runtime_nothing_is_created_and_maps_still_read(
    mission_runtime, mission_workspace, coordinator_client
):
    mission_runtime.set_catalog(Catalog(agents=[], models=[]))
    with expect_error("creation-unavailable") as refused:
        await mission_workspace.create_mission("More")
    assert "no usable model" in refused.value.message
    mission_runtime.go_away()
    with expect_error("creation-unavailable"):
        await mission_workspace.create_mission("More")
    await wait_all_tasks_blocked()
    snapshot = await mission_workspace.snapshot()
    assert (snapshot.available, [mission.id for mission in snapshot.missions]) == (
        False,
        [coordinator_client.mission.id],
    )
    assert snapshot.activity[coordinator_client.mission.id].actors[0].state == "unknown"


async def test_a_given_coordinator_must_be_free_and_match(
    mission_runtime, mission_workspace, coordinator_client
):
    root = mission_runtime.add_session(mission_workspace.directory, execution=Execution(agent="build"))
    create = partial(mission_workspace.create_mission, "More")
    with expect_error("already-member"):
        await create(coordinator_session_id=coordinator_client.id)
    with expect_error("invalid-execution"):
        await create(coordinator_session_id=root.id, profiles=Profiles(coordinator=Execution(agent="worker")))
    assert (await create(coordinator_session_id=root.id)).coordinator == root.id


async def test_the_limit_on_active_missions_holds_under_a_race(mission_kernel, mission_workspace):
    await mission_kernel.restart(Settings(limits=Limits(active_missions=3)))
    created, refused = [], []

    async def create():
        try:
            created.append(await mission_workspace.create_mission("Port the parser"))
        except MissionError as error:
            refused.append(error.code)

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(create)
    assert (len(created), refused) == (3, ["mission-limit"] * 2)
    await created[0].stop()
    await create()
    assert len(created) == 4


async def test_missions_are_listed_newest_first_in_memory_or_not(mission_kernel, mission_workspace):
    missions = []
    for number in range(5):
        missions.append(await mission_workspace.create_mission(f"Job {number}"))
        if number % 2:
            await missions[-1].stop()
        await trio.sleep(1)
    await missions[0].edit(notes="Touched.")
    await mission_kernel.restart()

    async def list_mission_ids(**options):
        page = await mission_kernel.perform(ListMissions(workspace_id=mission_workspace.id, **options))
        return [mission.label[-1] for mission in page.missions], page.next_offset

    assert await list_mission_ids(limit=3) == (["0", "4", "3"], 3)
    assert await list_mission_ids(limit=3, offset=3) == (["2", "1"], None)
    assert await list_mission_ids(active=True) == (["0", "4", "2"], None)
    assert (
        await list_mission_ids(match="JOB 3")
        == await list_mission_ids(match=missions[3].id[:12])
        == (["3"], None)
    )


async def test_an_edit_is_a_users_change_and_sends_nothing(mission_runtime, coordinator_client):
    sent = len(mission_runtime.calls_to("send"))
    edited = await coordinator_client.mission.edit(objective="Port it all", budget=Budget(tokens=5))
    assert (edited.history[0].source, edited.budget) == ("user", Budget(tokens=5, sessions=1_000))
    assert edited.history[0].budget == edited.budget
    assert len(mission_runtime.calls_to("send")) == sent
    async with coordinator_client.expect_rejection("revision-conflict"):
        await coordinator_client.mission.edit(notes="Stale", expected_revision=1)
    await coordinator_client.finish()
    async with coordinator_client.expect_rejection("mission-finished"):
        await coordinator_client.mission.edit(notes="Too late")


async def test_deletion_stops_first_and_a_late_report_does_not_bring_it_back(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    specialist = await coordinator_client.dispatch("docs")
    mission_runtime[specialist].grow([2])
    failing = mission_runtime.faults.fail("interrupt", session=specialist)
    with expect_error("control-pending"):
        await coordinator_client.mission.delete()
    assert len((await mission_workspace.snapshot()).missions) == 1
    failing.heal()
    assert (await coordinator_client.mission.delete()).cleanup is None
    assert (mission_runtime.busy, specialist in mission_runtime) == ([], True)

    await mission_kernel.restart()
    with expect_error("mission-deleted"):
        await report_as(mission_kernel, specialist)
    assert (await mission_workspace.snapshot()).missions == []


async def test_clean_up_removes_only_what_it_may(mission_runtime, mission_workspace, start, tmp_path):
    coordinator_client, later = await start(), await start()
    roots = {
        key: mission_runtime[await coordinator_client.dispatch(key)]
        for key in ("plain", "gone", "children", "shared", "moved", "identity")
    }
    preexisting = mission_runtime.add_session(mission_workspace.directory)
    await coordinator_client.dispatch("borrowed", targetSessionID=preexisting.id)
    roots["children"].launch()
    await coordinator_client.mission.stop()
    await later.dispatch("again", targetSessionID=roots["shared"].id)
    await later.mission.delete()
    roots["gone"].delete()
    roots["moved"].move(str(tmp_path))
    roots["identity"].marker = None

    cleanup = (await coordinator_client.mission.delete(delete_managed_sessions=True)).cleanup
    assert (cleanup.removed, cleanup.retained, cleanup.pending) == (2, 4, 0)
    assert cleanup.reasons == ["children", "identity", "moved", "shared"]
    assert [key for key, root in roots.items() if root.id not in mission_runtime] == ["plain", "gone"]
    assert coordinator_client.id in mission_runtime
    assert preexisting.id in mission_runtime


async def test_a_clean_up_cut_short_goes_on_only_by_the_same_request(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    first, second = await coordinator_client.dispatch("first"), await coordinator_client.dispatch("second")
    failing = mission_runtime.faults.fail("delete_session", session=second)
    with expect_error("cleanup-pending"):
        await coordinator_client.mission.delete(delete_managed_sessions=True, request_id="once")
    failing.heal()
    await mission_kernel.restart()
    await trio.sleep(600)
    snapshot = await mission_workspace.snapshot()
    assert (snapshot.missions, snapshot.cleanups[0].pending, snapshot.cleanups[0].request_id) == (
        [],
        1,
        "once",
    )
    assert (first in mission_runtime, second in mission_runtime) == (False, True)

    with expect_error("mission-deleted"):
        await coordinator_client.mission.delete(delete_managed_sessions=True, request_id="another")
    with expect_error("invalid-delete-option"):
        await coordinator_client.mission.delete(request_id="once")
    assert (
        await coordinator_client.mission.delete(delete_managed_sessions=True, request_id="once")
    ).cleanup.removed == 2
    assert second not in mission_runtime


async def test_a_project_closes_only_when_idle_and_keeps_its_journal(
    mission_kernel, mission_workspace, coordinator_client
):
    with expect_error("workspace-busy"):
        await mission_workspace.close()
    await coordinator_client.mission.stop()
    await mission_workspace.close()
    with expect_error("workspace-not-found"):
        await coordinator_client.mission.snapshot()
    await mission_kernel.open_workspace(mission_workspace.directory)
    assert (await coordinator_client.mission.snapshot()).status == "stopped"


async def test_a_full_journal_can_still_be_paused_stopped_and_deleted(
    mission_kernel, mission_runtime, coordinator_client
):
    await mission_kernel.restart(Settings(limits=Limits(journal_entries=30)))
    await coordinator_client.dispatch("docs")

    async def fill():
        for number in range(30):
            await coordinator_client.revise(notes=str(number))

    with expect_error("journal-limit"):
        await fill()
    async with coordinator_client.expect_rejection("journal-limit"):
        await coordinator_client.dispatch("tests")
    await coordinator_client.mission.pause()
    assert (await coordinator_client.mission.stop()).revision <= 30 - 2
    assert (await coordinator_client.mission.delete(delete_managed_sessions=True)).cleanup.removed == 1


async def test_an_outline_is_the_map_without_its_work(mission_kernel, mission_workspace, coordinator_client):
    await coordinator_client.delegate("lexer")
    await coordinator_client.report_subagent_task("lexer")
    await coordinator_client.revise(notes="Go on.")
    whole = await coordinator_client.mission.snapshot()

    listed = await mission_kernel.perform(ListMissions(workspace_id=mission_workspace.id, outline=True))

    assert all((whole.tasks, whole.reports, whole.history))
    assert listed.missions == [replace(whole, tasks=[], reports=[], history=[])]
