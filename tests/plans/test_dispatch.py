from itertools import count

import pytest
import trio

from missiond import (
    Budget,
    Clock,
    Execution,
    MissionError,
    ModelRef,
    PlanTask,
    Profiles,
    ScheduleSpec,
    open_kernel,
)
from missiond.display.display_text import describe_task
from missiond.testing import SimulatedRuntime
from missiond.testing.simulator.catalog import DEFAULT_CATALOG
from tests.plans.support import PlanRun, make_plan, make_task
from tests.playbooks.harness import ARTIFACTS
from tests.support.missions import Coordinator, expect_error, make_contract


async def test_a_plan_completes_with_no_message_to_its_coordinator(run_plan):
    run = await run_plan("writer", make_task("flag", "writer"))
    assert run.active_keys == ["writer"]
    run.workers["writer"].spend(cost=0.25, tokens=10)
    await run.answer("writer", "The writer is in <csv.py>.")
    assert "Task writer: The writer is in &lt;csv.py&gt;." in run.get_last_prompt("flag")
    await run.answer("flag")
    final = await run.mission.wait()
    assert (final.status, final.task("writer").progress.cost, final.usage.cost) == ("completed", 0.25, 0.25)
    assert (run.coordinator.turns, run.coordinator.received) == (0, [])
    transcript = await run.mission.conversation(run.workers["writer"].id)
    assert transcript.messages[0].text == "The writer is in <csv.py>."


@pytest.mark.parametrize(("max_parallel", "expected"), [(None, 1), (3, 3)])
async def test_tasks_in_a_shared_checkout_run_one_at_a_time_by_default(run_plan, max_parallel, expected):
    run = await run_plan(*(f"t{index}" for index in range(5)), max_parallel=max_parallel)
    assert run.active_keys == [f"t{index}" for index in range(expected)]
    await run.answer("t0")
    assert run.active_keys == [f"t{index}" for index in range(1, expected + 1)]


async def test_a_thousand_tasks_fit_the_default_limits(mission_runtime, run_plan):
    async def answer(turn):
        return "Done."

    mission_runtime.set_script(answer)
    keys = [f"t{index}" for index in range(999)]
    run = await run_plan(*keys, make_task("last", *keys), max_parallel=16)
    await trio.sleep(600)
    final = await run.mission.snapshot()
    assert (final.status, len(final.actors), final.usage.sessions) == ("completed", 1, 1_001)
    assert len(run.get_last_prompt("last")) < 70_000


@pytest.mark.parametrize("step", range(1, 60))
async def test_a_crash_at_any_call_or_write_leaves_one_session_and_one_assignment_for_each_task(
    mission_kernel, mission_runtime, run_plan, step
):
    steps = count(1)

    def count_step(*_):
        if next(steps) == step:
            mission_kernel.crash()

    async def answer(turn):
        await trio.sleep(1)
        return "Done."

    run = await run_plan("first", make_task("one", "first"), make_task("two", "one"))
    mission_runtime.set_script(answer)
    mission_kernel.store.on_commit = count_step
    mission_runtime.faults.delay(seconds=0, when=count_step)
    await run.answer("first")
    assert not mission_kernel.is_up
    await mission_kernel.restart()
    assert (await run.mission.wait()).status == "completed"
    assert len(mission_runtime.sessions) == 4
    assert [
        [item.marker.kind for item in each.received].count("assignment") for each in run.workers.values()
    ] == [1] * 3


async def test_the_debug_playbook_keeps_its_rules(run_plan, root):
    roles = ["diagnostician", "implementer", "review-standards", "review-spec", "resolver", "validator"]
    after = [[], roles[:1], roles[1:2], roles[1:2], roles[2:4], roles[4:5]]
    tasks = [make_task(role, *keys, role=role) for role, keys in zip(roles, after, strict=True)]
    run = await run_plan(*tasks, template="debug", worktree=True)
    await run.answer("diagnostician", "I found it.")
    assert "needs an artifact" in run.get_last_prompt("diagnostician")
    for role in roles:
        await run.workers[role].call(
            "report", {"outcome": "completed", "summary": "Done.", "artifact": ARTIFACTS[role]}
        )
        await run.answer(role)
    assert run.workers["resolver"] is run.workers["implementer"]
    assert (await run.mission.wait()).status == "completed"


async def test_background_work_delays_the_report(run_plan):
    run = await run_plan("tests", make_task("next", "tests"))
    shell = run.workers["tests"].start_shell("pytest")
    await run.answer("tests", "The tests are running.")
    await trio.sleep(600)
    assert await run.get_statuses() == {"tests": "queued", "next": "blocked"}
    shell.exit()
    await trio.sleep(5)
    await run.answer("tests", "The tests pass.")
    assert (await run.get_task("tests")).report.summary == "The tests pass."


async def test_an_empty_message_is_sent_back_until_the_attempts_are_used(run_plan):
    run = await run_plan("writer", max_attempts=2)
    await run.answer("writer", " ")
    assert "empty message" in run.get_last_prompt("writer")
    assert run.coordinator.turns == 0
    await run.answer("writer", "")
    assert await run.get_statuses() == {"writer": "failed"}
    assert "empty message" in run.coordinator.received[-1].text


async def test_a_provider_error_is_no_report_and_is_announced_as_a_stall(run_plan):
    run = await run_plan("writer")
    run.workers["writer"].fail_turn("429")
    await trio.sleep(10)
    assert await run.get_statuses() == {"writer": "queued"}
    assert [stall.session_id for stall in (await run.mission.activity()).stalls] == [run.workers["writer"].id]
    await run.mission.recover(task_key="writer")
    await run.answer("writer")
    assert (await run.mission.wait()).status == "completed"


async def test_a_failed_task_stops_only_its_dependants_and_can_be_retried(run_plan):
    run = await run_plan("writer", make_task("flag", "writer"), "docs")
    await run.workers["writer"].call("report", {"outcome": "failed", "summary": "No disk."})
    await run.answer("writer")
    assert run.active_keys == ["docs"]
    assert "No disk." in run.coordinator.received[-1].text
    run.coordinator.end_turn("I leave it to the person.")
    with expect_error("retry-unavailable"):
        await run.mission.retry_task("flag")
    for _ in range(2):
        await run.mission.retry_task("writer", request_id="once")
    await run.answer("docs")
    assert (run.active_keys, run.workers["writer"].turns) == (["writer"], 2)
    await run.answer("writer")
    await run.answer("flag")
    assert (await run.mission.wait()).status == "completed"


async def test_a_deleted_worker_fails_its_task(run_plan):
    run = await run_plan("writer")
    run.workers["writer"].delete()
    await trio.sleep(5)
    assert "deleted" in (await run.get_task("writer")).report.summary
    await run.mission.retry_task("writer")
    await trio.sleep(5)
    await run.answer("writer")
    assert await run.get_statuses() == {"writer": "completed"}


async def test_nothing_starts_while_paused_and_an_answer_is_read_after_play(mission_kernel, run_plan):
    run = await run_plan("writer", make_task("flag", "writer"))
    run.workers["writer"].end_turn("Written.")
    await run.mission.pause()
    await trio.sleep(600)
    assert run.active_keys == []
    await run.mission.play()
    await trio.sleep(5)
    assert (run.active_keys, run.workers["writer"].turns, run.coordinator.turns) == (["flag"], 1, 0)


async def test_a_paused_worker_continues_after_play(run_plan):
    run = await run_plan("writer")
    await run.mission.pause()
    await run.mission.play()
    await run.answer("writer")
    assert ((await run.mission.wait()).status, run.coordinator.turns) == ("completed", 0)


async def test_nothing_starts_over_budget(run_plan):
    run = await run_plan("writer", "flag", budget=Budget(tokens=100))
    run.workers["writer"].spend(tokens=101)
    await run.answer("writer")
    assert (list(run.workers), (await run.mission.snapshot()).pause_reason) == (["writer"], "budget")


async def test_a_coordinator_plans_once_and_its_last_message_ends_the_mission(mission_kernel, run_plan):
    run = await run_plan(task_mode="auto")
    client = Coordinator(mission_kernel, run.mission)
    async with client.expect_rejection("invalid-contract"):
        await client.delegate("writer")
    tasks = [make_contract("flag", blockedBy=["writer"]), make_contract("writer")]
    with expect_error("invalid-input"):
        await client.revise(addTasks=[make_contract("writer", checks=["true"])])
    await client.revise(expectedRevision=2, addTasks=tasks)
    run.coordinator.end_turn("Planned.")
    await trio.sleep(600)
    assert (await run.mission.activity()).stalls == []
    await run.answer("writer")
    await run.answer("flag", "Added the flag.")
    assert "Added the flag." in run.coordinator.received[-1].text
    run.coordinator.end_turn("CSV export works.")
    assert ((await run.mission.wait()).summary, run.coordinator.turns) == ("CSV export works.", 2)


async def test_a_held_plan_starts_only_after_approval_and_can_be_edited(mission_kernel, run_plan):
    run = await run_plan(approve_plan=True)
    reviewed = await run.mission.snapshot()
    await Coordinator(mission_kernel, run.mission).revise(addTasks=[make_contract("writer")])
    run.coordinator.end_turn("Planned.")
    await trio.sleep(600)
    assert (run.workers, (await run.mission.activity()).stalls) == ({}, [])
    with expect_error("revision-conflict"):
        await run.mission.approve_plan(expected_revision=reviewed.revision)
    with expect_error("dependency-cycle"):
        await run.mission.approve_plan(make_plan(make_task("docs", "docs")))
    await run.mission.approve_plan(make_plan("docs", make_task("flag", "docs")))
    await trio.sleep(5)
    assert await run.get_statuses() == {"docs": "queued", "flag": "blocked"}
    with expect_error("no-plan-held"):
        await run.mission.approve_plan()


async def test_a_replacement_keeps_the_checks_of_the_task_that_it_replaces(mission_kernel, run_plan, root):
    run = await run_plan(make_task("writer", checks=["test -f csv.py"]))
    await Coordinator(mission_kernel, run.mission).revise(
        retireTasks=[{"taskKey": "writer", "replacementTaskKey": "again"}],
        addTasks=[make_contract("again", replacesTaskKey="writer")],
    )
    await trio.sleep(5)
    assert run.active_keys == ["writer"]  # The checkout is not free yet.
    await run.answer("writer")
    await run.answer("again")
    assert "test -f csv.py" in (await run.get_task("again")).progress.rejection


async def test_a_failed_final_check_wakes_the_coordinator(run_plan, root):
    run = await run_plan("writer", checks=["test -f csv.py"])
    await run.answer("writer")
    assert "test -f csv.py" in run.coordinator.received[-1].text
    (root / "csv.py").touch()
    run.coordinator.end_turn("I added the file.")
    assert (await run.mission.wait()).verification == "verified"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task_mode": "native"}, "need the task mode auto"),
        ({"template": "wayfinder"}, "Wayfinder cannot run in auto mode"),
        ({"template": "debug"}, "Task writer: The Debugging playbook has no role"),
        ({"plan": make_plan(make_task("fix", role="validator")), "template": "debug"}, "must depend on"),
        ({"plan": make_plan(make_task("writer", model="no/model"))}, "Task writer: The model no/model"),
        ({"plan": make_plan(make_task("writer", runtime="nowhere"))}, "Task writer: .*runtime"),
        ({"plan": make_plan(make_task("writer", checks=["true"])), "max_parallel": 2}, "--worktree"),
        ({"plan": make_plan(*(f"t{index}" for index in range(1_001)))}, "at most 1,000"),
    ],
)
async def test_a_combination_that_cannot_work_is_refused(mission_workspace, options, message):
    with pytest.raises(MissionError, match=message):
        await mission_workspace.create_mission("Export", **{"plan": make_plan("writer")} | options)
    assert (await mission_workspace.snapshot()).missions == []


async def test_a_scheduled_run_executes_its_plan(mission_runtime, mission_workspace):
    async def answer(turn):
        await trio.sleep(30)
        return "Done."

    mission_runtime.set_script(answer)
    plan = make_plan("writer", make_task("flag", "writer"))
    spec = ScheduleSpec(instructions="Export", clock=Clock(time="09:00", zone="UTC"), plan=plan)
    schedule = await mission_workspace.create_schedule(spec)
    await mission_workspace.control_schedule(schedule.id, "run-now")
    await trio.sleep(600)
    [schedule] = await mission_workspace.schedules()
    assert [result.outcome for result in schedule.history] == ["completed"]
    assert list(PlanRun(mission_runtime, None).workers) == ["writer", "flag"]


async def test_a_native_task_whose_worker_has_answered_is_not_shown_as_ready(
    mission_runtime, coordinator_client
):
    async def get_label():
        await trio.sleep(1)
        mission = coordinator_client.mission
        return describe_task(
            (await mission.snapshot()).task("lexer"), (await mission.activity()).tasks.get("lexer")
        ).text

    declared = await coordinator_client.delegate("lexer")
    assert await get_label() == "Ready"
    worker = mission_runtime[coordinator_client.id].launch(declared["assignmentPrompt"])
    assert await get_label() == "Active"
    worker.end_turn("Done.")
    assert await get_label() == "Answered"


async def test_a_task_runs_on_the_runtime_that_it_names(tmp_path):
    async def answer(turn):
        return "Done."

    default, other = SimulatedRuntime(script=answer), SimulatedRuntime(script=answer)
    async with open_kernel(tmp_path / "data", runtime=default, runtimes={"other": other}) as kernel:
        plan = make_plan("writer", make_task("review", "writer", runtime="other"))
        mission = await (await kernel.open_workspace(tmp_path)).create_mission("Export", plan=plan)
        await mission.play()
        assert (await mission.wait()).status == "completed"
    assert [list(PlanRun(each, None).workers) for each in (default, other)] == [["writer"], ["review"]]


async def test_the_judge_of_a_comparison_sees_no_contestants_report(run_plan, root):
    models = [ModelRef(provider_id=each.provider_id, id=each.id) for each in DEFAULT_CATALOG.models[:2]]
    roles = {side: Execution(model=model) for side, model in zip(("model-a", "model-b"), models, strict=True)}
    runs = [PlanTask(key=f"run-{side[-1]}", role=side, brief="Do it.") for side in roles]
    judge = make_task("judge", "run-a", "run-b", role="comparator")
    run = await run_plan(*runs, judge, template="compare", profiles=Profiles(roles=roles))
    for key in ("run-a", "run-b"):
        await run.answer(key, "My signature.")
    assert [run.workers[each.key].execution.model for each in runs] == models
    assert "signature" not in run.get_last_prompt("judge")
    await run.answer("judge", "X is better.")
    assert "needs an artifact" in run.get_last_prompt("judge")
