from uuid import uuid4

import pytest
import trio

from missiond.journal.store import EVERY_PROJECT, Commit, Put
from missiond_protocol.api.preferences import (
    Defaults,
    GetPreferences,
    PlaybookDefaults,
    Preferences,
    RepairPreferences,
    ResetPreferences,
    SetPreference,
)
from missiond_protocol.errors import Conflict, InvalidInput, NotFound, Unavailable
from missiond_protocol.selection import Execution, ModelRef, Profiles

SMALL, LARGE, FREE = (
    Execution(model=ModelRef(provider_id="simulated", id=id)) for id in ("small", "large", "free")
)
COORDINATOR = ["defaults", "coordinator"]


@pytest.fixture
def put(mission_kernel):
    async def put(path, value, expected=None, project=None):
        request = SetPreference(
            workspace_id=project and project.id, path=path, value=value, expected=expected
        )
        return (await mission_kernel.perform(request)).preferences

    return put


async def read_stored(kernel, project=None):
    return (await kernel.perform(GetPreferences(workspace_id=project and project.id))).preferences


async def create_and_read(workspace, **options):
    return await (await workspace.create_mission("Do it.", **options)).snapshot()


def brief(name="Nightly"):
    return {"id": str(uuid4()), "name": name, "objective": "Check the build."}


async def test_with_no_preferences_everything_is_the_runtimes_default(mission_kernel, mission_workspace):
    assert await read_stored(mission_kernel) == Preferences()
    mission = await create_and_read(mission_workspace)
    assert (mission.profiles, mission.task_mode) == (None, "native")


async def test_each_nearer_choice_wins(put, mission_workspace, mission_runtime):
    exception = ["playbooks", "debug", "coordinator"]
    for path, project, choice in [
        (COORDINATOR, None, SMALL),
        (exception, None, LARGE),
        (COORDINATOR, mission_workspace, FREE),
        (exception, mission_workspace, Execution()),
    ]:
        await put(path, choice, project=project)
        mission = await create_and_read(mission_workspace, template="debug")
        assert (
            mission.profiles.coordinator
            == mission_runtime[mission.coordinator_session_id].execution
            == choice
        )
    asked = Profiles(coordinator=SMALL)
    assert (await create_and_read(mission_workspace, template="debug", profiles=asked)).profiles == asked
    assert (await create_and_read(mission_workspace)).profiles.coordinator == FREE


async def test_the_default_for_tasks_fills_each_role_that_has_no_choice(put, mission_workspace):
    await put(["defaults"], {"tasks": SMALL, "taskMode": "independent"})
    await put(["playbooks", "compare"], {"roles": {"model-b": LARGE}, "taskMode": "native"})
    custom = await create_and_read(mission_workspace)
    assert (custom.profiles.roles, custom.task_mode) == ({"specialist": SMALL}, "independent")
    compare = await create_and_read(
        mission_workspace, template="compare", profiles=Profiles(roles={"comparator": Execution()})
    )
    assert compare.profiles.roles == {"model-a": SMALL, "model-b": LARGE, "comparator": Execution()}
    assert compare.task_mode == "native"


async def test_a_change_affects_no_existing_mission_nor_the_repeat_of_its_creation(put, mission_workspace):
    await put(COORDINATOR, SMALL)
    first = await create_and_read(mission_workspace, request_id="one")
    await put(COORDINATOR, LARGE, expected=SMALL)
    assert (
        (await create_and_read(mission_workspace, request_id="one")).profiles
        == first.profiles
        == Profiles(coordinator=SMALL)
    )


async def test_a_preexisting_coordinator_takes_no_default(put, mission_workspace, mission_runtime):
    await put(["defaults"], {"coordinator": LARGE, "tasks": SMALL})
    session = mission_runtime.add_session(mission_workspace.directory)
    mission = await create_and_read(mission_workspace, coordinator_session_id=session.id)
    assert mission.profiles == Profiles(roles={"specialist": SMALL})


async def test_an_unavailable_default_is_refused_and_not_replaced(put, mission_workspace):
    await put(COORDINATOR, {"agent": "retired"})
    with pytest.raises(InvalidInput, match="agent retired"):
        await create_and_read(mission_workspace)


async def test_inherit_and_the_runtimes_default_are_different_values(put, mission_kernel):
    assert (await put(COORDINATOR, {})).defaults.coordinator == Execution()
    with pytest.raises(Conflict, match="has changed since"):
        await put(COORDINATOR, SMALL, expected=None)
    assert await put(COORDINATOR, None, expected={}) == Preferences()


async def test_of_racing_writes_to_one_value_one_wins_and_others_survive(put, mission_kernel):
    winners = []

    async def attempt(choice):
        try:
            await put(COORDINATOR, choice)
        except Conflict:
            return
        winners.append(choice)

    async with trio.open_nursery() as nursery:
        for choice in (SMALL, LARGE, FREE, SMALL):
            nursery.start_soon(attempt, choice)
        nursery.start_soon(put, ["defaults", "tasks"], FREE)
        nursery.start_soon(put, ["defaults", "taskMode"], "independent")
    await mission_kernel.restart()
    (winner,) = winners
    assert (await read_stored(mission_kernel)).defaults == Defaults(
        coordinator=winner, tasks=FREE, task_mode="independent"
    )


async def test_a_doubtful_write_is_not_repeated_and_a_read_tells_what_became_of_it(put, mission_kernel):
    commits = []
    mission_kernel.store.on_commit, mission_kernel.store.loses_acknowledgements = commits.append, True
    with pytest.raises(Unavailable):
        await put(COORDINATOR, SMALL)
    await trio.sleep(600)
    assert (len(commits), (await read_stored(mission_kernel)).defaults.coordinator) == (1, SMALL)


async def test_a_write_is_signalled(put, mission_kernel, mission_workspace):
    async with mission_kernel.changes() as changes:
        await put(COORDINATOR, SMALL, project=mission_workspace)
        change = await anext(changes)
    assert (change.topic, change.workspace_id) == ("preferences", mission_workspace.id)


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["defaults", "model"], None, "no preference at that path"),
        (["briefs", "0"], {}, "no preference at that path"),
        (["defaults", "taskMode"], "fast", "taskMode"),
        (["playbooks", "unheard-of", "taskMode"], "native", "no playbook unheard-of"),
        (["playbooks", "debug", "roles", "cook"], {}, "no role cook"),
        (["briefs"], [brief() for _ in range(21)], "at most 20 entries"),
        (["briefs"], [brief()] * 2, "same id"),
        (["briefs"], [brief() | {"name": " "}], "`name` must not be blank"),
        (["briefs"], [brief(), brief() | {"id": "f" * 8 + brief()["id"][8:]}], "another brief"),
        (["briefs"], [brief() | {"clock": {}}], "clock` is not a known field"),
    ],
)
async def test_a_bad_value_is_refused_with_its_cause(put, mission_kernel, path, value, cause):
    with pytest.raises(InvalidInput, match=cause):
        await put(path, value)
    assert await read_stored(mission_kernel) == Preferences()


async def test_an_unknown_project_has_no_preferences(mission_kernel):
    with pytest.raises(NotFound):
        await mission_kernel.perform(GetPreferences(workspace_id="user"))


async def test_briefs_are_replaced_whole_and_start_nothing(put, mission_runtime):
    first, second = brief("First"), brief("Second")
    saved = await put(["briefs"], [first], expected=[])
    with pytest.raises(Conflict):
        await put(["briefs"], [second], expected=[])
    both = await put(["briefs"], [first, second], expected=saved.briefs)
    assert [(each.name, each.version) for each in both.briefs] == [("First", 1), ("Second", 1)]
    assert not mission_runtime.sessions


async def test_reset_clears_the_agents_and_models_of_one_scope(put, mission_kernel):
    await put(["defaults"], {"coordinator": SMALL, "tasks": SMALL, "taskMode": "independent"})
    await put(
        ["playbooks"],
        {"debug": {"coordinator": LARGE, "taskMode": "native"}, "custom": {"coordinator": FREE}},
    )
    await put(["briefs"], [brief()])
    await mission_kernel.perform(ResetPreferences(playbook="debug"))
    assert (await read_stored(mission_kernel)).defaults.tasks == SMALL
    left = (await mission_kernel.perform(ResetPreferences())).preferences
    assert left.defaults == Defaults(task_mode="independent")
    assert left.playbooks == {
        "debug": PlaybookDefaults(task_mode="native"),
        "custom": PlaybookDefaults(coordinator=FREE),
    }
    assert len(left.briefs) == 1


@pytest.mark.parametrize("body", [b'{"defaults": 7}', b"{\xff"])
async def test_unreadable_preferences_stop_everything_but_their_repair(
    put, mission_kernel, mission_workspace, body
):
    mission_kernel.store.commit([Commit(EVERY_PROJECT, [Put("preferences", "user", body)])])
    for attempt in (
        lambda: put(COORDINATOR, SMALL),
        lambda: mission_kernel.perform(ResetPreferences()),
        lambda: create_and_read(mission_workspace),
    ):
        with pytest.raises(Conflict, match="Your preferences cannot be read"):
            await attempt()
    with pytest.raises(Conflict, match="have changed"):
        await mission_kernel.perform(RepairPreferences(unreadable="something else"))
    assert mission_kernel.store.get("preferences", "user") == body
    shown = await mission_kernel.perform(GetPreferences())
    await mission_kernel.perform(RepairPreferences(unreadable=shown.unreadable))
    assert (await create_and_read(mission_workspace)).profiles is None
