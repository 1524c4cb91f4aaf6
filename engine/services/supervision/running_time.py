"""Measures how long each mission has been running, for the `minutes` budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio

from ...actors.mission import MissionActor
from ...common.supervision import ChildSpec
from ...journal.table import Table
from ..mission_records import MissionRecords

RUNNING_SECONDS = Table("time-spent", float)
SAVE_INTERVAL_S = 30
_MIN_SLEEP_S = 0.001

_TIMER = ChildSpec("time budget timer")


@dataclass
class RunningTime:
    seconds: MissionRecords[float]

    def __post_init__(self) -> None:
        self._counting_since: dict[str, float] = {}
        self._sleep_scopes: dict[str, trio.CancelScope] = {}

    def get_remaining_s(self, mission: MissionActor) -> float:
        budget, now = mission.state.spec.budget, trio.current_time()
        spent_s = self.seconds[mission.id].get("", 0.0) + now - self._counting_since.get(mission.id, now)
        return budget.minutes * 60 - spent_s if budget and budget.minutes else math.inf

    def start_counting(self, mission: MissionActor, on_tick: Callable[[MissionActor], None]) -> None:
        """Count also without a budget, since an edit may add one. With one, call `on_tick` when it is spent."""
        self._counting_since.setdefault(mission.id, trio.current_time())
        self.save(mission, min_unsaved_s=SAVE_INTERVAL_S)
        remaining_s = self.get_remaining_s(mission)
        if scope := self._sleep_scopes.get(mission.id):
            scope.deadline = min(scope.deadline, trio.current_time() + max(remaining_s, _MIN_SLEEP_S))
        elif remaining_s < math.inf:
            mission.supervisor.start(_TIMER, partial(self._run_timer, mission, on_tick))

    def stop_counting(self, mission: MissionActor) -> None:
        self._counting_since.pop(mission.id, None)

    def save(self, mission: MissionActor, *, min_unsaved_s: float = 0) -> None:
        now = trio.current_time()
        unsaved_s = now - self._counting_since.get(mission.id, now)
        if unsaved_s and unsaved_s >= min_unsaved_s:
            self.seconds.set(mission.id, "", self.seconds[mission.id].get("", 0.0) + unsaved_s)
            self._counting_since[mission.id] = now

    async def _run_timer(self, mission: MissionActor, on_tick: Callable[[MissionActor], None]) -> None:
        try:
            while (
                mission.id in self._counting_since
                and (remaining_s := self.get_remaining_s(mission)) < math.inf
            ):
                sleep_s = min(max(remaining_s, _MIN_SLEEP_S), SAVE_INTERVAL_S)
                with trio.move_on_after(sleep_s) as self._sleep_scopes[mission.id]:
                    await trio.sleep_forever()
                self.save(mission)
                on_tick(mission)
        finally:
            self._sleep_scopes.pop(mission.id, None)
