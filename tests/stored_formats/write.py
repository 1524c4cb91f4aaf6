"""Write a journal that has the main kinds of event, with what it reads as, for later versions to open.

    python -m tests.stored_formats.write /srv/example

Run it once for each new format. It makes that directory, whose path goes into the journal, and removes it.
"""

import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import trio
from trio.testing import MockClock

import missiond
from missiond.journal.sqlite import SqliteStore
from missiond.journal.sqlite_schema import FORMAT
from missiond.kernel import JOURNAL_FILE
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.preferences import GetPreferences, SetPreference
from missiond_protocol.api.schedules import ListSchedules
from tests.checks.support import IS_FIXED, finish_work, make_user_repository, start_work
from tests.plans.support import PlanRun
from tests.support.missions import make_contract, report_as, start_mission


async def read_everything(kernel):
    (workspace,) = await kernel.workspaces()
    snapshot = await workspace.snapshot()
    schedules = (await kernel.perform(ListSchedules(workspace_id=workspace.id))).schedules
    passages = [await workspace.mission(run.mission_id) for schedule in schedules for run in schedule.history]
    stored = {
        "missions": snapshot.missions,
        "cleanups": snapshot.cleanups,
        "questions": [item.fields for item in await workspace.attention()],
        "schedules": schedules,
        "passages": [await passage.snapshot() for passage in passages],
        "preferences": await kernel.perform(GetPreferences()),
    }
    return msgspec.to_builtins(stored)


async def populate_journal(kernel, runtime, workspace):
    finished = await start_mission(kernel, workspace, notes="Keep the old API.")
    await finished.delegate("lexer")
    await report_as(kernel, await finished.dispatch("docs"), evidence=["make docs"], artifact={"pages": 2})
    await finished.dispatch("spike")
    await finished.revise(
        retireTasks=[{"taskKey": "spike"}], addTasks=[make_contract("parser", blockedBy=["lexer"])]
    )
    await finished.call("interrupt", taskKey="spike")
    await finished.mission.edit(objective="Port the whole parser")
    for key in ("lexer", "parser"):
        await finished.report_subagent_task(key)
    await finished.call("briefing", requestID="auto", summary="Nearly there.")
    runtime[finished.id].spend(cost=0.5, tokens=1_000)
    await finished.finish()

    paused = await start_mission(kernel, workspace, "Pick a colour", budget=missiond.Budget(tokens=10_000))
    runtime[paused.id].launch().ask("Which colour?", ["Blue", "Green"])
    await trio.sleep(1)
    await paused.mission.pause()

    deleted = await start_mission(kernel, workspace, "Never mind")
    await deleted.dispatch("draft")
    await deleted.mission.delete(delete_managed_sessions=True)

    await kernel.perform(SetPreference(path=["defaults", "taskMode"], value="independent"))
    clock = missiond.Clock(time="06:30", zone="Europe/Paris")
    schedule = await workspace.create_schedule(
        missiond.ScheduleSpec(instructions="Triage new issues", clock=clock)
    )
    await workspace.control_schedule(schedule.id, "run-now")
    await trio.sleep(1)
    await workspace.control_schedule(schedule.id, "stop")
    await trio.sleep(600)


async def add_delivered_work(runtime, workspace):
    make_user_repository(Path(workspace.directory))
    work = await start_work(workspace, worktree=True, checks=[IS_FIXED])
    with suppress(missiond.Conflict):
        await work.finish()
    work.write(notes="fixed\n")
    await finish_work(work, runtime)
    await work.mission.land()

    run = await PlanRun.start(runtime, workspace, "left", "right", worktree=True, approve_plan=True)
    await run.mission.approve_plan()
    await trio.sleep(5)
    for key in ("left", "right", "right"):
        await run.answer(key, files={"notes.txt": f"{key}\n"})
    await trio.sleep(600)


async def main(project, scratch):
    runtime = SimulatedRuntime()
    async with missiond.open_kernel(
        scratch, runtime=runtime, journal=SqliteStore(scratch / JOURNAL_FILE, blocking=False)
    ) as kernel:
        workspace = await kernel.open_workspace(project)
        await add_delivered_work(runtime, workspace)
        await populate_journal(kernel, runtime, workspace)
        everything = await read_everything(kernel)
    target = Path(__file__).with_name(f"format-{FORMAT}.json")
    with closing(sqlite3.connect(scratch / JOURNAL_FILE)) as journal:
        journal.execute("VACUUM INTO ?", [str(target.with_suffix(".sqlite3"))])
    target.write_bytes(msgspec.json.format(msgspec.json.encode(everything)) + b"\n")


if __name__ == "__main__":
    (directory_path := Path(sys.argv[1])).mkdir()
    try:
        (directory_path / "project").mkdir()
        trio.run(
            main, directory_path / "project", directory_path / "data", clock=MockClock(autojump_threshold=0)
        )
    finally:
        shutil.rmtree(directory_path)
