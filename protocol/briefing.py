"""The coordinator's summary of a mission's status."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .base import Input, Key, Record


class BriefingItem(Input, omit_defaults=False):
    text: Annotated[str, Meta(min_length=1, max_length=600)]
    task_keys: Annotated[list[Key], Meta(max_length=8)] = []


Items = Annotated[list[BriefingItem], Meta(max_length=3)]


class BriefingContent(Input):
    summary: Annotated[str, Meta(min_length=1, max_length=1_200)]
    achieved: Items = []
    ongoing: Items = []
    obstacles: Items = []
    next: Items = []


class Briefing(BriefingContent, omit_defaults=False, forbid_unknown_fields=False):
    id: str
    request_id: str = field(name="requestID")
    based_on_revision: int
    based_on_updated_at: int
    created_at: int


class BriefingResponse(Record):
    request_id: str = field(name="requestID")
    briefing_id: str = field(name="briefingID")


class BriefingAge(Record):
    """What has happened since the state that the briefing assessed."""

    newer_results: int
    plan_changed: bool


class UpdateRequest(Record):
    """The latest update that a person asked for. `doubtful` means that the send was never acknowledged."""

    request_id: str
    state: Literal["doubtful", "sent", "answered"]
    requested_at: int
