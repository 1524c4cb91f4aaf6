import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from missiond.journal.opening import open_store
from missiond.journal.postgres import PostgresStore, database, move_to_postgres
from missiond.journal.shared import SIGNAL_BYTES, Peer
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import Append, Commit, Put, StoreFailure, WriteConflict
from tests.support.postgresql import execute

LEASE_S = 600


@pytest.fixture(autouse=True)
def short_reconnect_timeout(monkeypatch):
    monkeypatch.setattr(database, "_RECONNECT_TIMEOUT_S", 0.5)


@pytest.fixture
def join(database_url):
    with ExitStack() as stores:

        def join(name):
            store = stores.enter_context(closing(open_store(database_url)))
            store.leases.join(Peer(name, "token"), LEASE_S)
            return store

        yield join


def append_event(store, revision):
    store.commit([Commit("prj", [Append("m", revision, b"x")])])


def expire_lease(database_url, name):
    execute(database_url, "UPDATE missiond.leases SET expires = now() WHERE address = %s", [name])


def test_a_project_has_one_owner_and_only_it_can_write(join):
    first, second = join("first"), join("second")
    assert first.leases.claim(["prj"]) == first.leases.claim(["prj"]) == ["prj"]
    assert second.leases.claim(["prj", "free"]) == ["free"]
    assert second.leases.get_owners(["prj", "free", "unknown"]) == {"prj": Peer("first", "token")}
    append_event(first, 1)
    with pytest.raises(WriteConflict, match="does not own the project prj"):
        append_event(second, 2)


def test_an_expired_owner_cannot_write_before_or_after_the_take_over(join, database_url):
    first, second = join("first"), join("second")
    first.leases.claim(["prj"])
    assert second.leases.renew(LEASE_S) == []
    expire_lease(database_url, "first")
    with pytest.raises(WriteConflict):
        append_event(first, 1)
    assert second.leases.renew(LEASE_S) == ["prj"]
    assert second.leases.claim(["prj"]) == ["prj"]
    with pytest.raises(WriteConflict):
        first.commit([Commit("prj", [Put("note", "a", b"stale")])])
    assert first.leases.renew(LEASE_S) is None
    assert first.leases.claim(["other"]) == []
    append_event(second, 1)
    assert second.get("note", "a") is None


def test_an_old_fencing_number_is_rejected_after_the_project_is_reclaimed(join):
    store = join("only")
    store.leases.claim(["prj"])
    old = dict(store.leases.fences)
    store.leases.join(Peer(), LEASE_S)
    store.leases.claim(["prj"])
    append_event(store, 1)
    store.leases.fences.update(old)
    with pytest.raises(WriteConflict):
        append_event(store, 2)


@pytest.mark.parametrize(
    "abandoned", [lambda leases: leases.join(Peer("stale"), LEASE_S), lambda leases: leases.claim(["late"])]
)
def test_a_call_abandoned_under_an_earlier_lease_does_not_affect_the_next(
    join, database_url, monkeypatch, abandoned
):
    store, other = join("before"), join("other")
    run, is_hanging, answers = database.Database.run, threading.Event(), threading.Event()

    def hang_once(*arguments):
        if not is_hanging.is_set():
            is_hanging.set()
            answers.wait()
        return run(*arguments)

    monkeypatch.setattr(database.Database, "run", hang_once)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(abandoned, store.leases)
        is_hanging.wait()
        store.leases.join(Peer("after"), LEASE_S)
        store.leases.claim(["prj"])
        answers.set()
        call.result()

    assert other.leases.get_owners(["prj", "late"]) == {"prj": Peer("after")}
    # A renewal must apply to the lease that owns the projects.
    expire_lease(database_url, "after")
    assert store.leases.renew(LEASE_S) is None


def test_leaving_hands_projects_over_and_releasing_does_not(join):
    first, second = join("first"), join("second")
    first.leases.claim(["open", "closed"])
    first.leases.release("closed")
    first.leases.leave()
    assert second.leases.renew(LEASE_S) == ["open"]


def test_daemons_that_start_and_claim_together_never_share_a_project(join):
    projects = [f"prj_{number}" for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(join, "abcd"))

        def rejoin_and_claim(store):
            store.leases.join(Peer(), LEASE_S)
            return store.leases.claim(projects)

        for _ in range(5):
            claims = list(pool.map(rejoin_and_claim, stores))
            assert sorted(project for claim in claims for project in claim) == sorted(projects)
            for store in stores:
                store.leases.leave()


def test_signals_reach_the_others_only(join):
    first, second = join("first"), join("second")
    assert (first.leases.receive(0), second.leases.receive(0)) == (None, None)
    sent = [b"x" * SIGNAL_BYTES, *(f"é{number}".encode() for number in range(3_000))]
    first.leases.broadcast(sent)
    second.leases.broadcast([b"answer"])
    received = []
    while len(received) < len(sent):
        received += second.leases.receive(LEASE_S)
    assert received == sent
    while not (answers := first.leases.receive(LEASE_S)):
        pass
    assert answers == [b"answer"]


def test_it_reconnects_after_a_crash_of_the_server(join, postgresql):
    store = join("only")
    store.leases.claim(["prj"])
    store.leases.receive(0)
    append_event(store, 1)
    postgresql.crash()
    with pytest.raises(StoreFailure, match=r"The journal postgresql://127\.0\.0\.1:\d+/\w+ is not available"):
        append_event(store, 2)
    with pytest.raises(StoreFailure, match="is not available"):
        store.leases.receive(LEASE_S)
    postgresql.start()
    append_event(store, 2)
    assert store.events("prj", ["m"]) == {"m": [(1, b"x"), (2, b"x")]}
    assert store.leases.receive(0) is None


def test_a_dropped_connection_loses_no_commit(join, database_url):
    store = join("only")
    store.leases.claim(["prj"])
    ended = execute(
        database_url,
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        "WHERE application_name = 'missiond' AND datname = current_database()",
    )
    assert ended == [(True,)]
    append_event(store, 1)
    assert store.events("prj", ["m"]) == {"m": [(1, b"x")]}


def test_commits_are_synced_whatever_the_databases_default(database_url):
    execute(database_url, f"ALTER DATABASE {database_url.rpartition('/')[2]} SET synchronous_commit = off")
    with closing(database.Database(database_url)) as connections:
        assert connections.run("SELECT current_setting('synchronous_commit')") == [("on",)]


def test_a_newer_format_is_refused(database_url):
    PostgresStore(database_url).close()
    execute(database_url, "UPDATE missiond.format SET version = 3")
    with pytest.raises(StoreFailure, match="has format 3"):
        PostgresStore(database_url)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("postgresql://missiond:sesame@{server}/postgres", "password authentication failed"),
        ("postgresql://missiond@{server}/postgres?password=sesame", "password authentication failed"),
        ("postgresql://missiond:open@sesame@{server}/postgres", "percent-encode"),
        ("postgresql://missiond:sesame/sesame@{server}/postgres", "percent-encode"),
        ("postgresql://missiond:sesame%zz@{server}/postgres", "percent-encode"),
        ("postgresql://missiond:sesame@{server}/postgres?nonsense=1", "not valid"),
        ("postgress://missiond:sesame@{server}/postgres", "A journal is a postgresql:// URL"),
        ("postgres:/missiond:sesame@{server}/postgres", "A journal is a postgresql:// URL"),
        ("user=missiond password=sesame", "A journal is a postgresql:// URL"),
    ],
)
@pytest.mark.usefixtures("database_url")
def test_no_error_shows_the_password(postgresql, template, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreFailure, match=cause) as raised:
        open_store(template.format(server=f"127.0.0.1:{postgresql.port}"))
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


def test_a_password_can_be_given_apart_from_the_url(postgresql, database_url):
    bare = database_url.replace(f":{postgresql.password}", "")
    with closing(open_store(bare, password=postgresql.password)) as store:
        assert store.get("note", "a") is None


def test_without_psycopg_only_postgresql_is_refused(tmp_path):
    program = """
import sys
sys.modules["psycopg"] = None
from missiond.journal.opening import open_store
open_store("journal.db").close()
open_store("postgresql:///missiond")
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "Install missiond with its `postgresql` extra" in result.stderr
    assert (tmp_path / "journal.db").exists()


@pytest.fixture
def source(tmp_path):
    with closing(SqliteStore(tmp_path / "journal.db")) as store:
        store.commit([Commit("prj", [Append("m", revision, b"\0\\\t\n") for revision in range(1, 3_001)])])
        store.commit([Commit("prj", [Put("note", "a", b"", 1), Put("note", "b\t", b"2", 2)])])
    return store.path


def test_a_sqlite_journal_is_moved_completely(source, database_url):
    moved = move_to_postgres(source, database_url)
    assert (moved.events, moved.records, source.exists()) == (3_000, 2, False)
    with (
        closing(PostgresStore(database_url)) as store,
        closing(SqliteStore(moved.renamed_path)) as renamed_store,
    ):
        assert store.events("prj", ["m"]) == renamed_store.events("prj", ["m"]) != {}
        assert store.scan("note", "prj", "", None, 0) == [("b\t", b"2"), ("a", b"")]


def test_a_move_is_refused_when_either_side_is_in_use(source, database_url, join):
    with pytest.raises(StoreFailure, match="There is no journal at"):
        move_to_postgres(source.with_name("typo.db"), database_url)
    with closing(SqliteStore(source)), pytest.raises(StoreFailure, match="in use by another missiond"):
        move_to_postgres(source, database_url)
    store = join("daemon")
    with pytest.raises(StoreFailure, match="A daemon is running on"):
        move_to_postgres(source, database_url)
    store.leases.claim(["prj"])
    append_event(store, 1)
    store.leases.leave()
    with pytest.raises(StoreFailure, match="already holds a journal"):
        move_to_postgres(source, database_url)
    assert store.events("prj", ["m"]) == {"m": [(1, b"x")]}
    assert source.exists()


def test_a_role_with_privileges_on_the_existing_schema_alone_can_use_the_journal(database_url):
    execute(database_url, "CREATE ROLE restricted LOGIN PASSWORD 'restricted'")
    restricted_url = f"postgresql://restricted:restricted@{database_url.partition('@')[2]}"
    with pytest.raises(StoreFailure, match="permission denied for database"):
        open_store(restricted_url)

    execute(database_url, "CREATE SCHEMA missiond; GRANT USAGE, CREATE ON SCHEMA missiond TO restricted")
    with closing(open_store(restricted_url)) as store:
        store.leases.join(Peer("a", "token"), LEASE_S)
        store.leases.claim(["prj"])
        append_event(store, 1)
    assert execute(database_url, "SELECT revision FROM missiond.events") == [(1,)]
