import httpx
import msgspec
import pytest
import trio

import missiond
from missiond.api.client import open_client
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import GetMission
from missiond_protocol.api.workspaces import ListWorkspaces
from missiond_protocol.errors import Conflict, InvalidInput, NotSignedIn, Unavailable
from missiond_protocol.feed import Change
from tests.support.daemon import find_closed_port, get_url


async def get_first(changes, matches):
    async for change in changes:
        if matches(change):
            return change
    raise AssertionError("The feed ended.")


async def test_the_client_gives_what_the_kernel_gives(daemon, client, project):
    workspace = await client.open_workspace(project)
    mission = await workspace.create_mission("Port the parser")
    await mission.play()
    task = {"taskKey": "lex", "title": "Lexer", "brief": "Écris le lexer", "role": "specialist"}
    await daemon.kernel.call_tool(mission.coordinator, "delegate", task)
    assert (await mission.stop()).control.complete

    request = GetMission(workspace_id=workspace.id, mission_id=mission.id)
    remote = (await client.perform(request)).mission
    assert remote == (await daemon.kernel.perform(request)).mission
    assert remote.task("lex").brief == "Écris le lexer"


async def test_errors_are_the_kernels_exceptions(client, project):
    workspace = await client.open_workspace(project)
    with pytest.raises(InvalidInput, match="objective"):
        await workspace.create_mission(" ")
    mission = await workspace.create_mission("Port the parser")
    await mission.stop()
    with pytest.raises(Conflict) as raised:
        await mission.play()
    assert raised.value.code == "mission-finished"


async def test_the_daemon_is_found_through_its_data_directory(daemon, config, tmp_path):
    async with open_client(data_dir=config.data_dir) as client:
        assert (await client.perform(ListWorkspaces())).workspaces == []
    with pytest.raises(Unavailable, match="missiond serve"):
        async with open_client(data_dir=tmp_path / "unused"):
            pass


async def test_a_wrong_token_is_rejected_on_the_feed_too(daemon):
    async with open_client(daemon.url, "wrong") as client:
        with pytest.raises(NotSignedIn):
            await client.perform(ListWorkspaces())
        with pytest.raises(NotSignedIn):
            async with client.changes():
                pass


async def test_a_daemon_that_is_down_is_unavailable():
    with find_closed_port() as unused_port:
        async with open_client(get_url(unused_port), "token") as client:
            with pytest.raises(Unavailable, match="cannot be reached"):
                await client.perform(ListWorkspaces())
            with pytest.raises(Unavailable, match="cannot be reached"):
                async with client.changes():
                    pass


async def test_a_lost_response_does_not_claim_that_nothing_happened():
    with find_closed_port() as silent:
        silent.listen()
        async with open_client(get_url(silent), "token", reply_deadline_s=0.05) as client:
            with pytest.raises(Unavailable, match="may or may not") as lost:
                await client.perform(ListWorkspaces())
    assert lost.value.code == "daemon-away"


async def test_cancelled_requests_do_not_exhaust_the_connection_pool(client):
    for tenths_of_ms in range(150):
        with trio.move_on_after(tenths_of_ms / 50_000):
            await client.perform(ListWorkspaces())
    assert (await client.perform(ListWorkspaces())).workspaces == []


async def test_the_feed_of_a_mission_leaves_other_missions_out(client, project):
    workspace = await client.open_workspace(project)
    ours, other = [await workspace.create_mission(objective) for objective in ("Ours", "Other")]
    async with client.changes(ours.id) as changes:
        await other.stop()
        stopped = await ours.stop()
        seen = await get_first(changes, lambda c: c.mission_id == other.id or c.revision == stopped.revision)
    assert (seen.workspace_id, seen.mission_id) == (workspace.id, ours.id)


async def test_the_feed_comes_back_after_a_restart_and_says_to_read_again(config, project, nursery):
    runtime = SimulatedRuntime()

    async def serve(config, until, done, task_status):
        async with open_daemon(config, runtime=runtime) as daemon:
            task_status.started(daemon)
            await until.wait()
        done.set()

    stop, stopped = trio.Event(), trio.Event()
    daemon = await nursery.start(serve, config, stop, stopped)
    async with open_client(daemon.url, daemon.token) as client:
        mission = await (await client.open_workspace(project)).create_mission("Port the parser")
        async with client.changes() as changes:
            stop.set()
            await stopped.wait()
            same_port = msgspec.structs.replace(config, port=httpx.URL(daemon.url).port)
            async with open_daemon(same_port, runtime=runtime):
                await get_first(changes, lambda change: change == Change(topic="workspace"))
                revision = (await mission.stop()).revision
                assert (await get_first(changes, lambda c: c.revision == revision)).mission_id == mission.id


async def test_a_schedule_is_made_run_and_deleted(client, project):
    workspace = await client.open_workspace(project)
    spec = missiond.ScheduleSpec(
        instructions="Tidy up", clock=missiond.Clock(time="03:00", zone="Europe/Paris")
    )
    schedule = await workspace.create_schedule(spec)
    assert (await workspace.control_schedule(schedule.id, "play")).state == "running"
    assert [each.spec.instructions for each in await workspace.schedules()] == ["Tidy up"]
    await workspace.control_schedule(schedule.id, "stop")
    await workspace.delete_schedule(schedule.id)
    assert await workspace.schedules() == []


async def test_a_wait_outlasts_a_daemon_that_is_down_for_a_moment(client, project, monkeypatch, nursery):
    mission = await (await client.open_workspace(project)).create_mission("Port the parser")

    async def raise_unavailable(request):
        monkeypatch.undo()
        nursery.start_soon(mission.stop)
        raise Unavailable("daemon-away", "The daemon cannot be reached.")

    monkeypatch.setattr(client, "perform", raise_unavailable)
    assert (await mission.wait()).status == "stopped"
