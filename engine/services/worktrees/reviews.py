"""Tracks the worktrees whose completed work has not been landed."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from missiond_protocol.base import Record
from missiond_protocol.errors import MissionError
from missiond_protocol.feed import Change

from ...actors.mission import MissionActor
from ...common.feed import Feed
from ...journal.project import ProjectJournal
from ...journal.table import Table
from ...vcs import branches
from ..base import Service
from .registry import WorktreeRegistry


class PendingReview(Record):
    mission_id: str
    label: str
    directory: str
    landing_error: str | None


PENDING_REVIEWS = Table("pending-review", PendingReview)
"""Keyed by the id of the mission that created the worktree."""


@dataclass
class Reviews(Service):
    worktrees: WorktreeRegistry
    journal: ProjectJournal
    feed: Feed

    async def load(self) -> None:
        self._pending = dict(await self.journal.scan(PENDING_REVIEWS))
        self._checked_tips: set[str] = set()

    async def remove_merged(self) -> None:
        """Remove the entries whose work a user has merged with Git. They are checked when a branch has moved."""
        git, tips = self.worktrees.get_git(), self._checked_tips
        with suppress(MissionError):
            tips = await branches.list_user_branch_tips(git) if self.list_pending() else tips
        if tips == self._checked_tips:
            return
        for key, review in list(self._pending.items()):
            with suppress(MissionError):
                if not await branches.is_landed(git, await self.worktrees.get_checkout(key)):
                    continue
                tree = await self.worktrees.get_worktree(key)
                if not (tree.error or tree.uncommitted or tree.unmerged) and self._pending.get(key) is review:
                    await self._remove(key)
        self._checked_tips = tips

    async def _remove(self, key: str) -> None:
        await self.journal.commit([PENDING_REVIEWS.remove(key)])
        self._pending.pop(key, None)
        self.feed.publish(Change(topic="workspace", workspace_id=self.journal.project_id))

    def list_pending(self) -> list[PendingReview]:
        """Omit a worktree that was removed, or in which a follow-up works."""
        missions = self.worktrees.missions.open.values() if self._pending else ()
        busy_directories = {mission.state.directory for mission in missions if mission.state.active}
        return [
            review
            for review in self._pending.values()
            if review.directory not in busy_directories and Path(review.directory).is_dir()
        ]

    async def finalize(self, mission: MissionActor) -> None:
        state, landing = mission.state, mission.state.landing
        if not state.origin.branch:
            return
        key = await self.worktrees.get_worktree_id(mission.id)
        previous = self._pending.get(key)
        is_delivered = landing is not None and landing.status != "failed"
        if state.exists and state.status == "completed" and not is_delivered:
            if await self.worktrees.get_latest_mission(mission) is not mission:
                return
            worktree = await self.worktrees.get_worktree(mission.id)
            if not (worktree.changes or worktree.error):
                return
            review = PendingReview(
                mission_id=mission.id,
                label=state.label,
                directory=state.directory,
                landing_error=landing.error if landing else None,
            )
            await self.journal.commit([PENDING_REVIEWS.put(key, review, state.updated_at)])
            self._pending[key] = review
            self._checked_tips = set()
        elif previous and (is_delivered or previous.mission_id == mission.id):
            await self._remove(key)
        self.feed.publish(Change(topic="workspace", workspace_id=mission.project_id))
