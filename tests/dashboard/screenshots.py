"""Capture every page in all viewports and themes: `python -m tests.dashboard.screenshots DIRECTORY`.

`mission.png` is the README's image. Further arguments select pages by name.
"""

import sys
import tempfile
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from missiond_protocol.api.schedules import Clock, ControlSchedule, CreateSchedule
from tests.dashboard import sample_missions
from tests.dashboard.harness import launch_chromium, open_harness, open_page

VIEWS = {
    "wide-light": (1440, 900),
    "wide-dark": (1440, 900),
    "narrow-light": (390, 844),
    "narrow-dark": (390, 844),
}
README_CLIP = {"x": 0, "y": 0, "width": 1440, "height": 779}


def create_pages(harness):
    """Yield (name, path) for each page, creating its data first."""
    yield "home-empty", "/"
    project = harness.open_project()
    yield "project-empty", project.path
    yield "new", f"{project.path}/new"
    yield "new-compare", f"{project.path}/new?template=compare&when=daily"
    yield "prepared", project.create("Upgrade the image library").path

    finished = project.start("Fix the flaky search test")
    finished.declare("cause", "Find the cause")
    finished.report("cause")
    finished.finish(
        "The test raced the indexer. It now waits for it:\n\n```py\nawait index.ready()\n```",
        evidence=["500 runs passed"],
    )
    harness.run_on_daemon(finished.coordinator.end_turn)
    yield "finished", finished.path
    yield "compare", sample_missions.create_comparison(project).path

    stopped = project.start("Translate the help pages")
    harness.run_on_daemon(stopped.coordinator.grow, [2, 2])
    stopped.control("stop")
    yield "stopped", stopped.path

    asking = project.start("Plan the loyalty programme")
    harness.run_on_daemon(asking.coordinator.ask, "Should points expire?", ["Never", "After a year"])
    yield "question", asking.path

    clock = Clock(time="07:30", zone="Europe/Berlin")
    nightly = CreateSchedule(
        workspace_id=project.id, request_id="s", instructions="Triage new issues", clock=clock
    )
    schedule = harness.perform(nightly).schedule
    for action in "play", "run-now":
        harness.perform(
            ControlSchedule(
                workspace_id=project.id, schedule_id=schedule.id, action=action, request_id=action
            )
        )
    yield "schedule", f"{project.path}/schedules/{schedule.id}"

    mission = sample_missions.create_typical(project)
    yield "mission", mission.path
    yield "task", f"{mission.path}?task=client"
    yield "conversation", f"{mission.path}?session={mission.coordinator.id}"
    yield "crowded", sample_missions.create_large(harness.open_project("platform"))[0].path
    yield "home", "/"
    yield "settings", f"{project.path}/settings"


def main(directory, *page_names):
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        start_blocking_portal("trio") as portal,
        open_harness(portal, Path(temp_directory)) as harness,
        launch_chromium() as browser,
    ):
        page = browser.new_page()
        page.on("console", lambda message: print(message.text))
        page.on("pageerror", print)
        for name, path in create_pages(harness):
            if page_names and name not in page_names:
                continue
            for view, (width, height) in VIEWS.items():
                page.set_viewport_size({"width": width, "height": height})
                page.emulate_media(color_scheme=view.split("-")[1])
                open_page(page, harness.create_link(path))
                page.screenshot(path=f"{directory}/{name}-{view}.png", full_page="?" not in path)
                if (name, view) == ("mission", "wide-light"):
                    page.screenshot(path=f"{directory}/mission.png", clip=README_CLIP)


if __name__ == "__main__":
    main(*sys.argv[1:])
