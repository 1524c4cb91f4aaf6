"""The messages between missiond and its plugin: one JSON object per line, after a first line with the token."""

from typing import Literal

from msgspec import Raw

from missiond_protocol.base import Record

from ...gate import CallOutcome, GateRequest

PROTOCOL_VERSION = 1
CUT_MESSAGE = "missiond paused this response"
"""The error with which the plugin ends a cut stream, so that OpenCode retries the step."""


class Command(Record, omit_defaults=True):
    type: Literal["register", "detach", "withdraw", "admit", "close", "inspect", "open", "environment"]
    root_id: str | None = None
    id: int | None = None
    reply_id: int | None = None
    worker_tools: list[str] | None = None
    excluded_ids: list[str] | None = None
    pause_id: str | None = None
    variables: dict[str, str] | None = None


class Request(Record, tag="request"):
    request: GateRequest


class Result(Record, tag="result"):
    id: int
    outcome: CallOutcome
    child_id: str | None = None


class Reply(Record, tag="reply"):
    id: int
    value: Raw


class ShellTimeout(Record, tag="timeout"):
    shell_id: str
    directory: str


type PluginMessage = Request | Result | Reply | ShellTimeout


class PluginInfo(Record):
    version: int


class ConnectReply(Record):
    output: PluginInfo
