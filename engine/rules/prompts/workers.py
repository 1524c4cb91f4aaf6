"""The prompts of `auto` mode, in which missiond starts the tasks and a worker's last message is its report."""

from collections.abc import Sequence

from msgspec import json

from missiond_protocol.plan import Report, Task

from ..readiness import get_max_parallel, uses_task_worktrees
from ..state import MissionState
from .common import DATA_NOTICE, SUMMARY_STYLE, format_block, join_paragraphs

_MAX_REPORTS_LENGTH = 60_000
"""For all the reports in one prompt."""
_MAX_FINAL_REPORTS_LENGTH = 12_000
_MIN_EXCERPT_LENGTH = 200

WORKER_CONTEXT = (
    "You are a worker with one task in a larger mission. When the task is done, end your turn with a message "
    "that says what you did: that message is your report. If you are blocked or have failed, call "
    "mission_report with that outcome instead."
)

COORDINATOR_METHOD = f"""\
## How this mission runs
missiond starts each task when its dependencies are completed, and gives the worker their reports. Where the \
playbook speaks of delegating, launching or reporting a task, missiond does that for you.
- Declare the whole plan in one mission_revise call, as `addTasks`, linked by `blockedBy`. Leave out \
`executionMode`. Each brief must stand alone: a worker sees nothing of this conversation. Then end your turn. \
Do not poll, and do not do a task's work.
- You are woken only by a task that failed or is blocked, by the person, and for the final report.
- To redo a task, retire it with mission_revise and add a successor under a new key. If only the person can \
help, ask them with the `question` tool, or end your turn: they can retry the task. Other tasks go on meanwhile.
- To give up, call mission_report with `final: true` and the outcome `failed`.
- {SUMMARY_STYLE}"""


def describe_checkouts(mission: MissionState) -> str:
    limit = get_max_parallel(mission)
    if uses_task_worktrees(mission):
        return (
            f"Up to {limit} tasks run at once, each in a Git worktree of its own. missiond merges their work "
            "into your directory, so leave its files alone while tasks run."
        )
    return "Tasks share one checkout, and " + (
        f"up to {limit} run at once: chain those that edit the same files."
        if limit > 1
        else "run one at a time."
    )


def format_start(mission: MissionState) -> str:
    return (
        f"Mission {mission.id} has started, and you are its coordinator. Its objective and playbook are in your "
        f"context, and it has no tasks yet. Declare the plan with mission_revise and expectedRevision "
        f"{mission.revision}, then end your turn."
    )


def format_reporting(mission: MissionState, task: Task) -> str:
    """Format the end of a worker's assignment: the reports of its dependencies, its checks, and how to report."""
    playbook, progress = mission.playbook, task.progress
    reports = [report for key in task.blocked_by if (report := mission.tasks[key].report)]
    earlier_work = "" if playbook.is_blind(task.role) else _format_reports(reports, _MAX_REPORTS_LENGTH)
    checks = "\n".join(format_block("check", command) for command in (progress.checks if progress else ()))
    if playbook.role(task.role).artifact:
        reporting = "Call mission_report with the outcome, a summary and the artifact, then end your turn."
    else:
        reporting = (
            "End your turn with a message that has the summary and then the evidence. It is your report, "
            "and later tasks read it. Call mission_report only if you are blocked or have failed."
        )
    return join_paragraphs(
        earlier_work and f"## Reports of the tasks that this one builds on\n{earlier_work}",
        "You have a Git worktree of your own. missiond commits your changes and merges them."
        if uses_task_worktrees(mission)
        else "",
        checks and f"## Checks\nmissiond accepts your work only if these commands exit 0:\n{checks}",
        f"## When you are done\n{reporting}",
        "The person asked for another attempt at this task. Continue from the files as they are now."
        if progress and progress.dispatch_count > 1
        else "",
    )


def format_return(mission: MissionState, task: Task) -> str:
    assert task.progress
    progress = task.progress
    remaining_count = mission.spec.max_attempts - progress.rejection_count
    return join_paragraphs(
        f"missiond did not accept task {task.key}. {DATA_NOTICE}",
        format_block("reason", progress.rejection or ""),
        progress.rejection_output and format_block("output", progress.rejection_output),
        "Your files now include what other tasks have merged. Keep their work intact, and do not commit."
        if uses_task_worktrees(mission)
        else "",
        f"Fix the cause, then report again on the whole task, as before. Attempts left: {remaining_count}.",
    )


def format_failure(mission: MissionState, task: Task, reason: str) -> str:
    location = mission.actors[task.actor_session_id or ""].location
    return (
        f"missiond rejected this task on attempt {mission.spec.max_attempts}, its last. {reason} "
        f"The work is kept in {location}."
    )


def format_resume(task: Task, cause: str) -> str:
    return (
        f"{cause} Continue task {task.key} where it stopped, without redoing finished steps, and report as "
        "your assignment says."
    )


def format_coordinator_reminder(mission: MissionState) -> str:
    return (
        f"Mission {mission.id} is still open, and no task can start. Read the map with mission_inspect. Then add "
        "or replace tasks with mission_revise, or end the mission with a final mission_report."
    )


def format_failure_hint(mission: MissionState, report: Report) -> str:
    return (
        f"Only the tasks that depend on {report.task_key} wait. Replace it with mission_revise "
        f"(expectedRevision {mission.revision}), or end your turn to leave it to the person."
    )


def format_final_request(mission: MissionState) -> str:
    reports = [task.report for task in mission.live_tasks() if task.report]
    return join_paragraphs(
        f"Every task of mission {mission.id} is completed. {DATA_NOTICE}",
        _format_reports(reports, _MAX_FINAL_REPORTS_LENGTH, with_details=False),
        _format_final_instructions(mission),
    )


def format_final_rejection(mission: MissionState, reason: str) -> str:
    return join_paragraphs(
        f"Every task of mission {mission.id} is completed, but missiond cannot complete the mission. {DATA_NOTICE}",
        format_block("reason", reason),
        f"Fix the cause yourself, or add a task for it. {_format_final_instructions(mission)}",
    )


def format_plan_summary(mission: MissionState) -> str:
    """Format the final summary of a mission that no model coordinated."""
    titles = [task.title for task in mission.live_tasks()]
    listed = "".join(f"\n- {title}" for title in titles[:20])
    more = f"\n- and {len(titles) - 20:,} more" if len(titles) > 20 else ""
    return f"Every task of the plan is completed:\n{listed}{more}"


def _format_final_instructions(mission: MissionState) -> str:
    return (
        "If the objective is met, answer with the summary for the person and call no tool: your last message "
        f"completes the mission. Otherwise add tasks with mission_revise (expectedRevision {mission.revision}), "
        "or call mission_report with `final: true` and the outcome `failed`."
    )


def _format_reports(reports: Sequence[Report], max_length: int, *, with_details: bool = True) -> str:
    shown = reports[: max_length // _MIN_EXCERPT_LENGTH]
    blocks = []
    for report in shown:
        artifact = [] if report.artifact is None else [json.encode(report.artifact).decode()]
        text = "\n".join([report.summary, *(report.evidence + artifact if with_details else ())])
        limit = max_length // len(shown)
        excerpt = text if len(text) <= limit else f"{text[:limit]} [truncated]"
        blocks.append(format_block("report", f"Task {report.task_key}: {excerpt}"))
    if omitted_count := len(reports) - len(shown):
        blocks.append(f"{omitted_count} more reports are left out.")
    return "\n".join(blocks)
