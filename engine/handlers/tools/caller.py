"""Identifies the caller of a tool and its mission. The identity comes from the runtime, never from arguments."""

from msgspec import Struct
from msgspec.structs import replace

from missiond_protocol.base import narrow_record
from missiond_protocol.errors import Forbidden, NotFound
from missiond_protocol.selection import Execution, Profiles
from missiond_protocol.spec import MissionBrief, MissionSpec

from ...actors.mission import MissionActor
from ...journal.mission_tables import list_memberships
from ...rules.lifecycle import require_exists
from ...rules.selection import check_model_choice
from ...runtime.link import RuntimeLink, get_named_link
from ...runtime.values import Session
from ...services.runtime_selection import infer_runtimes
from ...services.sessions.lookup import make_foreign_session_error, make_no_session_error
from ...supervisors.kernel import KernelTree
from ...supervisors.project import Project


class Caller(Struct, frozen=True):
    project: Project
    session_id: str
    directory: str
    owner: MissionActor | None
    """The mission that currently owns the session."""
    runtime_name: str | None
    """None is the project's runtime."""
    is_descendant: bool = False

    @property
    def link(self) -> RuntimeLink:
        return get_named_link(self.project.links, self.runtime_name)

    def build_spec(self, brief: MissionBrief) -> MissionSpec:
        """Convert a model's brief. Its coordinator runs on the caller's runtime, and it can name no other."""
        spec = infer_runtimes(self.project.links, narrow_record(brief, MissionSpec))
        profiles = spec.profiles or Profiles()
        for execution in filter(None, (profiles.coordinator, *profiles.roles.values())):
            name = execution.runtime or (None if self.link.has_subagents else self.link.name)
            check_model_choice(replace(execution, runtime=name), [Execution(runtime=self.link.name)])
        if self.runtime_name is None:
            return narrow_record(brief, MissionSpec)
        coordinator = replace(profiles.coordinator or Execution(), runtime=self.runtime_name)
        return replace(spec, profiles=replace(profiles, coordinator=coordinator))

    async def find_current_mission(self) -> MissionActor | None:
        """Return its active mission, or else the latest one in which it was an actor."""
        if self.owner:
            return self.owner
        for membership in await list_memberships(self.project.context.journal, self.session_id):
            if membership.project_id == self.project.id:
                return await self.project.missions.get(membership.mission_id)
        return None

    async def get_mission(self, mission_id: str | None) -> MissionActor:
        """Return a mission in which the caller is an actor."""
        mission = await (self.project.missions.get(mission_id) if mission_id else self.find_current_mission())
        if mission is None or self.session_id not in mission.state.actors:
            name = f"the mission {mission_id}" if mission_id else "any mission"
            raise NotFound(
                "mission-not-found", f"You are not an actor of {name}. mission_inspect shows yours."
            )
        require_exists(mission.state)
        return mission

    async def get_coordinated_mission(
        self, mission_id: str | None, *, allow_schedule_run: bool = True
    ) -> MissionActor:
        mission = await self.get_mission(mission_id)
        self.require_coordinator(mission)
        if not allow_schedule_run and mission.state.is_schedule_run:
            raise Forbidden("tool-unavailable", "A scheduled run does not have this tool. Go on without it.")
        return mission

    def require_coordinator(self, mission: MissionActor) -> None:
        if self.session_id != mission.state.coordinator_id:
            raise Forbidden(
                "coordinator-only", "Only the coordinator may do this. Do your task, and report it."
            )

    def require_same_location(self, mission: MissionActor) -> None:
        location = mission.state.actors[self.session_id].location
        if self.directory != location:
            raise Forbidden(
                "foreign-session", f"You have moved away from {location}. Move back, and call again."
            )


def make_child_session_error() -> Forbidden:
    return Forbidden("child-session", "Subagents have no mission tools. Do your task and answer your parent.")


async def identify_caller(
    tree: KernelTree, session_id: str, location: str | None, *, allow_descendant: bool
) -> Caller:
    owners = tree.context.mission_by_session_id
    if not ((owner := owners.get(session_id)) and owner.project_id in tree.projects):
        await tree.wait_until_loaded()
        owner = owners.get(session_id)
    if owner and session_id in owner.families and (project := tree.projects.get(owner.project_id)):
        directory = owner.families[session_id].root.session.directory
        if location in (None, directory):
            return Caller(project, session_id, directory, owner, owner.state.runtime_names.get(session_id))
    link, session = await _find_session(tree, session_id)
    if session.parent_id:
        root = await link.discovery.find_root(session_id)
        owner = owners.get(root.id) if root else None
        if (
            root
            and owner
            and allow_descendant
            and owner.state.is_schedule_run
            and root.id == owner.state.coordinator_id
        ):
            project, name = await tree.get_project(owner.project_id), owner.state.runtime_names.get(root.id)
            return Caller(project, root.id, root.directory, owner, name, is_descendant=True)
        raise make_child_session_error()
    # If a worktree is open as a project of its own, that project takes precedence.
    for project in sorted(tree.projects.values(), key=lambda project: project.directory != session.directory):
        name = None if project.link.name == link.name else link.name
        shares_files = name is None or (link.runtime.is_local and project.link.runtime.is_local)
        is_candidate = owner.project_id == project.id if owner else shares_files
        if is_candidate and all(
            map(project.locations.owns_directory, (session.directory, location or session.directory))
        ):
            return Caller(project, session_id, session.directory, owner, name)
    raise make_foreign_session_error(session_id)


async def _find_session(tree: KernelTree, session_id: str) -> tuple[RuntimeLink, Session]:
    links = [runtime.link for runtime in tree.runtimes.values()]
    servers = [link for link in links if link.has_subagents] or links
    only_server = servers[0] if len(servers) == 1 else None
    for link in sorted(links, key=lambda link: (session_id not in link.index.active, link is only_server)):
        if (link is only_server or not link.index.unavailable_reason) and (
            session := await link.discovery.find_session(session_id)
        ):
            return link, session
    raise make_no_session_error(session_id)
