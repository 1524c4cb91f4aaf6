"""Garbage collection in an object directory that missiond keeps outside a repository."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .command import Git

_MIN_AGE_S = 86_400
"""A newer object may belong to a snapshot in progress. Git updates the mtime of one that it writes again."""


async def prune_objects(git: Git, store: Path, trees: Sequence[str], *, is_dry_run: bool) -> int:
    """Delete the old loose objects in `store` that none of `trees` contains, and return their number."""
    options = ("--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin")
    output = await replace(git, variables={"GIT_OBJECT_DIRECTORY": str(store)}).read_bytes(
        "rev-list", *options, stdin="".join(f"{tree}\n" for tree in trees).encode()
    )
    reachable_ids = set(output.decode().split())

    def delete_unreachable() -> int:
        cutoff, object_count = time.time() - _MIN_AGE_S, 0
        for file in store.glob("??/*"):
            if file.parent.name + file.name not in reachable_ids and file.stat().st_mtime < cutoff:
                object_count += 1
                if not is_dry_run:
                    file.unlink()
        return object_count

    return await git.run_blocking(delete_unreachable)
