"""Reading and changing preferences and saved briefs: the user's own, or one project's."""

from typing import Any, NamedTuple

import click
import msgspec

from missiond_protocol.api.preferences import (
    GetPreferences,
    Preferences,
    SavedBrief,
    SetPreference,
    make_unreadable_error,
)

from .scope import Scope, filter_by_prefix, select_by_name

project_option = click.option("--project", is_flag=True, help="For this project only, not for all of yours.")


class StoredPreferences(NamedTuple):
    """A snapshot of one scope's preferences. `change` is a compare-and-swap against it."""

    project_id: str | None
    preferences: Preferences

    def change(self, scope: Scope, path: list[str], value: object) -> Preferences | None:
        expected: Any = msgspec.to_builtins(self.preferences)
        for key in path:
            expected = (expected or {}).get(key)
        request = SetPreference(workspace_id=self.project_id, path=path, expected=expected, value=value)
        return scope.perform(request).preferences


class FoundBrief(NamedTuple):
    brief: SavedBrief
    stored: StoredPreferences


def read_scope(scope: Scope, project_id: str | None) -> StoredPreferences:
    preferences = scope.perform(GetPreferences(workspace_id=project_id)).preferences
    if preferences is None:
        raise make_unreadable_error(project_id)
    return StoredPreferences(project_id, preferences)


def read_scopes(scope: Scope) -> list[StoredPreferences]:
    """Return the current project's preferences, if any, followed by the user's."""
    return [
        read_scope(scope, project_id)
        for project_id in ([scope.current_project.id, None] if scope.current_project else [None])
    ]


def list_briefs(scope: Scope) -> list[FoundBrief]:
    return [FoundBrief(brief, stored) for stored in read_scopes(scope) for brief in stored.preferences.briefs]


def find_brief(scope: Scope, name: str) -> FoundBrief:
    def get_names(found: FoundBrief) -> tuple[str, str]:
        return found.brief.id, found.brief.name

    briefs = list_briefs(scope)
    project_briefs = filter_by_prefix(name, [found for found in briefs if found.stored.project_id], get_names)
    return select_by_name("brief", name, project_briefs or briefs, get_names)
