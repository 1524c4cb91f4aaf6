"""`run --ci`: the result document, and the shutdown of the processes that the command started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

lazy import psutil

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api.missions import MissionView
from missiond_protocol.api.workspaces import ListWorkspaces

from .launch import stop_daemon
from .scope import Scope
lazy from ..runtime.opencode.service import Service
lazy from ..runtime.redaction import Redactor

_SERVICE_EXIT_TIMEOUT_S = 10


class CiResult(MissionView):
    reason: str
    """The status, the pause reason, `not-landed`, `signal`, `needs-input`, `stalled` or `failing`."""
    attention: list[AttentionItem]
    """The questions and permission requests that were open before the Stop."""
    halted: bool
    """Whether a receipt confirms that nothing of the mission still runs."""


def get_end_reason(view: MissionView) -> str:
    mission, activity = view.mission, view.activity
    if mission.landing and mission.landing.status == "failed":
        return "not-landed"
    if mission.status != "active":
        return mission.status
    if mission.run_state != "running":
        return mission.pause_reason or mission.run_state
    if mission.damaged or activity.failing:
        return "failing"
    return "stalled" if activity.stalls and not activity.needs_you else "needs-input"


@contextmanager
def stop_started_processes(scope: Scope) -> Iterator[None]:
    """Stop the daemon and the OpenCode service if they start within the block, and no other mission runs."""
    had_daemon = scope.find_daemon()
    try:
        yield
    finally:
        daemon = None if had_daemon else scope.find_daemon()
        if daemon and not any(project.running for project in scope.perform(ListWorkspaces()).workspaces):
            service = Service(os.environ, Redactor({})).read_registration()
            children = psutil.Process(daemon.pid).children(recursive=True)
            started = [child for child in children if service and child.pid == service.pid]
            stop_daemon(scope.data_dir, daemon)
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            psutil.wait_procs(started, _SERVICE_EXIT_TIMEOUT_S)
