"""The usage report, the inbox and search."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import trio

import missiond
from missiond import Budget, Clock, ScheduleSpec
from missiond.kernel import JOURNAL_FILE
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import ListMissions
from missiond_protocol.api.workspaces import ListWorkspaces
from missiond_protocol.selection import ModelRef

DAY = 86_400


async def read_overview(kernel):
    return (await kernel.perform(ListWorkspaces())).workspaces[0]


async def assert_totals_agree(kernel, workspace):
    total = (await read_overview(kernel)).usage
    for mission_count in (0, 1, 100):
        rows = await workspace.get_usage(missions=mission_count)
        assert sum(row.cost for row in rows) == pytest.approx(total.cost)
        assert sum(row.tokens for row in rows) == total.tokens
        assert all(row.cost >= 0 for row in rows)
    return total


async def test_usage_is_split_by_day_and_model_and_survives_archiving_and_restarts(
    start, mission_kernel, mission_workspace, mission_runtime
):
    client = await start()
    session = mission_runtime[client.id]
    session.spend(cost=1, tokens=10)
    await trio.sleep(DAY)
    large = ModelRef(provider_id="simulated", id="large")
    session.launch(model=large).spend(cost=2, tokens=20)
    await trio.sleep(1)
    live = await mission_workspace.get_usage()
    assert [(row.model, row.cost, row.tokens) for row in live][1:] == [("simulated/large", 2, 20)]
    assert live[1].day - live[0].day == timedelta(days=1)
    await mission_kernel.restart()
    await trio.sleep(1)
    assert await mission_workspace.get_usage() == live
    await client.mission.stop()
    await trio.sleep(600)
    await mission_kernel.restart()
    assert await mission_workspace.get_usage() == live
    (row,) = await mission_workspace.get_usage(since=live[1].day, missions=10)
    assert (row.mission_id, row.label, row.cost) == (client.mission.id, "Port the parser", 2)


async def test_totals_include_schedule_runs_and_deleted_missions(
    start, mission_kernel, mission_workspace, mission_runtime
):
    deleted, live = await start(), await start("Write the docs")
    schedule = await mission_workspace.create_schedule(
        ScheduleSpec(instructions="Triage", clock=Clock(time="06:30", zone="UTC"))
    )
    await mission_workspace.control_schedule(schedule.id, "run-now")
    await trio.sleep(1)
    for cost, session in enumerate(list(mission_runtime.busy), 1):
        session.spend(cost=cost, tokens=cost)
    await trio.sleep(1)
    await deleted.mission.delete()
    await mission_workspace.control_schedule(schedule.id, "stop")
    for _ in range(2):
        assert (await assert_totals_agree(mission_kernel, mission_workspace)).cost == 6
        await live.mission.stop()
        await trio.sleep(600)


async def test_a_format_1_journal_is_searchable_and_its_usage_is_reported(tmp_path, autojump_clock):
    shutil.copy(Path(__file__).parents[1] / "stored_formats/format-1.sqlite3", tmp_path / JOURNAL_FILE)
    for _ in range(2):
        async with missiond.open_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
            (workspace,) = await kernel.workspaces()
            assert (await assert_totals_agree(kernel, workspace)).cost > 0
            finished = next(each for each in (await workspace.snapshot()).missions if each.summary)
            assert finished in (await workspace.snapshot(grep=finished.summary.upper())).missions


@pytest.mark.parametrize("is_archived", [False, True])
async def test_search_reads_objectives_and_reports(start, mission_workspace, is_archived):
    parser, docs = await start('Port the "Straße" parser'), await start("Write the docs")
    await docs.delegate("draft")
    await docs.report_subagent_task("draft", summary="Found a\nrace in C:\\tmp.")
    if is_archived:
        await parser.mission.stop()
        await docs.finish()
        await trio.sleep(600)

    async def search(text):
        return {mission.id for mission in (await mission_workspace.snapshot(grep=text)).missions}

    assert await search('"STRASSE" pars') == {parser.mission.id}
    assert await search("a race in c:\\t") == {docs.mission.id}
    assert await search("the") == {parser.mission.id, docs.mission.id}
    assert await search("%") == set()
    await docs.mission.delete()
    await trio.sleep(600)
    assert await search("race") == set()


async def test_a_listed_outline_follows_a_later_change_of_its_archived_mission(
    start, mission_kernel, mission_workspace
):
    client = await start()
    await client.finish()
    for _ in range(2):
        await trio.sleep(600)
        (outline,) = (
            await mission_kernel.perform(ListMissions(workspace_id=mission_workspace.id, outline=True))
        ).missions
        assert outline.revision == (await client.mission.snapshot()).revision
        await client.mission.stop()


async def test_since_omits_missions_that_changed_earlier(start, mission_workspace):
    await (await start()).mission.stop()
    await trio.sleep(DAY)
    recent = await (await start("Write the docs")).mission.snapshot()
    assert [each.id for each in (await mission_workspace.snapshot(since=recent.created_at)).missions] == [
        recent.id
    ]


async def test_the_inbox_counts_questions_spent_budgets_and_stalls(
    start, mission_kernel, mission_workspace, mission_runtime
):
    asking, spent, idle = [
        await start(title, budget=Budget(tokens=10)) for title in ("Asks", "Spends", "Idles")
    ]
    await (await start("Paused by the user")).mission.pause()
    mission_runtime[asking.id].ask("Which branch?")
    mission_runtime[spent.id].spend(tokens=11)
    mission_runtime[idle.id].finish()
    await trio.sleep(120)
    entries = await mission_workspace.get_inbox()
    assert {entry.label: entry.kind for entry in entries} == {
        "Asks": "question",
        "Spends": "budget",
        "Idles": "stall",
    }
    assert (await read_overview(mission_kernel)).needs_you == 3
