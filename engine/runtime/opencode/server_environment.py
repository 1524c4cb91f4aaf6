"""The environment of an OpenCode server that missiond starts.

The server is shared by all projects and by the user's own conversations. Providers, MCP servers and subagent
shells all use its environment. So it gets that of a new terminal in the home directory, plus the user-level
variables of this process, and no variable of the project that happened to start it.
"""

import logging
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import trio

from ...common.user_environment import filter_user_environment

_LOGIN_SHELL_TIMEOUT_S = 10
_SHELL_STATE_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")

_log = logging.getLogger(__name__)


def remove_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    """Remove the variables that grant access to the daemon or to the runtime."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith("MISSIOND_") and name not in ("OPENCODE_SERVER_PASSWORD", "OPENCODE_PASSWORD")
    }


async def build_server_environment(
    environment: Mapping[str, str], home: Path, secret_variables: Collection[str]
) -> dict[str, str]:
    try:
        directory = Path.cwd()
    except FileNotFoundError:
        directory = home
    inherited = remove_credentials(filter_user_environment(environment, directory))
    login = await _read_login_environment(inherited, home)
    path_entries = os.pathsep.join((inherited.get("PATH", ""), login.get("PATH", ""))).split(os.pathsep)
    # These select the registration file and the database, which must be those that `Service` inspects.
    excluded = ("XDG_STATE_HOME", "XDG_DATA_HOME", "OPENCODE_DB", *_SHELL_STATE_VARIABLES)
    merged = {name: value for name, value in login.items() if name not in excluded} | inherited
    merged["PATH"] = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, path_entries)))
    return {name: value for name, value in remove_credentials(merged).items() if name not in secret_variables}


async def _read_login_environment(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """Return what the user's shell profile exports, or nothing if `SHELL` is unset, fails or times out."""
    if not (shell := environment.get("SHELL")):
        return {}

    async def kill_process_group(process: trio.Process) -> None:
        os.killpg(process.pid, signal.SIGKILL)

    try:
        # A profile can print anything, so the variables go to a file and not to stdout.
        with tempfile.NamedTemporaryFile() as output, trio.fail_after(_LOGIN_SHELL_TIMEOUT_S):
            await trio.run_process(
                [shell, "-l", "-i", "-c", f"/usr/bin/env -0 >> {shlex.quote(output.name)}"],
                env=environment,
                cwd=home,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                deliver_cancel=kill_process_group,
            )
            entries = os.fsdecode(output.read()).split("\0")
    except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
        _log.warning("OpenCode starts without the profile variables of %s: %r", shell, error)
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)
