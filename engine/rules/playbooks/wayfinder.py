"""The planning playbook, in which a user makes each decision."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import to_builtins
from msgspec.structs import replace

from missiond_protocol.artifacts import Discovery, HumanDecision
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.parsing import parse
from missiond_protocol.plan import Native, Task
from missiond_protocol.spec import MissionSpec
from missiond_protocol.tools import FileReport

from .base import Playbook, Role, Witness, broken_rule

if TYPE_CHECKING:
    from ..state import MissionState

_QUESTION_INSTRUCTIONS = (
    "Put it to the person with the `question` tool, with the options, what each costs, and your "
    "recommendation. Never answer for them. If you lack that tool, return the question and its options, and "
    "say that it is unanswered: the coordinator will ask it."
)

_ROLES = (
    Role(
        key="cartographer",
        job="Sort the ground into decided, open, fog and out of scope.",
        method="Survey what lies between here and the destination, and build nothing. Return four lists: "
        "what is decided, and where that is recorded; open questions that can be stated precisely, with what "
        "each waits on; fog, which matters but cannot be put as a question yet; and what is out of scope.",
    ),
    Role(
        key="research",
        job="Answer one factual question, with sources and doubts. Any analysis that needs no person.",
        method="Answer the one question from first-hand sources: code, documents, measurements. Name each "
        "source, keep what you saw apart from what you infer, and say what remains in doubt. Change no "
        "product file, and leave choices to their owner.",
    ),
    Role(
        key="prototype",
        job="Make a rough throwaway for a person to react to.",
        method="Make the cheapest thing that lets a person react to the question, apart from the product's "
        "own files and marked as a throwaway. Do not polish it. Say how to look at it, what it fakes, and "
        "what their reaction would settle.",
    ),
    Role(
        key="grilling",
        job="Gather the facts, then put one product choice to its owner.",
        method="Look up all that can be looked up, so that the person is asked only what they alone can say. "
        f"Narrow it to one product choice. {_QUESTION_INSTRUCTIONS}",
    ),
    Role(
        key="decision",
        job="One decision, answered by a person.",
        method=f"Frame the one decision as a single question. {_QUESTION_INSTRUCTIONS} "
        "Give their answer word for word.",
    ),
)


class Wayfinder(Playbook):
    id = "wayfinder"
    name = "Wayfinder"
    description = "Plan a large or unclear effort, one question at a time. People make the decisions."
    method = """\
This mission plans, and builds nothing.
1. Name the destination: what must be known or decided before building can start.
2. Turn each question that can be stated precisely into a task. Keep those that cannot, the fog, in the \
mission's notes.
3. Work the frontier in parallel, with one decision for each task.
4. As answers clear the fog, add tasks and update the notes with mission_revise.
5. Finish when the way is clear, with the decisions made and what remains open.
People decide through the `question` tool, and no model answers for them. A native decision task completes \
only on an answer that a person gave in missiond. Built-in subagents cannot ask, so ask it yourself, with \
the task's key as the question's `header`."""
    roles = _ROLES

    def check_spec(self, spec: MissionSpec) -> MissionSpec:
        if spec.task_mode == "auto":
            raise broken_rule(
                "Wayfinder cannot run in auto mode: its coordinator must put each decision to a person, and "
                "plan again after each answer. Use --task-mode native, and no plan."
            )
        return spec

    def launch_notes(self, mission: MissionState, task: Task) -> dict[str, Any]:
        if not _is_gated(task):
            return {}
        return {
            "requirement": f"This task completes only on a person's answer. {_describe_question_call(task)} "
            "It needs no subagent, though one that has the `question` tool may ask in your place. Then file the "
            "readout with no artifact: missiond finds the answer and attaches the proof."
        }

    async def findings(self, mission: MissionState, task: Task, witness: Witness) -> dict[str, Any]:
        return {"decisions": to_builtins(await witness.decisions(task))} if _is_gated(task) else {}

    async def attest(self, mission: MissionState, report: FileReport, witness: Witness) -> FileReport:
        task = mission.tasks.get(report.task_key or "")
        if not (task and _is_gated(task) and task.status == "ready" and report.outcome == "completed"):
            return report
        if report.artifact is None:
            return replace(report, artifact=_get_only_candidate(task, await witness.decisions(task)))
        with suppress(InvalidInput):
            claimed = parse(report.artifact, HumanDecision)
            if claimed in (await witness.decisions(task, claimed.provenance.form_id)).candidates:
                return replace(report, artifact=claimed)
        raise _make_unqualified_error(
            f"The artifact matches no answer that a person gave in missiond for task {task.key}. Use one of "
            f"the `candidates` from mission_inspect with this taskKey. "
            f"If there is none: {_describe_question_call(task)}"
        )

    def check_report(self, mission: MissionState, task: Task, report: FileReport) -> Any:
        if not _is_gated(task) or report.outcome != "completed":
            return report.artifact
        # A model's arguments are plain JSON, so a `HumanDecision` can only come from `attest`.
        proof = report.artifact
        if (
            isinstance(proof, HumanDecision)
            and proof.provenance.contract.generation == task.contract_generation
        ):
            return to_builtins(proof)
        raise _make_unqualified_error(
            f"Task {task.key} changed while its answer was being verified. Report it again."
        )


def _is_gated(task: Task) -> bool:
    return task.role == "decision" and isinstance(task.execution_mode, Native)


def _describe_question_call(task: Task) -> str:
    return (
        f'Call the `question` tool with one question whose `header` is exactly "{task.key}". The user has to '
        "answer it in missiond (its dashboard, command line or API): an answer given anywhere else does not "
        "count."
    )


def _get_only_candidate(task: Task, found: Discovery) -> HumanDecision:
    if found.complete and len(found.candidates) == 1:
        return found.candidates[0]
    if found.candidates:
        problem = "has several answers" if found.complete else "may have more answers than could be verified"
        raise _make_unqualified_error(
            f"Task {task.key} {problem}. Read its `candidates` with mission_inspect and this taskKey, and pass "
            "the one that settles it as the artifact."
        )
    if found.complete:
        raise _make_unqualified_error(
            f"No person has answered task {task.key} in missiond. {_describe_question_call(task)}"
        )
    raise _make_unqualified_error(
        f"No answer to task {task.key} could be verified. Report it again in a moment, and if it is refused "
        f"again, ask anew. {_describe_question_call(task)}"
    )


def _make_unqualified_error(message: str) -> Conflict:
    return Conflict("policy-unqualified", message)
