"""Who may call which tool, and what `inspect` and `prepare` do for them."""

import json

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.support.missions import expect_error


async def test_only_a_root_of_this_project_may_call(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client, tmp_path_factory
):
    elsewhere = await mission_kernel.open_workspace(tmp_path_factory.mktemp("other"))
    neighbour = mission_runtime.add_session(elsewhere.directory)
    for session_id, code in [
        ("ses_nobody", "session-not-found"),
        (mission_runtime[coordinator_client.id].launch().id, "child-session"),
        (mission_runtime.add_session(tmp_path_factory.mktemp("unopened")).id, "foreign-session"),
        (neighbour.id, "mission-not-found"),
        (mission_runtime.add_session(mission_workspace.directory).id, "mission-not-found"),
    ]:
        async with coordinator_client.expect_rejection(code):
            await mission_kernel.call_tool(
                session_id, "inspect", {"missionID": coordinator_client.mission.id}
            )
    with expect_error("foreign-session"):
        await mission_kernel.kernel.call_tool(
            neighbour.id, "inspect", {}, location=mission_workspace.directory
        )


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("delegate", {"taskKey": "more", "title": "More", "brief": "More.", "role": "specialist"}),
        ("revise", {"expectedRevision": 1, "requestID": "r", "reason": "Why not.", "notes": ""}),
        ("briefing", {"requestID": "auto", "summary": "Fine."}),
        ("interrupt", {"taskKey": "docs"}),
        ("prepare", {"requestID": "r", "objective": "More"}),
    ],
)
async def test_a_specialist_cannot_plan(mission_kernel, coordinator_client, tool, arguments):
    specialist = await coordinator_client.dispatch("docs")
    async with coordinator_client.expect_rejection("coordinator-only"):
        await mission_kernel.call_tool(specialist, tool, arguments)


async def test_a_caller_that_has_moved_can_read_and_not_write(mission_runtime, coordinator_client, tmp_path):
    mission_runtime[coordinator_client.id].move(str(tmp_path))
    async with coordinator_client.expect_rejection("foreign-session"):
        await coordinator_client.delegate("lexer")
    assert (await coordinator_client.call("inspect"))["mission"]["id"] == coordinator_client.mission.id


async def test_inspect_gives_the_map_the_catalog_and_one_task(mission_runtime, coordinator_client):
    prompt = (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    whole = await coordinator_client.call("inspect", catalog=True)
    assert (whole["actor"]["kind"], whole["playbook"]["id"], whole["mission"]["frontier"]) == (
        "coordinator",
        "custom",
        ["lexer"],
    )
    assert [model["id"] for model in whole["catalog"]["models"]] == ["small", "large", "free"]

    worker = mission_runtime[coordinator_client.id].launch(prompt)
    mission_runtime[coordinator_client.id].launch("Lexer", title="Lexer")
    await trio.testing.wait_all_tasks_blocked()
    one = await coordinator_client.call("inspect", taskKey="lexer")
    assert (one["assignmentPrompt"], one["contract"]["generation"]) == (prompt, 1)
    assert one["conversations"] == {"sessions": [{"sessionID": worker.id, "active": True}], "complete": True}


async def test_in_a_reused_conversation_the_latest_header_names_the_task(
    mission_kernel, mission_runtime, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    worker = coordinator.launch((await coordinator_client.delegate("lexer"))["assignmentPrompt"])
    worker.finish()
    reuse = {"kind": "native", "reuseFromTaskKey": "lexer"}
    coordinator.launch(
        (await coordinator_client.delegate("polish", executionMode=reuse))["assignmentPrompt"], child=worker
    )
    await mission_kernel.restart()
    await trio.testing.wait_all_tasks_blocked()
    assert list((await coordinator_client.mission.activity()).tasks) == ["polish"]


async def test_a_conversation_starts_its_own_mission(mission_kernel, mission_runtime, mission_workspace):
    root = mission_runtime.add_session(mission_workspace.directory)

    async def inspect(**arguments):
        return await mission_kernel.call_tool(root.id, "inspect", arguments)

    assert (await inspect())["mission"] is None
    first = (await inspect(start={"objective": "Port the parser"}))["mission"]
    assert (first["runState"], first["coordinatorSessionId"]) == ("running", root.id)
    assert (await inspect(start={"objective": "Port the parser"}))["mission"]["id"] == first["id"]
    with expect_error("request-conflict"):
        await inspect(start={"objective": "Port the linker"})

    await (await mission_workspace.mission(first["id"])).stop()
    await trio.sleep(600)
    with expect_error("already-member"):
        await inspect(start={"objective": "Port the parser"})
    root.say("Try again.")
    second = (await inspect(start={"objective": "Port the parser"}))["mission"]
    assert [each["id"] for each in (await inspect(list=True))["missions"]] == [second["id"], first["id"]]


async def test_an_actor_cannot_start_a_second_mission(coordinator_client):
    async with coordinator_client.expect_rejection("already-member"):
        await coordinator_client.call("inspect", start={"objective": "More"})
    async with coordinator_client.expect_rejection("invalid-input"):
        await coordinator_client.call("inspect", list=True, catalog=True)


async def test_a_prepared_mission_waits_for_a_person_and_can_only_be_read_by_its_author(
    mission_runtime, mission_workspace, coordinator_client
):
    prepared = await coordinator_client.call("prepare", requestID="next", objective="Port the linker")
    assert await coordinator_client.call("prepare", requestID="next", objective="Port the linker") == prepared
    mission = await mission_workspace.mission(prepared["missionID"])
    assert (prepared["runState"], mission_runtime[mission.coordinator].received) == ("prepared", [])
    assert (await coordinator_client.call("inspect", missionID=mission.id))["mission"]["preparedBy"][
        "missionId"
    ] == coordinator_client.mission.id
    relations = {
        each["id"]: each["relation"]
        for each in (await coordinator_client.call("inspect", list=True))["missions"]
    }
    assert relations == {mission.id: "prepared", coordinator_client.mission.id: "member"}

    with expect_error("mission-not-found"):
        await coordinator_client.delegate("lexer", missionID=mission.id)
    with expect_error("prepare-conflict"):
        await coordinator_client.call("prepare", requestID="next", objective="Something else")
    await mission.delete()
    with expect_error("mission-deleted"):
        await coordinator_client.call("prepare", requestID="next", objective="Port the linker")


async def test_prepare_says_whether_anything_was_created(
    mission_runtime, mission_workspace, coordinator_client
):
    with expect_error("prepare-refused"):
        await coordinator_client.call("prepare", requestID="next", objective="More", template="absent")
    mission_runtime.faults.fail("read_catalog", times=1)
    with expect_error("prepare-unavailable"):
        await coordinator_client.call("prepare", requestID="next", objective="More")
    assert len((await mission_workspace.snapshot()).missions) == 1

    mission_runtime.faults.lose_reply("create_session", times=1)
    with expect_error("prepare-uncertain"):
        await coordinator_client.call("prepare", requestID="next", objective="More")
    await coordinator_client.call("prepare", requestID="next", objective="More")
    assert (len((await mission_workspace.snapshot()).missions), len(mission_runtime.sessions)) == (2, 2)


async def test_the_pages_of_a_long_result_fit_together_although_the_map_changes(
    mission_runtime, coordinator_client
):
    coordinator = mission_runtime[coordinator_client.id]
    for number in range(4):
        await coordinator_client.delegate(f"task-{number}", brief='"\\😀\n' * 5_000)
    whole = await coordinator_client.call("inspect")
    pages = [await coordinator.call("inspect")]
    await coordinator_client.report_subagent_task("task-0")
    pages += [
        await coordinator.call("inspect", {"page": number}) for number in range(2, pages[0]["pages"] + 1)
    ]
    assert json.loads("".join(page["text"] for page in pages)) == whole
    assert max(len(json.dumps(page, ensure_ascii=False).encode()) for page in pages) < 50_000
    with expect_error("page-not-found"):
        await coordinator.call("inspect", {"page": len(pages) + 1})


async def test_the_calls_of_one_message_may_arrive_in_any_order(mission_runtime, coordinator_client):
    coordinator = mission_runtime[coordinator_client.id]
    mission_runtime.faults.delay("read_catalog", seconds=3)
    terms = {"title": "T", "brief": "B", "role": "specialist"}
    as_written = [
        ("delegate", terms | {"taskKey": "lexer", "execution": {"agent": "worker"}}),
        ("delegate", terms | {"taskKey": "parser", "blockedBy": ["lexer"]}),
        ("report", {"taskKey": "lexer", "outcome": "completed", "summary": "Done."}),
    ]
    async with trio.open_nursery() as nursery:
        for tool, arguments in reversed(as_written):
            nursery.start_soon(coordinator.call, tool, arguments)
            await trio.sleep(0.01)
    assert await coordinator_client.get_statuses() == {"lexer": "completed", "parser": "ready"}
    async with coordinator_client.expect_rejection("invalid-blocker"):
        await coordinator.call("delegate", terms | {"taskKey": "docs", "blockedBy": ["nowhere"]})


async def test_the_map_shows_which_ready_tasks_have_been_launched(mission_runtime, coordinator_client):
    prompt = (await coordinator_client.delegate("lexer"))["assignmentPrompt"]
    await coordinator_client.delegate("parser")
    worker = mission_runtime[coordinator_client.id].launch(prompt)
    await wait_all_tasks_blocked()

    assert (await coordinator_client.call("inspect"))["launched"] == {
        "lexer": [{"sessionID": worker.id, "active": True}]
    }
    worker.finish()
    await coordinator_client.report_subagent_task("lexer")
    assert "launched" not in await coordinator_client.call("inspect")
