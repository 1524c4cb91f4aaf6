"""A real daemon is killed with SIGKILL while its missions run on the real OpenCode."""

import pytest
import trio

from missiond.runtime.opencode.executable import fetch_executable
from missiond.testing import IsolatedOpenCode
from tests.support.daemon import Daemon
from tests.support.proxy import StallingProxy
from tests.support.user_home import UserHome

INDEPENDENT = {
    "kind": "independent",
    "reason": "lifetime",
    "explanation": "It outlives the coordinator's turn.",
}
SUMMARY = "The lexer is ported, says the specialist."


async def delegate_task(turn, key, **terms):
    result = await turn.call(
        "mission_delegate", taskKey=key, title=key, brief=f"Do {key}", role="specialist", **terms
    )
    assert result.error is None
    return result.json()


async def send_report(turn, **arguments):
    result = await turn.call("mission_report", outcome="completed", **arguments)
    assert result.error is None


async def get_inputs(server, session_id):
    """Return the session's delivered and queued inputs, as OpenCode reports them."""
    messages = await server.api("GET", f"/api/session/{session_id}/message?limit=200")
    waiting = await server.api("GET", f"/api/session/{session_id}/inbox")
    return [str(item) for item in [*messages, *waiting] if item["type"] in ("user", "synthetic")]


@pytest.mark.parametrize("coordinator", ["idle", "busy"])
@pytest.mark.parametrize("crash", ["none", "before the send", "before the send is recorded"])
async def test_a_report_reaches_the_coordinator_exactly_once(
    opencode_server, scripted_model, tmp_path, project, coordinator, crash
):
    delegated, may_report, may_continue, may_finish = (trio.Event() for _ in range(4))

    async def script(turn):
        if turn.session_id != mission.coordinator:
            await may_report.wait()
            return await send_report(turn, summary=SUMMARY)
        await delegate_task(turn, "lex", executionMode=INDEPENDENT)
        if coordinator == "busy":
            delegated.set()
            await may_continue.wait()
        await turn.say("I am waiting for the report.")
        delegated.set()
        while SUMMARY not in turn.request.text:
            await turn.listen()
            if SUMMARY not in turn.request.text:
                await turn.say("Still waiting.")
        await may_finish.wait()
        return await send_report(turn, summary="All done.", final=True)

    scripted_model.script = script
    async with (
        StallingProxy(opencode_server).serving() as proxy,
        Daemon(tmp_path / "data", proxy) as daemon,
        daemon.client() as client,
    ):
        mission = await (await client.open_workspace(project)).create_mission("Port the parser")
        await mission.play()
        await delegated.wait()
        if coordinator == "idle":
            await opencode_server.api("POST", f"/api/experimental/session/{mission.coordinator}/wait")

        if crash != "none":
            held = proxy.hold(SUMMARY, delivered=crash == "before the send is recorded")
        may_report.set()
        if crash != "none":
            await held.wait()
            assert (await mission.snapshot()).task("lex").report.notification_status == "pending"
            await daemon.restart()

        await mission.wait(lambda m: m.reports and m.reports[0].notification_status == "admitted")
        may_continue.set()
        may_finish.set()
        assert (await mission.wait()).status == "completed"

    assert sum(SUMMARY in text for text in await get_inputs(opencode_server, mission.coordinator)) == 1
    assert sum(SUMMARY in text for text in scripted_model.requests_of(mission.coordinator)[-1].inputs) == 1


async def test_a_mission_finishes_after_a_crash_with_nothing_doubled(
    opencode_server, scripted_model, tmp_path, project
):
    active, restarted = trio.Event(), trio.Event()

    async def call_until_answered(turn, tool, **arguments):
        """Retry the call while the daemon is unavailable, as a model would."""
        while (await turn.call(tool, **arguments)).error:
            await restarted.wait()
            await trio.sleep(0.1)

    async def script(turn):
        if turn.parent_id:
            active.set()
            await restarted.wait()
            return "The grammar is written."
        if turn.session_id != mission.coordinator:
            return await call_until_answered(turn, "mission_report", outcome="completed", summary=SUMMARY)
        grammar = await delegate_task(turn, "grammar")
        await turn.subagent(grammar["assignmentPrompt"], background=True)
        await active.wait()
        lexer = {"taskKey": "lex", "title": "Lexer", "brief": "Port the lexer", "role": "specialist"}
        await call_until_answered(turn, "mission_delegate", executionMode=INDEPENDENT, **lexer)
        while not (SUMMARY in turn.request.text and "The grammar is written." in turn.request.text):
            await turn.say("Waiting.")
            await turn.listen()
        await send_report(turn, taskKey="grammar", summary="Read from the child.")
        return await send_report(turn, summary="All done.", final=True)

    scripted_model.script = script
    async with (
        StallingProxy(opencode_server).serving() as proxy,
        Daemon(tmp_path / "data", proxy) as daemon,
        daemon.client() as client,
    ):
        mission = await (await client.open_workspace(project)).create_mission("Port the parser")
        # The worst case: OpenCode has the assignment, and the daemon has no acknowledgement.
        held = proxy.hold("Port the lexer", delivered=True)
        await mission.play()
        await held.wait()
        assert (await mission.snapshot()).task("lex").status == "dispatching"
        await daemon.restart()
        restarted.set()
        finished = await mission.wait()

    assert (finished.status, finished.summary) == ("completed", "All done.")
    assert [(task.key, task.status) for task in finished.tasks] == [
        ("grammar", "completed"),
        ("lex", "completed"),
    ]
    assert len(await opencode_server.api("GET", "/api/session?limit=100")) == 3
    specialist = finished.task("lex").actor_session_id
    assert sum("Port the lexer" in text for text in await get_inputs(opencode_server, specialist)) == 1
    announcements = scripted_model.requests_of(mission.coordinator)[-1].inputs
    assert len(announcements) == len(set(announcements))
    assert sum(SUMMARY in text for text in announcements) == 1


async def test_a_private_server_ends_with_the_daemon_and_the_work_resumes(scripted_model, tmp_path, project):
    async def script(turn):
        if len(turn.request.inputs) < 3:
            await turn.hang()
        await send_report(turn, summary="All done.", final=True)

    scripted_model.script = script
    isolated = IsolatedOpenCode(tmp_path / "home", scripted_model.port).environment
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "opencode").symlink_to(await fetch_executable())
    UserHome(tmp_path / "home", isolated).configure_service(disabled=True)
    own_runtime = {"MISSIOND_OPENCODE": "", "SHELL": "", "PATH": f"{tmp_path / 'bin'}:{isolated['PATH']}"}
    async with (
        Daemon(tmp_path / "data", environment=isolated | own_runtime) as daemon,
        daemon.client() as client,
    ):
        mission = await (await client.open_workspace(project)).create_mission("Port the parser")
        await mission.play()
        await scripted_model.wait_for_open(1)
        async with mission.signals() as signals:
            while not any(session.active for session in (await mission.activity()).sessions):
                await anext(signals)
        await mission.edit(notes="Once this is stored, so is what the daemon saw before it.")
        assert await daemon.terminate() == 0
        await scripted_model.wait_for_open(0)

        await daemon.start()
        await scripted_model.wait_for_open(1)
        daemon.kill()
        await scripted_model.wait_for_open(0)

        await daemon.start()
        assert (await mission.wait()).summary == "All done."
        assert await daemon.terminate() == 0
