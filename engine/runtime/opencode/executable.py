"""Lookup of an OpenCode V2 executable: on `PATH`, or fetched once through npm."""

import logging
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import platformdirs
import trio

from ...common.file_lock import lock_file
from ..interface import RuntimeUnavailableError

PINNED_VERSION = "2.2.5"
INSTALL_COMMAND = f"npm install -g @opencode/cli@{PINNED_VERSION}"
VERSION_HINT = f"missiond needs OpenCode V2, and is tested with {PINNED_VERSION}."

_ADDRESS_HINT = "in MISSIOND_OPENCODE or to `missiond serve --opencode`."
_VERSION_TIMEOUT_S = 30
_FETCH_TIMEOUT_S = 900

_log = logging.getLogger(__name__)


async def find_executable(search_path: str | None) -> Path | None:
    if found := shutil.which("opencode", path=search_path):
        require_supported(await _read_version(found), f"`{found}`")
        return Path(found)
    return None


def require_supported(version: str, subject: str) -> None:
    if version.startswith("1."):
        raise RuntimeUnavailableError(
            f"{subject} is OpenCode {version}, and missiond needs OpenCode V2. "
            f"Install it with `{INSTALL_COMMAND}`, or give the address of a V2 server {_ADDRESS_HINT}"
        )


def get_cached_executable(version: str = PINNED_VERSION) -> Path:
    return platformdirs.user_cache_path("missiond") / f"opencode-{version}" / "opencode"


async def fetch_executable(version: str = PINNED_VERSION) -> Path:
    """Return the path of `version` in the user's cache directory, downloading it first if necessary."""
    executable = get_cached_executable(version)
    if executable.exists():
        return executable
    try:
        executable.parent.mkdir(parents=True, exist_ok=True)
        async with lock_file(executable.with_name("lock")):
            if not executable.exists():
                await _download_package(f"{_get_platform_package()}@{version}", executable)
    except (OSError, tarfile.TarError) as error:
        raise RuntimeUnavailableError(
            f"OpenCode could not be unpacked into {executable.parent}: {error}"
        ) from error
    return executable


async def _read_version(executable: str) -> str:
    try:
        with trio.fail_after(_VERSION_TIMEOUT_S):
            result = await trio.run_process([executable, "--version"], capture_stdout=True)
    except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
        raise RuntimeUnavailableError(
            f"`{executable} --version` failed. Install OpenCode again with `{INSTALL_COMMAND}`."
        ) from error
    version = re.search(r"\d+\.\d+\.\d+", result.stdout.decode(errors="replace"))
    return version[0] if version else "unknown"


def _get_platform_package() -> str:
    system = platform.system().lower()
    machine = {"x86_64": "x64", "aarch64": "arm64", "arm64": "arm64"}.get(platform.machine())
    if system not in ("linux", "darwin") or machine is None:
        raise RuntimeUnavailableError(
            f"OpenCode cannot be fetched for {system} on {platform.machine()}. "
            f"Put `opencode` on PATH, or give the address of a server {_ADDRESS_HINT}"
        )
    name = f"@opencode/cli-{system}-{machine}"
    if system == "linux":
        if machine == "x64" and "avx2" not in Path("/proc/cpuinfo").read_text():
            name += "-baseline"
        if platform.libc_ver()[0] != "glibc":
            name += "-musl"
    return name


async def _download_package(package: str, executable: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise RuntimeUnavailableError(
            "OpenCode V2 is not installed, and there is no npm to fetch it with. Install Node.js, "
            f"put `opencode` on PATH, or give the address of a server {_ADDRESS_HINT}"
        )
    _log.warning("Fetching %s through npm. This happens once.", package)
    with tempfile.TemporaryDirectory(dir=executable.parent) as temp_directory:
        with trio.move_on_after(_FETCH_TIMEOUT_S) as cancel_scope:
            result = await trio.run_process(
                [npm, "pack", package],
                cwd=temp_directory,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        if cancel_scope.cancelled_caught or result.returncode:
            raise RuntimeUnavailableError(
                f"`npm pack {package}` failed. Run it yourself to see why, or put `opencode` on PATH."
            )
        unpacked = await trio.to_thread.run_sync(
            _unpack_archive, Path(temp_directory), abandon_on_cancel=True
        )
        unpacked.replace(executable)


def _unpack_archive(directory: Path) -> Path:
    unpacked = directory / "opencode"
    with tarfile.open(next(directory.glob("*.tgz")), "r|gz") as archive:
        for member in archive:
            if member.name == "package/bin/opencode" and (source := archive.extractfile(member)):
                with unpacked.open("wb") as target:
                    shutil.copyfileobj(source, target)
    unpacked.chmod(0o755)
    return unpacked
