"""The project that a directory inside a mission's worktree belongs to."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from missiond_protocol import ids

from ..vcs.layout import find_checkout_root, find_common_directory


class WorktreeLocation(NamedTuple):
    project_directory: Path
    directory: Path
    """The project's directory in the worktree."""


def find_worktree_location(
    directory: Path, data_dir: Path, projects: Iterable[str]
) -> WorktreeLocation | None:
    """Locate `directory` in a mission's worktree, or return None. `projects` are open directories."""
    worktrees = (data_dir / "worktrees").resolve()
    parts = directory.relative_to(worktrees).parts if directory.is_relative_to(worktrees) else ()
    if len(parts) < 2:
        return None
    root = worktrees.joinpath(*parts[:2])
    candidates = [Path(project) for project in projects]
    if common_directory := find_common_directory(str(root)):  # The project may have been closed.
        counterpart = common_directory.parent.joinpath(*parts[2:])
        candidates += [counterpart, *counterpart.parents]
    for project in candidates:
        if ids.derive_project_id(str(project)) == parts[0]:
            return WorktreeLocation(project, root / project.relative_to(find_checkout_root(str(project))))
    return None
