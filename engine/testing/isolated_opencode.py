"""A real OpenCode that shares nothing with the user's, and can reach no model but a scripted one."""

import json
import os
import secrets
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import trio

from ..runtime.opencode.executable import fetch_executable
from .scripted_model import MODELS, PROVIDER

_START_TIMEOUT_S = 90
_INHERITED_VARIABLES = ("PATH", "LANG")

_PERMISSIVE = {
    "experimental": {"subagent_depth": 6},
    "permissions": [{"action": "*", "resource": "*", "effect": "allow"}],
    "agents": {"title": {"disabled": True}, "worker": {"mode": "all", "description": "Scripted worker"}},
}


class IsolatedOpenCode:
    """An OpenCode server whose files are all under `home`. Use it with `async with`, or `start` and `kill`.

    It belongs to no `trio.run`, so one server can serve many tests.

    `permissive` allows every tool, adds the agent `worker` and lets subagents nest six deep. Without it,
    OpenCode's own agents and permissions apply. `config` replaces top-level keys, and None removes one.
    A `service` resumes its sessions after a restart. `executable` defaults to the pinned version.
    """

    def __init__(
        self,
        home: Path,
        model_port: int,
        *,
        permissive: bool = True,
        config: Mapping[str, Any] | None = None,
        service: bool = False,
        executable: Path | None = None,
    ) -> None:
        self.home = home
        self.url = ""
        self.password = secrets.token_urlsafe()
        merged = _build_scripted_config(model_port) | (_PERMISSIVE if permissive else {}) | dict(config or {})
        self._config = {key: value for key, value in merged.items() if value is not None}
        self._service = service
        self._executable = executable
        self._process: subprocess.Popen[bytes] | None = None
        self._ssl_context = httpx.create_ssl_context(verify=False)  # Plain HTTP: skip loading certificates.

    @property
    def environment(self) -> dict[str, str]:
        """The whole environment of the server. Any OpenCode that is started with it is isolated too."""
        directories = {
            "XDG_CONFIG_HOME": "config",
            "XDG_DATA_HOME": "data",
            "XDG_STATE_HOME": "state",
            "XDG_CACHE_HOME": "cache",
            "XDG_RUNTIME_DIR": "run",
            "TMPDIR": "tmp",
            "OPENCODE_CONFIG_DIR": "config/opencode",
            "OPENCODE_DB": "opencode.db",
        }
        return {
            **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            **{name: str(self.home / directory_path) for name, directory_path in directories.items()},
            "HOME": str(self.home),
            "OPENCODE_SERVER_PASSWORD": self.password,
            "OPENCODE_CONFIG_CONTENT": json.dumps(self._config),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_FFF": "1",
            "BUN_CONFIG_MAX_HTTP_REQUESTS": "4096",
        }

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()

    async def start(self) -> None:
        """Start the server. After `kill`, it restarts on the same port with the same data."""
        executable = self._executable or await fetch_executable()
        port = httpx.URL(self.url).port or 0
        process = self._spawn([str(executable), "serve", self._mode, "--port", str(port)])
        assert process.stdout
        try:
            with trio.fail_after(_START_TIMEOUT_S):
                line = await trio.to_thread.run_sync(process.stdout.readline, abandon_on_cancel=True)
            if not line:
                raise RuntimeError(f"OpenCode did not start: {(self.home / 'stderr.log').read_text()}")
            if self._service:
                line = (self.home / "state/opencode/service.json").read_bytes()
            announced = json.loads(line)
        except BaseException:
            self.kill()
            raise
        self.url = announced["url"]
        self.password = announced.get("password", self.password)

    def kill(self) -> None:
        """Send SIGKILL to the server, if it is running."""
        process, self._process = self._process, None
        if process:
            with process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    async def restart(self) -> None:
        self.kill()
        await self.start()

    def client(self) -> httpx.AsyncClient:
        """Return an authenticated client for OpenCode's API."""
        return httpx.AsyncClient(
            base_url=self.url,
            auth=("opencode", self.password),
            timeout=60,
            verify=self._ssl_context,
            trust_env=False,
        )

    async def api(
        self, method: str, path: str, body: Any = None, *, directory: Path | str | None = None
    ) -> Any:
        """Call OpenCode's own API, and return the answer without its `data` wrapper."""
        query = {"location[directory]": str(directory)} if directory else None
        async with self.client() as client:
            response = await client.request(method, path, json=body, params=query)
        if response.is_error:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        answer = response.json() if response.content else None
        return answer.get("data", answer) if isinstance(answer, dict) else answer

    async def reset(self, *, keep_locations: bool = False) -> None:
        """End all work, delete every session and unload every location."""
        locations = [location["directory"] for location in await self.api("GET", "/api/debug/location")]
        # Deleting a busy family wakes its parents, which then run on and can no longer be interrupted.
        async with self.client() as client:
            busy = True
            while busy:
                busy = False
                for directory in locations:
                    query = {"location[directory]": directory}
                    for shell in (await client.get("/api/shell", params=query)).json().get("data", []):
                        await client.delete(f"/api/shell/{shell['id']}", params=query)
                        busy = True
                for session_id in reversed((await client.get("/api/session/active")).json()["data"]):
                    busy |= (await client.post(f"/api/session/{session_id}/interrupt")).is_success
        for root in await self.api("GET", "/api/session?parentID=null&limit=100000"):
            await self.api("DELETE", f"/api/session/{root['id']}")
        for directory in [] if keep_locations else locations:
            await self.api("DELETE", "/api/debug/location", directory=directory)

    @property
    def _mode(self) -> str:
        return "--service" if self._service else "--stdio"

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        for directory_path in ("run", "tmp", "config/opencode", "cwd"):
            (self.home / directory_path).mkdir(parents=True, exist_ok=True)
        with (self.home / "stderr.log").open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.home / "cwd",
                env=self.environment,
                # With --stdio it exits when this pipe closes.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        return self._process


def _build_scripted_config(model_port: int) -> dict[str, Any]:
    return {
        "model": f"{PROVIDER}/m",
        "update": "disable",
        "snapshots": False,
        "agents": {"title": {"disabled": True}},
        "policies": [
            {"action": "provider.use", "resource": "*", "effect": "deny"},
            {"action": "provider.use", "resource": PROVIDER, "effect": "allow"},
        ],
        "providers": {
            PROVIDER: {
                "package": "@opencode/ai/providers/openai-compatible",
                "settings": {"apiKey": "scripted-key", "baseURL": f"http://127.0.0.1:{model_port}/v1"},
                "models": MODELS,
            }
        },
    }
