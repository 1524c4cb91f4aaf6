"""Snapshots of a working tree as Git trees, without the files that checks generate.

A manifest has the digest of each generated file. Such a file counts as work again once something else edits it.
"""

import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, msgpack

from .command import Git
from .copies import compute_digest, filter_unchanged_copies
from .layout import is_checkout_root
from .status import list_status_entries, open_temporary_index
from .submodules import list_submodules

_MANIFEST_FILE = "missiond-outputs"


class _Command(Struct):
    """A command whose outputs are not recorded yet. The modification time of `log_file` is when it ended."""

    log_file: bytes
    untracked_paths: set[bytes]


class _Manifest(Struct):
    digests: dict[bytes, str | None] = {}
    command: _Command | None = None


@dataclass(frozen=True)
class Snapshot:
    tree: str
    untracked_paths: Collection[str]
    omitted_paths: list[str]
    """Changes that `tree` cannot represent: nested repositories, dirty submodules and oversized files."""


@dataclass(frozen=True)
class WorkingTree:
    git: Git
    state_directory: Path
    max_untracked_bytes: int | None = None

    async def take_snapshot(self, *, record_outputs: bool = False) -> Snapshot:
        """Write the files as a tree. The index stays unchanged.

        `record_outputs` makes the outputs of the last command permanent, so pass it only while none runs.
        """
        async with open_temporary_index(self.git) as git:
            untracked, omitted = await self._stage_files(git, record_outputs)
            tree = await git.read_text("write-tree")
        return Snapshot(tree, untracked, sorted(omitted) + await _list_dirty_submodules(self.git))

    @asynccontextmanager
    async def open_staged_index(self) -> AsyncIterator[Git]:
        """Yield a runner on a temporary index with the files of a snapshot. It saves writing the tree."""
        async with open_temporary_index(self.git) as git:
            await self._stage_files(git, record_outputs=False)
            yield git

    async def begin_command(self, snapshot: Snapshot, log_file: Path) -> None:
        """Treat the files that appear from now until the last write to `log_file` as generated."""

        def write_command() -> None:
            command = _Command(os.fsencode(log_file), set(map(os.fsencode, snapshot.untracked_paths)))
            self._write_manifest(_Manifest(self._read_manifest().digests, command))

        await self.git.run_blocking(write_command)

    async def mark_generated(self, paths: Collection[str] | None = None) -> None:
        """Leave `paths` out of snapshots while they keep their content. None means every uncommitted path."""
        if paths is None:
            paths = set.union(*await _list_changes(self.git))

        def write_digests() -> None:
            digests = {os.fsencode(path): compute_digest(Path(self.git.directory, path)) for path in paths}
            self._write_manifest(_Manifest(self._read_manifest().digests | digests))

        await self.git.run_blocking(write_digests)

    async def filter_generated(self, paths: Collection[str]) -> set[str]:
        return await self.git.run_blocking(self._find_outputs, set(paths), set(), False)

    async def _stage_files(self, git: Git, record_outputs: bool) -> tuple[set[str], set[str]]:
        """Update the index of `git`. Return the untracked paths, and those that it cannot represent."""
        modified, untracked = await _list_changes(git)
        outputs = await git.run_blocking(self._find_outputs, modified, untracked, record_outputs)
        excluded = outputs | await filter_unchanged_copies(git, modified | untracked)
        omitted = await git.run_blocking(self._find_unrepresentable, untracked - excluded)
        # Tracked paths go first, so that a file can replace a deleted directory and the reverse.
        if paths := sorted(modified - excluded) + sorted(untracked - excluded - omitted):
            await git.read_records(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", paths=paths
            )
        return untracked, omitted

    def _find_outputs(self, modified: set[str], untracked: set[str], record: bool) -> set[str]:
        manifest, root = self._read_manifest(), Path(self.git.directory)
        digests, command = manifest.digests, manifest.command
        if not (digests or command):
            return set()
        started_ns = ended_ns = 0
        if command:
            with suppress(FileNotFoundError):
                started_ns = (self.state_directory / _MANIFEST_FILE).stat().st_mtime_ns
                ended_ns = os.stat(command.log_file).st_mtime_ns
        outputs: dict[bytes, str | None] = {}
        for path in modified | untracked:
            key = os.fsencode(path)
            is_new = command and path in untracked and key not in command.untracked_paths
            if is_new or key in digests:
                with suppress(FileNotFoundError):
                    digest = compute_digest(root / path)
                    is_unchanged = key in digests and digests[key] == digest
                    if is_unchanged or started_ns <= (root / path).lstat().st_ctime_ns <= ended_ns:
                        outputs[key] = digest
        if record and command:
            self._write_manifest(_Manifest(digests | outputs))
        return set(map(os.fsdecode, outputs))

    def _find_unrepresentable(self, untracked: set[str]) -> set[str]:
        limit = self.max_untracked_bytes
        found = {path for path in untracked if path.endswith("/")}
        for path in untracked if limit else ():
            with suppress(FileNotFoundError):
                if limit and Path(self.git.directory, path).lstat().st_size > limit:
                    found.add(path)
        return found

    def _read_manifest(self) -> _Manifest:
        file = self.state_directory / _MANIFEST_FILE
        return msgpack.decode(file.read_bytes(), type=_Manifest) if file.exists() else _Manifest()

    def _write_manifest(self, manifest: _Manifest) -> None:
        file = self.state_directory / _MANIFEST_FILE
        file.with_suffix(".new").write_bytes(msgpack.encode(manifest))
        file.with_suffix(".new").replace(file)


async def resolve_revision(git: Git, revision: str) -> str | None:
    return await git.read_text("rev-parse", "--verify", "--quiet", revision, max_status=1) or None


async def list_changed_paths(git: Git, old: str, new: str, *, diff_filter: str = "ADMT") -> list[str]:
    options = ("-r", "-z", "--name-only", "--no-renames", f"--diff-filter={diff_filter}")
    return await git.read_records("diff-tree", *options, old, new, "--")


async def overlay_directory(git: Git, base: str, tree: str, source: str, destination: str) -> str:
    """Return the tree `base` with the files that `tree` has under `source` written under `destination`."""
    entries = await git.read_records("ls-tree", "-r", "-z", tree, "--", f"{source}/")
    prefix = f"{destination}/" if destination else ""
    moved = [entry.replace(f"\t{source}/", f"\t{prefix}", 1) for entry in entries]
    async with open_temporary_index(git) as indexed:
        await indexed.read_text("read-tree", base)
        await indexed.read_records("update-index", "--replace", "-z", "--index-info", paths=moved)
        return await indexed.read_text("write-tree")


async def _list_changes(git: Git) -> tuple[set[str], set[str]]:
    """Return the tracked paths that differ from the index, and the untracked paths outside caches."""
    entries = await list_status_entries(git)
    return {path for code, path in entries if code[1] not in " ?"}, {
        path for code, path in entries if code == "??"
    }


async def _list_dirty_submodules(git: Git) -> list[str]:
    if not Path(git.directory, ".gitmodules").exists():
        return []
    return [
        path
        for path in await list_submodules(git)
        if is_checkout_root(Path(git.directory, path)) and await list_status_entries(git.at(path))
    ]
