import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from missiond.journal import sqlite
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import Append, Commit, Put, StoreFailure

NOTE = [Commit("prj", [Put("note", "a", b"1")])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data ?#%" / "journal.db"


def connect_directly(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def test_only_the_owner_can_read_its_files(path):
    with closing(SqliteStore(path)) as store:
        store.commit(NOTE)
        modes = {file.name: file.stat().st_mode & 0o077 for file in [path.parent, *path.parent.iterdir()]}
    assert modes["journal.db-wal"] == 0
    assert set(modes.values()) == {0}


def test_every_commit_is_synced(path):
    with closing(SqliteStore(path)) as store:
        settings = store._writer.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous").fetchone()
    assert settings == ("wal", 2)


def test_a_second_store_is_refused_even_through_a_link(path, tmp_path):
    (tmp_path / "link").symlink_to(path)
    with closing(SqliteStore(path)) as store:
        for name in (path, tmp_path / "link"):
            with pytest.raises(StoreFailure, match="in use by another missiond"):
                SqliteStore(name)
        store.commit(NOTE)


def test_a_killed_process_leaves_no_lock_and_loses_no_commit(path):
    writer = """
import itertools, sys
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import Append, Commit
store = SqliteStore(sys.argv[1])
for revision in itertools.count(1):
    store.commit([Commit("prj", [Append("m", revision, b"x"), Append("n", revision, b"x")])])
    print(revision, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", writer, path], stdout=subprocess.PIPE) as process:
        try:
            acknowledged = [process.stdout.readline() for _ in range(50)]
            with pytest.raises(StoreFailure, match="in use"):
                SqliteStore(path)
        finally:
            process.kill()
        acknowledged += process.stdout.readlines()
    with closing(SqliteStore(path)) as store:
        events = store.events("prj", ["m", "n"])
    assert events["m"] == events["n"]
    assert len(events["m"]) >= len(acknowledged)


def test_a_newer_format_is_refused_untouched(path):
    SqliteStore(path).close()
    with connect_directly(path) as connection:
        connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA user_version = 3")
    before = path.read_bytes()
    with pytest.raises(StoreFailure, match="has format 3, and this missiond reads up to format 2"):
        SqliteStore(path)
    assert path.read_bytes() == before


def test_another_programs_database_is_refused_untouched(tmp_path):
    path = tmp_path / "theirs.db"
    with connect_directly(path) as connection:
        connection.execute("CREATE TABLE invoices (total)")
    before = path.read_bytes()
    with pytest.raises(StoreFailure, match="another program's database"):
        SqliteStore(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda _: b"a letter\n" * 100, lambda data: data[:5_000]])
def test_a_corrupt_file_is_reported_and_not_modified(path, damage):
    SqliteStore(path).close()
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    with pytest.raises(StoreFailure, match=r"journal\.db is corrupt"):
        SqliteStore(path)
    assert path.read_bytes() == damaged


def test_a_directory_that_cannot_be_created_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreFailure, match="cannot be opened: Not a directory"):
        SqliteStore(tmp_path / "file" / "data" / "journal.db")


def test_a_full_disk_is_reported_and_writing_resumes_when_space_is_free(path):
    large = [Commit("prj", [Put("note", "a", b"1"), Append("m", 1, bytes(1_000_000))])]
    with closing(SqliteStore(path)) as store:
        store._writer.execute("PRAGMA max_page_count = 20")
        with pytest.raises(StoreFailure, match="the disk is full"):
            store.commit(large)
        assert store.get("note", "a") is None
        store._writer.execute("PRAGMA max_page_count = 2000")
        store.commit(large)
        assert store.get("note", "a") == b"1"


def test_another_programs_lock_is_reported_and_does_not_block_reads(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_TIMEOUT_S", 0)
    with closing(SqliteStore(path)) as store, connect_directly(path) as other_connection:
        store.commit(NOTE)
        other_connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreFailure, match="locked by another program"):
            store.commit(NOTE)
        assert store.get("note", "a") == b"1"
