"""The real command line, daemon and OpenCode, with a scripted model."""

import trio

from tests.checks.support import IS_FIXED, install_program, is_running, make_user_repository, wait_for_output
from tests.cli.shell import run
from tests.support.daemon import Daemon
from tests.worktrees.support import read_files, run_git

REPORT = {"final": True, "outcome": "completed", "summary": "915 passed."}


async def test_a_false_claim_a_correction_a_follow_up_and_a_landing(
    opencode_server, scripted_model, tmp_path
):
    results = []

    async def script(turn):
        if results:
            await turn.call("shell", command="echo more > more.txt")
        else:
            results.append(await turn.call("shell", command='echo "$PATH"'))
            results.append(await turn.call("mission_report", **REPORT))
            await turn.call("shell", command="echo fixed > notes.txt")
        await turn.call("mission_report", **REPORT)
        return "Finished."

    scripted_model.script = script
    root = make_user_repository(tmp_path / "project")
    (root / ".git/info/exclude").write_text(".venv\n")
    async with Daemon(tmp_path / "data", opencode_server) as daemon:
        environment = daemon.environment | {"PATH": install_program(root / ".venv/bin", "python", "true")}
        first = await run(
            environment, root, "run", "Fix the notes", "--worktree", "--check", f"cat notes.txt; {IS_FIXED}"
        )
        await run(environment, root, "continue", "Fix the", "Add more")
        landed = await run(environment, root, "land")
    assert "/bin" in results[0]
    assert str(root) not in results[0]
    assert "exit status 1" in results[1]
    assert all(text in first.stdout for text in ("│ two", "│ fixed", "Verified by missiond"))
    assert "Landed on main" in landed.stdout
    assert read_files(root).items() >= {"notes.txt": "fixed\n", "more.txt": "more\n"}.items()
    assert len(run_git(root, "worktree", "list").splitlines()) == 1


async def test_a_check_that_a_sigkill_cuts_short_runs_again(opencode_server, scripted_model, tmp_path):
    restarted = trio.Event()

    async def script(turn):
        await turn.call("shell", command="echo fixed > notes.txt")
        while (await turn.call("mission_report", **REPORT)).error:
            await restarted.wait()
        return "Finished."

    scripted_model.script = script
    root = make_user_repository(tmp_path / "project")
    check = f"touch output.log; [ -f {tmp_path}/go ] && exit; setsid sleep 600 & echo $! $$ started; wait"
    async with Daemon(tmp_path / "data", opencode_server) as daemon, daemon.client() as client:
        mission = await (await client.open_workspace(root)).create_mission(
            "Fix the notes", checks=[check], land=True
        )
        await mission.play()
        *pids, _ = (await wait_for_output(mission, "started")).output.split()
        (tmp_path / "go").touch()
        await daemon.restart()
        await mission.snapshot()
        assert not any(map(is_running, pids))
        restarted.set()
        ended = await mission.wait()
    assert [run.status for run in ended.check_runs] == ["passed"]
    assert read_files(root) == {"notes.txt": "fixed\n"}
