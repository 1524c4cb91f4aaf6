"""The state of the simulated server, which every client and session of it shares."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from missiond_protocol.selection import Catalog

from ...runtime.events import RuntimeEvent
from ...runtime.interface import RuntimeNotFoundError, ToolHost
from .faults import Faults
from .stream import Subscription

if TYPE_CHECKING:
    from .gate import GateServer
    from .process import SimulatedProcess
    from .session import SimulatedSession
    from .turn import Script
    from .waits import SimulatedQuestion, SimulatedShell


class World:
    """Everything is indexed, so that no call scans the sessions, and ordered, so that a seed replays."""

    def __init__(
        self, clock: Callable[[], int], catalog: Catalog, script: Script | None, record: bool
    ) -> None:
        self.clock = clock
        self.catalog = catalog
        self.script = script
        self.record = record
        self.faults = Faults()
        self.sessions: dict[str, SimulatedSession] = {}
        self.active: dict[str, SimulatedSession] = {}
        self.message_owners: dict[str, tuple[str, str]] = {}
        """The session and kind of each admitted message, whose id is unique across the server."""
        self.shells: defaultdict[str, dict[str, SimulatedShell]] = defaultdict(dict)
        self.processes: dict[int, SimulatedProcess] = {}
        self.questions: defaultdict[str, dict[str, SimulatedQuestion]] = defaultdict(dict)
        self.depth_overrides: dict[str, int | None] = {}
        self.tool_hosts: dict[str, ToolHost] = {}
        self.subscriptions: list[Subscription] = []
        self.listeners: list[Callable[[RuntimeEvent], None]] = []
        self.script_errors: list[Exception] = []
        self.model_requests = 0
        self.gate: GateServer | None = None
        self.away = False
        self._serial = itertools.count(1)

    def allocate_pid(self) -> int:
        return next(self._serial)

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_sim{next(self._serial):06}"

    def find(self, session_id: str) -> SimulatedSession:
        try:
            return self.sessions[session_id]
        except KeyError:
            raise RuntimeNotFoundError(f"The session {session_id} does not exist.") from None

    def emit(self, event: RuntimeEvent) -> None:
        for listener in self.listeners:
            listener(event)
        if self.subscriptions and not self.faults.drops(event):
            for subscription in self.subscriptions:
                subscription.push(event, self.faults.event_delay_s)

    def drop_streams(self) -> None:
        for subscription in self.subscriptions:
            subscription.lose()
