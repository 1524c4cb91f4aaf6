"""OpenCode V2 as a `Runtime`."""

import ipaddress
import os
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz

import httpx
import trio
from msgspec.structs import replace

from missiond_protocol.conversation import AnswerValue, Decision, Question, Transcript
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import InvalidInput
from missiond_protocol.selection import Catalog, Execution, RuntimeOrigin

from ...common.concurrency import open_background_nursery
from ...common.processes import MarkedProcess
from ..events import RuntimeEvent
from ..interface import (
    Runtime,
    RuntimeCallError,
    RuntimeNotFoundError,
    RuntimeRequestError,
    RuntimeUnavailableError,
    ToolHost,
)
from ..mcp import SERVER_NAME
from ..redaction import Redactor
from ..tool_endpoint import ToolEndpoint
from ..values import InboxItem, Marker, OutgoingMessage, Session, Shell
from . import translate, wire
from .api import Address, Api, FixedLocator, decode_response, make_location_query, quote_segment
from .capabilities import CapabilityCache
from .catalog import read_catalog
from .conversation import Conversations, get_session_path
from .depth import DepthEditor
from .event_stream import subscribe
from .event_translation import EventTranslator
from .gate.activation import PluginActivator
from .gate.plugin_gate import PluginGate
from .jobs import cancel_job, list_jobs
from .launcher import Launcher
from .registration import Registrar
from .server_environment import remove_credentials
from .session_processes import SessionProcesses

_SHELL_POLL_S = 0.02
_REJECTION = "The user rejected this request."


class OpenCode(Runtime):
    """The OpenCode V2 server at `url`. With no `url` it is the user's OpenCode service. If none runs, it is
    started, with `opencode` from `PATH` or the pinned version from npm, and it outlives this process.

    `environment` stands in for this process's variables. `password` defaults to OPENCODE_SERVER_PASSWORD.
    `secret_variables` names variables that a server started here must not inherit.

    OpenCode calls the mission tools at `mcp_host` and `mcp_port`. A server on another machine needs an
    address that it can reach, and `mcp_url` if it knows that address under another name.

    With `gate`, missiond installs its plugin in a local server. Without it, missiond removes that plugin.
    """

    def __init__(
        self,
        url: str | None = None,
        password: str | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        secret_variables: Collection[str] = (),
        mcp_host: str = "127.0.0.1",
        mcp_port: int = 0,
        mcp_url: str | None = None,
        gate: bool = True,
    ) -> None:
        environment = dict(os.environ if environment is None else environment)
        self._redact = Redactor(environment)
        self._locator: FixedLocator | Launcher
        if url is None:
            self._locator = Launcher(environment, self._redact, secret_variables)
        else:
            password = password or environment.get("OPENCODE_SERVER_PASSWORD", "")
            self._redact.add(password)
            self._locator = FixedLocator(Address(_validate_url(url), password))
        self._is_local = url is None or _is_loopback(httpx.URL(url).host)
        self._mcp_host, self._mcp_port, self._mcp_url = mcp_host, mcp_port, mcp_url
        self._api = Api(self._locator, self._redact)
        self._conversations = Conversations(self._api, self._redact)
        self._capabilities = CapabilityCache(self._api)
        self._depth = DepthEditor(self._api, self._capabilities, is_local=self._is_local)
        self._processes = SessionProcesses(self._api)
        activator = PluginActivator(self._api, self._capabilities, self._processes)
        self.gate: PluginGate = PluginGate(self._api, activator, is_local=self._is_local, is_enabled=gate)
        self._translator = EventTranslator(self._redact)
        self._attached: tuple[ToolHost, Registrar] | None = None
        self._directory_in_use: str | None = None
        self._has_git = False

    @property
    def is_local(self) -> bool:
        return self._is_local

    @property
    def untested_version(self) -> str | None:
        return self._capabilities.latest.untested_version if self._capabilities.latest else None

    @property
    def is_installed(self) -> bool:
        return not isinstance(self._locator, Launcher) or self._locator.is_installed

    async def install(self) -> None:
        if isinstance(self._locator, Launcher):
            self._locator.request_fetch()

    @asynccontextmanager
    async def attach(self, host: ToolHost) -> AsyncIterator[None]:
        if self._attached:
            raise RuntimeError("This OpenCode already serves a kernel. Give each kernel its own.")
        endpoint = ToolEndpoint(host, bind=self._mcp_host, port=self._mcp_port, url=self._mcp_url)
        self._attached = host, Registrar(self._api, endpoint)
        try:
            async with open_background_nursery() as nursery:
                await nursery.start(endpoint.serve)
                await nursery.start(self.gate.run, host)
                if isinstance(self._locator, Launcher):
                    await nursery.start(self._locator.run)
                yield
        finally:
            self._attached = None
            await self._api.aclose()

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[RuntimeEvent]]:
        translator = self._translator = EventTranslator(self._redact)
        try:
            self._capabilities.invalidate()
            self.gate.clear_backoff()
            has_jobs = (await self._capabilities.get()).has_jobs
            async with subscribe(self._api, translator, has_jobs=has_jobs) as stream:
                yield stream
        finally:
            translator.foreground_shells.clear()
            self._has_git = False
            self._capabilities.invalidate()

    async def offer_tools(self, directory: str, *, take_over: bool = False) -> None:
        _, registrar = self._get_attachment()
        await registrar.offer(directory, take_over=take_over)
        await self.gate.connect(directory)
        self._directory_in_use = directory

    async def release_location(self, directory: str) -> None:
        self._get_attachment()[1].forget(directory)
        self.gate.forget(directory)
        if self._directory_in_use == directory:
            self._directory_in_use = None
        await self._api.call("DELETE", "/api/debug/location", query=make_location_query(directory))

    async def read_catalog(self, directory: str) -> Catalog:
        return replace(await read_catalog(self._api, directory), origin=await self._read_origin(directory))

    async def _read_origin(self, directory: str) -> RuntimeOrigin | None:
        try:
            version = (await self._capabilities.get()).version
        except RuntimeCallError:
            return None  # a missing version must not fail the creation of a mission
        await self.gate.connect(directory)
        locator = self._locator
        source = (
            locator.source if isinstance(locator, Launcher) else f"the given server at {locator.fixed.url}"
        )
        return RuntimeOrigin(version=version, source=source, gate_unavailable=self.gate.unavailable_reason)

    async def can_run_git(self) -> bool:
        if not self._has_git:
            # Any location works, and one that is already loaded costs the runtime no memory.
            query = make_location_query(self._directory_in_use) if self._directory_in_use else None
            probe = {"command": "git --version", "metadata": {translate.METADATA_KEY: "probe"}}
            shell = decode_response(
                await self._api.call("POST", "/api/shell", probe, query=query), wire.Data[wire.Shell]
            )
            while shell.data.status == "running":
                await trio.sleep(_SHELL_POLL_S)
                shell = await self._api.get(f"/api/shell/{shell.data.id}", wire.Data[wire.Shell], query)
            await self._api.call("DELETE", f"/api/shell/{shell.data.id}", query=query)
            self._has_git = shell.data.exit == 0
        return self._has_git

    async def read_clock(self) -> int | None:
        async with self._api.stream("GET", "/api/info") as response:
            await response.aread()
        date = parsedate_tz(httpx.Headers(response.headers).get("date"))
        return mktime_tz(date) * 1_000 if date else None

    async def read_subagent_depth(self, directory: str) -> SubagentDepth:
        return await self._depth.read(directory)

    async def set_subagent_depth(self, directory: str, depth: int | None, expectation: str) -> SubagentDepth:
        return await self._depth.save(directory, depth, expectation)

    # Sessions

    async def create_session(
        self, session_id: str, *, directory: str, title: str, execution: Execution, marker: Marker
    ) -> Session:
        body = {
            "id": session_id,
            "title": title,
            "location": {"directory": directory},
            "metadata": translate.build_metadata(marker),
            "agent": execution.agent,
            "model": execution.model,
        }
        answer = await self._api.call(
            "POST", "/api/session", {key: value for key, value in body.items() if value}
        )
        return translate.convert_session(session_id, decode_response(answer, wire.Data[wire.Session]).data)

    async def get_session(self, session_id: str) -> Session:
        return translate.convert_session(session_id, await self._conversations.get_session(session_id))

    async def list_children(self, session_id: str, *, limit: int) -> list[Session]:
        if not session_id.startswith("ses"):  # OpenCode reads the parent `null` as all roots
            return []
        query = {"parentID": session_id, "limit": limit}
        children = await self._api.get("/api/session", wire.Data[list[wire.Session]], query)
        return [translate.convert_session(child.id, child) for child in children.data]

    async def delete_session(self, session_id: str) -> None:
        await self._api.call("DELETE", get_session_path(session_id))

    async def set_context(self, session_id: str, key: str, text: str | None) -> None:
        path = (
            f"/api/experimental/session/{quote_segment(session_id)}/instructions/entries/{quote_segment(key)}"
        )
        if text is None:
            await self._api.call("DELETE", path)
        else:
            await self._api.call("PUT", path, {"value": text})

    async def set_environment(self, session_id: str, variables: Mapping[str, str]) -> None:
        body = {"variables": remove_credentials(variables)}
        try:
            await self._api.call("PUT", f"{get_session_path(session_id)}/environment", body)
        except RuntimeNotFoundError:
            raise
        except RuntimeRequestError:
            raise RuntimeRequestError(
                "OpenCode refused the environment."
            ) from None  # the original message may quote a value

    async def hide_tools(self, session_id: str, tools: Sequence[str]) -> None:
        host, _ = self._get_attachment()
        own_rules = [_make_deny_rule(spec.name) for spec in host.tool_specs]
        current = (await self._conversations.get_session(session_id)).permissions
        expected = [rule for rule in current if rule not in own_rules] + [
            _make_deny_rule(tool) for tool in tools
        ]
        if expected != current:
            await self._api.call("PATCH", get_session_path(session_id), {"permissions": expected})

    # Messages

    async def send(self, session_id: str, message: OutgoingMessage) -> InboxItem:
        route = "prompt" if message.kind == "user" else "synthetic"
        body = {
            "id": message.id,
            "text": message.text,
            "delivery": message.delivery,
            "metadata": translate.build_metadata(message.marker),
        }
        answer = await self._api.call("POST", f"{get_session_path(session_id)}/{route}", body)
        return translate.convert_queued_input(decode_response(answer, wire.Data[wire.InboxEntry]).data)

    async def list_inbox(self, session_id: str) -> list[InboxItem]:
        return await self._conversations.list_inbox(session_id)

    async def cancel_input(self, session_id: str, item_id: str) -> None:
        await self._api.call("DELETE", f"{get_session_path(session_id)}/inbox/{quote_segment(item_id)}")

    async def list_prompts(self, session_id: str, *, limit: int) -> list[InboxItem]:
        return await self._conversations.list_prompts(session_id, limit)

    async def was_delivered(self, session_id: str, message_id: str) -> bool:
        return await self._conversations.was_delivered(session_id, message_id)

    async def read_transcript(self, session_id: str, *, limit: int, cursor: str | None = None) -> Transcript:
        return await self._conversations.read_transcript(session_id, limit, cursor)

    async def read_last_failure(self, session_id: str) -> str | None:
        return await self._conversations.read_last_failure(session_id)

    # Activity

    async def list_active_sessions(self) -> set[str]:
        return set((await self._api.get("/api/session/active", wire.Data[dict[str, object]])).data)

    async def interrupt(self, session_id: str) -> bool:
        answer = await self._api.call("POST", f"{get_session_path(session_id)}/interrupt")
        return decode_response(answer, wire.Interruption).interrupted

    async def list_shells(self, directory: str) -> list[Shell]:
        jobs = await list_jobs(self._api, directory) if (await self._capabilities.get()).has_jobs else []
        if not directory:  # the directory of a job whose event had no location
            return jobs
        shells = await self._api.get(
            "/api/shell", wire.Data[list[wire.Shell]], make_location_query(directory)
        )
        return jobs + [
            translate.convert_shell(
                shell, directory, foreground=shell.id in self._translator.foreground_shells
            )
            for shell in shells.data
            if shell.status == "running" and translate.METADATA_KEY not in shell.metadata
        ]

    async def end_shell(self, shell: Shell) -> None:
        with suppress(RuntimeNotFoundError):
            if shell.is_job:
                await cancel_job(self._api, shell.id)
            else:
                await self._api.call(
                    "DELETE",
                    f"/api/shell/{quote_segment(shell.id)}",
                    query=make_location_query(shell.directory),
                )

    async def list_processes(self) -> list[MarkedProcess] | None:
        return await self._processes.list_processes() if self._is_local else None

    def signal_process(self, process: MarkedProcess, signal_number: int) -> bool:
        return process.send_signal(signal_number)

    # Questions

    async def list_questions(self, directory: str) -> list[Question]:
        forms = await self._api.get("/api/form", wire.Data[list[wire.Form]], make_location_query(directory))
        requests = await self._api.get(
            "/api/permission/request", wire.Data[list[wire.Permission]], make_location_query(directory)
        )
        return [
            *(translate.convert_form(form, directory) for form in forms.data),
            *(translate.convert_permission(request, directory) for request in requests.data),
        ]

    async def answer_form(self, question: Question, answer: Mapping[str, AnswerValue]) -> None:
        await self._send_reply(question, {"answer": dict(answer)})

    async def answer_permission(self, question: Question, decision: Decision, message: str | None) -> None:
        if decision == "reject":
            message = message or _REJECTION  # with no message, a rejection ends the turn
        await self._send_reply(question, {"decision": decision} | ({"message": message} if message else {}))

    async def _send_reply(self, question: Question, body: object) -> None:
        path = f"{get_session_path(question.session_id)}/{question.kind}/{quote_segment(question.id)}/reply"
        await self._api.call("POST", path, body, query=make_location_query(question.directory))

    def _get_attachment(self) -> tuple[ToolHost, Registrar]:
        if self._attached is None:
            raise RuntimeUnavailableError("No kernel is attached, so there are no mission tools.")
        return self._attached


def _make_deny_rule(tool: str) -> dict[str, str]:
    return {"action": f"{SERVER_NAME}_{tool}", "resource": "*", "effect": "deny"}


def _validate_url(url: str) -> str:
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and not parsed.userinfo and not parsed.query:
            return url
    raise InvalidInput(
        "invalid-input",
        "OpenCode's address must look like http://127.0.0.1:4096. "
        "Its password goes in OPENCODE_SERVER_PASSWORD.",
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
