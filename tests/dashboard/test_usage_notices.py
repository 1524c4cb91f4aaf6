"""Cached tokens and a model with no price on a mission's page, in Chromium."""

from playwright.sync_api import expect

from missiond_protocol.selection import ModelRef
from missiond_protocol.spec import Budget
from tests.dashboard.harness import get_button


def test_cached_tokens_are_shown_apart_and_an_unpriced_model_is_named(page, show, project, harness):
    mission = project.start(budget=Budget(cost=5))
    harness.run_on_daemon(mission.coordinator.spend, tokens=1_000, cached_tokens=9_000)
    show(mission.path)
    expect(page.get_by_text("10k tokens (9k cached)")).to_be_visible()

    harness.run_on_daemon(mission.coordinator.launch, model=ModelRef(provider_id="simulated", id="free"))
    expect(page.get_by_text("cannot hold for simulated/free")).to_be_visible()
    get_button(page, "Set a token budget").click()
    expect(page.get_by_role("dialog").get_by_label("Tokens")).to_be_visible()
