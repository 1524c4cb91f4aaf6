"""A cache of every open project of a shared journal and its owner, and the project list built from it."""

from collections.abc import Mapping
from contextlib import suppress

import trio
from msgspec.structs import asdict

from missiond_protocol.api.workspaces import ListWorkspaces, WorkspaceInfo, WorkspaceList, WorkspaceOverview
from missiond_protocol.errors import MissionError

from ...common.concurrency import for_each
from ...journal.journal import Journal
from ...journal.shared import Leases, Peer
from ..kernel import WORKSPACES
from ..project import Project
from .affinity import Affinity
from .forwarding import Forward

_PEER_TIMEOUT_S = 3


class ProjectDirectory:
    def __init__(self, journal: Journal, leases: Leases, affinity: Affinity, forward: Forward) -> None:
        self._journal = journal
        self._leases = leases
        self._affinity = affinity
        self._forward = forward
        self.workspaces: dict[str, WorkspaceInfo] = {}
        self.owners: dict[str, Peer] = {}
        """The owner of each project that another daemon owns."""

    async def refresh(self) -> None:
        workspaces = dict(await self._journal.scan(WORKSPACES))
        self.workspaces, self.owners = (
            workspaces,
            await self._journal.read(self._leases.get_owners, list(workspaces)),
        )

    async def list_all(self, local: WorkspaceList) -> WorkspaceList:
        await self._affinity.refresh()
        await self.refresh()
        workspaces, owners = self.workspaces, self.owners
        overviews = {overview.id: overview for overview in local.workspaces}

        async def query_peer(peer: Peer) -> None:
            with trio.move_on_after(_PEER_TIMEOUT_S), suppress(MissionError):
                reply = await self._forward(peer, ListWorkspaces())
                overviews.update({each.id: each for each in reply.workspaces if owners.get(each.id) == peer})

        await for_each({peer for peer in owners.values() if peer.address}, query_peer, max_concurrency=64)
        for project_id in workspaces.keys() - overviews.keys():
            info = workspaces[project_id]
            if owner := owners.get(project_id):
                reason = f"Its owner, {_describe_peer(owner)}, does not answer."
            else:
                reason = f"No daemon serves it: {self._affinity.get_obstacle(info) or 'a takeover is in progress.'}"
            overviews[project_id] = WorkspaceOverview(**asdict(info), available=False, reason=reason)
        return _sort_overviews(overviews)

    def list_cached(self, local: Mapping[str, Project], cause: str) -> WorkspaceList:
        """Other daemons' projects are included, so that their missions do not appear to be stopped."""
        overviews = {
            info.id: WorkspaceOverview(
                **asdict(info), available=False, reason=self.describe_outage(info.id, cause)
            )
            for info in self.workspaces.values()
        }
        for project in local.values():
            missions = project.missions.open.values()
            overviews[project.id] = WorkspaceOverview(
                **asdict(project.info),
                available=False,
                reason=cause,
                active=sum(mission.state.active for mission in missions),
                running=sum(mission.state.running for mission in missions),
            )
        return _sort_overviews(overviews)

    def describe_outage(self, project_id: str, cause: str) -> str:
        if owner := self.owners.get(project_id):
            return (
                f"{cause} Only its last owner, {_describe_peer(owner)}, can pause or stop its missions now."
            )
        return cause


def _describe_peer(peer: Peer) -> str:
    return peer.address or "an embedded kernel"


def _sort_overviews(overviews: Mapping[str, WorkspaceOverview]) -> WorkspaceList:
    return WorkspaceList(workspaces=sorted(overviews.values(), key=lambda overview: overview.directory))
