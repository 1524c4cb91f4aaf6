"""Time usage, search and the home page over HTTP, with many finished missions in the journal.

    python -m benchmarks.history [--projects 5] [--finished 100000] [--rounds 9]

Every mission really runs, on the simulator, with two tasks and about 1 kB of random words in its reports.
"""

import argparse
import random
import statistics
import string
import tempfile
import time
from itertools import count
from pathlib import Path

import httpx
import trio

from benchmarks.scale import populate_journal
from missiond.common.config import Config
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.server import CreateSignInLink

RARE_WORD = "deadlock-7"


async def add_history(directory, options):
    generator, numbers = random.Random(0), count()
    words = [
        "".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 9))) for _ in range(5_000)
    ]

    def generate_text():
        return " ".join(generator.choices(words, k=45))

    async def run_mission(kernel, runtime, workspace):
        suffix = f" {RARE_WORD}" if next(numbers) < options.projects else ""
        mission = await workspace.create_mission(f"Port the parser {generate_text()[:80]}{suffix}")
        await mission.play()
        for key in ("lexer", "grammar"):
            task = {"taskKey": key, "title": key, "brief": "Port it.", "role": "specialist"}
            await kernel.call_tool(mission.coordinator, "delegate", task)
            report = {"taskKey": key, "outcome": "completed", "summary": generate_text()}
            await kernel.call_tool(mission.coordinator, "report", report)
        runtime[mission.coordinator].spend(cost=0.25, tokens=1_000)
        final = {"final": True, "outcome": "completed", "summary": generate_text()}
        await kernel.call_tool(mission.coordinator, "report", final)
        runtime[mission.coordinator].delete()

    await populate_journal(directory, options, run_mission, options.finished)


async def main(directory, options):
    if not (directory / "data").exists():
        await add_history(directory, options)
    config = Config(port=0, data=str(directory / "data"))
    async with (
        open_daemon(config, runtime=SimulatedRuntime(), environ={}) as daemon,
        httpx.AsyncClient(base_url=daemon.url, follow_redirects=True, trust_env=False, timeout=None) as http,
    ):
        headers = {"authorization": f"Bearer {daemon.token}"}
        link = await http.post(CreateSignInLink.route.split()[1], json={}, headers=headers)
        root = (await http.get(link.json()["url"])).url.path.rstrip("/")
        project = f"{root}/api/workspaces/{(await daemon.kernel.workspaces())[0].id}"
        paths = {
            "Usage of a project": f"{project}/usage",
            "The same, with 200 missions itemized": f"{project}/usage?missions=200",
            "Search of a project, in every mission": f"{project}/missions?outline=true&limit=20&grep=the+parser",
            "The same, in its oldest mission only": f"{project}/missions?outline=true&limit=20&grep={RARE_WORD}",
            "Home page": f"{root}/",
            "Usage page": f"{root}/usage",
            "Search page, in every mission": f"{root}/search?text=the+parser",
            "The same, in the oldest missions only": f"{root}/search?text={RARE_WORD}",
        }
        print(f"| {options.finished:,} missions in {options.projects} projects | First, ms | Median, ms |")
        print("| --- | ---: | ---: |")
        for name, path in paths.items():
            samples = []
            for _ in range(options.rounds):
                started = time.perf_counter()
                (await http.get(path)).raise_for_status()
                samples.append(1_000 * (time.perf_counter() - started))
            print(f"| {name} | {samples[0]:.0f} | {statistics.median(samples):.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--projects", type=int, default=5)
    parser.add_argument("--finished", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--directory", type=Path, help="keep the journal here, and reuse it if it exists")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        trio.run(main, arguments.directory or Path(temp_directory), arguments)
