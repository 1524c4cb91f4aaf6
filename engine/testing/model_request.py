"""Model requests and scripted responses, in the chat-completions wire format."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

from ..runtime.opencode.translate import SUBAGENT_PREAMBLE
from .http_connection import Response

_COMPACTION_OPENING = "You MUST summarize the conversation above"


@dataclass(frozen=True)
class Call:
    """A tool call for the model to make."""

    tool: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{uuid4().hex}")


class ToolResult(str):
    """The text that a tool gave the model."""

    def json(self) -> Any:
        return json.loads(self)

    @property
    def error(self) -> str | None:
        """The message, if the call failed."""
        return str(self.json()["error"]["message"]) if self.startswith('{"error":{"type":') else None

    @property
    def was_interrupted(self) -> bool:
        return self.startswith('{"error":{"type":"aborted"')


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 1_000
    output_tokens: int = 100
    cached_tokens: int = 0
    """The part of `input_tokens` that is read from the prompt cache."""


@dataclass(eq=False)
class ModelRequest:
    """One request to the model. Its times are those of `time.perf_counter`."""

    session_id: str
    parent_id: str | None
    body: dict[str, Any] = field(repr=False)
    opened_at: float = field(default_factory=time.perf_counter)
    closed_at: float | None = None
    abandoned: bool = False
    """Whether the runtime closed the connection before the response."""

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def tools(self) -> list[str]:
        """The names of the available tools."""
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def system(self) -> str:
        return "\n".join(_get_text(message) for message in self.messages if message["role"] == "system")

    @property
    def text(self) -> str:
        """The text of all messages in the request."""
        return "\n".join(map(_get_text, self.messages))

    @property
    def inputs(self) -> list[str]:
        """Every prompt, notification and result that the session has been sent, oldest first."""
        return _list_inputs(self.messages)

    @property
    def input(self) -> str:
        """The last of the inputs."""
        return (self.inputs or [""])[-1]

    @property
    def tool_results(self) -> dict[str, ToolResult]:
        """By call id, oldest first."""
        results = (message for message in self.messages if message["role"] == "tool")
        return {result["tool_call_id"]: ToolResult(_get_text(result)) for result in results}

    @property
    def kind(self) -> Literal["turn", "title", "compaction"]:
        if self.input.startswith(_COMPACTION_OPENING):
            return "compaction"
        return "title" if not self.tools and "title generator" in self.system else "turn"


def encode_completion(text: str, calls: tuple[Call, ...], usage: Usage) -> Response:
    delta: dict[str, Any] = {"role": "assistant", "content": text}
    if calls:
        delta["tool_calls"] = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate(calls)
        ]
    chunks = [
        {"choices": [{"index": 0, "delta": delta}]},
        {
            "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        },
    ]
    stream = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])
    return Response(200, stream.encode(), {"content-type": "text/event-stream"})


def encode_text_chunk(text: str) -> bytes:
    chunk = {"choices": [{"index": 0, "delta": {"content": text}}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def encode_error(status: int, message: str, *, retry: bool) -> Response:
    headers = {"content-type": "application/json"} | ({} if retry else {"x-should-retry": "false"})
    return Response(status, json.dumps({"error": {"message": message}}).encode(), headers)


def _get_text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _list_inputs(messages: list[dict[str, Any]]) -> list[str]:
    texts = (_get_text(message) for message in messages if message["role"] == "user")
    return [text.removeprefix(SUBAGENT_PREAMBLE) for text in texts if not text.startswith("<system-update>")]
