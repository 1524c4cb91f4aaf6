import pytest
import trio

from tests.playbooks.harness import (
    ARTIFACTS,
    DEBUG_CHAIN,
    FINAL,
    INDEPENDENT,
    make_completion,
    make_contract,
    make_reuse_mode,
)

POLICY = "invalid-role-policy"
HINT = "Add and complete what is missing, or finish with the outcome `failed`."


async def run_chain(harness, steps=DEBUG_CHAIN):
    for key, role, after in steps:
        await harness.run(
            key, role, after, **({"executionMode": make_reuse_mode("fix")} if role == "resolver" else {})
        )


def make_added_task(key, role, after=()):
    fields = make_contract(key, role, after)
    return {"key": fields.pop("taskKey")} | fields


async def test_a_task_needs_the_roles_before_it(start_playbook):
    harness = await start_playbook("debug")
    assert await harness.call_expecting_error(POLICY, "delegate", make_contract("fix", "implementer")) == (
        "Task fix (implementer) must depend on a live diagnostician task. Declare one first, and name it in "
        "blockedBy."
    )
    await run_chain(harness, DEBUG_CHAIN[:4])
    assert await harness.call_expecting_error(
        POLICY, "delegate", make_contract("resolve", "resolver", ["standards"])
    ) == ("Task resolve (resolver) must depend on a live review-spec task. Add spec to its blockedBy.")


async def test_a_needed_role_may_be_unfinished_and_reached_indirectly(start_playbook):
    harness = await start_playbook("debug")
    await harness.declare_task("cause", "diagnostician")
    await harness.declare_task("fix", "implementer", ["cause"])
    assert (await harness.declare_task("more", "implementer", ["fix"]))["disposition"] == "declared"


async def test_a_revision_is_held_to_the_same_rules(start_playbook):
    harness = await start_playbook("debug")
    await harness.declare_task("cause", "diagnostician")
    await harness.declare_task("fix", "implementer", ["cause"])
    for change in (
        {"addTasks": [make_added_task("other", "implementer")]},
        {"dependencyUpdates": [{"taskKey": "fix", "blockedBy": []}]},
    ):
        assert "live diagnostician" in await harness.call_expecting_error(
            POLICY, "revise", await harness.build_revision(**change)
        )


async def test_rewiring_a_task_is_refused_when_it_breaks_a_rule_further_down(start_playbook):
    harness = await start_playbook("debug")
    for key, role, after in DEBUG_CHAIN[:4]:
        await harness.declare_task(key, role, after)
    await harness.declare_task(*DEBUG_CHAIN[4], executionMode=make_reuse_mode("fix"))
    to_another_fix = await harness.build_revision(
        retireTasks=[{"taskKey": "fix"}],
        addTasks=[make_added_task("other", "implementer", ["cause"])],
        dependencyUpdates=[{"taskKey": key, "blockedBy": ["other"]} for key in ("standards", "spec")],
    )
    assert await harness.call_expecting_error(POLICY, "revise", to_another_fix) == (
        "This would break task resolve, which comes after standards, so rewire or replace that too. "
        "A resolver continues the implementer's session. Give it the executionMode "
        '{"kind": "native", "reuseFromTaskKey": "other"}.'
    )

    await harness.declare_task("between", "diagnostician", ["resolve"])
    await harness.declare_task("validate", "validator", ["between"])
    cut = await harness.build_revision(dependencyUpdates=[{"taskKey": "between", "blockedBy": []}])
    assert "validate (validator) must depend on a live resolver" in await harness.call_expecting_error(
        POLICY, "revise", cut
    )


async def test_an_independent_task_is_delegated_only_after_what_it_needs(start_playbook):
    harness = await start_playbook("debug")
    await harness.declare_task("cause", "diagnostician")
    fix = make_contract("fix", "implementer", ["cause"], executionMode=INDEPENDENT)
    assert await harness.call_expecting_error(POLICY, "delegate", fix) == (
        "Task fix (implementer) needs a completed diagnostician task among its dependencies. Delegate it "
        "once that task has reported."
    )
    await harness.complete_task("cause")
    assert (await harness.call("delegate", fix))["disposition"] == "dispatched"


@pytest.mark.parametrize(("key", "role", "after"), [DEBUG_CHAIN[2], DEBUG_CHAIN[3], DEBUG_CHAIN[5]])
async def test_reviewers_and_the_validator_get_new_sessions(
    start_playbook, mission_runtime, key, role, after
):
    harness = await start_playbook("debug")
    await run_chain(harness, DEBUG_CHAIN[:5])
    reuse = make_contract("again", role, after, executionMode=make_reuse_mode("fix"))
    assert await harness.call_expecting_error(POLICY, "delegate", reuse) == (
        f"A {role} task needs a new session. Leave out reuseFromTaskKey."
    )
    root = mission_runtime.add_session(harness.session.directory)
    target = make_contract("again", role, after, executionMode=INDEPENDENT, targetSessionID=root.id)
    assert await harness.call_expecting_error(POLICY, "delegate", target) == (
        f"A {role} task needs a new session. Leave out targetSessionID."
    )


async def test_a_native_resolver_continues_the_implementer(start_playbook):
    harness = await start_playbook("debug")
    await run_chain(harness, DEBUG_CHAIN[:4])
    for mode in ({"kind": "native"}, make_reuse_mode("cause")):
        assert await harness.call_expecting_error(
            POLICY, "delegate", make_contract(*DEBUG_CHAIN[4], executionMode=mode)
        ) == (
            "A resolver continues the implementer's session. Give it the executionMode "
            '{"kind": "native", "reuseFromTaskKey": "fix"}.'
        )
    assert await harness.call_expecting_error(
        POLICY, "delegate", make_contract(*DEBUG_CHAIN[4], executionMode=INDEPENDENT)
    ) == (
        "An independent resolver continues the root session of one implementer, and its dependencies have 0. "
        "Make it native, with reuseFromTaskKey."
    )


async def test_an_independent_resolver_targets_the_one_implementers_root(start_playbook):
    harness = await start_playbook("debug")
    for step in DEBUG_CHAIN[:4]:
        await harness.run(*step, executionMode=INDEPENDENT)
    root = (await harness.task("fix")).actor_session_id
    resolver = make_contract(*DEBUG_CHAIN[4], executionMode=INDEPENDENT)
    assert await harness.call_expecting_error(POLICY, "delegate", resolver) == (
        f"A resolver continues the implementer's session. Set targetSessionID to {root}."
    )
    assert "Make the resolver independent" in await harness.call_expecting_error(
        POLICY, "delegate", make_contract(*DEBUG_CHAIN[4])
    )

    await harness.run("rival", "implementer", ["cause"], executionMode=INDEPENDENT)
    on_both = resolver | {"blockedBy": ["standards", "spec", "rival"], "targetSessionID": root}
    assert "dependencies have 2" in await harness.call_expecting_error(POLICY, "delegate", on_both)
    assert (await harness.call("delegate", resolver | {"targetSessionID": root}))[
        "disposition"
    ] == "dispatched"


@pytest.mark.parametrize(
    ("step", "change", "problem"),
    [
        (0, {"evidence": ""}, "`evidence` must not be empty"),
        (
            0,
            {"rejectedHypotheses": ["x"] * 21},
            "`rejectedHypotheses` must have at most 20 entries",
        ),
        (1, {"originalLoopGreen": False}, "`originalLoopGreen` cannot be False"),
        (
            1,
            {"regressionTest": {"seam": "absent"}},
            "`regressionTest.absenceReason` is required",
        ),
        (2, {"axis": "spec"}, "`axis` cannot be 'spec'"),
        (
            3,
            {"findings": [{"id": "SPEC-1"}]},
            "`findings[0].severity` is required",
        ),
        (4, {"kind": "review"}, "`kind` cannot be 'review'"),
        (5, {"checks": ARTIFACTS["validator"]["checks"][:2]}, "`checks` has no entry for test, build"),
        (5, {"verdict": "red"}, "`verdict` cannot be 'red'"),
    ],
)
async def test_a_completed_report_needs_its_roles_artifact(start_playbook, step, change, problem):
    harness = await start_playbook("debug")
    key, role, after = DEBUG_CHAIN[step]
    await run_chain(harness, DEBUG_CHAIN[:step])
    declared = await harness.declare_task(
        key, role, after, executionMode=make_reuse_mode("fix" if step == 4 else None)
    )
    shape = declared["assignmentPrompt"].partition("needs this artifact:\n")[2].partition("\n")[0]
    hint = f"Report again, with the {role} artifact in this shape: {shape}"

    code = "invalid-report-contract"
    assert await harness.call_expecting_error(code, "report", make_completion(key)) == (
        f"A completed {role} task needs an artifact. {hint}"
    )
    assert await harness.call_expecting_error(
        code, "report", make_completion(key, ARTIFACTS[role] | change)
    ) == (f"The artifact is not valid: {problem}. {hint}")


async def test_unknown_fields_are_dropped_and_a_failure_needs_no_artifact(start_playbook):
    harness = await start_playbook("debug")
    await harness.declare_task("cause", "diagnostician")
    await harness.declare_task("other", "diagnostician")
    await harness.call("report", make_completion("cause", ARTIFACTS["diagnostician"] | {"mood": "good"}))
    await harness.call("report", make_completion("other") | {"outcome": "failed"})
    assert (await harness.task("cause")).report.artifact == ARTIFACTS["diagnostician"]
    assert (await harness.task("other")).status == "failed"


@pytest.mark.parametrize(
    ("steps", "missing_step"),
    [
        (1, "there is no implementer task"),
        (2, "the latest fix, fix, needs a review-standards task that depends on fix"),
        (3, "the latest fix, fix, needs a review-spec task that depends on fix"),
        (4, "the latest fix, fix, needs a resolver task that depends on standards and spec"),
        (5, "the latest fix, fix, needs a validator task that depends on resolve"),
    ],
)
async def test_the_mission_completes_only_with_the_whole_chain(start_playbook, steps, missing_step):
    harness = await start_playbook("debug")
    await run_chain(harness, DEBUG_CHAIN[:steps])
    assert (
        await harness.call_expecting_error(POLICY, "report", FINAL)
        == f"The mission cannot complete: {missing_step}. {HINT}"
    )
    await run_chain(harness, DEBUG_CHAIN[steps:])
    assert (await harness.call("report", FINAL))["status"] == "completed"


@pytest.mark.parametrize("after", ["validate", "cause"])
async def test_reviews_of_an_earlier_fix_do_not_count(start_playbook, after):
    harness = await start_playbook("debug")
    await run_chain(harness)
    await trio.sleep(1)
    await harness.run("refix", "implementer", [after])
    assert "the latest fix, refix, needs a review-standards" in await harness.call_expecting_error(
        POLICY, "report", FINAL
    )
    assert (await harness.call("report", FINAL | {"outcome": "failed"}))["status"] == "failed"


async def test_two_equally_new_fixes_do_not_complete(start_playbook):
    harness = await start_playbook("debug")
    await harness.run("cause", "diagnostician")
    fixes = [make_added_task(key, "implementer", ["cause"]) for key in ("one", "two")]
    await harness.call("revise", await harness.build_revision(addTasks=fixes))
    await harness.complete_task("one")
    await harness.complete_task("two")
    assert "one and two are equally new fixes" in await harness.call_expecting_error(POLICY, "report", FINAL)
