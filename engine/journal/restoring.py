"""Replacing a journal with a backup. The store marks the projects as restored when it next opens."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from . import sqlite_schema
from .files import create_private_file, fsync_path
from .sqlite import lock_journal
from .sqlite_position import build_replaced_path, move_log_files
from .store import StoreFailure, check_format
lazy from .postgres import move_to_postgres


def restore_sqlite(backup_path: Path, journal_path: Path) -> Path | None:
    """Return the path under which the replaced journal is kept, or None if there was none."""
    journal_path = journal_path.resolve()
    with ExitStack() as resources:
        lock_journal(journal_path, resources)
        temp_path = resources.enter_context(_copy_verified(backup_path, journal_path.parent))
        replaced_path, existed = build_replaced_path(journal_path), journal_path.exists()
        if existed:
            journal_path.rename(replaced_path)
        move_log_files(journal_path, replaced_path)
        temp_path.rename(journal_path)
        fsync_path(journal_path.parent)
    return replaced_path if existed else None


def restore_postgres(backup_path: Path, url: str) -> str:
    """The database must hold no journal. Return its URL without credentials."""
    with _copy_verified(backup_path, None) as temp_path:
        return move_to_postgres(temp_path, url).destination


@contextmanager
def _copy_verified(backup_path: Path, directory: Path | None) -> Iterator[Path]:
    backup_path = backup_path.resolve()
    if not backup_path.is_file():
        raise StoreFailure(f"Cannot restore {backup_path}: no such file. Nothing was changed.")
    # `immutable` creates no files beside the backup, but it would ignore a write-ahead log.
    option = "mode=ro" if Path(f"{backup_path}-wal").exists() else "mode=ro&immutable=1"
    with tempfile.TemporaryDirectory(dir=directory, prefix=".restore-") as temp_directory:
        temp_path = Path(temp_directory, "journal")
        create_private_file(temp_path)
        try:
            with closing(sqlite3.connect(f"{backup_path.as_uri()}?{option}", uri=True)) as backup:
                query = "SELECT * FROM pragma_application_id, pragma_user_version"
                application_id, version = backup.execute(query).fetchone()
                if application_id != sqlite_schema.APPLICATION_ID:
                    raise sqlite3.DatabaseError("it is not a missiond journal")
                check_format(str(backup_path), version, sqlite_schema.FORMAT)
                if (problem := backup.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(f"it is corrupt ({problem})")
                backup.execute("VACUUM INTO ?", [str(temp_path)])
        except sqlite3.Error as error:
            raise StoreFailure(f"Cannot restore {backup_path}: {error}. Nothing was changed.") from error
        fsync_path(temp_path)
        yield temp_path
