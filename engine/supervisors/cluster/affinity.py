"""Which daemons can serve a project. One that uses another OpenCode would treat live sessions as deleted."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from missiond_protocol.api.workspaces import WorkspaceInfo

from ...journal.files import fsync_path
from ...journal.journal import Journal
from ...journal.shared import AFFINITIES
from ...journal.store import EVERY_PROJECT, StoreFailure
from ...runtime.interface import Runtime
from ...runtime.link import DEFAULT_RUNTIME

_ANY_DAEMON = ""


class Affinity:
    def __init__(
        self, journal: Journal, runtimes: Mapping[str, Runtime], data_dir: Path, *, private_runtime: bool
    ) -> None:
        self._journal = journal
        self._runtimes = runtimes
        self._directory_id = _load_directory_id(data_dir)
        self._own_affinity = self._directory_id if private_runtime else _ANY_DAEMON
        self._by_project_id: dict[str, str] = {}

    async def refresh(self) -> None:
        self._by_project_id = dict(await self._journal.scan(AFFINITIES))

    def get_obstacle(self, info: WorkspaceInfo) -> str | None:
        """Return why this daemon cannot serve the project, as of the last `refresh`."""
        runtime = self._runtimes.get(info.runtime or DEFAULT_RUNTIME)
        if runtime is None:
            return f"this one has no runtime named {info.runtime}."
        if runtime.is_local and not os.path.isdir(info.directory):
            return "this one's machine has no such directory."
        if info.runtime or self._by_project_id.get(info.id) in (None, self._own_affinity, self._directory_id):
            return None
        return (
            "its sessions are in another OpenCode than this one uses. "
            "Daemons take over from each other when each is given the same server with `--opencode`."
        )

    async def assign(self, project_ids: list[str]) -> None:
        """Store this daemon's affinity for projects that it has claimed."""
        changed_ids = [each for each in project_ids if self._by_project_id.get(each) != self._own_affinity]
        await self._journal.commit(
            EVERY_PROJECT, [AFFINITIES.put(each, self._own_affinity) for each in changed_ids]
        )


def _load_directory_id(data_dir: Path) -> str:
    path = data_dir / "folder-id"
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (path.exists() and path.stat().st_size):
            path.write_text(secrets.token_hex(8))
            fsync_path(path)
        return path.read_text()
    except OSError as error:
        raise StoreFailure(f"Cannot use {path}: {error.strerror}.") from error
