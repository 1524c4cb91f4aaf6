"""Triggers that are fired by missiond's own work: a landing, or the run of another schedule."""

from itertools import cycle
from pathlib import Path

import pytest
import trio

from missiond import Triggers
from missiond.vcs import merges
from tests.checks.support import make_user_repository
from tests.schedules.support import MINUTE, NO_CLOCK, complete, create_schedule, start_schedule
from tests.schedules.test_triggers import move_head
from tests.worktrees.support import run_git


@pytest.fixture
def repository(mission_workspace, monkeypatch):
    monkeypatch.setattr("missiond.rules.triggers.MAX_SELF_TRIGGERED_RUNS", 1)
    return make_user_repository(Path(mission_workspace.directory))


async def test_runs_that_land_on_their_own_ref_pause_the_schedule(mission_workspace, repository, runtime):
    async def edit_and_complete(turn):
        Path(turn.session.directory, "notes.txt").write_text(turn.session.id)
        await complete(turn)

    runtime.set_script(edit_and_complete)
    schedule = await create_schedule(
        mission_workspace, clock=NO_CLOCK, triggers=Triggers(refs=["main"]), land=True
    )
    await schedule.control("play")
    move_head(repository)
    paused = await schedule.wait_until(lambda current: current.state == "paused", timeout_s=MINUTE)
    assert (len(paused.history), run_git(repository, "rev-list", "--count", "main")) == (2, "4")


@pytest.mark.parametrize("is_cycle", [True, False])
async def test_schedules_that_move_each_others_refs_are_paused(
    mission_workspace, repository, runtime, is_cycle
):
    branches = cycle(["one", "two"])

    def move_next_branch():
        run_git(repository, "branch", "--force", next(branches), move_head(repository))

    async def move_and_complete(turn):
        move_next_branch()
        await complete(turn)

    runtime.set_script(move_and_complete if is_cycle else complete)
    move_next_branch()
    move_next_branch()
    schedules = [await start_schedule(mission_workspace, refs=[name]) for name in ("one", "two")]
    for _ in range(1 if is_cycle else 6):
        move_next_branch()
        await trio.sleep(2 * MINUTE if is_cycle else 30)
    assert ("paused" in [(await schedule.read()).state for schedule in schedules]) == is_cycle


async def test_a_mission_end_trigger_waits_for_the_landing(
    mission_workspace, repository, runtime, monkeypatch
):
    advance_branch, contents = merges.advance_branch, []

    async def advance_slowly(*arguments):
        await trio.sleep(MINUTE)
        return await advance_branch(*arguments)

    async def edit_and_complete(turn):
        file = Path(turn.session.directory, "notes.txt")
        contents.append(file.read_text())
        file.write_text("fixed")
        await complete(turn)

    monkeypatch.setattr(merges, "advance_branch", advance_slowly)
    runtime.set_script(edit_and_complete)
    await start_schedule(mission_workspace, mission_end=["completed"])
    await (await mission_workspace.create_mission("Fix the notes", land=True)).play()
    await trio.sleep(3 * MINUTE)
    assert contents == ["one\ntwo\n", "fixed"]
