"""Add a playbook of your own: release notes that cannot be finished until someone has checked them."""

import tempfile
from typing import Annotated, Any

import msgspec
import trio

import missiond
from missiond.rules.playbooks import Playbook, Role, broken_rule, parse_artifact
from missiond.rules.state import MissionState
from missiond.testing import SimulatedRuntime
from missiond_protocol.errors import MissionError
from missiond_protocol.plan import Task
from missiond_protocol.tools import FileReport


class FactCheck(msgspec.Struct):
    claims: Annotated[list[str], msgspec.Meta(min_length=1)]


class ReleaseNotes(Playbook):
    id = "release-notes"
    name = "Release notes"
    description = "Write release notes, and check every claim in them."
    method = "Have a writer draft the notes from the log, then have a checker verify the draft."
    roles = (
        Role(key="writer", job="Draft the notes from the commits since the last tag."),
        Role(key="checker", job="Verify each claim against the code.", artifact='{"claims": ["…"]}'),
    )

    def check_report(self, mission: MissionState, task: Task, report: FileReport) -> Any:
        if task.role == "checker" and report.outcome == "completed":
            return msgspec.to_builtins(parse_artifact(self.role(task.role), report.artifact, FactCheck))
        return report.artifact

    def check_finish(self, mission: MissionState) -> None:
        if not any(task.role == "checker" for task in mission.live_tasks()):
            raise broken_rule("Nobody has checked the notes. Add a checker task.")


async def main(directory: str) -> None:
    async with missiond.open_kernel(
        directory, runtime=SimulatedRuntime(), playbooks=[ReleaseNotes()]
    ) as kernel:
        workspace = await kernel.open_workspace(directory)
        mission = await workspace.create_mission("Write the notes for 2.0", template="release-notes")
        await mission.play()

        async def call(tool: str, **arguments: Any) -> None:
            """Stand in for the coordinator's model."""
            try:
                print((await kernel.call_tool(mission.coordinator, tool, arguments))["disposition"])
            except MissionError as error:
                print(f"{error.code}: {error}")

        done = {"outcome": "completed", "summary": "The notes are accurate."}
        await call("report", final=True, **done)
        await call("delegate", taskKey="check", title="Check", brief="Check NOTES.md.", role="checker")
        await call("report", taskKey="check", **done)
        await call("report", taskKey="check", artifact={"claims": ["Start-up is faster"]}, **done)
        await call("report", final=True, **done)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, scratch)
