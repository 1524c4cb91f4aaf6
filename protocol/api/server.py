"""Requests that only a daemon serves, since an embedded kernel has no sign-in and no settings file."""

from typing import Annotated, Any

from msgspec import Meta

from ..base import END_OF_TEXT, Record
from .base import Request

# Reject a second slash or a backslash after the first, which browsers parse as the start of a host.
LocalPath = Annotated[str, Meta(max_length=2_000, pattern=r"^/([!-.0-\[\]-~][!-~]*)?" + END_OF_TEXT)]


class SignInLink(Record):
    url: str
    expires_in_s: int


class CreateSignInLink(Request[SignInLink]):
    """Make a link that signs one browser in, once, and takes it to `path`. It needs the bearer token."""

    route = "POST /api/sign-in-links"
    path: LocalPath = "/"


class SettingsStatus(Record):
    settings: dict[str, Any]
    """The effective settings, in the structure of `missiond.toml`, with secrets hidden."""
    restart_required: list[str] = []
    """The keys whose change in the file takes effect only after a restart."""
    error: str | None = None
    """Why the file was not applied."""


class GetSettings(Request[SettingsStatus]):
    """Read the daemon's settings, after applying any change of its settings file."""

    route = "GET /api/settings"
