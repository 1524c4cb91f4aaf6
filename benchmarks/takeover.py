"""How long a project is without an owner: two daemons on PostgreSQL and the real OpenCode, default settings.

    python -m benchmarks.takeover [--trials 3]

The owner is struck while its mission has four sessions in mid-turn. At that moment a Stop is sent to the
other daemon. The time runs until that Stop comes back with a complete receipt.
"""

import argparse
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

import trio

from missiond.testing import IsolatedOpenCode, ScriptedModel
from tests.cluster.pair import make_launch_script, open_pair, read_mission_from, wait_for_open_requests
from tests.support.postgresql import PostgreSQL

SUBAGENTS = 3
BLOWS = {
    "Killed (SIGKILL)": signal.SIGKILL,
    "Frozen (SIGSTOP)": signal.SIGSTOP,
    "Shut down (SIGTERM)": signal.SIGTERM,
}


async def measure_takeover_s(directory_path, opencode, model, database_url, blow):
    async with open_pair(directory_path, opencode, database_url) as pair:
        (directory_path / "project").mkdir()
        workspace = await pair.via_first.open_workspace(directory_path / "project")
        mission = await read_mission_from(pair.via_second, await workspace.create_mission("Port the parser"))
        await mission.play()
        await wait_for_open_requests(model, SUBAGENTS)
        await trio.sleep(random.random())  # anywhere between two renewals of the lease

        started = time.perf_counter()
        os.kill(pair.first.pid, blow)
        if blow == signal.SIGTERM:
            await pair.first.terminate()  # or it might still carry the Stop out itself
        stopped = await mission.stop()
        seconds = time.perf_counter() - started
        assert stopped.control.receipts[0].descendants.complete
        await model.wait_for_open(0)
        return seconds


async def measure(directory_path, postgresql, trials):
    print(f"| The owner is | Until a Stop is complete, median of {trials} | Worst |\n| --- | ---: | ---: |")
    async with (
        ScriptedModel(make_launch_script(SUBAGENTS)).serving() as model,
        IsolatedOpenCode(directory_path / "opencode", model.port) as opencode,
    ):
        for name, blow in BLOWS.items():
            times = [
                await measure_takeover_s(
                    directory_path / f"{blow.name}-{trial}", opencode, model, postgresql.new_database(), blow
                )
                for trial in range(trials)
            ]
            print(f"| {name} | {statistics.median(times):.1f} s | {max(times):.1f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trials", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_path, PostgreSQL(fsync=True) as postgresql:
        trio.run(measure, Path(directory_path).resolve(), postgresql, options.trials)


if __name__ == "__main__":
    main()
