"""A person in Chromium, a daemon process and the real OpenCode. Only the model is scripted."""

import json

import pytest
from playwright.sync_api import expect

from missiond.testing import ScriptedModel
from missiond.testing.scripted_model import subagent
from tests.dashboard.harness import drop_next_reply, get_button, open_page
from tests.dashboard.hostile import HOSTILE, assert_inert
from tests.support.daemon import Daemon

CAREFUL_AGENT = {
    "mode": "subagent",
    "description": "Asks before it runs a command",
    "permissions": [{"action": "shell", "resource": "*", "effect": "ask"}],
}


@pytest.fixture
def model(portal, scripted_model_listener):
    with portal.wrap_async_context_manager(ScriptedModel().serving(scripted_model_listener)) as serving:
        yield serving


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "storefront"
    directory.mkdir()
    (directory / "opencode.json").write_text(json.dumps({"agents": {"careful": CAREFUL_AGENT}}))
    return directory


@pytest.fixture
def daemon(portal, model, shared_opencode_server, tmp_path, directory, page):
    """The page is on the creation form of a project that was opened from the home page."""
    with portal.wrap_async_context_manager(Daemon(tmp_path / "data", shared_opencode_server)) as started:
        open_page(page, portal.call(started.sign_in_link))
        page.get_by_label("Open a project").fill(str(directory))
        get_button(page, "Open").click()
        page.locator("#nothing-selected").get_by_role("link", name="New mission").click()
        yield started
    portal.call(shared_opencode_server.reset)


def create_and_play(page, objective):
    page.get_by_label("Objective").fill(objective)
    get_button(page, "Create mission").click()
    get_button(page, "Play").click()


async def declare_task(turn, title="Write the file"):
    terms = {"title": title, "brief": title, "role": "specialist"}
    return (await turn.call("mission_delegate", taskKey="write", **terms)).json()["assignmentPrompt"]


def test_a_mission_from_its_creation_to_running_it_again(page, daemon, model, portal, directory):
    written = directory / "hello.txt"

    async def script(turn):
        if turn.input == "Run the command":
            if turn.request.tool_results:  # The request that the Pause has cut, repeated after Play.
                return "Done."
            await turn.call("shell", command="echo hello > hello.txt")
            await turn.hang()
        if turn.parent_id:
            return await turn.subagent("Run the command", agent="careful", description="Grandchild")
        prompt = await declare_task(turn)
        if not written.exists():
            await turn.subagent(prompt, description="Child")
        await turn.call("mission_report", taskKey="write", outcome="completed", summary="It is there.")
        await turn.call("mission_report", final=True, outcome="completed", summary="The file says **hello**.")
        return "Finished."

    model.script = script
    state = page.locator("#mission-state")
    page.get_by_label("Objective").fill("Greet the world. Put it in a file.")
    expect(page.get_by_label("Title", exact=True)).to_have_value("Greet the world")
    get_button(page, "Create mission").click()
    expect(state).to_have_text("Prepared")
    assert not model.requests

    get_button(page, "Play").click()
    needs_you = page.get_by_role("region", name="Needs you")
    expect(needs_you).to_contain_text("Grandchild")
    expect(needs_you).to_contain_text("echo hello")
    expect(page.locator("#task-write")).to_contain_text("Awaiting your input")
    expect(page.locator("#family li[aria-level='3']")).to_contain_text("Grandchild")
    assert not written.exists()
    get_button(needs_you, "Allow once").click()
    portal.call(
        model.wait_for_request, lambda request: request.input == "Run the command" and request.tool_results
    )
    assert written.read_text() == "hello\n"
    expect(state).to_have_text("In progress")

    get_button(page, "Pause").click()
    expect(page.locator("#receipt")).to_contain_text("Pause is confirmed")
    portal.call(model.wait_for_open, 0)
    get_button(page, "Play").click()
    expect(state).to_have_text("Completed")
    expect(page.locator("#text-result strong")).to_have_text("hello")
    expect(page.locator("#usage")).not_to_have_text("$0.00")
    page.locator("#task-write a").click()
    expect(page.locator(".reader")).to_contain_text("It is there.")
    page.locator(".reader").get_by_role("link", name="Child").click()
    expect(page.locator(".transcript .call")).to_contain_text("subagent")

    get_button(page, "Save as brief").click()
    get_button(page, "Save brief").click()
    page.get_by_role("link", name="Use it for a new mission").click()
    expect(page.get_by_label("Objective")).to_have_value("Greet the world. Put it in a file.")
    get_button(page, "Create mission").click()
    get_button(page, "Play").click()
    expect(page.locator(".entries").get_by_role("img", name="Completed")).to_have_count(2)


def test_a_lost_reply_then_a_restart_then_stop_with_a_complete_receipt(page, daemon, model, portal):
    async def script(turn):
        if turn.input != "Leaf":
            prompt = "Leaf" if turn.parent_id else "Branch"
            await turn.call_all(*(subagent(prompt, background=True) for _ in range(2)))
        await turn.hang()

    model.script = script
    drop_next_reply(page, "**/api/workspaces/*/missions")
    page.get_by_label("Objective").fill("Keep seven agents busy")
    get_button(page, "Create mission").click()
    expect(page.get_by_text("No answer came from the daemon")).to_be_visible()
    open_page(page, page.url)
    get_button(page, "Create mission").click()
    get_button(page, "Play").click()
    expect(page.locator("#family")).to_contain_text("7 active")
    expect(page.locator(".entries a")).to_have_count(1)

    page.get_by_role("link", name="Open conversation").click()
    composer = page.get_by_label("Write to the coordinator")
    composer.fill("Half a thou")
    daemon.kill()
    expect(page.locator("#connection")).to_contain_text("does not answer")
    portal.call(daemon.start)
    expect(page.locator("body")).to_have_attribute("data-live", "true")
    expect(page.locator("#connection")).to_be_hidden()
    expect(composer).to_have_value("Half a thou")
    expect(composer).to_be_focused()

    portal.call(model.wait_for_open, 7)
    get_button(page, "Stop").click()
    get_button(page, "Stop permanently").click()
    expect(page.locator("#receipt")).to_contain_text("Stop is confirmed")
    expect(page.locator("#receipt")).to_contain_text("6 subagents found, 6 interrupted")
    portal.call(model.wait_for_open, 0)


def test_markup_that_comes_through_the_runtime_stays_inert(page, daemon, model):
    options = [{"label": HOSTILE, "description": HOSTILE}, {"label": "Plain", "description": ""}]

    async def script(turn):
        if turn.parent_id:
            return HOSTILE
        await turn.call_all(subagent(await declare_task(turn, HOSTILE), description=HOSTILE), text=HOSTILE)
        answer = await turn.call(
            "question", questions=[{"question": HOSTILE, "header": "Pick", "options": options}]
        )
        await turn.call("mission_report", final=True, outcome="failed", summary=answer)
        return HOSTILE

    model.script = script
    create_and_play(page, HOSTILE)
    page.get_by_role("link", name="Open conversation").click()
    page.locator(".call", has_text="subagent").get_by_role("link").first.click()
    expect(page.locator(".call pre").last).to_contain_text("<script>")
    page.locator("#needs-you").get_by_role("radio").first.check()
    assert_inert(page, "#needs-you", "#family", "#tasks", "#plan", ".transcript")
    get_button(page, "Answer").click()
    expect(page.locator("#mission-state")).to_have_text("Failed")
    assert_inert(page, "#text-result")


def test_the_depth_editor(page, daemon, directory):
    def override():
        return (
            json.loads((directory / "opencode.json").read_text())
            .get("experimental", {})
            .get("subagent_depth")
        )

    def written(action, *arguments):
        with page.expect_response(lambda reply: reply.request.method == "PUT"):
            action(*arguments)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        return override()

    page.get_by_role("link", name="Project settings").click()
    depth, error = page.get_by_label("This directory's own limit"), page.locator("#depth .error")
    depth.fill("0")
    assert written(depth.press, "Enter") == 0
    depth.fill("3")
    assert written(page.locator("h1").click) == 3
    depth.fill("4")
    depth.press("Escape")
    expect(depth).to_have_value("3")
    depth.fill("-1")
    depth.press("Enter")
    expect(error).not_to_be_empty()
    depth.fill("5")
    assert written(get_button(page, "Inherit").click) is None

    drop_next_reply(page, "**/subagent-depth")
    depth.fill("2")
    depth.press("Enter")
    expect(error).to_contain_text("Press Refresh")
    expect(depth).not_to_be_editable()
    get_button(page, "Refresh").click()
    expect(depth).to_be_editable()
    expect(depth).to_have_value("2")
