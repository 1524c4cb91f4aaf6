"""Budget overshoot on the real OpenCode, with and without the gate, for a model that answers at once.

    python -m benchmarks.overshoot [--quick] [--trials 20] [--baseline-trials 3]

The figures are counted at OpenCode and at the model, not by missiond. A cut request counts in full.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import trio

import missiond
from missiond.testing import IsolatedOpenCode, ScriptedModel
from tests.gate.support import launch_forever, spend_forever, start_mission, wait_for_budget_pause

COST_PER_REQUEST = 0.002
TOKENS_PER_REQUEST = 1_100
# The limits are not multiples of a request's usage. The last item is the largest ratio that the gate allows.
BUDGETS = {
    "sessions": (50, launch_forever, 1),
    "cost": (0.101, spend_forever, 1.05),
    "tokens": (56_000, spend_forever, 1.05),
}


async def run_trial(workspace, server, model, name):
    limit, model.script, _ = BUDGETS[name]
    model.requests.clear()
    mission = await start_mission(workspace, budget=missiond.Budget(**{name: limit}))
    assert (await wait_for_budget_pause(mission)).control.complete
    await mission.stop()
    used = {
        "sessions": len(await server.api("GET", "/api/session?limit=100000")),
        "cost": len(model.requests) * COST_PER_REQUEST,
        "tokens": len(model.requests) * TOKENS_PER_REQUEST,
    }
    await mission.delete()
    await server.reset(keep_locations=True)
    return used[name] / limit


async def measure_ratios(directory, model, trial_count, *, uses_gate):
    (project := directory / "project").mkdir(parents=True)
    async with IsolatedOpenCode(directory / "opencode", model.port) as server:
        runtime = missiond.OpenCode(server.url, server.password, gate=uses_gate)
        async with missiond.open_kernel(directory / "data", runtime=runtime) as kernel:
            workspace = await kernel.open_workspace(project)
            return {
                name: [await run_trial(workspace, server, model, name) for _ in range(trial_count)]
                for name in BUDGETS
            }


async def main(directory, options):
    async with ScriptedModel().serving() as model:
        baseline = await measure_ratios(
            directory / "baseline", model, options.baseline_trials, uses_gate=False
        )
        gated = await measure_ratios(directory / "gated", model, options.trials, uses_gate=True)
    print("| Budget | Limit | Used / limit without the gate | With the gate |\n" + "| --- " * 4 + "|")
    for name, (limit, _, _) in BUDGETS.items():
        cells = [
            f"{min(each):.3f} to {max(each):.3f} in {len(each)} trials"
            for each in (baseline[name], gated[name])
        ]
        print(f"| {name} | {limit:,} | {' | '.join(cells)} |")
    if any(max(gated[name]) > max_ratio for name, (_, _, max_ratio) in BUDGETS.items()):
        sys.exit("A budget was exceeded by more than the gate allows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="2 trials, and 1 of the baseline")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--baseline-trials", type=int, default=3)
    if parser.parse_args().quick:
        parser.set_defaults(trials=2, baseline_trials=1)
    with tempfile.TemporaryDirectory() as temp_directory:
        trio.run(main, Path(temp_directory), parser.parse_args())
