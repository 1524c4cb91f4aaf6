"""Two daemon processes on one PostgreSQL database and one OpenCode."""

from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import trio

from missiond.api.client import Client
from missiond.common.concurrency import for_each
from missiond_protocol.errors import Unavailable
from tests.support.daemon import Daemon
from tests.support.proxy import StallingProxy


@dataclass
class Pair:
    first: Daemon
    second: Daemon
    via_first: Client
    via_second: Client
    first_link: StallingProxy
    """What the first daemon takes for OpenCode."""


@asynccontextmanager
async def open_pair(directory_path, opencode, database_url, config=""):
    async with AsyncExitStack() as stack:
        link = await stack.enter_async_context(StallingProxy(opencode).serving())
        daemons = [
            Daemon(
                directory_path / name, server, environment={"MISSIOND_JOURNAL": database_url}, config=config
            )
            for name, server in (("first", link), ("second", opencode))
        ]
        for daemon in daemons:
            stack.push_async_exit(daemon)
        await for_each(daemons, Daemon.start)
        clients = [await stack.enter_async_context(daemon.client()) for daemon in daemons]
        yield Pair(*daemons, *clients, link)


async def read_mission_from(backend, mission):
    return await (await backend.open_workspace(mission.workspace.directory)).mission(mission.id)


async def wait_until_recorded(mission, run_state):
    """Reads are refused now and then while the lease is being taken again."""
    with trio.fail_after(60):
        while True:
            with suppress(Unavailable):
                now = await mission.snapshot()
                if now.run_state == run_state and not now.control.pending:
                    return now
            await trio.sleep(0.01)


def make_launch_script(children):
    """A script: the coordinator launches so many subagents, and then everyone thinks for ever."""

    async def script(turn):
        if not turn.parent_id:
            for number in range(children):
                await turn.subagent(f"Part {number}", background=True)
        await turn.hang()

    return script


async def wait_for_open_requests(model, children):
    def have_launched():
        coordinators = [request for request in model.open_requests if not request.parent_id]
        return any(len(request.tool_results) == children for request in coordinators)

    await model.wait_for(lambda: have_launched() and len(model.open_requests) == children + 1)
