"""A Pause behind a gate: the family's turns stay open, and only what cannot be suspended is interrupted."""

import signal
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

import trio

from missiond_protocol.control import MAX_RECEIPT_ENTRIES, Descendants

from ...common.concurrency import for_each
from ...common.processes import MarkedProcess
from ..gate import Gate, RunningCalls
from ..index.discovery import Discovery
from ..index.session_index import SessionIndex
from ..index.session_tree import Family, Member
from ..interface import Runtime, RuntimeCallError
from ..timeout import call_with_timeout
from .procedure import HaltResult
from .scope import HaltScope

CALL_TIMEOUT_S = 5
_COMPLETION_GRACE_S = 2
"""How long a call that cannot be suspended may take to complete before its session is interrupted."""
_MAX_POLL_INTERVAL_S = 0.1


def close_gate(gate: Gate, family: Family, scope: HaltScope) -> None:
    """Cut the model streams of the sessions in `scope`."""
    gate.close(
        family.root.id, family.members.keys() - scope.select_members(family.root).keys(), scope.pause_id
    )


async def resume_processes(
    runtime: Runtime, index: SessionIndex, family: Family, owner_ids: Collection[str] | None = None
) -> None:
    """Send SIGCONT to the processes of `owner_ids`, by default to those of the whole family."""
    processes = await call_with_timeout(runtime.list_processes) or []
    if owner_ids is None:
        await _resolve_sessions(Discovery(runtime, index), index, {process.marker for process in processes})
        owner_ids = family.members.keys() | family.stopped_owner_ids
    for process in reversed(processes):
        if process.marker in owner_ids:
            runtime.signal_process(process, signal.SIGCONT)
    family.stopped_owner_ids = family.stopped_owner_ids.difference(owner_ids)


async def _resolve_sessions(discovery: Discovery, index: SessionIndex, session_ids: set[str]) -> None:
    await discovery.resolve_sessions(
        {each for each in session_ids if index.untracked_sessions.get(each, True)}
    )


class Suspension:
    """The caller has closed the gate, and admits no call of a session in `scope`."""

    def __init__(
        self, runtime: Runtime, gate: Gate, index: SessionIndex, family: Family, scope: HaltScope
    ) -> None:
        self._runtime = runtime
        self._gate = gate
        self._index = index
        self._family = family
        self._scope = scope
        self._discovery = Discovery(runtime, index, self._read)
        self._interrupted_ids: dict[str, None] = {}
        self._is_stopped_by_pid: dict[int, bool] = {}

    async def run(self) -> HaltResult:
        """Return once nothing runs. Raises `RuntimeCallError` if that cannot be verified through the gate."""
        root = self._family.root
        if not self._family.exists:
            self._index.upsert_session(await self._read(partial(self._runtime.get_session, root.id)))
        interrupt_at, interval_s = trio.current_time() + _COMPLETION_GRACE_S, 0.002
        while True:
            # In this order, a session that the gate holds cannot start a command that the scan misses.
            calls = await self._read(partial(self._gate.inspect, root.id))
            idle_ids = self._find_idle_ids(calls)
            active_ids, processes = await self._read_activity()
            members = self._scope.select_members(root)
            processes = [
                each for each in processes if each.marker in members and self._scope.owns_process(each)
            ]
            has_new_processes = self._stop_processes(processes)
            active = [member for member in members.values() if member.id in active_ids]
            busy = [member for member in active if member.id not in idle_ids]
            if not busy and not has_new_processes:
                return self._build_result(members, active, processes)
            if busy and trio.current_time() >= interrupt_at:
                await for_each(reversed(busy), self._interrupt)
            if busy:
                await trio.sleep(interval_s)
                interval_s = min(2 * interval_s, _MAX_POLL_INTERVAL_S)

    def _find_idle_ids(self, calls: Mapping[str, RunningCalls]) -> set[str]:
        """Return the sessions whose every call has started its command or waits for a permission."""
        unstarted = {session_id: each.shell_count for session_id, each in calls.items()}
        for shell in self._index.shells.values():
            if shell.foreground and unstarted.get(shell.session_id or ""):
                unstarted[shell.session_id or ""] -= 1
        for question in self._index.questions.values():
            if question.kind == "permission" and question.session_id in unstarted:
                unstarted[question.session_id] -= 1
        return {
            session_id for session_id, each in calls.items() if unstarted[session_id] + each.other_count <= 0
        }

    async def _read_activity(self) -> tuple[set[str], list[MarkedProcess]]:
        active_ids: set[str] = set()
        processes: list[MarkedProcess] = []

        async def read_active_ids() -> None:
            active_ids.update(await self._runtime.list_active_sessions())

        async def read_processes() -> None:
            if (found := await self._runtime.list_processes()) is None:
                raise RuntimeCallError("The runtime's processes cannot be inspected.")
            processes.extend(found)

        await for_each([read_active_ids, read_processes], self._read)
        working_ids = active_ids | {process.marker for process in processes}
        await _resolve_sessions(self._discovery, self._index, working_ids)
        if self._scope.needs_history:
            working = [member for member in self._family.members.values() if member.id in working_ids]
            await self._discovery.load_history(
                {ancestor: None for member in working for ancestor in member.iter_self_and_ancestors()}
            )
        return active_ids, processes

    def _stop_processes(self, processes: list[MarkedProcess]) -> bool:
        """Return whether any was new. It may have forked since the scan, so another scan is required."""
        new_processes = [process for process in processes if process.pid not in self._is_stopped_by_pid]
        for process in new_processes:
            self._family.stopped_owner_ids.add(process.marker)
            self._is_stopped_by_pid[process.pid] = self._runtime.signal_process(process, signal.SIGSTOP)
        return bool(new_processes)

    async def _interrupt(self, member: Member) -> None:
        with suppress(RuntimeCallError):
            if await self._read(partial(self._runtime.interrupt, member.id)):
                self._interrupted_ids[member.id] = None

    def _build_result(
        self, members: Mapping[str, Member], active: list[Member], processes: list[MarkedProcess]
    ) -> HaltResult:
        root_id = self._family.root.id
        self._family.suspended_ids.update(member.id for member in active)
        running = [process for process in processes if not self._is_stopped_by_pid[process.pid]]
        unconfirmed_ids = list(dict.fromkeys(process.marker for process in running))
        interrupted_ids = [session_id for session_id in self._interrupted_ids if session_id != root_id]
        descendants = Descendants(
            observed=len(members.keys() - {root_id}),
            interrupted=len(interrupted_ids),
            sessions=interrupted_ids[:MAX_RECEIPT_ENTRIES],
            suspended=len(active),
            suspended_processes=len(processes) - len(running),
            unconfirmed=len(unconfirmed_ids),
            unconfirmed_sessions=unconfirmed_ids[:MAX_RECEIPT_ENTRIES],
            unconfirmed_pids=[process.pid for process in running[:MAX_RECEIPT_ENTRIES]],
            complete=not running,
        )
        return HaltResult(
            descendants=descendants, missing=False, interrupted=root_id in self._interrupted_ids
        )

    async def _read[T](self, call: Callable[[], Awaitable[T]], /) -> T:
        return await call_with_timeout(call, CALL_TIMEOUT_S)
