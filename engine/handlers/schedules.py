"""Requests about recurring missions."""

from functools import partial

import trio
from msgspec.structs import asdict, replace

from missiond_protocol import ids
from missiond_protocol.api import schedules as api
from missiond_protocol.api.missions import Deleted
from missiond_protocol.base import narrow_record
from missiond_protocol.errors import NotFound, NotSignedIn, Unavailable
from missiond_protocol.parsing import make_input_error

from ..actors.mission import MissionActor
from ..actors.schedule import REMOVED, Control, Create, Delete, ExecuteOnce, ScheduleActor
from ..common.errors import EXPECTED_ERRORS
from ..common.signatures import generate_secret, verify_delivery
from ..rules import schedule_clock, schedule_watch, schedules
from ..rules.schedules import PendingRun, StoredSchedule
from ..rules.triggers import QueueEvent
from ..services.control.controls import try_to_record
from ..services.creation import translate_precommit_errors
from ..services.observation import Observation
from ..services.schedules.commands import to_mission_spec
from ..services.schedules.refs import read_ref_commits
from ..services.schedules.sources import read_initial_cursors
from ..supervisors.project import Project

_MAX_LISTED_REMOVED = 200
_DELETE_TIMEOUT_S = 10
"""How long a deletion waits for the stopped run to be archived."""
_TIMER_PASS_TIMEOUT_S = 5
"""How long the reply to a control waits for the timer to act on it."""


async def list_schedules(project: Project, request: api.ListSchedules) -> api.ScheduleList:
    if request.removed:
        records = await project.journal.scan(REMOVED, limit=_MAX_LISTED_REMOVED)
        return api.ScheduleList(
            schedules=[replace(_describe_schedule(project, stored), removed=True) for _, stored in records]
        )
    views = (
        _describe_schedule(project, stored)
        for timer in project.schedules.timers.values()
        if (stored := timer.schedule.stored)
    )
    return api.ScheduleList(schedules=sorted(views, key=lambda view: (-view.created_at, view.id)))


async def create_schedule(project: Project, request: api.CreateSchedule) -> api.ScheduleReply:
    spec = narrow_record(request, api.ScheduleSpec)
    schedule = project.schedules.get(ids.derive_schedule_id(project.id, request.request_id))
    await schedule.load()
    if not schedule.is_created(ids.compute_fingerprint(spec)):
        location = project.locations.resolve(spec.directory)
        with project.locations.use_directory(location):
            stored = await _resolve_schedule(project, schedule.id, spec, location)
            try:
                await schedule.ask(Create(stored))
            except Unavailable as error:
                message = f"{error.message} The schedule may exist: repeat the request with the same id."
                raise Unavailable("creation-uncertain", message) from None
    return api.ScheduleReply(schedule=_describe_schedule(project, schedule.current))


async def _resolve_schedule(
    project: Project, schedule_id: str, requested: api.ScheduleSpec, location: str
) -> StoredSchedule:
    triggers = requested.triggers if requested.triggers != api.Triggers() else None
    schedule_clock.check_clock(requested.clock, project.context.clock(), has_triggers=bool(triggers))
    schedule_watch.check_watch_list(requested)
    with translate_precommit_errors():
        resolved = await project.factory.resolve_spec(to_mission_spec(requested), location)
        if requested.worktree or requested.land:
            await project.worktrees.check_available(schedule_id, location)
        spec = replace(
            requested,
            directory=location,
            title=resolved.title,
            task_mode=resolved.task_mode,
            profiles=resolved.profiles,
            budget=resolved.budget,
            checks=resolved.checks,
            setup=resolved.setup,
            triggers=triggers,
        )
        commits = await read_ref_commits(spec, inline=not project.context.journal.store.blocking)
        if missing := [ref for ref, commit in commits.items() if not commit]:
            raise make_input_error(f"The repository has no branch, tag or ref named {missing[0]}.")
        cursors = await read_initial_cursors(project.link, spec)
    return StoredSchedule(
        id=schedule_id,
        project_id=project.id,
        fingerprint=ids.compute_fingerprint(requested),
        spec=spec,
        created_at=project.context.clock(),
        cursors=cursors,
        webhook_secret=generate_secret() if triggers and triggers.http else None,
    )


async def edit_schedule(project: Project, request: api.EditSchedule) -> api.ScheduleReply:
    schedule, spec = project.schedules.get(request.schedule_id), narrow_record(request, api.ScheduleSpec)
    await schedule.load()
    location = project.locations.resolve(spec.directory or schedule.current.spec.directory)
    with project.locations.use_directory(location):
        resolved = await _resolve_schedule(project, schedule.id, spec, location)
        command = schedules.ReplaceSpec(resolved.spec, resolved.cursors, resolved.webhook_secret)
        await schedule.ask(
            ExecuteOnce(request.request_id, resolved.fingerprint, command, request.expected_revision)
        )
    return api.ScheduleReply(schedule=_describe_schedule(project, schedule.current))


async def get_webhook_endpoint(project: Project, request: api.GetWebhookEndpoint) -> api.WebhookEndpoint:
    stored = _get_http_triggered(project, request.schedule_id).current
    return api.WebhookEndpoint(
        path=f"{api.HOOKS_PATH}{project.id}/{stored.id}", secret=stored.webhook_secret or ""
    )


async def deliver_webhook(project: Project, request: api.DeliverWebhook) -> api.DeliveryResult:
    schedule = _get_http_triggered(project, request.schedule_id)
    headers = {name.lower(): value for name, value in request.headers.items()}
    delivery_id = verify_delivery(
        schedule.current.webhook_secret or "", headers, request.body, project.context.clock() / 1_000
    )
    if delivery_id is None:
        raise NotSignedIn(
            "invalid-signature", "The signature is not valid, or its timestamp is over 5 minutes off."
        )
    event_name = headers.get("x-github-event")
    if event_name == "ping" or schedule.current.state != "running":
        return api.DeliveryResult(result="ignored")
    text = (f"GitHub event: {event_name}\n" if event_name else "") + request.body.decode(errors="replace")
    is_new = await schedule.ask(ExecuteOnce(f"delivery:{delivery_id}", "event", QueueEvent("http", text)))
    return api.DeliveryResult(result="queued" if is_new else "duplicate")


def _get_http_triggered(project: Project, schedule_id: str) -> ScheduleActor:
    schedule = project.schedules.get(schedule_id)
    if not schedule.current.webhook_secret:
        raise NotFound("webhook-not-found", "This schedule has no HTTP trigger. Edit it to add one.")
    return schedule


async def control_schedule(project: Project, request: api.ControlSchedule) -> api.ScheduleReply:
    schedule = project.schedules.get(request.schedule_id)
    if request.action in ("pause", "stop"):
        await _halt_schedule(project, schedule, request)
    else:
        budget_error = _get_budget_error(project, schedule) if request.action == "resume" else None
        await schedule.ask(Control(request, budget_error))
    if request.action != "pause" and (timer := project.schedules.timers.get(schedule.id)):
        with trio.move_on_after(_TIMER_PASS_TIMEOUT_S):
            await timer.run_pass()
    return api.ScheduleReply(schedule=_describe_schedule(project, schedule.current))


async def delete_schedule(project: Project, request: api.DeleteSchedule) -> Deleted:
    schedule = project.schedules.get(request.schedule_id)
    await schedule.load()
    if schedule.stored and schedule.stored.state != "stopped":
        stop = api.ControlSchedule(
            workspace_id=project.id, schedule_id=schedule.id, action="stop", request_id="delete:"
        )
        await _halt_schedule(project, schedule, stop)
    with trio.move_on_after(_DELETE_TIMEOUT_S):
        await schedule.changed.wait_until(lambda: not (schedule.stored and schedule.stored.pending))
    await schedule.ask(Delete())
    return Deleted()


async def _halt_schedule(project: Project, schedule: ScheduleActor, request: api.ControlSchedule) -> None:
    """Halt the pending run directly. The timer would do so too, but it may be waiting for the runtime."""
    cause = await try_to_record(partial(schedule.ask, Control(request)))
    mission = _find_pending_mission(project, schedule)
    if cause:
        result = ""
        if mission and request.expected_revision in (None, schedule.current.revision):
            try:
                await project.run_commands.halt(mission, request.action, f"schedule:{request.request_id}")
                result = " Its pending run was halted."
            except EXPECTED_ERRORS as error:
                result = f" As for its pending run: {error}"
        message = f"missiond could not record the schedule's {request.action}, so repeat it. {cause}{result}"
        raise Unavailable("control-unrecorded", message)
    if (
        mission
        and (pending := schedule.current.pending)
        and pending.order
        and pending.order.action in ("pause", "stop")
    ):
        await project.run_commands.apply_order(schedule, mission, pending.order)


def _find_pending_mission(project: Project, schedule: ScheduleActor) -> MissionActor | None:
    pending = schedule.stored and schedule.stored.pending
    return project.missions.open.get(pending.passage.mission_id) if pending else None


def _get_budget_error(project: Project, schedule: ScheduleActor) -> str | None:
    mission = _find_pending_mission(project, schedule)
    if mission and mission.state.active and (limit := project.usage.get_exceeded_limit(mission)):
        return f"The pending run has crossed its {limit} budget. Raise that of {mission.id}, or stop it."
    return None


def _describe_schedule(project: Project, stored: StoredSchedule) -> api.Schedule:
    timer, now = project.schedules.timers.get(stored.id), project.context.clock()
    state, error = (timer.schedule.state, timer.error) if timer else (stored.state, None)
    mission = _find_pending_mission(project, timer.schedule) if timer else None
    return api.Schedule(
        id=stored.id,
        title=stored.title,
        clock=stored.spec.clock,
        spec=stored.spec,
        revision=stored.revision,
        state=state,
        next_due_at=schedules.get_next_due_time(stored, now) if state == "running" else None,
        last_error=error or (stored.last_error if state == "paused" else None),
        actions=schedules.list_allowed_actions(state, pending=stored.pending is not None),
        latest_result=next(iter(stored.history), None),
        history=stored.history,
        pending=_describe_run(stored.pending, mission, is_failing=bool(error)) if stored.pending else None,
        created_at=stored.created_at,
        missed_due_at=schedules.find_missed_due_time(stored, now) if state == "paused" else None,
        queued_events=stored.events[-1].number if stored.events else 0,
    )


def _describe_run(
    pending: PendingRun, mission: MissionActor | None, *, is_failing: bool
) -> api.PendingPassage:
    make_view = partial(api.PendingPassage, **asdict(pending.passage))
    if mission is None or (mission.state.active and not mission.state.started):
        return (
            make_view(state="uncertain", reason="admission-failing")
            if is_failing
            else make_view(state="starting")
        )
    if not Observation(mission).is_synced:
        return make_view(state="uncertain", reason="not-observed")
    if not mission.state.active:
        return make_view(state="settling")
    return make_view(state="paused" if mission.state.run_state == "paused" else "running")
