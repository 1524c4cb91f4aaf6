"""What runs for one runtime: its observer, and the reactions that concern more than one project."""

import logging
from collections.abc import Mapping
from functools import partial

import trio

from missiond_protocol.feed import Change

from ..actors.mission import MissionActor
from ..common.supervision import Backoff, ChildSpec, Supervisor
from ..journal.mission_tables import list_memberships
from ..runtime import events as ev
from ..runtime.index.discovery import Discovery
from ..runtime.index.observer import Observer
from ..runtime.index.session_index import SessionIndex
from ..runtime.interface import Runtime, RuntimeCallError, RuntimeRequestError
from ..runtime.link import RuntimeLink
from .context import KernelContext
from .project import Project

_log = logging.getLogger(__name__)

_OBSERVER = ChildSpec("runtime observer", restart="permanent")
_ACTIVE_SCAN = ChildSpec("scan of active sessions")
_TOOL_OFFER = ChildSpec("tool registration")
_WAKE_LOOKUP = ChildSpec("lookup of a woken session", backoff=Backoff())


class RuntimeTree:
    def __init__(
        self,
        name: str,
        runtime: Runtime,
        context: KernelContext,
        projects: Mapping[str, Project],
        supervisor: Supervisor,
    ) -> None:
        """`projects` is the kernel's live mapping of served projects."""
        self._index = SessionIndex(context.clock)
        self.link = RuntimeLink(name, runtime, self._index, Discovery(runtime, self._index))
        self._context = context
        self._projects = projects
        self._supervisor = supervisor
        self._project_by_directory: dict[str, Project] = {}
        """The projects whose default runtime this is."""
        self._inheritor_by_location: dict[str, Project] = {}
        """The locations of inherited projects, where the previous owner's tools must be replaced."""
        self._offered_locations: set[str] = set()
        self._lookup_limiter = trio.CapacityLimiter(8)

    def start(self) -> None:
        self._supervisor.start(_OBSERVER, Observer(self.link.runtime, self._index, self).run, self.link.name)

    def add_project(self, project: Project) -> None:
        if project.link.index is self._index:
            self._project_by_directory[project.directory] = project
        if project.link.takes_over:
            actors = (
                actor for mission in project.missions.open.values() for actor in mission.state.actors.values()
            )
            locations = {project.directory, *(actor.location for actor in actors)}
            self._inheritor_by_location |= dict.fromkeys(locations, project)
            self._offered_locations -= locations
        self._supervisor.start(_ACTIVE_SCAN, self._scan_active_sessions, self.link.name, rerun=True)

    def remove_project(self, project: Project) -> None:
        self._project_by_directory.pop(project.directory, None)
        self._inheritor_by_location = {
            location: inheritor
            for location, inheritor in self._inheritor_by_location.items()
            if inheritor is not project
        }

    def on_availability_change(self) -> None:
        self._offered_locations.clear()
        for project in self._project_by_directory.values():
            self._context.feed.publish(Change(topic="workspace", workspace_id=project.id))
        for project in () if self._index.unavailable_reason else self._projects.values():
            for service in project.missions.services:
                service.on_runtime_connected()
        self._supervisor.start(_ACTIVE_SCAN, self._scan_active_sessions, self.link.name, rerun=True)

    def on_runtime_event(self, event: ev.RuntimeEvent) -> None:
        match event:
            case ev.TurnStarted():
                self._on_wake(event.session_id)
            case ev.SessionCreated() if event.session.directory in self._project_by_directory:
                self.start_tool_offer(event.session.directory)
            case ev.LocationUnloaded():
                # Registering tools loads the location again, so it is done now only for a location in use.
                self._offered_locations.discard(event.directory)
                for session_id in sorted(self._index.active.intersection(self._index.members)):
                    if self._index.members[session_id].session.directory == event.directory:
                        self.start_tool_offer(event.directory)

    def start_tool_offer(self, directory: str) -> None:
        """Register the tools for turns that missiond does not start. Its own sends register them first."""
        if directory not in self._offered_locations and self.link.runtime.is_installed:
            self._offered_locations.add(directory)
            offer = partial(self._offer_tools, directory)
            self._supervisor.start(_TOOL_OFFER, offer, f"{self.link.name} {directory}", rerun=True)

    async def _offer_tools(self, directory: str) -> None:
        inheritor = self._inheritor_by_location.get(directory)
        link = inheritor.links[self.link.name] if inheritor and inheritor.is_owned() else self.link
        try:
            await link.offer_tools(directory)
        except RuntimeCallError as error:
            _log.warning("Could not offer the tools at %s: %s", directory, error)
            if not isinstance(error, RuntimeRequestError):
                self._offered_locations.discard(directory)

    async def _scan_active_sessions(self) -> None:
        """Handle turns that started while the event stream was down, or before their project was loaded."""
        for session_id in sorted(self._index.active):
            self._on_wake(session_id)

    def _on_wake(self, session_id: str) -> None:
        member = self._index.members.get(session_id)
        if member and (mission := self._context.mission_by_session_id.get(member.family.root.id)):
            self._on_wake_in_mission(mission, member.family.root.id)
        else:
            self._supervisor.start(
                _WAKE_LOOKUP, partial(self._look_up_wake, session_id), session_id, rerun=True
            )

    def _on_wake_in_mission(self, mission: MissionActor, root_id: str) -> None:
        # A project that is still loading scans the active sessions once it is added.
        if (project := self._projects.get(mission.project_id)) and root_id in mission.state.actors:
            if mission.state.active:
                self.start_tool_offer(mission.state.actors[root_id].location)
            project.halting.hold(mission, root_id)

    async def _look_up_wake(self, session_id: str) -> None:
        """An archived mission is not in memory, so it is read from the journal when one of its sessions wakes."""
        async with self._lookup_limiter:
            root = (
                await self.link.discovery.find_root(session_id) if session_id in self._index.active else None
            )
            if root is None:
                return
            if root.directory in self._project_by_directory:
                self.start_tool_offer(root.directory)
            if mission := self._context.mission_by_session_id.get(root.id):
                self._on_wake_in_mission(mission, root.id)
                return
            latest = next(iter(await list_memberships(self._context.journal, root.id)), None)
            if latest and (project := self._projects.get(latest.project_id)):
                self._on_wake_in_mission(await project.missions.get(latest.mission_id), root.id)
