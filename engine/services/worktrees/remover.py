"""Removes a worktree once nothing uses it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from missiond_protocol.api.worktrees import Worktree
from missiond_protocol.errors import Conflict

from ...actors.mission import MissionActor
from ...actors.schedule import SCHEDULES
from ...common.concurrency import for_each
from ...common.supervision import ChildSpec, Supervisor
from ...journal.journal import Journal
from ...runtime.interface import RuntimeRequestError, RuntimeUnavailableError
from ...runtime.link import RuntimeLink
from ...runtime.locations import CheckoutLocks, is_within
from ...runtime.timeout import call_with_timeout
from ...vcs.checkout import Checkout
from .registry import WorktreeRegistry

_REMOVAL = ChildSpec("worktree removal", restart="temporary")


@dataclass
class WorktreeRemover:
    worktrees: WorktreeRegistry
    list_links: Callable[[], Sequence[RuntimeLink]]
    checkout_locks: CheckoutLocks
    journal: Journal
    mission_by_session_id: Mapping[str, MissionActor]
    supervisor: Supervisor

    async def remove(self, mission_id: str, *, force: bool = False) -> Worktree:
        # The removal outlives its caller, because a half-removed worktree would look like uncommitted work.
        remove = partial(self._remove_if_unused, mission_id, force)
        return await self.supervisor.start(_REMOVAL, remove, mission_id).result()

    async def require_no_mission(self, directory: str) -> None:
        _require_unused(directory, await self._find_mission_using(directory))

    async def _remove_if_unused(self, mission_id: str, force: bool) -> Worktree:
        checkout = await self.worktrees.get_checkout(mission_id)
        with self.checkout_locks.lock_for_removal(checkout.directory):
            await self.require_no_mission(checkout.directory)
            _require_unused(checkout.directory, await _find_session_using(self.list_links(), checkout))
            return await self.worktrees.remove(mission_id, force=force)

    async def _find_mission_using(self, directory: str) -> str | None:
        """Search all projects, since a worktree can be open as a project of its own."""
        for mission in self.mission_by_session_id.values():
            if any(is_within(actor.location, directory) for actor in mission.state.actors.values()):
                return f"the mission {mission.id}"
        for _, schedule in await self.journal.scan(SCHEDULES):
            if is_within(schedule.spec.directory or "", directory) and not schedule.is_over:
                return f"the schedule {schedule.id}"
        return None


def _require_unused(directory: str, user: str | None) -> None:
    if user:
        raise Conflict("worktree-busy", f"The worktree {directory} is in use by {user}. End that first.")


async def _find_session_using(links: Sequence[RuntimeLink], checkout: Checkout) -> str | None:
    for link in links:
        if user := await _find_session_on_runtime(link, checkout):
            return user
    return None


async def _find_session_on_runtime(link: RuntimeLink, checkout: Checkout) -> str | None:
    """Find the last turn or a background shell of an ended mission, or a user's own session."""
    directory, shells = checkout.directory, list(link.index.shells.values())
    active: set[str] = set()
    with suppress(RuntimeUnavailableError):  # The runtime is local, so no session is active while it is down.
        active = await call_with_timeout(link.runtime.list_active_sessions)
        # The index loses an ended mission's shells when the event stream reconnects.
        if Path(checkout.location).is_dir():
            with suppress(RuntimeRequestError):
                shells += await call_with_timeout(partial(link.runtime.list_shells, checkout.location))
    for shell in shells:
        if is_within(shell.directory, directory):
            return f"a command of the session {shell.session_id}" if shell.session_id else "a command"
    found: list[str] = []

    async def check_session(session_id: str) -> None:
        session = await link.discovery.find_session(session_id)
        if session and is_within(session.directory, directory):
            found.append(f"the session {session_id}")

    await for_each(sorted(active), check_session)
    return min(found, default=None)
