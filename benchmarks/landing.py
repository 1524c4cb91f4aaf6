"""The diff, the landing, a check's output and the diff page at scale: `python -m benchmarks.landing`.

The real server and kernel run on the simulated runtime, with the real Git and Chromium. The bare Git commands
run on a second worktree of the same repository, with other changes of the same size.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import psutil
from anyio.from_thread import start_blocking_portal

from missiond_protocol.api.review import GetDiff, LandMission
from tests.checks.support import make_user_repository
from tests.dashboard.harness import launch_chromium, open_harness, open_page
from tests.worktrees.support import run_git

MAX_RATIO = 1.5
CHANGED_LINES_PER_FILE = 40
BARE_DIFF = (
    'cp "$(git rev-parse --git-path index)" "$SCRATCH" && export GIT_INDEX_FILE="$SCRATCH" '
    "&& git add --all && git diff --cached main"
)
BARE_COMMIT = "git add --all && git commit --quiet --message Work"
NEXT_FRAME = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def measure_s(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def run_shell(directory, command, **variables):
    subprocess.run(
        command, shell=True, cwd=directory, env=os.environ | variables, check=True, stdout=subprocess.PIPE
    )


def get_path(index):
    return f"package{index // 100}/module{index}.py"


def import_files(root, file_count):
    entries = "".join(
        f"M 644 inline {get_path(index)}\ndata <<END\nINDEX = {index}\nEND\n" for index in range(file_count)
    )
    header = "commit refs/heads/main\ncommitter A <a@example.invalid> 0 +0000\ndata 0\n"
    stream = f"{header}from refs/heads/main^0\n{entries}"
    subprocess.run(["git", "fast-import", "--quiet"], cwd=root, input=stream, text=True, check=True)
    run_git(root, "reset", "--hard", "--quiet")
    run_git(root, "config", "gc.auto", "0")


def change_files(directory, indexes):
    # Git rereads every file that is as new as its index, so the checkout's second must pass first.
    time.sleep(1.1)
    run_git(directory, "status")
    for index in indexes:
        with Path(directory, get_path(index)).open("a") as file:
            file.writelines(
                f'def get_{n}(key):  return lookup("{index}", key) + {n}\n'
                for n in range(CHANGED_LINES_PER_FILE)
            )


def print_comparison(name, missiond_s, git_s):
    verdict = "ok" if missiond_s <= MAX_RATIO * git_s else "OVER"
    print(f"{name:32}{missiond_s:8.2f} s{git_s:8.2f} s{missiond_s / git_s:7.2f}x  {verdict}", flush=True)


def finish_mission(mission):
    mission.finish()
    mission.harness.run_on_daemon(mission.coordinator.finish)


def measure_repository(harness, file_count, changed_count):
    root, bare = make_user_repository(harness.directory / "large"), harness.directory / "bare"
    import_files(root, file_count)
    mission = harness.open_project("large").start(worktree=True, checks=["true"])
    run_git(root, "worktree", "add", "--quiet", "-b", "bare", str(bare))
    step = file_count // changed_count
    change_files(mission.read().directory, range(0, file_count, step))
    change_files(bare, range(1, file_count, step))
    run_git(root, "status")
    os.sync()

    print(f"{file_count:,} files, {changed_count} changed".ljust(32) + "  missiond  bare Git")
    read_diff = partial(harness.perform, GetDiff(**mission.address))
    read_bare_diff = partial(run_shell, bare, BARE_DIFF, SCRATCH=str(harness.directory / "index"))
    samples = [(measure_s(read_diff), measure_s(read_bare_diff)) for _ in range(5)]
    print_comparison("Diff, median of 5", *map(statistics.median, zip(*samples, strict=True)))
    commit_s, bare_commit_s = (
        measure_s(partial(finish_mission, mission)),
        measure_s(partial(run_shell, bare, BARE_COMMIT)),
    )
    print(f"{'Check and commit (no goal)':32}{commit_s:8.2f} s{bare_commit_s:8.2f} s")
    page_figures = measure_page(harness, mission, changed_count * CHANGED_LINES_PER_FILE)

    # The target moves, so that both have to merge. The bare commands merge in the worktree too.
    run_git(root, "commit", "--allow-empty", "--message", "Move the target")
    os.sync()
    bare_s = measure_s(
        partial(
            run_shell,
            root,
            f"git -C {bare} merge -q --no-edit main && git merge -q --ff-only bare && git worktree remove {bare}",
        )
    )
    os.sync()
    landing_s = measure_s(partial(harness.perform, LandMission(**mission.address)))
    landing = mission.read().landing
    assert (landing.status, landing.error) == ("landed", None), landing
    print_comparison("Merge, land, remove the worktree", landing_s, bare_s)
    print(page_figures)


def measure_page(harness, mission, line_count):
    with launch_chromium() as browser:
        page = browser.new_page()
        open_page(page, harness.create_link(mission.path))

        def measure_click_s(locator, selector):
            return measure_s(
                lambda: (
                    locator.dispatch_event("click"),
                    page.wait_for_selector(selector),
                    page.evaluate(NEXT_FRAME),
                )
            )

        open_s = measure_click_s(page.locator("#checks header a"), "#file-0")
        comment_s = measure_click_s(page.locator("[data-line]").first, "[data-location]")
        next_s = measure_click_s(page.locator(".pager a").first, "#diff:not(:has(#file-0))")
    return (
        f"Diff page, {line_count:,} changed lines: opens in {open_s:.2f} s, "
        f"next page {next_s:.2f} s, comment {comment_s:.2f} s"
    )


def measure_memory(harness, output_bytes):
    make_user_repository(harness.directory / "small")
    mission = harness.open_project("small").start(checks=[f"yes 'a line of output' | head -c {output_bytes}"])
    process, finished = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory():
        while not finished.wait(0.01):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample_memory).start()
    try:
        duration_s = measure_s(partial(finish_mission, mission))
    finally:
        finished.set()
    (run,) = mission.read().check_runs
    print(
        f"A check prints {run.log_bytes / 1e9:g} GB in {duration_s:.1f} s: "
        f"daemon memory {samples[0] / 1e6:.0f} MB before, {max(samples) / 1e6:.0f} MB at most"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--changed", type=int, default=500)
    parser.add_argument("--output-bytes", type=int, default=10**9)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        start_blocking_portal("trio") as portal,
        open_harness(portal, Path(directory).resolve()) as harness,
    ):
        measure_repository(harness, arguments.files, arguments.changed)
        measure_memory(harness, arguments.output_bytes)


if __name__ == "__main__":
    main()
