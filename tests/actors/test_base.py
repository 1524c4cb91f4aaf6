"""The actor base class: ordering, backpressure, errors and shutdown."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from missiond.actors.base import MAILBOX_SIZE, Actor
from missiond.common.message import Message
from missiond.common.settings import RestartPolicy
from missiond.common.supervision import ChildSpec
from missiond.supervisors.supervisor import NurserySupervisor
from missiond_protocol.errors import Conflict, MissionError


class Divide(Message[float]):
    divisor: int


class Divider(Actor[Divide]):
    spec = ChildSpec("divider")

    def __init__(self, nursery):
        super().__init__(NurserySupervisor(nursery, RestartPolicy))
        self.received = []

    async def handle(self, message):
        self.received.append(message.divisor)
        await trio.sleep(1)
        if message.divisor < 0:
            raise Conflict("negative", "The divisor is negative.")
        return 12 / message.divisor


@pytest.fixture
async def actor(nursery):
    return Divider(nursery)


async def ask_in_order(actor, divisors):
    """Return the reply or the error code for each divisor."""
    results = [None] * len(divisors)

    async def ask(index):
        try:
            results[index] = await actor.ask(Divide(divisors[index]))
        except MissionError as error:
            results[index] = error.code or "internal"

    async with trio.open_nursery() as nursery:
        for index in range(len(divisors)):
            nursery.start_soon(ask, index)
            await wait_all_tasks_blocked()
    return results


async def test_messages_are_handled_one_at_a_time_and_the_task_ends_when_idle(autojump_clock, actor):
    assert await ask_in_order(actor, [1, -1, 3]) == [12, "negative", 4]
    assert (actor.received, trio.current_time()) == ([1, -1, 3], 3)
    assert actor.supervisor.find(actor.spec) is None


async def test_a_full_mailbox_blocks_senders_and_loses_nothing(autojump_clock, actor, nursery):
    for _ in range(MAILBOX_SIZE + 10):
        nursery.start_soon(actor.ask, Divide(1))
    await wait_all_tasks_blocked()
    assert actor.backlog_size == MAILBOX_SIZE
    assert await actor.ask(Divide(2)) == 6
    assert len(actor.received) == MAILBOX_SIZE + 11


async def test_a_cancelled_sender_does_not_withdraw_its_message(autojump_clock, actor, nursery):
    nursery.start_soon(actor.ask, Divide(1))
    await wait_all_tasks_blocked()
    with trio.move_on_after(0.5):
        await actor.ask(Divide(2))
    await trio.sleep(5)
    assert actor.received == [1, 2]


async def test_a_crash_fails_the_backlog_and_the_actor_restarts(autojump_clock, actor):
    assert await ask_in_order(actor, [0, 1]) == ["internal", "internal"]
    assert await actor.ask(Divide(4)) == 3
    assert actor.supervisor.restart_count == 1


async def test_an_actor_over_the_restart_limit_rejects_messages_for_one_period(autojump_clock, actor):
    for _ in range(6):
        await ask_in_order(actor, [0])
    assert await ask_in_order(actor, [1]) == ["actor-failing"]
    await trio.sleep(61)
    assert await actor.ask(Divide(1)) == 12


@pytest.mark.parametrize("cancel_after_s", [0, 0.5])
async def test_no_sender_hangs_when_the_supervisor_is_cancelled(autojump_clock, nursery, cancel_after_s):
    async def host_actor(task_status):
        async with trio.open_nursery() as inner:
            task_status.started(Divider(inner))
            inner.cancel_scope.relative_deadline = cancel_after_s
            with trio.CancelScope(shield=True):
                await trio.sleep(5)

    actor = await nursery.start(host_actor)
    assert await ask_in_order(actor, [1, 2]) == ["kernel-closed"] * 2
