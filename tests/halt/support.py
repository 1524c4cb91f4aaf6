"""What the halt tests do over and over."""

from contextlib import contextmanager

import pytest
import trio

from missiond import MissionError

INDEPENDENT = {"kind": "independent", "reason": "lifetime", "explanation": "It outlives a turn."}


async def wait_until_idle():
    """Let the kernel catch up, with no time passing."""
    await trio.testing.wait_all_tasks_blocked()


async def declare(mission, key, **terms):
    arguments = {"taskKey": key, "title": key, "brief": f"Do {key}.", "role": "specialist", **terms}
    return await mission.workspace.backend.call_tool(mission.coordinator, "delegate", arguments)


async def dispatch(mission, key, **terms):
    """Gives the session of the specialist that got this independent task."""
    await declare(mission, key, executionMode=INDEPENDENT, **terms)
    return mission.workspace.backend.runtime[(await mission.snapshot()).task(key).actor_session_id]


async def report(mission, session_id, **arguments):
    arguments = {"outcome": "completed", "summary": "Done.", **arguments}
    return await mission.workspace.backend.call_tool(session_id, "report", arguments)


async def retire(mission, key):
    arguments = {
        "expectedRevision": (await mission.snapshot()).revision,
        "requestID": f"retire-{key}",
        "reason": "No longer needed.",
        "retireTasks": [{"taskKey": key}],
    }
    await mission.workspace.backend.call_tool(mission.coordinator, "revise", arguments)


async def drop_event_stream(runtime):
    """Until the returned fault is healed, the kernel has nothing but reads."""
    fault = runtime.faults.fail("events")
    runtime.drop_stream()
    await wait_until_idle()
    return fault


def get_receipt(mission_map, session):
    (receipt,) = (each for each in mission_map.control.receipts if each.session_id == session.id)
    return receipt


def list_sent_messages(session, kind=None):
    """The mission's messages to this session, read or not."""
    ours = (item for item in (*session.received, *session.inbox) if item.origin == "mission")
    return [item for item in ours if kind in (None, item.marker.kind)]


async def expect_error(code, request):
    with assert_rejected(code):
        await request()


@contextmanager
def assert_rejected(code):
    with pytest.raises(MissionError) as raised:
        yield raised
    assert raised.value.code == code, raised.value


@contextmanager
def assert_duration(seconds):
    began = trio.current_time()
    yield
    assert trio.current_time() - began == pytest.approx(seconds, abs=1e-6)


def count_tasks():
    tasks = [trio.lowlevel.current_root_task()]
    for task in tasks:
        tasks += (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return set(tasks)
