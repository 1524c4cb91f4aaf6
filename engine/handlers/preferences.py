"""Requests about defaults and saved briefs."""

from missiond_protocol.api import preferences as api
from missiond_protocol.errors import Conflict

from ..rules import preferences
from ..services.preferences import PreferenceScope
from ..supervisors.kernel import KernelTree


async def get_preferences(tree: KernelTree, request: api.GetPreferences) -> api.PreferencesReply:
    return await (await _get_scope(tree, request)).read()


async def set_preference(tree: KernelTree, request: api.SetPreference) -> api.PreferencesReply:
    scope = await _get_scope(tree, request)
    return await scope.update(
        lambda stored: preferences.set_preference(
            scope.require_readable(stored), request, tree.context.playbooks
        )
    )


async def reset_preferences(tree: KernelTree, request: api.ResetPreferences) -> api.PreferencesReply:
    scope = await _get_scope(tree, request)

    def reset_defaults(stored: api.PreferencesReply) -> api.Preferences:
        readable = scope.require_readable(stored)
        if request.playbook and request.playbook not in readable.playbooks:
            preferences.get_playbook(tree.context.playbooks, request.playbook)
        return preferences.reset_selections(readable, request.playbook)

    return await scope.update(reset_defaults)


async def repair_preferences(tree: KernelTree, request: api.RepairPreferences) -> api.PreferencesReply:
    def discard_unreadable(stored: api.PreferencesReply) -> api.Preferences:
        if stored.unreadable != request.unreadable:
            raise Conflict("revision-conflict", "The preferences have changed since they were read.")
        return api.Preferences()

    return await (await _get_scope(tree, request)).update(discard_unreadable)


async def _get_scope(tree: KernelTree, request: api.PreferencesRequest) -> PreferenceScope:
    if request.workspace_id:
        await tree.get_project(request.workspace_id)
    return PreferenceScope(tree.context.journal, tree.context.feed, request.workspace_id)
