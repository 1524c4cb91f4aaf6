import trio

from missiond import open_kernel
from missiond.journal.postgres import PostgresStore
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.preferences import GetPreferences, SetPreference
from missiond_protocol.errors import Conflict


async def test_of_two_daemons_that_replace_one_value_one_wins(database_url, tmp_path):
    def daemon(name):
        return open_kernel(tmp_path / name, runtime=SimulatedRuntime(), journal=PostgresStore(database_url))

    async def attempt(kernel, agent, expected, winners):
        try:
            await kernel.perform(
                SetPreference(path=["defaults", "tasks"], expected=expected, value={"agent": agent})
            )
        except Conflict:
            return
        winners.append(agent)

    async with daemon("a") as first, daemon("b") as second:
        stored = None
        for number in range(10):
            winners = []
            async with trio.open_nursery() as nursery:
                nursery.start_soon(attempt, first, f"first-{number}", stored, winners)
                nursery.start_soon(attempt, second, f"second-{number}", stored, winners)
            stored = (await second.perform(GetPreferences())).preferences.defaults.tasks
            assert winners == [stored.agent]
