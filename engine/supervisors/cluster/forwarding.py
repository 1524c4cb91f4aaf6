"""Forwards a request to the daemon that owns its project, so that any daemon can answer for any project."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import trio
from msgspec import Struct

from missiond_protocol.api.base import Request
from missiond_protocol.errors import Unavailable

from ...common.concurrency import open_background_nursery, run_in_thread
from ...journal.shared import Leases, Peer
from ...journal.store import StoreFailure

OWNER_UNAVAILABLE = "owner-away"
"""The error code of a request that reached no owner, and was not performed."""
OWNER_LOST = "owner-lost"
"""The error code of a request whose owner failed while it was in flight. It may have been performed."""
CANNOT_FORWARD = "owned-elsewhere"
"""The error code of a request to a kernel that has no way to forward it."""

_POLL_INTERVAL_S = 0.25


class Forward(Protocol):
    def __call__[Reply](self, peer: Peer, request: Request[Reply], /) -> Awaitable[Reply]:
        """Perform `request` on `peer`. A transport error is raised as `OWNER_UNAVAILABLE` or `OWNER_LOST`."""


async def _reject_forwarding[Reply](peer: Peer, request: Request[Reply]) -> Reply:
    raise Unavailable(CANNOT_FORWARD, f"The daemon at {peer.address} owns this project. Ask it.")


class Peering(Struct, frozen=True):
    """How other daemons reach this one, and how it reaches them."""

    local_peer: Peer = Peer()
    forward: Forward = _reject_forwarding
    private_runtime: bool = False
    """Whether this daemon locates or starts its default runtime itself, so that no other daemon shares it."""


class OwnedElsewhereError(Unavailable):
    def __init__(self, project_id: str, owner: Peer) -> None:
        super().__init__(OWNER_UNAVAILABLE, f"Another daemon owns the project {project_id}.")
        self.project_id = project_id
        self.owner = owner


def make_owner_lost_error() -> Unavailable:
    return Unavailable(
        OWNER_LOST,
        "Another daemon took over the project, so the request may or may not have been performed. "
        "It is safe to repeat with the same request id.",
    )


async def forward_to_owner[Reply](
    peering: Peering, leases: Leases, redirect: OwnedElsewhereError, request: Request[Reply]
) -> Reply:
    """A frozen owner never closes the connection, so the request is cancelled when it loses the project."""
    if redirect.owner.address is None:
        raise Unavailable(OWNER_UNAVAILABLE, "An embedded kernel owns this project, and it serves no HTTP.")

    async def cancel_on_takeover(scope: trio.CancelScope) -> None:
        owner: Peer | None = redirect.owner
        while owner == redirect.owner:
            await trio.sleep(_POLL_INTERVAL_S)
            with suppress(StoreFailure):
                owner = (await run_in_thread(leases.get_owners, [redirect.project_id])).get(
                    redirect.project_id
                )
        await trio.sleep(
            _POLL_INTERVAL_S
        )  # The request may have closed the project, with the reply in transit.
        scope.cancel()

    async with open_background_nursery() as nursery:
        nursery.start_soon(cancel_on_takeover, nursery.cancel_scope)
        return await peering.forward(redirect.owner, request)
    raise make_owner_lost_error()


async def retry_during_handover[Reply](
    attempt: Callable[[], Awaitable[Reply]], request: Request[Any], timeout_s: float
) -> Reply:
    """Wait for the project's next owner. A request that may have been performed is retried only if idempotent."""
    deadline = None
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            deadline = deadline or trio.current_time() + timeout_s
            may_retry = error.code == OWNER_UNAVAILABLE or (
                error.code == OWNER_LOST and request.is_repeatable
            )
            if not may_retry or trio.current_time() >= deadline:
                raise
        await trio.sleep(_POLL_INTERVAL_S)
