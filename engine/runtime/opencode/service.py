"""Discovery and startup of the OpenCode background service.

A starting service resumes every unfinished session in its database, including those that another live server
is running. So missiond uses the service itself, and never starts it while the database is open elsewhere.
"""

import fcntl
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from ...common.file_lock import lock_file
from ..interface import RuntimeCallError, RuntimeUnavailableError
from ..redaction import Redactor
from . import wire
from .api import Address, Api, FixedLocator
from .executable import require_supported

START_TIMEOUT_S = 90
_READY_TIMEOUT_S = 30
_DATABASE_TIMEOUT_S = 3
_POLL_INTERVAL_S = 0.05
_OUTPUT_TAIL_BYTES = 4_000
_PORT_CONFLICT = "is already in use"
_SQLITE_CONNECTION_LOCK_OFFSET = 128
"""Each process that has a WAL database open holds a shared lock on this byte of the `-shm` file."""

_log = logging.getLogger(__name__)


class _ServiceConfig(msgspec.Struct):
    disabled: bool = False


def get_config_directory(environment: Mapping[str, str]) -> Path:
    """Return the global configuration directory of an OpenCode that runs with `environment`."""
    config_home = environment.get("XDG_CONFIG_HOME") or Path(
        environment.get("HOME") or Path.home(), ".config"
    )
    return Path(environment.get("OPENCODE_CONFIG_DIR") or Path(config_home, "opencode"))


class Service:
    """The service that the `opencode` command would use under `environment`."""

    def __init__(self, environment: Mapping[str, str], redact: Redactor) -> None:
        self._redact = redact
        self.home = Path(environment.get("HOME") or Path.home())

        def get_directory(variable: str, default: str) -> Path:
            return Path(environment.get(variable) or self.home / default) / "opencode"

        self._config_file = get_config_directory(environment) / "service.json"
        self._registration_file = get_directory("XDG_STATE_HOME", ".local/state") / "service.json"
        database_name = environment.get("OPENCODE_DB") or "opencode.db"
        self._database = get_directory("XDG_DATA_HOME", ".local/share") / database_name

    def is_disabled(self) -> bool:
        """True after `opencode service set disabled true`: no `opencode` command then starts a service."""
        with suppress(OSError, msgspec.DecodeError):
            return wire.decode(self._config_file.read_bytes(), _ServiceConfig).disabled
        return False

    def read_registration(self) -> wire.ServiceFile | None:
        """A clean exit removes the registration. A crash leaves it stale."""
        with suppress(OSError, msgspec.DecodeError):
            return wire.decode(self._registration_file.read_bytes(), wire.ServiceFile)
        return None

    async def discover(self) -> Address | None:
        """Return the running service, or None. One that is starting or stopping (HTTP 503) is waited for."""
        detail = "no response"
        with trio.move_on_after(_READY_TIMEOUT_S):
            while registration := self.read_registration():
                try:
                    return await self._probe(registration)
                except RuntimeUnavailableError:
                    raise
                except RuntimeCallError as error:
                    detail = str(error)
                    if not _process_exists(registration.pid):
                        return None
                await trio.sleep(_POLL_INTERVAL_S)
            return None
        raise RuntimeUnavailableError(
            f"The OpenCode service was not ready after {_READY_TIMEOUT_S} s ({detail}). "
            "Try `opencode service restart`."
        )

    async def _probe(self, registration: wire.ServiceFile) -> Address | None:
        self._redact.add(registration.password)
        address = Address(registration.url, registration.password)
        api = Api(FixedLocator(address), self._redact)
        try:
            info = await api.get("/api/info", wire.ServerInfo)
        except RuntimeUnavailableError:
            return None  # the registration is stale
        finally:
            await api.aclose()
        require_supported(info.version, "The running service")
        return address if info.pid == registration.pid else None

    async def start(self, executable: Path, environment: Mapping[str, str]) -> Address:
        """Start the service as a detached process, unless another client has started it meanwhile."""
        try:
            self._registration_file.parent.mkdir(parents=True, exist_ok=True)
            async with lock_file(self._registration_file.with_name("missiond.lock")):
                try:
                    return await self._spawn([str(executable), "serve", "--service"], environment)
                except RuntimeUnavailableError as error:
                    if _PORT_CONFLICT not in str(error):
                        raise
                # Clients read the port from the registration, so any port works.
                _log.warning("The OpenCode service's port is in use by another program. Using a free port.")
                return await self._spawn([str(executable), "serve", "--service", "--port", "0"], environment)
        except OSError as error:
            raise RuntimeUnavailableError(f"`{executable} serve --service` cannot be run: {error}") from error

    async def _spawn(self, command: list[str], environment: Mapping[str, str]) -> Address:
        if address := await self._wait_for_database():
            return address
        # A pipe would break when missiond exits.
        with tempfile.TemporaryFile() as output, trio.move_on_after(START_TIMEOUT_S):
            process = subprocess.Popen(  # noqa: ASYNC220 - the process must outlive the event loop
                command,
                env=environment,
                cwd=self.home if self.home.is_dir() else "/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            threading.Thread(target=process.wait, name="opencode-service-reaper", daemon=True).start()
            while True:
                has_exited = process.returncode is not None  # it also exits when another client wins the race
                if address := await self.discover():
                    return address
                if has_exited:
                    output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES, 0))
                    raise create_start_error(self._redact, output.read(), command)
                await trio.sleep(_POLL_INTERVAL_S)
        raise RuntimeUnavailableError(f"`{' '.join(command)}` was not ready after {START_TIMEOUT_S} s.")

    async def _wait_for_database(self) -> Address | None:
        """Wait until no process has the database open, or a service appears, and return that service."""
        deadline = trio.current_time() + _DATABASE_TIMEOUT_S
        while not (address := await self.discover()) and self._is_database_open():
            if trio.current_time() > deadline:
                raise RuntimeUnavailableError(
                    f"A process other than the OpenCode service has {self._database} open, such as "
                    "`opencode serve` or `opencode --standalone`. A service would run its sessions twice. "
                    "Exit it, or give its address in MISSIOND_OPENCODE or to `missiond serve --opencode`."
                )
            await trio.sleep(_POLL_INTERVAL_S)
        return address

    def _is_database_open(self) -> bool:
        try:
            with open(f"{self._database.resolve()}-shm", "r+b") as index:
                fcntl.lockf(index, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _SQLITE_CONNECTION_LOCK_OFFSET)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


def create_start_error(redact: Redactor, output: bytes, command: list[str]) -> RuntimeUnavailableError:
    lines = output.decode(errors="replace").strip().splitlines()
    detail = redact(" ".join(line.strip() for line in lines if not line.lstrip().startswith("at ")))
    return RuntimeUnavailableError(
        f"OpenCode did not start ({detail or 'no output'}). Run `{' '.join(command)}` to see why."
    )


def _process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError, OverflowError:
        return False
    return True
