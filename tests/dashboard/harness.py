"""A daemon on a Trio thread of its own, and a browser, for code that drives both from the main thread."""

import shutil
from contextlib import contextmanager
from functools import partial
from uuid import uuid4

from playwright.sync_api import sync_playwright

from missiond.common.config import Config
from missiond.server.daemon import open_daemon
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.missions import ControlMission, CreateMission, GetMission, ListMissions
from missiond_protocol.api.workspaces import OpenWorkspace
from tests.support.programs import skip_or_fail

TIMEOUT_MS = 45_000
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        skip_or_fail("Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


def open_page(page, url):
    page.goto(url)
    page.wait_for_selector("body[data-live=true]")


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def drop_next_reply(page, pattern):
    """Let the next request that matches `pattern` reach the daemon, and drop its response."""

    def drop_reply(route):
        route.fetch()
        route.abort()

    page.route(pattern, drop_reply, times=1)


@contextmanager
def open_harness(portal, directory, **config):
    """Start the real server and kernel on the simulated runtime."""
    runtime = SimulatedRuntime()
    serving = open_daemon(Config(data=str(directory / "data"), port=0, **config), runtime=runtime, environ={})
    with portal.wrap_async_context_manager(serving) as daemon:
        yield DashboardHarness(portal, daemon, runtime, directory)


class DashboardHarness:
    def __init__(self, portal, daemon, runtime, directory):
        self.portal, self.daemon, self.runtime, self.directory = portal, daemon, runtime, directory

    def run_on_daemon(self, function, *arguments, **options):
        """Call `function` on the daemon's thread, which runs the kernel and the simulator."""
        return self.portal.call(partial(function, *arguments, **options))

    def perform(self, request):
        return self.run_on_daemon(self.daemon.kernel.perform, request)

    def create_link(self, path="/"):
        return self.run_on_daemon(self.daemon.sign_in_link, path)

    def open_project(self, name="storefront"):
        (self.directory / name).mkdir(exist_ok=True)
        return Project(self, self.perform(OpenWorkspace(directory=str(self.directory / name))).workspace.id)


class Project:
    def __init__(self, harness, workspace_id):
        self.harness, self.id, self.path = harness, workspace_id, f"/projects/{workspace_id}"

    def create(self, objective="Port the parser", **spec):
        request = CreateMission(workspace_id=self.id, request_id=uuid4().hex, objective=objective, **spec)
        return Mission(self.harness, self.harness.perform(request).mission)

    def start(self, objective="Port the parser", **spec):
        mission = self.create(objective, **spec)
        mission.control("start")
        return mission

    def list_missions(self):
        return self.harness.perform(ListMissions(workspace_id=self.id)).missions


class Mission:
    """A mission whose coordinator the test controls. The coordinator's turn stays open."""

    def __init__(self, harness, created):
        self.harness = harness
        self.address = {"workspace_id": created.project_id, "mission_id": created.id}
        self.path = f"/projects/{created.project_id}/missions/{created.id}"
        self.coordinator = harness.runtime[created.coordinator_session_id]

    def read(self):
        return self.harness.perform(GetMission(**self.address)).mission

    def control(self, action):
        return self.harness.perform(ControlMission(**self.address, action=action, request_id=uuid4().hex))

    def call(self, tool, **arguments):
        return self.harness.run_on_daemon(self.coordinator.call, tool, arguments)

    def declare(self, key, title=None, after=(), **fields):
        """Declare a task, and return its assignment prompt if it is native."""
        fields = {"title": title or key, "brief": f"Do this: {title or key}.", "role": "specialist"} | fields
        return self.call("delegate", taskKey=key, blockedBy=list(after), **fields).get("assignmentPrompt")

    def launch(self, prompt="Work on this.", title="Subagent", parent=None):
        return self.harness.run_on_daemon((parent or self.coordinator).launch, prompt, title=title)

    def report(self, key, summary="Done.", outcome="completed", **fields):
        self.call("report", taskKey=key, outcome=outcome, summary=summary, **fields)

    def finish(self, summary="All done.", outcome="completed", **fields):
        self.call("report", final=True, outcome=outcome, summary=summary, **fields)
