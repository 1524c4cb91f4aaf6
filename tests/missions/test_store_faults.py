"""Missions whose stored events are damaged, and actors that crash."""

import sqlite3
from contextlib import closing

import pytest
import trio

import missiond
from missiond.journal.journal import Journal
from missiond.kernel import JOURNAL_FILE
from missiond.testing import SimulatedRuntime
from tests.support.missions import Coordinator, expect_error, start_mission


@pytest.mark.parametrize(
    ("revision", "body", "tasks_left"),
    [
        (5, b"not json", ["lexer"]),
        (5, b'{"type":"task.dispatched","id":"evt_x","at":1,"taskKey":"nowhere"}', ["lexer"]),
        (5, b'{"type":"from.the.future","id":"evt_x","at":1}', ["lexer"]),
        (1, b"\xff", []),
    ],
)
async def test_a_damaged_mission_reads_as_far_as_it_is_sound_and_can_be_halted(
    tmp_path, autojump_clock, revision, body, tasks_left
):
    runtime = SimulatedRuntime()
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        workspace = await kernel.open_workspace(tmp_path)
        damaged, sound = await start_mission(kernel, workspace), await start_mission(kernel, workspace)
        await damaged.delegate("lexer")
        await damaged.delegate("parser")
        specialist = await damaged.dispatch("docs")
    with closing(sqlite3.connect(tmp_path / "data" / JOURNAL_FILE)) as database, database:
        database.execute(
            "update events set body = ? where mission = ? and revision = ?",
            (body, damaged.mission.id, revision),
        )

    for is_first_life in (True, False):
        async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
            workspace = await kernel.open_workspace(tmp_path)
            coordinator_client = Coordinator(kernel, await workspace.mission(damaged.mission.id))
            seen = await coordinator_client.mission.snapshot()
            assert (seen.damaged, [task.key for task in seen.tasks]) == (True, tasks_left)
            if is_first_life:
                async with coordinator_client.expect_rejection("invalid-journal"):
                    await coordinator_client.delegate("more")
                await coordinator_client.mission.pause()
                assert [session.id for session in runtime.busy] == [sound.id]
                async with coordinator_client.expect_rejection("invalid-journal"):
                    await coordinator_client.mission.play()
                await Coordinator(kernel, sound.mission).delegate("lexer")
            else:
                assert (seen.run_state, specialist in (actor.session_id for actor in seen.actors)) == (
                    "paused",
                    True,
                )
                assert (await coordinator_client.mission.delete()).deleted


class Buggy(missiond.Playbook):
    id = name = description = method = "buggy"

    def check_task(self, mission, contract, plan):
        if contract.key == "poison":
            raise ZeroDivisionError


async def test_an_actor_that_keeps_crashing_is_announced_loses_nothing_and_can_be_stopped(
    tmp_path_factory, autojump_clock
):
    runtime = SimulatedRuntime()
    async with missiond.open_kernel(
        tmp_path_factory.mktemp("data"), runtime=runtime, playbooks=[Buggy()]
    ) as kernel:
        here, there = [await kernel.open_workspace(tmp_path_factory.mktemp("project")) for _ in range(2)]
        coordinator_client, other = (
            await start_mission(kernel, here, template="buggy"),
            await start_mission(kernel, there),
        )
        await coordinator_client.delegate("lexer")
        async with coordinator_client.mission.signals() as signals:
            for _ in range(6):
                with expect_error(None):
                    await coordinator_client.delegate("poison")
            async for signal in signals:
                if signal.announcement:
                    break
        assert (signal.announcement.kind, kernel.stats().restarts) == ("failing", 6)
        assert "keeps crashing" in (await coordinator_client.mission.activity()).failing
        with expect_error("actor-failing"):
            await coordinator_client.delegate("parser")
        await other.delegate("lexer")

        with expect_error("control-unrecorded"):
            await coordinator_client.mission.stop()
        assert [session.id for session in runtime.busy] == [other.id]
        with trio.fail_after(200):
            stopped = await coordinator_client.mission.wait()
        assert (stopped.status, [task.key for task in stopped.tasks]) == ("stopped", ["lexer"])


async def test_a_deleted_project_directory_is_named_and_its_missions_can_be_stopped(
    mission_workspace, coordinator_client, tmp_path
):
    (tmp_path / "project").rmdir()
    snapshot = await mission_workspace.snapshot()
    assert (snapshot.available, snapshot.reason) == (
        False,
        f"The project's directory {tmp_path / 'project'} no longer exists.",
    )
    with expect_error("invalid-directory"):
        await mission_workspace.create_mission("More")
    assert (await coordinator_client.mission.stop()).control.complete


async def test_a_slow_journal_delays_a_stops_receipt_and_not_its_interrupts(
    mission_kernel, mission_runtime, coordinator_client, monkeypatch
):
    commit = Journal.commit

    async def slow_commit(*arguments):
        await trio.sleep(5)
        await commit(*arguments)

    monkeypatch.setattr(Journal, "commit", slow_commit)
    began = trio.current_time()
    assert (await coordinator_client.mission.stop()).control.complete
    assert mission_runtime.calls_to("interrupt")[0].at - began == 2
