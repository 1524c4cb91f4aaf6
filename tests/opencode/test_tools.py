"""The mission tools, called by a model on the real OpenCode."""

import json
from itertools import count

import pytest
import trio

import missiond
from missiond.runtime.interface import LocationOwnedError, RuntimeCallError
from missiond.runtime.opencode import OpenCode
from tests.opencode.stubs import StubToolHost, start_root

OUTPUT_CAP_BYTES = 51_200


@pytest.fixture
def call_tool(scripted_model):
    """Return a function that offers the tools, starts a session, and returns the result of its first tool call."""
    numbers = count()

    async def call_tool(runtime, directory, **arguments):
        session_id = f"ses_{next(numbers)}"

        async def script(turn):
            await turn.call("mission_inspect", **arguments)

        scripted_model.script = script
        await runtime.offer_tools(directory)
        await start_root(runtime, directory, session_id)
        request = await scripted_model.wait_for_request(
            lambda r: r.session_id == session_id and r.tool_results
        )
        (result,) = request.tool_results.values()
        return result

    return call_tool


async def test_the_first_turn_in_a_cold_location_has_the_tools(runtime, call_tool, tmp_path):
    result = await call_tool(runtime, str(tmp_path), note="é")
    assert result.json() == {
        "host": "host",
        "session": "ses_0",
        "location": str(tmp_path),
        "arguments": {"note": "é"},
    }


async def test_a_model_cannot_name_another_caller(runtime, call_tool, location):
    result = await call_tool(runtime, location, _meta={"ai.opencode/sessionID": "ses_other"})
    assert (result.json()["session"], result.json()["location"]) == ("ses_0", location)


async def test_a_mission_error_reaches_the_model_and_a_crash_only_the_log(
    runtime, call_tool, location, caplog
):
    rejected = await call_tool(runtime, location, action="refuse")
    assert json.loads(rejected.error) == {"code": "stale-revision", "error": "The revision is 7."}
    crashed = await call_tool(runtime, location, action="crash")
    assert json.loads(crashed.error)["code"] == "internal"
    assert "a secret" not in crashed
    assert "a secret" in caplog.text


async def test_the_output_cap_is_where_the_engine_expects_it(runtime, call_tool, location):
    assert len(await call_tool(runtime, location, action="fill", bytes=OUTPUT_CAP_BYTES)) == OUTPUT_CAP_BYTES
    too_long = await call_tool(runtime, location, action="fill", bytes=OUTPUT_CAP_BYTES + 1)
    assert too_long.startswith("[showing 0 lines")


async def test_an_interrupt_cancels_the_call(runtime, host, scripted_model, location):
    scripted_model.script = lambda turn: turn.call("mission_inspect", action="hang")
    await runtime.offer_tools(location)
    await start_root(runtime, location)
    await host.hanging.wait()
    assert await runtime.interrupt("ses_root")
    await host.cancelled.wait()


async def test_tools_return_after_the_location_was_evicted(runtime, opencode_server, call_tool, location):
    await runtime.offer_tools(location)
    await opencode_server.api("DELETE", "/api/debug/location", directory=location)
    assert await opencode_server.api("GET", "/api/mcp", directory=location) == []
    assert (await call_tool(runtime, location)).error is None


async def test_a_live_kernel_keeps_its_location_and_a_dead_one_loses_it(opencode_server, call_tool, location):
    first, second = (OpenCode(opencode_server.url, opencode_server.password) for _ in range(2))
    async with second.attach(StubToolHost("second")):
        async with first.attach(StubToolHost("first")):
            await first.offer_tools(location)
            with pytest.raises(LocationOwnedError, match="Another missiond serves"):
                await second.offer_tools(location)
            assert (await call_tool(first, location)).json()["host"] == "first"
        assert (await call_tool(second, location)).json()["host"] == "second"


async def test_a_kernel_with_a_lease_takes_over_from_a_live_one(
    runtime, opencode_server, call_tool, location
):
    await runtime.offer_tools(location)
    new_owner = OpenCode(opencode_server.url, opencode_server.password)
    async with new_owner.attach(StubToolHost("heir")):
        await new_owner.offer_tools(location, take_over=True)
        assert (await call_tool(new_owner, location)).json()["host"] == "heir"


async def test_the_users_own_server_of_that_name_is_not_replaced(runtime, tmp_path):
    server = {"type": "local", "command": ["true"], "disabled": True}
    (tmp_path / "opencode.json").write_text(json.dumps({"mcp": {"servers": {"mission": server}}}))
    with pytest.raises(LocationOwnedError, match=f"Rename it in {tmp_path}/opencode.json"):
        await runtime.offer_tools(str(tmp_path))


async def test_an_endpoint_that_opencode_cannot_reach_is_named(opencode_server, location):
    with trio.socket.socket() as closed:
        await closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        runtime = OpenCode(opencode_server.url, opencode_server.password, mcp_url=url)
        async with runtime.attach(StubToolHost()):
            with pytest.raises(RuntimeCallError, match=f"must be able to reach {url}/mcp/"):
                await runtime.offer_tools(location)


async def test_hiding_tools_keeps_the_sessions_own_rules(runtime, opencode_server, location):
    rule = {"action": "shell", "resource": "rm *", "effect": "deny"}
    body = {"id": "ses_root", "location": {"directory": location}, "permissions": [rule]}
    await opencode_server.api("POST", "/api/session", body)
    await runtime.hide_tools("ses_root", ["inspect"])
    assert len((await opencode_server.api("GET", "/api/session/ses_root"))["permissions"]) == 2
    await runtime.hide_tools("ses_root", [])
    assert (await opencode_server.api("GET", "/api/session/ses_root"))["permissions"] == [rule]


async def test_malformed_arguments_pass_opencodes_validation_and_reach_the_kernel(
    opencode_server, scripted_model, tmp_path, location
):
    task = {"title": "Task", "brief": "Do it.", "role": "specialist"}

    async def script(turn):
        await turn.call(
            "mission_delegate", taskKey="nulls", **task, blockedBy=None, execution={"agent": None}
        )
        await turn.call("mission_delegate", taskKey="quoted", **task, blockedBy='["nulls"]')
        await turn.call("mission_delegate", taskKey="misspelt", **task, blocked_by=["nulls"])

    scripted_model.script = script
    runtime = OpenCode(opencode_server.url, opencode_server.password)
    async with missiond.open_kernel(tmp_path, runtime=runtime) as kernel:
        mission = await (await kernel.open_workspace(location)).create_mission("Declare three tasks.")
        await mission.play()
        request = await scripted_model.wait_for_request(lambda request: len(request.tool_results) == 3)
        tasks = (await mission.snapshot()).tasks

    assert {task.key: task.blocked_by for task in tasks} == {"nulls": [], "quoted": ["nulls"]}
    assert "`blocked_by` is not a known field" in list(request.tool_results.values())[-1].error
