import hmac
from datetime import datetime
from uuid import uuid4

import trio

from missiond_protocol.api.schedules import (
    Clock,
    ControlSchedule,
    CreateSchedule,
    DeleteSchedule,
    DeliverWebhook,
    GetWebhookEndpoint,
    ListSchedules,
    Triggers,
)

MINUTE, HOUR, DAY = 60, 3_600, 86_400
NO_CLOCK = Clock(zone="UTC")
AT_NINE = Clock(time="09:00", zone="UTC")


def to_epoch_ms(moment):
    return int(datetime.fromisoformat(moment).timestamp() * 1_000)


async def complete(turn):
    await turn.call("report", {"final": True, "outcome": "completed", "summary": "All is well."})


async def work_forever(turn):
    await trio.sleep_forever()


async def create_schedule(
    workspace, instructions="Check the build.", clock=AT_NINE, request_id=None, **options
):
    request = CreateSchedule(
        workspace_id=workspace.id,
        request_id=request_id or uuid4().hex,
        instructions=instructions,
        clock=clock,
        **options,
    )
    return Schedule(workspace, (await workspace.backend.perform(request)).schedule.id)


async def list_schedules(workspace):
    return (await workspace.backend.perform(ListSchedules(workspace_id=workspace.id))).schedules


class Schedule:
    def __init__(self, workspace, schedule_id):
        self.workspace = workspace
        self.id = schedule_id
        self.address = {"workspace_id": workspace.id, "schedule_id": schedule_id}

    async def read(self):
        return next(each for each in await list_schedules(self.workspace) if each.id == self.id)

    async def control(self, action, request_id=None, **options):
        request = ControlSchedule(
            **self.address, action=action, request_id=request_id or uuid4().hex, **options
        )
        return (await self.workspace.backend.perform(request)).schedule

    async def delete(self):
        return await self.workspace.backend.perform(DeleteSchedule(**self.address))

    async def wait_until(self, condition, timeout_s=2 * DAY):
        with trio.fail_after(timeout_s):
            async with self.workspace.backend.changes() as changes:
                while not condition(seen := await self.read()):
                    while (await anext(changes)).topic != "schedule":
                        pass
        return seen

    async def wait_for_result(self):
        return (await self.wait_until(lambda seen: seen.pending is None)).latest_result

    async def run(self):
        """A manual run, from its start to its result."""
        await self.control("run-now")
        return await self.wait_for_result()

    async def get_run_mission(self):
        return await self.workspace.mission((await self.read()).pending.mission_id)


async def start_schedule(workspace, **triggers):
    schedule = await create_schedule(workspace, clock=NO_CLOCK, triggers=Triggers(**triggers))
    await schedule.control("play")
    return schedule


async def deliver(schedule, body=b"{}", delivery="1", secret=None, event="push"):
    """Send `body` as GitHub does."""
    perform = schedule.workspace.backend.perform
    secret = secret or (await perform(GetWebhookEndpoint(**schedule.address))).secret
    signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery, "X-GitHub-Event": event}
    return (await perform(DeliverWebhook(**schedule.address, headers=headers, body=body))).result
