import pytest
import trio

from missiond import Execution, ModelRef, Profiles, Settings
from missiond.common.settings import Limits
from tests.support.missions import INDEPENDENT, expect_error, make_contract

LARGE = {"providerID": "simulated", "id": "large"}


async def test_only_subagent_reports_move_the_frontier(coordinator_client):
    await coordinator_client.delegate("lexer")
    declared = await coordinator_client.delegate("parser", blockedBy=["lexer", "lexer"])
    assert (declared["disposition"], declared["frontier"]) == ("declared", ["lexer"])
    assert declared["tasks"][0]["blockedBy"] == ["lexer"]
    assert "Do parser." in declared["assignmentPrompt"]

    assert (await coordinator_client.report_subagent_task("lexer"))["frontier"] == ["parser"]
    done = await coordinator_client.report_subagent_task("parser")
    assert (done["frontier"], done["status"]) == ([], "active")


@pytest.mark.parametrize(("outcome", "status"), [("blocked", "needs-input"), ("failed", "failed")])
async def test_only_a_completed_task_satisfies_a_dependency(coordinator_client, outcome, status):
    await coordinator_client.delegate("lexer")
    await coordinator_client.delegate("parser", blockedBy=["lexer"])
    await coordinator_client.report_subagent_task("lexer", outcome)
    assert await coordinator_client.get_statuses() == {"lexer": status, "parser": "blocked"}
    async with coordinator_client.expect_rejection(
        "invalid-blocker", "Task parser waits for lexer to be completed."
    ):
        await coordinator_client.report_subagent_task("parser")


async def test_a_repeated_declaration_adds_nothing(coordinator_client):
    first = await coordinator_client.delegate("lexer")
    assert await coordinator_client.delegate("lexer") == first | {"disposition": "existing"}
    async with coordinator_client.expect_rejection(
        "task-conflict",
        "Task lexer exists with another brief. Repeat its contract exactly "
        "(mission_inspect with taskKey shows it), use a new key, or replace it with mission_revise.",
    ):
        await coordinator_client.delegate("lexer", brief="Something else.")


@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"blockedBy": ["nowhere"]}, "invalid-blocker"),
        ({"blockedBy": ["new"]}, "invalid-blocker"),
        ({"blockedBy": ["retired"]}, "invalid-blocker"),
        ({"executionMode": {"kind": "native", "parentTaskKey": "retired"}}, "invalid-parent"),
        ({"executionMode": {"kind": "native", "reuseFromTaskKey": "nowhere"}}, "invalid-reuse"),
        (
            {"executionMode": {"kind": "native", "reuseFromTaskKey": "live", "parentTaskKey": "live"}},
            "invalid-reuse",
        ),
        ({"executionMode": {"kind": "native", "reuseFromTaskKey": "retired"}}, "invalid-role-policy"),
        ({"targetSessionID": "ses_other"}, "invalid-contract"),
        ({"delivery": "steer"}, "invalid-contract"),
        ({"execution": {"agent": "build"}}, "invalid-execution"),
        ({"execution": {"agent": "general"}, "executionMode": INDEPENDENT}, "invalid-execution"),
        ({"execution": {"model": LARGE | {"id": "absent"}}}, "invalid-execution"),
        ({"execution": {"model": LARGE | {"variant": "absent"}}}, "invalid-execution"),
    ],
)
async def test_a_bad_declaration_writes_nothing(coordinator_client, terms, code):
    await coordinator_client.delegate("live")
    await coordinator_client.delegate("retired")
    await coordinator_client.retire("retired")
    async with coordinator_client.expect_rejection(code):
        await coordinator_client.delegate("new", **terms)


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ({"role": "Not A Key"}, "`role"),
        ({"role": "specialist\n"}, "`role"),
        ({"brief": " \n"}, "`brief` must not be blank"),
        ({"brief": "x" * 20_001}, "`brief"),
        ({"title": None}, "`title"),
        ({"blockedBy": [7]}, "`blockedBy[0]"),
        ({"status": "completed"}, "`status` is not a known field"),
        ({"budget": {"cost": 1}}, "`budget` is not a known field"),
        ({"brief": "\ud800"}, "not valid text"),
    ],
)
async def test_malformed_input_names_its_field(coordinator_client, terms, named):
    with expect_error("invalid-input") as refused:
        await coordinator_client.delegate("lexer", **terms)
    assert named in refused.value.message
    assert await coordinator_client.get_statuses() == {}


async def test_the_slips_of_real_models_are_understood(coordinator_client):
    await coordinator_client.delegate(
        "lexer", blockedBy=None, execution=None, executionMode=None, missionID=None
    )
    await coordinator_client.delegate(
        "parser", blockedBy='["lexer"]', executionMode='{"kind": "native", "parentTaskKey": null}'
    )
    await coordinator_client.report_subagent_task(
        "lexer", evidence='["make test"]', next=None, final=None, artifact='{"files": 2}'
    )
    seen = await coordinator_client.mission.snapshot()
    assert seen.task("parser").blocked_by == ["lexer"]
    assert (seen.reports[0].evidence, seen.reports[0].artifact) == (["make test"], {"files": 2})


async def test_a_task_freezes_its_roles_profile_unless_it_names_its_own(start):
    profile = Execution(agent="worker", model=ModelRef(provider_id="simulated", id="large", variant="high"))
    coordinator_client = await start(profiles=Profiles(roles={"specialist": profile}))
    assert (await coordinator_client.delegate("lexer", role="any-role"))["launch"]["agent"] == "worker"
    await coordinator_client.delegate("parser", execution={"agent": "general"})
    assert [task.execution for task in (await coordinator_client.mission.snapshot()).tasks] == [
        profile,
        Execution(agent="general"),
    ]


async def test_an_independent_mission_takes_no_native_task(start):
    coordinator_client = await start(task_mode="independent")
    async with coordinator_client.expect_rejection("invalid-contract"):
        await coordinator_client.delegate("lexer")
    async with coordinator_client.expect_rejection("invalid-contract"):
        await coordinator_client.revise(addTasks=[make_contract("lexer")])


async def test_retired_tasks_count_against_the_limit(mission_kernel, coordinator_client):
    await mission_kernel.restart(Settings(limits=Limits(tasks=2)))
    await coordinator_client.delegate("first")
    await coordinator_client.delegate("second")
    await coordinator_client.retire("first")
    async with coordinator_client.expect_rejection("task-limit"):
        await coordinator_client.delegate("third")
    async with coordinator_client.expect_rejection("task-limit"):
        await coordinator_client.revise(addTasks=[make_contract("third")])


async def test_a_revision_replaces_and_rewires_in_one_event(coordinator_client):
    await coordinator_client.delegate("lexer")
    await coordinator_client.delegate("tokens")
    before = await coordinator_client.delegate("parser", blockedBy=["lexer"])
    revised = await coordinator_client.revise(
        objective="Port it all",
        retireTasks=[{"taskKey": key, "replacementTaskKey": "scanner"} for key in ("lexer", "tokens")],
        addTasks=[make_contract("scanner", replacesTaskKey="tokens")],
        dependencyUpdates=[{"taskKey": "parser", "blockedBy": ["scanner"]}],
    )
    assert (revised["revision"], revised["frontier"]) == (before["revision"] + 1, ["scanner"])
    seen = await coordinator_client.mission.snapshot()
    assert (seen.task("lexer").replaced_by_task_key, seen.task("parser").contract_generation) == (
        "scanner",
        2,
    )
    (change,) = seen.history
    assert (change.source, change.actor_session_id, change.objective.before) == (
        "coordinator",
        coordinator_client.id,
        "Port the parser",
    )
    assert (change.dependency_updates[0].before, change.added_task_keys) == (["lexer"], ["scanner"])
    assert (await coordinator_client.delegate("parser", blockedBy=["lexer"]))["disposition"] == "existing"
    async with coordinator_client.expect_rejection(
        "task-withdrawn", "Task lexer was withdrawn, and a key is never reused. Use scanner."
    ):
        await coordinator_client.delegate("lexer")


async def test_the_same_dependencies_again_leave_the_generation(coordinator_client):
    await coordinator_client.delegate("lexer")
    await coordinator_client.delegate("parser", blockedBy=["lexer"])
    revised = await coordinator_client.revise(
        dependencyUpdates=[{"taskKey": "parser", "blockedBy": ["lexer"]}]
    )
    assert revised["tasks"][0]["contractGeneration"] == 1


def rewire(key, *blocked_by):
    return {"taskKey": key, "blockedBy": list(blocked_by)}


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({}, "empty-revision"),
        ({"notes": "n", "expectedRevision": 1}, "revision-conflict"),
        ({"retireTasks": [{"taskKey": "nowhere"}]}, "task-not-found"),
        ({"retireTasks": [{"taskKey": "lexer"}]}, "dependency-update-required"),
        (
            {"retireTasks": [{"taskKey": "lexer"}], "dependencyUpdates": [rewire("parser", "lexer")]},
            "invalid-blocker",
        ),
        ({"retireTasks": [{"taskKey": "parser"}] * 2}, "invalid-revision"),
        ({"retireTasks": [{"taskKey": "parser", "replacementTaskKey": "new"}]}, "invalid-revision"),
        ({"addTasks": [make_contract("new", replacesTaskKey="parser")]}, "invalid-revision"),
        ({"addTasks": [make_contract("lexer")]}, "invalid-revision"),
        ({"dependencyUpdates": [rewire("done", "lexer")]}, "invalid-revision"),
        ({"dependencyUpdates": [rewire("parser")] * 2}, "invalid-revision"),
        (
            {"retireTasks": [{"taskKey": "parser"}], "dependencyUpdates": [rewire("parser")]},
            "invalid-revision",
        ),
        ({"dependencyUpdates": [rewire("lexer", "parser")]}, "dependency-cycle"),
        (
            {
                "addTasks": [
                    make_contract("new", executionMode={"kind": "native", "parentTaskKey": "lexer"})
                ],
                "dependencyUpdates": [rewire("lexer", "new")],
            },
            "dependency-cycle",
        ),
    ],
)
async def test_a_bad_revision_changes_nothing(coordinator_client, changes, code):
    await coordinator_client.delegate("done")
    await coordinator_client.report_subagent_task("done")
    await coordinator_client.delegate("lexer")
    await coordinator_client.delegate("parser", blockedBy=["lexer"])
    async with coordinator_client.expect_rejection(code):
        await coordinator_client.revise(**changes)


async def test_a_replayed_revision_succeeds_whatever_has_changed_since(coordinator_client):
    request = {"expectedRevision": 3, "requestID": "once", "notes": "New notes"}
    await coordinator_client.revise(**request)
    paused = await coordinator_client.mission.pause()
    replayed = await coordinator_client.revise(**request)
    assert (replayed["disposition"], replayed["revision"]) == ("existing", paused.revision)
    async with coordinator_client.expect_rejection("request-conflict"):
        await coordinator_client.revise(**request | {"notes": "Other notes"})


async def test_of_two_racing_revisions_exactly_one_wins(coordinator_client):
    outcomes = []

    async def revise(name):
        try:
            outcomes.append(
                (await coordinator_client.revise(expectedRevision=3, requestID=name, notes=name))[
                    "disposition"
                ]
            )
        except Exception as refused:
            outcomes.append(refused.code)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(revise, "first")
        nursery.start_soon(revise, "second")
    assert sorted(outcomes) == ["revised", "revision-conflict"]


async def test_history_keeps_the_newest_fifty_changes(coordinator_client):
    for number in range(51):
        await coordinator_client.revise(notes=str(number))
    seen = await coordinator_client.mission.snapshot()
    assert (len(seen.history), seen.history[0].notes.after, seen.history_truncated) == (50, "1", True)


async def test_a_task_that_reuses_a_conversation_says_whose(coordinator_client):
    assert "reuse" not in await coordinator_client.delegate("lexer")
    declared = await coordinator_client.delegate(
        "parser", executionMode={"kind": "native", "reuseFromTaskKey": "lexer"}
    )
    assert "the sessionID of the subagent that did lexer" in declared["reuse"]
