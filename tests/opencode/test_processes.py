"""Stop and detached processes, on the real OpenCode."""

import os

import trio

import missiond
from missiond.common.processes import find_listener
from missiond.runtime.opencode import OpenCode
from missiond.testing import IsolatedOpenCode
from tests.support.daemon import Daemon
from tests.support.jobs import jobs  # noqa: F401

JOB_TEMPLATES = {
    "timeout": "timeout 600 {} &",
    "nohup": "nohup {} &",
    "setsid": "setsid {} &",
}


def open_kernel(server, data_directory):
    return missiond.open_kernel(data_directory, runtime=OpenCode(server.url, server.password))


async def test_stop_terminates_detached_jobs_but_not_those_from_before_joining(
    opencode_server,
    scripted_model,
    tmp_path,
    location,
    jobs,  # noqa: F811
):
    started = trio.Event()

    async def run_earlier_job(turn):
        await turn.call("shell", command=jobs.build_command("earlier"))

    async def run_mission_jobs(turn):
        if turn.parent_id:
            await turn.call("shell", command=jobs.build_command("child", prelude="trap '' TERM;"))
            return
        for name, template in JOB_TEMPLATES.items():
            await turn.call("shell", command=jobs.build_command(name, template))
        await turn.subagent("Start a job.")
        started.set()
        await trio.sleep_forever()

    scripted_model.script = run_earlier_job
    await opencode_server.api("POST", "/api/session", {"id": "ses_user", "location": {"directory": location}})
    await opencode_server.api("POST", "/api/session/ses_user/prompt", {"text": "Start a job."})
    await opencode_server.api("POST", "/api/experimental/session/ses_user/wait")
    scripted_model.script = run_mission_jobs
    async with open_kernel(opencode_server, tmp_path / "data") as kernel:
        workspace = await kernel.open_workspace(location)
        mission = await workspace.create_mission("Start jobs", coordinator_session_id="ses_user")
        await mission.play()
        await started.wait()
        assert jobs.list_running() == {"earlier", "child", *JOB_TEMPLATES}

        [receipt] = (await mission.stop()).control.receipts

    assert jobs.list_running() == {"earlier"}
    assert receipt.descendants.complete
    assert receipt.descendants.processes in (4, 5)  # `timeout` may forward SIGTERM to its child first


class MarkedOpenCode(IsolatedOpenCode):
    """A server that was started from a shell of the session `ses_user`."""

    @property
    def environment(self):
        return super().environment | {"OPENCODE_SESSION_ID": "ses_user"}


async def test_a_daemon_and_a_server_that_inherited_the_session_id_survive_the_stop(
    scripted_model,
    tmp_path,
    location,
    jobs,  # noqa: F811
):
    started = trio.Event()

    async def script(turn):
        await turn.call("shell", command=jobs.build_command("job"))
        started.set()
        await trio.sleep_forever()

    scripted_model.script = script
    async with (
        MarkedOpenCode(tmp_path / "opencode", scripted_model.port) as server,
        Daemon(tmp_path / "data", server, environment={"OPENCODE_SESSION_ID": "ses_user"}) as daemon,
        daemon.client() as client,
    ):
        await server.api("POST", "/api/session", {"id": "ses_user", "location": {"directory": location}})
        workspace = await client.open_workspace(location)
        mission = await workspace.create_mission("Start a job", coordinator_session_id="ses_user")
        # After the restarts, both processes are newer than the mission, so their age does not exclude them.
        await server.restart()
        await daemon.restart()
        await mission.play()
        await started.wait()

        [receipt] = (await mission.stop()).control.receipts

        assert (receipt.descendants.complete, receipt.descendants.processes) == (True, 1)
        assert jobs.list_running() == set()
        assert await server.api("GET", "/api/session/active") == {}
        assert (await mission.snapshot()).status == "stopped"


async def test_a_pid_from_another_namespace_is_not_taken_for_the_server(opencode_server):
    port = int(opencode_server.url.rpartition(":")[2])

    assert find_listener(opencode_server.pid, [port]).pid == opencode_server.pid
    assert find_listener(os.getpid(), [port]) is None
