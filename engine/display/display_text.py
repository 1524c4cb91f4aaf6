"""Display strings for the dashboard and the terminal. Functions are pure, and return unescaped text."""

from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

from missiond_protocol.activity import Activity, SessionActivity, TaskActivity
from missiond_protocol.api.schedules import PassageResult, Schedule
from missiond_protocol.briefing import BriefingAge
from missiond_protocol.comparison import JUDGE
from missiond_protocol.control import Control, Receipt
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.mission import MissionMap, Usage
from missiond_protocol.plan import Task
from missiond_protocol.selection import Execution
from missiond_protocol.spec import Budget

type Tone = Literal["active", "attention", "good", "bad", "quiet", "armed"]


class Phrase(NamedTuple):
    """A status text. Each interface maps `tone` to its own colour and symbol."""

    text: str
    tone: Tone


class Comparison(NamedTuple):
    verdict: str
    models: list[str]
    results: list[dict[str, Any]]


_SETTLED_TASKS = {
    "withdrawn": Phrase("Retired", "quiet"),
    "completed": Phrase("Done", "good"),
    "failed": Phrase("Failed", "bad"),
    "needs-input": Phrase("Blocked", "attention"),
}
_OPEN_TASKS = {
    "dispatching": Phrase("Assigned", "active"),
    "queued": Phrase("Assigned", "active"),
    "blocked": Phrase("Waiting", "quiet"),
    "ready": Phrase("Ready", "quiet"),
}
_OUTCOMES = {
    "completed": Phrase("Completed", "good"),
    "failed": Phrase("Failed", "bad"),
    "stopped": Phrase("Stopped", "quiet"),
    "ended-without-report": Phrase("Ended without a report", "attention"),
}
_PAUSES = {
    None: Phrase("Paused", "quiet"),
    "budget": Phrase("Paused: budget spent", "attention"),
    "check": Phrase("Paused: a check cannot start", "attention"),
    "unpriced": Phrase("Paused: a model has no price", "attention"),
    "dispatch": Phrase("Paused: a task cannot go on", "attention"),
    "loop": Phrase("Paused: stuck in a loop", "attention"),
    "restore": Phrase("Paused: restored from a backup", "attention"),
}
PROCESSES_UNVERIFIED = (
    "Detached jobs may still run: the runtime is on another machine, in a container, or another user's."
)
_ACTIONS = {"start": "Play", "pause": "Pause", "stop": "Stop", "finish": "The closing halt"}
_DISPOSITIONS = {
    "start-admitted": "The runtime accepted the message to start.",
    "interrupt-observed": "Interrupted.",
    "target-missing": "The conversation no longer exists.",
    "target-reused": "It now works for another mission, and was left alone.",
    "target-unavailable": "Not resumed: it is missing, has moved, or has another agent or model.",
}


def describe_task(task: Task, observed: TaskActivity | None) -> Phrase:
    progress = task.progress
    if task.status == "completed" and progress and progress.merge:
        return Phrase(
            "Done, no changes" if progress.merge.base == progress.merge.commit else "Merged", "good"
        )
    if settled := _SETTLED_TASKS.get(task.status):
        return settled
    if observed and observed.checking:
        return Phrase("Checking", "active")
    if task.is_submitted:
        return Phrase("In the merge queue", "active")
    if observed and observed.waiting:
        return Phrase("Awaiting your input", "attention")
    if observed and observed.paused and not observed.failure and (progress or not observed.answered):
        return _PAUSES[None]
    if progress and task.status in ("dispatching", "queued"):
        if observed and observed.failure and not observed.active:
            return Phrase("Turn failed", "bad")
        return Phrase("Sent back", "attention") if progress.rejection_count else Phrase("Running", "active")
    if observed and observed.active:
        return Phrase("Active", "active")
    if observed and observed.answered and task.status == "ready" and not progress:
        return Phrase("Answered", "active")
    return _OPEN_TASKS[task.status]


def describe_mission(mission: MissionMap, activity: Activity | None = None) -> Phrase:
    """Describe the recorded state, unless an unconfirmed control or an observed problem overrides it."""
    control = mission.control
    if mission.status != "active":
        recorded = _OUTCOMES[mission.status]
        if mission.landing and mission.landing.status == "failed":
            recorded = Phrase(f"{recorded.text}, not landed", "attention")
        elif mission.landing and mission.landing.status == "landed":
            outcome = "Verified" if mission.verification == "verified" else recorded.text
            recorded = Phrase(f"{outcome} and landed", "good")
        elif mission.verification == "verified":
            recorded = Phrase(f"{recorded.text} and verified", "good")
    elif mission.run_state == "running":
        recorded = Phrase("In progress", "active")
    elif mission.run_state == "prepared":
        recorded = Phrase("Prepared", "quiet")
    elif mission.pause_reason == "budget" and activity and not activity.exceeded_limit:
        recorded = Phrase("Paused: budget raised", "attention")
    else:
        recorded = _PAUSES[mission.pause_reason]

    if control and not control.complete:
        qualifier = "start unconfirmed" if control.action == "start" else "halt unconfirmed"
        return Phrase(f"{recorded.text}, {qualifier}", "attention")
    if mission.status != "active":
        return recorded
    if mission.damaged:
        return Phrase("Damaged", "bad")
    if activity and activity.failing:
        return Phrase("Failing", "bad")
    if mission.awaits_approval and mission.run_state == "running":
        return Phrase("Plan awaits approval", "attention")
    if activity and mission.run_state == "running":
        if activity.needs_you:
            return Phrase("Needs you", "attention")
        if activity.stalls:
            return Phrase("Stalled", "attention")
        if activity.unavailable_reason:
            return Phrase("Runtime unavailable", "attention")
    return recorded


def describe_session(session: SessionActivity) -> Phrase:
    if session.waiting:
        return Phrase("Awaiting your input", "attention")
    if session.suspended:
        return Phrase("Suspended", "quiet")
    if session.failure:
        return Phrase("Retrying" if session.active else "Failed", "bad")
    return Phrase("Active", "active") if session.active else Phrase("Idle", "quiet")


def describe_control(control: Control) -> Phrase:
    """Summarize `control` over all its targets, claiming no more than its receipts confirm."""
    action = _ACTIONS[control.action]
    if control.pending:
        pending = f"{len(control.pending)} of {format_count(len(control.targets), 'conversation')}"
        return Phrase(f"{action} is recorded, but not yet confirmed for {pending}.", "attention")
    if control.action == "start":
        if missed_count := sum(receipt.disposition != "start-admitted" for receipt in control.receipts):
            return Phrase(f"Play did not reach {format_count(missed_count, 'conversation')}.", "attention")
        return Phrase("Play was accepted by the runtime.", "good")
    if control.only_processes_unverified:
        return Phrase(f"{action} ended every session and shell. {PROCESSES_UNVERIFIED}", "attention")
    if not control.complete:
        return Phrase(f"{action} is incomplete: some subagents may not have stopped.", "bad")
    if any(r.disposition == "interrupt-observed" and not r.descendants for r in control.receipts):
        return Phrase(
            f"{action} interrupted the conversations. Their subagents were not checked.", "attention"
        )
    families = [receipt.descendants for receipt in control.receipts if receipt.descendants]
    if version := next((family.untested_version for family in families if family.untested_version), None):
        return Phrase(f"{action} found no agent left at work. {_describe_untested(version)}", "attention")
    if control.action == "finish":
        return Phrase("No subagent is still at work.", "good")
    return Phrase(f"{action} is confirmed: no agent of this mission was left at work.", "good")


def _describe_untested(version: str) -> str:
    return f"OpenCode {version} is untested, and may run work that missiond cannot see."


def describe_receipt(receipt: Receipt) -> Phrase:
    """Describe the result for one target."""
    text = _DISPOSITIONS[receipt.disposition]
    family = receipt.descendants
    if family is None:
        return Phrase(text, "attention" if receipt.disposition == "target-unavailable" else "quiet")
    if family.suspended:
        text = f"{format_count(family.suspended, 'turn')} suspended."
    actions = []
    if family.observed:
        actions.append(
            f"{format_count(family.observed, 'subagent')} found, {family.interrupted:,} interrupted"
        )
    if family.cancelled:
        actions.append(f"{format_count(family.cancelled, 'queued input')} cancelled")
    if family.shells:
        actions.append(f"{format_count(family.shells, 'shell')} ended")
    if family.processes:
        actions.append(f"{format_count(family.processes, 'process')} terminated")
    if family.suspended_processes:
        actions.append(f"{format_count(family.suspended_processes, 'process')} suspended")
    if actions:
        text += f" {', '.join(actions)}."
    if family.gate_unavailable:
        text += f" The gate was not used. {family.gate_unavailable}"
    if family.complete and family.untested_version:
        return Phrase(f"{text} Nothing else was found running on this untested version.", "attention")
    if family.complete:
        return Phrase(f"{text} Verified quiet.", "good")
    if family.processes_unverified:
        return Phrase(f"{text} Its processes could not be checked.", "attention")
    if family.unconfirmed_pids:
        text += f" Not terminated: pid {', '.join(map(str, family.unconfirmed_pids))}."
    if family.unconfirmed:
        return Phrase(f"{text} {format_count(family.unconfirmed, 'session')} may still be running.", "bad")
    return Phrase(f"{text} It could not be verified that all is quiet.", "bad")


def describe_briefing_age(age: BriefingAge | None) -> str:
    """Describe what changed since the briefing. Return "" if it is current."""
    notes = []
    if age and age.newer_results:
        notes.append(f"{format_count(age.newer_results, 'task result')} came in after this briefing.")
    if age and age.plan_changed:
        notes.append("The plan has changed since it was written.")
    return " ".join(notes)


def get_comparison(mission: MissionMap, task: Task) -> Comparison | None:
    """Return the scores if `task` is a completed judge, whose artifact the playbook has validated."""
    judged = mission.template == "compare" and task.role == JUDGE
    if not (judged and task.report and task.report.outcome == "completed" and task.report.artifact):
        return None
    artifact = task.report.artifact
    sides = [mission.task(key).execution for key in artifact["runRefs"]]
    models = [str(side.model) if side and side.model else "runtime default" for side in sides]
    verdicts = {"a": f"{models[0]} did better", "b": f"{models[1]} did better"}
    verdict = verdicts.get(artifact["verdict"], artifact["verdict"].capitalize())
    return Comparison(verdict, models, artifact["results"])


def describe_schedule(schedule: Schedule) -> Phrase:
    if schedule.removed:
        return Phrase("Deleted", "quiet")
    if schedule.state == "interrupted":
        return Phrase("Interrupted", "bad")
    if schedule.pending and schedule.pending.state == "uncertain":
        return Phrase("Run unconfirmed", "attention")
    if schedule.state == "running" and schedule.pending and schedule.pending.state == "paused":
        return Phrase("Run paused", "attention")
    if schedule.state == "running":
        return Phrase("In progress", "active") if schedule.pending else Phrase("Scheduled", "armed")
    if schedule.state == "paused" and schedule.pending:
        return Phrase("Paused, with a run open", "quiet")
    return Phrase(schedule.state.capitalize(), "quiet")


def describe_run_outcome(result: PassageResult) -> Phrase:
    text, tone = _OUTCOMES[result.outcome]
    return Phrase(f"{text} ({result.reason})" if result.reason else text, tone)


def describe_overridden_depth(depth: SubagentDepth) -> str:
    return (
        f"The {depth.override} set here has no effect: a higher-priority part of OpenCode's configuration, "
        f"such as OPENCODE_CONFIG_CONTENT, overrides it with {depth.effective}."
    )


def format_selection(execution: Execution | None) -> str:
    parts = (
        [str(part) for part in (execution.runtime, execution.agent, execution.model) if part]
        if execution
        else []
    )
    return " · ".join(parts) or "runtime default"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ss') else 's'}"


def format_cost(dollars: float) -> str:
    """Format `dollars`. Small amounts get a third decimal, and a nonzero one never shows as zero."""
    if 0 < dollars < 0.001:
        return "<$0.001"
    return f"${dollars:.3f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def format_tokens(number: int) -> str:
    """Format `number` like `950`, `12.4k` or `3.1M`."""
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= max(size * 0.99995, 1_000):
            return f"{number / size:.1f}".removesuffix(".0") + unit
    return str(number)


def format_token_usage(usage: Usage) -> str:
    cached = f" ({format_tokens(usage.cached_tokens)} cached)" if usage.cached_tokens else ""
    return f"{format_tokens(usage.tokens)} tokens{cached}"


def describe_exceeded_limit(mission: MissionMap, name: str) -> str:
    if name == "daily_cost":
        return "It has reached the `daily_cost` of all projects. Raise that setting, or resume it tomorrow."
    limit = format_budget(Budget(**{name: getattr(mission.budget, name)}))
    return f"It has reached its {name} limit of {limit}."


def list_failed_tasks(mission: MissionMap) -> list[Task]:
    return [task for task in mission.tasks if task.report and task.status in ("needs-input", "failed")]


def describe_unpriced_models(usage: Usage) -> str:
    return (
        f"The cost budget cannot hold for {', '.join(usage.unpriced_models)}, which has no price. "
        "Give it one in OpenCode's configuration, choose another model, or set a token budget."
    )


def format_usage(usage: Usage) -> str:
    unpriced = f" (without {', '.join(usage.unpriced_models)})" if usage.unpriced_models else ""
    sessions = format_count(usage.sessions, "session")
    unknown = f" · unknown: {', '.join(usage.unreported)}" if usage.unreported else ""
    return f"{format_cost(usage.cost)}{unpriced} · {format_token_usage(usage)} · {sessions}{unknown}"


def format_budget(limits: Budget) -> str:
    parts = [
        limits.cost and format_cost(limits.cost),
        limits.tokens and f"{format_tokens(limits.tokens)} tokens",
        limits.sessions and format_count(limits.sessions, "session"),
        limits.minutes and format_duration(limits.minutes * 60_000),
    ]
    return " · ".join(str(part) for part in parts if part) or "no limit"


def format_duration(milliseconds: float) -> str:
    """Format the two largest units, like `45s`, `3m 05s`, `2h 10m` or `3d 4h`."""
    minutes, seconds = divmod(max(0, int(milliseconds // 1_000)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def format_age(at: int, now: int) -> str:
    return "just now" if now - at < 5_000 else f"{format_duration(now - at).split()[0]} ago"


def format_timestamp(at: int, zone: tzinfo | None = None) -> str:
    """Format `at` (epoch milliseconds) in `zone`, by default the local zone."""
    return datetime.fromtimestamp(at / 1_000, zone).strftime("%Y-%m-%d %H:%M")
