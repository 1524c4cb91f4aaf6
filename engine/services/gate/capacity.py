"""The model requests that are in flight across all projects of one kernel."""

from typing import Protocol

from ...rules.reservations import Reservations


class AdmissionQueue(Protocol):
    reservations: Reservations

    def admit_waiting(self) -> None: ...


class SharedCapacity:
    def __init__(self) -> None:
        self.open_request_count = 0
        self.queues: dict[AdmissionQueue, None] = {}
        self.blocked_queues: dict[AdmissionQueue, None] = {}
        """The queues that wait for a shared limit, in the order in which they began to wait."""

    def get_reserved_cost(self) -> float:
        return sum(queue.reservations.get_total().cost for queue in self.queues)

    def wake_blocked(self) -> None:
        """A queue that admits a request and blocks again moves to the end, so missions take turns."""
        for queue in list(self.blocked_queues):
            queue.admit_waiting()
