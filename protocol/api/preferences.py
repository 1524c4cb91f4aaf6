"""Requests about defaults and saved briefs. With no `workspaceID` they concern the user's own."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ..base import Id, Input, Key, OptionalText, Record
from ..checks import Checks, Setup
from ..errors import Conflict
from ..selection import Execution
from ..spec import ReusableSpec, TaskMode
from .base import Request


class Defaults(Input):
    """An absent slot inherits. An empty `Execution` is explicitly the runtime's default."""

    coordinator: Execution | None = None
    tasks: Execution | None = None
    task_mode: TaskMode | None = None
    checks: Checks | None = None
    setup: Setup | None = None


class PlaybookDefaults(Input):
    coordinator: Execution | None = None
    roles: dict[Key, Execution] = {}
    task_mode: TaskMode | None = None


class SavedBrief(ReusableSpec, omit_defaults=False):
    version: Literal[1] = 1
    id: Annotated[str, Meta(max_length=36, pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
    name: Annotated[str, Meta(min_length=1, max_length=80)]
    notes: OptionalText = ""


class Preferences(Input, omit_defaults=False):
    defaults: Defaults = Defaults()
    playbooks: dict[Key, PlaybookDefaults] = {}
    briefs: Annotated[list[SavedBrief], Meta(max_length=20)] = []


class PreferencesReply(Record):
    preferences: Preferences | None
    unreadable: str | None = None
    """The stored text, when it cannot be read as preferences."""


def make_unreadable_error(project_id: str | None) -> Conflict:
    whose, flag = ("This project's", " --project") if project_id else ("Your", "")
    return Conflict(
        "preferences-unreadable",
        f"{whose} preferences cannot be read. `missiond config repair{flag}` shows and discards them.",
    )


class PreferencesRequest(Request[PreferencesReply]):
    workspace_id: Id | None = field(default=None, name="workspaceID")


class GetPreferences(PreferencesRequest):
    """Read the stored preferences of one scope."""

    route = "GET /api/preferences"


class SetPreference(PreferencesRequest):
    """Replace one value, such as `["defaults", "tasks"]` or `["briefs"]`, if it still is `expected`.

    No value means inherit.
    """

    route = "PATCH /api/preferences"
    path: Annotated[list[str], Meta(min_length=1, max_length=4)]
    expected: Any = None
    value: Any = None


class ResetPreferences(PreferencesRequest):
    """Clear the agents and models of the global defaults, or of one playbook."""

    route = "POST /api/preferences/reset"
    playbook: Key | None = None


class RepairPreferences(PreferencesRequest):
    """Discard unreadable preferences, if they still are `unreadable`."""

    route = "POST /api/preferences/repair"
    unreadable: str
