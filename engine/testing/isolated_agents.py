"""The real Claude Code, Codex and Gemini CLI, with a scratch home directory, a dummy key and a scripted model.

async with ScriptedModel(script).serving() as model, IsolatedAgents(home, model.port).serving() as agents:
    runtimes = {"claude": await agents.create_runtime("claude", data_dir)}
"""

import json
import os
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import httpx
import trio

from missiond_protocol.runtimes import AGENT_SESSION_VARIABLE

from ..common.concurrency import open_background_nursery, race
from ..runtime.acp import AcpAgent
from ..runtime.acp.programs import BUILT_IN_PROGRAMS, fetch_executable
from .agent_dialects import DIALECTS, Dialect
from .http_connection import CONNECTION_ERRORS, HttpConnection, Response
from .model_request import Call, Usage

_MAX_REQUEST_BYTES = 64 * 1024 * 1024
_KEY_PREFIX = "dummy-"
_KEY_VARIABLES = frozendict(claude="ANTHROPIC_API_KEY", codex="CODEX_API_KEY", gemini="GEMINI_API_KEY")
_CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.shell_snapshot = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/codex/v1"
env_key = "CODEX_API_KEY"
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "model": {"name": "gemini-2.5-pro"},
}


class IsolatedAgents:
    """A proxy that lets the agents use the `ScriptedModel` at `model_port`, and their files under `home`."""

    def __init__(self, home: Path, model_port: int) -> None:
        self.home = home
        self._model_port = model_port
        self._url = ""
        self._node_directory = Path(shutil.which("node") or "/usr/bin/node").parent

    @property
    def environment(self) -> dict[str, str]:
        """All that an agent inherits. Give it to `create_mission` too, or the mission uses `os.environ`."""
        return {
            "HOME": str(self.home),
            "PATH": f"{self.home / 'bin'}:{self._node_directory}:{os.defpath}",
            "SHELL": "/bin/bash",
            "ANTHROPIC_BASE_URL": f"{self._url}/claude",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GOOGLE_GEMINI_BASE_URL": f"{self._url}/gemini",
        }

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self._url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        self._write_file(".codex/config.toml", _CODEX_CONFIG.format(url=self._url))
        self._write_file(".gemini/settings.json", json.dumps(_GEMINI_SETTINGS))
        transport = httpx.AsyncHTTPTransport(verify=False, limits=httpx.Limits(max_keepalive_connections=0))
        async with (
            httpx.AsyncClient(transport=transport, timeout=None, trust_env=False) as client,
            open_background_nursery() as nursery,
        ):
            await nursery.start(trio.serve_listeners, partial(self._serve_connection, client), listeners)
            yield self

    async def install(self, name: str) -> None:
        """Put the pinned version of `name` on the `PATH` of `environment`. Its key names its session."""
        program = BUILT_IN_PROGRAMS[name]
        executable = shlex.quote(str(await fetch_executable(program)))
        key = f'{_KEY_VARIABLES[name]}="{_KEY_PREFIX}${AGENT_SESSION_VARIABLE}"'
        self._write_file(f"bin/{program.command[0]}", f'#!/bin/sh\n{key} exec {executable} "$@"\n').chmod(
            0o755
        )

    async def create_runtime(self, name: str, data_dir: Path, **options: Any) -> AcpAgent:
        await self.install(name)
        variables = self.environment | options.pop("variables", {})
        return AcpAgent(name, data_dir, environment=self.environment, variables=variables, **options)

    def _write_file(self, relative_path: str, text: str) -> Path:
        path = self.home / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    async def _serve_connection(self, client: httpx.AsyncClient, stream: trio.SocketStream) -> None:
        connection = HttpConnection(stream)
        with suppress(*CONNECTION_ERRORS, httpx.TransportError):
            if (head := await connection.read_head()) is None:
                return
            body = await connection.read_body(_MAX_REQUEST_BYTES)
            if not body or not head.target.partition("?")[0].endswith(("/messages", "/responses", "Content")):
                await connection.respond(Response(404, b"{}"), keep_alive=False)
                return
            key = next(value for value in head.headers.values() if _KEY_PREFIX in value)
            dialect = DIALECTS[head.target.split("/")[1]]

            async def forward_request() -> None:
                # Gemini's API has the model in the path.
                default_model = {"model": head.target.rpartition("/")[2].partition(":")[0]}
                response = await self._ask_model(
                    client, dialect, key.partition(_KEY_PREFIX)[2], default_model | json.loads(body)
                )
                await connection.respond(response, keep_alive=False)

            await race(forward_request, stream.receive_some)

    async def _ask_model(
        self, client: httpx.AsyncClient, dialect: Dialect, session_id: str, body: Any
    ) -> Response:
        text, calls, usage = "Scripted", list[Call](), Usage(0, 0)
        if tools := dialect.list_tools(body):
            request = {
                "model": body["model"],
                "messages": list(dialect.convert_messages(body)),
                "tools": [{"function": {"name": name}} for name in tools],
            }
            url = f"http://127.0.0.1:{self._model_port}/v1/chat/completions"
            response = await client.post(url, json=request, headers={"x-opencode-session-id": session_id})
            if response.is_error:
                return Response(response.status_code, response.content)
            text, calls, usage = _parse_completion(response.text)
        events = (
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in dialect.encode_events(text, calls, usage)
        )
        return Response(200, "".join(events).encode(), {"content-type": "text/event-stream"})


def _parse_completion(stream: str) -> tuple[str, list[Call], Usage]:
    first, *_, last = (json.loads(event.removeprefix("data: ")) for event in stream.split("\n\n")[:-2])
    delta = first["choices"][0]["delta"]
    calls = [
        Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        for call in delta.get("tool_calls", ())
    ]
    return delta["content"], calls, Usage(last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"])
