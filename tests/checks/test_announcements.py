"""The output of a command stays on the machine, because it may contain secrets."""

import pytest
import trio

from missiond.common.settings import Settings, Webhook
from missiond.services.notifications.webhooks import Webhooks
from tests.support.missions import expect_error
from tests.worktrees.support import commit

PRINT_SECRET = "echo hunter$((1 + 1))"


@pytest.fixture
def mission_settings():
    return Settings(webhooks=[Webhook(url="http://127.0.0.1:1/")])


@pytest.fixture(autouse=True)
def deliveries(monkeypatch):
    """Replace the delivery, so that nothing is posted."""
    send_channel, receive_channel = trio.open_memory_channel(100)

    async def deliver(_self, _webhook, announcement):
        await send_channel.send(announcement)

    monkeypatch.setattr(Webhooks, "deliver", deliver)
    return receive_channel


async def test_no_webhook_receives_the_output_of_a_check_that_cannot_start(start, deliveries):
    work = await start(checks=[f"{PRINT_SECRET}; exit 127"])
    with expect_error("check-cannot-start"):
        await work.finish()
    assert (await deliveries.receive()).text.endswith("could not start (exit status 127).")
    assert (await work.mission.snapshot()).check_runs[0].output == "hunter2\n"


async def test_no_webhook_receives_the_output_of_a_failed_landing(start, finish, root, deliveries):
    work = await start(checks=[f"{PRINT_SECRET}; test ! -e other.txt"], worktree=True, land=True)
    work.write(notes="fixed\n")
    commit(root, "other.txt", "other\n")
    assert "hunter2" in (await finish(work)).landing.error
    while (announcement := await deliveries.receive()).kind != "needs-you":
        pass
    assert ("before landing" in announcement.text, "hunter2" in announcement.text) == (True, False)
