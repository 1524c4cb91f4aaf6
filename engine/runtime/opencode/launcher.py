"""Provides a runtime when no address is given: the OpenCode service, which is started if necessary."""

import logging
import secrets
import shutil
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
import trio

from ...common.concurrency import Signal, open_background_nursery
from ..interface import RuntimeUnavailableError
from ..redaction import Redactor
from . import wire
from .api import Address
from .executable import fetch_executable, find_executable, get_cached_executable
from .server_environment import build_server_environment
from .service import START_TIMEOUT_S, Service, create_start_error

_EXIT_TIMEOUT_S = 2
_SERVICE_GRACE_S = 30
"""The delay before missiond starts a stopped service, which its user may be restarting or upgrading."""
_INITIAL_RETRY_DELAY_S = 1
_MAX_RETRY_DELAY_S = 60
_STEADY_RUN_S = 30
_INSTALLATION_POLL_S = 5
_OUTPUT_TAIL_BYTES = 400

_log = logging.getLogger(__name__)


class _NotInstalledError(Exception):
    pass


class _Announcement(msgspec.Struct):
    url: str


class Launcher:
    def __init__(
        self, environment: Mapping[str, str], redact: Redactor, secret_variables: Collection[str]
    ) -> None:
        self._secret_variables = secret_variables
        self._service = Service(environment, redact)
        self._environment = environment
        self._redact = redact
        self._state: Address | str | None = "OpenCode is started only while a kernel is attached."
        """The address, or the reason that the runtime is unavailable, or None while it is starting."""
        self._changed = Signal()
        self._unreachable = trio.Event()
        self._service_awaited_until = -1.0
        self._fetch_requested = trio.Event()
        self.is_installed = True
        """False while there is no service and no executable, and nothing has asked for the download."""
        self.source = ""
        """A description, for users, of where the runtime came from."""

    async def get_address(self) -> Address:
        while self._state is None:
            await self._changed.wait()
        if isinstance(self._state, str):
            raise RuntimeUnavailableError(self._state)
        return self._state

    def request_fetch(self) -> None:
        self._fetch_requested.set()
        if not self.is_installed:
            self.is_installed = True
            self._set_state(None)

    def report_unreachable(self, address: Address) -> None:
        if address == self._state:
            self._unreachable.set()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Discover or start a runtime, and replace it whenever it is lost, until cancelled."""
        self._set_state(None)
        self.is_installed = bool(
            shutil.which("opencode", path=self._environment.get("PATH"))
            or get_cached_executable().exists()
            or self._service.read_registration()
        )
        task_status.started()
        delay_s = 0
        try:
            while True:
                started_at = trio.current_time()
                try:
                    await self._use_runtime()
                except _NotInstalledError:
                    self.is_installed = False
                    self._set_state("OpenCode is not installed. It is fetched when a mission needs it.")
                    with trio.move_on_after(_INSTALLATION_POLL_S):
                        await self._fetch_requested.wait()
                    continue
                except RuntimeUnavailableError as error:
                    self._set_state(str(error))
                if trio.current_time() - started_at > _STEADY_RUN_S:
                    delay_s = 0
                await trio.sleep(delay_s)
                awaits_service = trio.current_time() < self._service_awaited_until
                delay_s = (
                    _INITIAL_RETRY_DELAY_S
                    if awaits_service
                    else min(2 * delay_s or _INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
                )
        finally:
            self._set_state("The kernel has left OpenCode.")

    async def _use_runtime(self) -> None:
        """Discover or start a runtime, and return when it is lost."""
        if address := await self._service.discover():
            self.is_installed = True
            self._set_source(f"your running service at {address.url}")
            await self._use_service(address)
            self._service_awaited_until = trio.current_time() + _SERVICE_GRACE_S
            return
        if trio.current_time() < self._service_awaited_until:
            raise RuntimeUnavailableError(
                "The OpenCode service has stopped. Start it again with `opencode service start`."
            )
        installed = await find_executable(self._environment.get("PATH"))
        if not (installed or self._fetch_requested.is_set() or get_cached_executable().exists()):
            raise _NotInstalledError
        self.is_installed = True
        executable = installed or await fetch_executable()
        self._set_source(f"{executable}, {'found on PATH' if installed else 'fetched by missiond'}")
        environment = await build_server_environment(
            self._environment, self._service.home, self._secret_variables
        )
        self._redact.add_environment(environment)
        if self._service.is_disabled():
            await self._run_server(executable, environment)
            return
        await self._use_service(await self._service.start(executable, environment))
        if self._service.read_registration() is None:  # after a crash it is restarted at once
            self._service_awaited_until = trio.current_time() + _SERVICE_GRACE_S

    async def _use_service(self, address: Address) -> None:
        self._unreachable = trio.Event()
        self._set_state(address)
        await self._unreachable.wait()
        self._set_state(None)

    def _set_source(self, source: str) -> None:
        if source != self.source:
            _log.info("OpenCode is %s.", source)
        self.source = source

    async def _run_server(self, executable: Path, environment: Mapping[str, str]) -> None:
        """Run a private server. This is safe only with the service disabled: nothing then resumes its sessions."""
        password = secrets.token_urlsafe()
        self._redact.add(password)
        try:
            # With --stdio, the server hides the password from shells, and exits whenever this process does.
            process = await trio.lowlevel.open_process(
                [executable, "serve", "--stdio", "--port", "0"],
                env={**environment, "OPENCODE_SERVER_PASSWORD": password},
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise RuntimeUnavailableError(f"`{executable}` cannot be run: {error}") from error
        assert process.stdout
        try:
            self._set_state(Address(await self._read_announced_url(process.stdout, executable), password))
            async with open_background_nursery() as nursery:
                nursery.start_soon(_drain_output, process.stdout)
                await process.wait()
            self._set_state(None)
            _log.warning("OpenCode exited with code %s, and is started again.", process.returncode)
        finally:
            await _stop_process(process)

    async def _read_announced_url(self, output: trio.abc.ReceiveStream, executable: Path) -> str:
        output_tail = b""
        with trio.move_on_after(START_TIMEOUT_S):
            async for chunk in output:
                output_tail = output_tail[-_OUTPUT_TAIL_BYTES:] + chunk
                for line in output_tail.splitlines():
                    if line.startswith(b'{"url"') and line.endswith(b"}"):
                        return wire.decode(line, _Announcement).url
        raise create_start_error(self._redact, output_tail, [str(executable), "serve"])

    def _set_state(self, state: Address | str | None) -> None:
        self._state = state
        self._changed.notify()


async def _drain_output(output: trio.abc.ReceiveStream) -> None:
    async for _ in output:
        pass


async def _stop_process(process: trio.Process) -> None:
    assert process.stdin
    assert process.stdout
    with trio.move_on_after(_EXIT_TIMEOUT_S, shield=True):
        await process.stdin.aclose()
        await process.wait()
    process.kill()
    with trio.move_on_after(_EXIT_TIMEOUT_S / 4, shield=True):
        await process.stdout.aclose()
        await process.wait()
