"""A daemon's lease on a shared journal, measured on the daemon's own clock."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ...common.concurrency import Signal, run_in_thread
from ...journal.shared import Leases, Peer
from ...journal.store import StoreFailure

_log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 6


class Lease:
    """Everything that runs in `scope` is cancelled before the store can give the projects to another daemon."""

    def __init__(self, leases: Leases, ttl_s: float) -> None:
        self._leases = leases
        self._ttl_s = ttl_s
        self._renewal_interval_s = ttl_s / _RENEWALS_PER_LEASE
        self.scope = trio.CancelScope(deadline=self._compute_deadline())
        self.orphan_ids: set[str] = set()
        """The projects that had no owner at the last renewal."""
        self.renewed = Signal()
        self.expired_at = math.inf
        self._request_scopes: set[trio.CancelScope] = set()

    def is_valid(self) -> bool:
        """This reads the clock, so it is correct immediately after the process resumes from a freeze."""
        return not self.scope.cancel_called

    @contextmanager
    def cancel_on_expiry(self) -> Iterator[None]:
        """Bound a request, which runs in its caller's task, by the lifetime of the lease."""
        with trio.CancelScope() as scope:
            self._request_scopes.add(scope)
            try:
                yield
            finally:
                self._request_scopes.remove(scope)

    def expire(self) -> None:
        self.expired_at = trio.current_time()
        for scope in (self.scope, *self._request_scopes):
            scope.cancel()

    async def acquire(self, local_peer: Peer) -> None:
        await run_in_thread(self._leases.join, local_peer, self._ttl_s)

    async def renew_until_lost(self) -> None:
        while True:
            await trio.sleep(self._renewal_interval_s)
            deadline = self._compute_deadline()
            try:
                orphan_ids = await run_in_thread(self._leases.renew, self._ttl_s)
            except StoreFailure as error:
                _log.warning("Could not renew the lease: %s", error)
                continue
            if orphan_ids is None or not self.is_valid():
                return
            self.scope.deadline, self.orphan_ids = deadline, set(orphan_ids)
            self.renewed.notify()

    def _compute_deadline(self) -> float:
        """Call this before the store is asked. The result is one renewal interval earlier than the store's."""
        return trio.current_time() + self._ttl_s - self._renewal_interval_s
