"""Choosing a runtime in the creation form, in Chromium."""

import pytest
from playwright.sync_api import expect

from missiond import Execution, ModelRef
from missiond.common.config import RuntimeConfig
from tests.acp.support import FAKE_COMMAND
from tests.dashboard.harness import get_button, open_harness


@pytest.fixture
def harness(portal, tmp_path):
    with open_harness(portal, tmp_path, runtimes={"mine": RuntimeConfig(command=FAKE_COMMAND)}) as opened:
        yield opened


def test_a_chosen_runtime_lists_its_own_models_and_runs_the_coordinator(page, show, project):
    show(f"{project.path}/new")
    page.get_by_label("Objective").fill("ACTION report Done.\n")
    page.get_by_text("Options", exact=True).click()
    coordinator = page.locator("#slot-coordinator")

    coordinator.get_by_label("Runtime").select_option("mine")
    coordinator.get_by_label("Model").select_option(label="mine/default")
    expect(page.locator("#slot-specialist option", has_text="mine/default")).to_have_count(1)
    get_button(page, "Create mission").click()

    get_button(page, "Play").click()
    expect(page.get_by_text("Unknown: cost on mine, tokens on mine")).to_be_visible()
    (mission,) = project.list_missions()
    assert mission.profiles.coordinator == Execution(
        runtime="mine", model=ModelRef(provider_id="mine", id="default")
    )
