"""Requests about projects, and about the kernel as a whole."""

from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from missiond_protocol.api import workspaces as api
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import Conflict, InvalidInput, MissionError
from missiond_protocol.runtimes import OPENCODE
from missiond_protocol.selection import Catalog

from ..journal.store import BadDestination
from ..runtime.link import DEFAULT_RUNTIME, get_named_link
from ..runtime.timeout import call_with_timeout
from ..services.runtime_selection import START_TIMEOUT_S
from ..supervisors.kernel import KernelTree
from ..supervisors.project import Project
from .inbox import list_entries


def get_unavailable_reason(project: Project) -> str | None:
    if project.link.runtime.is_local and not Path(project.directory).is_dir():
        return f"The project's directory {project.directory} no longer exists."
    return project.link.index.unavailable_reason if project.link.runtime.is_installed else None


def _build_overview(project: Project) -> api.WorkspaceOverview:
    missions, reason = project.missions.open.values(), get_unavailable_reason(project)
    failure = next((f"The {name} keeps crashing. See the log." for name in project.supervisor.failing), None)
    return api.WorkspaceOverview(
        **asdict(project.info),
        available=reason is None,
        reason=reason or failure,
        active=sum(mission.state.active for mission in missions),
        running=sum(mission.state.running for mission in missions),
        needs_you=len(list_entries(project)),
        usage=project.archiver.get_total_usage(),
    )


async def list_workspaces(tree: KernelTree, request: api.ListWorkspaces) -> api.WorkspaceList:
    overviews = []
    for info in tree.list_workspaces():
        try:
            overviews.append(_build_overview(await tree.get_project(info.id)))
        except MissionError as error:
            overviews.append(api.WorkspaceOverview(**asdict(info), available=False, reason=error.message))
    return api.WorkspaceList(workspaces=overviews)


async def open_workspace(tree: KernelTree, request: api.OpenWorkspace) -> api.WorkspaceReply:
    if not request.directory.startswith(("/", "~")):
        raise InvalidInput(
            "invalid-directory", "directory must be absolute: it is resolved on the daemon's machine."
        )
    info = await tree.open_workspace(request.directory, request.runtime)
    # With the tools registered, a conversation in that directory can start a mission by itself.
    tree.get_runtime(info.runtime).start_tool_offer(info.directory)
    return api.WorkspaceReply(workspace=info)


async def close_workspace(tree: KernelTree, request: api.CloseWorkspace) -> api.Closed:
    # A workspace that is open but cannot be served has no work to check, and must still be closable.
    unserved_ids = {info.id for info in tree.list_workspaces()} - tree.projects.keys()
    if request.workspace_id not in unserved_ids:
        project = await tree.get_project(request.workspace_id)
        if any(service.is_busy() for service in project.services):
            raise Conflict(
                "workspace-busy", "This project has active missions or schedules. Stop them first."
            )
    await tree.close_workspace(request.workspace_id)
    return api.Closed()


async def list_playbooks(tree: KernelTree, request: api.ListPlaybooks) -> api.PlaybookList:
    return api.PlaybookList(
        playbooks=[
            api.PlaybookInfo(
                id=playbook.id,
                name=playbook.name,
                description=playbook.description,
                roles=[api.RoleInfo(key=role.key, job=role.job) for role in playbook.roles],
            )
            for playbook in tree.context.playbooks.values()
        ]
    )


async def create_backup(tree: KernelTree, request: api.Backup) -> api.BackupReply:
    if not Path(request.path).is_absolute():
        raise InvalidInput("invalid-input", "path must be absolute: it is resolved on the daemon's machine.")
    try:
        await tree.context.journal.backup(request.path)
    except BadDestination as error:
        raise InvalidInput("invalid-input", str(error)) from None
    return api.BackupReply(path=request.path)


async def get_catalog(project: Project, request: api.GetCatalog) -> Catalog:
    link = get_named_link(project.links, request.runtime)
    await call_with_timeout(link.runtime.install, START_TIMEOUT_S)
    return await link.get_catalog(project.directory)


async def list_runtimes(tree: KernelTree, request: api.ListRuntimes) -> api.RuntimeList:
    runtimes = {name: each.link.runtime for name, each in tree.runtimes.items()}
    return api.RuntimeList(
        runtimes=[
            api.RuntimeInfo(
                name=OPENCODE if name == DEFAULT_RUNTIME and OPENCODE not in runtimes else name,
                installed=runtime.is_installed,
                capabilities=sorted(runtime.capabilities),
            )
            for name, runtime in runtimes.items()
        ]
    )


async def get_subagent_depth(project: Project, request: api.GetSubagentDepth) -> SubagentDepth:
    return await call_with_timeout(
        partial(project.link.runtime.read_subagent_depth, project.locations.resolve(request.location))
    )


async def set_subagent_depth(project: Project, request: api.SetSubagentDepth) -> SubagentDepth:
    location, runtime = project.locations.resolve(request.location), project.link.runtime
    with project.locations.use_directory(location):
        depth = await call_with_timeout(
            partial(runtime.set_subagent_depth, location, request.depth, request.expectation)
        )
    if location == project.directory:
        await project.worktrees.update_config_copies()
    return depth
