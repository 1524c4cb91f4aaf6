"""The simulated gate: the runtime's side, which all clients share, and the `Gate` of one client."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import trio

from ...common.concurrency import Signal
from ...runtime import events as ev
from ...runtime.gate import CallKind, CallOutcome, GateListener, GateRequest, RunningCalls
from ...runtime.interface import RuntimeCallError
from .waits import SimulatedQuestion, SimulatedShell

if TYPE_CHECKING:
    from .machine import SessionMachine
    from .world import World


@dataclass(eq=False)
class _Root:
    id: str
    client: SimulatedGate | None = None
    is_closed: bool = False
    pause_id: str | None = None
    last_pause_id: str | None = None
    environment: Mapping[str, str] | None = None
    known_ids: set[str] = field(default_factory=set)
    user_turn_ids: set[str] = field(default_factory=set)


@dataclass(eq=False)
class GatedCall:
    session: SessionMachine
    root: _Root
    kind: CallKind
    is_admitted: bool = False
    request: GateRequest | None = None
    """The request that the root's client knows."""


class GateServer:
    """Plays the part of OpenCode's plugin."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._request_ids = itertools.count(1)
        self.is_installed = True
        self.clients: list[SimulatedGate] = []
        self.roots: dict[str, _Root] = {}
        self.calls: dict[GatedCall, None] = {}
        self.model_calls: dict[str, GatedCall] = {}
        self.changed = Signal()
        world.listeners.append(self._on_event)

    def find_root(self, session: SessionMachine) -> _Root | None:
        while session.parent:
            session = session.parent
        return self.roots.get(session.id) if self.is_installed else None

    def is_holding(self, session: SessionMachine) -> bool:
        """Return whether the session has no open model request, and can open none without an admission."""
        root, call = self.find_root(session), self.model_calls.get(session.id)
        return bool(root and session.id in root.known_ids and not (call and call.is_admitted))

    def start_call(self, session: SessionMachine, kind: CallKind) -> GatedCall | None:
        """Return None if the session is not gated."""
        if (root := self.find_root(session)) is None:
            return None
        self.end_call(self.model_calls.get(session.id), "completed")
        call = GatedCall(session, root, kind)
        self.calls[call] = None
        if kind == "model":
            self.model_calls[session.id] = call
            root.known_ids.add(session.id)
        self._send_request(call)
        return call

    def end_call(self, call: GatedCall | None, outcome: CallOutcome, child_id: str | None = None) -> None:
        if call and call in self.calls:
            del self.calls[call]
            if call.kind == "model":
                del self.model_calls[call.session.id]
            self._send_result(call, outcome if call.is_admitted else "failed", child_id)
            self.changed.notify()

    def admit(self, call: GatedCall) -> None:
        if not call.is_admitted:
            call.is_admitted = True
            self._world.model_requests += call.kind == "model"
            self.changed.notify()

    def set_client(self, root: _Root, client: SimulatedGate | None) -> None:
        root.client = client
        for call in self._list_calls(root):
            call.request = None
            self._send_request(call)

    def close(self, root: _Root, excluded_ids: Collection[str]) -> None:
        root.is_closed = True
        root.user_turn_ids.intersection_update(excluded_ids)
        for call in self._list_calls(root):
            is_cut = call.is_admitted and call.kind == "model"
            if call.session.id not in excluded_ids and (is_cut or not call.is_admitted):
                self._send_result(call, "cut" if is_cut else "failed")
                call.is_admitted = False
                self._send_request(call)

    def list_running_calls(self, root: _Root) -> dict[str, RunningCalls]:
        running: dict[str, RunningCalls] = {}
        for session_id in sorted(root.known_ids & self._world.sessions.keys()):
            waits, call = self._world.sessions[session_id].waits, self.model_calls.get(session_id)
            permissions = [
                each for each in waits if isinstance(each, SimulatedQuestion) and each.value.kind != "form"
            ]
            running[session_id] = RunningCalls(
                shell_count=sum(isinstance(each, SimulatedShell) for each in waits),
                other_count=len(permissions) + bool(call and call.is_admitted),
            )
        return running

    def before_user_input(self, session: SessionMachine) -> None:
        if (root := self.find_root(session)) is None:
            return
        if session.id not in root.user_turn_ids and (root.is_closed or not root.client):
            session.interrupt()
        root.user_turn_ids.add(session.id)

    def reset(self, *, is_installed: bool = True) -> None:
        """Forget everything but which roots are registered. Turns that wait at the gate fail."""
        waiting = [call.session for call in self.calls if not call.is_admitted]
        self.calls.clear()
        self.model_calls.clear()
        self.roots = {root_id: _Root(root_id) for root_id in self.roots}
        self.is_installed = is_installed
        for client in self.clients:
            client.reconnect()
        for session in waiting:
            if session.active:
                session.fail_turn("The gate was unloaded.")
        self.changed.notify()

    def _list_calls(self, root: _Root) -> list[GatedCall]:
        return [call for call in self.calls if call.root is root]

    def _send_request(self, call: GatedCall) -> None:
        root, is_user_turn = call.root, call.session.id in call.root.user_turn_ids
        if root.client:
            call.request = GateRequest(
                id=next(self._request_ids),
                root_id=root.id,
                session_id=call.session.id,
                kind=call.kind,
                is_user_turn=is_user_turn,
                is_admitted=call.is_admitted,
            )
            root.client.notify(root.id, partial(_deliver_request, call.request))
        elif is_user_turn or self.roots.get(root.id) is not root:
            self.admit(call)

    def _send_result(self, call: GatedCall, outcome: CallOutcome, child_id: str | None = None) -> None:
        request, call.request = call.request, None
        if request and call.root.client:
            call.root.client.notify(
                request.root_id, lambda listener: listener.on_result(request, outcome, child_id)
            )

    def _on_event(self, event: ev.RuntimeEvent) -> None:
        session = self._world.sessions.get(event.session_id) if isinstance(event, ev.SessionEvent) else None
        if session is None or (root := self.find_root(session)) is None:
            return
        match event:
            case ev.ToolCalled():
                self.end_call(self.model_calls.get(session.id), "completed")
            case ev.Delegated() if session.parent and session.parent.id in root.user_turn_ids:
                root.user_turn_ids.add(session.id)
            case ev.TurnEnded():
                root.pause_id = root.pause_id if event.outcome == "succeeded" else None
                for call in [each for each in self.calls if each.session is session]:
                    self.end_call(call, "completed")
                if root.client:
                    root.user_turn_ids.discard(session.id)


def _deliver_request(request: GateRequest, listener: GateListener) -> None:
    listener.on_request(request)


class SimulatedGate:
    """Commands take effect at once, and requests reach the listeners in order, from a task."""

    def __init__(self, server: GateServer) -> None:
        self._server = server
        self._listeners: dict[str, GateListener] = {}
        self._sender, self._receiver = trio.open_memory_channel[Callable[[], None]](math.inf)
        self._is_connected = False

    def uninstall(self) -> None:
        """Remove the gate from the runtime, as `missiond plugin remove` does."""
        self._server.reset(is_installed=False)

    def install(self) -> None:
        if not self._server.is_installed:
            self._server.reset()

    def reconnect(self) -> None:
        """Lose the connection and the messages in transit. It is established again if the gate is installed."""
        self._disconnect()
        self._sender.send_nowait(self._establish)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        self._server.clients.append(self)
        try:
            self._is_connected = self._server.is_installed
            task_status.started()
            async for deliver in self._receiver:
                deliver()
        finally:
            self._server.clients.remove(self)
            self._disconnect()
            self._listeners.clear()

    def notify(self, root_id: str, deliver: Callable[[GateListener], None]) -> None:
        listener = self._listeners[root_id]
        self._sender.send_nowait(
            lambda: deliver(listener) if self._listeners.get(root_id) is listener else None
        )

    def _disconnect(self) -> None:
        self._is_connected = False
        while self._receiver.statistics().current_buffer_used:
            self._receiver.receive_nowait()
        for root in self._server.roots.values():
            if root.client is self:
                self._server.set_client(root, None)

    def _establish(self) -> None:
        for is_connected in dict.fromkeys((False, self._server.is_installed)):
            self._is_connected = is_connected
            for root_id in self._listeners if is_connected else ():
                self._server.set_client(self._server.roots.setdefault(root_id, _Root(root_id)), self)
            for listener in dict.fromkeys(self._listeners.values()):
                listener.on_connection_changed(self)

    @property
    def unavailable_reason(self) -> str | None:
        return None if self._is_connected else "The simulated gate is not connected."

    def take_notice(self) -> str | None:
        return None

    async def connect(self, directory: str) -> None:
        await trio.lowlevel.checkpoint()

    def register(
        self, root_id: str, directory: str, listener: GateListener, worker_tools: Sequence[str]
    ) -> None:
        self._listeners[root_id] = listener
        if self._is_connected:
            self._server.set_client(self._server.roots.setdefault(root_id, _Root(root_id)), self)

    def detach(self, root_id: str, listener: GateListener) -> None:
        if self._listeners.get(root_id) is listener:
            del self._listeners[root_id]
            if (root := self._server.roots.get(root_id)) and root.client is self:
                self._server.set_client(root, None)

    async def withdraw(self, root_id: str, listener: GateListener) -> None:
        await trio.lowlevel.checkpoint()
        root = self._server.roots.get(root_id)
        if root and root.client is self and self._listeners.get(root_id) is listener:
            del self._server.roots[root_id]
            self._server.set_client(root, None)
        self.detach(root_id, listener)

    def admit(self, request: GateRequest) -> None:
        if call := next((call for call in self._server.calls if call.request is request), None):
            self._server.admit(call)

    def close(self, root_id: str, excluded_ids: Collection[str], pause_id: str | None = None) -> None:
        if self._is_connected and (root := self._server.roots.get(root_id)):
            if pause_id not in (None, root.last_pause_id):
                root.pause_id = root.last_pause_id = pause_id
            self._server.close(root, excluded_ids)

    async def inspect(self, root_id: str) -> Mapping[str, RunningCalls]:
        root = await self._get_root(root_id)
        return self._server.list_running_calls(root) if root.is_closed else {}

    async def open(self, root_id: str) -> str | None:
        root = await self._get_root(root_id)
        root.is_closed = False
        return root.pause_id

    def store_environment(self, root_id: str, variables: Mapping[str, str]) -> None:
        if self._is_connected and (root := self._server.roots.get(root_id)):
            root.environment = dict(variables)

    async def load_environment(self, root_id: str) -> Mapping[str, str] | None:
        return (await self._get_root(root_id)).environment

    async def _get_root(self, root_id: str) -> _Root:
        await trio.lowlevel.checkpoint()
        if not self._is_connected:
            raise RuntimeCallError(self.unavailable_reason)
        return self._server.roots.get(root_id) or _Root(root_id)
