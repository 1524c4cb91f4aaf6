"""Environment variables for missions and for the daemon.

A mission gets the environment of the command that started it. The daemon outlives that command and serves
every project, so it gets only user-level variables, without any project's virtualenv or secrets.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..common.config import load_config
from ..common.user_environment import KEEP_VARIABLE, filter_user_environment
from .exits import CliError


def get_command_environment() -> dict[str, str]:
    """Return `os.environ` without the variables that are not valid UTF-8, which JSON cannot encode."""
    surrogates = re.compile("[\ud800-\udfff]")
    return {name: value for name, value in os.environ.items() if not surrogates.search(name + value)}


def get_daemon_environment(environ: Mapping[str, str], directory: Path) -> dict[str, str]:
    """Return the variables of `environ` that a daemon started in `directory` inherits."""
    runtimes = load_config(environ=environ).runtimes.values()
    password_variables = [runtime.password_variable for runtime in runtimes if runtime.password_variable]
    return filter_user_environment(environ, directory, password_variables)


def read_environment_file(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Parse NAME=value lines. The names are added to `MISSIOND_KEEP_ENV`, so that they reach OpenCode."""
    try:
        lines = path.read_text("utf-8-sig", errors="surrogateescape").split("\n")
    except FileNotFoundError:
        return {}
    variables = {}
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if assignment := re.fullmatch(r"""(?:export\s+)?(\w+)\s*=\s*(["']?)([^\0]*)\2""", line):
            variables[assignment[1]] = assignment[3]
        elif line and not line.startswith(("#", ";")):
            raise CliError(f"Line {line_number} of {path} is not NAME=value.")
    inherited_names = [environ.get(KEEP_VARIABLE, ""), variables.get(KEEP_VARIABLE, ""), *variables]
    return variables | {KEEP_VARIABLE: ",".join(filter(None, inherited_names))}
