"""Write a journal from requests with fixed ids, so that later versions can be tested on replaying them.

    python -m tests.stored_formats.write_requests

Run it once for each new format, with the release that introduces that format.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import trio
import trio.testing

import missiond
from missiond.journal.sqlite_schema import FORMAT
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import ControlMission, CreateMission, EditMission
from missiond_protocol.api.schedules import ControlSchedule, CreateSchedule


async def send_requests(kernel):
    """Return the final revisions of the mission and the schedule. A replay changes neither."""
    project = {"workspace_id": (await kernel.open_workspace("/")).id}
    options = {"notes": "Keep the API.", "budget": missiond.Budget(tokens=9_000), "nudges": 2}
    created = await kernel.perform(
        CreateMission(**project, request_id="create", objective="Port it", **options)
    )
    mission, coordinator = (
        {**project, "mission_id": created.mission.id},
        created.mission.coordinator_session_id,
    )
    await kernel.perform(EditMission(**mission, request_id="edit", expected_revision=1, objective="Port all"))
    await kernel.perform(ControlMission(**mission, request_id="play", action="start"))
    task = {"title": "Lexer", "brief": "Port the lexer.", "role": "specialist"}
    revision = {
        "expectedRevision": 5,
        "requestID": "revise",
        "reason": "More.",
        "addTasks": [{"key": "docs", **task}],
    }
    await kernel.call_tool(coordinator, "delegate", {"taskKey": "lexer", **task})
    await kernel.call_tool(coordinator, "revise", revision)
    await kernel.call_tool(
        coordinator, "report", {"taskKey": "lexer", "outcome": "completed", "summary": "Done."}
    )
    briefing = {"requestID": "first", "basedOnRevision": 7, "summary": "Halfway."}
    result = await kernel.call_tool(coordinator, "briefing", briefing)
    clock = missiond.Clock(time="06:30", zone="Europe/Paris")
    reply = await kernel.perform(
        CreateSchedule(**project, request_id="create", instructions="Triage", clock=clock)
    )
    reply = await kernel.perform(
        ControlSchedule(**project, schedule_id=reply.schedule.id, request_id="stop", action="stop")
    )
    return result["revision"], reply.schedule.revision


async def main(data_directory):
    async with missiond.open_kernel(data_directory, runtime=SimulatedRuntime()) as kernel:
        print("Revisions:", await send_requests(kernel))
    with closing(sqlite3.connect(Path(data_directory, "journal.sqlite3"))) as journal:
        journal.execute("VACUUM INTO ?", [str(Path(__file__).with_name(f"requests-{FORMAT}.sqlite3"))])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory, clock=trio.testing.MockClock(autojump_threshold=0))
