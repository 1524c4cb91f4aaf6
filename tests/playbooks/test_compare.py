import json
import re

import pytest

from missiond_protocol.comparison import judge_warning
from missiond_protocol.errors import InvalidInput
from missiond_protocol.selection import Execution, ModelRef, Profiles
from tests.playbooks.harness import (
    ARTIFACTS,
    FINAL,
    INDEPENDENT,
    make_completion,
    make_contract,
    make_reuse_mode,
)

POLICY = "invalid-role-policy"
LARGE, SMALL, FREE = (ModelRef(provider_id="simulated", id=id) for id in ("large", "small", "free"))
VERDICT = ARTIFACTS["comparator"]
RESULT = VERDICT["results"][0]


def make_profiles(a=LARGE, b=SMALL, coordinator=FREE, **options):
    models = {"model-a": a, "model-b": b} | options
    roles = {role: Execution(model=model) for role, model in models.items()}
    return Profiles(coordinator=Execution(model=coordinator), roles=roles)


@pytest.fixture
async def harness(start_playbook):
    return await start_playbook(
        "compare", "Is large better than small?", notes="I bet on large.", profiles=make_profiles()
    )


async def run_side(harness, key, role, model):
    declared = await harness.declare_task(key, role)
    if model:
        harness.session.launch(declared["assignmentPrompt"], model=model).finish()
    await harness.complete_task(key)


async def run_sides(harness, b=SMALL):
    await run_side(harness, "run-a", "model-a", LARGE)
    await run_side(harness, "run-b", "model-b", b)


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        (None, "A comparison needs two models. Name one in profiles.roles for each of model-a and model-b."),
        (make_profiles(b=None), "A comparison needs two models."),
        (
            make_profiles(b=ModelRef(provider_id="simulated", id="large", variant="high")),
            "model-a and model-b are both simulated/large. Choose two different models: two variants of one "
            "are not enough.",
        ),
    ],
)
async def test_a_comparison_needs_two_different_models(mission_workspace, requested, message):
    with pytest.raises(InvalidInput) as raised:
        await mission_workspace.create_mission("Compare", template="compare", profiles=requested)
    assert raised.value.message.startswith(message)
    assert (await mission_workspace.snapshot()).missions == []


async def test_the_judge_defaults_to_the_coordinators_model(harness):
    assert (await harness.declare_task("judge", "comparator"))["launch"]["model"] == "simulated/free"


def test_a_judge_that_is_a_contestant_causes_a_warning():
    assert judge_warning("compare", make_profiles(comparator=SMALL)) == (
        "The judge, simulated/small, is also the contestant model-b and may favour its own work. For a "
        "fairer verdict, give the comparator role a third model."
    )
    assert "model-a" in judge_warning("compare", make_profiles(coordinator=LARGE))
    assert "model-b" in judge_warning("compare", make_profiles(coordinator=None), default_model=SMALL)
    assert judge_warning("compare", make_profiles(), default_model=SMALL) is None
    assert judge_warning("custom", make_profiles(coordinator=LARGE)) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"role": "model-a"},
            "Each side has one live task, and model-a has run-a. To run it again, retire and replace that "
            "task with mission_revise.",
        ),
        (
            {"brief": "Do it.\n"},
            "Both sides get the same brief, byte for byte, and this one differs from that of run-a. Copy it "
            "exactly, with its spaces and line breaks.",
        ),
        (
            {"execution": {"model": {"providerID": "simulated", "id": "free"}}},
            "A model-b task runs on the model and variant in the mission's profile. Leave out `execution`.",
        ),
        (
            {"execution": {"agent": "worker"}},
            "A model-b task runs on the model and variant in the mission's profile. Leave out `execution`.",
        ),
        (
            {"executionMode": make_reuse_mode("run-a")},
            "A model-b task needs a new session. Leave out reuseFromTaskKey.",
        ),
        (
            {"taskKey": "run-small"},
            "The judge sees task keys, and run-small names a contestant. Use a neutral key, such as run-a, "
            "run-b or judge.",
        ),
    ],
)
async def test_the_two_sides_get_equal_contracts(harness, change, message):
    await harness.declare_task("run-a", "model-a")
    assert (
        await harness.call_expecting_error(POLICY, "delegate", make_contract("run-b", "model-b") | change)
        == message
    )


async def test_no_role_may_reuse_an_existing_session(harness, mission_runtime):
    root = mission_runtime.add_session(harness.session.directory, execution=Execution(model=FREE))
    judge = make_contract("judge", "comparator", executionMode=INDEPENDENT, targetSessionID=root.id)
    assert await harness.call_expecting_error(POLICY, "delegate", judge) == (
        "A comparator task needs a new session. Leave out targetSessionID."
    )


async def test_a_side_files_no_artifact(harness):
    await harness.declare_task("run-a", "model-a")
    assert await harness.call_expecting_error(
        "invalid-report-contract", "report", make_completion("run-a", {"score": 10})
    ) == ("A model-a task files no artifact. Report again without it.")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"winner": "a"}, "`winner` is not a known field"),
        ({"verdict": "x"}, "`verdict` cannot be 'x'"),
        ({"runRefs": ["run-b", "run-a"]}, 'runRefs must be ["run-a","run-b"].'),
        ({"results": []}, "`results` must not be empty"),
        ({"results": [RESULT, RESULT]}, "`results` has a criterion twice"),
        ({"results": [RESULT | {"a": 11}]}, "`results[0].a` must be at most 10"),
        ({"results": [RESULT | {"evidence": []}]}, "`results[0].evidence` must not be empty"),
        (
            {"results": [RESULT | {"criterion": name, "observation": "x" * 20_000} for name in "abc"]},
            "artifact may be 50,000 characters long",
        ),
    ],
)
async def test_the_judges_artifact_is_checked(harness, change, problem):
    await run_sides(harness)
    await harness.declare_task("judge", "comparator", ["run-a", "run-b"])
    report = make_completion("judge", VERDICT | change)
    assert problem in await harness.call_expecting_error("invalid-report-contract", "report", report)


async def test_the_judge_cannot_report_before_both_sides(harness):
    await harness.declare_task("judge", "comparator")
    assert await harness.call_expecting_error(
        "invalid-report-contract", "report", make_completion("judge", VERDICT)
    ) == (
        "A comparison needs a completed model-a task and a completed model-b task. Report it once both are "
        "completed."
    )


async def test_the_mission_completes_only_with_a_verdict_on_the_live_runs(harness):
    await run_sides(harness)
    assert await harness.call_expecting_error(POLICY, "report", FINAL) == (
        "The mission cannot complete without a completed comparator task. Add and complete one, or finish "
        "with the outcome `failed`."
    )
    await harness.run("judge", "comparator")
    await harness.retire_tasks("run-b")
    await run_side(harness, "rerun-b", "model-b", SMALL)
    assert await harness.call_expecting_error(POLICY, "report", FINAL) == (
        "Task judge judged runs that have since been replaced. Retire it, and add a comparator task for "
        "run-a and rerun-b."
    )


@pytest.mark.parametrize(
    ("model", "observed"), [(FREE, "ran on simulated/free"), (None, "was not seen to run")]
)
async def test_each_side_must_be_observed_on_its_own_model(harness, model, observed):
    await run_sides(harness, b=model)
    await harness.run("judge", "comparator", ["run-a", "run-b"])
    assert await harness.call_expecting_error(POLICY, "report", FINAL) == (
        f"Task run-b had to run on simulated/small, and {observed}. Retire and replace it and the comparator "
        "task, and launch it with its `launch` arguments and its whole assignmentPrompt. Or finish with the "
        "outcome `failed`."
    )


async def test_a_runtime_that_cannot_be_read_completes_no_comparison(harness, mission_runtime):
    await run_sides(harness)
    await harness.run("judge", "comparator", ["run-a", "run-b"])
    fault = mission_runtime.faults.fail("read_transcript")
    assert await harness.call_expecting_error("policy-unqualified", "report", FINAL) == (
        "The runtime could not say which model ran run-a. Repeat the final report."
    )
    fault.heal()
    assert (await harness.call("report", FINAL))["status"] == "completed"


async def test_nothing_that_the_judge_can_read_names_a_contestant(harness, mission_runtime):
    await harness.declare_task("run-a", "model-a", title="The Large one")
    await harness.call("report", make_completion("run-a") | {"summary": "I, simulated/large, did well."})
    await run_side(harness, "run-b", "model-b", SMALL)
    await harness.call("briefing", {"requestID": "auto", "summary": "I bet on large."})
    revealing_fields = {"title": "large v small", "brief": "X is LARGE."}
    await harness.declare_task(
        "judge", "comparator", ["run-a", "run-b"], executionMode=INDEPENDENT, **revealing_fields
    )
    judge = mission_runtime[(await harness.task("judge")).actor_session_id]

    inspect_arguments = [{}, {"catalog": True}, {"list": True}, {"taskKey": "run-a"}, {"taskKey": "judge"}]
    observed = [await harness.call("inspect", each, judge.id) for each in inspect_arguments]
    observed += [judge.context, judge.received[0].text, await harness.complete_task("judge")]

    assert "X is task run-a" in judge.received[0].text
    assert observed[3]["task"]["report"]["summary"] == "I, [withheld], did well."
    for text in map(json.dumps, observed):
        assert re.findall(r"(?i).{0,40}\b(?:large|small|better|bet)\b.{0,40}", text) == []
    assert "I bet on large." in json.dumps(await harness.call("inspect", {}))
