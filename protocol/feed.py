"""Change notifications. They carry no state, only the need to read again, and can be lost."""

from typing import Literal

from msgspec import field

from .base import Record

AnnouncementKind = Literal[
    "needs-you", "stalled", "paused", "halt-incomplete", "finished", "failing", "notice"
]


class Announcement(Record):
    """Something that a person should hear of. Webhooks get these."""

    id: str
    kind: AnnouncementKind
    text: str
    workspace_id: str = field(name="workspaceID")
    mission_id: str | None = field(default=None, name="missionID")
    at: int


class Change(Record, omit_defaults=True):
    topic: Literal["mission", "activity", "schedule", "preferences", "workspace", "announcement"]
    workspace_id: str | None = field(default=None, name="workspaceID")
    mission_id: str | None = field(default=None, name="missionID")
    schedule_id: str | None = field(default=None, name="scheduleID")
    revision: int | None = None
    announcement: Announcement | None = None
