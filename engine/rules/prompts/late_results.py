"""The prompts about a task whose family continued to work after its answer."""

from collections.abc import Sequence

from missiond_protocol.conversation import Message
from missiond_protocol.errors import Conflict
from missiond_protocol.plan import Task

from ..state import MissionState
from .common import DATA_NOTICE, format_block, join_paragraphs

RESULT_ORIGINS = ("shell-result", "subagent-result")

_MAX_ANSWER_LENGTH = 20_000
_MAX_LISTED = 8


def find_late_answer(messages: Sequence[Message]) -> str | None:
    """Return the last message if it answers the result of a background job. `messages` is newest first."""
    if not messages or messages[0].role != "assistant":
        return None
    last_input = next((message for message in messages if message.role != "assistant"), None)
    if last_input and last_input.origin not in RESULT_ORIGINS:
        return None
    return f"The turn failed: {messages[0].error}" if messages[0].error else messages[0].text


def format_late_result(mission: MissionState, task: Task, session_id: str, answer: str | None) -> str:
    opening = f"The background work of task {task.key} in mission {mission.id} has ended."
    if answer is None:
        return (
            f"{opening} Its subagent gave no further answer. To get the result, call `subagent` with the "
            f"sessionID {session_id}."
        )
    instruction = (
        "If it contradicts the report that you filed, replace the task with mission_revise."
        if task.report
        else "Report the task from this answer."
    )
    return join_paragraphs(
        f"{opening} Its subagent {session_id} answered again. {instruction} {DATA_NOTICE}",
        format_block("answer", answer[-_MAX_ANSWER_LENGTH:]),
    )


def describe_work(unfinished: Sequence[str]) -> str:
    omitted_count = len(unfinished) - _MAX_LISTED
    return ", ".join(unfinished[:_MAX_LISTED]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def make_still_running_error(task: Task, unfinished: Sequence[str]) -> Conflict:
    return Conflict(
        "task-still-running",
        f"Task {task.key} cannot be completed yet. Unfinished or unread: {describe_work(unfinished)}. "
        "End your turn and do not poll: a message brings the result, and you report then. If this work is "
        "meant to keep running, such as a server, repeat the call with leaveRunning: true.",
    )
