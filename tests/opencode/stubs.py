"""Test doubles and helpers for testing the adapter without a kernel."""

from contextlib import asynccontextmanager

import trio

from missiond.runtime.values import Marker, OutgoingMessage, ToolSpec
from missiond_protocol.errors import Conflict
from missiond_protocol.selection import Execution

MARKER = Marker(mission_id="m1", kind="coordinator")


class StubToolHost:
    """Offers one tool, whose behaviour the `action` argument selects."""

    tool_specs = (ToolSpec(name="inspect", description="Look.", input_schema={"type": "object"}),)

    def __init__(self, name="host"):
        self.name = name
        self.hanging = trio.Event()
        self.cancelled = trio.Event()

    async def call_tool(self, session_id, tool, arguments, *, location=None):
        match arguments.get("action"):
            case "refuse":
                raise Conflict("stale-revision", "The revision is 7.")
            case "crash":
                raise KeyError("a secret")
            case "hang":
                self.hanging.set()
                try:
                    await trio.sleep_forever()
                finally:
                    self.cancelled.set()
            case "fill":
                return {"text": "x" * (arguments["bytes"] - len('{"text":""}'))}
        return {"host": self.name, "session": session_id, "location": location, "arguments": arguments}


async def start_root(runtime, directory, session_id="ses_root", text="Go."):
    await runtime.create_session(
        session_id, directory=str(directory), title="Root", execution=Execution(), marker=MARKER
    )
    await runtime.send(
        session_id, OutgoingMessage(id=f"msg_{session_id}", kind="user", text=text, marker=MARKER)
    )


async def wait_for_event(events, kind, matches=lambda event: True):
    async for event in events:
        if isinstance(event, kind) and matches(event):
            return event
    raise AssertionError(f"The stream ended before {kind.__name__}.")


@asynccontextmanager
async def serve_tcp(handler):
    """Run a local TCP server, and yield its URL."""
    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, handler, listeners)
        yield f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()
