"""Finding and ending work that no active mission accounts for: jobs of ended missions, and orphaned sessions."""

import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from uuid import uuid4

import trio
from msgspec.structs import replace

from missiond_protocol.activity import Leftover
from missiond_protocol.api.leftovers import StopLeftovers, StopOrphans, StoppedLeftover, StoppedLeftovers
from missiond_protocol.control import Descendants

from ..actors.mission import MissionActor
from ..common.concurrency import for_each
from ..common.errors import EXPECTED_ERRORS
from ..common.processes import MarkedProcess
from ..journal.mission_tables import list_memberships
from ..rules.controls import RequestControl
from ..runtime.halt.procedure import run_halt
from ..runtime.halt.processes import ProcessTerminator
from ..runtime.halt.scope import HaltScope
from ..runtime.index.session_tree import ignore_event
from ..runtime.interface import Runtime, RuntimeCallError, RuntimeNotFoundError
from ..runtime.link import RuntimeLink
from ..runtime.timeout import call_with_timeout
from ..runtime.values import Session, Shell
from ..services.control import last_turn
from ..services.observation import Observation
from ..services.sessions.lookup import derive_owner
from ..supervisors.kernel import KernelTree
from ..supervisors.project import Project
from .activity import observe

_DISPLAY_TIMEOUT_S = 2
_READ_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.05
_DISPLAY_LIMIT = 64
_COMMAND_LENGTH_LIMIT = 200


class _Ownership:
    """Decides which jobs in an ended mission's sessions are that mission's."""

    def __init__(self, observation: Observation, rejoined_at: dict[str, float], link: RuntimeLink) -> None:
        mission = observation.mission
        self.link = link
        self._intervals: dict[str, tuple[float, float]] = {}
        """By session: from joining until a user or a later mission took the session over."""
        for root_id, members in observation.members.items():
            for member in members.values():
                end = self._intervals[member.parent.id][1] if member.parent else rejoined_at[root_id]
                end = min(end, member.get_first_user_input_time(mission.halted_at or 0) or math.inf)
                self._intervals[member.id] = mission.get_join_time(root_id), end
        self.is_exclusive = all(end == math.inf for _, end in self._intervals.values())

    def select_shells(self, shells: Iterable[Shell]) -> list[Shell]:
        return [shell for shell in shells if self._includes(shell.session_id, shell.started_at)]

    def select_processes(self, processes: Iterable[MarkedProcess] | None) -> list[MarkedProcess]:
        return [each for each in processes or () if self._includes(each.marker, each.root_started_at)]

    def _includes(self, session_id: str | None, started_at: int) -> bool:
        start, end = self._intervals.get(session_id or "", (0, 0))
        return start <= self.link.index.to_local_time(started_at) < end


async def _read_ownership(project: Project, observation: Observation, link: RuntimeLink) -> _Ownership:
    mission = observation.mission
    rejoined_at = dict.fromkeys(observation.members, math.inf)
    for root_id in observation.members:
        for membership in await list_memberships(project.context.journal, root_id):
            if membership.mission_id == mission.id:
                break
            later = await project.missions.get(membership.mission_id)
            actor = later.state.actors.get(root_id)
            rejoined_at[root_id] = actor.joined_at if actor else mission.halted_at or 0
    return _Ownership(observation, rejoined_at, link)


async def list_leftovers(project: Project, observation: Observation) -> list[Leftover]:
    """List the shells and detached process trees of an ended mission. Empty while its families are not synced."""
    if observation.state.active or not observation.is_synced:
        return []
    links = _list_links(observation.mission)
    return [job for link in links for job in await _list_jobs(project, observation, link)][:_DISPLAY_LIMIT]


def _list_links(mission: MissionActor) -> list[RuntimeLink]:
    return list(dict.fromkeys(map(mission.get_link, mission.state.actors)))


async def _list_jobs(project: Project, observation: Observation, link: RuntimeLink) -> list[Leftover]:
    index, runtime, processes = link.index, link.runtime, None
    with suppress(RuntimeCallError):
        processes = await call_with_timeout(runtime.list_processes, _DISPLAY_TIMEOUT_S)
    if not processes and not index.shells:
        return []
    ownership = await _read_ownership(project, observation, link)
    shells = ownership.select_shells(index.shells.values())
    with suppress(RuntimeCallError):  # A shell's start event has no pid.
        shells = await call_with_timeout(partial(_refresh_shells, runtime, shells), _DISPLAY_TIMEOUT_S)
    shell_pids = {shell.pid for shell in shells}
    jobs = [(shell.session_id or "", shell.pid, shell.command, shell.started_at) for shell in shells]
    jobs += [
        (process.marker, process.pid, process.command, process.root_started_at)
        for process in ownership.select_processes(processes)
        if process.pid == process.root_pid and process.pid not in shell_pids
    ]
    return [
        Leftover(session_id=owner, pid=pid, command=command[:_COMMAND_LENGTH_LIMIT], started_at=started_at)
        for owner, pid, command, started_at in jobs
    ]


async def _refresh_shells(runtime: Runtime, shells: list[Shell]) -> list[Shell]:
    """Read `shells` again, and return those that still run."""
    shell_ids, running = {shell.id for shell in shells}, []
    for directory in sorted({shell.directory for shell in shells}):
        with suppress(RuntimeNotFoundError):
            running += [shell for shell in await runtime.list_shells(directory) if shell.id in shell_ids]
    return running


async def stop_leftovers(project: Project, request: StopLeftovers) -> StoppedLeftovers:
    mission_ids = {
        mission.id for mission in project.missions.open.values() if last_turn.get_active_ids(mission)
    }
    mission_ids.update(project.check_runner.list_mission_ids())
    for link in project.list_reachable_links():
        # A runtime other than the project's may be down without any of its missions being affected.
        with suppress(*(() if link is project.link else (RuntimeCallError,))):
            for root in await _find_running_roots(link, [project.directory]):
                memberships = await list_memberships(project.context.journal, root.id)
                mission_ids.update(each.mission_id for each in memberships if each.project_id == project.id)
    stopped: list[StoppedLeftover] = []

    async def stop_mission(mission_id: str) -> None:
        mission = await project.missions.get(mission_id)
        if mission.state.exists and not mission.state.active:
            subject = StoppedLeftover(mission_id=mission_id, label=mission.state.label)
            stopped.extend(await _summarize_stop(subject, partial(_stop_ended_mission, project, mission)))

    await for_each(sorted(mission_ids.difference(request.skip_mission_ids)), stop_mission, max_concurrency=64)
    return StoppedLeftovers(stopped=stopped)


async def _stop_ended_mission(project: Project, mission: MissionActor) -> list[Descendants]:
    """Return no summary if the mission has left nothing running."""
    observation = await observe(project, mission, timeout_s=_READ_TIMEOUT_S)
    if not observation.is_synced:
        raise RuntimeCallError(f"Its sessions could not be read within {_READ_TIMEOUT_S} s.")
    owned_jobs: list[tuple[_Ownership, list[Shell]]] = []
    for link in _list_links(mission):
        ownership = await _read_ownership(project, observation, link)
        shells = ownership.select_shells(link.index.shells.values())
        if shells or ownership.select_processes(await call_with_timeout(link.runtime.list_processes)):
            owned_jobs.append((ownership, shells))
    is_working = last_turn.get_active_ids(mission) or project.check_runner.has_job(mission)
    if not is_working and not (owned_jobs and owned_jobs[0][0].is_exclusive):
        return [await _end_jobs(project, ownership, shells) for ownership, shells in owned_jobs]
    await project.controls.execute(mission, RequestControl("stop", f"leftovers:{uuid4().hex}"))
    assert mission.state.control
    return [receipt.descendants or Descendants(complete=True) for receipt in mission.state.control.receipts]


async def _end_jobs(project: Project, ownership: _Ownership, shells: list[Shell]) -> Descendants:
    """End the jobs without an interrupt, because a user or a later mission now uses the sessions."""
    runtime, terminator, is_complete = (
        ownership.link.runtime,
        ProcessTerminator(ownership.link.runtime),
        False,
    )
    processes = None
    with trio.move_on_after(project.context.settings.halt.passes_s):
        await for_each(shells, runtime.end_shell)
        while not is_complete:
            processes = await runtime.list_processes()
            owned = ownership.select_processes(processes)
            terminator.signal_processes(owned)
            is_complete = not owned and not await _refresh_shells(runtime, shells)
            await trio.sleep(0 if is_complete else _POLL_INTERVAL_S)
    return Descendants(
        shells=len(shells),
        processes=len(terminator.signalled_pids),
        complete=is_complete and processes is not None,
    )


async def stop_orphans(tree: KernelTree, request: StopOrphans) -> StoppedLeftovers:
    context = tree.context
    stopped: list[StoppedLeftover] = []
    errors: list[str] = []

    async def stop_root(link: RuntimeLink, root: Session) -> None:
        marker = root.marker
        if not marker or marker.owner != derive_owner(context.journal_id, root.id):
            return
        if request.project_id not in (None, marker.project_id) or await list_memberships(
            context.journal, root.id
        ):
            return

        async def halt_root() -> list[Descendants]:
            scope = HaltScope(mission_id=marker.mission_id, cancels_inputs=True, ends_shells=True)
            budgets = context.settings.halt
            deadline = trio.current_time() + budgets.bridge_s
            with link.index.follow_temporarily(root.id, root.directory, ignore_event, read=False) as family:
                return [
                    (
                        await run_halt(link.runtime, link.index, family.root, scope, budgets, deadline)
                    ).descendants
                ]

        subject = StoppedLeftover(mission_id=marker.mission_id, label=root.title)
        stopped.extend(await _summarize_stop(subject, halt_root))

    async def stop_on_link(link: RuntimeLink) -> None:
        try:
            roots = await _find_running_roots(link, [])
        except RuntimeCallError as error:
            errors.append(str(error))
        else:
            await for_each(roots, partial(stop_root, link), max_concurrency=64)

    await for_each(
        (runtime.link for runtime in tree.runtimes.values() if runtime.link.runtime.is_installed),
        stop_on_link,
    )
    return StoppedLeftovers(stopped=stopped, errors=errors)


async def _find_running_roots(link: RuntimeLink, directories: list[str]) -> list[Session]:
    """Find the roots of the families that have an active session, a shell or a process."""
    runtime, index, discovery, roots = link.runtime, link.index, link.discovery, {}
    session_ids = await call_with_timeout(runtime.list_active_sessions)
    processes = await call_with_timeout(runtime.list_processes)
    # Reading a location loads it in the runtime, so this is only the fallback for invisible processes.
    for directory in directories if processes is None else ():
        await discovery.read_location(directory)
    session_ids |= {process.marker for process in processes or ()}
    session_ids |= {shell.session_id for shell in index.shells.values() if shell.session_id}

    async def resolve_root(session_id: str) -> None:
        if root := await discovery.find_root(session_id):
            roots[root.id] = root

    await for_each(sorted(session_ids), resolve_root)
    return list(roots.values())


async def _summarize_stop(
    subject: StoppedLeftover, stop: Callable[[], Awaitable[list[Descendants]]]
) -> list[StoppedLeftover]:
    """A failure becomes part of the result, so that it does not cancel the other stops."""
    try:
        summaries = await stop()
    except EXPECTED_ERRORS as error:
        return [replace(subject, error=str(error))]
    result = replace(
        subject,
        shells=sum(summary.shells for summary in summaries),
        processes=sum(summary.processes for summary in summaries),
        complete=all(summary.complete for summary in summaries),
    )
    return [result] if summaries else []
