"""The playbook that gives two models the same brief, and has a blind judge score their output."""

import re
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, field, json, to_builtins
from msgspec.structs import replace

from missiond_protocol.base import END_OF_TEXT, Input, Text
from missiond_protocol.comparison import JUDGE, SIDES, get_role_model, is_same_model
from missiond_protocol.errors import InvalidInput, Unavailable
from missiond_protocol.plan import Contract, Task
from missiond_protocol.runtimes import DEFAULT_MODEL
from missiond_protocol.selection import Execution, ModelRef
from missiond_protocol.spec import MissionSpec
from missiond_protocol.tools import FileReport

from .base import (
    Playbook,
    Role,
    Witness,
    broken_rule,
    make_artifact_error,
    parse_artifact,
    require_new_session,
)

if TYPE_CHECKING:
    from ..state import MissionState

_MIN_MASKED_NAME_LENGTH = 3

# The fields of a tool result that can identify a contestant, directly or through text that a user wrote.
_REVEALING_FIELDS = frozenset(
    {"objective", "notes", "label", "title", "branch", "history", "briefing", "assignmentPrompt"}
    | {"profiles", "execution", "runtime", "launch", "catalog"}
)

NonEmpty = Annotated[str, Meta(min_length=1)]
Score = Annotated[float, Meta(ge=0, le=10)]


class MessageEvidence(Input, tag_field="kind", tag="native"):
    session_id: NonEmpty = field(name="sessionID")
    message_id: NonEmpty = field(name="messageID")
    part_id: NonEmpty = field(name="partID")


class FileEvidence(Input, tag_field="kind", tag="file"):
    path: NonEmpty
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}" + END_OF_TEXT)]


class Result(Input):
    criterion: Annotated[str, Meta(min_length=1, max_length=64)]
    a: Score
    b: Score
    observation: Text
    evidence: Annotated[list[MessageEvidence | FileEvidence], Meta(min_length=1, max_length=32)]


class Comparison(Input):
    version: Literal[1]
    kind: Literal["comparison"]
    run_refs: Annotated[list[str], Meta(min_length=2, max_length=2)]
    results: Annotated[list[Result], Meta(min_length=1, max_length=32)]
    verdict: Literal["a", "b", "equivalent", "inconclusive"]

    def __post_init__(self) -> None:
        if len({result.criterion for result in self.results}) < len(self.results):
            raise ValueError("`results` has a criterion twice")


_CONTESTANT = (
    "Make one honest attempt at the brief, by yourself. Another attempt is made in this same checkout, so "
    "change no existing file, and do not look at its work. Do not say or hint which model you are. Your "
    "outcome is `completed` once the attempt is over, even if it went badly: say so in the summary. There is "
    "no artifact."
)
_CHECKED_CONTESTANT = (
    " Give each file the path that it has in the project: missiond lays your directory over a copy of the "
    "project, and runs the mission's checks there."
)
_CHECKED_JUDGE = (
    "\nmissiond runs the mission's checks on each output. Its results outrank any claim. Any that are not "
    "listed here are in the evidence of that task's report, which the coordinator can give you."
)

_JUDGE = Role(
    key=JUDGE,
    job="Judge both outputs blind. Depends on both sides.",
    method="Judge two outputs, X and Y, by the criteria in the brief and no others. Examine each one "
    "yourself, run it where you can, and change nothing. Do not try to learn who made them, and let neither "
    "length nor order sway you. A missing or broken output is scored like any other. Score each criterion "
    "from 0 to 10, with `a` for X and `b` for Y, and cite files with the hash that `sha256sum` gives. If the "
    "evidence cannot settle it, the verdict is `inconclusive`.",
    artifact='{"version": 1, "kind": "comparison", "runRefs": ["the task key of X", "the task key of Y"], '
    '"results": [{"criterion": "its id", "a": 7, "b": 5, "observation": "…", "evidence": [{"kind": "file", '
    '"path": "…", "sha256": "…"} or {"kind": "native", "sessionID": "…", "messageID": "…", "partID": "…"}]}'
    '], "verdict": "a", "b", "equivalent" or "inconclusive"}',
)


class Compare(Playbook):
    id = "compare"
    name = "Compare two models"
    description = "Give two models the same brief, and have a judge score their work blind."
    method = """\
1. Before either run, fix the protocol once: the task, its inputs, and the criteria, each with a short id.
2. Declare one model-a and one model-b task whose briefs are equal byte for byte. Leave out `execution`: the \
mission's profiles choose the models. Each side is told to write its output to a folder of its own, so name \
no output path. Run them side by side, and help neither.
3. For a side, `completed` means that the attempt is over, even if it went badly. File it with no artifact.
4. In every case, then declare one comparator task that depends on both, with the protocol as its brief. It \
is told where the outputs are, as X (side A) and Y (side B). Give it no hint of the models or of your own \
view: not in a task key, a title, a brief, a side's summary or anything that you add to its prompt.
5. File its artifact unchanged, and finish with the judge's verdict, not your own. Only the final summary \
says which model was which.
All three tasks get new sessions."""
    roles = (
        Role(key=SIDES[0], job="The attempt of side A.", method=_CONTESTANT),
        Role(key=SIDES[1], job="The attempt of side B.", method=_CONTESTANT),
        _JUDGE,
    )
    checked_roles = SIDES
    checks_final_report = False
    isolates_tasks = False

    def check_spec(self, spec: MissionSpec) -> MissionSpec:
        profiles = spec.profiles
        a, b = (get_role_model(profiles, side) for side in SIDES)
        if not (profiles and a and b):
            raise InvalidInput(
                "invalid-execution",
                "A comparison needs two models. Name one in profiles.roles for each of model-a and model-b.",
            )
        if is_same_model(a, b):
            raise InvalidInput(
                "invalid-execution",
                f"model-a and model-b are both {a.provider_id}/{a.id}. Choose two different models: two "
                "variants of one are not enough.",
            )
        judge = profiles.roles.get(JUDGE, Execution())
        if judge.model or not (profiles.coordinator and profiles.coordinator.model):
            return spec
        roles = profiles.roles | {JUDGE: replace(judge, model=profiles.coordinator.model)}
        return replace(spec, profiles=replace(profiles, roles=roles))

    def check_task(self, mission: MissionState, contract: Contract, plan: Mapping[str, Task]) -> None:
        super().check_task(mission, contract, plan)
        require_new_session(contract)
        if self.mask(mission, contract.key) != contract.key:
            raise broken_rule(
                f"The judge sees task keys, and {contract.key} names a contestant. Use a neutral key, such "
                "as run-a, run-b or judge."
            )
        if contract.role in SIDES:
            _check_side(mission, contract, plan)

    def check_dispatch(
        self, mission: MissionState, contract: Contract, target_session_id: str | None
    ) -> None:
        require_new_session(contract, target_session_id)

    def check_report(self, mission: MissionState, task: Task, report: FileReport) -> Any:
        if task.role in SIDES and report.artifact is not None:
            raise InvalidInput(
                "invalid-report-contract", f"A {task.role} task files no artifact. Report again without it."
            )
        if task.role in SIDES or report.outcome != "completed":
            return report.artifact
        comparison = parse_artifact(_JUDGE, report.artifact, Comparison)
        if task.status != "withdrawn":  # a late report may cite runs that were retired with it
            _check_run_refs(mission, comparison.run_refs)
        return to_builtins(comparison)

    def check_finish(self, mission: MissionState) -> None:
        for role in self.roles:
            if not _list_live_tasks(mission, role.key):
                raise broken_rule(
                    f"The mission cannot complete without a completed {role.key} task. Add and complete "
                    "one, or finish with the outcome `failed`."
                )
        runs = [task.key for side in SIDES for task in _list_live_tasks(mission, side)]
        for judge in _list_live_tasks(mission, JUDGE):
            if judge.report and judge.report.artifact["runRefs"] != runs:
                raise broken_rule(
                    f"Task {judge.key} judged runs that have since been replaced. Retire it, and add a "
                    f"comparator task for {' and '.join(runs)}."
                )

    async def attest(self, mission: MissionState, report: FileReport, witness: Witness) -> FileReport:
        if report.final and report.outcome == "completed" and mission.active:
            for side in SIDES:
                for task in _list_live_tasks(mission, side):
                    if task.status == "completed":
                        _check_observed(task, _get_contestant(mission, side), await witness.models(task))
        return report

    def instructions(self, mission: MissionState, task: Task) -> str:
        method = super().instructions(mission, task)
        if task.role in SIDES:
            return (
                f"{method}\nWrite all of your output, a plain answer too, as files in "
                f"{_get_output_directory(mission)}/<the task key in the first line>/. To change existing files, "
                "work on copies there. Only that folder is judged."
            ) + (_CHECKED_CONTESTANT if mission.spec.checks else "")
        outputs = (
            f"\n{label} is task {run.key}, and its output is in {_get_output_directory(mission)}/{run.key}/."
            for label, side in zip("XY", SIDES, strict=True)
            for run in _list_live_tasks(mission, side)
        )
        return (
            method
            + "".join(outputs)
            + (_CHECKED_JUDGE if mission.spec.checks else "")
            + _list_check_results(mission)
        )

    def get_output_directory(self, mission: MissionState, task: Task) -> str | None:
        return f"comparisons/{mission.id}/{task.key}" if task.role in SIDES else None

    def is_blind(self, role: str) -> bool:
        return role == JUDGE

    def mask(self, mission: MissionState, text: str) -> str:
        return _compile_name_pattern(mission).sub("[withheld]", text)

    def redact(self, mission: MissionState, session_id: str | None, result: dict[str, Any]) -> dict[str, Any]:
        # Any subagent may be the judge, but a root session only if it has that role.
        actor = mission.actors.get(session_id or "")
        if session_id and not (actor and JUDGE in actor.roles):
            return result
        blinded: dict[str, Any] = _redact_value(result, _compile_name_pattern(mission))
        return blinded


def _list_live_tasks(mission: MissionState, role: str) -> list[Task]:
    return [task for task in mission.live_tasks() if task.role == role]


def _get_contestant(mission: MissionState, side: str) -> ModelRef:
    model = get_role_model(mission.spec.profiles, side)
    assert model, "checked at creation"
    return model


def _get_output_directory(mission: MissionState) -> str:
    return f"comparisons/{mission.id}"


def _list_check_results(mission: MissionState) -> str:
    return "".join(
        f"\nFor {run.task_key}: {run.status}, exit status {run.exit_status}.\n"
        f"<{run.kind}>{escape(run.command, quote=False)}</{run.kind}>"
        for run in mission.check_runs
        if run.task_key and mission.tasks[run.task_key].status == "completed"
    )


def _check_side(mission: MissionState, contract: Contract, plan: Mapping[str, Task]) -> None:
    if (contract.execution and contract.execution.model) != _get_contestant(mission, contract.role):
        raise broken_rule(
            f"A {contract.role} task runs on the model and variant in the mission's profile. Leave out "
            "`execution`."
        )
    for other in plan.values():
        if other.key == contract.key or other.status == "withdrawn" or other.role not in SIDES:
            continue
        if other.role == contract.role:
            raise broken_rule(
                f"Each side has one live task, and {contract.role} has {other.key}. To run it again, retire "
                "and replace that task with mission_revise."
            )
        if other.brief != contract.brief:
            raise broken_rule(
                f"Both sides get the same brief, byte for byte, and this one differs from that of "
                f"{other.key}. Copy it exactly, with its spaces and line breaks."
            )


def _check_run_refs(mission: MissionState, run_refs: list[str]) -> None:
    runs = [
        task.key for side in SIDES for task in _list_live_tasks(mission, side) if task.status == "completed"
    ]
    if len(runs) < len(SIDES):
        raise InvalidInput(
            "invalid-report-contract",
            "A comparison needs a completed model-a task and a completed model-b task. Report it once both "
            "are completed.",
        )
    if run_refs != runs:
        raise make_artifact_error(_JUDGE, f"runRefs must be {json.encode(runs).decode()}.")


def _check_observed(task: Task, expected: ModelRef, observed: set[ModelRef] | None) -> None:
    if observed is None:
        message = f"The runtime could not say which model ran {task.key}. Repeat the final report."
        raise Unavailable("policy-unqualified", message)
    if not observed or not all(is_same_model(model, expected) for model in observed):
        observation = f"ran on {', '.join(sorted(map(str, observed)))}" if observed else "was not seen to run"
        raise broken_rule(
            f"Task {task.key} had to run on {expected}, and {observation}. Retire and replace it and the "
            "comparator task, and launch it with its `launch` arguments and its whole assignmentPrompt. Or "
            "finish with the outcome `failed`."
        )


def _compile_name_pattern(mission: MissionState) -> re.Pattern[str]:
    a, b = (_get_contestant(mission, side) for side in SIDES)
    names = {name for model in (a, b) for name in (f"{model.provider_id}/{model.id}", model.id)}
    names |= {model.id.rpartition("/")[2] for model in (a, b)}
    if a.provider_id != b.provider_id:
        names |= {a.provider_id, b.provider_id}
    masked_names = sorted(
        (name for name in names - {DEFAULT_MODEL} if len(name) >= _MIN_MASKED_NAME_LENGTH),
        key=len,
        reverse=True,
    )
    return re.compile(
        rf"(?<![a-z0-9])(?:{'|'.join(map(re.escape, masked_names))})(?![a-z0-9])", re.IGNORECASE
    )


def _redact_value(value: Any, names: re.Pattern[str]) -> Any:
    match value:
        case dict():
            return {
                key: _redact_value(item, names) for key, item in value.items() if key not in _REVEALING_FIELDS
            }
        case list():
            return [_redact_value(item, names) for item in value]
        case str():
            return names.sub("[withheld]", value)
    return value
