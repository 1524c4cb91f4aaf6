"""The subset of OpenCode's JSON that missiond reads. Other fields, such as provider keys, are skipped."""

from typing import Any

from msgspec import Raw, Struct, field

from missiond_protocol.base import Record
from missiond_protocol.conversation import FormField

from ..decoding import decode as decode
from ..values import Outcome

Metadata = dict[str, Any]


class Cursor(Record):
    next: str | None = None


class Data[T](Struct):
    """The envelope of most responses."""

    data: T
    cursor: Cursor = Cursor()


class Failure(Record):
    tag: str = field(default="", name="_tag")
    kind: str = ""
    message: str = ""


class ServerInfo(Record):
    version: str
    pid: int


class ServiceFile(Record):
    url: str
    pid: int
    password: str


class Location(Record):
    directory: str


class Error(Record):
    type: str = ""
    message: str = ""
    status: int | None = None


class Times(Record):
    created: float = 0
    started: float = 0
    completed: float | None = None


class CacheTokens(Record):
    read: float = 0
    write: float = 0


class Tokens(Record):
    input: float = 0
    output: float = 0
    reasoning: float = 0
    cache: CacheTokens = CacheTokens()

    @property
    def cached(self) -> int:
        return int(self.cache.read + self.cache.write)

    @property
    def total(self) -> int:
        return int(self.input + self.output + self.reasoning)


class ModelRef(Record):
    provider_id: str = field(name="providerID")
    id: str
    variant: str | None = None


class SessionFields(Record):
    """The fields that a session and its creation event share."""

    location: Location
    parent_id: str | None = field(default=None, name="parentID")
    title: str = ""
    agent: str | None = None
    model: ModelRef | None = None
    metadata: Metadata = {}
    time: Times = Times()
    outcome: Outcome | None = None
    cost: float = 0
    tokens: Tokens = Tokens()


class Session(SessionFields):
    id: str
    permissions: list[dict[str, str]] = []


class Interruption(Record):
    interrupted: bool


class Payload(Record):
    text: str = ""
    metadata: Metadata = {}


class Input(Record):
    type: str
    payload: Payload = Payload()


class InboxEntry(Input):
    id: str
    time: Times = Times()


class Content(Record):
    text: str = ""


class ToolState(Record):
    status: str = "running"
    input: dict[str, Any] | str = ""
    """Text while the model is still writing it."""
    content: list[Content] = []
    metadata: Metadata = {}
    error: Error | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return self.input if isinstance(self.input, dict) else {}


class Part(Record):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    state: ToolState = ToolState()
    time: Times = Times()


class Message(Record):
    id: str
    type: str
    time: Times
    text: str = ""
    metadata: Metadata = {}
    content: list[Part] = []
    agent: str | None = None
    model: ModelRef | None = None
    error: Error | None = None


class Shell(Record):
    id: str
    status: str = "running"
    command: str = ""
    pid: int | None = None
    exit: int | str | None = None
    time: Times = Times()
    metadata: Metadata = {}


class Field(FormField):
    required: bool = False


class Form(Record):
    id: str
    session_id: str = field(name="sessionID")
    title: str = ""
    fields: list[Field] = []
    metadata: Metadata = {}


class Permission(Record):
    id: str
    session_id: str = field(name="sessionID")
    action: str
    resources: list[str] = []
    message: str = ""
    source: Metadata = {}


class Agent(Record):
    id: str
    mode: str
    hidden: bool = False
    description: str = ""
    model: ModelRef | None = None


class Variant(Record):
    id: str


class Capabilities(Record):
    tools: bool = False


class Price(Record):
    input: float = 0
    output: float = 0


class Model(Record):
    provider_id: str = field(name="providerID")
    id: str
    name: str = ""
    enabled: bool = True
    capabilities: Capabilities = Capabilities()
    variants: list[Variant] = []
    cost: list[Price] = []


class McpConfig(Struct):
    servers: dict[str, Raw] = {}


class Config(Struct):
    mcp: McpConfig = field(default_factory=McpConfig)
    experimental: dict[str, Any] | None = None


class ConfigEntry(Record):
    path: str | None = None
    info: Config = field(default_factory=Config)


class Schema(Struct):
    properties: dict[str, Schema] = {}
    description: str = ""
    minimum: Any = None
    maximum: Any = None


class Components(Struct):
    schemas: dict[str, Schema]


class OpenApi(Struct):
    components: Components


class McpStatus(Record):
    status: str
    error: str = ""


class McpServer(Record):
    name: str
    status: McpStatus
    title: str | None = None


class McpResource(Record):
    server: str
    name: str


class McpResources(Record):
    templates: list[McpResource]


class Event(Record):
    type: str
    data: Raw
    created: float = 0
    location: Location | None = None
