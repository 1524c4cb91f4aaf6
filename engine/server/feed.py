"""The WebSocket of change signals."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import msgspec
import trio
from starlette.websockets import WebSocket

from missiond_protocol.base import Id
from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change
from missiond_protocol.parsing import parse

from ..api.handles import Backend
from ..common.concurrency import race

_TRY_AGAIN_LATER = 1013


async def serve_feed(backend: Backend, stopping: trio.Event, socket: WebSocket) -> None:
    """Send changes until the client disconnects or lags, or the daemon stops. Writers never block."""

    async def forward_changes(changes: AsyncIterator[Change]) -> None:
        with suppress(Unavailable):
            async for change in changes:
                await socket.send_text(msgspec.json.encode(change).decode())

    async def wait_for_disconnect() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    mission_id = socket.query_params.get("missionID")
    # Subscribe before accepting, so that a connected client misses no change.
    async with backend.changes(None if mission_id is None else parse(mission_id, Id)) as changes:
        await socket.accept()
        await race(partial(forward_changes, changes), stopping.wait, wait_for_disconnect)
    await socket.close(_TRY_AGAIN_LATER)
