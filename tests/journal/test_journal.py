import threading
from contextlib import closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond.journal.journal import Journal
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import Append, Put, StoreFailure, WriteConflict
from missiond.journal.table import Table
from missiond.journal.writer import QUEUE_LIMIT

COUNTS = Table("count", int)


class GatedStore(SqliteStore):
    """A store whose commits block until `gate` is set, as on a slow disk."""

    def __init__(self, path):
        super().__init__(path)
        self.batch_sizes = []
        self.reached = threading.Event()
        self.gate = threading.Event()
        self.error = None

    def commit(self, commits):
        self.batch_sizes.append(len(commits))
        self.reached.set()
        self.gate.wait()
        if self.error:
            raise self.error
        super().commit(commits)


@pytest.fixture
def gated_store(tmp_path):
    with closing(GatedStore(tmp_path / "journal.db")) as store:
        yield store
        store.gate.set()


@pytest.fixture
async def journal(gated_store, nursery):
    journal = Journal(gated_store)
    nursery.start_soon(journal.run)
    return journal


@pytest.fixture(params=[True, False], ids=["on a thread", "inline"])
async def any_journal(request, tmp_path, nursery):
    with closing(SqliteStore(tmp_path / "journal.db", blocking=request.param)) as store:
        journal = Journal(store)
        nursery.start_soon(journal.run)
        yield journal


async def block_writer(nursery, journal, outcomes):
    """Block the writer with one commit, so that later ones queue up."""
    nursery.start_soon(try_commit, journal, Append("first", 1, b"1"), outcomes)
    await trio.to_thread.run_sync(journal.store.reached.wait)


async def try_commit(journal, write, outcomes):
    try:
        await journal.commit("prj", [write])
    except StoreFailure as error:
        outcomes[write] = error
    else:
        outcomes[write] = None


async def test_what_was_committed_can_be_read(any_journal):
    await any_journal.commit("prj", [Append("m", 1, b"one"), COUNTS.put("a", 1), COUNTS.put("b", 2, rank=1)])
    assert await any_journal.read_events("prj", ["m"]) == {"m": [(1, b"one")]}
    assert await any_journal.get(COUNTS, "a") == 1
    assert await any_journal.get(COUNTS, "c") is None
    assert await any_journal.scan(COUNTS, "prj") == [("b", 2), ("a", 1)]


async def test_an_unreadable_record_is_logged_and_left_out_of_a_scan(any_journal, caplog):
    await any_journal.commit("prj", [Put("count", "bad", b'"x'), COUNTS.put("good", 1)])
    assert await any_journal.scan(COUNTS) == [("good", 1)]
    assert "count record bad is unreadable" in caplog.text
    with pytest.raises(StoreFailure, match="unreadable"):
        await any_journal.get(COUNTS, "bad")


async def test_queued_commits_share_one_transaction_and_none_returns_early(journal, gated_store):
    outcomes = {}
    async with trio.open_nursery() as nursery:
        await block_writer(nursery, journal, outcomes)
        for number in range(50):
            nursery.start_soon(try_commit, journal, COUNTS.put(str(number), number), outcomes)
        await wait_all_tasks_blocked()
        assert await journal.scan(COUNTS) == []
        assert outcomes == {}
        gated_store.gate.set()
    assert gated_store.batch_sizes == [1, 50]
    assert len(await journal.scan(COUNTS)) == 50


@pytest.mark.parametrize(
    ("bad", "error_type"),
    [(Append("first", 1, b"other"), WriteConflict), (Put("count", "\ud800", b"1"), StoreFailure)],
)
async def test_one_bad_commit_does_not_fail_the_others(journal, gated_store, bad, error_type):
    outcomes = {}
    async with trio.open_nursery() as nursery:
        await block_writer(nursery, journal, outcomes)
        for write in [bad, *(COUNTS.put(str(number), number) for number in range(20))]:
            nursery.start_soon(try_commit, journal, write, outcomes)
        await wait_all_tasks_blocked()
        gated_store.gate.set()
    assert {write: type(error) for write, error in outcomes.items() if error} == {bad: error_type}
    assert len(await journal.scan(COUNTS)) == 20


async def test_writing_resumes_after_a_store_failure(journal, gated_store):
    gated_store.gate.set()
    gated_store.error = StoreFailure("The disk is full.")
    with pytest.raises(StoreFailure, match="disk is full"):
        await journal.commit("prj", [COUNTS.put("a", 1)])
    gated_store.error = None
    await journal.commit("prj", [COUNTS.put("b", 2)])
    assert await journal.scan(COUNTS) == [("b", 2)]


async def test_commits_beyond_the_queue_limit_wait_for_capacity(journal, gated_store):
    outcomes = {}
    async with trio.open_nursery() as nursery:
        await block_writer(nursery, journal, outcomes)
        for number in range(QUEUE_LIMIT + 10):
            nursery.start_soon(try_commit, journal, COUNTS.put(str(number), number), outcomes)
        await wait_all_tasks_blocked()
        gated_store.gate.set()
    assert max(gated_store.batch_sizes) <= QUEUE_LIMIT
    assert len(await journal.scan(COUNTS)) == QUEUE_LIMIT + 10


async def test_a_hung_store_blocks_neither_shutdown_nor_waiting_commits(gated_store):
    journal, outcomes = Journal(gated_store), {}
    async with trio.open_nursery() as callers, trio.open_nursery() as writer:
        writer.start_soon(journal.run)
        await block_writer(callers, journal, outcomes)
        callers.start_soon(try_commit, journal, COUNTS.put("queued", 1), outcomes)
        await wait_all_tasks_blocked()
        writer.cancel_scope.cancel()
    assert [str(error) for error in outcomes.values()] == 2 * [
        "The journal stopped before it could confirm the write."
    ]
    with pytest.raises(StoreFailure, match="not running"):
        await journal.commit("prj", [COUNTS.put("late", 1)])

    gated_store.gate.set()
    async with trio.open_nursery() as writer:
        writer.start_soon(journal.run)
        await wait_all_tasks_blocked()
        await journal.commit("prj", [COUNTS.put("again", 1)])
        writer.cancel_scope.cancel()
    assert await journal.scan(COUNTS) == [("again", 1)]


async def test_a_reload_sees_the_event_of_a_cancelled_commit(journal, gated_store, nursery):
    async with trio.open_nursery() as cancelled:
        await block_writer(cancelled, journal, {})
        cancelled.cancel_scope.cancel()
    assert await journal.read_events("prj", ["another"]) == {}

    async def open_gate_later():
        await wait_all_tasks_blocked()
        await journal.scan(COUNTS)  # a reload that did not wait would be done by now
        gated_store.gate.set()

    nursery.start_soon(open_gate_later)
    assert await journal.read_events("prj", ["first"]) == {"first": [(1, b"1")]}


async def test_a_backup_holds_everything_acknowledged_before_it(any_journal, tmp_path, nursery):
    acknowledged = 0

    async def keep_writing(task_status):
        nonlocal acknowledged
        while True:
            await any_journal.commit("prj", [Append("m", acknowledged + 1, b"x")])
            acknowledged += 1
            if acknowledged == 20:
                task_status.started()

    async with trio.open_nursery() as writing:
        await writing.start(keep_writing)
        await any_journal.backup(tmp_path / "copy.db")
        writing.cancel_scope.cancel()
    with closing(SqliteStore(tmp_path / "copy.db")) as copy:
        revisions = [revision for revision, _ in copy.events("prj", ["m"])["m"]]
    assert len(revisions) >= 20
    assert revisions == list(range(1, len(revisions) + 1))
