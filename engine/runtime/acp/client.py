"""The ACP client of one agent process, which serves one session."""

import logging
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import trio
from msgspec import Raw

from missiond_protocol.runtimes import DEFAULT_MODEL
from missiond_protocol.selection import Execution

from ...common.concurrency import race
from ..interface import RuntimeUnavailableError
from ..mcp import SERVER_NAME
from . import wire
from .connection import Connection, ConnectionClosedError, ProtocolError, RequestId, RpcError, decode_payload
from .process import AgentProcess, open_agent_process
from .programs import Program

START_TIMEOUT_S = 120

_EXIT_STATUS_TIMEOUT_S = 0.5

_log = logging.getLogger(__name__)


class Listener(Protocol):
    def on_update(self, kind: str, update: Raw) -> None: ...

    def on_permission_request(self, request_id: RequestId, request: wire.PermissionRequest) -> None: ...


class Client:
    def __init__(self, program: Program, process: AgentProcess, directory: str) -> None:
        self.pid = process.pid
        self.listener: Listener | None = None
        """While it is None, updates are dropped and permission requests are cancelled."""
        self.initialized = wire.Initialized(protocol_version=wire.PROTOCOL_VERSION)
        self.session = wire.SessionOpened()
        self.session_id = ""
        """The agent's id of the session."""
        self._program = program
        self._process = process
        self._directory = directory
        self._connection = Connection(process.stream, self._handle_message)

    async def open_session(self, previous_id: str | None, tools_url: str, authorization: str) -> bool:
        """Resume `previous_id` and return True, or else create a session."""
        parameters = {"protocolVersion": wire.PROTOCOL_VERSION, "clientCapabilities": {}}
        self.initialized = await self._request("initialize", parameters, wire.Initialized)
        if (version := self.initialized.protocol_version) != wire.PROTOCOL_VERSION:
            raise ProtocolError(
                f"It speaks ACP version {version}, and missiond speaks {wire.PROTOCOL_VERSION}."
            )
        capabilities = self.initialized.agent_capabilities
        parameters = {"cwd": self._directory, "mcpServers": [self._describe_server(tools_url, authorization)]}
        if self._program.session_meta:
            parameters["_meta"] = self._program.session_meta
        can_resume = capabilities.session_capabilities.resume is not None
        if previous_id and (can_resume or capabilities.load_session):
            method = "session/resume" if can_resume else "session/load"
            try:
                parameters_with_id = parameters | {"sessionId": previous_id}
                self.session = await self._request(method, parameters_with_id, wire.SessionOpened)
            except RpcError as error:
                _log.warning("%s failed %s with code %s", self._program.title, method, error.code)
            else:
                self.session_id = previous_id
                return True
        self.session = await self._request("session/new", parameters, wire.SessionOpened)
        if not self.session.session_id:
            raise ProtocolError("Its response to session/new has no sessionId.")
        self.session_id = self.session.session_id
        return False

    async def apply_selection(self, execution: Execution) -> None:
        """Set the mode, the model and its reasoning effort. Some agents reset them on resuming."""
        if (model := execution.model) and model.id != DEFAULT_MODEL:
            if option := self.session.find_option("model"):
                await self._configure("session/set_config_option", configId=option.id, value=model.id)
            else:
                await self._configure("session/set_model", modelId=model.id)
        if model and model.variant and (option := self.session.find_option("thought_level")):
            await self._configure("session/set_config_option", configId=option.id, value=model.variant)
        if execution.agent:
            await self._configure("session/set_mode", modeId=execution.agent)

    async def prompt(self, texts: Sequence[str]) -> wire.PromptResult:
        blocks = [{"type": "text", "text": text} for text in texts]
        parameters = {"sessionId": self.session_id, "prompt": blocks}
        return await self._connection.request("session/prompt", parameters, wire.PromptResult)

    def cancel_prompt(self) -> None:
        self._connection.notify("session/cancel", {"sessionId": self.session_id})

    def answer_permission(self, request_id: RequestId, option_id: str | None) -> None:
        """Select `option_id`, or cancel the request if it is None."""
        outcome = (
            {"outcome": "cancelled"} if option_id is None else {"outcome": "selected", "optionId": option_id}
        )
        self._connection.respond(request_id, {"outcome": outcome})

    async def exchange_messages(self) -> None:
        try:
            await self._connection.run()
        except ConnectionClosedError:
            with trio.move_on_after(_EXIT_STATUS_TIMEOUT_S):
                await self.raise_on_exit()
            raise

    async def raise_on_exit(self) -> None:
        raise ConnectionClosedError(await self._process.describe_exit())

    async def _configure(self, method: str, **parameters: str) -> None:
        await self._request(method, {"sessionId": self.session_id, **parameters}, wire.Empty)

    async def _request[T](self, method: str, parameters: object, result_type: type[T]) -> T:
        try:
            with trio.move_on_after(START_TIMEOUT_S):
                return await self._connection.request(method, parameters, result_type)
        except RpcError as error:
            if error.code == wire.AUTHENTICATION_REQUIRED:
                raise RuntimeUnavailableError(f"It is not signed in. {self._program.sign_in_hint}") from None
            raise
        raise ProtocolError(f"It did not respond to {method} within {START_TIMEOUT_S} s.")

    def _describe_server(self, url: str, authorization: str) -> dict[str, object]:
        if self.initialized.agent_capabilities.mcp_capabilities.http:
            headers = [{"name": "Authorization", "value": authorization}]
            return {"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}
        return {
            "name": SERVER_NAME,
            "command": sys.executable,
            "args": ["-I", str(Path(__file__).with_name("stdio_bridge.py")), url],
            "env": [{"name": "MISSIOND_TOOL_AUTHORIZATION", "value": authorization}],
        }

    def _handle_message(self, method: str, request_id: RequestId | None, parameters: Raw) -> None:
        if request_id is None:
            if method == "session/update" and self.listener:
                notification = decode_payload(parameters, wire.Notification)
                if notification.session_id == self.session_id:
                    kind = decode_payload(notification.update, wire.UpdateKind).session_update
                    self.listener.on_update(kind, notification.update)
        elif method != "session/request_permission":
            self._connection.reject_method(request_id)
        elif self.listener:
            self.listener.on_permission_request(
                request_id, decode_payload(parameters, wire.PermissionRequest)
            )
        else:
            self.answer_permission(request_id, None)


async def run_client(
    program: Program,
    executable: Path,
    directory: str,
    environment: Mapping[str, str],
    use_client: Callable[[Client], Awaitable[None]],
) -> None:
    """Run the agent until `use_client` returns. Raise `RuntimeCallError` if the agent fails first."""
    command = [str(executable), *program.command[1:]]
    environment = {**environment, **program.build_variables(environment)}
    async with open_agent_process(command, directory, environment) as process:
        client = Client(program, process, directory)
        await race(client.exchange_messages, client.raise_on_exit, partial(use_client, client))
