"""The mission page in Chromium, on the real server. The simulator provides hard-to-reach states."""

from playwright.sync_api import expect

from missiond.common.settings import HaltTimeouts, Settings, StallThresholds
from missiond_protocol.api.missions import EditMission
from missiond_protocol.conversation import FormField, FormOption
from tests.dashboard import sample_missions
from tests.dashboard.harness import drop_next_reply, get_button, open_harness, open_page
from tests.dashboard.hostile import HOSTILE, assert_inert
from tests.support.missions import INDEPENDENT


def test_an_incomplete_stop_warns_and_names_the_session(page, portal, tmp_path):
    with open_harness(portal, tmp_path, halt=HaltTimeouts(passes_s=0.5)) as harness:
        mission = harness.open_project().start()
        mission.launch(title="Stubborn").ignores_interrupts = True
        open_page(page, harness.create_link(mission.path))
        get_button(page, "Stop").click()
        get_button(page, "Stop permanently").click()
        expect(page.locator("#receipt")).to_contain_text("some subagents may not have stopped")
        expect(page.locator("#receipt").get_by_role("link", name="Stubborn")).to_be_visible()
        expect(page.locator("#mission-state")).to_have_text("Stopped, halt unconfirmed")


def test_an_unconfirmed_play_is_retried_under_its_own_request_id(page, show, project, harness):
    mission = project.create()
    fault = harness.run_on_daemon(harness.runtime.faults.fail, "send")
    show(mission.path)
    get_button(page, "Play").click()
    expect(page.locator("#receipt")).to_contain_text("not yet confirmed")
    first = mission.read().control.request_id
    harness.run_on_daemon(fault.heal)
    show(mission.path)
    get_button(page, "Retry").click()
    expect(page.locator("#mission-state")).to_have_text("In progress")
    assert mission.read().control.request_id == first


def test_a_pause_whose_reply_was_lost_does_not_drop_the_next_one(page, show, project):
    mission = project.start()
    show(mission.path)
    drop_next_reply(page, "**/control")
    get_button(page, "Pause").click()
    expect(page.get_by_text("No answer came")).to_be_visible()
    expect(page.locator("#mission-state")).to_have_text("Paused")
    mission.control("start")
    get_button(page, "Pause").click()
    expect(page.locator("#mission-state")).to_have_text("Paused")


def test_a_change_keeps_focus_scroll_open_sections_and_half_typed_text(page, show, project, harness):
    mission = project.start()
    for number in range(20):
        mission.declare(f"task-{number}")
    harness.run_on_daemon(mission.launch().ask, "Which colour?")
    show(mission.path)
    page.get_by_text("Technical details").click()
    rows = page.locator("#tasks ul")
    rows.evaluate("list => list.scrollTop = 150")
    answer = page.get_by_label("Your answer")
    answer.press_sequentially("gren")
    answer.press("ArrowLeft")

    mission.report("task-0")
    harness.run_on_daemon(mission.coordinator.ask_permission)
    expect(page.locator("#task-task-0")).to_contain_text("Done")
    expect(page.locator(".ask")).to_have_count(2)
    page.keyboard.type("e")
    expect(answer).to_have_value("green")
    expect(page.locator("#technical")).to_have_attribute("open", "")
    assert rows.evaluate("list => list.scrollTop") == 150


def test_every_kind_of_field_is_answered_in_place(page, show, project, harness):
    mission = project.start()
    sizes = [FormOption(value=size, label=size.upper()) for size in "sml"]
    fields = [
        FormField(key="size", title="Size", options=sizes, custom=True),
        FormField(key="also.these", title="Also", type="multiselect", options=sizes),
        FormField(key="count", title="Count", type="integer"),
        FormField(key="rush", title="Rush", type="boolean"),
    ]
    form = harness.run_on_daemon(mission.coordinator.open_form, fields)
    show(mission.path)
    get_button(page, "Answer").click()
    expect(page.get_by_text("Choose or write an answer.")).to_be_visible()
    page.get_by_label("Or your own answer").fill("XL")
    page.get_by_role("radio", name="M").check()
    for size in "SL":
        page.get_by_role("checkbox", name=size, exact=True).check()
    page.get_by_role("spinbutton").fill("3")
    page.get_by_role("radio", name="No").check()
    get_button(page, "Answer").click()
    expect(page.locator("#needs-you")).to_have_count(0)
    assert form.answer == {"size": "m", "also.these": ["s", "l"], "count": 3, "rush": False}


def test_enter_in_the_reason_rejects_and_never_grants(page, show, project, harness):
    mission = project.start()
    request = harness.run_on_daemon(mission.coordinator.ask_permission)
    show(mission.path)
    page.get_by_label("Reason, if you reject").fill("Not on this machine")
    page.keyboard.press("Enter")
    expect(page.locator("#needs-you")).to_have_count(0)
    assert request.decision == "reject"


def test_a_double_click_grants_one_request_and_not_the_next(page, show, project, harness):
    mission = project.start()
    requests = [harness.run_on_daemon(mission.launch().ask_permission) for _ in range(2)]
    show(mission.path)
    get_button(page, "Allow once").first.click()
    expect(page.locator(".ask")).to_have_count(1)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(get_button(page, "Allow once")).to_be_focused()
    get_button(page, "Reject").click()
    expect(page.locator(".ask")).to_have_count(0)
    assert sorted(request.decision for request in requests) == ["once", "reject"]


def test_markup_in_every_field_that_a_model_writes_stays_inert(page, show, project, harness):
    mission = project.start(HOSTILE, notes=HOSTILE, title=HOSTILE[:60])
    worker = mission.launch(mission.declare("one", HOSTILE, brief=HOSTILE), HOSTILE)
    mission.report(
        "one", HOSTILE, evidence=[HOSTILE], next=[HOSTILE], artifact={HOSTILE: HOSTILE}, leaveRunning=True
    )
    mission.declare("two", executionMode=INDEPENDENT | {"explanation": HOSTILE})
    revision = mission.read().revision
    mission.call("revise", expectedRevision=revision, requestID="r", reason=HOSTILE, notes=HOSTILE + "!")
    item = [{"text": HOSTILE, "taskKeys": ["one"]}]
    mission.call("briefing", requestID="auto", summary=HOSTILE, achieved=item, obstacles=item)
    harness.run_on_daemon(worker.ask_permission, HOSTILE, [HOSTILE])
    harness.run_on_daemon(mission.coordinator.retry_provider, HOSTILE)

    show(f"{mission.path}?task=one")
    assert_inert(page, "h1", "#sidebar", "#needs-you", "#text-briefing", "#plan", "#family", "#reports")
    assert_inert(
        page, f"#failure-{mission.coordinator.id}", "#artifact-of-task", "#brief-of-task", "#plan-changes"
    )
    expect(page.locator("dialog [name=objective]")).to_have_value(HOSTILE)
    for reader in "task=two", f"session={worker.id}", f"change={mission.read().history[0].revision}":
        show(f"{mission.path}?{reader}")
        assert_inert(page, ".reader")
    show(sample_missions.create_comparison(project, HOSTILE, HOSTILE[:64]).path)
    assert_inert(page, ".comparison")


def test_a_comparison_shows_the_verdict_the_models_and_the_scores(page, show, project):
    mission = sample_missions.create_comparison(project)
    mission.control("stop")
    show(mission.path)
    expect(page.locator(".verdict")).to_contain_text("simulated/large did better")
    expect(page.get_by_role("columnheader")).to_have_text(["Criterion", "simulated/small", "simulated/large"])
    expect(page.get_by_role("cell")).to_have_text(["8", "6.5", "6", "9"])


def test_an_idle_coordinator_and_an_idle_specialist_offer_recovery(page, show, project, harness):
    harness.run_on_daemon(harness.daemon.kernel.update_settings, Settings(stalls=StallThresholds(idle_s=0.2)))
    mission = project.start()
    show(mission.path)
    expect(get_button(page, "Recover")).to_have_count(0)
    harness.run_on_daemon(mission.coordinator.end_turn)
    get_button(page, "Recover").click()
    expect(page.locator("#family")).to_contain_text("1 active")

    mission.declare("far", executionMode=INDEPENDENT)
    specialist = harness.runtime[mission.read().task("far").actor_session_id]
    harness.run_on_daemon(specialist.end_turn)
    get_button(page, "Ask for its report").click()
    expect(page.locator("#task-far")).to_contain_text("Active")

    harness.run_on_daemon(specialist.end_turn)
    expect(get_button(page, "Ask for its report")).to_be_visible()
    harness.run_on_daemon(harness.runtime.go_away)
    expect(page.locator("#family")).to_contain_text("unknown")
    expect(get_button(page, "Ask for its report")).to_have_count(0)
    expect(page.locator("[id^=project-error]")).to_be_visible()


def test_a_requested_update_is_sent_then_answered_and_a_briefing_shows_its_age(page, show, project):
    mission = project.start()
    mission.declare("lex")
    show(mission.path)
    with page.expect_response("**/updates") as asked:
        get_button(page, "Request an update").click()
    request_id = asked.value.json()["update"]["requestId"]
    expect(page.locator("#update-state")).to_contain_text("not answered yet")
    show(mission.path)
    get_button(page, "Request an update").click()
    expect(page.get_by_role("dialog")).to_contain_text("has not answered your earlier request")
    get_button(page, "Cancel").click()

    mission.call("briefing", requestID="auto", summary="Unasked.")
    expect(page.locator("#text-briefing")).to_have_text("Unasked.")
    expect(page.locator("#update-state")).to_contain_text("not answered yet")
    mission.call("briefing", requestID=request_id, basedOnRevision=mission.read().revision, summary="Asked.")
    expect(page.locator("#update-state")).to_contain_text(": answered")
    mission.report("lex")
    expect(page.locator("#briefing-age")).to_contain_text("1 task result came in after")


def test_writing_to_the_coordinator_keeps_its_draft_until_it_is_sent(page, show, project, harness):
    mission = project.start()
    show(mission.path)
    conversation = page.get_by_role("link", name="Open conversation")
    composer = page.get_by_label("Write to the coordinator")
    conversation.click()
    composer.fill("Leave the docs alone")
    page.keyboard.press("Escape")
    expect(conversation).to_be_focused()
    conversation.click()
    expect(composer).to_have_value("Leave the docs alone")
    drop_next_reply(page, "**/messages")
    composer.press("Control+Enter")
    expect(page.locator(".composer .error")).to_contain_text("No answer came")
    composer.press("Control+Enter")
    expect(composer).to_have_value("")
    harness.run_on_daemon(mission.coordinator.end_turn)
    expect(page.locator(".message.person .prose")).to_have_text(["Leave the docs alone"])


def test_an_edit_survives_a_busy_mission_but_not_a_change_to_the_same_field(page, show, project, harness):
    mission = project.start(notes="Old notes")
    show(mission.path)
    get_button(page, "Edit").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Objective").fill("Mine")
    dialog.get_by_label("Dollars").fill("2.5")
    revision = mission.read().revision
    harness.perform(
        EditMission(
            **mission.address, request_id="e", expected_revision=revision, objective="Theirs", notes="New"
        )
    )
    expect(page.locator("#text-objective")).to_have_text("Theirs")
    get_button(dialog, "Save").click()
    expect(dialog).to_contain_text("changed elsewhere")
    get_button(dialog, "Save").click()
    expect(page.locator("#text-objective")).to_have_text("Mine")
    edited = mission.read()
    assert (edited.notes, edited.budget.cost) == ("New", 2.5)


def test_the_cleanup_option_locks_and_a_pending_cleanup_can_be_retried(page, show, project, harness):
    mission = project.start()
    mission.declare("far", executionMode=INDEPENDENT)
    specialist = mission.read().task("far").actor_session_id
    show(mission.path)
    get_button(page, "Delete").click()
    option = page.get_by_label("Also remove")
    option.check()
    page.route("**/api/**/missions/*", lambda route: route.abort(), times=1)
    get_button(page, "Delete permanently").click()
    expect(option).to_be_disabled()

    fault = harness.run_on_daemon(harness.runtime.faults.fail, "delete_session")
    get_button(page, "Delete permanently").click()
    expect(get_button(page, "Retry cleanup")).to_be_visible()
    harness.run_on_daemon(fault.heal)
    get_button(page, "Retry cleanup").click()
    expect(page.locator("#cleanups")).to_contain_text("1 removed")
    expect(get_button(page, "Retry cleanup")).to_have_count(0)
    assert specialist not in harness.runtime


def test_long_text_is_paged_and_copied_whole(page, show, project):
    summary = "\n\n".join(f"Paragraph {number} 🙂 " + "word " * 200 for number in range(10))
    mission = project.start()
    mission.finish(summary)
    show(mission.path)
    result = page.locator("#text-result")
    expect(result).not_to_contain_text("Paragraph 9")
    result.get_by_role("link", name="Next page").click()
    expect(result).to_contain_text("Paragraph 9")
    page.context.grant_permissions(["clipboard-read"])
    get_button(result, "Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == mission.read().summary


def test_the_largest_mission_is_all_there_and_fits_a_phone(page, show, project):
    mission, _ = sample_missions.create_large(project)
    page.set_viewport_size({"width": 360, "height": 740})
    show(mission.path)
    for rows, count in (".node", 96), ("#tasks li", 96), ("#family li", 300):
        expect(page.locator(rows)).to_have_count(count)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="Only active").click()
    expect(page.locator("#family li")).to_have_count(61)
