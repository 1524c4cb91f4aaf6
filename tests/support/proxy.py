"""A proxy on loopback that can hold a request, so that a test can crash its sender at that moment."""

from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx
import trio


@dataclass
class RequestBarrier:
    marker: bytes
    delivered: bool
    triggered: trio.Event = field(default_factory=trio.Event)


class StallingProxy:
    """Stands in for an OpenCode server: it has a `url` and a `password`."""

    def __init__(self, server):
        self.url = ""
        self.password = server.password
        self._port = httpx.URL(server.url).port
        self._trap = None
        self._released = trio.Event()

    def hold(self, marker, *, delivered):
        """The next request that contains `marker` gets no answer. If `delivered`, the server does get it.

        The event is set once it is held, or once the server has answered it.
        """
        self._trap = RequestBarrier(marker.encode(), delivered)
        return self._trap.triggered

    def release(self):
        """Let the held answers through after all."""
        self._released.set()

    @asynccontextmanager
    async def serving(self):
        async with trio.open_nursery() as nursery:
            listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
            self.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
            nursery.start_soon(trio.serve_listeners, self._relay, listeners)
            yield self
            nursery.cancel_scope.cancel()

    async def _relay(self, client):
        caught = None

        async def requests():
            nonlocal caught
            with suppress(trio.BrokenResourceError):
                async for data in client:
                    if self._trap and self._trap.marker in data:
                        caught, self._trap = self._trap, None
                    if caught and not caught.delivered:
                        caught.triggered.set()
                    else:
                        await server.send_all(data)
            nursery.cancel_scope.cancel()

        async with (
            await trio.open_tcp_stream("127.0.0.1", self._port) as server,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(requests)
            with suppress(trio.BrokenResourceError):
                async for data in server:
                    if caught:
                        caught.triggered.set()
                        await self._released.wait()
                    await client.send_all(data)
            nursery.cancel_scope.cancel()
