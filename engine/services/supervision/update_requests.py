"""A user's request for a briefing. It is sent at most once, and tracked until it is answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.briefing import UpdateRequest
from missiond_protocol.errors import Conflict, MissionError
from missiond_protocol.events import Event

from ...actors.mission import MissionActor
from ...common.feed import Feed
from ...journal.table import Table
from ...rules import prompts
from ...rules.lifecycle import require_accepts_work
from ...runtime.interface import RuntimeRequestError, RuntimeUnavailableError
from ...runtime.locations import Locations
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..mission_records import MissionRecords
from ..missions import publish_activity
from ..sessions.lookup import ensure_session
from ..sessions.roots import RootRegistry

UPDATE_REQUESTS = Table("update-request", UpdateRequest)


@dataclass
class UpdateRequests(Service):
    records: MissionRecords[UpdateRequest]
    roots: RootRegistry
    locations: Locations
    feed: Feed
    clock: Callable[[], int]

    async def load(self) -> None:
        await self.records.load()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if not mission.is_open:
            self.records.clear(mission.id)

    def get_latest(self, mission: MissionActor) -> UpdateRequest | None:
        latest = max(
            reversed(self.records[mission.id].values()),
            key=lambda request: request.requested_at,
            default=None,
        )
        return latest and _update_state(mission, latest)

    async def send(
        self, mission: MissionActor, request_id: str, language: str, *, confirmed: bool
    ) -> UpdateRequest:
        state = mission.state
        briefing_id = f"update-{ids.compute_fingerprint([mission.id, request_id])[:12]}"
        if briefing_id not in self.records[mission.id]:
            require_accepts_work(state)
            if state.is_schedule_run:
                raise Conflict(
                    "update-unavailable", "Updates are for one-time missions, not for a schedule's runs."
                )
            await ensure_session(self.locations, mission, state.coordinator_id, None, create=False)
        if stored := self.records[mission.id].get(briefing_id):
            return _update_state(mission, stored)
        if (previous := self.get_latest(mission)) and previous.state != "answered" and not confirmed:
            raise Conflict(
                "update-pending", "An earlier request is still unanswered. Confirm to send another."
            )
        request = UpdateRequest(request_id=briefing_id, state="doubtful", requested_at=self.clock())
        await self.records.save(mission.id, briefing_id, request)
        message = OutgoingMessage(
            id=ids.derive_message_id(mission.id, briefing_id),
            kind="synthetic",
            text=prompts.format_update_request(state, briefing_id, language),
            marker=Marker(mission_id=mission.id, kind="lifecycle"),
            delivery="steer",
        )
        try:
            await self.roots.get(state.coordinator_id).send(mission, message)
        except MissionError, RuntimeUnavailableError, RuntimeRequestError:
            self.records.set(mission.id, briefing_id, None)
            raise
        else:
            request = replace(request, state="sent")
            self.records.set(mission.id, briefing_id, request)
        finally:
            publish_activity(self.feed, mission)
        return _update_state(mission, request)


def _update_state(mission: MissionActor, request: UpdateRequest) -> UpdateRequest:
    is_answered = (
        ids.derive_event_id(mission.id, "mission.briefed", request.request_id) in mission.state.fingerprints
    )
    return replace(request, state="answered") if is_answered else request
