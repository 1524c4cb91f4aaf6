"""Translation between chat completions, which `ScriptedModel` speaks, and the model APIs of the ACP agents.

A script uses the same tool names for every agent: `shell` with `command`, and `mission_NAME`.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from .model_request import Call, Usage

type Json = dict[str, Any]

_MISSION_PREFIX = "mission_"


@dataclass(frozen=True)
class Dialect:
    convert_messages: Callable[[Json], Iterator[Json]]
    list_tools: Callable[[Json], list[str]]
    """Empty for a side request, such as one for a title."""
    encode_events: Callable[[str, list[Call], Usage], Iterator[Json]]


def _join_text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def _make_result(call_id: str, text: str) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _make_text_message(role: str, text: str) -> Json:
    """The agents' own reminders, and missiond's role context, are sent as user text in angle brackets."""
    is_system = role not in ("user", "assistant", "model") or text.lstrip().startswith(
        ("<system-reminder", "<environment_context", "<session_context", "<mission-context", "<turn_aborted")
    )
    return {"role": "system" if is_system else "user" if role == "user" else "assistant", "content": text}


def _convert_claude_messages(body: Json) -> Iterator[Json]:
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_result":
                text = _join_text(block.get("content"))
                yield _make_result(block["tool_use_id"], text.partition("<system-reminder>")[0].strip())
            elif block["type"] == "text":
                yield _make_text_message(message["role"], block["text"])


def _list_claude_tools(body: Json) -> list[str]:
    return [tool["name"].replace("mcp__mission__", _MISSION_PREFIX) for tool in body.get("tools", ())]


def _encode_claude_events(text: str, calls: list[Call], usage: Usage) -> Iterator[Json]:
    message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": usage.input_tokens}}}
    blocks: list[tuple[Json, Json]] = []
    if text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": text}))
    for call in calls:
        name = "Bash" if call.tool == "shell" else call.tool.replace(_MISSION_PREFIX, "mcp__mission__")
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        blocks.append(({"type": "tool_use", "id": call.id, "name": name, "input": {}}, delta))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage.output_tokens}}
    yield {"type": "message_stop"}


def _convert_codex_messages(body: Json) -> Iterator[Json]:
    for item in body["input"]:
        if item.get("type") == "function_call_output":
            text = _join_text(item["output"])
            yield _make_result(item["call_id"], (text.partition("Output:\n")[2] or text).strip())
        elif item.get("type") == "message":
            yield from (_make_text_message(item["role"], part.get("text", "")) for part in item["content"])


def _list_codex_tools(body: Json) -> list[str]:
    if body.get("text", {}).get("format"):
        return []
    return [
        (_MISSION_PREFIX if tool.get("name") == "mcp__mission" else "") + member.get("name", member["type"])
        for tool in body.get("tools", ())
        for member in tool.get("tools", [tool])
    ]


def _encode_codex_events(text: str, calls: list[Call], usage: Usage) -> Iterator[Json]:
    items: list[Json] = []
    if text:
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        )
    for call in calls:
        arguments, target = dict(call.arguments), {"name": call.tool}
        if call.tool == "shell":
            arguments, target = {"cmd": arguments.pop("command"), **arguments}, {"name": "exec_command"}
        elif call.tool.startswith(_MISSION_PREFIX):
            target = {"namespace": "mcp__mission", "name": call.tool.removeprefix(_MISSION_PREFIX)}
        items.append(
            {"type": "function_call", "call_id": call.id, "arguments": json.dumps(arguments), **target}
        )
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    counts["total_tokens"] = sum(counts.values())
    yield {"type": "response.completed", "response": {"id": f"resp_{uuid4().hex}", "usage": counts}}


def _convert_gemini_messages(body: Json) -> Iterator[Json]:
    for message in body["contents"]:
        for part in message["parts"]:
            if result := part.get("functionResponse"):
                text = str(next(iter(result["response"].values()), ""))
                text = text.removeprefix("<untrusted_context>").removesuffix("</untrusted_context>").strip()
                yield _make_result(result.get("id", "").rpartition("__")[2], text)
            elif "text" in part:
                yield _make_text_message(message["role"], part["text"])


def _list_gemini_tools(body: Json) -> list[str]:
    declarations = (each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ()))
    return [each["name"].removeprefix("mcp_") for each in declarations]


def _encode_gemini_events(text: str, calls: list[Call], usage: Usage) -> Iterator[Json]:
    parts: list[Json] = [{"text": text}] if text else []
    for call in calls:
        name = (
            "run_shell_command"
            if call.tool == "shell"
            else call.tool.replace(_MISSION_PREFIX, "mcp_mission_")
        )
        parts.append({"functionCall": {"id": call.id, "name": name, "args": call.arguments}})
    yield {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": usage.output_tokens,
        },
    }


DIALECTS = frozendict(
    claude=Dialect(_convert_claude_messages, _list_claude_tools, _encode_claude_events),
    codex=Dialect(_convert_codex_messages, _list_codex_tools, _encode_codex_events),
    gemini=Dialect(_convert_gemini_messages, _list_gemini_tools, _encode_gemini_events),
)
