"""Separates the user's environment variables from a project's, for processes that serve every project."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

KEEP_VARIABLE = "MISSIOND_KEEP_ENV"

_USER_LEVEL = re.compile(
    r"HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_\w+|TZ|TMPDIR|XDG_\w+|SSH_AUTH_SOCK"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY|NPM_CONFIG_(REGISTRY|USERCONFIG|CAFILE))"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|BUN_CONFIG_MAX_HTTP_REQUESTS"
    r"|CLAUDE_CONFIG_DIR|CODEX_HOME|GEMINI_CLI_HOME"
    r"|MISSIOND_(?!AGENT_SESSION$)\w+|OPENCODE_(?!SESSION_ID$)\w+"
)
# Only names that mean a model provider and nothing else: `STRIPE_API_KEY`, `GITHUB_TOKEN` and
# `AWS_SECRET_ACCESS_KEY` are as likely to be a project's.
_PROVIDERS = re.compile(
    r"(ANTHROPIC|OPENAI|AZURE_OPENAI|OPENROUTER|GEMINI|GOOGLE_GENERATIVE_AI|XAI|GROQ|MISTRAL|DEEPSEEK|CEREBRAS"
    r"|COHERE|PERPLEXITY|TOGETHER|FIREWORKS|DEEPINFRA|MOONSHOT|MINIMAX|ZHIPU|DASHSCOPE|NVIDIA|NEBIUS|BASETEN"
    r"|OLLAMA|LMSTUDIO|AI_GATEWAY)_(API_KEY|AUTH_TOKEN|BASE_URL)"
    r"|CODEX_API_KEY|CLAUDE_CODE_OAUTH_TOKEN|AZURE_(API_KEY|RESOURCE_NAME)|AWS_BEARER_TOKEN_BEDROCK|GOOGLE_VERTEX_(PROJECT|LOCATION)"
)
_FILE_SETTINGS = ("MISSIOND_CONFIG", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR")


def filter_user_environment(
    environ: Mapping[str, str], directory: Path, extra_names: Collection[str] = ()
) -> dict[str, str]:
    """Return the user-level variables, and `extra_names`, of a process that runs in `directory`."""
    named = {*_list_requested_names(environ), *extra_names}
    kept = {
        name: value
        for name, value in environ.items()
        if _USER_LEVEL.fullmatch(name) or _PROVIDERS.fullmatch(name) or name in named
    }
    for name in _FILE_SETTINGS:
        if kept.get(name):
            kept[name] = str(directory / os.path.expanduser(kept[name]))
    return kept if "PATH" in named else kept | {"PATH": _filter_search_path(environ, directory)}


def list_provider_keys(environ: Mapping[str, str]) -> list[str]:
    return sorted(filter(_PROVIDERS.fullmatch, environ))


def _list_requested_names(environ: Mapping[str, str]) -> set[str]:
    """List the names in `MISSIOND_KEEP_ENV`, and those that the user's own settings refer to."""
    names = set(environ.get(KEEP_VARIABLE, "").replace(",", " ").split())
    config_home = Path(environ.get("XDG_CONFIG_HOME") or _get_home(environ) / ".config")
    directory = Path(environ.get("OPENCODE_CONFIG_DIR") or config_home / "opencode")
    files = [
        directory / "opencode.json",
        directory / "opencode.jsonc",
        Path(environ.get("OPENCODE_CONFIG", "")),
    ]
    texts = [file.read_text(errors="replace") for file in files if file.is_file()]
    for text in [*texts, environ.get("OPENCODE_CONFIG_CONTENT", "")]:
        names.update(re.findall(r"\{env:(\w+)\}", text))
        for listed in re.findall(r'"env"\s*:\s*\[([^\]]*)\]', text):
            names.update(re.findall(r"\w+", listed))
    return names


def _filter_search_path(environ: Mapping[str, str], directory: Path) -> str:
    """Return `PATH` without the project's own directories, and without any virtualenv."""
    project = next((each for each in (directory, *directory.parents) if (each / ".git").exists()), directory)
    roots = [] if _get_home(environ).is_relative_to(project) else [project]
    if environ.get("CONDA_PREFIX") and environ.get("CONDA_DEFAULT_ENV") != "base":
        roots.append(Path(environ["CONDA_PREFIX"]))

    def is_user_level(entry: Path) -> bool:
        return (
            entry.is_absolute()
            and not any(entry.is_relative_to(root) or entry.resolve().is_relative_to(root) for root in roots)
            and not os.path.exists(entry.parent / "pyvenv.cfg")
            and entry.parent.name != "node_modules"
        )

    entries = environ.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(entry for entry in entries if is_user_level(Path(entry))) or os.defpath


def _get_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())
