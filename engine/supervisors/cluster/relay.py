"""Relays change signals between the daemons on one journal, so that each daemon's feed covers every project."""

from collections.abc import Callable

import trio
from msgspec import json
from msgspec.structs import replace

from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change

from ...common.concurrency import open_background_nursery, retry, run_in_thread
from ...common.feed import Feed, Subscription
from ...journal.shared import SIGNAL_BYTES, Leases
from ...journal.store import StoreFailure

FULL_REFRESH = Change(topic="workspace")
_BATCH_WINDOW_S = 0.02
_RECEIVE_TIMEOUT_S = 0.5
"""Closing the store waits for the receiver for at most this long."""

_decode = json.Decoder(Change).decode


async def relay_signals(feed: Feed, leases: Leases, on_projects_changed: Callable[[], None]) -> None:
    async def run_both_directions() -> None:
        with feed.subscribe(None) as outgoing:
            async with open_background_nursery() as nursery:
                nursery.start_soon(_receive, feed, leases, outgoing, on_projects_changed)
                await _send(leases, outgoing)

    await retry(run_both_directions, (StoreFailure, Unavailable), max_delay_s=2)


async def _send(leases: Leases, outgoing: Subscription) -> None:
    changes = [FULL_REFRESH]  # Signals may have been lost since the previous attempt.
    while True:
        await run_in_thread(leases.broadcast, [_encode(change) for change in changes])
        changes = [await anext(outgoing)]
        with trio.move_on_after(_BATCH_WINDOW_S):
            async for change in outgoing:
                changes.append(change)


async def _receive(
    feed: Feed, leases: Leases, outgoing: Subscription, on_projects_changed: Callable[[], None]
) -> None:
    async def publish_received() -> None:
        while True:
            signals = await run_in_thread(leases.receive, _RECEIVE_TIMEOUT_S)
            for change in [FULL_REFRESH] if signals is None else map(_decode, signals):
                feed.publish(change, exclude=outgoing)
                if change.topic == "workspace":
                    on_projects_changed()

    await retry(publish_received, (StoreFailure,), max_delay_s=2)


def _encode(change: Change) -> bytes:
    """Encode `change` in at most `SIGNAL_BYTES`, truncating the text of its announcement if needed."""
    while len(encoded := json.encode(change)) > SIGNAL_BYTES and (announcement := change.announcement):
        change = replace(
            change, announcement=replace(announcement, text=announcement.text[: len(announcement.text) // 2])
        )
    return encoded
