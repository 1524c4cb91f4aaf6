"""Feeds each mission's outbox actor with the reports that its coordinator has not received."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from missiond_protocol.events import ControlApplied, Event

from ...actors.mission import MissionActor
from ...actors.outbox import Notify, OutboxActor
from ...common.concurrency import Signal
from ...common.supervision import Backoff, ChildSpec
from ..base import Service
from ..sessions.roots import RootRegistry

_DELIVERY = ChildSpec("report delivery", backoff=Backoff())


@dataclass
class Outboxes(Service):
    roots: RootRegistry

    def __post_init__(self) -> None:
        self._actors: WeakValueDictionary[str, OutboxActor] = WeakValueDictionary()
        self._wakeup = Signal()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if not (mission.state.unnotified_reports and mission.state.accepts_work):
            return
        outbox = self._actors.setdefault(mission.id, OutboxActor(mission, self.roots.get))
        # Each report has its own backoff, so one that keeps failing does not delay the others.
        for report_id in mission.state.unnotified_reports:
            mission.supervisor.start(
                _DELIVERY, partial(outbox.ask, Notify(report_id)), report_id, wakeup=self._wakeup
            )
        if events and isinstance(events[0], ControlApplied):
            self.retry_now()

    def retry_now(self) -> None:
        self._wakeup.notify()

    def on_runtime_connected(self) -> None:
        self.retry_now()
