"""Pause and Stop on the real OpenCode, beside the procedure that CodeNomad documents.

    python -m benchmarks.halt [--quick] [--shapes 5,53] [--actions stop] [--trials 5]

missiond is timed from the HTTP request to its receipt, journal syncs included. The baseline calls OpenCode
directly and stores nothing. Each has a server of its own, they take turns, and both get a warm-up first.
Open model requests stream a chunk every `--chunk-interval` seconds. With 0 they get no response headers.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from benchmarks.halt_baseline import run_baseline_halt
from missiond.runtime.opencode import OpenCode
from missiond.testing import IsolatedOpenCode, ScriptedModel
from tests.opencode.families import FamilyScript, Plan, build_tree
from tests.support.daemon import Daemon

SHAPES = {
    "5": ("5 mid-turn (2 x 1)", build_tree(2, 1)),
    "53": ("53 mid-turn (4 x 3 x 3)", build_tree(4, 3, 3)),
    "259": ("259 mid-turn (6 x 6 x 6)", build_tree(6, 6, 6)),
    "finished": ("300 finished, 10 mid-turn", Plan((Plan(),) * 9, finished_children=300)),
    "roots": (
        "8 roots, 5 mid-turn each",
        Plan(build_tree(2, 1).children, specialists=(build_tree(2, 1),) * 7),
    ),
    "foreground": ("53 in foreground calls", build_tree(4, 3, 3, parents="await")),
    "idle": ("36 mid-turn under 17 idle", build_tree(4, 3, 3, parents="end")),
    "shells": ("13 mid-turn, a shell each", build_tree(3, 3, background_shell=True)),
    "racing": ("40, each launching every 0.5 s", build_tree(3, 3, 3, parents="launch", leaves="launch")),
}
QUICK_SHAPES = "5,53"
RACING_TRIALS = 20

_WARM_UP_S = 0.5
"""The delay between the family's creation and the halt, in which the runtime collects its garbage."""
_OBSERVATION_S = 0.75
"""How long after the receipt the model is watched."""
_GIVE_UP_S = 85


@dataclass
class Trial:
    receipt_s: float
    last_close_s: float
    runtime_cpu_s: float
    new_requests: int
    claimed_quiet: bool
    was_quiet: bool


async def measure(family, server, halt, is_suspended=False):
    if family.plan.final_action == "launch":
        await family.wait_for_late_children()
    else:
        await trio.sleep(_WARM_UP_S)
    cpu_before, began, claimed_quiet = read_cpu_seconds(server.pid), time.perf_counter(), False
    with trio.move_on_after(_GIVE_UP_S):
        claimed_quiet = await halt()
    ended, cpu = time.perf_counter(), read_cpu_seconds(server.pid) - cpu_before
    await trio.sleep(_OBSERVATION_S)
    requests = family.requests
    late = [request for request in requests if request.opened_at > ended or request.closed_at is None]
    # A suspended session is listed as active, and must have no open request.
    active = set() if is_suspended else await family.list_active(server)
    if claimed_quiet and (late or active):
        print(
            f"Called quiet, but {len(active)} sessions are active, and these requests are late:",
            file=sys.stderr,
        )
        for request in late[:5]:
            state = "was closed" if request.closed_at else "is still open"
            print(
                f"  one that came at {1_000 * (request.opened_at - ended):+.0f} ms {state}", file=sys.stderr
            )
    return Trial(
        receipt_s=ended - began,
        last_close_s=max(request.closed_at or float("inf") for request in requests) - began,
        runtime_cpu_s=cpu,
        new_requests=sum(request.opened_at > began for request in requests),
        claimed_quiet=claimed_quiet,
        was_quiet=not late and not active,
    )


def read_cpu_seconds(pid):
    """Of the main thread, which is the one that OpenCode's work queues for. Linux only."""
    schedstat = Path(f"/proc/{pid}/schedstat")
    return int(schedstat.read_text().split()[0]) / 1e9 if schedstat.exists() else float("nan")


class Missiond:
    def __init__(self, server, workspace, uses_gate):
        self.uses_gate = uses_gate
        self.server = server
        self.workspace = workspace

    async def run_trial(self, family_script, plan, action):
        family = family_script.add_family(plan)
        mission = await family.start(self.workspace, self.server)

        async def halt():
            return (await getattr(mission, action)()).control.complete

        trial = await measure(family, self.server, halt, self.uses_gate and action == "pause")
        await mission.delete(delete_managed_sessions=True)
        return trial


class Baseline:
    def __init__(self, server, directory):
        self.server = server
        self.directory = directory
        self.runtime = OpenCode(server.url, server.password)

    async def run_trial(self, family_script, plan, action):
        family = family_script.add_family(plan)
        for root_plan in (plan, *plan.specialists):
            root = await self.server.api("POST", "/api/session", {"location": {"directory": self.directory}})
            await self.server.api(
                "POST", f"/api/session/{root['id']}/prompt", {"text": family.make_prompt(root_plan)}
            )
        await family.wait_until_complete(self.server)

        async def halt():
            verdicts = []

            async def halt_one(root):
                verdicts.append(await run_baseline_halt(self.runtime, root, cancels_inputs=action == "stop"))

            async with trio.open_nursery() as nursery:
                for root in family.roots:
                    nursery.start_soon(halt_one, root)
            return all(verdicts)

        trial = await measure(family, self.server, halt)
        if not trial.was_quiet:
            await self.server.restart()
        await self.server.reset(keep_locations=True)
        return trial


@asynccontextmanager
async def create_contenders(model, uses_gate):
    with tempfile.TemporaryDirectory() as temp_directory:
        directory_path = Path(temp_directory)
        (project := directory_path / "project").mkdir()
        async with (
            IsolatedOpenCode(directory_path / "baseline", model.port) as baseline_server,
            IsolatedOpenCode(directory_path / "missiond", model.port) as missiond_server,
            Daemon(
                directory_path / "data", missiond_server, config=f"gate = {str(uses_gate).lower()}"
            ) as daemon,
            daemon.client() as client,
        ):
            yield (
                Baseline(baseline_server, str(project)),
                Missiond(missiond_server, await client.open_workspace(project), uses_gate),
            )


def format_row(title, action, baseline_trials, missiond_trials):
    def compute_median_ms(trials, field):
        return 1_000 * statistics.median(getattr(trial, field) for trial in trials)

    def format_ratio(field):
        return f"{compute_median_ms(baseline_trials, field) / compute_median_ms(missiond_trials, field):.1f}x"

    def format_pair(describe):
        return f"{describe(baseline_trials)} / {describe(missiond_trials)}"

    cells = [
        title,
        action.capitalize(),
        f"{compute_median_ms(baseline_trials, 'receipt_s'):,.0f}",
        f"{compute_median_ms(missiond_trials, 'receipt_s'):,.0f}",
        format_ratio("receipt_s"),
        f"{compute_median_ms(missiond_trials, 'runtime_cpu_s'):,.0f}",
        format_pair(
            lambda trials: f"{compute_median_ms(trials, 'last_close_s'):,.0f}".replace("inf", "never")
        ),
        format_ratio("last_close_s"),
        format_pair(lambda trials: statistics.median_high(trial.new_requests for trial in trials)),
        format_pair(lambda trials: f"{sum(trial.was_quiet for trial in trials)} of {len(trials)}"),
    ]
    return f"| {' | '.join(cells)} |"


async def main(options):
    print(f"Medians in ms on {os.cpu_count()} cores. Pairs are baseline / missiond.\n")
    print("| Family | Halt | Baseline | missiond | Ratio | OpenCode's CPU in missiond's time ", end="")
    print(
        "| Last model request closed | Ratio | New model requests | Quiet afterwards |\n"
        + "| --- " * 10
        + "|"
    )
    all_quiet = True
    async with (
        ScriptedModel().serving() as model,
        create_contenders(model, not options.no_gate) as (baseline, missiond),
    ):
        for contender in (baseline, missiond):
            await contender.run_trial(
                FamilyScript(model, options.chunk_interval), build_tree(4, 3, 3), "stop"
            )
        for shape in options.shapes:
            title, plan = SHAPES[shape]
            count = options.racing_trials if shape == "racing" else options.trials
            for action in options.actions:
                baseline_trials, missiond_trials = [], []
                for number in range(count):
                    model.requests.clear()
                    if number < options.trials:  # a race that the baseline loses takes over a minute
                        baseline_trials.append(
                            await baseline.run_trial(
                                FamilyScript(model, options.chunk_interval), plan, action
                            )
                        )
                    missiond_trials.append(
                        await missiond.run_trial(FamilyScript(model, options.chunk_interval), plan, action)
                    )
                print(format_row(title, action, baseline_trials, missiond_trials), flush=True)
                all_quiet &= all(trial.claimed_quiet and trial.was_quiet for trial in missiond_trials)
    if not all_quiet:
        sys.exit("A halt of missiond was incomplete, or left something running.")


def parse_options():
    def parse_subset(choices):
        def parse(text):
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(choices)}")
            return text.split(",")

        return parse

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help=f"one trial each of {QUICK_SHAPES}")
    parser.add_argument("--shapes", type=parse_subset(SHAPES), default=",".join(SHAPES))
    parser.add_argument("--actions", type=parse_subset(("stop", "pause")), default="stop,pause")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--chunk-interval", type=float, default=0.5)
    parser.add_argument("--no-gate", action="store_true", help="run missiond without its plugin")
    parser.add_argument("--racing-trials", type=int, default=RACING_TRIALS)
    if parser.parse_args().quick:
        parser.set_defaults(shapes=QUICK_SHAPES, trials=1, racing_trials=1)
    return parser.parse_args()


if __name__ == "__main__":
    trio.run(main, parse_options())
