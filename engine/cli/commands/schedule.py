"""The `schedule` commands."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec.structs import asdict, replace

from missiond_protocol.api.missions import MissionView
from missiond_protocol.api.schedules import (
    Clock,
    ControlSchedule,
    CreateSchedule,
    DeleteSchedule,
    EditSchedule,
    GetWebhookEndpoint,
    Schedule,
    ScheduleAction,
    ScheduleSpec,
    Triggers,
)
from missiond_protocol.base import narrow_record
from missiond_protocol.errors import NotFound
from missiond_protocol.spec import MissionSpec, extract_spec

from ...display.display_text import (
    describe_run_outcome,
    describe_schedule,
    format_budget,
)
from ...display.schedules import format_rule
from ..connection import new_request_id
from ..exits import ExitCode
from ..options import all_projects_option, combine_decorators, confirm, scoped, yes_option
from ..output import (
    build_grid,
    build_table,
    mark_status,
    print_note,
    print_result,
    shorten_id,
    to_heading,
    to_hint,
    to_line,
)
from ..prose import Prose
from ..scope import Scope
from ..spec import brief_options, request_id_option, resolve_brief_options, warn_if_judge_competes
from ..views import mission as views
from ..views.schedule import format_run_time, render_summary

_CONTROLS: dict[ScheduleAction, str] = {
    "play": "Start a paused schedule. It says so before it starts a run that was missed.",
    "resume": "Resume after an interruption, or resume a paused run.",
    "pause": "Pause the schedule and its open run.",
    "stop": "End the schedule permanently, and stop its open run.",
    "run-now": "Start one run now, regardless of the schedule's rule.",
    "check": "Check again whether the open run has ended.",
}
_STARTS_WORK = ("play", "resume", "run-now")

name_argument = click.argument("name", metavar="SCHEDULE")


class _ScheduleMatch(NamedTuple):
    project_id: str
    schedule: Schedule


@click.group()
def schedule() -> None:
    """Run a mission every day, or by a cron rule.

    \b
      missiond schedule add "Update the dependencies" --at 03:00
      missiond schedule play Update
    """


timing_options = combine_decorators(
    click.option("--at", "time", metavar="HH:MM", help="Every day at this time."),
    click.option("--cron", metavar="RULE", help="Five cron fields, such as '0 9 * * 1-5'."),
    click.option("--zone", metavar="NAME", help="An IANA time zone. By default, this machine's."),
    click.option(
        "--on-ref", "refs", multiple=True, metavar="REF", help="Run when this Git ref moves. Repeatable."
    ),
    click.option(
        "--on-mission",
        "mission_end",
        multiple=True,
        type=click.Choice(["completed", "failed", "stopped"]),
        help="Run when a mission ends with this status. Repeatable.",
    ),
    click.option("--on-http/--no-http", "http", default=None, help="Run on a signed HTTP request."),
    click.option(
        "--watch-conversation",
        "watched",
        multiple=True,
        metavar="SESSION",
        help="Give each run its new messages.",
    ),
)


def _resolve_clock(options: dict[str, Any], base: Clock | None) -> Clock:
    time, cron = options["time"], options["cron"]
    if time is not None and cron is not None:
        raise click.UsageError("Give either --at or --cron, not both.")
    if time is not None and not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", time):
        raise click.UsageError(f"“{time}” is not a time of day such as 03:00 or 17:30.")
    if not (zone := options["zone"] or (base.zone if base else _get_local_zone())):
        raise click.UsageError("This machine's time zone has no name. Give one, such as --zone Europe/Oslo.")
    if base and time is None and cron is None:
        return replace(base, zone=zone)
    return Clock(time=time and time.zfill(5), cron=cron, zone=zone)


def _resolve_fields(
    scope: Scope, options: dict[str, Any], base: ScheduleSpec | None = None
) -> dict[str, Any]:
    """Return the fields of a `ScheduleSpec`: `options` merged over `base`."""
    clock, previous = (
        _resolve_clock(options, base.clock if base else None),
        (base and base.triggers) or Triggers(),
    )
    triggers = Triggers(
        refs=list(options["refs"]) or previous.refs,
        mission_end=list(options["mission_end"]) or previous.mission_end,
        http=previous.http if options["http"] is None else options["http"],
    )
    if not (clock.time or clock.cron or triggers != Triggers()):
        raise click.UsageError("Say when it runs, with --at, --cron, --on-ref, --on-mission or --on-http.")
    source = extract_spec(base, objective=base.instructions) if base else None
    brief = asdict(narrow_record(resolve_brief_options(scope, options, source), MissionSpec))
    return {
        "instructions": brief.pop("objective"),
        **brief,
        "clock": clock,
        "triggers": triggers if triggers != Triggers() else None,
        "watched_conversation_ids": list(options["watched"])
        or (base.watched_conversation_ids if base else []),
        "directory": base.directory if base else scope.worktree_directory,
    }


@schedule.command()
@brief_options
@timing_options
@request_id_option
@scoped
def add(scope: Scope, request_id: str | None, **options: Any) -> None:
    """Create a schedule. It is paused until `missiond schedule play`.

    \b
      missiond schedule add "Triage new issues" --cron "0 9 * * 1-5" --max-cost 2
      missiond schedule add --brief Nightly --at 03:00 --zone Europe/Oslo
      missiond schedule add "Review the new commits" --on-ref origin/main
    """
    fields = _resolve_fields(scope, options)
    scope.require_user("create a schedule")
    with scope.open_for_creation() as project_id:
        request = CreateSchedule(**fields, workspace_id=project_id, request_id=request_id or new_request_id())
        reply = scope.perform(request)
    warn_if_judge_competes(scope, request.workspace_id, request.template, reply.schedule.spec.profiles)
    print_result(reply, *render_summary(reply.schedule, None))


@schedule.command()
@name_argument
@brief_options
@timing_options
@click.option(
    "--clear",
    multiple=True,
    type=click.Choice(["clock", "triggers", "watched"]),
    help="Remove this part. Repeatable.",
)
@scoped
def edit(scope: Scope, name: str, clear: tuple[str, ...], **options: Any) -> None:
    """Change a schedule. Options that you omit stay as they are, and an open run is not affected.

    \b
      missiond schedule edit Triage --at 07:30 --max-cost 5
      missiond schedule edit Triage "Triage and label new issues"
    """
    scope.require_user("edit a schedule")
    project_id, found = _find_schedule(scope, name)
    base = replace(
        found.spec,
        clock=Clock(zone=found.clock.zone) if "clock" in clear else found.clock,
        triggers=None if "triggers" in clear else found.spec.triggers,
        watched_conversation_ids=[] if "watched" in clear else found.spec.watched_conversation_ids,
    )
    fields = _resolve_fields(scope, options, base)
    reply = scope.perform(
        EditSchedule(**fields, workspace_id=project_id, schedule_id=found.id, request_id=new_request_id())
    )
    print_result(reply, *render_summary(reply.schedule, _get_open_run(scope, project_id, reply.schedule)))


@schedule.command("webhook")
@name_argument
@scoped
def show_webhook(scope: Scope, name: str) -> None:
    """Show the URL and the signing secret of a schedule's HTTP trigger."""
    scope.require_user("read a signing secret")
    project_id, found = _find_schedule(scope, name)
    endpoint = scope.perform(GetWebhookEndpoint(workspace_id=project_id, schedule_id=found.id))
    url = scope.ensure_daemon().url + endpoint.path
    print_result(endpoint, build_grid([("POST to", url), ("Secret", endpoint.secret)]))


@schedule.command("ls")
@all_projects_option
@click.option(
    "--removed", is_flag=True, help="List the deleted schedules, whose past runs are still readable."
)
@scoped
def list_schedules(scope: Scope, every: bool, removed: bool) -> None:
    """List the schedules."""
    projects = scope.projects if every else scope.get_nearby_projects()
    schedules = [found for project in projects for found in scope.list_schedules(project.id, removed=removed)]
    rows = [
        (
            to_line(shorten_id(each.id), "dim"),
            mark_status(describe_schedule(each)),
            each.title,
            format_rule(each.spec, _get_local_zone()),
            format_run_time(each, each.next_due_at),
            mark_status(describe_run_outcome(each.latest_result)) if each.latest_result else "",
        )
        for each in schedules
    ]
    listing = build_table(["ID", "STATE", "TITLE", "RULE", "NEXT", "LAST"], rows, wrap="TITLE")
    print_result({"schedules": schedules}, listing if rows else "No schedules.")


@schedule.command()
@name_argument
@scoped
def show(scope: Scope, name: str) -> None:
    """Show a schedule with its past runs. `missiond show` reads any of them."""
    project_id, found = _find_schedule(scope, name, include_removed=True)
    summary = render_summary(found, _get_open_run(scope, project_id, found))
    parts = [*summary, to_heading("Instructions"), Prose(found.spec.instructions)]
    budget = format_budget(found.spec.budget) if found.spec.budget else None
    parts += [
        "",
        build_grid(
            [("Playbook", found.spec.template), *views.list_profiles(found.spec.profiles), ("Budget", budget)]
        ),
    ]
    if found.history:
        rows = [
            (
                shorten_id(run.mission_id),
                format_run_time(found, run.due_at),
                run.trigger,
                mark_status(describe_run_outcome(run)),
                run.detail or "",
            )
            for run in sorted(found.history, key=lambda run: -run.settled_at)
        ]
        parts += [
            to_heading("Past runs"),
            build_table(["MISSION", "DUE", "TRIGGER", "OUTCOME", "DETAIL"], rows, wrap="DETAIL"),
            to_hint("Read one", "show MISSION"),
        ]
    print_result({"schedule": found}, *parts)


def _add_control(action: ScheduleAction, description: str) -> None:
    @schedule.command(action, help=description)
    @name_argument
    @scoped
    def control(scope: Scope, name: str, skip_missed: bool = False) -> None:
        if action in _STARTS_WORK:
            scope.require_user("start a schedule")
        project_id, found = _find_schedule(scope, name)
        if action == "play" and found.missed_due_at and not skip_missed:
            missed = f"The run of {format_run_time(found, found.missed_due_at)} was missed."
            if sys.stdin.isatty():
                skip_missed = not click.confirm(f"{missed} Start it now?", default=True, err=True)
            else:
                print_note(f"{missed} It starts now. --skip-missed waits for the next one instead.")
        reply = scope.perform(
            ControlSchedule(
                skip_missed=skip_missed,
                workspace_id=project_id,
                schedule_id=found.id,
                action=action,
                request_id=new_request_id(),
            )
        )
        halts = action in ("pause", "stop")
        run = _get_open_run(scope, project_id, found if halts else reply.schedule)
        halted = run.mission if run and halts else None
        print_result(
            reply, *render_summary(reply.schedule, run), *(views.render_receipts(halted) if halted else ())
        )
        if halted and halted.control and not halted.control.complete:
            sys.exit(ExitCode.FAILED)

    if action == "play":
        control.params.append(
            click.Option(["--skip-missed"], is_flag=True, help="Do not start a missed run.")
        )


for _action, _description in _CONTROLS.items():
    _add_control(_action, _description)


@schedule.command()
@name_argument
@yes_option
@scoped
def rm(scope: Scope, name: str, yes: bool) -> None:
    """Stop a schedule and its open run, and delete it. Its past runs stay readable."""
    project_id, found = _find_schedule(scope, name)
    confirm(
        f"Delete the schedule “{found.title}”{' and stop its open run' if found.pending else ''}?", yes=yes
    )
    reply = scope.perform(DeleteSchedule(workspace_id=project_id, schedule_id=found.id))
    print_result(reply, "Deleted.", to_hint("Its past runs", f"schedule show {shorten_id(found.id)}"))


def _find_schedule(scope: Scope, name: str, *, include_removed: bool = False) -> _ScheduleMatch:
    def list_matches(project_id: str) -> list[_ScheduleMatch]:
        schedules = scope.list_schedules(project_id)
        if include_removed:
            titles = {each.title for each in schedules}
            removed = scope.list_schedules(project_id, removed=True)
            schedules += [each for each in removed if name.startswith("sch_") or each.title not in titles]
        return [_ScheduleMatch(project_id, each) for each in schedules]

    return scope.search(
        "schedule",
        name,
        list_matches,
        lambda found: (found.schedule.id, found.schedule.title),
    )


def _get_open_run(scope: Scope, project_id: str, found: Schedule) -> MissionView | None:
    with suppress(NotFound):  # a run is recorded before its mission is created
        return scope.get_view(project_id, found.pending.mission_id) if found.pending else None
    return None


def _get_local_zone() -> str | None:
    """Return the IANA zone name from `TZ`, or else from the /etc/localtime symlink."""
    name = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if name.startswith("/"):
        return str(Path(name).resolve()).partition("zoneinfo")[2].partition("/")[2] or None
    return name
