"""Schemathesis against the OpenAPI document. Set FUZZ_EXAMPLES for a longer run."""

import logging
import os
import subprocess
import sys
import zlib
from pathlib import Path

import msgspec
import pytest
import trio

from missiond_protocol.api.missions import ControlMission, CreateMission, ListMissions
from missiond_protocol.api.routes import list_routes
from missiond_protocol.api.schedules import Clock, CreateSchedule
from missiond_protocol.api.workspaces import Backup, OpenWorkspace

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "4"))
CHECKS = "status_code_conformance,content_type_conformance,response_schema_conformance"


class Confinement:
    """Maps generated paths into a temporary directory, and most generated ids to real ones."""

    def __init__(self, perform, scratch):
        self.performed = set()
        self._perform = perform
        self._scratch = scratch
        self._count = 0

    async def __call__(self, request):
        self.performed.add(type(request))
        paths = ["directory", "location", *(["path"] if isinstance(request, Backup) else [])]
        changes = {
            name: self._map_path(getattr(request, name)) for name in paths if getattr(request, name, None)
        }
        self._count += 1
        if self._count % 5:
            real = await self._real_ids()
            changes |= {name: value for name, value in real.items() if getattr(request, name, None)}
        return await self._perform(msgspec.structs.replace(request, **changes))

    def _map_path(self, path):
        if zlib.crc32(path.encode()) % 2:
            return str(self._scratch)
        return str(self._scratch / ("x" + path.replace("/", "_")))

    async def _real_ids(self):
        """Every so often the mission and the schedule are replaced, since requests stop and delete them."""
        workspace = (await self._perform(OpenWorkspace(directory=str(self._scratch)))).workspace.id
        ours = {"workspace_id": workspace, "request_id": f"real {self._count}"}
        if self._count % 20 == 1:
            for old in (await self._perform(ListMissions(workspace_id=workspace, active=True))).missions:
                await self._perform(ControlMission(mission_id=old.id, action="stop", **ours))
            self._mission = (await self._perform(CreateMission(objective="Take what comes", **ours))).mission
            await self._perform(ControlMission(mission_id=self._mission.id, action="start", **ours))
        if self._count == 1:
            daily = Clock(time="03:00", zone="UTC")
            self._schedule = (
                await self._perform(CreateSchedule(instructions="Tidy", clock=daily, **ours))
            ).schedule
        return {
            "workspace_id": workspace,
            "mission_id": self._mission.id,
            "schedule_id": self._schedule.id,
            "session_id": self._mission.coordinator_session_id,
        }


@pytest.mark.timeout(180 + 10 * EXAMPLES)
async def test_no_generated_request_fails_unexpectedly(daemon, project, tmp_path, monkeypatch, caplog):
    confinement = Confinement(daemon.kernel.perform, project)
    monkeypatch.setattr(daemon.kernel, "perform", confinement)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{daemon.url}/api/openapi.json"),
        *("--header", f"Authorization: Bearer {daemon.token}", "--checks", CHECKS),
        *("--max-examples", str(EXAMPLES), "--phases", "fuzzing" if EXAMPLES < 20 else "coverage,fuzzing"),
        *("--generation-deterministic", "--suppress-health-check", "all", "--request-timeout", "60"),
    ]
    result = await trio.run_process(
        command,
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
    )
    print(result.stdout.decode())
    assert result.returncode == 0
    # A 503 is a legal answer, so a crash shows only in the log.
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    assert len(confinement.performed) > len(list_routes()) * 0.8
