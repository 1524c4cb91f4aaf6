"""HTTP clients for the other daemons that share this journal."""

import httpx
import trio

from missiond_protocol.api.base import Request
from missiond_protocol.errors import NotSignedIn, Unavailable

from ..api.client import Client
from ..journal.shared import Peer
from ..supervisors.cluster.forwarding import OWNER_LOST, OWNER_UNAVAILABLE

_MAX_CLIENTS = 64


class Peers:
    def __init__(self) -> None:
        self._clients: dict[Peer, Client] = {}

    async def forward[Reply](self, peer: Peer, request: Request[Reply]) -> Reply:
        try:
            return await (await self._get_client(peer)).perform(request)
        except NotSignedIn:
            # A peer token is valid for one process, so another daemon now has this address.
            raise _build_unreachable_error(peer) from None
        except Unavailable as error:
            if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
                raise _build_unreachable_error(peer) from None
            if error.code in ("daemon-away", "kernel-closed"):
                raise Unavailable(OWNER_LOST, error.message) from None
            raise

    async def aclose(self) -> None:
        with trio.move_on_after(1, shield=True):
            while self._clients:
                await self._clients.popitem()[1].aclose()

    async def _get_client(self, peer: Peer) -> Client:
        client = self._clients.pop(peer, None) or Client(peer.address or "", peer.token or "")
        self._clients[peer] = client
        if len(self._clients) > _MAX_CLIENTS:
            await self._clients.pop(next(iter(self._clients))).aclose()
        return client


def _build_unreachable_error(peer: Peer) -> Unavailable:
    return Unavailable(
        OWNER_UNAVAILABLE,
        f"The daemon that owns this project cannot be reached at {peer.address}. "
        "On another machine, it needs a `public_url` that leads to it alone.",
    )
