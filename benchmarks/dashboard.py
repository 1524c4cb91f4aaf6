"""How fast the dashboard is at 96 tasks and 300 sessions: `python -m benchmarks.dashboard`.

The real server and kernel run on the simulated runtime, and Chromium shows the page. A change is timed from
just before it is asked for until the frame that shows it has been painted.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import httpx
from anyio.from_thread import start_blocking_portal

from tests.dashboard import sample_missions
from tests.dashboard.harness import launch_chromium, open_harness, open_page

PAGE_GOAL_MS = 100
CHANGE_GOAL_MS = 250
PAUSE_BETWEEN_CHANGES_S = 0.3

# A task queued from an animation frame runs once that frame is painted.
WAIT_FOR_TEXT = """([selector, text]) => {
    window.painted = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (!document.querySelector(selector).textContent.includes(text)) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
        });
        observer.observe(document.body, { subtree: true, childList: true, characterData: true });
    });
}"""


def measure_serving_ms(client, path, change_mission):
    change_mission()  # so that no response comes from a cache
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - started) * 1_000


def measure_render_ms(page, selector, text, change):
    page.locator(selector).scroll_into_view_if_needed()
    time.sleep(PAUSE_BETWEEN_CHANGES_S)
    page.evaluate(WAIT_FOR_TEXT, [selector, text])
    started_ms = time.time() * 1_000
    change()
    return page.evaluate("window.painted") - started_ms


def measure(harness, rounds):
    mission, active_sessions = sample_missions.create_large(harness.open_project())

    def spend():
        harness.run_on_daemon(mission.coordinator.spend, 0.01, 100)

    headers = {"authorization": f"Bearer {harness.daemon.token}"}
    with httpx.Client(base_url=harness.daemon.url, headers=headers, trust_env=False) as client:
        yield (
            "First page of a new daemon",
            PAGE_GOAL_MS,
            [measure_serving_ms(client, mission.path, spend)],
        )
        for name, path in ("Mission page served", mission.path), ("Home page served", "/"):
            yield name, PAGE_GOAL_MS, [measure_serving_ms(client, path, spend) for _ in range(rounds)]

    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        open_page(page, harness.create_link(mission.path))
        leaves = itertools.islice((each for each in active_sessions if not each.children), rounds)
        timings = [
            measure_render_ms(
                page, f"#session-{leaf.id}", "Awaiting", lambda leaf=leaf: harness.run_on_daemon(leaf.ask)
            )
            for leaf in leaves
        ]
        yield "A subagent's question on screen", CHANGE_GOAL_MS, timings
        open_tasks = [task.key for task in mission.read().tasks if not task.report][:rounds]
        timings = [
            measure_render_ms(
                page, f"#task-{key}", "Done", lambda key=key: mission.report(key, leaveRunning=True)
            )
            for key in open_tasks
        ]
        yield "A task's report on screen", CHANGE_GOAL_MS, timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="samples for each row (default 20)")
    rounds = parser.parse_args().rounds
    print("| 96 tasks, 300 sessions | Samples | Median | Slowest | Goal |\n| --- | --- | --- | --- | --- |")
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        start_blocking_portal("trio") as portal,
        open_harness(portal, Path(temp_directory)) as harness,
    ):
        for name, goal, timings in measure(harness, rounds):
            median, slowest = statistics.median(timings), max(timings)
            print(f"| {name} | {len(timings)} | {median:.0f} ms | {slowest:.0f} ms | {goal} ms |", flush=True)


if __name__ == "__main__":
    main()
