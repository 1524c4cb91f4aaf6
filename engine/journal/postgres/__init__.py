"""The PostgreSQL store. It needs the `postgresql` extra, so it is imported lazily."""

from importlib.util import find_spec

from ..store import StoreFailure

if find_spec("psycopg") is None:
    raise StoreFailure("A PostgreSQL journal needs psycopg. Install missiond with its `postgresql` extra.")

from .store import PostgresStore
from .transfer import MoveResult, move_to_postgres

__all__ = ["MoveResult", "PostgresStore", "move_to_postgres"]
