"""The checks that every `Store` must pass. SQLite and PostgreSQL both do.

class TestMyStore(StoreConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        return lambda: MyStore(tmp_path)
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ..journal.sqlite import SqliteStore
from ..journal.store import (
    EVERY_PROJECT,
    Append,
    Commit,
    Put,
    Remove,
    Store,
    StoreFailure,
    Write,
    WriteConflict,
)

OpenStore = Callable[[], Store]


def _write(store: Store, *writes: Write, project_id: str = "prj_a") -> None:
    store.commit([Commit(project_id, writes)])


def _keys(
    store: Store, project_id: str | None = None, prefix: str = "", limit: int | None = None, offset: int = 0
) -> list[str]:
    return [key for key, _ in store.scan("note", project_id, prefix, limit, offset)]


class StoreConformance:
    """Subclass it under a name that pytest collects, and give it an `open_store` fixture.

    That fixture's function opens the same storage, empty at first, each time it is called. The store must
    accept writes for the projects `prj_a` and `prj_b`.
    """

    @pytest.fixture
    def store(self, open_store: OpenStore) -> Iterator[Store]:
        with closing(open_store()) as store:
            yield store

    @pytest.fixture
    def open_backup(self) -> Callable[[Path], Store]:
        """Override it if your backups are not SQLite journals."""
        return SqliteStore

    def test_events_come_back_in_order_of_revision(self, store: Store) -> None:
        _write(store, Append("m", 10, b"ten"), Append("m", 2, b"two"), Append("n", 1, b"one"))
        assert store.events("prj_a", ["m", "n", "unknown", "m"]) == {
            "m": [(2, b"two"), (10, b"ten")],
            "n": [(1, b"one")],
        }
        assert store.events("prj_a", []) == {}

    def test_events_belong_to_their_project(self, store: Store) -> None:
        _write(store, Append("m", 1, b"one"))
        assert store.events("prj_b", ["m"]) == {}

    def test_the_same_event_again_does_nothing(self, store: Store) -> None:
        _write(store, Append("m", 1, b"one"), Append("m", 1, b"one"))
        _write(store, Append("m", 1, b"one"), Append("m", 2, b"two"))
        assert store.events("prj_a", ["m"]) == {"m": [(1, b"one"), (2, b"two")]}

    @pytest.mark.parametrize("bystanders", [1, 2_000])
    def test_other_content_at_a_revision_writes_nothing(self, store: Store, bystanders: int) -> None:
        _write(store, Append("m", 1, b"one"), Put("note", "kept", b"1"))
        unaffected = Commit("prj_b", [Append("n", revision, b"x") for revision in range(bystanders)])
        faulty = Commit("prj_a", [Put("note", "new", b"2"), Remove("note", "kept"), Append("m", 1, b"other")])
        with pytest.raises(WriteConflict):
            store.commit([unaffected, faulty])
        assert store.events("prj_a", ["m"]) == {"m": [(1, b"one")]}
        assert store.events("prj_b", ["n"]) == {}
        assert _keys(store) == ["kept"]
        store.commit([unaffected])
        assert len(store.events("prj_b", ["n"])["n"]) == bystanders

    def test_two_contents_for_one_revision_conflict_within_a_commit(self, store: Store) -> None:
        with pytest.raises(WriteConflict):
            _write(store, Append("m", 1, b"one"), Append("m", 1, b"other"))
        assert store.events("prj_a", ["m"]) == {}

    def test_writes_apply_in_order(self, store: Store) -> None:
        store.commit(
            [
                Commit("prj_a", [Put("note", "a", b"1"), Put("note", "b", b"1"), Remove("note", "c")]),
                Commit("prj_a", [Put("note", "a", b"2"), Remove("note", "b"), Put("note", "c", b"3")]),
            ]
        )
        assert [store.get("note", key) for key in "abc"] == [b"2", None, b"3"]

    def test_kinds_are_kept_apart(self, store: Store) -> None:
        _write(store, Put("note", "a", b"note"), Put("mark", "a", b"mark"), Put("mark", "b", b"mark"))
        _write(store, Remove("mark", "a"))
        assert store.scan("note", None, "", None, 0) == [("a", b"note")]
        assert store.get("mark", "a") is None

    def test_a_put_replaces_project_and_rank(self, store: Store) -> None:
        _write(store, Put("note", "a", b"1", 1), Put("note", "b", b"1", 2))
        _write(store, Put("note", "a", b"2", 3), project_id="prj_b")
        _write(store, Put("note", "c", b"1"), project_id=EVERY_PROJECT)
        assert _keys(store) == ["a", "b", "c"]
        assert [_keys(store, owner) for owner in ("prj_a", "prj_b", EVERY_PROJECT)] == [["b"], ["a"], ["c"]]

    def test_a_scan_pages_by_rank_and_then_by_key(self, store: Store) -> None:
        ranks = {"low": -1, "é": 0, "b": 0, "B": 0, "a": 0, "high": 2**62}
        _write(store, *(Put("note", key, b"", rank) for key, rank in ranks.items()))
        assert _keys(store) == ["high", "B", "a", "b", "é", "low"]
        assert _keys(store, "prj_a", limit=2, offset=1) == ["B", "a"]
        assert _keys(store, offset=5) == ["low"]
        assert _keys(store, limit=0) == []

    def test_a_prefix_is_plain_text(self, store: Store) -> None:
        keys = ["a%", "a%1", "a%\U0010ffffz", "A%1", "a&", "a_1", "ab", "'; DROP TABLE records; --"]
        _write(store, *(Put("note", key, b"") for key in keys))
        _write(store, Put("note", "a%2", b""), project_id="prj_b")
        assert _keys(store, "prj_a", "a%") == keys[:3]
        assert _keys(store, None, "a_") == ["a_1"]
        assert _keys(store, None, "';") == keys[-1:]

    @pytest.mark.parametrize("body", [b"", bytes(range(256)) * 4_096], ids=["empty", "a megabyte"])
    def test_any_bytes_and_any_key_come_back_unchanged(self, store: Store, body: bytes) -> None:
        key = 'a\0"\\\n\N{ROCKET}'
        _write(store, Append("m", 1, body), Put("note", key, body))
        assert store.events("prj_a", ["m", key]) == {"m": [(1, body)]}
        assert store.get("note", key) == body
        assert store.scan("note", None, "", None, 0) == [(key, body)]

    def test_thousands_of_missions_are_read_at_once(self, store: Store) -> None:
        missions = [f"m{number}" for number in range(3_000)]
        _write(store, *(Append(mission, 1, mission.encode()) for mission in missions))
        assert store.events("prj_a", missions) == {mission: [(1, mission.encode())] for mission in missions}

    def test_an_empty_commit_is_accepted(self, store: Store) -> None:
        store.commit([])
        _write(store)
        assert _keys(store) == []

    def test_a_reader_never_sees_half_a_commit(self, store: Store) -> None:
        def write_pairs() -> None:
            for number in range(50):
                _write(store, Put("note", "a", b"%d" % number), Put("note", "b", b"%d" % number))

        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write_pairs)
            while not writing.done():
                bodies = [body for _, body in store.scan("note", None, "", None, 0)]
                assert not bodies or bodies == [bodies[0]] * 2
            writing.result()

    def test_everything_is_there_after_reopening(self, open_store: OpenStore) -> None:
        with closing(open_store()) as store:
            _write(store, Append("m", 1, b"one"), Put("note", "a", b"1"))
        with closing(open_store()) as store:
            assert store.events("prj_a", ["m"]) == {"m": [(1, b"one")]}
            assert store.get("note", "a") == b"1"

    def test_a_closed_store_refuses_and_can_be_closed_again(self, store: Store) -> None:
        store.close()
        with pytest.raises(StoreFailure, match="closed"):
            _write(store, Put("note", "a", b"1"))
        with pytest.raises(StoreFailure, match="closed"):
            store.get("note", "a")

    def test_a_backup_holds_what_was_there_and_is_private(
        self, store: Store, open_backup: Callable[[Path], Store], tmp_path: Path
    ) -> None:
        _write(store, Append("m", 1, b"one"), Put("note", "a", b"1", 1), Put("note", "b", b"2", 2))
        store.backup(str(tmp_path / "backup"))
        _write(store, Append("m", 2, b"later"))
        assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
        with closing(open_backup(tmp_path / "backup")) as copy:
            assert copy.events("prj_a", ["m"]) == {"m": [(1, b"one")]}
            assert _keys(copy, "prj_a") == ["b", "a"]

    def test_a_backup_never_overwrites(self, store: Store, tmp_path: Path) -> None:
        (tmp_path / "precious").write_text("mine")
        with pytest.raises(StoreFailure, match="already exists"):
            store.backup(str(tmp_path / "precious"))
        assert (tmp_path / "precious").read_text() == "mine"

    def test_a_backup_into_a_missing_directory_says_so(self, store: Store, tmp_path: Path) -> None:
        with pytest.raises(StoreFailure, match="No such file or directory"):
            store.backup(str(tmp_path / "missing" / "backup"))
