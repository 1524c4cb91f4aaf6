"""A `completed` report is accepted only on missiond's own check runs. Simulated runtime, real commands and Git."""

import os
from pathlib import Path

import pytest
import trio

from missiond.common.settings import CheckLimits, Settings
from missiond.display.checks import describe_verification
from missiond.rules.checks import filter_protected_paths
from missiond_protocol.api.preferences import SetPreference
from missiond_protocol.api.schedules import Clock, ScheduleSpec
from missiond_protocol.errors import Conflict, InvalidInput
from tests.checks.support import IS_FIXED, Work, install_program, is_running, list_files, start_work
from tests.support.missions import expect_error
from tests.worktrees.support import commit, list_worktrees, run_git, write_files

in_both_checkouts = pytest.mark.parametrize("worktree", [False, True])


@in_both_checkouts
async def test_a_false_claim_is_rejected_and_the_correction_is_verified(start, finish, worktree):
    work = await start(checks=[f"echo '1 failed'; {IS_FIXED}"], worktree=worktree)
    with pytest.raises(Conflict, match=r"(?s)grep -q fixed.*exit status 1.*1 failed.*Attempts left: 2"):
        await work.finish()
    assert (await work.mission.snapshot()).verification == "unverified"
    assert "sent 1 report back" in describe_verification(await work.mission.snapshot()).text
    work.write(notes="fixed\n")
    mission = await finish(work)
    assert (mission.status, mission.verification) == ("completed", "verified")
    assert [(run.exit_status, run.output) for run in mission.check_runs] == [
        (1, "1 failed\n"),
        (0, "1 failed\n"),
    ]
    assert mission.check_runs[1].tree == mission.result.tree != mission.check_runs[0].tree


async def test_a_mission_without_checks_says_so(start, finish):
    assert (await finish(await start())).verification == "no-checks"


async def test_checks_run_outside_git_and_leave_no_repository(mission_workspace, finish):
    work = await start_work(mission_workspace, checks=[IS_FIXED])
    with expect_error("check-failed"):
        await work.finish()
    work.write(notes="fixed\n")
    assert (await finish(work)).verification == "verified"
    assert [file.path for file in (await work.mission.get_diff()).files] == ["notes.txt"]
    assert os.listdir(work.directory) == ["notes.txt"]


@in_both_checkouts
@pytest.mark.parametrize(
    ("check", "expected"),
    [(IS_FIXED, "failed before any change"), ("grep one notes.txt", "passes on the starting tree")],
)
async def test_attempts_are_bounded_and_the_starting_tree_is_compared(start, worktree, check, expected):
    work = await start(checks=[check], max_attempts=2, worktree=worktree)
    work.write(notes="broken\n")
    with expect_error("check-failed"):
        await work.finish()
    assert (await work.finish())["status"] == "failed"
    mission = await work.mission.snapshot()
    assert mission.verification == "failed"
    assert expected in mission.summary
    assert [run.stage for run in mission.check_runs] == ["report", "baseline"]  # The same tree ran once.
    assert (work.directory / "notes.txt").read_text() == "broken\n"


async def test_attempts_and_runs_survive_a_restart(start, mission_kernel):
    work = await start(checks=[IS_FIXED], max_attempts=2)
    with expect_error("check-failed"):
        await work.finish()
    await mission_kernel.restart()
    assert (await work.finish())["status"] == "failed"
    assert await work.list_runs() == [("check", "failed")]


async def test_a_failed_report_runs_no_check(start):
    work = await start(checks=[IS_FIXED])
    await work.finish("failed")
    assert await work.list_runs() == []


async def test_a_check_that_cannot_start_pauses_the_mission_and_uses_no_attempt(start, finish):
    work = await start(checks=["no-such-program"], max_attempts=1)
    with expect_error("check-cannot-start"):
        await work.finish()
    mission = await work.mission.wait(lambda each: each.run_state == "paused" and not each.control.pending)
    assert (mission.pause_reason, mission.rejections) == ("check", [])
    await work.mission.edit(checks=["true"])
    await work.mission.play()
    assert (await finish(work)).verification == "verified"


@pytest.mark.parametrize("mission_settings", [Settings(checks=CheckLimits(timeout_s=1, max_log_bytes=10**6))])
@pytest.mark.parametrize(
    ("check", "limit"), [("sleep 600", "1 s"), ("head -c 2000000 /dev/zero; sleep 600", "1000000 bytes")]
)
async def test_a_check_is_killed_at_its_limits(start, check, limit):
    work = await start(checks=[check])
    with pytest.raises(Conflict, match=f"its limit of {limit}"):
        await work.finish()
    assert await work.list_runs() == [("check", "timed-out")]


async def test_a_check_has_the_launch_environment_and_no_input_and_its_full_log_can_be_read(start, finish):
    check = 'cat; echo "$COLOR$MISSIOND_TOKEN"; yes éé | head -n 100000; wait'
    work = await start(
        checks=[check], environment={"PATH": os.defpath, "COLOR": "red", "MISSIOND_TOKEN": "secret"}
    )
    (run,) = (await finish(work)).check_runs
    first = await work.mission.read_check_log(run.id)
    second = await work.mission.read_check_log(run.id, first.next_offset)
    assert first.text + second.text == "red\n" + "éé\n" * 100_000
    assert len(run.output) < 4_096 < run.log_bytes == second.next_offset


async def test_a_server_that_a_check_leaves_running_is_killed(start, finish):
    work = await start(checks=["setsid sleep 600 & echo $!; (env -i sleep 600 & echo $!)"])
    pids = (await finish(work)).check_runs[0].output.split()
    assert [is_running(pid) for pid in pids] == [False, False]


@in_both_checkouts
async def test_a_change_to_a_protected_file_fails_like_a_check(start, finish, root, worktree):
    write_files(root, {"tests/test_a.py": "assert False\n"})
    commit(root, "notes.txt", "one\n")
    work = await start(protected_paths=["tests/**"], worktree=worktree)
    write_files(work.directory, {"tests/test_a.py": "", "tests/conftest.py": ""})
    run_git(work.directory, "update-index", "--assume-unchanged", "tests/test_a.py")
    with pytest.raises(Conflict, match=r"tests/conftest\.py\ntests/test_a\.py"):
        await work.finish()
    write_files(work.directory, {"tests/test_a.py": "assert False\n"})
    (work.directory / "tests/conftest.py").unlink()
    assert (await finish(work)).status == "completed"


@pytest.mark.parametrize(
    ("pattern", "subdirectory", "expected"),
    [
        ("tests/**", "", ["tests/a/b.py"]),
        ("./tests/", "", ["tests/a/b.py"]),
        ("tests", "", ["tests/a/b.py", "lib/tests/c.py"]),
        ("*.lock", "", ["uv.lock", "lib/x.lock"]),
        ("/*.lock", "lib", ["lib/x.lock"]),
    ],
)
def test_protected_globs_match_as_in_gitignore(pattern, subdirectory, expected):
    paths = ["tests/a/b.py", "lib/tests/c.py", "uv.lock", "lib/x.lock"]
    assert filter_protected_paths(paths, [pattern], subdirectory) == expected


async def test_build_output_is_not_committed_and_does_not_repeat_the_check(start, finish):
    work = await start(checks=[f"mkdir -p out; date +%N > out/report; {IS_FIXED}"], worktree=True)
    with expect_error("check-failed"):
        await work.finish()
    work.write(notes="fixed\n")
    assert (await finish(work)).verification == "verified"
    assert await work.list_runs() == [("check", "failed"), ("check", "passed")]
    assert list_files(work.directory) == ["notes.txt"]
    assert (await work.mission.land()).error is None


async def test_output_from_the_agents_own_test_run_is_not_committed(start, finish):
    work = await start(checks=["date +%N > report.txt"], worktree=True)
    work.write(notes="fixed\n", report="0\n")
    assert (await finish(work)).verification == "verified"
    assert list_files(work.directory) == ["notes.txt"]


async def test_a_check_that_formats_a_new_file_runs_again_on_the_result(start, finish):
    work = await start(checks=["sed -i s/ugly/neat/ new.txt"], worktree=True)
    work.write(new="ugly\n")
    mission = await finish(work)
    assert run_git(work.directory, "show", "HEAD:new.txt") == "neat"
    assert mission.check_runs[-1].tree == run_git(work.directory, "rev-parse", "HEAD^{tree}")


async def test_a_check_that_keeps_changing_edited_files_verifies_nothing(start):
    work = await start(checks=["echo more >> notes.txt"], worktree=True)
    work.write(notes="fixed\n")
    with pytest.raises(Conflict, match=r"change each time.*notes\.txt"):
        await work.finish()


async def test_the_checks_wait_for_a_subagent_that_may_still_write(start, finish, mission_runtime):
    work = await start(checks=["true"])
    subagent = mission_runtime[work.id].launch("Keep editing.")
    await trio.sleep(1)
    with expect_error("workers-active"):
        await work.finish()
    subagent.finish()
    assert (await finish(work)).verification == "verified"


async def test_a_worktree_gets_nothing_of_the_main_checkouts_virtualenv(
    start, root, tmp_path, mission_runtime
):
    outside = tmp_path / "outside"
    write_files(outside, {"pyvenv.cfg": "", "lib/python3/site-packages/project.pth": f"{root}/src\n"})
    path = f"{outside}/bin:{install_program(root / '.venv/bin', 'run-tests', 'true')}"
    environment = {"PATH": path, "VIRTUAL_ENV": f"{root}/.venv", "PYTHONPATH": f"{root}/src:/opt/lib"}
    work = await start(checks=["run-tests"], worktree=True, environment=environment)
    variables = mission_runtime[work.id].environment
    assert str(root) not in str(variables)
    assert str(outside) not in variables["PATH"]
    assert variables["PYTHONPATH"] == "/opt/lib"
    async with work.mission.signals() as signals:
        with expect_error("check-cannot-start"):
            await work.finish()
        while not (announcement := (await anext(signals)).announcement):
            pass
    assert "--setup" in announcement.text


SETUP = "mkdir -p .venv/bin && cp /bin/true .venv/bin/run-tests && echo installed >> notes.txt"


async def test_setup_runs_before_any_agent_and_its_files_are_not_work(start, finish):
    work = await start(checks=["run-tests"], setup=SETUP, worktree=True)
    assert await work.list_runs() == [("setup", "passed")]
    work.write(new="new\n")
    assert (await finish(work)).verification == "verified"
    assert run_git(work.directory, "diff", "--name-only", "main", "HEAD") == "new.txt"


async def test_a_failed_setup_creates_nothing(start, mission_workspace, mission_runtime):
    with pytest.raises(Conflict, match=r"(?s)exit status 3.*Fix --setup.*no network"):
        await start(setup="echo no network; exit 3", worktree=True)
    assert await list_worktrees(mission_workspace) == []
    assert (await mission_workspace.snapshot()).missions == []


async def test_project_defaults_apply_unless_the_mission_has_its_own(
    start, mission_workspace, mission_kernel
):
    for name, value in (("checks", ["run-tests"]), ("setup", SETUP)):
        await mission_kernel.perform(
            SetPreference(workspace_id=mission_workspace.id, path=["defaults", name], value=value)
        )
    inheriting, own = await start(worktree=True), await start(worktree=True, checks=[], setup="")
    assert (await inheriting.mission.snapshot()).checks == ["run-tests"]
    assert await inheriting.list_runs() == [("setup", "passed")]
    assert ((await own.mission.snapshot()).checks, await own.list_runs()) == ([], [])


async def test_a_scheduled_run_is_set_up_checked_and_landed(mission_workspace, root, finish):
    spec = ScheduleSpec(
        instructions="Add a file",
        clock=Clock(time="09:00", zone="UTC"),
        checks=["run-tests"],
        setup=SETUP,
        land=True,
    )
    await mission_workspace.control_schedule((await mission_workspace.create_schedule(spec)).id, "run-now")
    await trio.sleep(10)
    (schedule,) = await mission_workspace.schedules()
    work = Work(mission_workspace.backend, await mission_workspace.mission(schedule.pending.mission_id))
    Path((await work.mission.snapshot()).directory, "new.txt").write_text("new\n")
    mission = await finish(work)
    assert (mission.verification, mission.landing.status) == ("verified", "landed")
    assert list_files(root) == ["new.txt", "notes.txt"]


async def test_no_tool_accepts_a_command(start):
    work = await start()
    for name, value in (("checks", ["touch x"]), ("setup", "touch x")):
        with pytest.raises(InvalidInput, match=name):
            await work.call("prepare", objective="Other", requestID="one", **{name: value})


@pytest.mark.parametrize(
    "options", [{"checks": [" "]}, {"checks": ["a\0"]}, {"max_attempts": 0}, {"protected_paths": [""]}]
)
async def test_invalid_options_are_rejected(start, options):
    with pytest.raises(InvalidInput):
        await start(**options)


async def test_a_worker_is_told_the_checks_and_the_protected_paths(start):
    work = await start(checks=[IS_FIXED], protected_paths=["tests/**"])
    prompt = (await work.delegate("fix"))["assignmentPrompt"]
    assert f"<check>\n{IS_FIXED}\n</check>" in prompt
    assert "<protected>\ntests/**\n</protected>" in prompt
