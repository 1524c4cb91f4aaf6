"""The parts of ACP version 1 that missiond reads. Unknown fields are ignored."""

from typing import Annotated, Any

from msgspec import Meta, Raw

from missiond_protocol.base import Record

PROTOCOL_VERSION = 1
AUTHENTICATION_REQUIRED = -32000

_TokenCount = Annotated[int, Meta(ge=0, le=10**12)]


class Empty(Record):
    pass


class McpCapabilities(Record):
    http: bool = False


class SessionCapabilities(Record):
    resume: Empty | None = None


class AgentCapabilities(Record):
    load_session: bool = False
    mcp_capabilities: McpCapabilities = McpCapabilities()
    session_capabilities: SessionCapabilities = SessionCapabilities()


class AgentInfo(Record):
    version: str = "unknown"


class Initialized(Record):
    protocol_version: int
    agent_capabilities: AgentCapabilities = AgentCapabilities()
    agent_info: AgentInfo | None = None


class Mode(Record):
    id: str
    description: str | None = None


class Modes(Record):
    current_mode_id: str
    available_modes: list[Mode] = []


class Model(Record):
    model_id: str
    name: str = ""


class Models(Record):
    available_models: list[Model] = []


class ConfigValue(Record):
    """A value, or a group of values in `options`."""

    value: str | None = None
    name: str = ""
    options: list[ConfigValue] = []


class ConfigOption(Record):
    id: str
    category: str | None = None
    options: list[ConfigValue] = []

    def list_values(self) -> dict[str, str]:
        """Map each value to its display name."""
        values = (value for entry in self.options for value in (entry, *entry.options))
        return {each.value: each.name for each in values if each.value}


class SessionOpened(Record):
    session_id: str | None = None
    modes: Modes | None = None
    models: Models | None = None
    config_options: list[ConfigOption] | None = None

    def find_option(self, category: str) -> ConfigOption | None:
        return next((option for option in self.config_options or () if option.category == category), None)


class TokenUsage(Record):
    total_tokens: _TokenCount = 0
    thought_tokens: _TokenCount | None = None


class PromptResult(Record):
    stop_reason: str
    usage: TokenUsage | None = None


class Notification(Record):
    session_id: str
    update: Raw


class UpdateKind(Record):
    session_update: str


class Content(Record):
    text: str = ""


class MessageChunk(Record):
    content: Content


class Cost(Record):
    amount: Annotated[float, Meta(ge=0, le=1e9)]
    currency: str


class UsageUpdate(Record):
    used: _TokenCount = 0
    cost: Cost | None = None


class ToolContent(Record):
    content: Content | None = None


class ToolLocation(Record):
    path: str


class ToolCallUpdate(Record):
    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    raw_output: Any = None
    content: list[ToolContent] | None = None
    locations: list[ToolLocation] | None = None


class PermissionOption(Record):
    option_id: str
    kind: str


class PermissionRequest(Record):
    tool_call: ToolCallUpdate
    options: list[PermissionOption]
