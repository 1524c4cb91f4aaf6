"""The files in a checkout that configure the runtime for one location."""

import os
import re
from pathlib import Path

_CONFIG_DIRECTORY = ".opencode"
_CONFIG_FILES = ("opencode.json", "opencode.jsonc")
_FILE_REFERENCE = re.compile(r"\{file:([^}\0]+)\}")


def list_config_paths(root: str, subdirectory: str) -> list[str]:
    """Return the paths, relative to `root`, that may configure `subdirectory`. They need not exist."""
    paths: list[Path] = []
    for parent in (Path(subdirectory), *Path(subdirectory).parents):
        paths += [parent / name for name in (*_CONFIG_FILES, _CONFIG_DIRECTORY)]
        for file in (parent / child / name for child in ("", _CONFIG_DIRECTORY) for name in _CONFIG_FILES):
            if os.access(root / file, os.R_OK) and (root / file).is_file():
                references = _FILE_REFERENCE.findall((root / file).read_text(errors="replace"))
                paths += [Path(os.path.normpath(file.parent / reference)) for reference in references]
    return [str(path) for path in paths if path.parts and path.parts[0] not in ("/", "..")]


def link_inherited_config(root: str, worktrees_directory: Path) -> None:
    """Link the configuration above the repository `root` into the parent directory of its worktrees.

    The runtime reads every ancestor of a location, and a worktree has other ancestors than its project. Of
    several entries with one name, the nearest to `root` is linked.
    """
    targets: dict[str, Path] = {}
    for ancestor in Path(root).parents:
        if not worktrees_directory.is_relative_to(ancestor):
            for name in (Path(path).parts[0] for path in list_config_paths(str(ancestor), "")):
                if os.path.exists(ancestor / name):
                    targets.setdefault(name, ancestor / name)
    for name, target in targets.items():
        link = worktrees_directory / name
        if not link.is_symlink() or link.readlink() != target:
            worktrees_directory.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target)
