"""The home page, the list, the creation form and schedules, in Chromium."""

from msgspec.structs import asdict, replace
from playwright.sync_api import expect

from missiond_protocol.api.schedules import Clock, CreateSchedule, ListSchedules, ScheduleSpec, Triggers
from missiond_protocol.spec import Budget
from tests.dashboard.harness import drop_next_reply, get_button


def test_home_says_what_runs_what_it_cost_and_what_needs_a_person(page, show, project, harness):
    show("/")
    project.start("Runs")
    project.start("Fails").finish(outcome="failed")
    asking = project.start("Asks")
    harness.run_on_daemon(asking.coordinator.spend, 1.25)
    harness.run_on_daemon(asking.coordinator.ask)
    expect(page.locator("#totals dd")).to_have_text(["1", "2", "$1.25"])
    expect(page).to_have_title("(1) Projects · Mission Control")
    page.locator(".listing summary").click()
    expect(page.locator(".signals .state")).to_have_text(["1 waiting", "1 failed", "1 running"])
    show("/")
    expect(page.locator(".signals")).to_be_visible()


def test_the_list_works_by_keyboard_filters_and_remembers_its_selection(page, show, project):
    first = project.create("Needle")
    show(project.path)
    expect(page.locator("#nothing-selected")).to_be_visible()
    box = page.get_by_label("Filter by title")
    expect(box).to_be_hidden()
    page.set_viewport_size({"width": 1200, "height": 500})
    for number in range(8):
        project.create(f"Hay {number}")
    entries = page.locator(".entries a:visible")
    expect(entries).to_have_count(9)
    entries.first.press("End")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Needle")
    box.fill("needl")
    project.create("Needles too")
    expect(entries).to_have_text(["Needles too", "Needle"])

    show(project.path)
    expect(page).to_have_url(page.url.split("/projects")[0] + first.path)


def test_a_reply_for_a_view_that_was_left_is_ignored(page, show, project):
    slow, _ = project.create("Slow"), project.create("Quick")
    show(project.path)
    held = []
    page.route(f"**{slow.path}", lambda route: held.append(route))
    with page.expect_request(f"**{slow.path}"):
        page.get_by_role("link", name="Slow").click()
    with page.expect_event("requestfailed", lambda request: request.url.endswith(slow.path)):
        page.get_by_role("link", name="Quick").click()
    expect(page.locator("h1")).to_have_text("Quick")


def test_a_hidden_tab_loads_nothing_and_catches_up_on_return(page, show, project):
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with page.expect_websocket() as opened:
        show("/")
    page.evaluate(set_hidden, True)
    loads = []
    page.on("request", lambda request: loads.append(request.url))
    with opened.value.expect_event("framereceived"):
        project.create("Meanwhile")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert not loads
    page.evaluate(set_hidden, False)
    expect(page.get_by_role("link", name="Meanwhile")).to_be_visible()


def test_an_error_appears_by_its_field_and_the_draft_stays(page, show, project):
    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("Port the parser")
    title = page.get_by_label("Title", exact=True)
    title.fill("x" * 61)
    get_button(page, "Create mission").click()
    expect(page.locator("[data-error=title]")).to_contain_text("60")
    expect(title).to_be_focused()
    show(f"{project.path}/new")
    expect(page.get_by_label("Objective")).to_have_value("Port the parser")
    title.fill("Parser")
    get_button(page, "Create mission").click()
    expect(page.locator("h1")).to_have_text("Parser")
    page.get_by_role("link", name="New mission").click()
    expect(page.get_by_label("Objective")).to_have_value("")


def test_changing_the_draft_after_a_lost_reply_creates_no_second_mission(page, show, project):
    show(f"{project.path}/new")
    drop_next_reply(page, "**/api/workspaces/*/missions")
    page.get_by_label("Objective").fill("First wording")
    get_button(page, "Create mission").click()
    expect(page.get_by_role("radio", name="Daily")).to_be_disabled()
    page.get_by_label("Objective").fill("Second wording")
    get_button(page, "Create mission").click()
    expect(page.locator("#toasts")).to_contain_text("Your first attempt succeeded")
    assert [mission.objective for mission in project.list_missions()] == ["First wording"]
    page.get_by_role("link", name="New mission").click()
    expect(page.get_by_label("Objective")).to_have_value("Second wording")


def test_compare_keeps_its_two_models_in_view_and_warns_of_a_partial_judge(page, show, project):
    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("Which is better?")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Playbook").select_option("compare")
    page.get_by_text("Options", exact=True).click()
    get_button(page, "Create mission").click()
    expect(page.locator("#contestants .error")).not_to_be_empty()
    for side, model in ("a", "small"), ("b", "large#high"):
        page.locator(f"#slot-model-{side}").get_by_label("Model").select_option(label=f"simulated/{model}")
    expect(page.locator("#judge-warning")).to_contain_text("may favour its own work")
    expect(page.locator("#requested")).to_contain_text("Model B: simulated/large#high")
    get_button(page, "Create mission").click()
    expect(page.locator("#mission-state")).to_have_text("Prepared")
    assert str(project.list_missions()[0].profiles.roles["model-b"].model) == "simulated/large#high"


def test_a_schedule_from_its_creation_through_a_run_to_its_deletion(page, show, project, harness):
    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("Triage new issues")
    page.get_by_role("radio", name="Daily").check()
    expect(page.get_by_label("Time zone")).to_have_value("Europe/Berlin")
    page.get_by_label("At", exact=True).fill("07:30")
    get_button(page, "Create schedule").click()
    expect(page.locator("#rule")).to_have_text("Daily at 07:30")
    get_button(page, "Play").click()
    expect(page.locator("#next-run")).to_contain_text("07:30")

    get_button(page, "Run now").click()
    expect(page.locator("#family")).to_contain_text("1 active")
    (schedule,) = harness.perform(ListSchedules(workspace_id=project.id)).schedules
    coordinator = harness.runtime[schedule.pending.coordinator_session_id]
    harness.run_on_daemon(coordinator.ask, "Close the stale ones?", ["Yes"])
    expect(page.locator(".entries").get_by_role("img", name="Needs you")).to_be_visible()
    page.get_by_role("radio", name="Yes").check()
    get_button(page, "Answer").click()
    expect(page.locator("#needs-you")).to_have_count(0)
    harness.run_on_daemon(
        coordinator.call, "report", {"final": True, "outcome": "completed", "summary": "Four closed."}
    )
    harness.run_on_daemon(coordinator.end_turn)
    expect(page.locator(".run h2").first).to_have_text("Past run")
    page.locator("#runs").get_by_role("link", name="Completed").click()
    expect(page.locator("#text-result")).to_have_text("Four closed.")

    for name in "Delete", "Delete permanently":
        get_button(page, name).click()
    expect(page.locator(".entries")).to_have_text("None yet.")
    page.get_by_text("Deleted schedules").click()
    page.get_by_role("link", name="Triage new issues").click()
    expect(page.locator("#text-result")).to_have_text("Four closed.")


def test_a_schedule_is_edited_and_keeps_its_other_options(page, show, project, harness):
    spec = ScheduleSpec(
        instructions="Triage",
        title="Inbox",
        nudges=2,
        budget=Budget(tokens=900),
        clock=Clock(time="07:30", zone="UTC"),
    )
    before = harness.perform(CreateSchedule(**asdict(spec), workspace_id=project.id, request_id="a")).schedule
    show(f"{project.path}/schedules/{before.id}")
    page.get_by_role("link", name="Edit").click()
    page.get_by_role("radio", name="On a trigger").check()
    expect(page.get_by_label("At", exact=True)).to_have_count(0)
    page.get_by_label("failed").check()
    page.get_by_label("On a signed HTTP request").check()
    get_button(page, "Save schedule").click()
    expect(page.locator("#rule")).to_have_text("When a mission ends as failed; on a signed request")
    expect(page.locator("#webhook-secret")).to_contain_text("whsec_")
    (after,) = harness.perform(ListSchedules(workspace_id=project.id)).schedules
    assert after.spec == replace(
        before.spec, clock=Clock(zone="UTC"), triggers=Triggers(mission_end=["failed"], http=True)
    )


def test_a_schedule_names_a_zone_that_is_not_the_viewers_and_checks_its_length(page, show, project):
    show(f"{project.path}/new?when=daily")
    page.get_by_label("Objective").fill("x" * 16_385)
    get_button(page, "Create schedule").click()
    expect(page.locator("[data-error~=objective]")).to_contain_text("too long for a schedule")
    page.get_by_label("Objective").fill("Report")
    page.get_by_label("Time zone").fill("Nowhere/Land")
    get_button(page, "Create schedule").click()
    expect(page.locator("[data-error~=clock]")).to_contain_text("Nowhere/Land")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    get_button(page, "Create schedule").click()
    expect(page.locator("#rule")).to_have_text("Daily at 09:00 (Asia/Tokyo)")
    get_button(page, "Play").click()
    expect(page.locator("#next-run")).to_contain_text("09:00")
