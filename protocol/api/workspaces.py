"""Requests about projects, and about the kernel as a whole."""

from typing import Annotated

from msgspec import Meta

from ..base import Directory, Name, Record
from ..depth import SubagentDepth
from ..mission import Usage
from ..selection import Catalog
from .base import Request, WorkspaceRequest


class WorkspaceInfo(Record):
    id: str
    directory: str
    runtime: str | None = None


class WorkspaceOverview(WorkspaceInfo):
    available: bool = True
    reason: str | None = None
    """Why it is not available, or what keeps failing."""
    active: int = 0
    running: int = 0
    needs_you: int = 0
    usage: Usage = Usage()
    """The total of all its missions, finished ones included."""


class WorkspaceList(Record):
    workspaces: list[WorkspaceOverview]


class WorkspaceReply(Record):
    workspace: WorkspaceInfo


class Closed(Record):
    closed: bool = True


class RoleInfo(Record):
    key: str
    job: str


class PlaybookInfo(Record):
    id: str
    name: str
    description: str
    roles: list[RoleInfo]


class PlaybookList(Record):
    playbooks: list[PlaybookInfo]


class BackupReply(Record):
    path: str


class ListWorkspaces(Request[WorkspaceList]):
    """List the open projects."""

    route = "GET /api/workspaces"


class OpenWorkspace(Request[WorkspaceReply]):
    """Open a directory as a project. The same directory gives the same one."""

    route = "POST /api/workspaces"
    directory: Directory
    runtime: Name | None = None


class CloseWorkspace(WorkspaceRequest[Closed]):
    """Close a project that has no active work. Its journal is kept."""

    route = "DELETE "


class GetCatalog(WorkspaceRequest[Catalog]):
    """List the agents and models on offer."""

    route = "GET /catalog"
    runtime: Name | None = None


class RuntimeInfo(Record):
    name: str
    installed: bool
    """False if the first use has to fetch it."""
    capabilities: list[str]


class RuntimeList(Record):
    runtimes: list[RuntimeInfo]


class ListRuntimes(Request[RuntimeList]):
    """List the runtimes that a project or a profile can name. It starts none of them."""

    route = "GET /api/runtimes"


class GetSubagentDepth(WorkspaceRequest[SubagentDepth]):
    """Read how deeply subagents may nest."""

    route = "GET /subagent-depth"
    location: Directory | None = None


class SetSubagentDepth(WorkspaceRequest[SubagentDepth]):
    """Set how deeply subagents may nest, for every conversation at the location. No depth means inherit."""

    route = "PUT /subagent-depth"
    location: Directory | None = None
    depth: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    expectation: Annotated[str, Meta(max_length=240)]


class ListPlaybooks(Request[PlaybookList]):
    """List the playbooks and their roles."""

    route = "GET /api/playbooks"


class Backup(Request[BackupReply]):
    """Copy the journal, while it is in use, to a new file on the daemon's machine."""

    route = "POST /api/backup"
    path: Directory
