"""Uncommitted files that are copied into a worktree, and kept out of its commits.

A manifest in the worktree's private Git directory has the digest of each copy. A copy of a tracked file is
marked `skip-worktree`. Any other is ignored, through an excludes file that applies to this worktree alone.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import trio
from msgspec import msgpack

from .command import Git
from .layout import find_git_directory

INCLUDE_FILE = ".worktreeinclude"

_MANIFEST_FILE = "missiond-copies"
_EXCLUDES_FILE = "missiond-excludes"
_CONFIG_FILE = "missiond-config"
_CONFIG_LOCK_RETRY_DELAYS_S = (0.05, 0.2, 1)


async def list_included_files(source: Git, subdirectory: str = "") -> list[str]:
    """Return the ignored files that a `.worktreeinclude` at the root or in `subdirectory` matches."""
    if not any(Path(source.directory, parent, INCLUDE_FILE).is_file() for parent in ("", subdirectory)):
        return []
    options = ("-z", "--others", "--ignored", f"--exclude-per-directory={INCLUDE_FILE}")
    return await _filter_ignored(source, await source.read_records("ls-files", *options))


async def list_uncommitted_files(source: Git, paths: Sequence[str]) -> list[str]:
    """Return the files at or under `paths` that may differ from HEAD, ignored ones included."""
    pathspecs = [f":(literal){path}" for path in paths]
    if not pathspecs:
        return []
    entries = await source.read_records("ls-files", "-z", "-v", "--cached", "--others", "--", *pathspecs)
    modified = await source.read_records(
        "diff", "-z", "--name-only", "--no-renames", "HEAD", "--", *pathspecs
    )
    return [*modified, *(entry[2:] for entry in entries if entry[0] != "H")]


async def copy_files(source: Git, target: Git, paths: Iterable[str], lock: trio.Lock) -> None:
    """Copy `paths` from `source` to the worktree `target`, except over a file that was changed there.

    `lock` serialises writes to the repository's configuration.
    """
    paths = set(paths)
    if not paths:
        return
    tracked = set(await target.read_records("ls-files", "-z"))
    manifest = await target.run_blocking(_read_manifest, target.directory)
    modified = await target.read_records("diff", "-z", "--name-only", "--no-renames", "HEAD", "--")
    replaceable = tracked.difference(modified, manifest) | await filter_unchanged_copies(target, paths)
    copies = await target.run_blocking(
        _copy_files, Path(source.directory), target.directory, paths, replaceable
    )
    if overwritten := copies & tracked:
        await target.read_records("update-index", "--skip-worktree", "-z", "--stdin", paths=overwritten)
    untracked = copies - tracked
    if visible := untracked.difference(await _filter_ignored(target, untracked)):
        async with lock:
            await _ignore_files(target, visible)


async def update_copies(source: Git, target: Git, paths: Sequence[str], lock: trio.Lock) -> None:
    """Copy the uncommitted files at or under `paths` again, and those that were uncommitted before."""
    manifest = await target.run_blocking(_read_manifest, target.directory)
    copied = [copy for copy in manifest if any(Path(copy).is_relative_to(path) for path in paths)]
    await copy_files(source, target, copied + await list_uncommitted_files(source, paths), lock)


async def filter_unchanged_copies(git: Git, paths: Iterable[str]) -> set[str]:
    """Return those of `paths` that are copies in this worktree, and still have the content they were given."""

    def compare_digests() -> set[str]:
        manifest = _read_manifest(git.directory)
        copies = manifest.keys() & paths
        return {path for path in copies if compute_digest(Path(git.directory, path)) == manifest[path]}

    return await git.run_blocking(compare_digests)


async def remove_excludes_config(git: Git, metadata: Path) -> None:
    """Remove the repository's reference to the excludes file in the private Git directory `metadata`."""
    if (metadata / _CONFIG_FILE).exists():
        await git.run("config", "--local", "--remove-section", _get_include_section(metadata))


def compute_digest(path: Path) -> str | None:
    """Return a digest of a regular file or a symbolic link, and None for anything else."""
    if path.is_symlink():
        return "link:" + os.fsencode(path.readlink()).hex()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def _filter_ignored(git: Git, paths: Iterable[str]) -> list[str]:
    # The prefix stops a leading colon from being read as pathspec magic.
    prefixed = [f"./{path}" for path in paths]
    ignored = await git.read_records("check-ignore", "-z", "--stdin", paths=prefixed, max_status=1)
    return [path.removeprefix("./") for path in ignored]


def _copy_files(source_root: Path, worktree: str, paths: set[str], replaceable: Collection[str]) -> set[str]:
    digests: dict[str, str | None] = {}
    target_root = Path(worktree).resolve()
    for path in sorted(paths):
        original, copy = source_root / path, target_root / path
        is_protected = os.path.lexists(copy) and path not in replaceable
        # A symbolic link among the parents could lead out of the worktree.
        if is_protected or copy.parent.resolve() != copy.parent:
            continue
        if not os.path.lexists(original) and path in replaceable:
            copy.unlink(missing_ok=True)
            digests[path] = None
        elif (digest := compute_digest(original)) and digest != compute_digest(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            if original.is_symlink() and not original.resolve().is_relative_to(source_root):
                copy.symlink_to(original.resolve())
            else:
                shutil.copy2(original, copy, follow_symlinks=False)
            digests[path] = compute_digest(copy)
    manifest = {os.fsencode(path): digest for path, digest in (_read_manifest(worktree) | digests).items()}
    manifest_file = _get_metadata(worktree) / _MANIFEST_FILE
    manifest_file.with_suffix(".new").write_bytes(msgpack.encode(manifest))
    manifest_file.with_suffix(".new").replace(manifest_file)
    return set(digests)


def _read_manifest(worktree: str) -> dict[str, str | None]:
    """Return the digest of each copy by path. It is None for a file that is deleted in the source."""
    file = _get_metadata(worktree) / _MANIFEST_FILE
    manifest = msgpack.decode(file.read_bytes(), type=dict[bytes, str | None]) if file.exists() else {}
    return {os.fsdecode(path): digest for path, digest in manifest.items()}


async def _ignore_files(git: Git, paths: Collection[str]) -> None:
    """Ignore `paths` in this worktree alone. `info/exclude` would hide them in every other checkout too."""
    metadata = _get_metadata(git.directory)
    excludes_file = metadata / _EXCLUDES_FILE
    # Git reads one excludes file, so the new one starts with the patterns of the one that it replaces.
    configured = await git.read_text("config", "--type=path", "core.excludesFile", max_status=1)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    previous_file = Path(git.directory, configured or default)
    patterns = [previous_file.read_bytes()] if previous_file.is_file() else []
    patterns += [b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", os.fsencode(path)) for path in sorted(paths)]
    await git.run_blocking(excludes_file.write_bytes, b"\n".join(patterns) + b"\n")
    await git.read_text(
        "config", "--file", str(metadata / _CONFIG_FILE), "core.excludesFile", str(excludes_file)
    )
    key, value = f"{_get_include_section(metadata)}.path", f"worktrees/{metadata.name}/{_CONFIG_FILE}"
    for delay_s in _CONFIG_LOCK_RETRY_DELAYS_S:
        if not (await git.run("config", "--local", key, value)).returncode:
            return
        await trio.sleep(delay_s)
    await git.read_text("config", "--local", key, value)


def _get_include_section(metadata: Path) -> str:
    return f"includeIf.gitdir:./worktrees/{metadata.name}"


def _get_metadata(worktree: str) -> Path:
    return find_git_directory(worktree) or Path(worktree, ".git")
