"""Defaults, saved briefs and the subagent depth, in Chromium."""

from playwright.sync_api import expect

from missiond_protocol.api.preferences import GetPreferences, SetPreference
from missiond_protocol.selection import Execution, ModelRef
from tests.dashboard.harness import get_button

LARGE = ModelRef(provider_id="simulated", id="large")


def read_stored(harness, workspace_id=None):
    return harness.perform(GetPreferences(workspace_id=workspace_id)).preferences


def saved(page, action, *arguments, **options):
    with page.expect_response(lambda reply: reply.request.method == "PATCH") as answered:
        action(*arguments, **options)
    assert answered.value.ok


def test_inherit_the_runtimes_default_and_a_selection_are_three_values(page, show, project, harness):
    show("/settings")
    saved(page, page.locator("#slot-tasks").get_by_label("Model").select_option, label="simulated/large")
    page.get_by_role("navigation", name="Playbook").get_by_role("link", name="Debug").click()
    slot = page.locator("#slot-validator")
    expect(slot.get_by_label("Inherit")).to_be_checked()

    saved(page, slot.get_by_label("Agent").select_option, "worker")
    assert read_stored(harness).playbooks["debug"].roles == {
        "validator": Execution(agent="worker", model=LARGE)
    }
    saved(page, slot.get_by_label("Agent").select_option, "")
    saved(page, slot.get_by_label("Model").select_option, "")
    assert read_stored(harness).playbooks["debug"].roles == {"validator": Execution()}

    show(f"{project.path}/new?template=debug")
    expect(page.locator("#requested")).to_contain_text("Resolver: simulated/large")
    expect(page.locator("#requested")).not_to_contain_text("Validator")
    page.get_by_label("Objective").fill("Fix it")
    get_button(page, "Create mission").click()
    expect(page.locator("#mission-state")).to_have_text("Prepared")
    roles = project.list_missions()[0].profiles.roles
    assert roles["resolver"].model == LARGE
    assert roles.get("validator", Execution()) == Execution()

    show("/settings?playbook=debug")
    get_button(page, "Reset agents and models").click()
    get_button(page, "Reset").click()
    expect(slot.get_by_label("Inherit")).to_be_checked()
    assert read_stored(harness).defaults.tasks == Execution(model=LARGE)


def test_a_choice_changed_in_another_window_fails_and_shows_what_is_stored(page, show, project, harness):
    show(f"{project.path}/settings")

    def write_concurrently(route):
        path = ["defaults", "coordinator"]
        harness.perform(SetPreference(workspace_id=project.id, path=path, value={"agent": "build"}))
        route.continue_()

    page.route("**/api/preferences", write_concurrently, times=1)
    agent = page.locator("#slot-coordinator").get_by_label("Agent")
    agent.select_option("worker")
    expect(page.locator("#slot-coordinator + .error")).not_to_be_empty()
    expect(agent).to_have_value("build")
    assert read_stored(harness, project.id).defaults.coordinator.agent == "build"


def test_a_brief_is_saved_from_the_form_then_edited_loaded_and_removed(page, show, project, harness):
    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("Audit the dependencies")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Playbook").select_option("wayfinder")
    page.locator("#slot-research").get_by_label("Model").select_option(label="simulated/large")
    get_button(page, "Save as brief").click()
    saved(page, get_button(page, "Save brief").click)
    assert not project.list_missions()

    show("/settings")
    get_button(page, "Edit").click()
    page.get_by_role("dialog").get_by_label("Name").fill("Audit")
    saved(page, get_button(page, "Save").click)

    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("Something else")
    page.get_by_label("Playbook").select_option("custom")
    page.get_by_role("radio", name="Daily").check()
    page.get_by_label("Saved brief").select_option(label="Audit")
    expect(page.get_by_label("Objective")).to_have_value("Audit the dependencies")
    expect(page.locator("#requested")).to_have_text("Research: simulated/large")
    expect(get_button(page, "Create schedule")).to_be_visible()

    show("/settings")
    get_button(page, "Remove").click()
    saved(page, get_button(page, "Remove permanently").click)
    assert read_stored(harness).briefs == []


def test_without_a_project_its_settings_are_disabled(page, show):
    show("/settings")
    expect(page.get_by_label("This directory's own limit")).to_be_disabled()
