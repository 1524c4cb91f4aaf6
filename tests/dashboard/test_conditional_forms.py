"""Optional, conditional and prefilled form fields in the dashboard."""

from playwright.sync_api import expect

from missiond_protocol.conversation import FormCondition, FormField, FormOption
from tests.dashboard.harness import get_button


def test_defaults_are_prefilled_and_inactive_or_empty_optional_fields_are_omitted(
    page, show, project, harness
):
    mission = project.start()
    sizes = [FormOption(value=size, label=size.upper()) for size in "sml"]
    fields = [
        FormField(key="deploy", title="Deploy", type="boolean", default=False),
        FormField(key="host", title="Host", when=[FormCondition(key="deploy", op="eq", value=True)]),
        FormField(key="count", title="Count", type="integer", default=3.0),
        FormField(key="sizes", title="Sizes", type="multiselect", options=sizes, default=["s", "l"]),
        FormField(key="note", title="Note", required=False),
    ]
    form = harness.run_on_daemon(mission.coordinator.open_form, fields)
    show(mission.path)
    host = page.get_by_role("group", name="Host")
    expect(page.get_by_role("spinbutton")).to_have_value("3")
    expect(host).to_be_hidden()

    page.get_by_role("radio", name="Yes").check()
    get_button(page, "Answer").click()
    expect(page.get_by_text("Choose or write an answer.")).to_be_visible()
    host.get_by_role("textbox").fill("staging")
    page.get_by_role("radio", name="No").check()
    expect(host).to_be_hidden()
    get_button(page, "Answer").click()

    expect(page.locator("#needs-you")).to_have_count(0)
    assert form.answer == {"deploy": False, "count": 3, "sizes": ["s", "l"]}


def test_a_form_with_only_optional_fields_can_be_submitted_empty(page, show, project, harness):
    mission = project.start()
    form = harness.run_on_daemon(mission.coordinator.open_form, [FormField(key="note", required=False)])
    show(mission.path)
    get_button(page, "Answer").click()
    expect(page.locator("#needs-you")).to_have_count(0)
    assert form.answer == {}
