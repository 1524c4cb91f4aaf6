"""The `unit` and `completion` commands."""

import os
import plistlib
import re
import sys
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from ...common.config import get_config_path, load_config
from ..environment import get_daemon_environment
from ..exits import is_json_mode
from ..launch import build_serve_command, get_log_path
from ..options import data_option, json_option
from ..output import print_note, print_result

_UNIT_VARIABLES = re.compile(
    r"PATH|MISSIOND_(CONFIG|KEEP_ENV)|XDG_(CONFIG|DATA|STATE|CACHE)_HOME|OPENCODE_(CONFIG\w*|DB)"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY|NPM_CONFIG_(REGISTRY|USERCONFIG|CAFILE))|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
)
_SECRET_IN_CONFIG = re.compile(
    r"key|token|secret|password|auth|headers|environment|://[^/\s]*@", re.IGNORECASE
)
_OPEN_FILE_LIMIT = 10_240
"""launchd's default is 256. This is `OPEN_MAX` on macOS."""

_SYSTEMD_UNIT = """\
[Unit]
Description=missiond

[Service]
# Provider keys go in the --environment-file, as NAME=value lines.
ExecStart={command}
{environment}
Restart=on-failure
RestartSec=2
# The OpenCode service that the daemon starts is shared with the user, and must outlive the daemon.
KillMode=process
TimeoutStopSec=10

[Install]
WantedBy=default.target
"""


@click.command()
@click.argument("manager", type=click.Choice(["systemd", "launchd"]), required=False)
@json_option
@data_option
def unit(manager: str | None, data: Path | None) -> None:
    """Print a systemd or launchd unit for the daemon.

    \b
      missiond unit systemd > ~/.config/systemd/user/missiond.service
      missiond unit launchd > ~/Library/LaunchAgents/missiond.plist
    """
    data_dir = load_config(data=data).data_dir
    inherited = get_daemon_environment(os.environ, Path.cwd())
    environment = {name: value for name, value in inherited.items() if _UNIT_VARIABLES.fullmatch(name)}
    key_file = get_config_path().absolute().with_name("environment")
    for name in [name for name, value in environment.items() if _may_contain_secret(name, value)]:
        del environment[name]
        print_note(f"{name} may contain a secret, so it is not in the unit. Add it to {key_file}")
    command = build_serve_command(data_dir, "--environment-file", str(key_file))
    if (manager or ("launchd" if sys.platform == "darwin" else "systemd")) == "launchd":
        agent = {
            "Label": "missiond",
            "ProgramArguments": command,
            "SoftResourceLimits": {"NumberOfFiles": _OPEN_FILE_LIMIT},
            "AbandonProcessGroup": True,
            "EnvironmentVariables": environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardErrorPath": str(get_log_path(data_dir)),
        }
        _print_text("unit", plistlib.dumps(agent).decode())
    else:
        text = _SYSTEMD_UNIT.format(
            command=" ".join(_quote_for_systemd(word).replace("$", "$$") for word in command),
            environment="\n".join(
                f"Environment={_quote_for_systemd(f'{n}={v}')}" for n, v in environment.items()
            ),
        )
        _print_text("unit", text)


def _may_contain_secret(name: str, value: str) -> bool:
    if name == "OPENCODE_CONFIG_CONTENT":
        return bool(_SECRET_IN_CONFIG.search(value))
    return name.upper().endswith(("_PROXY", "_REGISTRY")) and "@" in value


def _quote_for_systemd(word: str) -> str:
    """Quote `word` for a systemd unit file."""
    return '"' + word.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("%"): "%%"}) + '"'


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@json_option
def completion(shell: str) -> None:
    """Print the script that completes commands, options and missions.

    \b
      eval "$(missiond completion bash)"
      missiond completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    root = click.get_current_context().find_root().command
    _print_text("script", completer(root, {}, "missiond", "_MISSIOND_COMPLETE").source())


def _print_text(name: str, text: str) -> None:
    if is_json_mode():
        print_result({name: text})
    else:
        click.echo(text.rstrip("\n"))
