"""Interruption of a family in passes under timeouts, with a receipt that claims only what was verified.

A pass scans (a fresh read of activity), sweeps (interrupts children before parents) and drains inboxes. Passes
repeat until a scan finds nothing. The result of an interrupted child wakes its parent, so the order matters, and
an idle scan counts only when no result is pending.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from missiond_protocol.base import Record
from missiond_protocol.control import MAX_RECEIPT_ENTRIES, Descendants

from ...common.concurrency import for_each, retry
from ...common.processes import MarkedProcess
from ...common.settings import HaltTimeouts
from .. import events as ev
from ..index.discovery import LISTING_LIMIT, Discovery
from ..index.session_index import SessionIndex
from ..index.session_tree import Family, Member
from ..interface import Runtime, RuntimeCallError, RuntimeNotFoundError, RuntimeUnavailableError
from ..timeout import call_with_timeout
from ..values import Shell
from .drain import InboxDrain
from .order import visit_bottom_up
from .processes import ProcessTerminator
from .results import ResultTracker
from .scope import HaltScope

_INITIAL_CALL_TIMEOUT_S = 2.0
_MAX_ROOT_INTERRUPT_FAILURES = 3


class HaltResult(Record):
    descendants: Descendants
    missing: bool
    """The root session does not exist."""
    interrupted: bool
    """The root session was in a turn."""


class _ReadTimeoutError(Exception):
    """A read after the root's interrupt exceeded `HaltTimeouts.read_s`."""


async def run_halt(
    runtime: Runtime,
    index: SessionIndex,
    root: Member,
    scope: HaltScope,
    timeouts: HaltTimeouts,
    deadline: float,
) -> HaltResult:
    """Halt `root` and its descendants. Raise `RuntimeCallError` if the interrupt of `root` is never acknowledged."""
    procedure = _Halt(runtime, index, root, scope, timeouts)
    family_root = root.family.root
    with index.follow_temporarily(
        family_root.id, family_root.session.directory, procedure.on_event, read=False
    ):
        with trio.move_on_at(deadline):
            await procedure.run()
        return procedure.build_result()


class _Halt:
    def __init__(
        self, runtime: Runtime, index: SessionIndex, root: Member, scope: HaltScope, timeouts: HaltTimeouts
    ) -> None:
        self._runtime = runtime
        self._index = index
        self._discovery = Discovery(runtime, index, self._read)
        self._root = root
        self._scope = scope
        self._timeouts = timeouts
        self._call_timeout_s = _INITIAL_CALL_TIMEOUT_S
        """How long one slow call may delay the sessions after it. It doubles after each pass with a timeout."""
        self._has_timed_out = False
        self._calls_in_flight: set[trio.CancelScope] = set()

        # The findings of the latest scan.
        self._in_scope: dict[str, Member] = {}
        self._recipients: dict[str, Member] = {}
        """The members in scope, plus an excluded root, which is not interrupted but receives its children's results."""
        self._scanned_at = -math.inf
        self._busy: list[Member] = []
        self._shells: list[Shell] = []
        self._processes: list[MarkedProcess] = []
        self._processes_visible = True
        self._changed_ids: set[str] = set()
        """The sessions that started a turn or received an input since that scan began."""

        self._is_hold = scope.held_since is not None
        self._root_needs_interrupt = not scope.excludes_root and not self._is_hold
        self._drains_excluded_root = scope.excludes_root and not self._is_hold
        self._root_input_origins: set[str] = set()
        self._root_errors: list[RuntimeCallError] = []
        self._missing = False
        self._listed: bool | None = None
        self._results = ResultTracker(index)
        self._drain = InboxDrain(runtime, self._discovery, scope, self._call_with_timeout)
        self._interrupted: dict[str, None] = {}
        self._ended_shells: set[str] = set()
        self._terminator = ProcessTerminator(runtime)
        self._resolved_process_owners: set[str] = set()
        self._is_verified_idle = False

    def on_event(self, family: Family, event: ev.RuntimeEvent | None) -> None:
        if isinstance(event, ev.InputQueued):
            self._results.record_arrival(event.item.source_id)
        if isinstance(event, ev.TurnStarted | ev.InputQueued):
            self._changed_ids.add(event.session_id)
            if self._drains_excluded_root and event.session_id == self._root.id:
                self._on_excluded_root_event(event)

    def _on_excluded_root_event(self, event: ev.TurnStarted | ev.InputQueued) -> None:
        """Exclude the root's current turn and a user's turns, but not a turn that this halt's results start."""
        if isinstance(event, ev.InputQueued):
            self._root_input_origins.add(event.item.origin)
        if "person" in self._root_input_origins:
            self._scope = replace(self._scope, excludes_root=True)
        elif isinstance(event, ev.TurnStarted) and "subagent-result" in self._root_input_origins:
            self._scope = replace(self._scope, excludes_root=False)

    async def run(self) -> None:
        try:
            with trio.move_on_after(self._timeouts.passes_s) as cancel_scope:
                await self._run_passes()
            if cancel_scope.cancelled_caught:
                if self._root_needs_interrupt or self._root.id in self._in_scope:
                    await self._interrupt_member(self._root)
                if not self._root_needs_interrupt:
                    await self._scan_activity()
        except _ReadTimeoutError:
            # Verification is no longer possible, but interrupt the sessions that the index lists as active.
            self._update_members(self._index.active)
            await self._sweep_family()

    def build_result(self) -> HaltResult:
        if self._root_needs_interrupt:
            if self._root_errors:
                raise self._root_errors[-1]
            raise RuntimeCallError("The runtime did not acknowledge the interrupt.")
        owners = [shell.session_id for shell in self._shells if shell.session_id]
        owners += [process.marker for process in self._processes]
        remaining_pids = [process.pid for process in self._processes]
        is_idle = self._is_verified_idle and self._listed is not False
        # A hold is repeated until it is complete, and repetition cannot make processes visible.
        is_verified = self._processes_visible or self._is_hold
        unconfirmed_ids = (
            []
            if self._is_verified_idle
            else [*(member.id for member in self._busy), *owners, *self._drain.pending]
        )
        unconfirmed = dict.fromkeys(unconfirmed_ids)
        interrupted = [
            each for each in self._interrupted if each != self._root.id and each not in unconfirmed
        ]
        descendants = Descendants(
            observed=len({*self._in_scope, *self._interrupted} - {self._root.id}),
            interrupted=len(interrupted),
            cancelled=len(self._drain.cancelled),
            shells=len(self._ended_shells),
            processes=len(self._terminator.signalled_pids.difference(remaining_pids)),
            unconfirmed=len(unconfirmed),
            sessions=interrupted[:MAX_RECEIPT_ENTRIES],
            unconfirmed_sessions=list(unconfirmed)[:MAX_RECEIPT_ENTRIES],
            unconfirmed_pids=remaining_pids[:MAX_RECEIPT_ENTRIES],
            processes_unverified=is_idle and not is_verified,
            untested_version=self._runtime.untested_version,
            complete=is_idle and is_verified,
        )
        return HaltResult(
            descendants=descendants, missing=self._missing, interrupted=self._root.id in self._interrupted
        )

    async def _run_passes(self) -> None:
        delay_s, before = 0.0, None
        while len(self._root_errors) < _MAX_ROOT_INTERRUPT_FAILURES or self._busy not in ([], [self._root]):
            is_fresh = await self._scan_activity()
            if is_fresh and self._is_idle():
                self._is_verified_idle = True
                return
            # Back off only if this pass found the same work as the previous one.
            busy_ids = {member.id for member in self._busy}
            found = (busy_ids, set(self._drain.pending), len(self._shells), bool(self._processes))
            delay_s = min(max(delay_s * 2, 0.005), 1.0) if found == before else 0.0
            before = found
            await trio.sleep(delay_s)
            # Listing descendants is slow, and a growing family would keep growing meanwhile.
            is_urgent = self._is_index_stale() and any(
                member.id not in self._interrupted for member in self._busy
            )
            await self._sweep_family()
            await self._results.wait(list(self._recipients.values()))
            if not self._root_needs_interrupt and not is_urgent:
                await self._list_if_unsynced()
                await trio.sleep_until(self._results.verify_after)
                self._drain.mark_indexed_inputs(self._recipients.values())
                await self._drain.run()
            if self._has_timed_out:
                self._call_timeout_s, self._has_timed_out = self._call_timeout_s * 2, False

    # Scanning

    async def _scan_activity(self) -> bool:
        """Read what is running. Return False if the reads failed, so that the findings come from the index."""
        self._changed_ids.clear()
        self._scanned_at = trio.current_time()
        active = self._index.active
        self._shells = []
        try:
            if self._scope.ends_shells or any(shell.is_job for shell in self._index.shells.values()):
                active, shells, processes = await self._read_activity_and_jobs()
            else:
                active, shells, processes = await self._read(self._runtime.list_active_sessions), [], []
            working_ids = active | {shell.session_id for shell in shells if shell.session_id}
            process_owners = {process.marker for process in processes}
            unresolved = working_ids | (process_owners - self._resolved_process_owners)
            # The runtime can list a deleted session as active indefinitely.
            await self._discovery.resolve_sessions(
                {each for each in unresolved if self._index.untracked_sessions.get(each, True)}
            )
            self._resolved_process_owners |= process_owners
            working_ids |= process_owners
            if self._scope.needs_history:
                await self._discovery.load_history(
                    {
                        a.id: a
                        for m in self._root.iter_subtree()
                        if m.id in working_ids
                        for a in m.iter_self_and_ancestors()
                    }.values()
                )
        except RuntimeCallError:
            self._update_members(active)
            return False
        self._update_members(active)
        self._drain.mark_pending(self._results.update_deadlines(active, self._recipients))
        self._shells = [s for s in shells if s.session_id in self._in_scope and self._scope.includes_shell(s)]
        self._processes = [
            p for p in processes if p.marker in self._in_scope and self._scope.includes_process(p)
        ]
        return True

    async def _read_activity_and_jobs(self) -> tuple[set[str], list[Shell], list[MarkedProcess]]:
        active: set[str] = set()
        shells: list[Shell] = []
        processes: list[MarkedProcess] = []

        async def read_activity() -> None:
            active.update(await self._read(self._runtime.list_active_sessions))

        async def read_shells(directory: str) -> None:
            with suppress(RuntimeNotFoundError):
                shells.extend(await self._read(partial(self._runtime.list_shells, directory)))

        async def read_processes() -> None:
            found = await self._read(self._runtime.list_processes)
            self._processes_visible = found is not None
            processes.extend(found or ())

        known = self._root.family.members
        directories = {member.session.directory for member in known.values()}
        directories |= {shell.directory for shell in self._index.shells.values() if shell.session_id in known}
        reads: list[Callable[[], Awaitable[None]]] = [read_activity]
        # A scan would delay the root's interrupt, and without shells there is no earlier state to preserve.
        can_defer_scan = self._root_needs_interrupt and "shells" not in self._runtime.capabilities
        reads += [read_processes] if self._scope.ends_shells and not can_defer_scan else []
        reads += [partial(read_shells, directory) for directory in sorted(directories)]
        await for_each(reads, lambda read: read())
        return active, shells, processes

    def _update_members(self, active: set[str]) -> None:
        self._find_members()
        self._busy = [member for member in self._in_scope.values() if member.id in active]

    def _find_members(self) -> None:
        self._in_scope = self._scope.select_members(self._root)
        self._recipients = self._in_scope | (
            {self._root.id: self._root} if self._drains_excluded_root else {}
        )

    def _is_index_stale(self) -> bool:
        return self._index.unavailable_reason is not None or self._needs_listing()

    def _is_idle(self) -> bool:
        self._drain.mark_indexed_inputs(self._recipients.values())
        return not (
            self._root_needs_interrupt
            or self._busy
            or self._shells
            or self._processes
            or self._needs_listing()
            or self._scanned_at < self._results.verify_after
            or self._drain.pending
            or self._results.has_pending_results(self._recipients.values())
            or not self._changed_ids.isdisjoint(self._recipients)
        )

    async def _read[T](self, call: Callable[[], Awaitable[T]], /) -> T:
        """Run a read: with a short timeout before the root's interrupt, and with retries for `read_s` after it."""
        if self._root_needs_interrupt:
            return await call_with_timeout(call, self._call_timeout_s)
        with trio.move_on_after(self._timeouts.read_s):
            try:
                return await call()
            except RuntimeNotFoundError:
                raise
            except RuntimeCallError:
                return await retry(
                    call,
                    (RuntimeCallError,),
                    initial_delay_s=0.05,
                    max_delay_s=1,
                    exclude=(RuntimeNotFoundError,),
                )
        raise _ReadTimeoutError

    def _needs_listing(self) -> bool:
        return self._listed is None and not (self._is_hold or self._missing or self._root.family.is_synced)

    async def _list_if_unsynced(self) -> None:
        """List the idle descendants too, because the receipt counts them and their inboxes may have inputs."""
        if self._needs_listing():
            self._listed = False
            self._listed = await self._discovery.list_family(self._root, LISTING_LIMIT)
            if self._scope.needs_history:
                await self._discovery.load_history(list(self._root.iter_subtree()))
            self._find_members()
            self._drain.mark_pending(self._recipients.values())

    # Sweeping

    async def _sweep_family(self) -> None:
        owners = [self._in_scope[shell.session_id] for shell in self._shells if shell.session_id]
        starts = [*self._busy, *owners, *([self._root] if self._root_needs_interrupt else [])]
        await visit_bottom_up(starts, self._in_scope, partial(self._halt_member, busy=set(self._busy)))
        # Last, because a signal to a shell that the runtime still tracks would wake its owner.
        self._terminator.signal_processes(self._processes)

    async def _halt_member(self, member: Member, busy: set[Member]) -> None:
        is_first_attempt = member.id not in self._interrupted
        if member in busy:
            self._interrupted[member.id] = None
        shells = [shell for shell in self._shells if shell.session_id == member.id]
        for shell in shells:
            # A foreground shell ends with its turn. Ending it first would let that turn continue.
            if not (
                is_first_attempt and member in busy and self._index.shells.get(shell.id, shell).foreground
            ):
                await self._call_with_timeout(partial(self._end_shell, member, shell))
        await self._results.wait([member])
        if member.children or member is self._root or shells:
            self._drain.mark_pending([member])
        # An interrupt cascades down foreground calls. Interrupting the child first would let its parent
        # continue.
        if not (is_first_attempt and member.foreground and member.parent in busy):
            await self._call_with_timeout(partial(self._interrupt_member, member))

    async def _interrupt_member(self, member: Member) -> None:
        self._results.before_interrupt(member)
        try:
            was_in_turn = await self._runtime.interrupt(member.id)
        except RuntimeNotFoundError:
            was_in_turn = False
            self._missing |= member is self._root
        except RuntimeCallError as error:
            if member is self._root and self._root_needs_interrupt:
                self._root_errors.append(error)
                if isinstance(error, RuntimeUnavailableError):
                    raise
            return
        if member is self._root:
            self._root_needs_interrupt = False
            self._root_errors.clear()
        if was_in_turn:
            self._interrupted[member.id] = None
        if was_in_turn and member.parent and member.parent.id in self._recipients:
            self._drain.mark_pending([member.parent])
            self._results.after_interrupt(member, member.parent)

    async def _end_shell(self, owner: Member, shell: Shell) -> None:
        self._results.before_ending_shell(owner, shell.id)
        with suppress(RuntimeCallError):
            await self._runtime.end_shell(shell)
            self._ended_shells.add(shell.id)

    async def _call_with_timeout(self, call: Callable[[], Awaitable[None]]) -> None:
        """Run `call` for at most `_call_timeout_s`.

        Each completed call resets the timeouts of the calls in flight, so that a slow runtime does not break the
        child-before-parent order.
        """
        with trio.move_on_after(self._call_timeout_s) as cancel_scope:
            self._calls_in_flight.add(cancel_scope)
            try:
                await call()
            finally:
                self._calls_in_flight.remove(cancel_scope)
            for other in self._calls_in_flight:
                other.relative_deadline = self._call_timeout_s
        self._has_timed_out |= cancel_scope.cancelled_caught
