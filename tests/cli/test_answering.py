"""Questions, permission requests and updates."""

import os

import pytest

from missiond.cli.answers import parse_field_value
from missiond.cli.views.questions import describe_field
from missiond_protocol.conversation import FormField, FormOption
from tests.cli.shell import open_terminal


def build_choice_field(*labels, **options):
    return FormField(key="q0", options=[FormOption(value=label, label=label) for label in labels], **options)


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        (build_choice_field("Red", "Green"), " 2 ", "Green"),
        (build_choice_field("Red", "Green"), "green", "Green"),
        (build_choice_field("2", "4", "8"), "2", "2"),
        (build_choice_field("2 workers", "4 workers", custom=True), "7", "7"),
        (build_choice_field("The usual port", custom=True), "8080", "8080"),
        (build_choice_field(), "7", "7"),
        (build_choice_field("Red", custom=True), "Mauve, please", "Mauve, please"),
        (build_choice_field("Red", "Green", type="multiselect"), "2, red", ["Green", "Red"]),
        (build_choice_field("Red, dark", type="multiselect"), "Red, dark", ["Red, dark"]),
        (build_choice_field(type="boolean"), "No", False),
        (build_choice_field(type="external"), "y", True),
        (build_choice_field(type="integer"), "12", 12),
    ],
)
def test_input_becomes_the_fields_value(field, typed, value):
    assert parse_field_value(field, typed) == value


@pytest.mark.parametrize(
    ("field", "typed", "advice"),
    [
        (build_choice_field("Red"), "2", "Choose from: Red"),
        (build_choice_field("Red", "Green", custom=True), "7", "no option 7"),
        (build_choice_field("Red", "Green", custom=True, type="multiselect"), "1, 0", "no option 0"),
        (build_choice_field(), "", "empty"),
        (build_choice_field(type="boolean"), "maybe", "yes or no"),
        (build_choice_field(type="external"), "no", "after you have visited that page"),
        (build_choice_field(type="integer"), "1.5", "whole number"),
        (build_choice_field(type="number"), "nan", "a number"),
    ],
)
def test_invalid_input_is_rejected(field, typed, advice):
    with pytest.raises(ValueError, match=advice):
        parse_field_value(field, typed)


def test_an_external_field_shows_where_to_go():
    field = FormField(key="q0", type="external", title="Sign in", url="https://example.com/device")
    assert describe_field(field) == "Sign in https://example.com/device"


def test_of_several_requests_one_must_be_named(cli):
    mission = cli.start()
    first, second = (
        cli.run_on_daemon(cli.launch(mission, key).ask_permission, "shell", [key]) for key in ("aa", "bb")
    )
    cli.wait_for_input(mission, 2)

    assert "Name it by its id" in cli("answer", "--allow", status=2)
    assert "No question waits" in cli("answer", "Port", "yes", status=1)
    (item,) = (item for item in cli.json("answer")["items"] if item["resources"] == ["bb"])
    cli("answer", item["id"], "--reject", "--message", "Not that")

    assert (first.decision, second.decision) == (None, "reject")


async def test_a_permission_is_asked_for_in_the_terminal_and_typing_ahead_grants_nothing(cli):
    mission = cli.start()
    child = cli.launch(mission, "lexer")
    async with open_terminal(dict(os.environ), cli.project, "watch") as screen:
        await screen.expect("Ctrl-C leaves it running")
        await screen.type("always\n")
        await screen.expect("always")
        request = cli.run_on_daemon(child.ask_permission, "shell", ["rm -r build"])
        await screen.expect("rm -r build")
        await screen.expect("Allow?")
        await screen.type("n\nKeep the build\n")
        await screen.expect("Answered.")
        assert request.decision == "reject"

        cli.run_on_daemon(child.ask_permission, "shell", ["make"])
        await screen.expect("Allow?")
        cli("answer", "--allow")
        await screen.expect("answered elsewhere")

        await screen.type("\x03")
        assert await screen.wait_for_exit() == 130
    assert cli.json("show")["mission"]["runState"] == "running"


def test_update_waits_for_the_briefing_that_answers_it(cli):
    mission = cli.start()

    async def answer_the_request():
        asked = (await cli.wait_until(mission, lambda view: view.activity.update)).activity.update
        revision = (await cli.wait_until(mission, bool)).mission.revision
        briefing = {"requestID": asked.request_id, "basedOnRevision": revision, "summary": "Halfway there."}
        await cli.get_coordinator(mission).call("briefing", briefing)

    cli.start_background(answer_the_request)

    assert "Halfway there." in cli("update", "--wait")
    assert "was sent" in cli("update")
    cli("update", status=1)
    assert "was sent" in cli("update", "--again")
