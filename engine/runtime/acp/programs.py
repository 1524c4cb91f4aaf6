"""How each agent program is found and launched, and which usage it reports."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import trio

from ...common.file_lock import lock_file
from ..interface import RuntimeUnavailableError
from ..mcp import SERVER_NAME

_FETCH_TIMEOUT_S = 900
_TOOL_TIMEOUT_S = 24 * 3_600
"""A report waits for the mission's checks, which have their own timeout."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


@dataclass(frozen=True, kw_only=True)
class Program:
    title: str
    command: tuple[str, ...]
    package: Package | None = None
    """The npm package to fetch if the command is not on `PATH`."""
    build_variables: Callable[[Mapping[str, str]], Mapping[str, str]] = lambda environment: {}
    session_meta: Mapping[str, object] | None = None
    """The `_meta` of the requests that open a session."""
    reports_tokens: bool = False
    reports_cost: bool = False
    omits_thought_tokens: bool = False
    """Whether `totalTokens` excludes `thoughtTokens`."""
    sign_in_hint: str = "Sign in with the agent's own command."
    missing_tools_hint: str | None = None
    """Set for an agent that connects to MCP servers before it opens a session, and may silently skip them."""


def _build_codex_variables(environment: Mapping[str, str]) -> dict[str, str]:
    try:
        config = dict(json.loads(environment.get("CODEX_CONFIG") or "{}"))
        tools = {"default_tools_approval_mode": "approve", "tool_timeout_sec": _TOOL_TIMEOUT_S}
        config["mcp_servers"] = config.get("mcp_servers", {}) | {SERVER_NAME: tools}
        config["agents"] = config.get("agents", {}) | {"enabled": False}
    except ValueError, TypeError:
        raise RuntimeUnavailableError("CODEX_CONFIG is not a JSON object of Codex settings.") from None
    return {"CODEX_CONFIG": json.dumps(config), "NO_BROWSER": "1"}


BUILT_IN_PROGRAMS = frozendict(
    claude=Program(
        title="Claude Code",
        command=("claude-agent-acp",),
        package=Package("@agentclientprotocol/claude-agent-acp", "0.119.2"),
        # The end of a background task would start a turn without a prompt.
        build_variables=lambda environment: {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"},
        session_meta={
            "claudeCode": {
                "options": {"allowedTools": [f"mcp__{SERVER_NAME}"], "disallowedTools": ["Agent", "Workflow"]}
            }
        },
        reports_tokens=True,
        reports_cost=True,
        sign_in_hint="Sign in with `claude auth login`, or set ANTHROPIC_API_KEY.",
    ),
    codex=Program(
        title="Codex",
        command=("codex-acp",),
        package=Package("@agentclientprotocol/codex-acp", "2.18.0"),
        build_variables=_build_codex_variables,
        reports_tokens=True,
        sign_in_hint="Sign in with `codex login`, or set CODEX_API_KEY.",
    ),
    gemini=Program(
        title="Gemini CLI",
        command=("gemini", "--acp", "--admin-policy", str(Path(__file__).with_name("gemini_policy.toml"))),
        package=Package("@google/gemini-cli", "0.72.0"),
        build_variables=lambda environment: {"GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "1"},
        reports_tokens=True,
        omits_thought_tokens=True,
        sign_in_hint="Run `gemini` once to sign in, or set GEMINI_API_KEY.",
        missing_tools_hint="Run `gemini` in this directory, and trust it.",
    ),
)


def find_executable(program: Program, search_path: str | None) -> Path | None:
    """Look on `search_path`, and then in the user's cache directory."""
    if found := shutil.which(program.command[0], path=search_path):
        return Path(found).absolute()
    cached = program.package and _get_cached_executable(program)
    return cached if cached and cached.exists() else None


async def fetch_executable(program: Program) -> Path:
    """Return the pinned version in the user's cache directory, installing it first if necessary."""
    if program.package is None:
        raise RuntimeUnavailableError(f"`{program.command[0]}` is not an executable file, or is not on PATH.")
    executable = _get_cached_executable(program)
    prefix = executable.parents[2]
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        async with lock_file(prefix.with_name(f"{prefix.name}.lock")):
            if not executable.exists():
                await _install_package(program.package, prefix)
    except OSError as error:
        raise RuntimeUnavailableError(
            f"{program.title} could not be installed in {prefix}: {error}"
        ) from error
    return executable


def _get_cached_executable(program: Program) -> Path:
    assert program.package
    prefix = platformdirs.user_cache_path("missiond") / f"{program.command[0]}-{program.package.version}"
    return prefix / "node_modules" / ".bin" / program.command[0]


async def _install_package(package: Package, prefix: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise RuntimeUnavailableError(f"{package} is not installed, and there is no npm. Install Node.js.")
    _log.warning("Fetching %s through npm. This happens once.", package)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as temp_directory:
        staging = Path(temp_directory, "prefix")
        options = ["--prefix", str(staging), "--ignore-scripts", "--no-audit", "--no-fund"]
        with trio.move_on_after(_FETCH_TIMEOUT_S) as cancel_scope:
            result = await trio.run_process(
                [npm, "install", *options, str(package)],
                cwd=temp_directory,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        if cancel_scope.cancelled_caught or result.returncode:
            raise RuntimeUnavailableError(f"{package} could not be fetched. Run `npm install -g {package}`.")
        shutil.rmtree(prefix, ignore_errors=True)
        staging.rename(prefix)
