"""The text of inbox entries, and the command that resolves each."""

from missiond_protocol.api.people import InboxEntry, InboxKind

_KINDS: dict[InboxKind, tuple[str, str]] = {
    "question": ("Waits for your answer.", "answer"),
    "budget": ("Paused by its budget.", "show"),
    "unpriced": ("Paused, because a model has no price.", "show"),
    "check": ("Paused, because a check cannot run.", "show"),
    "dispatch": ("Paused, because its plan cannot continue.", "show"),
    "approval": ("Its plan waits for your approval.", "approve"),
    "review": ("Its work waits for your review.", "diff"),
    "loop": ("Paused, because an agent is stuck in a loop.", "read"),
    "restore": ("Paused after a restore from a backup.", "play"),
    "stall": ("Stalled.", "show"),
    "failing": ("Its journal is damaged, or missiond keeps failing on it.", "show"),
}


def describe_entry(entry: InboxEntry) -> str:
    if item := entry.item:
        is_permission = item.kind == "permission"
        return f"{item.asker} {f'wants permission for {item.action}' if is_permission else 'has a question'}."
    return f"{_KINDS[entry.kind][0]} {entry.detail or ''}".strip()


def get_command(entry: InboxEntry) -> str:
    return _KINDS[entry.kind][1]
