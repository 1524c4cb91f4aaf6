import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond import Execution, MissionError, Settings
from missiond.common.settings import Limits
from tests.support.missions import INDEPENDENT, expect_error, report_as


def list_assignments(session):
    return [
        item
        for item in (*session.received, *session.inbox)
        if item.marker and item.marker.kind == "assignment"
    ]


async def test_a_managed_root_gets_its_assignment_its_context_and_two_tools(
    mission_runtime, coordinator_client
):
    root = mission_runtime[await coordinator_client.dispatch("docs", execution={"agent": "worker"})]
    assert (root.title, root.execution.agent, root.active) == ("Mission · specialist: Docs", "worker", True)
    assert "Do docs." in list_assignments(root)[0].text
    assert coordinator_client.mission.id in root.context["mission.role"]
    assert set(root.hidden_tools) == {"delegate", "revise", "briefing", "interrupt", "prepare"}
    assert (await coordinator_client.mission.snapshot()).claims == ["docs"]

    await coordinator_client.mission.stop()
    await wait_all_tasks_blocked()
    assert (root.context, set(root.hidden_tools), mission_runtime[coordinator_client.id].context) == (
        {},
        set(),
        {},
    )


async def test_a_blocked_task_is_stored_and_nothing_starts_it_but_the_coordinator(
    mission_runtime, coordinator_client
):
    await coordinator_client.delegate("lexer")
    terms = {"blockedBy": ["lexer"], "executionMode": INDEPENDENT}
    assert (await coordinator_client.delegate("docs", **terms))["disposition"] == "blocked"
    await coordinator_client.report_subagent_task("lexer")
    await trio.sleep(30)
    assert list(mission_runtime.sessions) == [coordinator_client.id]
    assert [(await coordinator_client.delegate("docs", **terms))["disposition"] for _ in range(2)] == [
        "dispatched",
        "existing",
    ]


STEPS = ["create_session", "offer_tools", "set_context", "hide_tools", "set_environment", "send"]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", ["hang", "delay_reply"], ids=["before", "after"])
async def test_a_crash_at_any_step_leaves_one_session_and_one_assignment(
    mission_kernel, mission_runtime, coordinator_client, step, fault
):
    held = getattr(mission_runtime.faults, fault)(step)

    async def crash():
        await held.reached()
        mission_kernel.crash()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(crash)
        with pytest.raises(MissionError):
            await coordinator_client.dispatch("docs")
    held.heal()
    await mission_kernel.restart()
    assert await coordinator_client.get_statuses() == {"docs": "dispatching"}
    specialist = await coordinator_client.dispatch("docs")
    assert (list(mission_runtime.sessions), await coordinator_client.get_statuses()) == (
        [coordinator_client.id, specialist],
        {"docs": "queued"},
    )
    assert len(list_assignments(mission_runtime[specialist])) == 1


async def test_parallel_calls_share_one_dispatch(mission_runtime, coordinator_client):
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(coordinator_client.dispatch, "docs")
    (specialist,) = (each for each in mission_runtime.sessions.values() if each.id != coordinator_client.id)
    assert len(mission_runtime.calls_to("send", specialist.id)) == 1


async def test_a_root_is_preexisting_to_another_task_only_once_its_dispatch_is_acknowledged(
    mission_runtime, coordinator_client
):
    failing = mission_runtime.faults.fail("create_session")
    with expect_error("dispatch-pending"):
        await coordinator_client.dispatch("docs")
    specialist = (await coordinator_client.mission.snapshot()).task("docs").actor_session_id
    async with coordinator_client.expect_rejection("invalid-dispatch"):
        await coordinator_client.dispatch("review", targetSessionID=specialist)
    failing.heal()
    await coordinator_client.dispatch("docs")
    await coordinator_client.dispatch("review", targetSessionID=specialist, role="reviewer")
    actor = (await coordinator_client.mission.snapshot()).actors[1]
    assert (actor.managed, actor.roles) == (True, ["specialist", "reviewer"])


async def test_a_bad_target_is_refused_and_nothing_is_written(
    mission_runtime, mission_workspace, start, tmp_path
):
    coordinator_client, other = await start(), await start()
    planner = mission_runtime.add_session(mission_workspace.directory, execution=Execution(agent="build"))
    for target, code, more in [
        (coordinator_client.id, "invalid-target", {}),
        (other.id, "target-claimed", {}),
        ("ses_vanished", "target-missing", {}),
        (mission_runtime[coordinator_client.id].launch().id, "child-session", {}),
        (mission_runtime.add_session(tmp_path).id, "foreign-session", {}),
        (planner.id, "execution-conflict", {"execution": {"agent": "worker"}}),
    ]:
        async with coordinator_client.expect_rejection(code):
            await coordinator_client.dispatch("docs", targetSessionID=target, **more)


async def test_two_missions_that_race_for_one_root_do_not_both_get_it(
    mission_runtime, mission_workspace, start
):
    root = mission_runtime.add_session(mission_workspace.directory)
    outcomes = []

    async def claim(coordinator_client):
        try:
            outcomes.append(await coordinator_client.dispatch("docs", targetSessionID=root.id))
        except MissionError as refused:
            outcomes.append(refused.code)

    coordinator_clients = [await start(), await start()]
    async with trio.open_nursery() as nursery:
        for coordinator_client in coordinator_clients:
            nursery.start_soon(claim, coordinator_client)
    assert sorted(outcomes) == [root.id, "target-claimed"]


async def test_a_preexisting_root_keeps_its_rules_and_environment_and_is_free_afterwards(
    mission_kernel, mission_runtime, mission_workspace, start
):
    root = mission_runtime.add_session(mission_workspace.directory)
    first, second = await start(), await start()
    await first.dispatch("docs", targetSessionID=root.id)
    assert (root.environment, set(root.hidden_tools)) == (None, set())
    await first.mission.stop()
    await second.dispatch("docs", targetSessionID=root.id)
    await trio.sleep(30)
    assert root.active
    assert second.mission.id in root.context["mission.role"]
    assert (await report_as(mission_kernel, root.id))["missionID"] == second.mission.id


async def test_the_actor_limit_counts_the_coordinator(mission_kernel, coordinator_client):
    await mission_kernel.restart(Settings(limits=Limits(actors=2)))
    specialist = await coordinator_client.dispatch("docs")
    async with coordinator_client.expect_rejection(
        "actor-limit",
        f"A mission has at most 2 actors. Give the task to one of them with targetSessionID: {specialist}.",
    ):
        await coordinator_client.dispatch("tests")


async def test_each_send_builds_the_environment_afresh_and_without_credentials(
    mission_kernel, mission_runtime, start, monkeypatch
):
    monkeypatch.setenv("OF_THE_DAEMON", "1")
    await mission_kernel.restart(Settings(environment={"CONFIGURED": "yes"}))
    launcher = {
        "PATH": "/venv/bin",
        "CONFIGURED": "no",
        "MISSIOND_TOKEN": "t",
        "OPENCODE_SERVER_PASSWORD": "p",
    }
    launched, plain = await start(environment=launcher), await start()
    assert mission_runtime[await launched.dispatch("docs")].environment == {
        "PATH": "/venv/bin",
        "CONFIGURED": "yes",
    }
    assert mission_runtime[plain.id].environment["OF_THE_DAEMON"] == "1"
    assert mission_runtime[plain.id].environment["PATH"] != "/venv/bin"

    await mission_kernel.restart(Settings())
    await plain.mission.say("Go on.")
    assert "CONFIGURED" not in mission_runtime[plain.id].environment


async def test_nothing_is_sent_when_the_environment_cannot_be_set(mission_runtime, mission_workspace):
    mission = await mission_workspace.create_mission("Port the parser")
    mission_runtime.faults.fail("set_environment")
    with expect_error("control-pending"):
        await mission.play()
    assert mission_runtime.calls_to("send") == []


async def test_a_note_stands_while_git_cannot_run_and_a_hung_check_blocks_nothing(mission_runtime, start):
    mission_runtime.has_git = False
    coordinator_client = await start()
    assert "Git" in mission_runtime[coordinator_client.id].context["mission.git"]
    mission_runtime.has_git = True
    await coordinator_client.mission.say("Git is installed.")
    assert "mission.git" not in mission_runtime[coordinator_client.id].context

    mission_runtime.faults.hang("can_run_git")
    began = trio.current_time()
    await coordinator_client.mission.say("Go on.")
    assert trio.current_time() - began == 2


async def test_role_context_is_rewritten_only_when_its_text_changes(mission_runtime, coordinator_client):
    written = len(mission_runtime.calls_to("set_context", coordinator_client.id))
    await coordinator_client.delegate("lexer")
    await coordinator_client.report_subagent_task("lexer")
    await coordinator_client.mission.say("Go on.")
    assert len(mission_runtime.calls_to("set_context", coordinator_client.id)) == written

    await coordinator_client.mission.edit(objective="Port the linker")
    await wait_all_tasks_blocked()
    assert "Port the linker" in mission_runtime[coordinator_client.id].context["mission.role"]
    await coordinator_client.mission.pause()
    await wait_all_tasks_blocked()
    assert "Port the linker" not in mission_runtime[coordinator_client.id].context["mission.role"]


@pytest.mark.parametrize("vanishes_first", [False, True])
async def test_nothing_is_outstanding_once_a_retired_tasks_specialist_is_deleted(
    mission_runtime, coordinator_client, vanishes_first
):
    specialist = mission_runtime[await coordinator_client.dispatch("docs")]
    if vanishes_first:
        specialist.delete()
        await wait_all_tasks_blocked()
    await coordinator_client.retire("docs")
    if not vanishes_first:
        specialist.delete()
    await wait_all_tasks_blocked()
    assert not (await coordinator_client.mission.snapshot()).task("docs").outstanding_execution
