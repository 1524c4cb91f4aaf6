"""The prompts for models, as pure functions of a mission."""

from .assignments import (
    build_launch_arguments,
    format_assignment,
    format_header,
    format_reuse_note,
    parse_header,
)
from .contexts import format_git_note, format_role_context
from .messages import (
    format_coordinator_resume,
    format_notification,
    format_recovery,
    format_restart_recovery,
    format_specialist_resume,
    format_start,
    format_stored_answer,
    format_update_request,
)
from .tools import TOOL_DESCRIPTIONS

__all__ = [
    "TOOL_DESCRIPTIONS",
    "build_launch_arguments",
    "format_assignment",
    "format_coordinator_resume",
    "format_git_note",
    "format_header",
    "format_notification",
    "format_recovery",
    "format_restart_recovery",
    "format_reuse_note",
    "format_role_context",
    "format_specialist_resume",
    "format_start",
    "format_stored_answer",
    "format_update_request",
    "parse_header",
]
