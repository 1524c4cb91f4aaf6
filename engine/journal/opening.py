"""Selection of a store by URL or path."""

import os

from .sqlite import SqliteStore
from .store import Store, StoreFailure
lazy from .postgres import PostgresStore


def open_store(url_or_path: str | os.PathLike[str], *, password: str | None = None) -> Store:
    """Open a PostgreSQL journal for a `postgresql://` URL, or a SQLite journal for a path.

    This call blocks. `password` applies to a URL that has none.
    """
    name = os.fspath(url_or_path)
    if name.startswith(("postgresql://", "postgres://")):
        return PostgresStore(name, password=password)
    # The message omits the value, which may be a mistyped URL with a password.
    if "://" in name or name.startswith(("postgresql:", "postgres:")) or "password=" in name:
        raise StoreFailure("A journal is a postgresql:// URL or the path of a SQLite file.")
    return SqliteStore(os.path.expanduser(name))
