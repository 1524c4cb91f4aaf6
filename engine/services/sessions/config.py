"""The configuration of an actor's session that persists between turns: role context, hidden tools, environment."""

import platform
from contextlib import suppress
from dataclasses import dataclass

import trio

from ...actors.mission import MissionActor
from ...journal.store import StoreFailure
from ...rules import prompts
from ...rules.state import MissionState
from ...runtime.interface import Runtime, RuntimeCallError
from ...runtime.locations import Locations
from ..mission_records import MissionRecords
from .environment import SessionEnvironments

_ROLE_CONTEXT = "mission.role"
_GIT_CONTEXT = "mission.git"
_GIT_CHECK_TIMEOUT_S = 2


def _get_hidden_tools(mission: MissionState, root_id: str) -> tuple[str, ...]:
    if mission.is_auto:
        unused = ("delegate", "prepare")
        return (
            unused
            if root_id == mission.coordinator_id
            else (*unused, "inspect", "revise", "briefing", "interrupt")
        )
    if root_id != mission.coordinator_id:
        return ("delegate", "revise", "briefing", "interrupt", "prepare")
    return ("interrupt", "prepare") if mission.is_schedule_run else ()


@dataclass
class SessionConfig:
    """Only root actors call `refresh` and `prepare_for_send`, so writes to one session never race."""

    locations: Locations
    busy_roots: MissionRecords[bool]
    environments: SessionEnvironments

    def __post_init__(self) -> None:
        self._hashes: dict[str, dict[str, int]] = {}
        """The last written values, by session and key. Rewriting one would invalidate the prompt cache."""

    async def refresh(self, mission: MissionActor, root_id: str) -> None:
        """Bring the session's configuration up to date. After the mission has ended, remove it."""
        state, runtime = mission.state, mission.get_link(root_id).runtime
        if root_id in state.released_actors:
            self.forget(root_id)
            return
        # This also applies after the session has joined another mission, which never edits its tool rules.
        if (hidden := _get_hidden_tools(state, root_id)) and not state.is_preexisting(root_id):
            hidden = hidden if state.active else ()
            if self._invalidate(root_id, "tools", hidden):
                await runtime.hide_tools(root_id, hidden)
                self._hashes[root_id]["tools"] = hash(hidden)
        if not mission.owns_session(root_id):
            return
        await self._set_context(runtime, root_id, _ROLE_CONTEXT, prompts.format_role_context(state, root_id))
        if not state.active:
            await self._set_context(runtime, root_id, _GIT_CONTEXT, None)
            self.forget(root_id)

    def is_configured(self, root_id: str) -> bool:
        return root_id in self._hashes

    def forget(self, root_id: str) -> None:
        self._hashes.pop(root_id, None)

    async def prepare_for_send(self, mission: MissionActor, root_id: str) -> None:
        runtime = mission.get_link(root_id).runtime
        self.locations.require_usable(mission.state.get_actor(root_id).location)
        await self.refresh(mission, root_id)
        with trio.move_on_after(_GIT_CHECK_TIMEOUT_S), suppress(RuntimeCallError):
            note = None if await runtime.can_run_git() else prompts.format_git_note(platform.system())
            await self._set_context(runtime, root_id, _GIT_CONTEXT, note)
        await self.environments.apply(mission, root_id, root_id)
        # Stored before the send, because the daemon may exit before it receives the turn's first event.
        if mission.state.running and root_id not in self.busy_roots[mission.id]:
            with suppress(StoreFailure):
                await self.busy_roots.save(mission.id, root_id, True)

    async def _set_context(self, runtime: Runtime, root_id: str, key: str, text: str | None) -> None:
        if self._invalidate(root_id, key, text):
            await runtime.set_context(root_id, key, text)
            self._hashes[root_id][key] = hash(text)

    def _invalidate(self, root_id: str, key: str, value: object) -> bool:
        """Return whether `value` must be written. If so, drop the old hash: a failed write leaves it unknown."""
        hashes = self._hashes.setdefault(root_id, {})
        if hashes.get(key) == hash(value):
            return False
        hashes.pop(key, None)
        return True
