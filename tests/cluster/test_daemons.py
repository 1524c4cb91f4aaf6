"""Two real daemons on PostgreSQL and the real OpenCode, with one of them, or the database, struck down."""

import itertools
import json
import sys
from contextlib import suppress
from functools import partial

import trio

from missiond_protocol.errors import Unavailable
from tests.cluster.pair import (
    make_launch_script,
    open_pair,
    read_mission_from,
    wait_for_open_requests,
    wait_until_recorded,
)
from tests.gate.support import wait_until
from tests.support.daemon import Daemon
from tests.support.postgresql import execute

SHORT_LEASE = "lease_s = 3"


async def test_the_other_daemon_finishes_a_stop_whose_owner_was_killed(
    opencode_server, scripted_model, database_url, postgresql, tmp_path, project
):
    scripted_model.script = make_launch_script(3)
    async with open_pair(tmp_path, opencode_server, database_url, SHORT_LEASE) as pair:
        mission = await (await pair.via_first.open_workspace(project)).create_mission("Port the parser")
        through_second = await read_mission_from(pair.via_second, mission)
        await through_second.play()
        await wait_for_open_requests(scripted_model, 3)

        async def stop_unanswered():
            with suppress(Unavailable):
                await mission.stop()

        async with trio.open_nursery() as nursery:
            held = pair.first_link.hold("/interrupt", delivered=False)
            nursery.start_soon(stop_unanswered)
            await held.wait()
            pair.first.kill()
        list_active = partial(opencode_server.api, "GET", "/api/session/active")
        assert await list_active()

        async def is_idle():
            return not await list_active()

        # Nobody asks the second daemon anything until the agents have stopped.
        await wait_until(is_idle)
        await scripted_model.wait_for_open(0)
        stopped = await through_second.wait()
        [receipt] = stopped.control.receipts
        assert (stopped.status, receipt.disposition) == ("stopped", "interrupt-observed")
        assert (receipt.descendants.observed, receipt.descendants.complete) == (3, True)
        assert await opencode_server.api("GET", "/api/session/active") == {}
        assert postgresql.password not in pair.first.log + pair.second.log


async def test_an_owner_frozen_past_its_lease_can_neither_write_nor_send(
    opencode_server, scripted_model, database_url, tmp_path, project
):
    thawed = trio.Event()

    async def script(turn):
        await thawed.wait()
        assert not (await turn.call("mission_report", outcome="completed", summary="Done.", final=True)).error

    scripted_model.script = script
    async with open_pair(tmp_path, opencode_server, database_url, SHORT_LEASE) as pair:
        workspace = await pair.via_first.open_workspace(project)
        stale, live = [await workspace.create_mission(objective) for objective in ("Stale", "Live")]
        stale_at_second, live_at_second = [
            await read_mission_from(pair.via_second, each) for each in (stale, live)
        ]

        async def play_unanswered():
            with suppress(Unavailable):
                await stale.play()

        async with trio.open_nursery() as nursery:
            # Its Play is stored, and it is one answer away from sending the first prompt.
            held = pair.first_link.hold(f"/api/session/{stale.coordinator}/environment", delivered=True)
            nursery.start_soon(play_unanswered)
            await held.wait()
            pair.first.freeze()

            # This request waits at the frozen owner, until the second daemon takes over and answers it.
            stopped = await stale_at_second.stop()
            await live_at_second.play()
            pair.first_link.release()
            pair.first.thaw()

        assert (await stale.snapshot()).revision == stopped.revision
        # The tools stay with the new owner, and the old one now forwards to it.
        thawed.set()
        assert (await live.wait()).status == "completed"
        assert "The lease has expired" in pair.first.log

    assert scripted_model.requests_of(stale.coordinator) == []
    assert await opencode_server.api("GET", f"/api/session/{stale.coordinator}/inbox") == []
    stored = execute(
        database_url, "SELECT count(*) FROM missiond.events WHERE mission = %s", [stale.id.encode()]
    )
    assert stored == [(stopped.revision,)]


async def test_nothing_acknowledged_is_lost_when_postgresql_crashes_under_load(
    opencode_server, database_url, postgresql, tmp_path, project
):
    acknowledged = {}

    async def edit_on(mission, count, *, task_status=trio.TASK_STATUS_IGNORED):
        revision = (await mission.snapshot()).revision
        after_restart = 0
        for number in itertools.count():
            notes = f"{mission.id} edit {number}."
            while notes not in acknowledged:
                try:
                    await mission.edit(notes=notes, expected_revision=revision, request_id=f"edit-{number}")
                    acknowledged[notes] = revision = revision + 1
                except Unavailable:
                    await trio.sleep(0.05)
            if number == count:
                task_status.started()
            after_restart += restarted.is_set()
            if after_restart == count:
                assert (await mission.snapshot()).revision == revision
                return

    restarted = trio.Event()
    (project / "other").mkdir()
    async with open_pair(tmp_path, opencode_server, database_url, SHORT_LEASE) as pair:
        missions = []
        for owner, directory in ((pair.via_first, project), (pair.via_second, project / "other")):
            workspace = await owner.open_workspace(directory)
            for asked in (pair.via_first, pair.via_second):
                missions.append(await read_mission_from(asked, await workspace.create_mission("Keep notes")))
        async with trio.open_nursery() as nursery:
            for mission in missions:
                await nursery.start(edit_on, mission, 3)
            await trio.to_thread.run_sync(postgresql.crash)
            await trio.to_thread.run_sync(postgresql.start)
            restarted.set()

    stored = execute(database_url, "SELECT convert_from(body, 'UTF8'), revision FROM missiond.events")
    for notes, revision in acknowledged.items():
        assert [at for body, at in stored if notes in body] == [revision]


async def test_the_command_line_stops_the_agents_with_postgresql_down(
    opencode_server, scripted_model, database_url, postgresql, tmp_path, project
):
    scripted_model.script = make_launch_script(2)
    daemon = Daemon(
        tmp_path / "data", opencode_server, environment={"MISSIOND_JOURNAL": database_url}, config=SHORT_LEASE
    )
    async with daemon, daemon.client() as client, daemon.http() as http:
        mission = await (await client.open_workspace(project)).create_mission("Port the parser")
        await mission.play()
        await wait_for_open_requests(scripted_model, 2)
        await trio.to_thread.run_sync(postgresql.crash)

        command = [sys.executable, "-m", "missiond", "stop", "--all", "--json"]
        ran = await trio.run_process(command, env=daemon.environment, capture_stdout=True, check=False)
        error, leftovers_error = json.loads(ran.stdout)["errors"]
        assert leftovers_error["error"].startswith("Could not check for leftover work.")
        assert (ran.returncode, error["code"]) == (1, "control-unrecorded")
        assert "The agents were interrupted." in error["error"]
        assert await opencode_server.api("GET", "/api/session/active") == {}
        page = await http.get(f"/projects/{mission.workspace.id}/missions/{mission.id}")
        assert (page.status_code, "what the daemon last knew" in page.text) == (200, True)

        await trio.to_thread.run_sync(postgresql.start)
        assert (await wait_until_recorded(mission, "stopped")).control.complete
        assert postgresql.password not in daemon.log + page.text + error["error"]
