"""A mission as a Markdown document."""

import re
from collections.abc import Iterator

from missiond_protocol.api.missions import MissionView
from missiond_protocol.plan import Report

from ...display import checks
from ...display.display_text import (
    describe_briefing_age,
    describe_control,
    describe_mission,
    describe_receipt,
    describe_task,
    format_usage,
)
from ..sanitizing import encode_safe_json, sanitize, sanitize_line
from .mission import describe_receipt_age, format_plan_change, list_details, should_show_control


def render_markdown(view: MissionView) -> str:
    return sanitize("\n\n".join(filter(None, _render_blocks(view)))) + "\n"


def _render_blocks(view: MissionView) -> Iterator[str]:
    mission = view.mission
    yield f"# {_escape_inline(mission.label)}"
    state = describe_mission(mission, view.activity)
    yield f"**{state.text}** · {format_usage(mission.usage)}"
    if mission.control and should_show_control(mission):
        yield describe_control(mission.control).text
        yield _format_list([f"{r.session_id}: {describe_receipt(r).text}" for r in mission.control.receipts])
        yield from (phrase.text for phrase in describe_receipt_age(view))
    if mission.summary is not None:
        yield from (
            "## Result",
            _fence_text(mission.summary),
            *_render_follow_up(mission.evidence, mission.next),
        )
    elif mission.briefing:
        yield from ("## The coordinator's briefing", _fence_text(mission.briefing.summary))
        yield describe_briefing_age(mission.briefing_age)
    yield from ("## Checks", checks.describe_verification(mission).text)
    yield _format_list([checks.describe_run(run).text for run in mission.check_runs])
    if mission.landing:
        yield _format_list([checks.describe_landing(mission.landing).text])
    yield from ("## Objective", _fence_text(mission.objective))
    if mission.notes:
        yield from ("## Notes", _fence_text(mission.notes))
    if mission.tasks:
        yield "## Tasks"
    for task in mission.tasks:
        status = describe_task(task, view.activity.tasks.get(task.key)).text
        after = f" · after {', '.join(f'`{key}`' for key in task.blocked_by)}" if task.blocked_by else ""
        yield f"### {_escape_inline(task.title)}"
        yield f"**{status}** · `{task.key}` · role `{task.role}`{after}"
        for report in filter(None, (task.report, *task.late_reports)):
            yield from _render_report(report)
        yield from ("Brief:", _fence_text(task.brief))
    if mission.history:
        yield from (
            "## Plan changes",
            _format_list([format_plan_change(change) for change in mission.history]),
        )
    yield from (
        "## Details",
        _format_list([f"{name}: {value}" for name, value in list_details(mission) if value]),
    )


def _render_report(report: Report) -> Iterator[str]:
    yield from ("Late report:" if report.late else "Report:", _fence_text(report.summary))
    yield from _render_follow_up(report.evidence, report.next)
    if report.artifact is not None:
        yield f"```json\n{encode_safe_json(report.artifact)}\n```"


def _render_follow_up(evidence: list[str], steps: list[str]) -> Iterator[str]:
    for name, items in (("Evidence", evidence), ("Next", steps)):
        if items:
            yield from (f"{name}:", _format_list(items))


def _format_list(items: list[str]) -> str:
    return "\n".join(f"- {_escape_inline(item)}" for item in items)


def _escape_inline(text: str) -> str:
    return re.sub(r"[\\`*\[\]<&#]|\b_|_\b", r"\\\g<0>", sanitize_line(text))


def _fence_text(text: str) -> str:
    """Wrap `text` in a fence longer than any inside it, so that it cannot inject Markdown."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text.strip()}\n{fence}"
