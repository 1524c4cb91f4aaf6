"""Keeps a worktree's shells from loading code of the project's main checkout."""

import os
from collections.abc import Mapping
from pathlib import Path

from ...vcs.command import REPOSITORY_VARIABLES

_SEARCH_PATH_VARIABLES = ("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "GEM_PATH", "PERL5LIB")
_LOCATION_VARIABLES = (
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "UV_PROJECT_ENVIRONMENT",
    "UV_PROJECT",
    "PYTHONHOME",
    "GEM_HOME",
    "BUNDLE_GEMFILE",
)


def isolate_environment(environment: Mapping[str, str], checkout: str, location: str) -> dict[str, str]:
    """Return the environment for `location` in a worktree, without what would load code from `checkout`.

    The `.venv` and `node_modules` that a set-up command creates at `location` take the place of the checkout's.
    """
    root = Path(checkout).resolve()
    # In a repository of dotfiles, the user's own programs are inside the checkout.
    is_home = Path(environment.get("HOME") or Path.home()).resolve().is_relative_to(root)

    def belongs_to_checkout(entry: str) -> bool:
        path = Path(entry)
        if not path.is_absolute():
            return False
        is_inside = not is_home and (path.is_relative_to(root) or path.resolve().is_relative_to(root))
        return is_inside or _has_editable_install(path.parent if path.name == "bin" else path, root)

    isolated = {
        name: value
        for name, value in environment.items()
        if name not in REPOSITORY_VARIABLES
        and not (name in _LOCATION_VARIABLES and belongs_to_checkout(value))
    }
    for name in isolated.keys() & _SEARCH_PATH_VARIABLES:
        if entries := [
            each for each in isolated.pop(name).split(os.pathsep) if not belongs_to_checkout(each)
        ]:
            isolated[name] = os.pathsep.join(entries)
    own_entries = [f"{location}/.venv/bin", f"{location}/node_modules/.bin"]
    return isolated | {"PATH": os.pathsep.join([*own_entries, isolated.get("PATH", os.defpath)])}


def _has_editable_install(prefix: Path, root: Path) -> bool:
    """Return whether `prefix` is a virtualenv or a conda environment that imports a package from `root`."""
    if not (os.path.exists(prefix / "pyvenv.cfg") or os.path.exists(prefix / "conda-meta")):
        return False
    files = (
        file for name in ("*.pth", "__editable__*.py") for file in prefix.glob(f"lib/*/site-packages/{name}")
    )
    markers = [os.fsencode(root) + suffix for suffix in (b"/", b"\n", b"'")]
    return any(marker in file.read_bytes() + b"\n" for file in files for marker in markers)
