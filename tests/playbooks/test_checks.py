"""The validator of Debugging and the sides of Compare are backed by the mission's own check runs."""

from pathlib import Path

import pytest

from missiond_protocol.errors import Conflict
from tests.checks.support import IS_FIXED, make_user_repository
from tests.playbooks.harness import DEBUG_CHAIN, FINAL, INDEPENDENT
from tests.playbooks.test_compare import LARGE, SMALL, make_profiles, run_side
from tests.playbooks.test_debug import run_chain
from tests.worktrees.support import write_files


@pytest.fixture
async def root(mission_workspace):
    return make_user_repository(Path(mission_workspace.directory))


@pytest.mark.parametrize("mode", [{}, {"executionMode": INDEPENDENT}])
async def test_a_green_validation_needs_passing_checks(start_playbook, root, mode):
    harness = await start_playbook("debug", checks=[IS_FIXED])
    await run_chain(harness, DEBUG_CHAIN[:5])
    with pytest.raises(Conflict, match="for validate failed with exit status 1"):
        await harness.run(*DEBUG_CHAIN[5], **mode)
    write_files(root, {"notes.txt": "fixed\n"})
    await harness.complete_task("validate")
    assert (await harness.task("validate")).report.evidence[-1].startswith("missiond: 1 check passed")
    if session_id := (await harness.task("validate")).actor_session_id:
        harness.kernel.runtime[session_id].finish()
    assert (await harness.call("report", FINAL))["verification"] == "verified"
    assert [run.task_key for run in (await harness.mission.snapshot()).check_runs] == ["validate", "validate"]


async def test_a_validation_fails_after_its_last_attempt(start_playbook, root):
    harness = await start_playbook("debug", checks=[IS_FIXED], max_attempts=1)
    await run_chain(harness)
    assert (await harness.task("validate")).status == "failed"


async def test_each_side_is_checked_alone_and_the_judge_is_told(start_playbook, root):
    harness = await start_playbook("compare", checks=[IS_FIXED], profiles=make_profiles())
    write_files(
        root / "comparisons" / harness.mission.id,
        {"run-a/notes.txt": "fixed\n", "run-b/other.txt": "fixed\n"},
    )
    await run_side(harness, "run-a", "model-a", LARGE)
    await run_side(harness, "run-b", "model-b", SMALL)
    prompt = (await harness.declare_task("judge", "comparator", ["run-a", "run-b"]))["assignmentPrompt"]
    assert "For run-a: passed" in prompt
    assert "For run-b: failed" in prompt
    assert [file.path for file in (await harness.mission.get_diff(task_key="run-b")).files] == ["other.txt"]
    await harness.complete_task("judge")
    assert (await harness.call("report", FINAL))["status"] == "completed"
    assert (root / "notes.txt").read_text() == "one\ntwo\n"
