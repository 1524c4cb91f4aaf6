"""The root of the supervision tree on a shared journal: serves the projects that it owns, and forwards the rest."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import cast

import trio

from missiond_protocol import ids
from missiond_protocol.api import workspaces as api
from missiond_protocol.api.base import Request
from missiond_protocol.api.missions import ControlMission
from missiond_protocol.control import PauseReason
from missiond_protocol.errors import MissionError, Unavailable

from ...common.concurrency import Future, open_background_nursery, run_in_thread
from ...common.errors import EXPECTED_ERRORS, make_closed_error
from ...common.supervision import Backoff, ChildSpec
from ...journal.shared import Leases
from ...journal.store import EVERY_PROJECT, StoreFailure
from ...rules.controls import RequestControl
from ...runtime.interface import Runtime
from ..context import KernelContext
from ..kernel import WORKSPACES, KernelTree, Perform, make_no_workspace_error
from ..project import Project
from ..supervisor import NurserySupervisor
from .affinity import Affinity
from .directory import ProjectDirectory
from .forwarding import (
    OWNER_UNAVAILABLE,
    OwnedElsewhereError,
    Peering,
    forward_to_owner,
    make_owner_lost_error,
    retry_during_handover,
)
from .lease import Lease
from .outage import Outage
from .pending_halts import PendingHalts
from .relay import FULL_REFRESH, relay_signals

_log = logging.getLogger(__name__)

_REJOIN_DELAY_S = 0.25
_LEAVE_TIMEOUT_S = 2
_REJOIN_TIMEOUT_S = 2
"""The time after a lease has expired, with no new one acquired, from which the journal counts as unavailable."""
_JOURNAL_UNAVAILABLE = "journal-unavailable"
_LEASE_EXPIRED = "This daemon's lease on the journal has expired."

_LEASE_KEEPER = ChildSpec("lease keeper", restart="permanent")
_RELAY = ChildSpec("signal relay", restart="permanent")
_DIRECTORY_REFRESH = ChildSpec("refresh of the project directory", backoff=Backoff())


class _UnservableError(Unavailable):
    """No daemon owns the project, and this one cannot serve it."""


class ClusterTree(KernelTree):
    def __init__(
        self,
        nursery: trio.Nursery,
        context: KernelContext,
        runtimes: Mapping[str, Runtime],
        leases: Leases,
        peering: Peering,
    ) -> None:
        super().__init__(nursery, context, runtimes)
        self._journal = context.journal
        self._leases = leases
        self._peering = peering
        self._affinity = Affinity(
            context.journal, runtimes, context.data_dir, private_runtime=peering.private_runtime
        )
        self._directory = ProjectDirectory(context.journal, leases, self._affinity, peering.forward)
        pending_halts = PendingHalts(self.supervisor, self._record_halt, context.clock, context.get_settings)
        self._outage = Outage(self._directory, pending_halts, context.clock)
        self._lease: Lease | None = None
        self._no_lease_error: MissionError = make_closed_error()
        self._has_unconfirmed_claim = False
        self._joined: Future[None] = Future()

    async def route[Reply](self, request: Request[Reply], perform_locally: Perform) -> Reply:
        attempt = partial(self._perform_under_lease, request, perform_locally)
        try:
            return await retry_during_handover(attempt, request, 2 * self.context.settings.lease_s)
        except StoreFailure as error:
            cause = Unavailable(_JOURNAL_UNAVAILABLE, str(error))
        except Unavailable as error:
            if error.code != _JOURNAL_UNAVAILABLE:
                raise
            cause = error
        return cast(Reply, await self._outage.perform(request, perform_locally, cause))

    async def get_project(self, workspace_id: str) -> Project:
        if cached := self._outage.current_project:
            return cached
        self._require_lease()
        if workspace_id not in self._slots:
            await self._require_unowned(workspace_id)
            async with self._workspaces_lock:
                info = await self._journal.get(WORKSPACES, workspace_id)
                if info is None:
                    raise make_no_workspace_error(workspace_id)
                await self._take_over_one(info)
        return await super().get_project(workspace_id)

    async def open_workspace(self, directory: str, runtime: str | None) -> api.WorkspaceInfo:
        # This precedes the checks of the directory and the runtime, which only the owner must have.
        if (project_id := ids.derive_project_id(directory)) not in self._slots:
            await self._require_unowned(project_id)
        return await super().open_workspace(directory, runtime)

    async def close_workspace(self, workspace_id: str) -> None:
        async with self._workspaces_lock:
            await self._unregister(workspace_id)
            self.context.inherited_project_ids.discard(workspace_id)
            self._outage.projects.pop(workspace_id, None)
            self._directory.workspaces.pop(workspace_id, None)
            await run_in_thread(self._leases.release, workspace_id)

    # Ownership

    async def _restore_workspaces(self) -> None:
        self.supervisor.start(_LEASE_KEEPER, self._maintain_lease)
        self.supervisor.start(
            _RELAY, partial(relay_signals, self.context.feed, self._leases, self._on_projects_changed)
        )
        await self._joined.result()

    async def _maintain_lease(self) -> None:
        try:
            while True:
                try:
                    await self._serve_one_lease()
                    _log.warning("The lease has expired, so this daemon has stopped serving its projects")
                except EXPECTED_ERRORS as error:
                    self._joined.set_exception(error)
                    self._no_lease_error = Unavailable(_JOURNAL_UNAVAILABLE, str(error))
                self._outage.on_lease_expired()
                self._joined.set_exception(
                    StoreFailure("The journal answers too slowly for a lease to be held.")
                )
                await trio.sleep(_REJOIN_DELAY_S)
        finally:
            self._joined.set_exception(make_closed_error())
            self._no_lease_error = make_closed_error()
            with trio.move_on_after(_LEAVE_TIMEOUT_S, shield=True), suppress(StoreFailure):
                await run_in_thread(self._leases.leave)

    async def _serve_one_lease(self) -> None:
        # Flush the commits of the previous lease, so that they are checked against its fencing numbers.
        await self._journal.commit(EVERY_PROJECT, [])
        lease = Lease(self._leases, self.context.settings.lease_s)
        try:
            with lease.scope:
                await lease.acquire(self._peering.local_peer)
                self._no_lease_error = Unavailable(OWNER_UNAVAILABLE, _LEASE_EXPIRED)
                async with open_background_nursery() as nursery:
                    self._lease, self._owns_projects = lease, lease.is_valid
                    self.project_supervisor = NurserySupervisor(nursery, self.context.get_restart_policy)
                    nursery.start_soon(self._take_over_orphans, lease)
                    await lease.renew_until_lost()
                    lease.scope.cancel()
        finally:
            lease.expire()
            for slot in self._slots.values():
                slot.set_unavailable(_LEASE_EXPIRED)
            self._slots.clear()

    async def _take_over_orphans(self, lease: Lease) -> None:
        unservable_ids: set[str] | None = None
        while True:
            if (orphan_ids := lease.orphan_ids) != unservable_ids or self._has_unconfirmed_claim:
                try:
                    async with self._workspaces_lock:
                        await self._affinity.refresh()
                        stored = [info for _, info in await self._journal.scan(WORKSPACES)]
                        servable = {info.id: info for info in stored if not self._affinity.get_obstacle(info)}
                        await self._take_over(list(servable.values()))
                        # A project that another daemon claimed first may be an orphan again at the next renewal.
                        self._has_unconfirmed_claim, unservable_ids = False, orphan_ids - servable.keys()
                    self._joined.set_result(None)
                except EXPECTED_ERRORS as error:
                    self._joined.set_exception(error)
                    _log.warning("Could not look for projects to take over: %s", error)
            await lease.renewed.wait()

    async def _take_over(self, infos: list[api.WorkspaceInfo]) -> None:
        """Claim and serve those of the projects that have no owner."""
        lease = self._require_lease()
        was_unconfirmed, self._has_unconfirmed_claim = self._has_unconfirmed_claim, True
        if claimed_ids := await self._claim([info.id for info in infos if info.id not in self._slots]):
            await self._affinity.assign(claimed_ids)
            # Read again, because the previous owner may have closed a project just before the claim.
            stored = dict(await self._journal.scan(WORKSPACES))
            for project_id in set(claimed_ids) - stored.keys():
                await run_in_thread(self._leases.release, project_id)
            self._require_lease(lease)
            for project_id in stored.keys() & claimed_ids:
                self.context.inherited_project_ids.add(project_id)
                self._start_project(stored[project_id])
            _log.info("Took over projects", extra={"projects": len(claimed_ids)})
            self.context.feed.publish(FULL_REFRESH)
        self._has_unconfirmed_claim = was_unconfirmed

    async def _take_over_one(self, info: api.WorkspaceInfo) -> None:
        await self._affinity.refresh()
        if obstacle := self._affinity.get_obstacle(info):
            raise _UnservableError("project-unavailable", f"No daemon serves {info.directory}: {obstacle}")
        await self._take_over([info])
        if info.id not in self._slots:
            raise _make_claim_lost_error(info.id)

    async def _register(self, info: api.WorkspaceInfo) -> None:
        await self._require_unowned(info.id)
        if stored := await self._journal.get(WORKSPACES, info.id):
            await self._take_over_one(stored)
            return
        lease = self._require_lease()
        was_unconfirmed, self._has_unconfirmed_claim = self._has_unconfirmed_claim, True
        if not await self._claim([info.id]):
            raise _make_claim_lost_error(info.id)
        await self._affinity.refresh()
        await self._affinity.assign([info.id])
        await self._journal.commit(info.id, [WORKSPACES.put(info.id, info)])
        self._require_lease(lease)
        self._start_project(info)
        self._has_unconfirmed_claim = was_unconfirmed

    async def _claim(self, project_ids: list[str]) -> list[str]:
        return await run_in_thread(self._leases.claim, project_ids) if project_ids else []

    def _on_project_loaded(self, project: Project) -> None:
        self._outage.add_project(project)

    def _require_lease(self, expected: Lease | None = None) -> Lease:
        lease = expected or self._lease
        if lease and lease.is_valid():
            return lease
        error, timeout_s = self._no_lease_error, min(_REJOIN_TIMEOUT_S, self.context.settings.lease_s)
        if lease and error.code == OWNER_UNAVAILABLE and trio.current_time() > lease.expired_at + timeout_s:
            raise Unavailable(
                _JOURNAL_UNAVAILABLE, "The journal has not answered since this daemon's lease expired."
            )
        raise Unavailable(error.code, error.message)

    # Forwarding

    async def _require_unowned(self, project_id: str) -> None:
        if owner := (await self._journal.read(self._leases.get_owners, [project_id])).get(project_id):
            raise OwnedElsewhereError(project_id, owner)

    async def _perform_under_lease[Reply](self, request: Request[Reply], perform_locally: Perform) -> Reply:
        lease = self._lease if self._lease and self._lease.is_valid() else None
        try:
            with lease.cancel_on_expiry() if lease and not isinstance(request, api.Backup) else nullcontext():
                return await self._perform_or_forward(request, perform_locally)
            raise make_closed_error()
        except Unavailable as error:
            has_expired = lease and not lease.is_valid() and self._no_lease_error.code == OWNER_UNAVAILABLE
            if has_expired and error.code != OWNER_UNAVAILABLE:
                raise make_owner_lost_error() from error
            raise

    async def _perform_or_forward[Reply](self, request: Request[Reply], perform_locally: Perform) -> Reply:
        if isinstance(request, api.ListWorkspaces):
            self._require_lease()
            return cast(Reply, await self._directory.list_all(await perform_locally(request)))
        try:
            return await perform_locally(request)
        except OwnedElsewhereError as redirect:
            return await forward_to_owner(self._peering, self._leases, redirect, request)
        except _UnservableError:
            if not isinstance(request, api.CloseWorkspace):
                raise
            if not await self._claim([request.workspace_id]):
                raise _make_claim_lost_error(request.workspace_id) from None
            await self.close_workspace(request.workspace_id)
            return cast(Reply, api.Closed())

    # Journal outages

    def _on_projects_changed(self) -> None:
        self.supervisor.start(_DIRECTORY_REFRESH, self._refresh_directory, rerun=True)

    async def _refresh_directory(self) -> None:
        """Cache the owners eagerly, because they cannot be read during an outage."""
        await self._directory.refresh()
        unowned_ids = self._directory.workspaces.keys() - self._directory.owners.keys()
        for project_id in self._outage.projects.keys() - self._slots.keys() - unowned_ids:
            del self._outage.projects[project_id]

    async def _record_halt(self, request: ControlMission, reason: PauseReason | None) -> None:
        try:
            project = await self.get_project(request.workspace_id)
        except OwnedElsewhereError as redirect:
            await forward_to_owner(self._peering, self._leases, redirect, request)
        else:
            mission = await project.missions.get_existing(request.mission_id)
            await project.controls.execute(
                mission, RequestControl(request.action, request.request_id, None, reason)
            )


def _make_claim_lost_error(project_id: str) -> Unavailable:
    return Unavailable(OWNER_UNAVAILABLE, f"Another daemon has just taken the project {project_id}.")
