"""Helpers for the gate's tests and trials on the real OpenCode."""

import inspect

import psutil
import trio

from missiond.testing.scripted_model import subagent


async def wait_until(condition, timeout_s=30):
    """Poll state that emits no event, such as files and process states."""
    with trio.fail_after(timeout_s):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await trio.sleep(0.02)


async def start_mission(workspace, objective="Work", **options):
    mission = await workspace.create_mission(objective, **options)
    await mission.play()
    return mission


async def wait_for_budget_pause(mission):
    return await mission.wait(lambda now: now.pause_reason == "budget" and not now.control.pending)


async def prompt_as_user(server, text, *, session_id=None, directory=None):
    if session_id is None:
        session = await server.api("POST", "/api/session", {"location": {"directory": str(directory)}})
        session_id = session["id"]
    await server.api("POST", f"/api/session/{session_id}/prompt", {"text": text})
    return session_id


def get_receipt(mission_map):
    (receipt,) = mission_map.control.receipts
    return receipt.descendants


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


async def launch_forever(turn):
    """Every session launches two more."""
    await turn.call_all(*(subagent("Launch two more.", background=True) for _ in range(2)))
    await turn.hang()


async def spend_forever(turn):
    """Eight subagents and their parent call a tool at every step."""
    if not turn.parent_id and not turn.request.tool_results:
        await turn.call_all(*(subagent("Spend.", background=True) for _ in range(8)))
    while True:
        await turn.call("read", path="missing.txt")


def build_job_script(jobs):
    async def script(turn):
        if not turn.request.tool_results:
            await turn.call("shell", command=jobs.build_command("job", "setsid {} &"))
        await turn.hang()

    return script
