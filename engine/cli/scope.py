"""A command's daemon and directory, and the lookup of projects and missions by name prefix."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import click

from missiond_protocol.api.missions import GetMission, ListMissions, MissionView, Snapshot
from missiond_protocol.api.people import ReadConversation
from missiond_protocol.api.schedules import ListSchedules, Schedule
from missiond_protocol.api.workspaces import CloseWorkspace, ListWorkspaces, OpenWorkspace, WorkspaceOverview
from missiond_protocol.errors import Conflict, MissionError, NotFound, Unavailable
from missiond_protocol.mission import MissionMap
from missiond_protocol.runtimes import AGENT_SESSION_VARIABLE

from ..common.config import load_config
from .connection import Connection, is_uncertain
from .exits import CliError, ExitCode
from .sanitizing import sanitize_line
from .worktree_location import WorktreeLocation, find_worktree_location

_PAGE_SIZE = 200
_MAX_NAME_LENGTH = 240
_MAX_CANDIDATES_SHOWN = 10


class Scope(Connection):
    def __init__(self, data: Path | None, directory: Path | None) -> None:
        super().__init__(load_config(data=data).data_dir)
        self.directory = (directory or Path.cwd()).resolve()
        self.directory_was_given = directory is not None

    @cached_property
    def projects(self) -> list[WorkspaceOverview]:
        return self.perform(ListWorkspaces()).workspaces

    @cached_property
    def _worktree(self) -> WorktreeLocation | None:
        return find_worktree_location(
            self.directory, self.data_dir, (each.directory for each in self.projects)
        )

    @property
    def _project_directory(self) -> Path:
        return self._worktree.project_directory if self._worktree else self.directory

    @property
    def worktree_directory(self) -> str | None:
        """The directory for new work, if the command runs inside a mission's worktree."""
        return str(self._worktree.directory) if self._worktree else None

    @cached_property
    def _enclosing_projects(self) -> list[WorkspaceOverview]:
        """The open projects that contain the directory or own its worktree, innermost first."""
        directories = (self.directory, self._project_directory)
        enclosing = [
            each for each in self.projects if any(path.is_relative_to(each.directory) for path in directories)
        ]
        return sorted(enclosing, key=lambda project: -len(project.directory))

    @property
    def current_project(self) -> WorkspaceOverview | None:
        return next(iter(self._enclosing_projects), None)

    def get_nearby_projects(self) -> list[WorkspaceOverview]:
        """Return the current project, or all projects if there is none and `--dir` was not given.

        If the project has no missions, its enclosing projects are included, unless `--dir` names it exactly.
        """
        if self.current_project is None:
            return [] if self.directory_was_given else self.projects
        if self.directory_was_given and self.current_project.directory == str(self.directory):
            return [self.current_project]
        for count, project in enumerate(self._enclosing_projects[:-1], 1):
            if project.active or not project.available or self._list_latest(project.id):
                return self._enclosing_projects[:count]
        return self._enclosing_projects

    def get_all_projects(self) -> list[WorkspaceOverview]:
        """Return all projects, unless `--dir` selects one."""
        return self.get_nearby_projects() if self.directory_was_given else self.projects

    def open_project(self, runtime: str | None = None) -> str:
        """Open the directory, or the project that owns its worktree, and return the project id."""
        return self.perform(
            OpenWorkspace(directory=str(self._project_directory), runtime=runtime)
        ).workspace.id

    def ensure_project(self) -> str:
        """Return the current project's id. Open the directory as a project if it is in none."""
        return self.current_project.id if self.current_project else self.open_project()

    @contextmanager
    def open_temporarily(self) -> Iterator[str]:
        """Yield the directory's project id. If it was not open before, close it afterwards."""
        with self._open_with_cleanup(None, keep=False) as project_id:
            yield project_id

    @contextmanager
    def open_for_creation(self, runtime: str | None = None) -> Iterator[str]:
        """Yield the directory's project id. If it was not open before, close it on an error."""
        with self._open_with_cleanup(runtime, keep=True) as project_id:
            yield project_id

    @contextmanager
    def _open_with_cleanup(self, runtime: str | None, *, keep: bool) -> Iterator[str]:
        was_open = any(project.directory == str(self._project_directory) for project in self.projects)
        project_id = self.open_project(runtime)
        try:
            yield project_id
        except MissionError as error:
            keep = keep and is_uncertain(error)
            raise
        except CliError, click.Abort:
            keep = False
            raise
        finally:
            if not (was_open or keep):
                # A mission may have started there meanwhile, or the daemon may have exited.
                with suppress(Conflict, Unavailable):
                    self.perform(CloseWorkspace(workspace_id=project_id))

    def list_pages(
        self, project_id: str, *, active: bool = False, match: str | None = None, outline: bool = False
    ) -> Iterator[Snapshot]:
        offset: int | None = 0
        while offset is not None:
            page = self.perform(
                ListMissions(
                    workspace_id=project_id,
                    limit=_PAGE_SIZE,
                    offset=offset,
                    active=active,
                    match=match,
                    outline=outline,
                )
            )
            yield page
            offset = page.next_offset

    def get_view(self, project_id: str, mission_id: str) -> MissionView:
        return self.perform(GetMission(workspace_id=project_id, mission_id=mission_id))

    def list_schedules(self, project_id: str, *, removed: bool = False) -> list[Schedule]:
        return self.perform(ListSchedules(workspace_id=project_id, removed=removed)).schedules

    def list_active(
        self, projects: Iterable[WorkspaceOverview], *, outline: bool = True
    ) -> Iterator[MissionMap]:
        """Yield the active missions of `projects`, including open schedule runs."""
        for project in projects:
            # Pages are ordered by update time, so a mission can appear on two. Deduplicate.
            yield from {
                m.id: m
                for page in self.list_pages(project.id, active=True, outline=outline)
                for m in page.missions
            }.values()
            yield from (run.mission for run in self.list_open_runs(project.id))

    def list_open_runs(self, project_id: str) -> list[MissionView]:
        """Return the open schedule runs, which `ListMissions` omits."""
        return self._list_runs(project_id, "", past=False)

    def find_mission(self, name: str | None, *, prefer_active: bool = False) -> MissionMap:
        """Return the mission whose id or title starts with `name`, or the default one for None."""
        if name is None:
            return self._get_default_mission()

        def find_matches(project_id: str) -> list[MissionMap]:
            if not 0 < len(name) <= _MAX_NAME_LENGTH:
                return []
            pages = self.list_pages(project_id, match=name)
            missions = [mission for page in pages for mission in page.missions]
            if missions or not name.startswith("msn_"):
                return missions
            return [run.mission for run in self._list_runs(project_id, name, past=True)]

        return self.search(
            "mission",
            name,
            find_matches,
            lambda mission: (mission.id, mission.label),
            lambda mission: prefer_active and mission.status == "active",
        )

    def search[T](
        self,
        noun: str,
        name: str,
        list_items: Callable[[str], list[T]],
        get_names: Callable[[T], tuple[str, str]],
        is_preferred: Callable[[T], bool] | None = None,
    ) -> T:
        """Search for `name` in the current project first, then in the others."""
        near = self.get_nearby_projects()
        for projects in (near, [project for project in self.get_all_projects() if project not in near]):
            found = [item for project in projects for item in list_items(project.id)]
            if filter_by_prefix(name, found, get_names):
                return select_by_name(noun, name, found, get_names, is_preferred)
        return select_by_name(noun, name, [], get_names)

    def require_user(self, action: str) -> None:
        """Raise if run from an agent's shell. This catches a model's mistake, not an attack."""
        session_id = os.environ.get("OPENCODE_SESSION_ID") or os.environ.get(AGENT_SESSION_VARIABLE)
        if not session_id:
            return
        for mission in self.list_active(self.projects):
            if self._is_member(session_id, mission):
                raise CliError(
                    f"Only a person may {action}, and this shell belongs to an agent of the mission "
                    f"“{mission.label}”. Ask the person, and wait for them.",
                    code="member-shell",
                )

    def _is_member(self, session_id: str, mission: MissionMap) -> bool:
        """Test membership by reading the conversation. Errors other than `NotFound` propagate."""
        request = ReadConversation(
            workspace_id=mission.project_id, mission_id=mission.id, session_id=session_id, limit=1
        )
        try:
            self.perform(request)
        except NotFound:
            return False
        return True

    def _get_default_mission(self) -> MissionMap:
        projects = self.get_nearby_projects()
        candidates = list(self.list_active(projects, outline=False))
        if not candidates:
            latest = [mission for project in projects for mission in self._list_latest(project.id)]
            if not latest:
                raise CliError(
                    "There is no mission here yet. Start one with `missiond run`.", code="mission-not-found"
                )
            return max(latest, key=lambda mission: mission.updated_at)
        if len(candidates) > 1:
            raise _build_ambiguity_error(
                "Several missions are active. Name one:", [(m.id, m.label) for m in candidates]
            )
        return candidates[0]

    def _list_latest(self, project_id: str) -> list[MissionMap]:
        return self.perform(ListMissions(workspace_id=project_id, limit=1)).missions

    def _list_runs(self, project_id: str, prefix: str, *, past: bool) -> list[MissionView]:
        runs = []
        for schedule in self.list_schedules(project_id):
            for run in (schedule.pending, *(schedule.history if past else ())):
                if run and run.mission_id.startswith(prefix):
                    with suppress(NotFound):  # a run is recorded before its mission is created
                        runs.append(self.get_view(project_id, run.mission_id))
        return runs


def filter_by_prefix[T](name: str, items: Iterable[T], get_names: Callable[[T], tuple[str, str]]) -> list[T]:
    prefix = name.casefold()
    return [
        item
        for item in items
        if prefix and any(each.casefold().startswith(prefix) for each in get_names(item))
    ]


def select_by_name[T](
    noun: str,
    name: str,
    items: Iterable[T],
    get_names: Callable[[T], tuple[str, str]],
    is_preferred: Callable[[T], bool] | None = None,
) -> T:
    """Return the one item whose id or title starts with `name`. An exact match takes precedence."""
    found = filter_by_prefix(name, items, get_names)
    found = [item for item in found if name.casefold() in map(str.casefold, get_names(item))] or found
    found = [item for item in found if is_preferred and is_preferred(item)] or found
    if not found:
        raise CliError(f"No {noun} has an id or a title that starts with “{name}”.", code=f"{noun}-not-found")
    if len(found) > 1:
        raise _build_ambiguity_error(
            f"“{name}” could be more than one {noun}:", [get_names(item) for item in found]
        )
    return found[0]


def _build_ambiguity_error(header: str, candidates: list[tuple[str, str]]) -> CliError:
    lines = [
        f"  {identifier}  {sanitize_line(title)}" for identifier, title in candidates[:_MAX_CANDIDATES_SHOWN]
    ]
    if len(candidates) > len(lines):
        lines.append(f"  and {len(candidates) - len(lines)} more")
    return CliError("\n".join([header, *lines]), code="ambiguous-name", status=ExitCode.USAGE)
