"""Rendering of one task: result, details and brief."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.api.missions import MissionView
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan import Report, Task

from ...display import plans
from ...display.checks import describe_run
from ...display.display_text import describe_task, format_cost, format_selection, format_usage, get_comparison
from ..output import build_grid, build_table, mark_status, shorten_id, to_heading, to_hint, to_line, to_text
from ..prose import Prose, render_bullets
from ..sanitizing import encode_safe_json


def render_task(view: MissionView, task: Task) -> Iterator[RenderableType]:
    observed = view.activity.tasks.get(task.key)
    session_ids = {conversation.session_id for conversation in observed.sessions} if observed else set()
    selections = {
        format_selection(s.execution) for s in view.activity.sessions if s.session_id in session_ids
    }
    yield Text.assemble(to_line(task.title, "bold"), "  ", to_line(task.key, "dim"))
    yield mark_status(describe_task(task, observed))
    for report in filter(None, (task.report, *task.late_reports)):
        yield from _render_report(report)
    yield from render_comparison(view.mission, task)
    yield from _render_progress(view.mission, task)
    yield to_heading("Details")
    pending = task.report is not None and task.report.notification_status == "pending"
    yield build_grid(
        [
            ("Role", task.role),
            ("After", ", ".join(task.blocked_by)),
            ("Replaces", task.replaces_task_key),
            ("Replaced by", task.replaced_by_task_key),
            ("Requested", format_selection(task.execution)),
            ("Observed", ", ".join(sorted(selections))),
            ("Conversations", ", ".join(sorted(session_ids)) or task.actor_session_id),
            ("Usage", format_usage(observed.usage) if observed and session_ids else None),
            (
                "Cost",
                format_cost(task.progress.cost)
                if task.progress and task.progress.tokens and not observed
                else None,
            ),
            ("Attempts", plans.describe_attempts(view.mission, task)),
            ("Worktree", plans.get_task_worktree(view.mission, task)),
            ("Merged as", task.progress.merge.commit[:10] if task.progress and task.progress.merge else None),
            ("Failure", observed.failure if observed else None),
            ("Notification", "The coordinator has not been notified yet." if pending else None),
        ]
    )
    yield to_heading("Brief")
    yield Prose(task.brief)


def _render_progress(mission: MissionMap, task: Task) -> Iterator[RenderableType]:
    if not (progress := task.progress):
        return
    if progress.rejection and not task.report:
        yield to_heading("Sent back")
        yield to_text(progress.rejection)
    yield to_heading("Checks")
    runs = plans.list_task_runs(mission, task)
    yield from (mark_status(describe_run(run)) for run in runs)
    if not runs:
        yield from (to_line(each) for each in progress.checks or ["No check was set for this task."])
    if plans.has_task_diff(mission, task):
        yield to_hint("Its diff", f"diff {shorten_id(mission.id)} --task {task.key}")


def render_comparison(mission: MissionMap, task: Task) -> Iterator[RenderableType]:
    """Render the verdict and scores if `task` is the judge of a comparison."""
    if judged := get_comparison(mission, task):
        yield to_heading(f"Verdict: {judged.verdict}")
        rows = [(r["criterion"], f"{r['a']:g}", f"{r['b']:g}", r["observation"]) for r in judged.results]
        yield build_table(["Criterion", *judged.models, "Observation"], rows, wrap="Observation")


def _render_report(report: Report) -> Iterator[RenderableType]:
    yield to_heading(f"{'Late report' if report.late else 'Report'}: {report.outcome}")
    yield Prose(report.summary)
    yield from render_sections({"Evidence": report.evidence, "Next": report.next})
    if report.artifact is not None:
        yield to_heading("Artifact")
        yield to_text(encode_safe_json(report.artifact))


def render_sections(sections: dict[str, list[str]]) -> Iterator[RenderableType]:
    for name, items in sections.items():
        if items:
            yield to_heading(name)
            yield render_bullets(items)
