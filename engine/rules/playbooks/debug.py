"""The debugging playbook: a fix requires a confirmed cause, two reviews and a passing validation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from msgspec import Meta, to_builtins

from missiond_protocol.base import Record
from missiond_protocol.errors import InvalidInput
from missiond_protocol.plan import Contract, Native, Task
from missiond_protocol.tools import FileReport

from .base import (
    Playbook,
    Role,
    broken_rule,
    dependencies,
    get_reuse_source,
    parse_artifact,
    require_new_session,
)

if TYPE_CHECKING:
    from ..state import MissionState

NonEmpty = Annotated[str, Meta(min_length=1)]
CheckKind = Literal["typecheck", "lint", "test", "build"]


class FeedbackLoop(Record):
    command: NonEmpty
    red_output: NonEmpty


class Diagnosis(Record):
    kind: Literal["diagnosis"]
    feedback_loop: FeedbackLoop
    minimized_repro: NonEmpty
    confirmed_hypothesis: NonEmpty
    evidence: NonEmpty
    rejected_hypotheses: Annotated[list[str], Meta(max_length=20)]


class RegressionTest(Record, tag_field="seam", tag="present"):
    path: NonEmpty
    command: NonEmpty
    red_observed: Literal[True]
    green_observed: Literal[True]


class NoRegressionTest(Record, tag_field="seam", tag="absent"):
    absence_reason: NonEmpty


class Fix(Record):
    kind: Literal["fix"]
    changed_files: Annotated[list[str], Meta(max_length=200)]
    regression_test: RegressionTest | NoRegressionTest
    original_loop_green: Literal[True]
    debug_instrumentation_removed: Literal[True]
    prevention: NonEmpty


class Finding(Record, omit_defaults=True):
    id: NonEmpty
    severity: Literal["hard", "judgement"]
    file: str | None = None
    message: NonEmpty
    evidence: NonEmpty


class Review(Record):
    kind: Literal["review"]
    verdict: Literal["pass", "changes-required"]
    findings: Annotated[list[Finding], Meta(max_length=50)]


class StandardsReview(Review):
    axis: Literal["standards"]


class SpecReview(Review):
    axis: Literal["spec"]


class Deferral(Record):
    id: NonEmpty
    reason: NonEmpty


class FocusedCheck(Record):
    command: NonEmpty
    passed: bool


class Resolution(Record):
    kind: Literal["resolution"]
    addressed: Annotated[list[str], Meta(max_length=50)]
    deferred: Annotated[list[Deferral], Meta(max_length=50)]
    focused_checks: Annotated[list[FocusedCheck], Meta(max_length=50)]


class Check(Record):
    kind: CheckKind
    command: str
    status: Literal["passed", "not-configured"]
    summary: str


class FocusedRegression(Record):
    command: NonEmpty
    status: Literal["passed"]
    summary: NonEmpty


class Validation(Record):
    kind: Literal["validation"]
    checks: Annotated[list[Check], Meta(max_length=50)]
    focused_regression: FocusedRegression
    verdict: Literal["green"]

    def __post_init__(self) -> None:
        covered = {check.kind for check in self.checks}
        if missing := [kind for kind in get_args(CheckKind) if kind not in covered]:
            raise ValueError(f"`checks` has no entry for {', '.join(missing)}")


def _make_reviewer_role(axis: str, prefix: str, job: str, method: str) -> Role:
    return Role(
        key=f"review-{axis}",
        job=job,
        method=f"Review the uncommitted fix, and change no file. {method} A finding is `hard` when it must "
        "be fixed, and `judgement` when reasonable people could differ. The task is completed whatever your "
        "verdict, and no findings is a fine result.",
        artifact=f'{{"kind": "review", "axis": "{axis}", "verdict": "pass" or "changes-required", '
        f'"findings": [{{"id": "{prefix}-1", "severity": "hard" or "judgement", "file": "optional", '
        '"message": "…", "evidence": "…"}]}',
    )


_ROLES = (
    Role(
        key="diagnostician",
        job="Reproduce the fault and confirm its cause, with no product edits.",
        method="First build one quick, repeatable command that fails because of this fault, and run it. "
        "Shrink the failing case until all that is left matters. Then list three to five hypotheses, and "
        "test them one at a time against that command, until evidence confirms a cause. Do not fix it, and "
        "leave the product's files as you found them. If you cannot reproduce it, you are blocked: say what "
        "you tried and what you need.",
        artifact='{"kind": "diagnosis", "feedbackLoop": {"command": "…", "redOutput": "…"}, '
        '"minimizedRepro": "…", "confirmedHypothesis": "…", "evidence": "…", "rejectedHypotheses": ["…"]}',
    ),
    Role(
        key="implementer",
        job="Fix the confirmed cause, test first. Depends on a diagnostician.",
        method="Write a regression test of the behaviour that users see, and watch it fail for the diagnosed "
        "reason. Make the smallest change that removes the cause, and watch the test pass. Run the "
        "diagnosis's failing command again, and remove every temporary probe. If no test can reach the "
        "fault, say why instead of writing one that proves nothing. Claim only what you saw.",
        artifact='{"kind": "fix", "changedFiles": ["…"], "regressionTest": {"seam": "present", "path": "…", '
        '"command": "…", "redObserved": true, "greenObserved": true} or {"seam": "absent", '
        '"absenceReason": "…"}, "originalLoopGreen": true, "debugInstrumentationRemoved": true, '
        '"prevention": "what would have caught it sooner"}',
    ),
    _make_reviewer_role(
        "standards",
        "STD",
        "Review the fix for conventions and engineering risk. Depends on the implementer; new session.",
        "Hold it to the repository's written and evident conventions, and look for engineering risk: "
        "errors, concurrency, security, weak tests. Another reviewer checks that it does what was asked.",
    ),
    _make_reviewer_role(
        "spec",
        "SPEC",
        "Review the fix against the requested behaviour. Depends on the implementer; new session.",
        "Hold it to the behaviour that was asked for: what is missing, wrong or added unasked. Cite the "
        "requirement in each finding. Style is another reviewer's job.",
    ),
    Role(
        key="resolver",
        job="Settle the findings. Depends on both reviews; continues the implementer's session.",
        method="Check each finding of both reviews against the code. Fix every valid hard one, and a "
        "judgement one where that lowers a real risk. Defer the others, each with its reason. Then run the "
        "checks that cover what you touched. With nothing to fix, change nothing and leave `focusedChecks` empty.",
        artifact='{"kind": "resolution", "addressed": ["STD-1"], "deferred": [{"id": "…", "reason": "…"}], '
        '"focusedChecks": [{"command": "…", "passed": true}]}',
    ),
    Role(
        key="validator",
        job="Run every check, read-only. Depends on the resolver; new session.",
        method="Change no file. Find the project's type check, lint, tests and build, and run each that is "
        "configured. Then run the regression test by itself, or the diagnosis's command if there is none. "
        "If anything fails, your outcome is `failed`: give the output, and no artifact. `checks` has an entry "
        "for each of the kinds typecheck, lint, test and build, with an empty command where none is configured.",
        artifact='{"kind": "validation", "checks": ['
        '{"kind": "test", "command": "…", "status": "passed" or "not-configured", "summary": "…"}], '
        '"focusedRegression": {"command": "…", "status": "passed", "summary": "…"}, "verdict": "green"}',
    ),
)

_ARTIFACTS: Mapping[str, type[Record]] = {
    "diagnostician": Diagnosis,
    "implementer": Fix,
    "review-standards": StandardsReview,
    "review-spec": SpecReview,
    "resolver": Resolution,
    "validator": Validation,
}

_REQUIRED_ROLES: Mapping[str, tuple[str, ...]] = {
    "diagnostician": (),
    "implementer": ("diagnostician",),
    "review-standards": ("implementer",),
    "review-spec": ("implementer",),
    "resolver": ("review-standards", "review-spec"),
    "validator": ("resolver",),
}

_NEW_SESSION_ROLES = ("review-standards", "review-spec", "validator")


class Debug(Playbook):
    id = "debug"
    name = "Debugging"
    description = "Find the cause of a fault, fix it test first, review the fix twice and validate it."
    method = """\
You direct, and leave the diagnosis and the edits to the tasks. Link each step to the one before with \
`blockedBy`, and hand each worker the results that it builds on.
1. A diagnostician reproduces the fault and confirms its cause.
2. An implementer fixes it.
3. A review-standards and a review-spec task run side by side, each in a new session.
4. A resolver settles their findings, even if there are none. It continues the implementer's session: when \
native, with `executionMode: {"kind": "native", "reuseFromTaskKey": <the implementer's key>}`; when \
independent, with the implementer's session as `targetSessionID`.
5. A validator runs every check, in a new session.
A completed report needs its role's `artifact`. File what the worker returned; if it is missing or refused, \
ask that worker, and never make one up. Delegate an independent task only once the steps before it are \
completed. The mission completes only with this whole chain on the latest fix: if validation fails, retire \
that task and add a new implementer, with new reviews, resolver and validator."""
    roles = _ROLES
    isolates_tasks = False
    checked_roles = ("validator",)

    def check_task(self, mission: MissionState, contract: Contract, plan: Mapping[str, Task]) -> None:
        super().check_task(mission, contract, plan)
        _check_position(contract, plan)
        if contract.key in mission.tasks:
            _check_dependants(mission, contract.key, plan)

    def check_dispatch(
        self, mission: MissionState, contract: Contract, target_session_id: str | None
    ) -> None:
        earlier = dependencies(contract, mission.tasks)
        completed = [task for task in earlier if task.status == "completed"]
        for required_role in _REQUIRED_ROLES[contract.role]:
            if not _list_keys(completed, required_role):
                raise broken_rule(
                    f"Task {contract.key} ({contract.role}) needs a completed {required_role} task among its "
                    "dependencies. Delegate it once that task has reported."
                )
        if contract.role in _NEW_SESSION_ROLES:
            require_new_session(contract, target_session_id)
        if contract.role == "resolver":
            _require_implementers_root(earlier, target_session_id)

    def get_continued_session(self, mission: MissionState, contract: Contract) -> str | None:
        earlier = dependencies(contract, mission.tasks) if contract.role == "resolver" else []
        return next((task.actor_session_id for task in earlier if task.role == "implementer"), None)

    def check_report(self, mission: MissionState, task: Task, report: FileReport) -> Any:
        if report.outcome != "completed":
            return report.artifact
        return to_builtins(parse_artifact(self.role(task.role), report.artifact, _ARTIFACTS[task.role]))

    def check_finish(self, mission: MissionState) -> None:
        live = list(mission.live_tasks())
        earlier = {task.key: dependencies(task, mission.tasks) for task in live}
        fix = _find_latest_fix(live, earlier)
        if not _list_keys(earlier[fix.key], "diagnostician"):
            raise _make_incomplete_error(f"the fix {fix.key} does not depend on a diagnostician task")
        # A step counts only if it depends on steps that count, which excludes the reviews of an earlier fix.
        chain = {"implementer": [fix.key]}
        for role in ("review-standards", "review-spec", "resolver", "validator"):
            chain[role] = [
                key
                for key in _list_keys(live, role)
                if all(
                    set(chain[required_role]) & set(_list_keys(earlier[key], required_role))
                    for required_role in _REQUIRED_ROLES[role]
                )
            ]
            if not chain[role]:
                sources = " and ".join(chain[required_role][-1] for required_role in _REQUIRED_ROLES[role])
                raise _make_incomplete_error(
                    f"the latest fix, {fix.key}, needs a {role} task that depends on {sources}"
                )


def _list_keys(tasks: list[Task], role: str) -> list[str]:
    return [task.key for task in tasks if task.role == role]


def _check_position(contract: Contract, plan: Mapping[str, Task]) -> None:
    earlier = dependencies(contract, plan)
    for required_role in _REQUIRED_ROLES[contract.role]:
        if not _list_keys(earlier, required_role):
            known = _list_keys([task for task in plan.values() if task.status != "withdrawn"], required_role)
            hint = f"Add {' or '.join(known)} to its" if known else "Declare one first, and name it in"
            raise broken_rule(
                f"Task {contract.key} ({contract.role}) must depend on a live {required_role} task. "
                f"{hint} blockedBy."
            )
    if contract.role in _NEW_SESSION_ROLES:
        require_new_session(contract)
    if contract.role == "resolver" and isinstance(contract.execution_mode, Native):
        _require_implementers_conversation(contract, earlier)


def _check_dependants(mission: MissionState, rewired: str, plan: Mapping[str, Task]) -> None:
    """Validate the tasks that depend on `rewired`, since the rules follow dependencies transitively."""
    for task in (plan[key] for key in mission.tasks if plan[key].status != "withdrawn"):
        if any(earlier.key == rewired for earlier in dependencies(task, plan)):
            try:
                _check_position(task, plan)
            except InvalidInput as error:
                raise broken_rule(
                    f"This would break task {task.key}, which comes after {rewired}, so rewire or replace "
                    f"that too. {error.message}"
                ) from None


def _require_implementers_conversation(resolver: Contract, earlier: list[Task]) -> None:
    native = _list_keys([task for task in earlier if isinstance(task.execution_mode, Native)], "implementer")
    if not native:
        raise broken_rule(
            "A resolver continues the implementer's session, and no implementer that it depends on is "
            "native. Make the resolver independent, with the implementer's session as targetSessionID."
        )
    if get_reuse_source(resolver) not in native:
        raise broken_rule(
            "A resolver continues the implementer's session. Give it the executionMode "
            f'{{"kind": "native", "reuseFromTaskKey": "{native[0]}"}}.'
        )


def _require_implementers_root(earlier: list[Task], target_session_id: str | None) -> None:
    roots = {task.actor_session_id for task in earlier if task.role == "implementer"} - {None}
    if len(roots) != 1:
        hint = "Let it depend on the work of one only" if roots else "Make it native, with reuseFromTaskKey"
        raise broken_rule(
            "An independent resolver continues the root session of one implementer, and its dependencies "
            f"have {len(roots)}. {hint}."
        )
    if target_session_id not in roots:
        raise broken_rule(
            f"A resolver continues the implementer's session. Set targetSessionID to {roots.pop()}."
        )


def _find_latest_fix(live: list[Task], earlier: Mapping[str, list[Task]]) -> Task:
    fixes = [task for task in live if task.role == "implementer"]
    built_upon = {task.key for fix in fixes for task in earlier[fix.key]}
    last = [fix for fix in fixes if fix.key not in built_upon]
    if not last:
        raise _make_incomplete_error("there is no implementer task")
    newest_at = max(fix.created_at for fix in last)
    newest = [fix for fix in last if fix.created_at == newest_at]
    if len(newest) > 1:
        keys = " and ".join(fix.key for fix in newest)
        raise _make_incomplete_error(
            f"{keys} are equally new fixes, and no later implementer task depends on them"
        )
    return newest[0]


def _make_incomplete_error(missing_step: str) -> Exception:
    return broken_rule(
        f"The mission cannot complete: {missing_step}. Add and complete what is missing, or finish with the outcome "
        "`failed`."
    )
