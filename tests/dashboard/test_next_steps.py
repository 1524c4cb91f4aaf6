"""What the pages say and offer when a mission is blocked, has failed or has ended, in Chromium."""

from playwright.sync_api import expect

from missiond_protocol.api.preferences import SetPreference
from missiond_protocol.api.schedules import Clock, CreateSchedule
from missiond_protocol.spec import Budget
from tests.dashboard.harness import get_button


def test_a_failed_mission_names_its_task_and_is_tried_again_with_its_options(page, show, project):
    mission = project.start(budget=Budget(cost=3), nudges=2)
    mission.declare("lex", "Port the lexer")
    mission.report("lex", "It does not compile.", "failed")
    mission.finish(outcome="failed")
    show(mission.path)
    expect(page.locator("#summary")).to_contain_text("Port the lexer: It does not compile.")
    expect(get_button(page, "Edit")).to_have_attribute("title", "This mission has ended.")
    page.get_by_role("link", name="Try again").click()
    get_button(page, "Create mission").click()
    expect(page.locator("#mission-state")).to_have_text("Prepared")
    created = project.list_missions()[0]
    assert (created.objective, created.budget.cost, created.nudges) == ("Port the parser", 3, 2)


def test_the_budget_notice_names_the_limit_until_it_is_raised(page, show, project, harness):
    mission = project.start(budget=Budget(cost=1, tokens=9_000))
    mission.call("briefing", requestID="auto", summary="All is well.")
    harness.run_on_daemon(mission.coordinator.spend, 1.25)
    show(mission.path)
    expect(page.locator("#budget-spent")).to_contain_text("its cost limit of $1.00")
    get_button(page, "Raise the budget").click()
    page.locator("dialog[open] [name=cost]").fill("0")
    get_button(page.locator("dialog[open]"), "Save").click()
    expect(page.locator("dialog[open] .error:visible")).not_to_contain_text("$.")
    page.locator("dialog[open] [name=cost]").fill("5")
    get_button(page.locator("dialog[open]"), "Save").click()
    expect(page.locator("#budget-spent")).to_contain_text("Play resumes it")
    expect(page.locator("#briefing-age")).to_have_count(0)


def test_a_message_shows_while_queued_and_a_draft_outlives_the_mission(page, show, project):
    mission = project.start()
    show(f"{mission.path}?session={mission.coordinator.id}")
    box = page.get_by_label("Write to the coordinator")
    box.fill("Keep the old names")
    get_button(page, "Send").click()
    expect(page.locator(".message.person")).to_contain_text(["Queued, not read yet"])
    box.fill("And the tes")
    mission.control("stop")
    expect(get_button(page, "Send")).to_be_disabled()
    expect(box).to_be_visible()
    expect(box).to_have_value("And the tes")


def test_an_unavailable_runtime_is_not_in_progress_and_keeps_the_cost(page, show, project, harness):
    mission = project.start()
    harness.run_on_daemon(mission.coordinator.spend, 1.25)
    show(mission.path)
    expect(page.locator("#usage")).to_contain_text("$1.25")
    harness.run_on_daemon(harness.runtime.go_away)
    expect(page.locator("#mission-state")).to_have_text("Runtime unavailable")
    expect(page.locator("#family")).to_contain_text("$1.25")


def test_focus_stays_in_the_toolbar_after_run_now(page, show, project, harness):
    request = CreateSchedule(
        workspace_id=project.id, request_id="r", instructions="Triage", clock=Clock(time="09:00", zone="UTC")
    )
    show(f"{project.path}/schedules/{harness.perform(request).schedule.id}")
    get_button(page, "Run now").press("Enter")
    expect(get_button(page, "Run now")).to_have_attribute("title", "A run is still open.")
    expect(page.locator(".toolbar :focus:enabled")).to_have_count(1)


def test_loading_a_brief_shows_its_saved_text_and_not_an_abandoned_draft(page, show, project, harness):
    brief = {"id": "00000000-0000-0000-0000-000000000000", "name": "Nightly", "objective": "Update it"}
    harness.perform(SetPreference(path=["briefs"], expected=[], value=[brief]))
    show(f"{project.path}/new?brief={brief['id']}")
    page.get_by_label("Objective").fill("Abandoned")
    show(f"{project.path}/new")
    page.locator("#options > summary").click()
    page.get_by_label("Saved brief").select_option(label="Nightly")
    expect(page.get_by_label("Objective")).to_have_value("Update it")


def test_clean_up_reports_its_result(page, show, project):
    show(f"{project.path}/settings")
    get_button(page, "Clean up").click()
    get_button(page.locator("dialog[open]"), "Remove").click()
    expect(page.locator("#toasts")).to_contain_text("0 removed, 0 kept.")
