"""Kernels in one process that share a PostgreSQL journal and a simulated runtime."""

import trio

import missiond
from missiond.common.settings import Settings
from missiond.journal.postgres import PostgresStore
from missiond.journal.shared import Peer
from missiond.supervisors.cluster.forwarding import OWNER_UNAVAILABLE, Peering
from missiond.testing import SimulatedRuntime
from missiond_protocol.errors import Unavailable

LEASE_S = 3


class Cluster:
    def __init__(self, nursery, directory_path, database_url):
        self.runtime = SimulatedRuntime()
        self.kernels, self.stores = {}, {}
        self._nursery, self._directory_path, self.database_url = nursery, directory_path, database_url
        self._endings = {}

    async def join(self, name, *, private_runtime=False, **options):
        self._endings[name] = trio.Event(), trio.Event()
        peering = Peering(Peer(name), self._forward, private_runtime)
        options = {"runtime": self.runtime.another_client(), "peering": peering, **options}
        self.kernels[name] = await self._nursery.start(self._serve, name, options)
        return self.kernels[name]

    async def leave(self, name):
        wanted, done = self._endings[name]
        wanted.set()
        await done.wait()

    async def _serve(self, name, options, task_status):
        wanted, done = self._endings[name]
        self.stores[name] = PostgresStore(self.database_url)
        async with missiond.open_kernel(
            self._directory_path / name,
            settings=Settings(lease_s=LEASE_S),
            journal=self.stores[name],
            **options,
        ) as kernel:
            task_status.started(kernel)
            await wanted.wait()
            del self.kernels[name]
        done.set()

    async def _forward(self, peer, request):
        if peer.address not in self.kernels:
            raise Unavailable(OWNER_UNAVAILABLE, "It has left.")
        return await self.kernels[peer.address].perform_here(request)
