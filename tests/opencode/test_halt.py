"""Pause and Stop on the real OpenCode, verified through the requests that its model receives."""

import os
import signal
from itertools import count

import pytest
import trio

import missiond
from missiond.runtime.opencode import OpenCode
from missiond.testing import IsolatedOpenCode
from missiond_protocol.errors import MissionError
from tests.gate.support import wait_until
from tests.opencode.families import FamilyScript, Plan, build_tree
from tests.support.daemon import Daemon

MIXED = Plan(
    (
        build_tree(2),
        build_tree(2, parents="end"),
        build_tree(1, 2, parents="await"),
        Plan((build_tree(1),), "await"),
        Plan(final_action="ask"),
        Plan(final_action="run"),
        Plan(background_shell=True),
        Plan(final_action="end", background_shell=True),
    ),
    finished_children=2,
)
SHAPES = {
    "every kind of child": MIXED,
    "an idle root": build_tree(2, 1, parents="end"),
    "launching ever more": build_tree(2, 2, parents="launch", leaves="launch"),
    "eight roots": Plan((Plan(),), specialists=(build_tree(1),) * 7),
}
_probes = count()


@pytest.fixture
def family_script(scripted_model):
    return FamilyScript(scripted_model)


@pytest.fixture
def uses_gate():
    return True


@pytest.fixture
async def workspace(opencode_server, tmp_path, location, uses_gate):
    runtime = OpenCode(opencode_server.url, opencode_server.password, gate=uses_gate)
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        yield await kernel.open_workspace(location)


async def flush_runtime(server, family):
    """Run one turn of an unrelated session. Any model request that was pending has been made when it ends."""
    directory = (await server.api("GET", f"/api/session/{family.roots[0]}"))["location"]["directory"]
    probe = f"ses_probe{next(_probes)}"
    await server.api("POST", "/api/session", {"id": probe, "location": {"directory": directory}})
    await server.api("POST", f"/api/session/{probe}/prompt", {"text": "Say done."})
    await server.api("POST", f"/api/experimental/session/{probe}/wait")


async def assert_idle(server, family):
    request_count = len(family.requests)
    assert await family.list_active(server) == set()
    await flush_runtime(server, family)
    assert (family.open_requests, len(family.requests)) == ([], request_count)


async def assert_stopped(server, family):
    await assert_idle(server, family)
    assert await family.list_shells(server) == []
    for session_id in family.sessions:
        assert await server.api("GET", f"/api/session/{session_id}/inbox") == []


@pytest.mark.parametrize("shape", SHAPES)
async def test_stop_interrupts_the_family_and_no_other(
    workspace, opencode_server, family_script, scripted_model, shape
):
    family, other_family = (
        family_script.add_family(SHAPES[shape]),
        family_script.add_family(build_tree(1, background_shell=True)),
    )
    await other_family.start(workspace, opencode_server)
    mission = await family.start(workspace, opencode_server)
    if shape == "launching ever more":
        await family.wait_for_late_children()

    control = (await mission.stop()).control

    assert control.complete
    await assert_stopped(opencode_server, family)
    assert {receipt.session_id for receipt in control.receipts} == set(family.roots)
    assert sum(receipt.descendants.observed + 1 for receipt in control.receipts) >= len(family.sessions)
    assert await family.list_questions(opencode_server) == []
    assert len(other_family.open_requests) == len(await other_family.list_shells(opencode_server)) == 2


@pytest.mark.parametrize("shape", ["every kind of child", "launching ever more"])
async def test_pause_suspends_the_family_and_play_continues_it(
    workspace, opencode_server, family_script, scripted_model, shape
):
    family = family_script.add_family(SHAPES[shape])
    mission = await family.start(workspace, opencode_server)
    active_ids = await family.list_active(opencode_server)

    (receipt,) = (await mission.pause()).control.receipts
    assert (receipt.descendants.complete, receipt.descendants.interrupted) == (True, 0)
    await scripted_model.wait_for_open(0)
    request_count = len(family.requests)
    await flush_runtime(opencode_server, family)
    assert len(family.requests) == request_count
    assert await family.list_active(opencode_server) >= active_ids

    await mission.play()
    await scripted_model.wait_for(lambda: len(family.open_requests) >= 7)
    assert (await mission.stop()).control.complete
    await assert_stopped(opencode_server, family)


@pytest.mark.parametrize("uses_gate", [False])
@pytest.mark.parametrize("shape", ["every kind of child", "launching ever more"])
async def test_pause_interrupts_the_family_and_play_lists_the_interrupted_sessions(
    workspace, opencode_server, family_script, scripted_model, shape
):
    family = family_script.add_family(SHAPES[shape])
    mission = await family.start(workspace, opencode_server)
    busy = await family.list_active(opencode_server) - {mission.coordinator}

    assert (await mission.pause()).control.complete
    await assert_idle(opencode_server, family)
    assert len(await family.list_shells(opencode_server)) == sum(
        p.background_shell for p in family.plan.iter_plans()
    )

    await mission.play()
    resume_request = await scripted_model.wait_for_request(
        lambda request: request.session_id == mission.coordinator and request.closed_at is None
    )
    assert [session_id for session_id in busy if session_id not in resume_request.text] == []


async def test_a_halt_costs_no_model_request(workspace, opencode_server, family_script):
    family = family_script.add_family(MIXED)
    mission = await family.start(workspace, opencode_server)
    request_count = len(family.requests)
    assert (await mission.stop()).control.complete
    assert len(family.requests) == request_count


@pytest.mark.parametrize("uses_gate", [False])
async def test_a_shell_that_ends_during_a_pause_does_not_resume_its_owner(
    workspace, opencode_server, family_script
):
    family = family_script.add_family(Plan((Plan(final_action="end", background_shell=True),)))
    mission = await family.start(workspace, opencode_server)
    await mission.pause()
    (shell,) = await family.list_shells(opencode_server)

    async with opencode_server.client() as client, client.stream("GET", "/api/event") as stream:
        lines = stream.aiter_lines()
        await anext(lines)
        os.kill(shell["pid"], signal.SIGTERM)
        while "session.execution.interrupted" not in await anext(lines):
            pass

    await family_script.model.wait_for(lambda: not family.open_requests)
    await assert_idle(opencode_server, family)


async def test_a_person_can_talk_to_a_session_of_a_stopped_mission(workspace, opencode_server, family_script):
    family = family_script.add_family(build_tree(1))
    mission = await family.start(workspace, opencode_server)
    await mission.stop()
    (child,) = family.sessions.keys() - family.roots

    await opencode_server.api("POST", f"/api/session/{child}/prompt", {"text": "What did you find?"})
    request = await family_script.model.wait_for_request(
        lambda request: request.input == "What did you find?"
    )
    await flush_runtime(opencode_server, family)

    assert family.open_requests == [request]


@pytest.mark.parametrize("lands", ["before", "after"])
async def test_a_message_sent_during_a_stop_starts_no_work(
    opencode_server, family_script, tmp_path, location, lands
):
    family = family_script.add_family(Plan(specialists=(Plan(),)))
    pending_sends = []
    sending = trio.Event()

    class SlowToAssign(OpenCode):
        async def send(self, session_id, message):
            if message.marker.kind != "assignment":
                return await super().send(session_id, message)
            pending_sends.append(lambda: OpenCode.send(self, session_id, message))
            family.sessions[session_id] = Plan()
            if lands == "before":
                await pending_sends.pop()()
            sending.set()
            return await trio.sleep_forever()

    runtime = SlowToAssign(opencode_server.url, opencode_server.password)
    async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
        mission = await (await kernel.open_workspace(location)).create_mission(family.make_prompt())
        await mission.play()
        await sending.wait()
        family.is_complete = True

        control = (await mission.stop()).control
        assert (control.complete, len(control.receipts)) == (True, 2)
        for send in pending_sends:
            await send()
            await opencode_server.api(
                "POST", f"/api/experimental/session/{control.targets[1].session_id}/wait"
            )
        await assert_idle(opencode_server, family)


async def test_a_daemon_that_is_killed_during_a_stop_finishes_it(
    opencode_server, family_script, tmp_path, location
):
    family = family_script.add_family(build_tree(2, 2, 2, 1))
    async with Daemon(tmp_path / "data", opencode_server) as daemon, daemon.client() as client:
        mission = await family.start(await client.open_workspace(location), opencode_server)

        async def stop():
            with pytest.raises(MissionError, match="did not respond"):
                await mission.stop()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop)
            await family_script.model.wait_for(lambda: any(request.abandoned for request in family.requests))
            daemon.kill()
        assert await family.list_active(opencode_server)

        await daemon.start()
        control = (await mission.wait(lambda seen: not seen.control.pending)).control
        assert (control.action, control.complete) == ("stop", True)
        await assert_stopped(opencode_server, family)


async def test_work_that_a_restarted_service_resumes_is_stopped(
    family_script, scripted_model, tmp_path, location
):
    family = family_script.add_family(build_tree(2))
    async with IsolatedOpenCode(tmp_path / "home", scripted_model.port, service=True) as service:
        runtime = OpenCode(service.url, service.password)
        async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
            mission = await family.start(await kernel.open_workspace(location), service)
            service.kill()
            with pytest.raises(MissionError) as pending:
                await mission.stop()
            assert pending.value.code == "control-pending"
        await service.start()
        await wait_until(lambda: family.list_active(service))

        async with missiond.open_kernel(tmp_path / "data", runtime=runtime) as kernel:
            mission = await (await kernel.open_workspace(location)).mission(mission.id)
            assert (await mission.wait(lambda seen: not seen.control.pending)).control.complete
            await assert_stopped(service, family)
        assert not any("The server restarted" in request.text for request in scripted_model.requests)
