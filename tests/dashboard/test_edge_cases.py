"""Uncommon states of missions and projects, and how the pages show them."""

import subprocess
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from missiond.common.settings import StallThresholds
from missiond.journal.sqlite import SqliteStore
from missiond.journal.store import EVERY_PROJECT, Commit, Put
from missiond.kernel import JOURNAL_FILE
from missiond_protocol.api.schedules import Clock, ControlSchedule, CreateSchedule
from missiond_protocol.conversation import FormField
from missiond_protocol.spec import Budget
from tests.dashboard.harness import get_button, open_harness, open_page
from tests.support.missions import INDEPENDENT


@pytest.fixture
def harness(portal, tmp_path):
    with open_harness(portal, tmp_path, stalls=StallThresholds(repeated_calls=3)) as opened:
        yield opened


@pytest.fixture
def get(harness):
    headers = {"authorization": f"Bearer {harness.daemon.token}"}
    with httpx.Client(base_url=harness.daemon.url, headers=headers, timeout=60, trust_env=False) as client:
        yield client.get


def test_a_stall_then_a_spent_budget_which_is_raised_in_place(page, show, project, harness):
    mission = project.start(budget=Budget(cost=1))
    show(mission.path)
    harness.run_on_daemon(mission.launch(title="Searcher").use_tool, "grep", times=3)
    expect(page.locator(".notice", has_text="Stalled since")).to_contain_text("Searcher")
    harness.run_on_daemon(mission.coordinator.spend, 1.5)
    get_button(page, "Raise the budget").click()
    page.get_by_label("Dollars").fill("5")
    get_button(page, "Save").click()
    expect(page.locator("#usage")).to_have_text("$1.50 of $5.00")
    expect(page.locator("#budget-spent")).to_contain_text("Play resumes it")
    get_button(page, "Play").click()
    expect(page.locator("#mission-state")).to_have_text("In progress")


def test_another_missions_question_is_announced_kept_by_pause_and_answered(page, show, project, harness):
    show(project.create("In view").path)
    asking = project.start("Elsewhere")
    harness.run_on_daemon(asking.coordinator.ask, "Which colour?")
    page.locator("#toasts a").click()
    expect(page.locator("h1")).to_have_text("Elsewhere")
    get_button(page, "Pause").click()
    expect(page.locator("#needs-you")).to_contain_text("as a message after Play")
    page.get_by_label("Your answer").fill("Teal")
    get_button(page, "Answer").click()
    expect(page.locator("#toasts")).to_contain_text("Your answer is saved")


def test_a_step_on_another_site_is_linked_and_confirmed(page, show, project, harness):
    mission, address = project.start(), f"{harness.daemon.url}/healthz?a=1&b=2"
    steps = [
        FormField(key="login", type="external", url=address),
        FormField(key="odd", type="external", url="javascript:hit=1"),
    ]
    form = harness.run_on_daemon(mission.coordinator.open_form, steps, "Sign in to the tracker")
    show(mission.path)
    expect(page.locator("#needs-you")).to_contain_text("Sign in to the tracker")
    expect(page.locator(".question a")).to_have_attribute("href", address)
    get_button(page, "Answer").click()
    expect(page.locator("#needs-you [data-error]")).to_have_text("Choose or write an answer.")
    for step in page.get_by_label("I have done this").all():
        step.check()
    get_button(page, "Answer").click()
    expect(page.locator("#needs-you")).to_have_count(0)
    assert form.answer == {"login": True, "odd": True}


def test_a_change_in_another_mission_does_not_cancel_the_retry_of_a_failed_load(page, show, project):
    mission = project.start()
    show(mission.path)
    page.route(f"**{mission.path}", lambda route: route.abort())
    mission.declare("lexer")
    expect(page.locator("#connection")).to_contain_text("may be out of date")
    with page.expect_request(lambda request: "/projects/" in request.url) as load:
        project.create("Elsewhere")
    assert load.value.url.endswith(mission.path)


@pytest.fixture
def scheduled(page, show, project, harness):
    """The coordinator of a run in progress, whose schedule is on screen and in another zone."""
    ours = {"workspace_id": project.id, "request_id": "1"}
    daily = CreateSchedule(instructions="Tidy", clock=Clock(time="03:00", zone="Asia/Kathmandu"), **ours)
    schedule_id = harness.perform(daily).schedule.id
    run = harness.perform(ControlSchedule(schedule_id=schedule_id, action="run-now", **ours)).schedule.pending
    show(f"{project.path}/schedules/{schedule_id}")
    expect(page.locator("#mission-state")).to_have_text("In progress")
    return harness.runtime[run.coordinator_session_id]


def test_every_time_of_a_run_is_in_the_zone_of_its_schedule(page, scheduled, harness):
    harness.run_on_daemon(scheduled.call, "briefing", {"requestID": "auto", "summary": "Begun."})
    stamp = page.get_by_text("The coordinator's briefing")
    assert stamp.get_attribute("title")[-5:] == stamp.inner_text()[-5:]


def test_a_past_run_can_be_stopped_while_its_agents_still_work(page, scheduled, harness):
    harness.run_on_daemon(
        scheduled.call, "report", {"final": True, "outcome": "completed", "summary": "Tidy."}
    )
    expect(page.locator("#text-result")).to_contain_text("Tidy.")
    expect(get_button(page, "Stop this run")).to_be_enabled()


def test_a_permission_request_that_the_runtime_dropped_can_only_be_dismissed(page, show, project, harness):
    mission = project.start()
    harness.run_on_daemon(mission.coordinator.ask_permission)
    show(mission.path)
    expect(get_button(page, "Allow once")).to_be_visible()
    harness.run_on_daemon(harness.runtime.restart)
    expect(page.locator("#needs-you").get_by_role("button")).to_have_text(["Dismiss"])
    get_button(page, "Dismiss").click()
    expect(page.locator("#needs-you")).to_have_count(0)


def test_a_finished_worktree_shows_its_changes_and_cannot_be_removed_unmerged(page, show, project, harness):
    git = [
        "git",
        "-C",
        harness.directory / "storefront",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=t@example.com",
    ]
    for command in ["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Begin"]:
        subprocess.run([*git, *command], check=True)
    mission = project.start(worktree=True)
    Path(mission.read().directory, "parser.py").write_text("one\ntwo\n")
    mission.finish()
    show(mission.path)
    expect(page.locator("#changed-files li")).to_contain_text("parser.py+2")
    page.get_by_role("link", name="Project settings").click()
    expect(get_button(page.locator("#worktrees"), "Remove")).to_be_disabled()


def test_unreadable_preferences_are_shown_and_repaired_only_when_confirmed(page, portal, tmp_path):
    store = SqliteStore(tmp_path / "data" / JOURNAL_FILE)
    store.commit([Commit(EVERY_PROJECT, [Put("preferences", "user", b"{broken")])])
    store.close()
    with open_harness(portal, tmp_path) as harness:
        open_page(page, harness.create_link(f"{harness.open_project().path}/new"))
        page.get_by_role("link", name="your settings").click()
        expect(page.locator("#unreadable pre")).to_have_text("{broken")
        get_button(page, "Repair").click()
        get_button(page, "Discard").click()
        expect(page.locator("#slot-coordinator")).to_be_visible()


def test_a_retired_attempt_is_not_listed_as_an_obstacle_and_its_late_report_is_marked(get, project, harness):
    mission = project.start()
    mission.declare("stuck")
    mission.report("stuck", "No licence.", "blocked")
    mission.declare("far", executionMode=INDEPENDENT)
    assert "Obstacles" in get(mission.path).text

    retired = [{"taskKey": "stuck"}, {"taskKey": "far"}]
    mission.call(
        "revise", expectedRevision=mission.read().revision, requestID="r", reason="Drop", retireTasks=retired
    )
    shown = get(mission.path).text
    assert "Obstacles" not in shown
    assert "may still be at work" in shown

    mission.control("pause")
    specialist = mission.read().task("far").actor_session_id
    harness.run_on_daemon(
        harness.daemon.kernel.call_tool, specialist, "report", {"outcome": "completed", "summary": "Anyway."}
    )
    shown = get(f"{mission.path}?task=far").text
    assert "Late report" in shown
    assert "has not been notified of 1 report" in shown
    assert "None is known" in get(f"{mission.path}?task=stuck").text


def test_an_old_active_mission_stays_listed_and_the_rest_is_on_the_next_page(get, project):
    project.create("Still waiting")
    for number in range(51):
        project.create(f"Number {number}").control("stop")
    newest = get(project.path).text
    assert "Still waiting" in newest
    assert '"Number 0"' not in newest
    assert "?offset=50" in newest
    assert '"Number 0"' in get(f"{project.path}?offset=50").text


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/projects/prj_none/new", 404, "This project is not open."),
        ("{project}/missions/msn_none", 404, "Not found"),
        ("{project}/missions/%3Cb%3E", 400, "must match"),
        ("{project}/schedules/sch_none", 404, "This schedule does not exist"),
        ("{mission}?session=ses_other", 200, "could not be read"),
        ("{mission}?task=none&change=x&page-objective=99&offset=-1&self=1", 200, "Port the parser"),
        ("{project}/new?template=none&brief=none&when=never", 200, "Create mission"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(get, project, address, status, words):
    mission = project.start()
    reply = get(address.format(project=project.path, mission=mission.path), headers={"Missiond-Zone": "../x"})
    assert (reply.status_code, words in reply.text) == (status, True)
