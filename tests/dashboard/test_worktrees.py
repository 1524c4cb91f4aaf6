"""Worktrees and shared checkouts in the dashboard."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.harness import get_button
from tests.worktrees.support import commit, install_hook, make_repository, write_files


@pytest.fixture
def repository(harness, project):
    return make_repository(harness.directory / "storefront")


def submit_mission(page, show, project):
    show(f"{project.path}/new")
    page.locator("#objective").fill("Second")
    get_button(page, "Create mission").click()


def test_a_mission_in_a_busy_checkout_gets_a_worktree(page, show, project, repository):
    project.start()
    submit_mission(page, show, project)
    expect(page.get_by_text("so this one has its own worktree")).to_be_visible()
    expect(page.locator(".facts code")).to_contain_text("mission/second-")


def test_outside_git_creation_and_play_ask_before_sharing(page, show, project):
    prepared = project.create("Prepared", share_checkout=False)
    project.start()
    submit_mission(page, show, project)
    expect(page.locator("#sharing .error")).to_contain_text("“Port the parser” is active")
    page.get_by_label("Share the checkout").check()
    get_button(page, "Create mission").click()
    get_button(page, "Play").click()
    expect(get_button(page, "Pause")).to_be_visible()

    show(prepared.path)
    get_button(page, "Play").click()
    get_button(page, "Share and play").click()
    expect(get_button(page, "Pause")).to_be_visible()


def test_a_slow_hook_shows_progress_and_can_be_cancelled(page, show, project, repository):
    project.start()
    install_hook(repository, "echo '<b>installing</b>'; sleep 300")
    submit_mission(page, show, project)
    expect(page.locator("#worktree-progress")).to_contain_text("post-checkout hook: <b>installing</b>")
    get_button(page, "Cancel creation").click()
    expect(page.locator("#submission .error")).to_contain_text("was cancelled")
    assert len(project.list_missions()) == 1


def test_removal_keeps_ignored_files_and_the_files_of_a_broken_worktree(
    page, show, project, repository, harness
):
    commit(repository, ".gitignore", "*.csv\n")
    intact, broken = [project.create(name, worktree=True).control("stop").mission for name in ("A", "B")]
    write_files(intact.directory, {"results.csv": "1"})
    write_files(broken.directory, {".git": "garbage", "draft.txt": "2"})
    show(f"{project.path}/settings")
    get_button(page.locator(f"#tree-{intact.id}"), "Remove").click()
    expect(page.locator(f"#recovered-{intact.id}")).to_contain_text("results.csv")
    get_button(page, "Remove anyway").click()
    get_button(page, "Remove and keep files").click()
    expect(page.locator(f"#recovered-{broken.id}")).to_contain_text("draft.txt")
    assert {"results.csv", "draft.txt"} <= {
        path.name for path in harness.directory.glob("data/recovered/*/*/*")
    }
    assert not Path(broken.directory).exists()
