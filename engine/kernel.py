"""The kernel: missiond inside its caller's nursery, with no global state, signal handler or logging setup."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast

import trio
from msgspec.structs import replace

from missiond_protocol.api.base import Request
from missiond_protocol.api.missions import ControlMission
from missiond_protocol.errors import Conflict, NotFound, Unavailable
from missiond_protocol.feed import Change
from missiond_protocol.mission import Usage
from missiond_protocol.parsing import make_input_error, parse

from .api.handles import Backend
from .common.concurrency import open_background_nursery
from .common.errors import DependencyError, make_closed_error
from .common.metrics import Stats
from .common.settings import RELOADABLE_SETTINGS, Settings
from .handlers.halt_priority import HaltPriority
from .handlers.table import KERNEL_HANDLERS, PROJECT_HANDLERS
from .handlers.tools import table as tools
from .handlers.tools.paging import Pager
from .handlers.tools.parallel import ParallelCalls
from .journal.journal import Journal
from .journal.shared import PASSWORD_VARIABLE, SharedStore
from .journal.sqlite import SqliteStore
from .journal.store import Store, StoreFailure
from .rules.playbooks import BUILT_IN, Playbook
from .runtime.acp import create_built_in_agents
from .runtime.interface import LocationOwnedError, Runtime, RuntimeCallError, RuntimeNotFoundError
from .runtime.link import DEFAULT_RUNTIME
from .runtime.opencode import OpenCode
from .runtime.values import ToolSpec
from .services.notifications.webhooks import Webhooks
from .supervisors.cluster.forwarding import Peering
from .supervisors.cluster.tree import ClusterTree
from .supervisors.context import KernelContext
from .supervisors.kernel import KernelTree

JOURNAL_FILE = "journal.sqlite3"


@asynccontextmanager
async def open_kernel(
    data_dir: str | os.PathLike[str],
    *,
    runtime: Runtime | None = None,
    runtimes: Mapping[str, Runtime] | None = None,
    settings: Settings | None = None,
    playbooks: Iterable[Playbook] = (),
    journal: Store | None = None,
    clock: Callable[[], int] | None = None,
    peering: Peering | None = None,
) -> AsyncIterator[Kernel]:
    """Serve the missions stored in `data_dir` for the duration of the block.

    Without `runtime` it finds, starts or fetches OpenCode, and also has the runtimes `claude`, `codex` and
    `gemini`, which start on demand. `runtimes` are additional runtimes by name.
    `journal` replaces the SQLite file in `data_dir`, and is closed with the kernel. `clock` returns the wall
    time in epoch milliseconds. `peering` connects daemons that share a journal.
    """
    data_path = Path(os.path.abspath(data_dir))
    settings = parse(settings or Settings(), Settings)
    # A virtual clock would jump ahead while a thread writes.
    is_virtual = type(trio.lowlevel.current_clock()).__name__ == "MockClock"
    clock = clock or getattr(runtime, "clock", None) or _read_wall_clock
    with _translate_errors():
        store = journal or SqliteStore(data_path / JOURNAL_FILE, blocking=not is_virtual)
    context = KernelContext(
        data_dir=data_path,
        journal=Journal(store),
        settings=settings,
        playbooks={playbook.id: playbook for playbook in (*BUILT_IN, *playbooks)},
        clock=clock,
        webhooks=Webhooks(clock),
        secret_variables=frozenset([PASSWORD_VARIABLE] if isinstance(store, SharedStore) else []),
    )
    kernel = Kernel()
    environment = {name: value for name, value in os.environ.items() if name not in context.secret_variables}
    all_runtimes = {
        DEFAULT_RUNTIME: runtime or OpenCode(secret_variables=context.secret_variables),
        **({} if runtime else create_built_in_agents(data_path, environment)),
        **(runtimes or {}),
    }
    async with AsyncExitStack() as stack:
        stack.push_async_callback(context.journal.aclose)
        stack.callback(context.feed.close, make_closed_error())
        for each in all_runtimes.values():
            await stack.enter_async_context(each.attach(kernel))
        nursery = await stack.enter_async_context(open_background_nursery())
        tree = (
            ClusterTree(
                nursery, context, all_runtimes, store.leases, peering or Peering(private_runtime=not runtime)
            )
            if isinstance(store, SharedStore)
            else KernelTree(nursery, context, all_runtimes)
        )
        with _translate_errors():
            await tree.start()
        kernel._tree = tree
        stack.callback(setattr, kernel, "_tree", None)
        yield kernel


class Kernel(Backend):
    def __init__(self) -> None:
        self._tree: KernelTree | None = None
        self._pager = Pager()
        self._parallel_calls = ParallelCalls()
        self._halt_priority = HaltPriority()

    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        with _translate_errors():
            return await self._get_tree().route(request, self.perform_here)

    async def perform_here[Reply](self, request: Request[Reply]) -> Reply:
        """Like `perform`, but never forward the request to another daemon."""
        tree, request_type = self._get_tree(), type(request)
        request = parse(request, request_type)
        is_halt = isinstance(request, ControlMission) and request.action != "start"
        with _translate_errors(), self._halt_priority.prioritize_halt() if is_halt else nullcontext():
            if request_type in KERNEL_HANDLERS:
                return cast(Reply, await KERNEL_HANDLERS[request_type](tree, request))
            if request_type not in PROJECT_HANDLERS:
                raise make_input_error(f"A kernel does not perform {request_type.__name__}.")
            project = await tree.get_project(cast(Any, request).workspace_id)
            return cast(Reply, await PROJECT_HANDLERS[request_type](project, request))

    async def call_tool(
        self, session_id: str, tool: str, arguments: Mapping[str, Any], *, location: str | None = None
    ) -> dict[str, Any]:
        """Call a tool on behalf of a session. A runtime passes `location`, and gets long results in pages."""
        try:
            return await self._halt_priority.run_tool_call(
                partial(self._call_tool, session_id, tool, arguments, location)
            )
        except DependencyError:
            with _translate_errors():  # Entered only on failure, to keep it off the hot path.
                raise

    @property
    def tool_specs(self) -> Sequence[ToolSpec]:
        return tools.get_tool_specs()

    @asynccontextmanager
    async def changes(self, mission_id: str | None = None) -> AsyncIterator[AsyncIterator[Change]]:
        with self._get_tree().context.feed.subscribe(mission_id) as subscription:
            yield subscription

    def update_settings(self, settings: Settings) -> None:
        """Apply all settings except `restart` and `lease_s`. An existing mission keeps its own budget."""
        tree, settings = self._get_tree(), parse(settings, Settings)
        changes = {name: getattr(settings, name) for name in RELOADABLE_SETTINGS}
        tree.context.settings = replace(tree.context.settings, **changes)
        for project in tree.projects.values():
            for mission in project.missions.open.values():
                mission.state.limits = settings.limits
                project.stalls.schedule_check(mission)

    def stats(self) -> Stats:
        tree = self._get_tree()
        context, projects = tree.context, tree.projects.values()
        supervisors = {
            tree.supervisor,
            tree.project_supervisor,
            *(project.supervisor for project in projects),
        }
        states = [mission.state for project in projects for mission in project.missions.open.values()]
        unsent_times = [
            report.created_at
            for state in states
            if state.accepts_work
            for report in state.unnotified_reports.values()
        ]
        indexes = {name: runtime.link.index for name, runtime in tree.runtimes.items()}
        return Stats(
            projects=len(projects),
            open_missions=len(states),
            running_missions=sum(state.running for state in states),
            indexed_sessions=sum(len(index.members) for index in indexes.values()),
            runtimes={name: index.unavailable_reason is None for name, index in indexes.items()},
            mailbox_depth=sum(
                project.missions.backlog_size + project.roots.backlog_size for project in projects
            ),
            restarts=sum(supervisor.restart_count for supervisor in supervisors),
            failing={name: error for supervisor in supervisors for name, error in supervisor.failing.items()},
            outbox_pending=len(unsent_times),
            outbox_age_s=max(0, context.clock() - min(unsent_times)) / 1_000 if unsent_times else 0.0,
            usage=sum((project.archiver.get_total_usage() for project in projects), Usage()),
            commit_latency=context.journal.commit_latency,
            halt_latency=context.halt_latency,
        )

    async def _call_tool(
        self, session_id: str, tool: str, arguments: Mapping[str, Any], location: str | None
    ) -> dict[str, Any]:
        call = partial(tools.call_tool, self._get_tree(), session_id, tool, arguments, location)
        if location is None:
            return await call()
        page = arguments.get("page") if tool == "inspect" else None
        if isinstance(page, int) and page > 1:
            return self._pager.get_page(session_id, page)
        return self._pager.get_first_page(session_id, await self._parallel_calls.run(session_id, call))

    def _get_tree(self) -> KernelTree:
        if self._tree is None:
            raise make_closed_error()
        return self._tree


def _read_wall_clock() -> int:
    return time.time_ns() // 1_000_000


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Translate runtime and store errors into public errors with a wire code."""
    try:
        yield
    except LocationOwnedError as error:
        raise Conflict("location-owned", str(error)) from None
    except RuntimeNotFoundError as error:
        raise NotFound("session-not-found", str(error)) from None
    except RuntimeCallError as error:
        raise Unavailable("runtime-unavailable", str(error)) from None
    except StoreFailure as error:
        raise Unavailable("journal-unavailable", str(error)) from None
