from missiond_protocol.api.people import RequestUpdate
from tests.support.missions import expect_error


async def brief(coordinator_client, request_id="auto", summary="On track.", **more):
    return await coordinator_client.call("briefing", requestID=request_id, summary=summary, **more)


async def test_an_automatic_briefing_is_named_after_the_revision_it_assessed(
    mission_runtime, coordinator_client
):
    revision = (await coordinator_client.delegate("lexer"))["revision"]
    sent = len(mission_runtime.calls_to("send"))
    assert (await brief(coordinator_client, ongoing=[{"text": "Lexing", "taskKeys": ["lexer"]}]))[
        "revision"
    ] == revision + 1
    seen = await coordinator_client.mission.snapshot()
    assert (seen.briefing.request_id, seen.briefing_responses) == (f"auto:{revision}", [])
    assert len(mission_runtime.calls_to("send")) == sent


async def test_a_second_automatic_briefing_on_the_same_state_is_a_replay_or_a_conflict(coordinator_client):
    await brief(coordinator_client)
    assert (await brief(coordinator_client))["disposition"] == "existing"
    async with coordinator_client.expect_rejection("request-conflict"):
        await brief(coordinator_client, summary="Something else.")


async def test_a_briefing_needs_the_current_revision_and_live_tasks(coordinator_client):
    await coordinator_client.delegate("retired")
    await coordinator_client.retire("retired")
    async with coordinator_client.expect_rejection("revision-conflict"):
        await brief(coordinator_client, "asked", basedOnRevision=1)
    async with coordinator_client.expect_rejection("invalid-input"):
        await brief(coordinator_client, "asked")
    async with coordinator_client.expect_rejection("invalid-report-contract"):
        await brief(coordinator_client, achieved=[{"text": "RuntimeNotFoundError", "taskKeys": ["retired"]}])


async def test_a_briefing_ages_with_results_and_plan_changes(coordinator_client):
    await coordinator_client.delegate("lexer")
    await brief(coordinator_client)
    await coordinator_client.report_subagent_task("lexer")
    age = (await coordinator_client.mission.snapshot()).briefing_age
    assert (age.newer_results, age.plan_changed) == (1, False)
    await coordinator_client.delegate("parser")
    assert (await coordinator_client.mission.snapshot()).briefing_age.plan_changed


async def test_only_the_last_sixteen_requested_briefings_are_remembered(coordinator_client):
    for number in range(17):
        await brief(coordinator_client, f"asked-{number}", basedOnRevision=3 + number)
    responses = (await coordinator_client.mission.snapshot()).briefing_responses
    assert [response.request_id for response in responses] == [f"asked-{number}" for number in range(1, 17)]


async def test_only_a_briefing_under_its_id_answers_an_update_request(
    mission_kernel, mission_runtime, coordinator_client
):
    request = await coordinator_client.mission.request_update(language="fr")
    (asked,) = mission_runtime[coordinator_client.id].inbox
    assert request.request_id in asked.text
    await brief(coordinator_client)
    await mission_kernel.restart()
    assert (await coordinator_client.mission.activity()).update.state == "sent"
    with expect_error("update-pending"):
        await coordinator_client.mission.request_update()

    await brief(coordinator_client, request.request_id, basedOnRevision=4)
    await brief(coordinator_client, summary="Later.")
    assert (await coordinator_client.mission.activity()).update.state == "answered"


async def test_a_doubtful_update_request_is_never_sent_again(
    mission_kernel, mission_runtime, mission_workspace, coordinator_client
):
    request = RequestUpdate(
        workspace_id=mission_workspace.id, mission_id=coordinator_client.mission.id, request_id="once"
    )
    lost = mission_runtime.faults.lose_reply("send")
    with expect_error("runtime-unavailable"):
        await mission_kernel.perform(request)
    assert (await mission_kernel.perform(request)).update.state == "doubtful"
    assert lost.hits == 1
    lost.heal()
    assert (await coordinator_client.mission.request_update(confirm=True)).state == "sent"


async def test_an_update_request_replays_after_a_pause(mission_kernel, mission_workspace, coordinator_client):
    request = RequestUpdate(
        workspace_id=mission_workspace.id, mission_id=coordinator_client.mission.id, request_id="once"
    )
    sent = await mission_kernel.perform(request)
    await coordinator_client.mission.pause()
    assert await mission_kernel.perform(request) == sent
