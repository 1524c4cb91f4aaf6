"""The optional store methods, on SQLite and PostgreSQL."""

from contextlib import closing

import pytest

from missiond.journal.postgres import PostgresStore
from missiond.journal.shared import Peer
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import TEXT_KIND, Append, Commit, Put, Remove


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        store = SqliteStore(tmp_path / "journal")
    else:
        store = PostgresStore(request.getfixturevalue("database_url"))
        store.leases.join(Peer(), 60)
        store.leases.claim(["own", "other"])
    with closing(store):
        yield store


def test_search_finds_substrings_of_the_current_texts_by_rank(store):
    texts = {"old": 'fix "größe" OR x*', "new": "größe of the index", "replaced": "größe", "removed": "größe"}
    store.commit(
        [
            Commit(
                "own",
                [Put(TEXT_KIND, key, text.encode(), rank) for rank, (key, text) in enumerate(texts.items())],
            )
        ]
    )
    store.commit([Commit("other", [Put(TEXT_KIND, "foreign", "größe".encode())])])
    store.commit([Commit("own", [Put(TEXT_KIND, "replaced", b"abc bcd", 9), Remove(TEXT_KIND, "removed")])])
    expected = {
        "größe": ["new", "old"],
        "ö": ["new", "old"],
        '"größe" OR x*': ["old"],
        "abcd": [],
        "c bc": ["replaced"],
    }
    assert {text: store.search("own", text.encode(), 9) for text in expected} == expected
    assert store.search("own", "größe".encode(), 1) == ["new"]


def test_erase_events_deletes_only_the_given_missions_of_the_project(store):
    store.commit(
        [Commit("own", [Append("a", 1, b"1"), Append("b", 1, b"2")]), Commit("other", [Append("c", 1, b"3")])]
    )
    store.erase_events("own", ["a", "c"])
    assert (list(store.events("own", ["a", "b"])), list(store.events("other", ["c"]))) == (["b"], ["c"])
