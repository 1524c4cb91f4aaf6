"""The records by which a store recognises that its contents were replaced with a copy."""

import secrets

from .table import Table

LINEAGE = Table("lineage", str)
JOURNAL_ID_KEY = "journal-id"
"""A random id that every copy of the journal keeps."""
POSITION_KEY = "position"
"""A value that the store can compare with something that a copy does not include."""

RESTORED = Table("restored", bool)
"""By project id: its records come from a copy, and it has not been served since."""


def generate_id() -> str:
    return secrets.token_hex(12)
