"""The daemon's settings: flags, then `MISSIOND_*` variables, then `missiond.toml`.

No file inside a project is ever read. Every command imports this module, so it must import quickly.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
import platformdirs
from msgspec import Meta

from missiond_protocol.base import Directory, Input, Name, Variables
from missiond_protocol.errors import InvalidInput
from missiond_protocol.runtimes import BUILT_IN_AGENTS
from missiond_protocol.validation_errors import describe_validation_error

from .settings import Count, Seconds, Settings

_PREFIX = "MISSIOND_"
_SECTION_SEPARATOR = "__"
_HIDDEN = "(hidden)"
_LOG_LEVELS = ("debug", "info", "warning", "error")

# No `user:password@`, which would show in logs and in the process list.
Url = Annotated[str, Meta(pattern=r"^https?://(\[[0-9A-Fa-f:]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?$")]
Port = Annotated[int, Meta(ge=0, le=65_535)]


class ConfigError(InvalidInput):
    """An invalid setting. The message names the setting and its source."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid-config", message)


class RuntimeConfig(Input, rename=None):
    """An OpenCode server at `url`, or the ACP agent that `command` starts. A built-in agent needs neither."""

    url: Url | None = None
    command: list[Directory] = []
    environment: Variables = {}
    """Variables that are added to an ACP agent's."""
    reports: list[Literal["tokens", "cost"]] = []
    """The usage that `command` reports, and that a budget can therefore limit."""
    max_processes: Count = 16
    idle_timeout_s: Seconds = 120
    password_variable: Name | None = None
    """The environment variable that holds its password."""
    mcp_host: Name = "127.0.0.1"
    mcp_port: Port = 0
    """Where missiond listens for this runtime's tool calls."""
    mcp_url: Url | None = None
    """The listener's URL as seen by the runtime, if it differs from `mcp_host` and `mcp_port`."""


class Config(Settings):
    """The kernel's settings and the daemon's own, in the shape of `missiond.toml`."""

    host: Name = "127.0.0.1"
    port: Port | None = None
    """None selects the default port, or a free one if that is in use. 0 always selects a free one."""
    public_url: Url | None = None
    """The address that browsers use, when the daemon is behind a proxy."""
    allowed_hosts: list[Name] = []
    """Additional names accepted in the Host header."""
    data: Directory | None = None
    journal: Annotated[str, Meta(pattern=r"^postgres(ql)?://")] | None = None
    """A PostgreSQL URL. If None, the journal is a SQLite file in the data directory."""
    opencode: Url | None = None
    mcp_host: Name = "127.0.0.1"
    mcp_port: Port = 0
    mcp_url: Url | None = None
    """As in `RuntimeConfig`, for the runtime of projects that name none."""
    gate: bool = True
    """Whether missiond installs and uses its plugin on a local OpenCode."""
    runtimes: dict[Name, RuntimeConfig] = {}
    log_level: str = "info"

    def __post_init__(self) -> None:
        for name, runtime in self.runtimes.items():
            if (runtime.url and runtime.command) or not (
                runtime.url or runtime.command or name in BUILT_IN_AGENTS
            ):
                raise ValueError(f"`runtimes.{name}` needs either `url` or `command`")
        if self.log_level.lower() not in _LOG_LEVELS:
            raise ValueError(
                f"`log_level` is {self.log_level!r}, and must be one of {', '.join(_LOG_LEVELS)}"
            )

    @property
    def data_dir(self) -> Path:
        return (
            Path(self.data).expanduser().absolute() if self.data else platformdirs.user_data_path("missiond")
        )

    @property
    def settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in Settings.__struct_fields__})


def get_config_path(environ: Mapping[str, str] = os.environ) -> Path:
    named = environ.get(f"{_PREFIX}CONFIG")
    return Path(named).expanduser() if named else platformdirs.user_config_path("missiond") / "missiond.toml"


def load_config(*, environ: Mapping[str, str] = os.environ, **flags: object) -> Config:
    """Merge the file, `environ` and `flags`. A flag has its setting's name, and is ignored if None."""
    path = get_config_path(environ)
    layers = {str(path): _read_file(path, required=bool(environ.get(f"{_PREFIX}CONFIG")))}
    layers |= _read_variables(environ)
    for name, value in flags.items():
        if value is not None:
            layers[f"--{name.replace('_', '-')}"] = {name: str(value) if isinstance(value, Path) else value}

    # Validate after each layer, so that an error can name its source.
    merged: dict[str, Any] = {"budget": msgspec.to_builtins(Settings().budget)}
    for source, layer in layers.items():
        merged = _merge_layers(merged, layer)
        try:
            config = msgspec.convert(merged, Config, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"{source}: {describe_validation_error(str(error))}") from None
    return config


def redact_config(config: Config) -> dict[str, Any]:
    """Return all settings as plain values, including defaults, with secrets redacted."""
    return {**_redact_value(config), "data": str(config.data_dir)}


def _redact_value(value: Any, name: str = "") -> Any:
    """Redact `value` recursively. Only the scheme, host and port of a URL are kept."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict) and name == "environment":
        return dict.fromkeys(value, _HIDDEN)
    if isinstance(value, list) and name == "command":
        return value[:1] + [_HIDDEN] * len(value[1:])
    if isinstance(value, dict):
        return {key: _redact_value(each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_redact_value(each) for each in value]
    if isinstance(value, str) and name in ("url", "journal", "opencode"):
        address = urlsplit(value)
        origin = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        return origin if origin == value.rstrip("/") else f"{origin} (the rest is hidden)"
    return _HIDDEN if value and name == "secret" else value


def _read_file(path: Path, *, required: bool) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not required:
            return {}
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply") from None
    # Resolve `data` relative to the file, so that it does not depend on the working directory.
    if isinstance(data := table.get("data"), str) and data:
        table["data"] = str(path.absolute().parent / os.path.expanduser(data))
    return table


def _read_variables(environ: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Map `MISSIOND_PORT` to `port`, and `MISSIOND_STALLS__IDLE_S` to `idle_s` in `[stalls]`."""
    layers = {}
    for variable, value in sorted(environ.items()):
        section, *keys = variable.removeprefix(_PREFIX).split(_SECTION_SEPARATOR)
        section = section.lower()
        if variable.startswith(_PREFIX) and value and section in Config.__struct_fields__:
            nested: Any = value
            for key in reversed(keys):
                nested = {key if section == "environment" else key.lower(): nested}
            layers[variable] = {section: nested}
    return layers


def _merge_layers(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge_layers(base.get(key), value) for key, value in override.items()}
    return override
