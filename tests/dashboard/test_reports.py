"""The inbox, usage and search pages, in Chromium."""

import pytest
from playwright.sync_api import expect

from missiond_protocol.spec import Budget


@pytest.fixture
def missions(project, harness):
    project.start("Port the <parser>").finish("Fixed a race in the lexer.")
    spent = project.start("Write the docs", budget=Budget(cost=1))
    harness.run_on_daemon(spent.coordinator.spend, 1.25, 4_000)


def test_home_lists_a_spent_budget_under_needs_you(page, show, missions):
    show("/")
    expect(page.locator("#totals dd").first).to_have_text("1")
    page.locator("#inbox").get_by_text("Paused by its budget.").click()
    expect(page.locator("h1")).to_have_text("Write the docs")


def test_usage_shows_the_total_of_home_and_a_bar_for_each_day(page, show, missions):
    show("/")
    expect(page.locator("#totals dd").last).to_have_text("$1.25")
    page.get_by_role("link", name="Usage").click()
    expect(page.locator("#totals dd")).to_have_text(["$1.25", "4k", "$1.25"])
    page.get_by_role("link", name="7 days").click()
    expect(page.locator("#daily-chart rect")).to_have_count(7)
    expect(page.locator("#daily-chart rect:not(.zero)")).to_have_count(1)
    expect(page.locator("#usage-by-mission a")).to_have_text(["Write the docs"])


def test_search_finds_a_mission_by_its_report(page, show, missions):
    show("/search")
    for text, titles in (("RACE in", ["Port the <parser>"]), ("docs", ["Write the docs"]), ("%", [])):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("main .row .name")).to_have_text(titles)
    expect(page.get_by_text("No mission matches.")).to_be_visible()


@pytest.mark.parametrize("path", ["/", "/usage", "/search?text=the"])
def test_a_page_fits_a_phone(page, show, missions, path):
    page.set_viewport_size({"width": 375, "height": 700})
    show(path)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
