"""Where a mission's work is: its files, the tree that it started from, and its shells' environment."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from missiond_protocol import ids
from missiond_protocol.errors import Conflict, MissionError
from missiond_protocol.parsing import make_input_error
from missiond_protocol.spec import MissionSpec

from ...actors.mission import MissionActor
from ...vcs.checkout import Checkout
from ...vcs.command import REPOSITORY_VARIABLES, Git
from ...vcs.commits import find_diff_base
from ...vcs.errors import translate_os_errors
from ...vcs.layout import find_checkout_root, find_git_directory, is_checkout_root
from ...vcs.trees import WorkingTree
from ..base import Service
from ..sessions.environment import SessionEnvironments
from ..worktrees.registry import WorktreeRegistry

_OPTIONAL_SNAPSHOT_TIMEOUT_S = 10
_MAX_UNTRACKED_BYTES = 32 * 1024 * 1024
"""In a shared checkout, a larger untracked file is not copied into snapshots."""


@dataclass(frozen=True)
class Site:
    """A directory in which missiond runs commands."""

    working_tree: WorkingTree
    subdirectory: str
    environment: Mapping[str, str]
    base: str
    """The commit or tree that the work is compared with."""
    checkout: Checkout | None = None
    """Set if it is a worktree that missiond created."""

    @property
    def git(self) -> Git:
        return self.working_tree.git

    @property
    def location(self) -> str:
        return str(Path(self.git.directory, self.subdirectory))


@dataclass
class Sites(Service):
    """A mission in a shared checkout keeps its snapshots in `directory`, outside the user's repository."""

    worktrees: WorktreeRegistry
    directory: Path
    environments: SessionEnvironments

    def get_mission_directory(self, mission_id: str) -> Path:
        return self.directory / mission_id

    async def get_site(
        self, mission: MissionActor, launch_environment: Mapping[str, str] | None = None
    ) -> Site:
        launch_environment = launch_environment or await self.environments.get_launch_environment(mission)
        if mission.state.origin.branch:
            return await self.get_worktree_site(
                await self.worktrees.get_checkout(mission.id), launch_environment
            )
        working_tree = await self._open_shared_tree(mission.id, mission.state.directory)
        if not (base := self.read_stored_tree(mission.id, "start")):
            raise Conflict(
                "diff-unavailable",
                "missiond has no snapshot from this mission's start. It takes one at the first Play, in a Git "
                "repository or for a mission with checks.",
            )
        subdirectory = "/".join(Path(mission.state.directory).relative_to(working_tree.git.directory).parts)
        return Site(
            working_tree,
            subdirectory,
            self.environments.build(launch_environment, mission.state.directory),
            base,
        )

    async def get_worktree_site(
        self, checkout: Checkout, launch_environment: Mapping[str, str] | None
    ) -> Site:
        if not (metadata := find_git_directory(checkout.directory)):
            message = f"The worktree {checkout.directory} was removed. Its commits are on {checkout.branch}."
            raise Conflict("worktree-unavailable", message)
        environment = self.environments.build(launch_environment, checkout.location)
        # Git gets the user's identity and signing agent, but no program from a directory that agents write to.
        variables = self.environments.build(launch_environment)
        variables = {name: value for name, value in variables.items() if name not in REPOSITORY_VARIABLES}
        git = replace(self.worktrees.get_git(checkout.directory), variables=variables)
        base = await find_diff_base(git, checkout, "HEAD")
        return Site(WorkingTree(git, metadata), checkout.subdirectory, environment, base, checkout)

    async def record_start(self, mission_id: str, location: str, spec: MissionSpec) -> None:
        """Snapshot a shared checkout before any agent works in it. Only a mission with checks depends on that."""
        has_task_checks = spec.plan is not None and any(task.checks for task in spec.plan.tasks)
        is_required = bool(spec.checks or spec.protected_paths or has_task_checks)
        if not self.worktrees.runtime.is_local:
            if is_required:
                raise make_input_error(
                    "Checks run on the daemon's machine, and this project's runtime is remote."
                )
        elif is_required:
            await self._store_tree(mission_id, location, "start")
        elif is_checkout_root(find_checkout_root(location)):
            with trio.move_on_after(_OPTIONAL_SNAPSHOT_TIMEOUT_S), suppress(MissionError):
                await self._store_tree(mission_id, location, "start")

    def has_start(self, mission: MissionActor) -> bool:
        return self.read_stored_tree(mission.id, "start") is not None

    def read_stored_tree(self, mission_id: str, name: str) -> str | None:
        file = self.get_mission_directory(mission_id) / name
        return file.read_text() if file.exists() else None

    async def finalize(self, mission: MissionActor) -> None:
        """Snapshot a shared checkout, so that later edits stay out of the diff."""
        directory = self.get_mission_directory(mission.id)
        if mission.state.deletion and directory.exists():
            await self.worktrees.get_git().run_blocking(shutil.rmtree, directory, True)
        elif self.has_start(mission) and not self.read_stored_tree(mission.id, "end"):
            with suppress(MissionError):
                await self._store_tree(mission.id, mission.state.directory, "end")

    async def _store_tree(self, mission_id: str, location: str, name: str) -> None:
        snapshot = await (await self._open_shared_tree(mission_id, location)).take_snapshot()
        file = self.get_mission_directory(mission_id) / name
        with translate_os_errors():
            file.with_suffix(".new").write_text(snapshot.tree)
            file.with_suffix(".new").replace(file)

    async def _open_shared_tree(self, mission_id: str, location: str) -> WorkingTree:
        directory, git = self.get_mission_directory(mission_id), self.worktrees.get_git(location)
        private_repository, metadata = directory / "git", find_git_directory(git.directory)
        with translate_os_errors():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Git would see no change in a directory that an enclosing repository ignores.
            is_tracked = metadata and (
                location == git.directory or (await git.run("check-ignore", location)).returncode
            )
            if metadata and is_tracked and not private_repository.exists():
                # The missions of one checkout share a store, so that an untracked file is copied only once.
                objects = self.directory / "objects" / ids.compute_fingerprint(git.directory)
                if not (alternates := objects / "info/alternates").exists():
                    source = os.fsencode(await git.get_git_path("objects"))
                    objects.mkdir(mode=0o700, parents=True, exist_ok=True)
                    alternates.parent.mkdir(exist_ok=True)
                    alternates.write_bytes(source)
                git = replace(git, variables={"GIT_OBJECT_DIRECTORY": str(objects)})
                return WorkingTree(git, metadata, _MAX_UNTRACKED_BYTES)
        if not (private_repository / "objects").exists():
            await git.read_text("init", "--quiet", "--bare", "--template=", str(private_repository))
        git = replace(
            git, directory=location, variables={"GIT_DIR": str(private_repository), "GIT_WORK_TREE": location}
        )
        return WorkingTree(git, private_repository, _MAX_UNTRACKED_BYTES)
