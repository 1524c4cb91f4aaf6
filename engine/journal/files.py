"""Creation of private files, and of backups that appear atomically."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .store import BadDestination


def create_private_file(path: Path) -> None:
    """Create `path` with mode 0600. An existing file raises without being opened, which would drop SQLite's locks."""
    path.touch(mode=0o600, exist_ok=False)


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def create_backup_file(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file, and then rename it to `path`. An existing `path` is never overwritten."""
    try:
        if os.path.lexists(path):
            raise FileExistsError
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as temp_directory:
            temp_path = Path(temp_directory, "journal")
            create_private_file(temp_path)
            yield temp_path
            fsync_path(temp_path)
            create_private_file(path)
            temp_path.replace(path)
        fsync_path(path.parent)
    except FileExistsError:
        raise BadDestination(f"{path} already exists. A backup never overwrites a file.") from None
    except OSError as error:
        raise BadDestination(f"Cannot write the backup {path}: {error.strerror}.") from error
