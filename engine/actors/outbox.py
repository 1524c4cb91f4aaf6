"""The outbox actor: notifies one mission's coordinator of stored reports."""

from collections.abc import Callable

from missiond_protocol import ids

from ..common.message import Message
from ..common.supervision import ChildSpec
from ..rules import prompts
from ..rules.reporting import AcknowledgeNotification
from ..runtime.values import Marker, OutgoingMessage
from .base import Actor
from .mission import MissionActor
from .root import RootActor


class Notify(Message[None]):
    """Make one delivery attempt. All attempts for a report use one message id, so it is delivered once."""

    report_id: str


class OutboxActor(Actor[Notify]):
    spec = ChildSpec("outbox actor", shutdown="wait")

    def __init__(self, mission: MissionActor, get_root: Callable[[str], RootActor]) -> None:
        super().__init__(mission.supervisor)
        self._mission = mission
        self._get_root = get_root

    async def handle(self, message: Notify) -> None:
        mission, state = self._mission, self._mission.state
        if not state.accepts_work or message.report_id not in state.unnotified_reports:
            return
        notification = OutgoingMessage(
            id=ids.derive_message_id(message.report_id),
            kind="synthetic",
            text=prompts.format_notification(state, state.unnotified_reports[message.report_id]),
            marker=Marker(mission_id=mission.id, kind="report"),
        )
        await self._get_root(state.coordinator_id).send(mission, notification)
        await mission.ask(AcknowledgeNotification(message.report_id))
