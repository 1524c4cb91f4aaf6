"""The directories that belong to a project, and the locks that keep a checkout from being removed while in use."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from missiond_protocol.errors import Conflict, Forbidden, InvalidInput

from ..vcs.layout import find_checkout_root, find_common_directory, is_checkout_root


def resolve_directory(directory: str) -> str:
    try:
        path = Path(directory).expanduser().resolve(strict=True)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput("invalid-directory", f"Cannot open the directory {directory}: {reason}.") from None
    if not path.is_dir():
        raise InvalidInput("invalid-directory", f"{directory} is not a directory.")
    return str(path)


def is_within(directory: str, parent: str) -> bool:
    return Path(directory).is_relative_to(parent)


def is_same_checkout(first: str, second: str) -> bool:
    """Return whether missions in the two directories could overwrite each other's files."""
    first, second = sorted((find_checkout_root(first), find_checkout_root(second)), key=len)
    return first == second or (is_within(second, first) and not is_checkout_root(first))


def _identify_location(directory: str) -> tuple[Path, Path] | None:
    """Return the repository's common directory, and the path of `directory` within its checkout."""
    root = find_checkout_root(directory)
    common_directory = find_common_directory(root) if os.path.isdir(directory) else None
    return (common_directory, Path(directory).relative_to(root)) if common_directory else None


class Reservation(NamedTuple):
    """A mission's use of a checkout while its creation, or its first Play, is not yet stored."""

    mission_id: str
    directory: str
    is_starting: bool


class CheckoutLocks:
    """Shared by all projects of a kernel, since a worktree or its subdirectory can be open as a project too."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._removing: set[str] = set()
        self.reservations: list[Reservation] = []

    @contextmanager
    def reserve_checkout(
        self, mission_id: str, directory: str, *, is_starting: bool = False
    ) -> Iterator[None]:
        reservation = Reservation(mission_id, directory, is_starting)
        self.reservations.append(reservation)
        try:
            yield
        finally:
            self.reservations.remove(reservation)

    def require_open(self, directory: str) -> None:
        for checkout in self._removing:
            if is_within(directory, checkout):
                raise Conflict("creation-worktree-deleting", f"The worktree {checkout} is being removed.")

    @contextmanager
    def use_directory(self, directory: str) -> Iterator[None]:
        self.require_open(directory)
        self._uses[directory] += 1
        try:
            yield
        finally:
            self._uses[directory] -= 1
            if not self._uses[directory]:
                del self._uses[directory]

    @contextmanager
    def lock_for_removal(self, checkout: str) -> Iterator[None]:
        if checkout in self._removing or any(is_within(each, checkout) for each in self._uses):
            raise Conflict("worktree-busy", f"The worktree {checkout} is in use.")
        self._removing.add(checkout)
        try:
            yield
        finally:
            self._removing.discard(checkout)


class Locations:
    def __init__(self, directory: str, checkout_locks: CheckoutLocks, *, local: bool) -> None:
        self._directory = directory
        self._checkout_locks = checkout_locks
        self._local = local

    def owns_directory(self, directory: str) -> bool:
        """Return whether `directory` is the project's, or the same subdirectory in one of its Git worktrees."""
        if directory == self._directory or not self._local:
            return directory == self._directory
        identity = _identify_location(directory)
        return identity is not None and identity == _identify_location(self._directory)

    def resolve(self, directory: str | None) -> str:
        requested = directory or self._directory
        resolved = resolve_directory(requested) if self._local else requested
        if not self.owns_directory(resolved):
            raise Forbidden(
                "foreign-directory", f"{requested} is neither this project nor one of its worktrees."
            )
        return resolved

    def require_usable(self, directory: str) -> None:
        """Require that a stored `directory` still belongs to the project and is not being removed."""
        self._checkout_locks.require_open(directory)
        if not self.owns_directory(directory):
            raise Conflict("invalid-target", f"{directory} is no longer a worktree of this project.")

    def use_directory(self, directory: str) -> AbstractContextManager[None]:
        return self._checkout_locks.use_directory(directory)
