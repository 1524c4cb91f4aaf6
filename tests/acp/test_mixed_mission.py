"""One mission on the real Claude Code, Codex and OpenCode, with a worktree and a check."""

import pytest

from missiond import Execution, OpenCode, Playbook, Profiles, Role
from missiond.common.concurrency import open_background_nursery
from missiond_protocol.dispatch import Plan, PlanTask
from tests.acp.support import list_marked_processes, open_workspace, wait_until
from tests.plans.support import init_repository
from tests.support.missions import INDEPENDENT
from tests.worktrees.support import run_git

# Codex's sandbox would end detached jobs by itself, and is unavailable in most containers.
EXECUTION_BY_ROLE = {
    "implement": Execution(runtime="claude"),
    "review": Execution(runtime="codex", agent="agent-full-access"),
    "fix": Execution(runtime="opencode"),
}


class Relay(Playbook):
    id = "relay"
    name = "Implement, review and fix"
    description = "One role after the other."
    method = "Delegate each role in turn."
    roles = tuple(Role(key=key, job=f"Does the {key}.") for key in EXECUTION_BY_ROLE)


async def approve_permissions(workspace, task_status):
    async with workspace.backend.changes() as changes:
        task_status.started()
        async for _ in changes:
            for item in await workspace.attention():
                await workspace.decide(item.id, "once")


@pytest.fixture
async def workspace(agents, opencode_server, tmp_path, directory):
    init_repository(directory)
    runtimes = {name: await agents.create_runtime(name, tmp_path) for name in ("claude", "codex")}
    opencode = OpenCode(opencode_server.url, password=opencode_server.password)
    async with (
        open_workspace(tmp_path / "data", directory, runtimes, opencode, playbooks=[Relay()]) as opened,
        open_background_nursery() as nursery,
    ):
        await nursery.start(approve_permissions, opened)
        yield opened


async def create_mission(workspace, agents):
    return await workspace.create_mission(
        "Write the greeting",
        template="relay",
        profiles=Profiles(coordinator=Execution(runtime="claude"), roles=EXECUTION_BY_ROLE),
        worktree=True,
        checks=["grep -qx hello greeting.txt"],
        environment=agents.environment,
    )


async def delegate_role(turn, role):
    task = {"taskKey": role, "title": role, "brief": f"STEP {role}.", "role": role}
    await turn.call("mission_delegate", **task, executionMode=INDEPENDENT)


def get_role(turn):
    return next(role for role in EXECUTION_BY_ROLE if f"STEP {role}." in turn.input)


async def test_claude_implements_codex_reviews_opencode_fixes_and_it_lands(
    workspace, agents, scripted_model, directory
):
    commands = {
        "implement": "echo helo > greeting.txt",
        "review": "cat greeting.txt",
        "fix": "echo hello > greeting.txt",
    }
    remaining_roles, outputs, final_results = list(commands), {}, []

    async def script(turn):
        if turn.session_id != mission.coordinator:
            role = get_role(turn)
            outputs[role] = await turn.call("shell", command=commands[role])
            await turn.call("mission_report", outcome="completed", summary=f"Finished {role}.")
            return
        if remaining_roles in (["fix"], []):
            final_results.append(
                await turn.call("mission_report", final=True, outcome="completed", summary="Done.")
            )
        if remaining_roles:
            await delegate_role(turn, remaining_roles.pop(0))

    scripted_model.script = script
    mission = await create_mission(workspace, agents)
    await mission.play()

    finished = await mission.wait()
    await mission.land()

    assert [actor.runtime for actor in finished.actors] == ["claude", "claude", "codex", "opencode"]
    assert ("helo" in outputs["review"], "grep -qx hello" in final_results[0]) == (True, True)
    assert [run.exit_status for run in finished.check_runs] == [1, 0]
    assert run_git(directory, "show", "main:greeting.txt").strip() == "hello"


async def test_a_plan_merges_the_work_of_three_agents_and_returns_a_failed_check_to_its_worker(
    workspace, agents, scripted_model, directory
):
    async def script(turn):
        if "test -s retry.txt" in turn.input and "STEP" not in turn.input:
            await turn.call("shell", command="echo done > retry.txt")
        else:
            await turn.call("shell", command=f"echo done > {get_role(turn)}.txt")

    scripted_model.script = script
    tasks = [
        PlanTask(
            key="implement", brief="STEP implement.", model="claude/haiku", checks=["test -s retry.txt"]
        ),
        PlanTask(key="review", brief="STEP review.", runtime="codex", agent="agent-full-access"),
        PlanTask(key="fix", brief="STEP fix.", runtime="opencode", blocked_by=["implement", "review"]),
    ]
    mission = await workspace.create_mission(
        "Write the files", plan=Plan(tasks=tasks), land=True, environment=agents.environment
    )
    await mission.play()

    finished = await mission.wait()

    transcripts = [await mission.conversation(finished.task(task.key).actor_session_id) for task in tasks]
    assert [each.messages[0].model.provider_id for each in transcripts] == ["claude", "codex", "scripted"]
    assert [finished.task(task.key).progress.rejection_count for task in tasks] == [1, 0, 0]
    assert {"implement", "retry", "review", "fix"} <= {path.stem for path in directory.glob("*.txt")}


async def test_stop_leaves_no_process_and_no_model_request_on_any_runtime(
    workspace, agents, scripted_model, jobs
):
    templates = {"background": "{} &", "nohup": "nohup {} &", "setsid": "setsid {} &", "foreground": "{}"}

    async def script(turn):
        if turn.session_id == mission.coordinator:
            for role in EXECUTION_BY_ROLE:
                await delegate_role(turn, role)
        else:
            role = get_role(turn)
            lines = [jobs.build_command(f"{role}-{kind}", template) for kind, template in templates.items()]
            await turn.call("shell", command="\n".join(lines))
        await turn.hang()

    scripted_model.script = script
    mission = await create_mission(workspace, agents)
    await mission.play()
    await wait_until(lambda: len(jobs.list_running()) == 12 and scripted_model.open_requests)

    stopped = await mission.stop()

    request_count = len(scripted_model.requests)
    assert (stopped.control.complete, len(stopped.control.receipts), jobs.list_running()) == (True, 4, set())
    assert list_marked_processes(*(actor.session_id for actor in stopped.actors)) == []
    await scripted_model.wait_for_open(0)
    assert len(scripted_model.requests) == request_count
