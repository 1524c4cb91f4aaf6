import pytest
import trio

from missiond.journal.journal import Journal
from missiond.runtime.events import QuestionClosed
from missiond.services.supervision.answer_provenance import ANSWER_RECORDS
from missiond_protocol.conversation import FormField
from missiond_protocol.errors import MissionError
from tests.playbooks.harness import INDEPENDENT, make_completion, make_reuse_mode
from tests.support.missions import expect_error

UNQUALIFIED = "policy-unqualified"
HOW_TO_ASK = (
    'Call the `question` tool with one question whose `header` is exactly "store". The user has to answer it '
    "in missiond (its dashboard, command line or API): an answer given anywhere else does not count."
)
NO_ANSWER_MESSAGE = f"No person has answered task store in missiond. {HOW_TO_ASK}"
SUBAGENT_REPORT = make_completion("store")


@pytest.fixture
async def harness(start_playbook):
    harness = await start_playbook("wayfinder")
    harness.declared = await harness.declare_task("store", "decision")
    return harness


async def ask_question(session, header="store"):
    form = session.open_form([FormField(key="q0", title=header, description="Which store?", custom=True)])
    await trio.sleep(1)
    return form


async def answer_decision(harness, session, answer="SQLite", header="store", **options):
    form = await ask_question(session, header)
    await harness.mission.workspace.answer(form.id, {"q0": answer}, **options)
    return form


async def read_decisions(harness):
    return (await harness.call("inspect", {"taskKey": "store"}))["decisions"]


async def test_the_coordinator_is_told_what_a_decision_needs(harness):
    assert HOW_TO_ASK in harness.declared["requirement"]
    assert "requirement" not in await harness.declare_task("facts", "research")


async def test_the_coordinators_own_question_counts_under_the_tasks_key(harness):
    form = await answer_decision(harness, harness.session)
    assert (await harness.call("report", SUBAGENT_REPORT))["disposition"] == "reported"
    assert (await harness.task("store")).report.artifact == {
        "kind": "decision",
        "question": "Which store?",
        "answer": "SQLite",
        "provenance": {
            "kind": "native-form-answer",
            "contract": {"missionID": harness.mission.id, "taskKey": "store", "generation": 1},
            "sessionID": harness.session.id,
            "formID": form.id,
            "messageID": form.message_id,
            "toolCallID": form.call_id,
            "fieldKey": "q0",
        },
    }
    assert (await harness.call("report", SUBAGENT_REPORT))["disposition"] == "existing"


async def test_a_question_of_the_tasks_own_child_counts(harness):
    child = harness.session.launch(f"Please take this on.\n{harness.declared['assignmentPrompt']}")
    await answer_decision(harness, child, header="Storage")
    child.finish()
    await harness.call("report", SUBAGENT_REPORT)
    provenance = (await harness.task("store")).report.artifact["provenance"]
    assert (provenance["sessionID"], provenance["nativeCall"]["parentSessionID"]) == (
        child.id,
        harness.session.id,
    )


async def test_one_form_can_settle_several_decisions(harness):
    await harness.declare_task("hosts", "decision")
    form = harness.session.open_form(
        [
            FormField(key="q0", title="store", description="Which store?", custom=True),
            FormField(key="q1", title="hosts", description="Which hosts?", type="multiselect", custom=True),
        ]
    )
    await trio.sleep(1)
    await harness.mission.workspace.answer(form.id, {"q0": "SQLite", "q1": ["Linux", "macOS"]})
    for key, answer in (("store", "SQLite"), ("hosts", ["Linux", "macOS"])):
        await harness.call("report", make_completion(key))
        assert (await harness.task(key)).report.artifact["answer"] == answer


async def leave_unanswered(harness):
    await ask_question(harness.session)


async def answer_in_the_runtime(harness):
    (await ask_question(harness.session)).reply({"q0": "SQLite"})


async def answer_as_automated(harness):
    await answer_decision(harness, harness.session, automated=True)


async def ask_under_another_key(harness):
    await answer_decision(harness, harness.session, header="other")


async def ask_from_an_unassigned_child(harness):
    await answer_decision(harness, harness.session.launch("Find out which store."))


async def ask_from_a_grandchild(harness):
    await answer_decision(
        harness, harness.session.launch("Help.").launch(harness.declared["assignmentPrompt"])
    )


async def ask_from_a_reused_child(harness):
    child = harness.session.launch("Something else.")
    child.finish()
    await answer_decision(harness, harness.session.launch(harness.declared["assignmentPrompt"], child=child))


async def ask_after_reassigning_the_child(harness):
    child = harness.session.launch(harness.declared["assignmentPrompt"])
    child.finish()
    later = await harness.declare_task("later", "grilling", executionMode=make_reuse_mode("store"))
    await answer_decision(harness, harness.session.launch(later["assignmentPrompt"], child=child))


async def ask_before_a_revision(harness):
    await answer_decision(harness, harness.session.launch(harness.declared["assignmentPrompt"]))
    await harness.run("facts", "research")
    update = {"taskKey": "store", "blockedBy": ["facts"]}
    await harness.call("revise", await harness.build_revision(dependencyUpdates=[update]))


async def answer_after_a_restart(harness):
    form = await ask_question(harness.session)
    harness.kernel.runtime.restart()
    await trio.sleep(60)
    assert (await harness.mission.workspace.answer(form.id, {"q0": "SQLite"})).delivery == "sent"


@pytest.mark.parametrize(
    "scenario",
    [
        leave_unanswered,
        answer_in_the_runtime,
        answer_as_automated,
        ask_under_another_key,
        ask_from_an_unassigned_child,
        ask_from_a_grandchild,
        ask_from_a_reused_child,
        ask_after_reassigning_the_child,
        ask_before_a_revision,
        answer_after_a_restart,
    ],
)
async def test_a_decision_is_rejected_without_a_verified_user_answer(harness, scenario):
    await scenario(harness)
    assert await harness.call_expecting_error(UNQUALIFIED, "report", SUBAGENT_REPORT) == NO_ANSWER_MESSAGE


async def test_with_several_answers_the_coordinator_must_choose(harness):
    await answer_decision(harness, harness.session, "SQLite")
    await answer_decision(harness, harness.session, "PostgreSQL")
    assert await harness.call_expecting_error(UNQUALIFIED, "report", SUBAGENT_REPORT) == (
        "Task store has several answers. Read its `candidates` with mission_inspect and this taskKey, and "
        "pass the one that settles it as the artifact."
    )
    found = await read_decisions(harness)
    assert [each["answer"] for each in found["candidates"]] == ["SQLite", "PostgreSQL"]
    assert found["complete"]
    await harness.call("report", make_completion("store", found["candidates"][1]))
    assert (await harness.task("store")).report.artifact == found["candidates"][1]


async def test_an_artifact_that_differs_from_the_record_is_refused(harness):
    await answer_decision(harness, harness.session)
    (verified,) = (await read_decisions(harness))["candidates"]
    source = verified["provenance"]
    sources = [source | {name: "other"} for name in ("sessionID", "formID", "messageID", "toolCallID")]
    sources += [source | {"fieldKey": "q1"}, source | {"contract": source["contract"] | {"generation": 2}}]
    for change in (
        {"answer": "MySQL"},
        {"question": "Ship it?"},
        *({"provenance": each} for each in sources),
    ):
        assert await harness.call_expecting_error(
            UNQUALIFIED, "report", make_completion("store", verified | change)
        ) == (
            "The artifact matches no answer that a person gave in missiond for task store. Use one of the "
            f"`candidates` from mission_inspect with this taskKey. If there is none: {HOW_TO_ASK}"
        )


async def test_an_artifact_invented_by_the_model_is_rejected(harness):
    assert await harness.call_expecting_error(
        UNQUALIFIED, "report", make_completion("store", {"answer": "SQLite"})
    ) == (
        "The artifact matches no answer that a person gave in missiond for task store. Use one of the "
        f"`candidates` from mission_inspect with this taskKey. If there is none: {HOW_TO_ASK}"
    )


async def test_an_answer_whose_reply_was_lost_never_counts_and_prevents_automatic_proof(
    harness, mission_runtime
):
    await answer_decision(harness, harness.session, "SQLite")
    mission_runtime.faults.lose_reply("answer_form")
    with pytest.raises(MissionError):
        await answer_decision(harness, harness.session, "PostgreSQL")
    assert "may have more answers" in await harness.call_expecting_error(
        UNQUALIFIED, "report", SUBAGENT_REPORT
    )
    found = await read_decisions(harness)
    assert ([each["answer"] for each in found["candidates"]], found["complete"]) == (["SQLite"], False)
    assert (await harness.call("report", make_completion("store", found["candidates"][0])))[
        "disposition"
    ] == "reported"


async def test_a_rejected_retry_leaves_the_first_answer_unconfirmed(harness, mission_runtime):
    await answer_decision(harness, harness.session, "SQLite")
    form = await ask_question(harness.session)
    mission_runtime.faults.lose_reply("answer_form", times=1)
    mission_runtime.faults.drop_events(QuestionClosed)
    for answer, code in (("PostgreSQL", "runtime-unavailable"), ("MySQL", "attention-not-found")):
        with expect_error(code):
            await harness.mission.workspace.answer(form.id, {"q0": answer})
    record = await Journal(harness.mission.workspace.backend.store).get(
        ANSWER_RECORDS, f"{harness.mission.id}/{form.id}"
    )
    assert (record.answer, record.confirmed) == (form.answer, False) == ({"q0": "PostgreSQL"}, False)
    assert "may have more answers" in await harness.call_expecting_error(
        UNQUALIFIED, "report", SUBAGENT_REPORT
    )


@pytest.mark.parametrize(
    "record",
    [{"answers": [["MySQL"]]}, {"answers": None}, {"input": {"questions": [{"question": "Ship it?"}]}}],
)
async def test_an_answer_record_that_contradicts_the_transcript_is_ignored(harness, record):
    form = await answer_decision(harness, harness.session)
    harness.session.conversation.finish_call(form.message_id, **record)
    assert await read_decisions(harness) == {"candidates": [], "complete": False}
    assert "No answer to task store could be verified" in await harness.call_expecting_error(
        UNQUALIFIED, "report", SUBAGENT_REPORT
    )


async def test_a_nested_decision_is_asked_by_a_child_of_its_parent_task(harness):
    parent = harness.session.launch(
        (await harness.declare_task("ground", "cartographer"))["assignmentPrompt"]
    )
    nested = await harness.declare_task(
        "hosts", "decision", executionMode={"kind": "native", "parentTaskKey": "ground"}
    )
    await answer_decision(harness, harness.session.launch(nested["assignmentPrompt"]), "Windows")
    await answer_decision(harness, parent.launch(nested["assignmentPrompt"]), "Linux")
    await harness.call("report", make_completion("hosts") | {"leaveRunning": True})
    assert (await harness.task("hosts")).report.artifact["answer"] == "Linux"


async def test_a_report_that_precedes_the_answers_confirmation_waits_for_it(harness, mission_runtime):
    form = await ask_question(harness.session)
    mission_runtime.faults.delay_reply("answer_form", seconds=2)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(harness.mission.workspace.answer, form.id, {"q0": "SQLite"})
        await form.ended.wait()
        assert (await harness.call("report", SUBAGENT_REPORT))["disposition"] == "reported"


@pytest.mark.parametrize(("fault", "seconds"), [("hang", 10), ("fail", 0)])
async def test_a_runtime_that_cannot_be_read_verifies_nothing(harness, mission_runtime, fault, seconds):
    await answer_decision(harness, harness.session)
    getattr(mission_runtime.faults, fault)("read_transcript")
    started_at = trio.current_time()
    assert await harness.call_expecting_error(UNQUALIFIED, "report", SUBAGENT_REPORT) == (
        "No answer to task store could be verified. Report it again in a moment, and if it is refused again, "
        f"ask anew. {HOW_TO_ASK}"
    )
    assert trio.current_time() - started_at == pytest.approx(seconds)
    mission_runtime.faults.heal()
    assert (await harness.call("report", SUBAGENT_REPORT))["disposition"] == "reported"


async def test_other_outcomes_roles_and_independent_tasks_are_not_gated(harness):
    await harness.call("report", SUBAGENT_REPORT | {"outcome": "blocked"})
    await harness.run("choice", "grilling")
    await harness.run("apart", "decision", executionMode=INDEPENDENT)
    statuses = {task.key: task.status for task in (await harness.mission.snapshot()).tasks}
    assert statuses == {"store": "needs-input", "choice": "completed", "apart": "completed"}
