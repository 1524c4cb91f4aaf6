"""Detects missions that would work in the same checkout."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from missiond_protocol.api.missions import ControlMission
from missiond_protocol.errors import Conflict

from ...actors.mission import MissionActor
from ...runtime.interface import Runtime
from ...runtime.locations import CheckoutLocks, is_same_checkout


@dataclass
class CheckoutSharing:
    mission_by_session_id: Mapping[str, MissionActor]
    checkout_locks: CheckoutLocks
    runtime: Runtime

    def describe_conflict(
        self, mission: MissionActor, directory: str, *, started_only: bool = False
    ) -> str | None:
        """Name another active mission, of any project, in the checkout of `directory`. A paused one has started."""
        others = [
            ("Another mission", each.mission_id, each.directory, each.is_starting)
            for each in self.checkout_locks.reservations
        ]
        for other in dict.fromkeys(self.mission_by_session_id.values()):
            state = other.state
            if state.active and self._shares_file_system(other.get_link(state.coordinator_id).runtime):
                others.append(
                    (f"The mission “{state.label}”", other.id, state.directory, state.run_state != "prepared")
                )
        for subject, mission_id, location, has_started in others:
            if (
                mission_id != mission.id
                and (has_started or not started_only)
                and is_same_checkout(location, directory)
            ):
                return f"{subject} is active in {location}, and two missions there can overwrite each other's edits."
        return None

    @contextmanager
    def guard_first_play(self, mission: MissionActor, request: ControlMission) -> Iterator[None]:
        """Reject the first Play of a mission that must not share its checkout, while another has started there."""
        state = mission.state
        if not (request.action == "start" and state.active and state.run_state == "prepared"):
            yield
            return
        is_guarded = state.origin.exclusive_checkout and not request.share_checkout
        if is_guarded and (conflict := self.describe_conflict(mission, state.directory, started_only=True)):
            raise Conflict("checkout-busy", conflict)
        with self.checkout_locks.reserve_checkout(mission.id, state.directory, is_starting=True):
            yield

    def _shares_file_system(self, other: Runtime) -> bool:
        return other is self.runtime or (other.is_local and self.runtime.is_local)
