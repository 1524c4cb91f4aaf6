"""SIGKILL a daemon at random moments under load, then check that nothing acknowledged is lost or doubled.

    python -m benchmarks.crashes [--kills 200] [--clients 4] [--seed 0]

Clients create, play, edit, pause and stop missions on the real OpenCode, while their scripted coordinators
delegate and report. A request that got no answer is repeated with the same request id, as the manual says.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import trio

from missiond.common.concurrency import Signal
from missiond.testing import IsolatedOpenCode, ScriptedModel
from missiond_protocol.api.missions import (
    ControlMission,
    CreateMission,
    EditMission,
    GetMission,
    ListMissions,
)
from missiond_protocol.api.workspaces import OpenWorkspace
from missiond_protocol.errors import Conflict, Unavailable
from tests.support.daemon import Daemon

MAX_REPLIES_PER_PROCESS = 20
REPORT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 300
IDLE_TIMEOUT_S = 60


@dataclass
class Acknowledged:
    revision: int = 0
    notes: list = field(default_factory=list)
    tasks: set = field(default_factory=set)
    reports: set = field(default_factory=set)


class Load:
    def __init__(self, client, workspace_id):
        self.ending = False
        self.counts = Counter()
        self.answered = Signal()
        self.missions = defaultdict(Acknowledged)
        self._client = client
        self._workspace_id = workspace_id
        self._numbers = itertools.count()
        self._reported = defaultdict(trio.Event)

    async def use_missions(self):
        while not self.ending:
            mission = await self._send_mutation(CreateMission, objective="Carry the load")
            await self._send_mutation(ControlMission, mission_id=mission.id, action="start")
            with trio.move_on_after(REPORT_TIMEOUT_S):
                await self._reported[mission.id].wait()
            await self._send_mutation(ControlMission, mission_id=mission.id, action="pause")
            await self._edit(mission.id)
            await self._send_mutation(ControlMission, mission_id=mission.id, action="start")
            await self._send_mutation(ControlMission, mission_id=mission.id, action="stop")

    async def coordinate(self, turn):
        """It never ends its turn, so a lost Stop shows as an open model request."""
        for _ in range(5):
            key = f"task-{next(self._numbers)}"
            declared = await turn.call(
                "mission_delegate", taskKey=key, title=key, brief="Work", role="specialist"
            )
            if record := self._record_result(declared):
                record.tasks.add(key)
                reported = await turn.call(
                    "mission_report", taskKey=key, outcome="completed", summary="Done."
                )
                if self._record_result(reported):
                    record.reports.add(key)
                    self._reported[reported.json()["missionID"]].set()
        await turn.hang()

    async def list_faults(self):
        found, offset = {}, 0
        while offset is not None:
            page = await self._send_request(
                ListMissions(workspace_id=self._workspace_id, limit=200, offset=offset)
            )
            found |= {mission.id: mission for mission in page.missions}
            offset = page.next_offset
        faults = [f"{id} is lost, or was never asked for" for id in found.keys() ^ self.missions.keys()]
        for id in found.keys() & self.missions.keys():
            mission, record = found[id], self.missions[id]
            checks = {
                "an older revision": mission.revision >= record.revision,
                "lost a task": record.tasks <= {task.key for task in mission.tasks},
                "lost a report": record.reports <= {report.task_key for report in mission.reports},
                "lost or doubled an edit": record.notes
                == [c.notes.after for c in mission.history if c.notes],
                "no confirmed Stop": mission.status == "stopped" and not mission.control.pending,
                "a damaged journal": not mission.damaged,
            }
            faults += [f"{id} has {fault}" for fault, holds in checks.items() if not holds]
        return faults

    async def _edit(self, mission_id):
        notes = f"Edit {next(self._numbers)}"
        while True:
            view = await self._send_request(
                GetMission(workspace_id=self._workspace_id, mission_id=mission_id)
            )
            try:
                await self._send_mutation(
                    EditMission, mission_id=mission_id, notes=notes, expected_revision=view.mission.revision
                )
            except Conflict as conflict:
                if conflict.code != "revision-conflict":
                    raise
            else:
                return self.missions[mission_id].notes.append(notes)

    async def _send_mutation(self, kind, **fields):
        request = kind(workspace_id=self._workspace_id, request_id=str(next(self._numbers)), **fields)
        mission = (await self._send_request(request)).mission
        self._record_revision(mission.id, mission.revision, "Requests acknowledged")
        return mission

    async def _send_request(self, request):
        with trio.fail_after(ANSWER_TIMEOUT_S):
            while True:
                try:
                    return await self._client.perform(request)
                except Unavailable as error:
                    self.counts["Answers lost in flight"] += "may or may not" in str(error)
                    await trio.sleep(0.05)

    def _record_result(self, result):
        if result.error or not result.startswith("{"):
            return None
        return self._record_revision(
            result.json()["missionID"], result.json()["revision"], "Tool calls acknowledged"
        )

    def _record_revision(self, mission_id, revision, count):
        self.counts[count] += 1
        self.answered.notify()
        record = self.missions[mission_id]
        record.revision = max(record.revision, revision)
        return record


async def kill_repeatedly(daemon, load, kills, generator):
    """The seconds from each kill until the daemon was serving again."""
    restarts = []
    for _ in range(kills):
        # Counted in answers and not in time, so that a slow machine gets as far. Some die while recovering.
        for _ in range(generator.randrange(MAX_REPLIES_PER_PROCESS)):
            await load.answered.wait()
        await trio.sleep(generator.uniform(0, 0.05))
        started = time.perf_counter()
        await daemon.restart()
        restarts.append(time.perf_counter() - started)
    return restarts


async def main(temp_directory, options):
    (temp_directory / "project").mkdir()
    async with (
        ScriptedModel().serving() as model,
        IsolatedOpenCode(temp_directory / "opencode", model.port) as opencode,
        Daemon(temp_directory / "data", opencode) as daemon,
        daemon.client() as client,
    ):
        load = Load(
            client,
            (await client.perform(OpenWorkspace(directory=str(temp_directory / "project")))).workspace.id,
        )
        model.script = load.coordinate
        async with trio.open_nursery() as nursery:
            for _ in range(options.clients):
                nursery.start_soon(load.use_missions)
            restarts = await kill_repeatedly(daemon, load, options.kills, random.Random(options.seed))
            load.ending = True

        await daemon.restart()  # so that what is checked is what the disk holds
        faults = await load.list_faults()
        with trio.move_on_after(IDLE_TIMEOUT_S):
            await model.wait_for_open(0)
        faults += [f"{request.session_id} is still at work" for request in model.open_requests]
        roots = await opencode.api("GET", "/api/session?parentID=null&limit=100000")
        if len(roots) != len(load.missions):
            faults.append(f"{len(roots)} coordinators for {len(load.missions)} missions")
        faults += [
            f"logged: {line}" for line in daemon.log.splitlines() if json.loads(line)["level"] == "error"
        ]

    figures = {
        "Kills": options.kills,
        "Missions": len(load.missions),
        **load.counts,
        "Median restart (s)": round(statistics.median(restarts), 2),
        "Faults": len(faults),
    }
    print(
        f"| {' | '.join(figures)} |\n|{' ---: |' * len(figures)}\n| {' | '.join(map(str, figures.values()))} |"
    )
    return "\n".join(faults) or None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as directory_path:
        sys.exit(trio.run(main, Path(directory_path), parser.parse_args()))
