"""A plan from its file to its merged tasks, in Chromium."""

from pathlib import Path

from playwright.sync_api import expect

from tests.cli.test_plans import VALID_PLAN
from tests.dashboard.harness import get_button
from tests.plans.support import PlanRun, init_repository


def test_a_plan_is_loaded_edited_approved_and_followed(page, show, project, harness, tmp_path):
    def expect_state(key, text):
        expect(page.locator(f"#node-{key}")).to_contain_text(text, timeout=20_000)

    def answer(key, file_name):
        expect(page.locator("#family li", has_text=key).filter(has_text="Active")).to_be_visible(
            timeout=20_000
        )
        worker = PlanRun(harness.runtime, None).workers[key]
        Path(worker.directory, file_name).touch()
        harness.run_on_daemon(worker.spend, 0.25, 10)
        harness.run_on_daemon(worker.end_turn, "Done.")

    init_repository(harness.directory / "storefront")
    show(f"{project.path}/new")
    page.get_by_text("Options").click()
    page.locator("[name=plan]").fill(VALID_PLAN.replace('["writer"]', '["nobody"]'))
    get_button(page, "Create mission").click()
    expect(page.get_by_text("Line 13: Task flag is blocked by nobody")).to_be_visible()
    (tmp_path / "plan.toml").write_text(VALID_PLAN)
    page.get_by_label("Load a plan file").set_input_files(tmp_path / "plan.toml")
    expect(page.locator("[name=plan]")).to_have_value(VALID_PLAN)
    for name in ("worktree", "approvePlan"):
        page.locator(f"[name={name}]").check()
    page.locator("[name=maxAttempts]").fill("2")
    get_button(page, "Create mission").click()
    get_button(page, "Play").click()

    get_button(page, "Edit the plan").click()
    field = page.locator("dialog [name=plan]")
    field.fill(
        field.input_value().replace("test -f", f"until [ -f {tmp_path}/go ]; do sleep 0.1; done; test -f")
    )
    get_button(page, "Approve this plan").click()
    expect_state("writer", "Running")
    answer("writer", "csv.py")
    expect_state("writer", "Merged · $0.25")
    answer("flag", "wrong.py")
    expect_state("flag", "Checking")
    (tmp_path / "go").touch()
    expect_state("flag", "Sent back · attempt 2 of 2")
    answer("flag", "wrong.py")
    get_button(page, "Retry the task").click()
    expect_state("flag", "Running")
    page.locator("#node-writer a").click()
    page.get_by_text("The task's diff").click()
    expect(page.locator("#file-0")).to_contain_text("csv.py")
    assert project.list_missions()[0].checks == ["true"]
