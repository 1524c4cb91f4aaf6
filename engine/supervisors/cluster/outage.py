"""While the shared journal is unavailable, serves Pause, Stop and the reads that they need from memory."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from missiond_protocol.api.base import Request
from missiond_protocol.api.missions import ControlMission, GetMission, ListMissions, MissionReply, Snapshot
from missiond_protocol.api.schedules import ControlSchedule, ListSchedules
from missiond_protocol.api.workspaces import ListWorkspaces
from missiond_protocol.errors import Unavailable

from ...actors.mission import MissionActor
from ...rules.controls import derive_control_id
from ...rules.lifecycle import is_replay, require_revision
from ...services.control.controls import describe_unrecorded
from ..kernel import Perform
from ..project import Project
from .directory import ProjectDirectory
from .pending_halts import HaltAction, PendingHalts, list_targets

_current_project: ContextVar[Project | None] = ContextVar("current_project", default=None)


class Outage:
    def __init__(self, directory: ProjectDirectory, halts: PendingHalts, clock: Callable[[], int]) -> None:
        self._directory = directory
        self._halts = halts
        self._clock = clock
        self.projects: dict[str, Project] = {}
        """The projects that are served, or were when the lease expired. The latter run no tasks."""

    @property
    def current_project(self) -> Project | None:
        """The project of the read that `perform` is delegating in this task, whether or not it is served."""
        return _current_project.get()

    def add_project(self, project: Project) -> None:
        self.projects[project.id] = project
        self._halts.block_missions(project)

    def on_lease_expired(self) -> None:
        for project in self.projects.values():
            for mission in project.missions.open.values():
                self._halts.adopt(project, mission)

    async def perform(self, request: Request[Any], perform_locally: Perform, cause: Unavailable) -> object:
        reason = f"{cause.message} This is what the daemon last knew."
        if isinstance(request, ListWorkspaces):
            return self._directory.list_cached(self.projects, reason)
        project_id = getattr(request, "workspace_id", "")
        project = self.projects.get(project_id)
        if project is None:
            raise Unavailable(cause.code, self._directory.describe_outage(project_id, cause.message))
        mission = project.missions.open.get(getattr(request, "mission_id", ""))
        match request:
            case ControlMission(action="pause" | "stop" as action) if mission:
                return await self._halt_mission(project, mission, action, request, cause)
            case ControlSchedule(action="pause" | "stop" as action):
                raise await self._halt_schedule(project, action, request, cause)
            case ListMissions():
                return await self._list_active_missions(project, request, reason)
            case ListSchedules():
                with _current_project.set(project):
                    return await perform_locally(request)
            case GetMission() if mission:
                with _current_project.set(project):
                    view = await perform_locally(request)
                return replace(view, activity=replace(view.activity, failing=reason))
        raise cause

    async def _halt_mission(
        self,
        project: Project,
        mission: MissionActor,
        action: HaltAction,
        request: ControlMission,
        cause: Unavailable,
    ) -> MissionReply:
        state, event_id = mission.state, derive_control_id(mission.id, request.request_id)
        if not is_replay(state, event_id, action):
            require_revision(state, request.expected_revision)
        elif not (state.control and state.control.id == event_id and state.pending):
            return MissionReply(mission=mission.get_snapshot())
        if not list_targets(project, mission, action):
            raise cause
        result = await self._halts.halt(project, mission, action, request.request_id)
        raise Unavailable(
            "control-unrecorded", f"missiond {describe_unrecorded(action, cause.message, result)}"
        )

    async def _halt_schedule(
        self, project: Project, action: HaltAction, request: ControlSchedule, cause: Unavailable
    ) -> Unavailable:
        """Halt the schedule's pending run, and return the error to raise. The schedule's state is unchanged."""
        timer = project.schedules.timers.get(request.schedule_id)
        stored = timer.schedule.stored if timer else None
        if stored is None or request.expected_revision not in (None, stored.revision):
            return cause
        message = f"missiond could not record the schedule's {action}, so repeat it. {cause.message}"
        mission = project.missions.open.get(stored.pending.passage.mission_id) if stored.pending else None
        if mission and list_targets(project, mission, action):
            result = await self._halts.halt(project, mission, action, f"schedule:{request.request_id}")
            message += f" As for its pending run: {result}"
        return Unavailable("control-unrecorded", message)

    async def _list_active_missions(self, project: Project, request: ListMissions, reason: str) -> Snapshot:
        """Ended missions are omitted, because archived ones exist only in the journal."""
        page, next_offset = await project.missions.list_page(replace(request, active=True))
        return Snapshot(
            available=False,
            reason=reason,
            project_id=project.id,
            generated_at=self._clock(),
            missions=page,
            next_offset=next_offset,
            cleanups=[],
            activity={},
        )
