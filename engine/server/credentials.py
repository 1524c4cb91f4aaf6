"""Reading the daemon's secrets, and keeping them out of shells and logs."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ..common.config import Config, ConfigError
from ..common.daemon_file import TOKEN_VARIABLE
from ..journal.shared import PASSWORD_VARIABLE

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
_MIN_EXPOSED_TOKEN_LENGTH = 16


def get_secret_variables(config: Config) -> set[str]:
    """Return the names of the variables that an agent's shell must not inherit."""
    passwords = [runtime.password_variable for runtime in config.runtimes.values()]
    if config.journal:
        passwords.append(PASSWORD_VARIABLE)
    return {TOKEN_VARIABLE, "MISSIOND_JOURNAL", "OPENCODE_SERVER_PASSWORD", *filter(None, passwords)}


def remove_credentials(config: Config, environ: Mapping[str, str]) -> dict[str, str]:
    hidden = get_secret_variables(config)
    return {name: value for name, value in environ.items() if name not in hidden}


def get_secret_values(config: Config, environ: Mapping[str, str]) -> list[str]:
    """Return the values to redact from the log, except the stored token."""
    found = re.findall(r"://[^/:@]*:([^/]+)@|[?&]password=([^&]+)", config.journal or "")
    journal_passwords = ["".join(groups) for groups in found]
    return [
        *(environ.get(name, "") for name in get_secret_variables(config)),
        *journal_passwords,
        *map(unquote, journal_passwords),
        *(value for webhook in config.webhooks for value in (webhook.url, webhook.secret or "")),
        *config.environment.values(),
    ]


def read_token_variable(config: Config, environ: Mapping[str, str]) -> str | None:
    if not (token := environ.get(TOKEN_VARIABLE)):
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"{TOKEN_VARIABLE} may hold only ASCII letters, digits and punctuation.")
    exposed = config.host not in _LOOPBACK_HOSTS or config.public_url
    if exposed and len(token) < _MIN_EXPOSED_TOKEN_LENGTH:
        raise ConfigError(
            f"{TOKEN_VARIABLE} needs at least {_MIN_EXPOSED_TOKEN_LENGTH} characters "
            "when other machines can reach the daemon."
        )
    return token
