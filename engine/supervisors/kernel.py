"""The root of the supervision tree: the journal writer, each runtime, and each open project."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Protocol

import trio

from missiond_protocol import ids
from missiond_protocol.api.base import Request
from missiond_protocol.api.workspaces import WorkspaceInfo
from missiond_protocol.errors import Conflict, NotFound, Unavailable
from missiond_protocol.feed import Change

from ..common.concurrency import Signal
from ..common.errors import EXPECTED_ERRORS
from ..common.supervision import Backoff, ChildSpec
from ..journal.table import Table
from ..runtime.interface import Runtime
from ..runtime.link import DEFAULT_RUNTIME, RuntimeLink, resolve_runtime_name
from ..runtime.locations import resolve_directory
from .context import KernelContext
from .project import Project, serve_project
from .runtime import RuntimeTree
from .supervisor import NurserySupervisor

_log = logging.getLogger(__name__)

WORKSPACES = Table("workspace", WorkspaceInfo)

_JOURNAL_WRITER = ChildSpec("journal writer", restart="permanent")
_PROJECT = ChildSpec("project", backoff=Backoff(initial_delay_s=1))


class Perform(Protocol):
    def __call__[Reply](self, request: Request[Reply], /) -> Awaitable[Reply]: ...


def make_no_workspace_error(workspace_id: str) -> NotFound:
    return NotFound("workspace-not-found", f"There is no open workspace {workspace_id}.")


class _Slot:
    """An open workspace. Its project is loading while both `project` and `error_message` are None."""

    def __init__(self, info: WorkspaceInfo) -> None:
        self.info = info
        self.project: Project | None = None
        self.error_message: str | None = None
        self.changed = Signal()

    async def wait_until_loaded(self) -> None:
        await self.changed.wait_until(lambda: self.project or self.error_message)

    def set_unavailable(self, error_message: str) -> None:
        self.project, self.error_message = None, error_message
        self.changed.notify()


class KernelTree:
    def __init__(
        self, nursery: trio.Nursery, context: KernelContext, runtimes: Mapping[str, Runtime]
    ) -> None:
        self.context = context
        self.supervisor = NurserySupervisor(nursery, context.get_restart_policy)
        self.project_supervisor = self.supervisor
        self.projects: dict[str, Project] = {}
        """The projects that are being served, by id."""
        self.runtimes = {
            name: RuntimeTree(name, runtime, context, self.projects, self.supervisor)
            for name, runtime in runtimes.items()
        }
        self._owns_projects: Callable[[], bool] = lambda: True
        self._slots: dict[str, _Slot] = {}
        self._workspaces_lock = trio.Lock()

    async def start(self) -> None:
        self.supervisor.start(_JOURNAL_WRITER, self.context.journal.run)
        await self._restore_workspaces()
        # An observer that started earlier would look up every active session in the journal.
        await self.wait_until_loaded()
        for runtime in self.runtimes.values():
            runtime.start()

    def list_workspaces(self) -> list[WorkspaceInfo]:
        return sorted((slot.info for slot in self._slots.values()), key=lambda info: info.directory)

    async def wait_until_loaded(self) -> None:
        """Wait until each open project is either served or has failed to load."""
        for slot in list(self._slots.values()):
            await slot.wait_until_loaded()

    async def route[Reply](self, request: Request[Reply], perform_locally: Perform) -> Reply:
        return await perform_locally(request)

    async def get_project(self, workspace_id: str) -> Project:
        slot = self._slots.get(workspace_id)
        if slot is None:
            raise make_no_workspace_error(workspace_id)
        await slot.wait_until_loaded()
        if slot.project is None:
            raise Unavailable(
                "project-unavailable", f"{slot.info.directory} cannot be served: {slot.error_message}"
            )
        return slot.project

    def get_runtime(self, name: str | None) -> RuntimeTree:
        return self.runtimes[resolve_runtime_name(name or DEFAULT_RUNTIME, self.runtimes)]

    async def open_workspace(self, directory: str, runtime: str | None) -> WorkspaceInfo:
        runtime = None if self.get_runtime(runtime).link.name == DEFAULT_RUNTIME else runtime
        is_local = self.get_runtime(runtime).link.runtime.is_local
        directory = resolve_directory(directory) if is_local else directory.rstrip("/") or "/"
        info = WorkspaceInfo(id=ids.derive_project_id(directory), directory=directory, runtime=runtime)
        if info.id not in self._slots:
            async with self._workspaces_lock:
                if info.id not in self._slots:
                    await self._register(info)
                    self.context.feed.publish(Change(topic="workspace", workspace_id=info.id))
        stored = (await self.get_project(info.id)).info
        if runtime and stored.runtime != runtime:
            message = (
                f"{directory} is open on the {stored.runtime or DEFAULT_RUNTIME} runtime. Close it first."
            )
            raise Conflict("workspace-conflict", message)
        return stored

    async def close_workspace(self, workspace_id: str) -> None:
        async with self._workspaces_lock:
            await self._unregister(workspace_id)

    async def _restore_workspaces(self) -> None:
        for _, info in await self.context.journal.scan(WORKSPACES):
            self._start_project(info)

    async def _register(self, info: WorkspaceInfo) -> None:
        await self.context.journal.commit(info.id, [WORKSPACES.put(info.id, info)])
        self._start_project(info)

    async def _unregister(self, workspace_id: str) -> None:
        await self.context.journal.commit(workspace_id, [WORKSPACES.remove(workspace_id)])
        if slot := self._slots.pop(workspace_id, None):
            task = self.project_supervisor.find(_PROJECT, workspace_id)
            self.project_supervisor.cancel(_PROJECT, workspace_id)
            slot.set_unavailable("It is closed.")
            if task:
                await task.wait()
        self.context.feed.publish(Change(topic="workspace", workspace_id=workspace_id))

    def _start_project(self, info: WorkspaceInfo) -> None:
        slot = self._slots[info.id] = _Slot(info)
        self.project_supervisor.start(_PROJECT, partial(self._run_project, slot), info.id)

    def _on_project_loaded(self, project: Project) -> None:
        """Called before any task of the project has run."""

    async def _run_project(self, slot: _Slot) -> None:
        info, error_message = slot.info, "It is closed."
        try:
            links: dict[str | None, RuntimeLink] = {
                name: runtime.link for name, runtime in self.runtimes.items()
            }
            default_link = self.get_runtime(info.runtime).link
            async with serve_project(
                info, self.context, {**links, None: default_link}, self._owns_projects
            ) as project:
                try:
                    slot.project = self.projects[info.id] = project
                    for runtime in self.runtimes.values():
                        runtime.add_project(project)
                    self._on_project_loaded(project)
                    slot.changed.notify()
                    await trio.sleep_forever()
                finally:
                    del self.projects[info.id]
                    for runtime in self.runtimes.values():
                        runtime.remove_project(project)
        except Exception as error:
            error_message = str(error) if isinstance(error, EXPECTED_ERRORS) else "It crashed. See the log."
            _log.error("Cannot serve %s: %s", info.directory, error_message)
            raise
        finally:
            slot.set_unavailable(error_message)
