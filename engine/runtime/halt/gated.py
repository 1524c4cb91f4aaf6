"""Chooses how a mission's family is halted and resumed, depending on its runtime's gate."""

from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from ...common.settings import HaltTimeouts
from ..gate import Gate
from ..index.session_tree import Family
from ..interface import RuntimeCallError
from ..link import RuntimeLink
from ..timeout import call_with_timeout
from .procedure import HaltResult, run_halt
from .scope import HaltScope
from .suspension import CALL_TIMEOUT_S, Suspension, close_gate, resume_processes


async def halt_behind_gate(
    link: RuntimeLink, gate: Gate, family: Family, scope: HaltScope, timeouts: HaltTimeouts, deadline: float
) -> HaltResult:
    """Suspend the family for a Pause. For any other halt, or if that fails, run the interrupt passes."""
    started_at, is_pause = trio.current_time(), not scope.cancels_inputs
    if is_pause and gate.unavailable_reason:
        # After a restart of the engine, the passes would interrupt the turns that the gate still holds.
        with trio.move_on_after(min(CALL_TIMEOUT_S, timeouts.passes_s / 4)):
            await gate.connect(family.root.session.directory)
    reason = gate.unavailable_reason
    close_gate(gate, family, scope)
    if is_pause and reason is None:
        with trio.move_on_at(min(deadline, started_at + timeouts.passes_s / 2)), suppress(RuntimeCallError):
            return await Suspension(link.runtime, gate, link.index, family, scope).run()
    if scope.resumes_processes:
        # A stopped process does not act on SIGTERM.
        with trio.move_on_after(CALL_TIMEOUT_S), suppress(RuntimeCallError):
            await resume_processes(link.runtime, link.index, family)
    family.suspended_ids.clear()
    timeouts = replace(timeouts, passes_s=timeouts.passes_s - (trio.current_time() - started_at))
    result = await run_halt(link.runtime, link.index, family.root, scope, timeouts, deadline)
    return replace(
        result, descendants=replace(result.descendants, gate_unavailable=reason or gate.unavailable_reason)
    )


async def resume_family(link: RuntimeLink, gate: Gate, family: Family) -> str | None:
    """Undo a suspension. Return the id of the Pause since which the family has lost no turn."""
    await resume_processes(link.runtime, link.index, family)
    family.suspended_ids.clear()
    await call_with_timeout(partial(gate.connect, family.root.session.directory))
    return None if gate.unavailable_reason else await call_with_timeout(partial(gate.open, family.root.id))
