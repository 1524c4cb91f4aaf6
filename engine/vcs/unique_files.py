"""Files that Git does not track, and whose content exists only in one worktree."""

import os
from pathlib import Path

from .command import Git
from .copies import compute_digest
from .layout import is_checkout_root
from .submodules import list_submodules

CACHE_NAMES = frozenset(
    {"__pycache__", "node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
)
_CACHE_TAG_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"
_VIRTUALENV_ENTRIES = frozenset(
    {"bin", "etc", "include", "lib", "lib64", "share", "pyvenv.cfg", ".gitignore", ".lock", "CACHEDIR.TAG"}
)


async def list_unique_paths(worktree: Git, project: Git) -> list[str]:
    """Return the untracked files and directories of `worktree` that deleting it would destroy.

    Regenerable caches, and files that are identical at the same path in `project`, are left out.
    """
    root, project_root = Path(worktree.directory), Path(project.directory)
    candidates = await worktree.read_records("ls-files", "-z", "--others", "--directory")
    paths = []
    for submodule in await list_submodules(worktree):
        if (root / submodule / ".git").is_file():
            nested = await list_unique_paths(worktree.at(submodule), project.at(submodule))
            paths += [f"{submodule}/{path}" for path in nested]
        elif (root / submodule).exists():  # Uninitialised, or a repository with its history inside it.
            candidates.append(submodule)

    def filter_candidates() -> list[Path]:
        return [path for name in candidates for path in _find_unique(root / name, project_root / name)]

    return sorted(
        paths + [str(path.relative_to(root)) for path in await worktree.run_blocking(filter_candidates)]
    )


def _find_unique(path: Path, counterpart: Path) -> list[Path]:
    """Return the unique paths at or under `path`. A directory stands for its entries if all are unique."""
    try:
        if path.is_symlink() or not path.is_dir():
            return [] if _is_duplicate(path, counterpart) else [path]
        if is_checkout_root(path):
            return [path]
        if _is_cache(path):
            return _find_repositories(path)
        entries = list(path.iterdir())
    except OSError:
        return [path]
    unique = [found for entry in entries for found in _find_unique(entry, counterpart / entry.name)]
    return [path] if unique and unique == entries else unique


def _is_duplicate(path: Path, counterpart: Path) -> bool:
    return (
        os.path.lexists(counterpart)
        # The counterpart may be this very file, reached through a symbolic link.
        and counterpart.parent.resolve() != path.parent.resolve()
        and path.lstat().st_size == counterpart.lstat().st_size
        and compute_digest(path) == compute_digest(counterpart)
    )


def _is_cache(directory: Path) -> bool:
    if (directory / "pyvenv.cfg").is_file():
        return _VIRTUALENV_ENTRIES.issuperset(os.listdir(directory))
    tag = directory / "CACHEDIR.TAG"
    return directory.name in CACHE_NAMES or (
        tag.is_file() and tag.read_bytes().startswith(_CACHE_TAG_SIGNATURE)
    )


def _find_repositories(directory: Path) -> list[Path]:
    repositories = []
    for parent, subdirectories, files in directory.walk():
        if ".git" in subdirectories or ".git" in files:
            repositories.append(parent)
            subdirectories.clear()
    return repositories
