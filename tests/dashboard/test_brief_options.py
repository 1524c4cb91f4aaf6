"""Saved briefs keep every option of a mission, in Chromium."""

from uuid import uuid4

import msgspec
from msgspec.structs import asdict
from playwright.sync_api import expect

from missiond_protocol.api.preferences import SetPreference
from missiond_protocol.dispatch import Plan, PlanTask
from missiond_protocol.selection import Execution, Profiles
from missiond_protocol.spec import Budget, ReusableSpec, extract_spec
from tests.dashboard.harness import get_button
from tests.dashboard.test_settings import LARGE, read_stored, saved

SPEC = ReusableSpec(
    objective="Audit the dependencies",
    notes="Gently",
    template="delivery",
    profiles=Profiles(roles={"developer": Execution(model=LARGE)}),
    task_mode="auto",
    plan=Plan(tasks=[PlanTask(key="audit", brief='Read "all".\nTwice.', role="developer", checks=["true"])]),
    max_parallel=2,
    approve_plan=True,
    budget=Budget(cost=2.5, tokens=9_000),
    nudges=3,
    worktree=True,
    checks=["ruff check", "pytest -q"],
    setup="npm ci",
    protected_paths=["tests/**"],
    max_attempts=5,
    land=True,
    share_checkout=True,
)


def store_brief(harness, spec):
    brief = {"id": str(uuid4()), "name": "Audit", **msgspec.to_builtins(spec)}
    harness.perform(SetPreference(path=["briefs"], value=[brief]))
    return brief["id"]


def save_brief(page):
    get_button(page, "Save as brief").click()
    saved(page, get_button(page, "Save brief").click)


def test_the_form_loads_and_saves_every_option(page, show, project, harness):
    defaults = asdict(ReusableSpec(objective="Other"))
    assert [name for name, value in asdict(SPEC).items() if value == defaults[name]] == ["title"]
    show(f"{project.path}/new?brief={store_brief(harness, SPEC)}")
    page.get_by_text("Options", exact=True).click()
    save_brief(page)
    assert [extract_spec(brief) for brief in read_stored(harness).briefs] == [SPEC, SPEC]


def test_loading_a_brief_keeps_the_typed_options(page, show, project, harness):
    store_brief(harness, ReusableSpec(objective="Audit", budget=Budget(cost=50, minutes=30)))
    show(f"{project.path}/new")
    page.get_by_text("Options", exact=True).click()
    typed = {"Dollars": "2", "Tokens": "9000", "Automatic nudges": "3", "Notes": "Gently"}
    for label, value in typed.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Work in a Git worktree").check()
    page.get_by_label("Saved brief").select_option(label="Audit")
    expect(page.get_by_label("Objective")).to_have_value("Audit")
    page.reload()
    for label, value in (typed | {"Minutes": "30"}).items():
        expect(page.get_by_label(label)).to_have_value(value)
    expect(page.get_by_label("Work in a Git worktree")).to_be_checked()


def test_a_brief_saved_from_a_mission_has_its_budget_and_nudges(page, show, project, harness):
    mission = project.create("Audit the dependencies", budget=Budget(cost=2), nudges=3)
    show(mission.path)
    save_brief(page)
    (brief,) = read_stored(harness).briefs
    assert (brief.budget, brief.nudges) == (Budget(cost=2, sessions=1_000), 3)
