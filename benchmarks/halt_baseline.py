"""The procedure that CodeNomad documents for interrupting a family, on missiond's HTTP client."""

import trio

from missiond.common.concurrency import for_each
from missiond.runtime.interface import Runtime

_PASSES = 3
_REST_S = 0.25
_LISTING_LIMIT = 4_096  # in one read, where the procedure takes pages of 200


async def run_baseline_halt(runtime: Runtime, root: str, *, cancels_inputs: bool) -> bool:
    """Whether its last read found the family quiet."""

    async def levels() -> list[list[str]]:
        found, level = [], [root]
        while level := [
            child.id
            for parent in level
            for child in await runtime.list_children(parent, limit=_LISTING_LIMIT)
        ]:
            found.append(level)
        return found

    async def is_any_active(family: list[list[str]]) -> bool:
        return not (await runtime.list_active_sessions()).isdisjoint(
            each for level in family for each in level
        )

    async def drain(session_id: str) -> None:
        if cancels_inputs:
            for item in await runtime.list_inbox(session_id):
                await runtime.cancel_input(session_id, item.id)

    async def interrupt_session(session_id: str) -> None:
        await runtime.interrupt(session_id)
        await drain(session_id)

    descendants = await levels()
    for _ in range(_PASSES):
        for level in reversed(descendants):
            await for_each(level, interrupt_session, max_concurrency=8)
        await trio.sleep(_REST_S)
        if not await is_any_active(descendants):
            break
        descendants = await levels()
    await runtime.interrupt(root)
    await levels()
    for _ in range(_PASSES):
        await drain(root)
        await trio.sleep(_REST_S)
        if not await is_any_active([[root]]):
            break
        await runtime.interrupt(root)
    return not await is_any_active([[root], *await levels()])
