"""`show`, `restore` and `stop --all`, through the executable, a daemon process and the real OpenCode."""

import json

import trio

from tests.cli.shell import run
from tests.support.daemon import Daemon
from tests.support.jobs import jobs  # noqa: F401


async def test_what_a_completed_mission_left_running_is_shown_and_stopped(
    opencode_server,
    scripted_model,
    tmp_path,
    project,
    jobs,  # noqa: F811
):
    async def script(turn):
        await turn.call("shell", command=jobs.build_command("detached"))
        await turn.call("shell", command="sleep 601; true", background=True)
        await turn.call("mission_report", final=True, outcome="completed", summary="Done.")

    scripted_model.script = script
    async with Daemon(tmp_path / "data", opencode_server) as daemon:
        completed = await run(daemon.environment, project, "run", "Start <jobs>")
        shown = await run(daemon.environment, project, "show")
        for output in (completed.stdout, shown.stdout):
            assert (output.count(": sleep 600"), output.count("sleep 601; true")) == (1, 1), output
        mission = json.loads((await run(daemon.environment, project, "show", "--json")).stdout)["mission"]
        async with daemon.http() as http:
            page = await http.get(f"/projects/{mission['projectID']}/missions/{mission['id']}")
        assert "<code>sleep 601; true</code>" in page.text
        await daemon.restart()

        stopped = await run(daemon.environment, project, "stop", "--all")

        assert "1 shell" in stopped.stdout
        assert jobs.list_running() == set()
        assert "Still running" not in (await run(daemon.environment, project, "show")).stdout
        assert "no mission to stop" in (await run(daemon.environment, project, "stop", "--all")).stdout


async def test_after_a_restore_nothing_restarts_and_a_newer_mission_can_be_stopped(
    opencode_server,
    scripted_model,
    tmp_path,
    project,
    jobs,  # noqa: F811
):
    send_started, receive_started = trio.open_memory_channel(10)

    async def script(turn):
        await turn.call("shell", command=jobs.build_command(turn.session_id))
        send_started.send_nowait(turn.session_id)
        await trio.sleep_forever()

    scripted_model.script = script
    async with Daemon(tmp_path / "data", opencode_server) as daemon:
        environment = daemon.environment
        await run(environment, project, "run", "Older", "--detach")
        await receive_started.receive()
        await run(environment, project, "backup", tmp_path / "backup")
        await run(environment, project, "stop", "Older")
        await run(environment, project, "run", "Newer", "--detach")
        newer_id = await receive_started.receive()
        rejected = await run(environment, project, "restore", tmp_path / "backup", status=1)
        assert "missiond shutdown" in rejected.stderr
        daemon.kill()

        await run(environment, project, "restore", tmp_path / "backup")
        await daemon.start()

        assert "Paused: restored from a backup" in (await run(environment, project, "show")).stdout
        assert set(await opencode_server.api("GET", "/api/session/active")) == {newer_id}
        assert jobs.list_running() == {newer_id}
        assert "Newer" in (await run(environment, project, "stop", "--all")).stdout
        assert (await opencode_server.api("GET", "/api/session/active"), jobs.list_running()) == ({}, set())
