"""Conversion of OpenCode's JSON to the engine's values."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from missiond_protocol.conversation import FormField, Message, Origin, Question, ToolCall
from missiond_protocol.selection import Catalog, CatalogAgent, CatalogModel, Execution, ModelRef

from ..redaction import Redactor
from ..values import InboxItem, Marker, Session, Shell
from . import wire

INPUT_TYPES = ("user", "synthetic")
SUBAGENT_PREAMBLE = "You are a subagent spawned by another session.\n"
METADATA_KEY = "missiond"
"""missiond's key in the metadata of sessions, messages and shells."""

_DEFAULT_VARIANT = "default"
_RESULT_SOURCES: dict[str, tuple[Origin, str]] = {
    "subagent": ("subagent-result", "childID"),
    "shell": ("shell-result", "shellID"),
}


def build_metadata(marker: Marker | None) -> wire.Metadata:
    return {METADATA_KEY: marker} if marker else {}


def get_string(metadata: wire.Metadata, key: str) -> str | None:
    """Return the value of `key` if it is a string. Any client can write metadata, so its types are not guaranteed."""
    value = metadata.get(key)
    return value if isinstance(value, str) else None


def convert_session(session_id: str, info: wire.SessionFields) -> Session:
    return Session(
        id=session_id,
        directory=info.location.directory,
        parent_id=info.parent_id,
        title=info.title,
        execution=Execution(agent=info.agent, model=_convert_model(info.model)),
        marker=_read_marker(info.metadata),
        created_at=int(info.time.created),
        outcome=info.outcome,
        cost=info.cost,
        tokens=info.tokens.total,
        cached_tokens=info.tokens.cached,
    )


def convert_input(
    item_id: str, kind: str, payload: wire.Payload | wire.Message, created_at: float
) -> InboxItem:
    """Convert an input. One from a subagent call that continues a child is unmarked, so its origin is `person`."""
    marker = _read_marker(payload.metadata)
    origin: Origin
    source_id = None
    if marker:
        origin = "mission"
    elif kind == "user":
        origin = "subagent-call" if payload.text.startswith(SUBAGENT_PREAMBLE) else "person"
    else:
        origin, key = _RESULT_SOURCES.get(get_string(payload.metadata, "source") or "", ("runtime", ""))
        source_id = get_string(payload.metadata, key)
        if origin == "runtime" and (source_id := get_string(payload.metadata, "jobID")):
            origin = "shell-result"
    return InboxItem(
        id=item_id,
        origin=origin,
        text=payload.text,
        created_at=int(created_at),
        marker=marker,
        source_id=source_id,
    )


def convert_queued_input(entry: wire.InboxEntry) -> InboxItem:
    return convert_input(entry.id, entry.type, entry.payload, entry.time.created)


def convert_delivered_input(message: wire.Message) -> InboxItem:
    return convert_input(message.id, message.type, message, message.time.created)


def convert_input_message(item: InboxItem, kind: str) -> Message:
    role: Any = kind
    return Message(id=item.id, role=role, created_at=item.created_at, text=item.text, origin=item.origin)


def convert_assistant_message(message: wire.Message, redact: Redactor) -> Message:
    return Message(
        id=message.id,
        role="assistant",
        created_at=int(message.time.created),
        text="\n".join(part.text for part in message.content if part.type == "text"),
        finished=message.time.completed is not None,
        tool_calls=[_convert_tool_call(part) for part in message.content if part.type == "tool"],
        agent=message.agent,
        model=_convert_model(message.model),
        error=format_error(message.error, redact) if message.error else None,
    )


def format_error(error: wire.Error, redact: Redactor) -> str:
    text = redact(error.message or error.type)
    # A response that fails while it is read has the status 200, which explains nothing.
    omits_status = error.status in (None, 0, 200) or str(error.status) in text
    return text if omits_status else f"{text} (HTTP {error.status})"


def convert_shell(info: wire.Shell, directory: str, *, foreground: bool) -> Shell:
    session_id = get_string(info.metadata, "sessionID")
    return Shell(
        id=info.id,
        directory=directory,
        session_id=session_id,
        foreground=foreground,
        started_at=int(info.time.started),
        command=info.command,
        pid=info.pid,
    )


def convert_form(form: wire.Form, directory: str) -> Question:
    tool = form.metadata.get("tool")
    source = tool if isinstance(tool, dict) else {}
    return Question(
        id=form.id,
        kind="form",
        session_id=form.session_id,
        directory=directory,
        title=form.title,
        fields=[_convert_form_field(field, form) for field in form.fields],
        message_id=get_string(source, "messageID"),
        tool_call_id=get_string(source, "id"),
    )


def _convert_form_field(field: wire.Field, form: wire.Form) -> FormField:
    """Convert `field`. External fields and those of the question tool need an answer, although not `required`."""
    required = field.required or field.type == "external" or form.metadata.get("kind") == "question"
    return replace(FormField(**asdict(field)), required=required)


def convert_permission(request: wire.Permission, directory: str) -> Question:
    return Question(
        id=request.id,
        kind="permission",
        session_id=request.session_id,
        directory=directory,
        title=request.message,
        action=request.action,
        resources=request.resources,
        message_id=get_string(request.source, "messageID"),
        tool_call_id=get_string(request.source, "id"),
    )


def convert_catalog(
    agents: list[wire.Agent], models: list[wire.Model], default: wire.Model | None
) -> Catalog:
    visible = [agent for agent in agents if not agent.hidden]
    return Catalog(
        agents=[_convert_agent(agent) for agent in visible],
        models=[
            CatalogModel(
                provider_id=model.provider_id,
                id=model.id,
                name=model.name,
                variants=[variant.id for variant in model.variants],
                priced=any(price.input or price.output for price in model.cost),
            )
            for model in models
            if model.enabled and model.capabilities.tools
        ],
        # OpenCode lists its default agent first.
        default_agent=next((agent.id for agent in visible if agent.mode != "subagent"), None),
        default_model=ModelRef(provider_id=default.provider_id, id=default.id) if default else None,
    )


def _convert_agent(agent: wire.Agent) -> CatalogAgent:
    mode: Any = agent.mode
    return CatalogAgent(
        id=agent.id, mode=mode, description=agent.description, model=_convert_model(agent.model)
    )


def _read_marker(metadata: wire.Metadata) -> Marker | None:
    try:
        return msgspec.convert(metadata[METADATA_KEY], Marker) if METADATA_KEY in metadata else None
    except msgspec.ValidationError:
        return None


def _convert_model(model: wire.ModelRef | None) -> ModelRef | None:
    if model is None:
        return None
    variant = None if model.variant == _DEFAULT_VARIANT else model.variant
    return ModelRef(provider_id=model.provider_id, id=model.id, variant=variant)


def _convert_tool_call(part: wire.Part) -> ToolCall:
    state = part.state
    status: Any = state.status if state.status in ("completed", "error") else "running"
    return ToolCall(
        id=part.id,
        name=part.name,
        status=status,
        input=state.arguments,
        output=state.error.message if state.error else "\n".join(content.text for content in state.content),
        child_id=get_child_id(part),
        answers=state.metadata.get("answers") if part.name == "question" else None,
    )


def get_child_id(part: wire.Part) -> str | None:
    """Return the id of the session that a subagent call started or continued."""
    if part.name != "subagent":
        return None
    named = get_string(part.state.arguments, "sessionID") if part.state.status == "running" else None
    return get_string(part.state.metadata, "sessionID") or named
