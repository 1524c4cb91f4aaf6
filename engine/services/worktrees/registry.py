"""The Git worktrees of missions. Each is recorded before it is created, so a crash leaves none untracked."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from msgspec.structs import replace

from missiond_protocol.api.workspaces import WorkspaceInfo
from missiond_protocol.api.worktrees import FileChange, Worktree
from missiond_protocol.base import Record
from missiond_protocol.errors import Conflict, InvalidInput, MissionError, NotFound, Unavailable
from missiond_protocol.events import Event, MissionCreated
from missiond_protocol.feed import Change

from ...actors.mission import MissionActor, Sync
from ...common.errors import EXPECTED_ERRORS
from ...common.feed import Feed
from ...common.supervision import Backoff, ChildSpec, Supervisor
from ...journal.project import ProjectJournal
from ...journal.store import StoreFailure, Write
from ...journal.table import Table
from ...runtime.config_files import link_inherited_config, list_config_paths
from ...runtime.interface import Runtime
from ...vcs import branches, copies, creation, removal, status
from ...vcs.checkout import Checkout
from ...vcs.command import Git
from ...vcs.commits import find_diff_base
from ...vcs.errors import format_paths, translate_os_errors
from ...vcs.layout import find_checkout_root, find_git_directory
from ...vcs.process import OutputCallback
from ...vcs.trees import WorkingTree
from ..base import Service
from ..missions import MissionRegistry

_ROLLBACK_TIMEOUT_S = 30
_MAX_RECOVERED_PATHS = 200
_FORCE_HINT = "To remove it anyway and keep its files in a recovery directory, use `worktree rm --force`."
_ROLLBACK = ChildSpec("worktree rollback", backoff=Backoff((Unavailable, StoreFailure)))


class WorktreeRecord(Record):
    checkout: Checkout
    last_changes: list[FileChange] | None = None
    """Set when it was removed."""
    recovery_directory: str | None = None
    recovered_paths: list[str] = []


@dataclass
class _PendingCreation:
    progress: str = "Starting"
    cancel_scope: trio.CancelScope = field(default_factory=trio.CancelScope)


WORKTREES = Table("worktree", WorktreeRecord)
"""Keyed by mission id."""
UNCLAIMED = Table("unclaimed-worktree", Checkout)
"""Worktrees whose mission is not stored yet. The transaction that stores the mission removes the record."""
LATEST_FOLLOW_UPS = Table("worktree-follow-up", str)
"""The id of the latest follow-up in each worktree, by the id of the mission that created the worktree."""

type PrepareCallback = Callable[[Checkout, OutputCallback], Awaitable[None]]


@dataclass
class WorktreeRegistry(Service):
    project: WorkspaceInfo
    missions: MissionRegistry
    journal: ProjectJournal
    supervisor: Supervisor
    feed: Feed
    data_dir: Path
    next_rank: Callable[[], int]
    runtime: Runtime

    def __post_init__(self) -> None:
        self.repository_lock = trio.Lock()
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._unclaimed_at_startup: list[str] = []
        self._pending: dict[str, _PendingCreation] = {}

    def get_git(self, directory: str | None = None) -> Git:
        """Look the root up on each call, since a project may become a repository after it is opened."""
        root = find_checkout_root(directory or self.project.directory)
        return Git(root, inline=not self.journal.unscoped.store.blocking)

    async def load(self) -> None:
        self._unclaimed_at_startup = [key for key, _ in await self.journal.scan(UNCLAIMED)]

    def start(self) -> None:
        for mission_id in self._unclaimed_at_startup:
            self._start_rollback(mission_id)

    def get_extra_writes(self, mission: MissionActor, events: Sequence[Event]) -> Sequence[Write]:
        if not (isinstance(event := events[0], MissionCreated) and event.branch):
            return []
        if event.parent and event.parent.worktree_id:
            return [LATEST_FOLLOW_UPS.put(event.parent.worktree_id, mission.id)]
        return [UNCLAIMED.remove(mission.id)]

    @asynccontextmanager
    async def create(
        self,
        mission: MissionActor,
        source: str,
        label: str,
        prepare: PrepareCallback,
        start_branch: str = "",
        target: str = "",
    ) -> AsyncIterator[Checkout]:
        """Create a worktree at the commit of `source`. It is rolled back unless the block stores the mission.

        `prepare` is the last step of the creation. `start_branch` and `target` replace the branch of `source`.
        """
        self._require_local_runtime()
        async with self._get_lock(mission.id):
            await self._roll_back_unclaimed(mission)
            if mission.state.revision:
                # A retry of the request finished first. The block checks whether both were the same.
                yield Checkout(directory=mission.state.directory, branch="", base="")
                return
            checkout = await self._plan_checkout(mission.id, label, source, start_branch)
            checkout = replace(checkout, target=target or checkout.target)
            try:
                await self._create_checkout(mission.id, checkout, self.get_git(source), prepare)
                yield checkout
            except EXPECTED_ERRORS:
                with trio.move_on_after(_ROLLBACK_TIMEOUT_S), suppress(*EXPECTED_ERRORS):
                    await self._roll_back_unclaimed(mission)
                raise
            finally:
                if not (mission.state.revision and mission.state.origin.branch):
                    self._start_rollback(mission.id)

    async def check_available(self, schedule_id: str, source: str) -> None:
        """Refuse what `making` would refuse, and create nothing."""
        self._require_local_runtime()
        await self._plan_checkout(schedule_id, "schedule", source)

    def _require_local_runtime(self) -> None:
        if not self.runtime.is_local:
            message = "A worktree needs a runtime on the daemon's machine, and this project's is remote."
            raise InvalidInput("worktree-unavailable", message)

    async def list_worktrees(self, *, outline: bool = False) -> list[Worktree]:
        record = await self.journal.scan(WORKTREES)
        hidden = dict(await self.journal.scan(UNCLAIMED)).keys() - self._pending.keys()
        return [
            await self._describe_worktree(key, each, outline=outline)
            for key, each in record
            if key not in hidden
        ]

    async def get_worktree_id(self, mission_id: str) -> str:
        """Return the id of the mission that created the worktree in which this one works."""
        state = (await self.missions.get(mission_id)).state
        parent = state.origin.parent if state.revision else None
        return (parent and parent.worktree_id) or mission_id

    async def get_latest_mission(self, mission: MissionActor) -> MissionActor:
        """Return the latest follow-up in the worktree of `mission`, or `mission` if there is none."""
        latest_id = await self.journal.get(LATEST_FOLLOW_UPS, await self.get_worktree_id(mission.id))
        latest = await self.missions.get(latest_id) if latest_id else mission
        return latest if latest.state.exists else mission

    async def get_worktree(self, mission_id: str) -> Worktree:
        return await self._describe_worktree(mission_id, await self._read_record(mission_id))

    async def get_checkout(self, mission_id: str) -> Checkout:
        return (await self._read_record(mission_id)).checkout

    def is_creating(self, mission_id: str) -> bool:
        return mission_id in self._pending

    async def cancel_creation(self, mission_id: str) -> Worktree | None:
        """Cancel the worktree's creation and wait for the rollback. Return None if it is not being created."""
        if pending := self._pending.get(mission_id):
            worktree = await self.get_worktree(mission_id)
            pending.cancel_scope.cancel()
            if mission_id in self._pending:
                async with self._get_lock(mission_id):
                    return replace(worktree, exists=False, progress=None)
        return None

    async def update_config_copies(self) -> None:
        """Copy the project's current runtime configuration to the worktrees of its active missions."""
        git = self.get_git()
        for mission in [
            each for each in self.missions.open.values() if each.state.active and each.state.origin.branch
        ]:
            with suppress(MissionError):  # A broken worktree must not keep the change from the others.
                checkout = await self.get_checkout(mission.id)
                config_paths = list_config_paths(git.directory, checkout.subdirectory)
                await copies.update_copies(
                    git, git.at(checkout.directory), config_paths, self.repository_lock
                )

    async def remove(self, mission_id: str, *, force: bool = False) -> Worktree:
        """Remove a worktree. The caller must hold the fence and have verified that nothing uses it."""
        mission_id = await self.get_worktree_id(mission_id)
        record = await self._read_record(mission_id)
        checkout, git, worktree = (
            record.checkout,
            self.get_git(),
            await self._describe_worktree(mission_id, record),
        )
        if not worktree.exists:
            return worktree
        if not force:
            await _require_removable(git, checkout, worktree)
        recovery_directory = self.choose_recovery_directory(checkout)
        keep_all_files = bool(worktree.error or worktree.uncommitted or worktree.unmerged)
        paths = await removal.remove_worktree(
            git, checkout, recovery_directory, self.repository_lock, keep_all_files=keep_all_files
        )
        landing = (await self.get_latest_mission(await self.missions.get(mission_id))).state.landing
        if landing and landing.status == "landed" and landing.base and landing.commit:
            # The worktree may have had the target's changes too.
            worktree = replace(worktree, changes=await status.diff_commits(git, landing.base, landing.commit))
        removed = replace(
            record,
            last_changes=worktree.changes,
            recovery_directory=str(recovery_directory) if paths else None,
            recovered_paths=paths[:_MAX_RECOVERED_PATHS],
        )
        await self.journal.commit([WORKTREES.put(mission_id, removed)])
        return await self._describe_worktree(mission_id, removed)

    def choose_recovery_directory(self, checkout: Checkout) -> Path:
        parent = self.data_dir.resolve() / "recovered" / self.project.id
        candidates = (parent / f"{Path(checkout.directory).name}-{number}" for number in count(1))
        return next(path for path in candidates if not path.exists())

    async def _plan_checkout(
        self, mission_id: str, label: str, source: str, start_branch: str = ""
    ) -> Checkout:
        words = re.findall(r"[a-z0-9]+", label.lower()[:40])
        name = "-".join([*words, mission_id.removeprefix("msn_")[:8]])
        directory = (self.data_dir / "worktrees").resolve() / self.project.id / name
        return await creation.plan_worktree(self.get_git(source), source, directory, "mission", start_branch)

    async def _create_checkout(
        self, mission_id: str, checkout: Checkout, source: Git, prepare: PrepareCallback
    ) -> None:
        record = WORKTREES.put(mission_id, WorktreeRecord(checkout=checkout), self.next_rank())
        await self.journal.commit([record, UNCLAIMED.put(mission_id, checkout)])
        pending = self._pending[mission_id] = _PendingCreation()

        def report_progress(progress: str) -> None:
            if progress != pending.progress:
                pending.progress = progress
                self.feed.publish(Change(topic="workspace", workspace_id=self.project.id))

        try:
            with pending.cancel_scope, translate_os_errors():
                link_inherited_config(self.get_git().directory, Path(checkout.directory).parent)
                await creation.create_worktree(
                    source,
                    checkout,
                    lock=self.repository_lock,
                    copied_paths=list_config_paths(source.directory, checkout.subdirectory),
                    on_progress=report_progress,
                )
                await prepare(checkout, report_progress)
        finally:
            del self._pending[mission_id]
            report_progress("")
        if pending.cancel_scope.cancel_called:
            raise Conflict(
                "creation-cancelled", "The worktree's creation was cancelled. No mission was created."
            )

    async def _roll_back_unclaimed(self, mission: MissionActor) -> None:
        # The mailbox orders this after any creation that is still being committed.
        await mission.ask(Sync())
        if checkout := await self.journal.get(UNCLAIMED, mission.id):
            await creation.roll_back_worktree(self.get_git(), checkout, self.repository_lock)
            await self.journal.commit([WORKTREES.remove(mission.id), UNCLAIMED.remove(mission.id)])

    def _start_rollback(self, mission_id: str) -> None:
        async def roll_back() -> None:
            async with self._get_lock(mission_id):
                await self._roll_back_unclaimed(await self.missions.get(mission_id))

        self.supervisor.start(_ROLLBACK, roll_back, mission_id, rerun=True)

    def _get_lock(self, mission_id: str) -> trio.Lock:
        return self._locks.setdefault(mission_id, trio.Lock())

    async def _read_record(self, mission_id: str) -> WorktreeRecord:
        if mission_id not in self._pending:
            mission_id = await self.get_worktree_id(mission_id)
        found = dict(await self.journal.scan(WORKTREES, prefix=mission_id)).get(mission_id)
        unclaimed = await self.journal.get(UNCLAIMED, mission_id)
        if found is None or (unclaimed and mission_id not in self._pending):
            raise NotFound("worktree-not-found", f"The mission {mission_id} was given no worktree.")
        return found

    async def _describe_worktree(
        self, mission_id: str, record: WorktreeRecord, *, outline: bool = False
    ) -> Worktree:
        checkout, pending = record.checkout, self._pending.get(mission_id)
        worktree = Worktree(
            mission_id=mission_id,
            label=await self.missions.read_label(mission_id),
            directory=checkout.directory,
            branch=checkout.branch,
            exists=Path(checkout.directory).is_dir(),
            progress=pending.progress if pending else None,
        )
        if record.recovery_directory and Path(record.recovery_directory).exists():
            worktree = replace(
                worktree, recovery_directory=record.recovery_directory, recovered_paths=record.recovered_paths
            )
        if outline or pending:
            return worktree
        if record.last_changes is not None and not worktree.exists:
            return replace(worktree, changes=record.last_changes)
        try:
            return await _add_git_state(self.get_git(), checkout, worktree)
        except MissionError as error:
            return replace(worktree, error=error.message)


async def _read_status(project: Git, checkout: Checkout) -> status.Status:
    """Read the worktree's status, without the files that its set-up command and its checks generated."""
    git = project.at(checkout.directory)
    state = await status.read_status(git, await find_diff_base(git, checkout, "HEAD"))
    working_tree = WorkingTree(git, find_git_directory(git.directory) or Path(git.directory))
    generated = await working_tree.filter_generated(state.uncommitted_paths)
    return status.Status(
        changes=[change for change in state.changes if change.path not in generated],
        uncommitted_paths=[path for path in state.uncommitted_paths if path not in generated],
    )


async def _add_git_state(git: Git, checkout: Checkout, worktree: Worktree) -> Worktree:
    unmerged = await branches.has_unmerged_branch(git, checkout)
    if worktree.exists:
        state = await _read_status(git, checkout)
        unmerged = unmerged or await branches.has_unmerged_head(git, checkout)
        return replace(
            worktree, changes=state.changes, uncommitted=bool(state.uncommitted_paths), unmerged=unmerged
        )
    if await branches.has_branch(git, checkout.branch):
        return replace(
            worktree, changes=await status.diff_commits(git, checkout.base, checkout.ref), unmerged=unmerged
        )
    return worktree


async def _require_removable(git: Git, checkout: Checkout, worktree: Worktree) -> None:
    if worktree.error:
        raise Conflict("worktree-broken", f"{worktree.error} {_FORCE_HINT}")
    if worktree.uncommitted:
        paths = (await _read_status(git, checkout)).uncommitted_paths
        cause = f"{checkout.directory} has uncommitted or untracked files: {format_paths(paths)}."
        raise Conflict("worktree-uncommitted", f"{cause} Commit or discard them first. {_FORCE_HINT}")
    if worktree.unmerged:
        cause = f"{checkout.directory} has work that no other branch has."
        raise Conflict("worktree-unmerged", f"{cause} Merge {checkout.branch} first. {_FORCE_HINT}")
