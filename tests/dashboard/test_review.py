"""Checks, the diff, comments and landing, in Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.checks.support import make_user_repository
from tests.dashboard.harness import get_button
from tests.worktrees.support import write_files


@pytest.fixture
def repository(harness, project):
    return make_user_repository(harness.directory / "storefront")


def complete_mission(project, files, **options):
    mission = project.start(worktree=True, **options)
    write_files(mission.read().directory, files)
    mission.finish()
    mission.harness.run_on_daemon(mission.coordinator.finish)
    return mission


def test_a_running_check_streams_and_the_verified_work_lands(
    page, show, project, repository, harness, tmp_path
):
    mission = project.start(
        worktree=True, checks=[f"echo '<b>collecting</b>'; until [ -f {tmp_path}/go ]; do sleep 0.1; done"]
    )
    write_files(mission.read().directory, {"notes.txt": "fixed\n"})
    show(mission.path)
    report = {"final": True, "outcome": "completed", "summary": "Done."}
    finished = harness.portal.start_task_soon(mission.coordinator.call, "report", report)
    expect(page.locator(".running-check pre")).to_have_text("<b>collecting</b>")
    (tmp_path / "go").touch()
    finished.result()
    harness.run_on_daemon(mission.coordinator.finish)
    expect(page.locator("#verification")).to_contain_text("Verified by missiond")
    page.locator("#checks summary").click()
    page.get_by_text("Full log").click()
    expect(page.locator("#log")).to_have_text("<b>collecting</b>")
    get_button(page, "Land").click()
    get_button(page, "Land it").click()
    expect(page.locator("#landing")).to_contain_text("Landed on main")
    assert (repository / "notes.txt").read_text() == "fixed\n"


def test_comments_on_several_pages_become_one_follow_up(page, show, project, repository):
    files = {
        "a.py": "def f():\n    return '<script>'\n",
        "large.txt": "".join(f"row {n}\n" for n in range(1, 2_001)),
        "notes.txt": "one\n",
    }
    mission = complete_mission(project, files, checks=["true"])
    show(mission.path)
    page.get_by_text("Review the diff").click()
    expect(page.locator("#file-0 .t-k").first).to_have_text("def")
    page.locator("#file-0 [data-line='2']").click()
    page.keyboard.type("Escape this.")
    page.locator("#files").get_by_text("notes.txt").click()
    expect(page.locator("#file-1 .added").last).to_contain_text("row 2000")
    page.locator("#file-2 [data-line='-2']").click()
    page.keyboard.type("Keep this line.")
    page.reload()
    get_button(page, "Send the follow-up").click()
    expect(page.locator("#mission-state")).to_contain_text("In progress")
    follow_up = next(each for each in project.list_missions() if each.parent_mission_id)
    assert re.fullmatch(
        r".*\n\na\.py:2\n> return '<script>'\n\nEscape this\.\n\n"
        r"notes\.txt:2 \(removed line\)\n> two\n\nKeep this line\.",
        follow_up.objective,
    )
    assert Path(follow_up.directory) == Path(mission.read().directory)
