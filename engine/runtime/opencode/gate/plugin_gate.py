"""The `Gate` capability, implemented by the plugin. The plugin connects to a loopback port with a token."""

import logging
import math
import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
import trio

from ....common.concurrency import Future, Signal, for_each
from ...gate import GateListener, GateRequest, RunningCalls
from ...interface import RuntimeCallError, ToolHost
from ...mcp import SERVER_NAME
from ...timeout import call_with_timeout
from ..api import Api, decode_response
from . import wire
from .activation import DISABLED_REASON, REMOTE_REASON, GateUnavailableError, PluginActivator
from .connection import Notification, PluginConnection
from .shell_timeout import terminate_shell

_log = logging.getLogger(__name__)

_HANDSHAKE_TIMEOUT_S = 5
_RECONNECT_INTERVAL_S = 1
_REACTIVATION_INTERVAL_S = 30
_PASSIVE_TOOLS = ("subagent", "question")
_NOT_CONNECTED_REASON = "The plugin is not connected."


@dataclass
class _Registration:
    directory: str
    listener: GateListener
    worker_tools: list[str]
    environment: dict[str, str] | None = None


class PluginGate:
    def __init__(self, api: Api, activator: PluginActivator, *, is_local: bool, is_enabled: bool) -> None:
        self._api = api
        self._activator = activator
        self._permanent_reason = REMOTE_REASON if not is_local else None if is_enabled else DISABLED_REASON
        self._must_uninstall = is_local and not is_enabled
        self._reason = _NOT_CONNECTED_REASON
        self._retry_at = -math.inf
        self._token = secrets.token_hex()
        self._connect_arguments: dict[str, object] = {}
        self._connection: PluginConnection | None = None
        self._activation_lock = trio.Lock()
        self._changed = Signal()
        self._directories: set[str] = set()
        """The locations that were activated over the current connection."""
        self._registrations: dict[str, _Registration] = {}
        self._last_registration: Future[msgspec.Raw] | None = None
        self._requests: dict[int, tuple[GateRequest, GateListener]] = {}

    @property
    def unavailable_reason(self) -> str | None:
        return None if self._connection else self._permanent_reason or self._reason

    def take_notice(self) -> str | None:
        notice, self._activator.notice = self._activator.notice, None
        return notice

    def clear_backoff(self) -> None:
        """Call this when the server may have restarted."""
        self._retry_at = -math.inf

    async def run(
        self, host: ToolHost, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        if self._permanent_reason:
            task_status.started()
            return
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self._connect_arguments = {
            "port": listeners[0].socket.getsockname()[1],
            "token": self._token,
            "tools": _qualify([spec.name for spec in host.tool_specs]),
            "publicTools": _qualify([spec.name for spec in host.tool_specs if not spec.requires_mission]),
        }
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, partial(self._serve, nursery), listeners)
            task_status.started()
            while True:
                await self._changed.wait_until(lambda: self._registrations and not self._connection)
                # Any location can establish the connection, and some may no longer exist.
                directories = sorted({each.directory for each in self._registrations.values()})
                await for_each(directories, self._reconnect)
                await trio.sleep(_RECONNECT_INTERVAL_S)

    async def _reconnect(self, directory: str) -> None:
        with suppress(RuntimeCallError):
            await call_with_timeout(partial(self.connect, directory))

    async def connect(self, directory: str) -> None:
        with suppress(RuntimeCallError):
            if self._must_uninstall:
                await self._activator.uninstall()
                self._must_uninstall = False
            if not self._permanent_reason and directory not in self._directories:
                async with self._activation_lock:
                    await self._activate(directory)
        if self._last_registration:
            await self._last_registration.wait()

    def forget(self, directory: str) -> None:
        self._directories.discard(directory)

    async def _activate(self, directory: str) -> None:
        if directory in self._directories or trio.current_time() < self._retry_at:
            return
        try:
            await self._activator.activate(directory, self._connect_arguments)
        except GateUnavailableError as error:
            if self._reason != str(error):
                _log.warning("The gate is unavailable: %s", error)
            self._reason, self._retry_at = str(error), trio.current_time() + _REACTIVATION_INTERVAL_S
            return
        with trio.move_on_after(_HANDSHAKE_TIMEOUT_S):
            await self._changed.wait_until(lambda: self._connection)
            self._directories.add(directory)

    def register(
        self, root_id: str, directory: str, listener: GateListener, worker_tools: Sequence[str]
    ) -> None:
        self._registrations[root_id] = _Registration(directory, listener, _qualify(worker_tools))
        self._send_registration(root_id)
        self._changed.notify()

    def detach(self, root_id: str, listener: GateListener) -> None:
        if self._unregister(root_id, listener):
            self._send(wire.Command(type="detach", root_id=root_id))

    async def withdraw(self, root_id: str, listener: GateListener) -> None:
        if registration := self._registrations.get(root_id):
            await self.connect(registration.directory)
        if self._unregister(root_id, listener) and self._connection:
            await self._call(wire.Command(type="withdraw", root_id=root_id), object)

    def admit(self, request: GateRequest) -> None:
        self._send(wire.Command(type="admit", id=request.id))

    def close(self, root_id: str, excluded_ids: Collection[str], pause_id: str | None = None) -> None:
        self._send(
            wire.Command(type="close", root_id=root_id, excluded_ids=[*excluded_ids], pause_id=pause_id)
        )

    async def inspect(self, root_id: str) -> Mapping[str, RunningCalls]:
        tools_by_session = await self._call(
            wire.Command(type="inspect", root_id=root_id), dict[str, list[str]]
        )
        return {
            session_id: RunningCalls(
                shell_count=tools.count("shell"),
                other_count=sum(tool != "shell" and tool not in _PASSIVE_TOOLS for tool in tools),
            )
            for session_id, tools in tools_by_session.items()
        }

    async def open(self, root_id: str) -> str | None:
        return await self._call(wire.Command(type="open", root_id=root_id), str) or None

    def store_environment(self, root_id: str, variables: Mapping[str, str]) -> None:
        if (registration := self._registrations.get(root_id)) and registration.environment != variables:
            registration.environment = dict(variables)
            self._send(wire.Command(type="environment", root_id=root_id, variables=registration.environment))

    async def load_environment(self, root_id: str) -> Mapping[str, str] | None:
        return await self._call(wire.Command(type="environment", root_id=root_id), dict[str, str]) or None

    def _send(self, command: wire.Command) -> None:
        if self._connection:
            self._connection.send(command)

    async def _call[T](self, command: wire.Command, reply_type: type[T]) -> T:
        """A null reply gives the empty value of `reply_type`."""
        if not self._connection:
            raise RuntimeCallError(self.unavailable_reason)
        reply = await self._connection.start_call(command).result()
        return reply_type() if bytes(reply) == b"null" else decode_response(reply, reply_type)

    def _send_registration(self, root_id: str) -> None:
        if self._connection:
            registration = self._registrations[root_id]
            command = wire.Command(type="register", root_id=root_id, worker_tools=registration.worker_tools)
            self._last_registration = self._connection.start_call(command)
            if registration.environment:
                self._send(
                    wire.Command(type="environment", root_id=root_id, variables=registration.environment)
                )

    def _unregister(self, root_id: str, listener: GateListener) -> bool:
        registration = self._registrations.get(root_id)
        if registration is None or registration.listener is not listener:
            return False
        del self._registrations[root_id]
        return True

    async def _serve(self, nursery: trio.Nursery, stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            if not await self._authenticate(stream) or self._connection:
                return
            connection = PluginConnection(stream)
            try:
                self._set_connection(connection)
                await connection.run(partial(self._dispatch, nursery))
            except msgspec.DecodeError as error:
                _log.warning("Invalid message from the gate plugin: %s", error)
            finally:
                self._set_connection(None)

    async def _authenticate(self, stream: trio.SocketStream) -> bool:
        expected, received = f"{self._token}\n".encode(), b""
        with trio.move_on_after(_HANDSHAKE_TIMEOUT_S):
            while len(received) < len(expected) and (
                chunk := await stream.receive_some(len(expected) - len(received))
            ):
                received += chunk
        return secrets.compare_digest(received, expected)

    def _set_connection(self, connection: PluginConnection | None) -> None:
        self._connection, self._reason, self._last_registration = connection, _NOT_CONNECTED_REASON, None
        self._directories.clear()
        self._requests.clear()
        for root_id in self._registrations:
            self._send_registration(root_id)
        for listener in dict.fromkeys(each.listener for each in self._registrations.values()):
            listener.on_connection_changed(self)
        self._changed.notify()

    def _dispatch(self, nursery: trio.Nursery, message: Notification) -> None:
        match message:
            case wire.Request(request=request) if registration := self._registrations.get(request.root_id):
                self._requests[request.id] = request, registration.listener
                registration.listener.on_request(request)
            case wire.Result() if message.id in self._requests:
                request, listener = self._requests.pop(message.id)
                listener.on_result(request, message.outcome, message.child_id)
            case wire.ShellTimeout():
                nursery.start_soon(terminate_shell, self._api, message.shell_id, message.directory)


def _qualify(tools: Sequence[str]) -> list[str]:
    return [f"{SERVER_NAME}_{tool}" for tool in tools]
