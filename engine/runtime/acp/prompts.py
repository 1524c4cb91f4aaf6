"""The text that missiond adds to an agent's prompts."""

from collections.abc import Iterable

from missiond_protocol.conversation import Message

RESTART_NOTICE = "Your process ended unexpectedly and was restarted. Check what was done, and continue."

_MAX_HISTORY_LENGTH = 100_000
_TOOL_NAMES = "A tool that is called mission_NAME here is the tool NAME of the MCP server `mission`."


def format_context(texts: Iterable[str]) -> str:
    return "\n\n".join(["<mission-context>", *texts, _TOOL_NAMES, "</mission-context>"])


def format_history(messages: Iterable[Message]) -> str:
    """Format `messages`, oldest first, for an agent that could not resume its session."""
    history = "\n\n".join(f"[{message.role}] {message.text}" for message in messages if message.text)
    return f"<earlier-conversation>\n{history[-_MAX_HISTORY_LENGTH:]}\n</earlier-conversation>"


def format_rejection(message: str | None) -> str:
    return f"The user rejected your permission request. {message or 'Continue without it.'}"
