"""Runs the CLI in the test process, with access to the daemon's simulated runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import trio
from click.testing import CliRunner

from missiond.cli.app import missiond
from missiond_protocol.api.missions import GetMission


def invoke(*arguments, status=0, **options):
    result = CliRunner().invoke(missiond, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


class CliHarness:
    def __init__(self, portal, kernel, runtime, project):
        self.kernel, self.runtime, self.project = kernel, runtime, project
        self._portal = portal

    def __call__(self, *arguments, **options):
        """Run a command, check its exit status, and return its output."""
        return invoke(*arguments, **options).output

    def json(self, *arguments, **options):
        return json.loads(invoke(*arguments, "--json", **options).stdout)

    def run_on_daemon(self, function, *arguments, **options):
        """Call `function` on the daemon's thread, via a worker, since an async test may not block."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._portal.call, partial(function, *arguments, **options)).result()

    def start_background(self, function):
        return self._portal.start_task_soon(function)

    def start(self, objective="Port the parser", *options):
        return self.json("run", objective, "--detach", *self._get_sharing_options(), *options)["mission"]

    def prepare(self, objective="Port the parser", *options):
        return self.json("run", objective, "--prepare", *self._get_sharing_options(), *options)["mission"]

    def _get_sharing_options(self):
        """Outside Git, a second mission in the directory needs consent."""
        return [] if (self.project / ".git").exists() else ["--no-worktree"]

    def start_schedule_run(self):
        """Trigger a run of a new, paused schedule, and return its id once it is active."""
        started = trio.Event()
        self.runtime.listen(lambda _: self.runtime.busy and started.set())
        self("schedule", "add", "Triage", "--cron", "0 9 * * 1-5", "--zone", "UTC")
        run = self.json("schedule", "run-now", "Triage")["schedule"]["pending"]["missionID"]
        self.run_on_daemon(started.wait)
        return run

    def get_coordinator(self, mission):
        return self.runtime[mission["coordinatorSessionId"]]

    def call_tool(self, mission, tool, **arguments):
        return self.run_on_daemon(self.kernel.call_tool, mission["coordinatorSessionId"], tool, arguments)

    def declare(self, mission, key, title=None, **fields):
        fields = {"title": title or key.title(), "brief": f"Do {key}.", "role": "specialist"} | fields
        return self.call_tool(mission, "delegate", taskKey=key, **fields)

    def launch(self, mission, key, title=None, **fields):
        """Declare a task, and return the subagent that works on it."""
        prompt = self.declare(mission, key, title, **fields)["assignmentPrompt"]
        child = self.run_on_daemon(self.get_coordinator(mission).launch, prompt, title=title or key.title())
        self.wait(mission, lambda view: key in view.activity.tasks and view.activity.tasks[key].active)
        return child

    def wait(self, mission, condition):
        return self.run_on_daemon(self.wait_until, mission, condition)

    async def wait_until(self, mission, condition):
        request = GetMission(workspace_id=mission["projectID"], mission_id=mission["id"])
        with trio.fail_after(60):
            async with self.kernel.changes(mission["id"]) as changes:
                while not condition(view := await self.kernel.perform(request)):
                    await anext(changes)
        return view

    def wait_for_input(self, mission, count=1):
        self.wait(mission, lambda view: view.activity.needs_you == count)
