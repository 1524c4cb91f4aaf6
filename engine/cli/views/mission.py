"""Rendering of a mission's state, result, receipts and next steps."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.missions import MissionView
from missiond_protocol.api.worktrees import Worktree
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan import PlanChange
from missiond_protocol.selection import Profiles

from ...display.display_text import (
    Phrase,
    describe_briefing_age,
    describe_control,
    describe_exceeded_limit,
    describe_mission,
    describe_receipt,
    describe_unpriced_models,
    format_budget,
    format_count,
    format_duration,
    format_selection,
    format_timestamp,
    format_usage,
    list_failed_tasks,
)
from ..output import build_grid, build_table, mark_status, shorten_id, to_heading, to_hint, to_line
from ..prose import Prose
from . import checks, plan
from .questions import render_question
from .task import render_comparison, render_sections
from .tree import Tree, build_task_rows

type Parts = Iterator[RenderableType]


def render_title(mission: MissionMap) -> Text:
    return Text.assemble(to_line(mission.label, "bold"), "  ", to_line(shorten_id(mission.id), "dim"))


def render_state(view: MissionView, now: int) -> Text:
    mission = view.mission
    running = mission.status == "active" and mission.run_state == "running"
    ended_at = now if running else mission.updated_at
    age = format_duration(ended_at - (mission.started_at or ended_at))
    state = mark_status(describe_mission(mission, view.activity))
    usage = format_usage(mission.usage) + (" so far" if is_closing(view) else "")
    return Text.assemble(state, "  ", to_line(f"{age} · {usage}", "dim"))


def is_closing(view: MissionView) -> bool:
    """Whether the coordinator is still in the turn that made the final report."""
    return view.mission.status in ("completed", "failed") and any(
        session.active and session.session_id == view.mission.coordinator_session_id
        for session in view.activity.sessions
    )


def list_problems(view: MissionView) -> list[Phrase]:
    """Return the observed problems of an active mission, except pending questions."""
    mission, activity = view.mission, view.activity
    if mission.status != "active":
        return []
    titles = {session.session_id: session.title for session in activity.sessions}
    for task in mission.tasks:
        if observed := activity.tasks.get(task.key):
            titles |= {conversation.session_id: task.title for conversation in observed.sessions}
    titles[mission.coordinator_session_id] = "Coordinator"
    problems = [Phrase(activity.failing, "bad")] if activity.failing else []
    if mission.pause_reason == "unpriced":
        problems.append(Phrase(describe_unpriced_models(mission.usage), "attention"))
    if activity.exceeded_limit:
        problems.append(Phrase(describe_exceeded_limit(mission, activity.exceeded_limit), "attention"))
    if mission.pause_detail:
        problems.append(Phrase(mission.pause_detail, "attention"))
    if mission.awaits_approval:
        problems.append(
            Phrase(f"Its plan waits for you: missiond approve {shorten_id(mission.id)}", "attention")
        )
    if mission.damaged:
        problems.append(Phrase("Its journal is damaged. It can only be paused, stopped or deleted.", "bad"))
    if mission.run_state == "running" and any(actor.state == "unknown" for actor in activity.actors):
        problems.append(Phrase("What the agents are doing is not known at the moment.", "quiet"))
    for stall in activity.stalls:
        who = "" if stall.cause == "runtime" else f" · {titles.get(stall.session_id, stall.session_id)}"
        problems.append(Phrase(f"Stalled{who}: {stall.detail}", "attention"))
    for session in activity.sessions:
        if session.failure and (session.parent_id is None or session.active):
            problems.append(Phrase(f"{titles[session.session_id]}: {session.failure}", "bad"))
    return problems


def render_receipts(mission: MissionMap) -> Parts:
    """Render the latest control: a summary, then one line per target."""
    control = mission.control
    if control is None:
        return
    yield mark_status(describe_control(control))
    names = {actor.session_id: actor.title for actor in mission.actors}
    names[mission.coordinator_session_id] = "Coordinator"
    for receipt in control.receipts:
        phrase = describe_receipt(receipt)
        if control.action != "start" or receipt.disposition != "start-admitted":
            yield Text("  ") + to_line(f"{names.get(receipt.session_id, receipt.session_id)}: {phrase.text}")
        for session_id in receipt.descendants.unconfirmed_sessions if receipt.descendants else ():
            yield Text("    ") + to_line(f"unconfirmed: {session_id}", "red")
    for session_id in control.pending:
        yield Text("  ") + to_line(f"{names.get(session_id, session_id)}: no receipt yet.", "yellow")


def count_active_after_halt(view: MissionView) -> int:
    """Count the sessions active after a Pause or Stop. A user's message in the runtime can cause this."""
    control = view.mission.control
    if control is None or control.action not in ("pause", "stop"):
        return 0
    return sum(session.active for session in view.activity.sessions)


def describe_receipt_age(view: MissionView, *, is_new: bool = False) -> Iterator[Phrase]:
    """Describe the receipt's age, unless `is_new`, and any activity since."""
    control = view.mission.control
    if control is None or control.pending:
        return
    if not is_new:
        yield Phrase(f"That receipt is from {format_timestamp(control.requested_at)}.", "quiet")
    if active_count := count_active_after_halt(view):
        hint = "`missiond stop` reaches them all."
        yield Phrase(f"Active now: {format_count(active_count, 'session')}. {hint}", "bad")


def render_last_halt(view: MissionView, *, is_new: bool = False) -> Parts:
    if should_show_control(view.mission):
        yield ""
        yield from render_receipts(view.mission)
        yield from map(mark_status, describe_receipt_age(view, is_new=is_new))
    if view.activity.leftovers:
        yield to_heading("Still running")
        for leftover in view.activity.leftovers:
            yield to_line(
                f"pid {leftover.pid}: {leftover.command}" if leftover.pid else leftover.command, "yellow"
            )


def render_next_steps(view: MissionView) -> Parts:
    mission, activity, name = view.mission, view.activity, shorten_id(view.mission.id)
    control = mission.control
    if control and not control.complete and not control.only_processes_unverified:
        verb = {"start": "play", "finish": "stop"}.get(control.action, control.action)
        if control.pending or verb == "stop":
            yield to_hint("Try again", f"{verb} {name}")
        else:
            yield to_hint("End it permanently", f"stop {name}")
    elif activity.leftovers:
        yield to_hint("End what is still running", f"stop {name}")
    yield from checks.render_next_steps(mission)
    yield from plan.render_next_steps(mission)
    if mission.status == "failed":
        yield to_hint("Try again with the same options", f"run --like {name}")
    if mission.status != "active":
        return
    if mission.pause_reason == "unpriced":
        yield to_hint("Set a token budget", f"edit {name} --max-tokens N")
    if activity.exceeded_limit == "daily_cost":
        yield to_hint("Raise daily_cost", "config edit")
    elif activity.exceeded_limit:
        yield to_hint("Raise the budget", f"edit {name} --max-{activity.exceeded_limit} N")
    if mission.run_state != "running":
        yield to_hint("Start it" if mission.run_state == "prepared" else "Resume", f"play {name} --watch")
        return
    if activity.needs_you:
        yield to_hint("Answer", f"answer {name}")
    failed = {session.session_id for session in activity.sessions if session.failure}
    if any(stall.session_id in failed for stall in activity.stalls):
        yield to_line("First fix the cause of the failure above.")
        yield to_hint("A changed key is only read after", "shutdown")
    for stall in activity.stalls:
        if stall.cause == "idle":
            own = [task for task in mission.tasks if task.actor_session_id == stall.session_id]
            unreported_keys = [task.key for task in own if task.status == "queued"]
            yield to_hint(
                "Nudge it", f"recover {name}" + (f" --task {unreported_keys[0]}" if unreported_keys else "")
            )
        elif stall.cause == "runtime":
            yield to_hint("Check OpenCode", "doctor")
        else:
            yield to_hint("Inspect it", f"read {name} --session {stall.session_id}")
    yield to_hint("Follow it", f"watch {name}")


def render_summary(mission: MissionMap) -> Parts:
    """Render the final report, or else the coordinator's latest briefing."""
    if mission.summary is not None:
        yield to_heading("Result")
        yield Prose(mission.summary)
        yield from render_sections(
            {"Evidence, as claimed by the model": mission.evidence, "Next": mission.next}
        )
        failed_tasks = list_failed_tasks(mission) if mission.status == "failed" else []
        yield from render_sections(
            {"Failed tasks": [f"{t.title}: {t.report.summary}" for t in failed_tasks if t.report]}
        )
    elif briefing := mission.briefing:
        yield to_heading(f"The coordinator's briefing, {format_timestamp(briefing.created_at)}")
        yield Prose(briefing.summary)
        sections = {
            "Achieved": briefing.achieved,
            "Ongoing": briefing.ongoing,
            "Obstacles": briefing.obstacles,
            "Next": briefing.next,
        }
        yield from render_sections({name: [item.text for item in items] for name, items in sections.items()})
        if outdated := describe_briefing_age(mission.briefing_age):
            yield to_line(outdated, "yellow")
    for task in mission.tasks:
        if task.status == "completed":
            yield from render_comparison(mission, task)


def render_pending(items: list[AttentionItem]) -> Parts:
    if items:
        yield to_heading("Needs you")
        yield from map(render_question, items)


def render_overview(view: MissionView, items: list[AttentionItem], now: int) -> Parts:
    mission = view.mission
    yield render_title(mission)
    yield render_state(view, now)
    yield from map(mark_status, list_problems(view))
    yield from render_pending(items)
    yield from render_summary(mission)
    yield from checks.render_checks(mission)
    if mission.objective != mission.label:
        yield to_heading("Objective")
        yield Prose(mission.objective)
    if mission.tasks:
        yield to_heading("Tasks")
        yield Tree(build_task_rows(view, now, with_keys=True))
    for task in mission.tasks:
        if task.report and task.status in ("needs-input", "failed") and mission.summary is None:
            yield to_heading(f"Obstacle: {task.title}")
            yield Prose(task.report.summary)
    yield from render_last_halt(view)


def should_show_control(mission: MissionMap) -> bool:
    """Whether to show the latest control: always for Pause and Stop, otherwise only if incomplete."""
    control = mission.control
    return control is not None and (control.action in ("pause", "stop") or not control.complete)


def render_details(mission: MissionMap) -> Parts:
    if mission.notes:
        yield to_heading("Notes")
        yield Prose(mission.notes)
    if mission.history:
        yield to_heading("Plan changes" + (" (the newest)" if mission.history_truncated else ""))
        yield build_grid(
            (format_timestamp(change.created_at), format_plan_change(change)) for change in mission.history
        )
    yield to_heading("Details")
    yield build_grid(list_details(mission))


def list_details(mission: MissionMap) -> list[tuple[str, str | None]]:
    return [
        ("Id", mission.id),
        ("Directory", mission.directory),
        ("Branch", mission.branch),
        ("Playbook", mission.template),
        ("Task mode", mission.task_mode),
        *list_profiles(mission.profiles),
        ("Budget", format_budget(mission.budget)),
        ("Nudges", str(mission.nudges or "")),
        *checks.list_options(mission),
        ("Continues", mission.parent_mission_id),
        ("Coordinator", mission.coordinator_session_id),
        ("Prepared by", mission.prepared_by.mission_id if mission.prepared_by else None),
        ("Schedule", mission.passage.schedule_id if mission.passage else None),
        ("Created", format_timestamp(mission.created_at)),
        ("Revision", str(mission.revision)),
    ]


def list_profiles(profiles: Profiles | None) -> list[tuple[str, str]]:
    slots = {"coordinator": profiles.coordinator, **profiles.roles} if profiles else {}
    return [(f"For {role}", format_selection(choice)) for role, choice in slots.items() if choice]


def format_plan_change(change: PlanChange) -> str:
    actions = [f"changed the {name}" for name in ("objective", "notes") if getattr(change, name)]
    if change.checks is not None:
        actions.append(f"set the checks to {', '.join(change.checks) or 'none'}")
    if change.budget:
        actions.append(f"set the budget to {format_budget(change.budget)}")
    keys = {
        "added": change.added_task_keys,
        "retired": [retirement.task_key for retirement in change.retired_tasks],
        "changed the dependencies of": [update.task_key for update in change.dependency_updates],
    }
    actions += [f"{verb} {', '.join(tasks)}" for verb, tasks in keys.items() if tasks]
    who = "You" if change.source == "user" else "The coordinator"
    return f"{who} {'; '.join(actions) or 'edited the mission'}. {change.reason or ''}".strip()


def render_changes(worktree: Worktree) -> Parts:
    yield to_heading(f"Branch {worktree.branch}")
    yield to_line(worktree.directory if worktree.exists else "Its worktree has been removed.", "dim")
    if worktree.changes:
        rows = [(change.path, *checks.render_line_counts(change)) for change in worktree.changes]
        yield build_table(["", "", ""], rows)


def render_merge_hint(mission: MissionMap, worktree: Worktree) -> Parts:
    if worktree.exists and (worktree.uncommitted or worktree.unmerged) and not mission.landing:
        yield ""
        yield to_hint("Review it", f"diff {shorten_id(mission.id)}")
        yield to_hint("Take this work", f"land {shorten_id(mission.id)}")
