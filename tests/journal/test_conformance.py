import pytest

from missiond.journal.postgres import PostgresStore
from missiond.journal.shared import Peer
from missiond.journal.sqlite import SqliteStore
from missiond.testing.store_conformance import StoreConformance
from tests.support.postgresql import execute


class TestSqliteStore(StoreConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        return lambda: SqliteStore(tmp_path / "journal.db")


class TestPostgresStore(StoreConformance):
    @pytest.fixture
    def open_store(self, database_url):
        def open_as_owner():
            store = PostgresStore(database_url)
            execute(database_url, "DELETE FROM missiond.leases")
            store.leases.join(Peer(), 600)
            store.leases.claim(["prj_a", "prj_b"])
            return store

        return open_as_owner
