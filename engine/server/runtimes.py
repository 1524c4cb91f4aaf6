"""Construction of the configured runtimes."""

from collections.abc import Mapping

from missiond_protocol.runtimes import BUILT_IN_AGENTS

from ..common.config import Config, ConfigError, RuntimeConfig
from ..runtime.acp import AcpAgent
from ..runtime.interface import Runtime
from ..runtime.opencode import OpenCode
from .credentials import get_secret_variables, remove_credentials


def create_default_runtime(config: Config, environ: Mapping[str, str]) -> Runtime:
    return _create_opencode(config.opencode, environ.get("OPENCODE_SERVER_PASSWORD"), config, config, environ)


def create_named_runtimes(
    config: Config, environ: Mapping[str, str], *, with_built_in: bool = True
) -> dict[str, Runtime]:
    runtimes: dict[str, Runtime] = {}
    built_in = dict.fromkeys(BUILT_IN_AGENTS if with_built_in else (), RuntimeConfig())
    for name, runtime in (built_in | config.runtimes).items():
        if runtime.url is None:
            runtimes[name] = AcpAgent(
                name,
                config.data_dir,
                runtime.command,
                environment=remove_credentials(config, environ),
                variables=runtime.environment,
                reports=runtime.reports,
                max_processes=runtime.max_processes,
                idle_timeout_s=runtime.idle_timeout_s,
            )
            continue
        variable = runtime.password_variable
        if variable and not environ.get(variable):
            raise ConfigError(f"The runtime `{name}` takes its password from {variable}, which is not set.")
        password = environ[variable] if variable else None
        runtimes[name] = _create_opencode(runtime.url, password, runtime, config, environ)
    return runtimes


def _create_opencode(
    url: str | None,
    password: str | None,
    mcp: Config | RuntimeConfig,
    config: Config,
    environ: Mapping[str, str],
) -> Runtime:
    return OpenCode(
        url,
        password,
        environment=remove_credentials(config, environ),
        secret_variables=get_secret_variables(config),
        mcp_host=mcp.mcp_host,
        mcp_port=mcp.mcp_port,
        mcp_url=mcp.mcp_url,
        gate=config.gate,
    )
