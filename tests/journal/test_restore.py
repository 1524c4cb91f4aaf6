"""Nothing in a restored journal starts by itself, however the copy got there."""

import shutil
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio

import missiond
from missiond.common.settings import Webhook
from missiond.journal.lineage import RESTORED
from missiond.journal.postgres import PostgresStore, move_to_postgres
from missiond.journal.restoring import restore_postgres, restore_sqlite
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import Commit, Put, StoreFailure
from missiond.kernel import JOURNAL_FILE
from missiond.services.notifications.notifier import PENDING_DELIVERIES, WebhookDelivery
from missiond.testing import SimulatedRuntime
from missiond_protocol import ids
from missiond_protocol.api.leftovers import StopOrphans
from missiond_protocol.api.schedules import ListSchedules
from missiond_protocol.api.workspaces import Backup
from missiond_protocol.feed import Announcement
from tests.support.postgresql import _find_binaries

PROJECT_ID = "prj_1"


def put_value(store, value):
    store.commit([Commit(PROJECT_ID, [Put("test", "key", value)])])


def read_state(store):
    with closing(store):
        return store.get("test", "key"), store.get(RESTORED.kind, PROJECT_ID) is not None


@pytest.fixture
def journal_path(tmp_path):
    return tmp_path / "data" / JOURNAL_FILE


@pytest.fixture
def backup_path(tmp_path, journal_path):
    """A backup with the value `old`. The journal has `new` only in its write-ahead log, as after a crash."""
    with closing(SqliteStore(journal_path)) as store:
        put_value(store, b"old")
        store.backup(str(tmp_path / "backup"))
    with closing(SqliteStore(journal_path)) as store:
        put_value(store, b"new")
        subprocess.run(["cp", journal_path, f"{journal_path}-wal", tmp_path], check=True)
    for suffix in ("", "-wal"):
        shutil.copy(tmp_path / f"{JOURNAL_FILE}{suffix}", f"{journal_path}{suffix}")
    return tmp_path / "backup"


def test_a_crash_is_not_a_restore(journal_path, backup_path):
    assert read_state(SqliteStore(journal_path)) == (b"new", False)


def test_a_backup_copied_over_the_journal_ignores_the_leftover_log(journal_path, backup_path):
    shutil.copy(backup_path, journal_path)

    assert read_state(SqliteStore(journal_path)) == (b"old", True)
    assert len(list(journal_path.parent.glob("*.replaced-*-wal"))) == 1


def test_restore_keeps_the_replaced_journal_with_its_log(journal_path, backup_path):
    replaced_path = restore_sqlite(backup_path, journal_path)

    assert read_state(SqliteStore(journal_path)) == (b"old", True)
    assert read_state(SqliteStore(replaced_path))[0] == b"new"


def test_an_older_raw_copy_and_a_copy_of_the_directory_are_detected(tmp_path, journal_path):
    with closing(SqliteStore(journal_path)) as store:
        put_value(store, b"old")
    shutil.copytree(journal_path.parent, tmp_path / "copy")
    with closing(SqliteStore(journal_path)) as store:
        put_value(store, b"new")
    shutil.copy(tmp_path / "copy" / JOURNAL_FILE, journal_path)

    assert read_state(SqliteStore(journal_path)) == (b"old", True)
    assert read_state(SqliteStore(tmp_path / "copy" / JOURNAL_FILE)) == (b"old", True)


@pytest.mark.parametrize(("journal_mode", "is_restored"), [("WAL", False), ("DELETE", True)])
def test_a_journal_of_the_first_release_is_restored_only_if_it_is_a_backup(
    tmp_path, backup_path, journal_mode, is_restored
):
    with closing(sqlite3.connect(backup_path, isolation_level=None)) as connection:
        connection.execute("DELETE FROM records WHERE kind = 'lineage'")
        connection.execute(f"PRAGMA journal_mode = {journal_mode}")

    assert read_state(SqliteStore(backup_path)) == (b"old", is_restored)


@pytest.mark.parametrize("length", [0, 50, 5_000])
def test_a_truncated_backup_changes_nothing(journal_path, backup_path, length):
    backup_path.write_bytes(backup_path.read_bytes()[:length])

    with pytest.raises(StoreFailure, match="Nothing was changed"):
        restore_sqlite(backup_path, journal_path)
    assert read_state(SqliteStore(journal_path)) == (b"new", False)


def test_a_journal_in_use_is_not_replaced(journal_path, backup_path):
    with closing(SqliteStore(journal_path)), pytest.raises(StoreFailure, match="in use"):
        restore_sqlite(backup_path, journal_path)


def test_postgresql_distinguishes_a_move_from_a_backup_and_a_dump(
    tmp_path, journal_path, backup_path, postgresql
):
    moved_url, restored_url, loaded_url = (postgresql.new_database() for _ in range(3))
    move_to_postgres(journal_path, moved_url)
    with closing(PostgresStore(moved_url)) as store:
        store.backup(str(tmp_path / "second backup"))
    with closing(PostgresStore(restored_url)):
        pass  # A daemon that has only started leaves the database empty.
    restore_postgres(tmp_path / "second backup", restored_url)
    dump = subprocess.check_output([_find_binaries() / "pg_dump", moved_url])
    subprocess.run([_find_binaries() / "psql", "--no-psqlrc", loaded_url], input=dump, check=True)

    stores = [PostgresStore(url) for url in (moved_url, restored_url, loaded_url)]
    assert len({store.journal_id for store in stores}) == 1
    assert list(map(read_state, stores)) == [(b"new", False), (b"new", True), (b"new", True)]
    with pytest.raises(StoreFailure, match="already holds a journal"):
        restore_postgres(backup_path, moved_url)


@pytest.fixture
async def runtime():
    return SimulatedRuntime()


@pytest.fixture
async def open_project(tmp_path, runtime):
    (tmp_path / "project").mkdir()

    @asynccontextmanager
    async def open_project(data_name="data", **options):
        client = runtime.another_client()
        async with missiond.open_kernel(tmp_path / data_name, runtime=client, **options) as kernel:
            yield kernel, await kernel.open_workspace(tmp_path / "project")

    return open_project


async def start_mission(workspace, objective):
    mission = await workspace.create_mission(objective)
    await mission.play()
    return mission


@pytest.mark.parametrize("restore", [shutil.copy, restore_sqlite])
async def test_no_mission_schedule_or_webhook_starts_until_play(
    tmp_path, journal_path, runtime, open_project, monkeypatch, restore, autojump_clock
):
    delivered = []

    async def record_delivery(webhooks, webhook, announcement):
        delivered.append(announcement)

    monkeypatch.setattr("missiond.services.notifications.webhooks.Webhooks.deliver", record_delivery)
    webhook = Webhook(url="http://webhook.invalid/")
    async with open_project() as (kernel, workspace):
        mission = await start_mission(workspace, "Port the parser")
        spec = missiond.ScheduleSpec(instructions="Triage", clock=missiond.Clock(time="06:30", zone="UTC"))
        schedule = await workspace.create_schedule(spec)
        await workspace.control_schedule(schedule.id, "play")
        await workspace.control_schedule(schedule.id, "run-now")
        await trio.sleep(5)
        announcement = Announcement(
            id="1", kind="finished", text="", workspace_id=workspace.id, mission_id=None, at=0
        )
        pending = WebhookDelivery(webhook_id=ids.compute_fingerprint(webhook.url), announcement=announcement)
        await kernel._tree.context.journal.commit(
            workspace.id, [PENDING_DELIVERIES.put(pending.key, pending)]
        )
        await kernel.perform(Backup(path=str(tmp_path / "backup")))
        await mission.stop()
        await workspace.control_schedule(schedule.id, "stop")
        await trio.sleep(60)
    restore(tmp_path / "backup", journal_path)
    request_count = runtime.model_requests

    async with open_project(settings=missiond.Settings(webhooks=[webhook])) as (kernel, workspace):
        await trio.sleep(3 * 86_400)
        mission = await workspace.mission(mission.id)
        snapshot = await mission.snapshot()
        [schedule] = (await kernel.perform(ListSchedules(workspace_id=workspace.id))).schedules
        assert (runtime.model_requests, delivered) == (request_count, [])
        assert (snapshot.run_state, snapshot.pause_reason, schedule.state) == ("paused", "restore", "paused")
        await mission.play()
    async with open_project() as (_, workspace):
        assert (await (await workspace.mission(mission.id)).snapshot()).run_state == "running"


async def test_only_our_own_orphans_are_stopped(tmp_path, runtime, open_project, autojump_clock):
    async with open_project("other data") as (_, workspace):
        foreign = await start_mission(workspace, "Another daemon's")
    async with open_project() as (kernel, workspace):
        known = await start_mission(workspace, "In the backup")
        await kernel.perform(Backup(path=str(tmp_path / "backup")))
        orphan = runtime[(await start_mission(workspace, "Newer than the backup")).coordinator]
    child, process = orphan.launch(), orphan.start_process()
    fork = runtime.add_session(orphan.directory, marker=orphan.marker)
    fork.say("Go on.")
    restore_sqlite(tmp_path / "backup", Path(tmp_path, "new data", JOURNAL_FILE))

    async with open_project("new data") as (kernel, workspace):
        await trio.sleep(5)
        await (await workspace.mission(known.id)).play()
        assert (await kernel.perform(StopOrphans(project_id="prj_other"))).stopped == []
        [stopped] = (await kernel.perform(StopOrphans())).stopped

    assert (stopped.mission_id, stopped.complete) == (orphan.marker.mission_id, True)
    assert (child.active, process.running) == (False, False)
    assert {session.id for session in runtime.busy} == {foreign.coordinator, known.coordinator, fork.id}
