"""Announcements for users: published on the feed immediately, and delivered to webhooks with retries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import trio
from msgspec import field
from msgspec.structs import replace

from missiond_protocol import events as ev
from missiond_protocol import ids
from missiond_protocol.api.workspaces import WorkspaceInfo
from missiond_protocol.base import Record
from missiond_protocol.feed import Announcement, AnnouncementKind, Change

from ...actors.mission import MissionActor
from ...common.concurrency import retry
from ...common.feed import Feed
from ...common.settings import Settings, Webhook
from ...common.supervision import ChildSpec, Supervisor
from ...display.checks import remove_output
from ...display.display_text import PROCESSES_UNVERIFIED, describe_unpriced_models
from ...journal.project import ProjectJournal
from ...journal.store import StoreFailure, Write
from ...journal.table import Table
from ..base import Service
from .webhooks import Webhooks

_MAX_TEXT_LENGTH = 1_500
_RECEIPT_GRACE_S = 10
"""The time after a halt's own deadline in which its receipts must be stored."""
_BLOCKING_KINDS = ("needs-you", "stalled", "paused")
_PAUSE_TEXT = {
    "dispatch": "is paused until you fix this and play it. ",
    "check": "was paused, because a check cannot start. Fix the command or its environment, then play it.",
    "budget": "crossed its budget and is paused. Raise the budget to go on.",
    "loop": "is paused, because an agent kept repeating the same tool calls.",
    "unpriced": "is paused.",
}

_DELIVERY = ChildSpec("webhook delivery")
_HALT_TIMER = ChildSpec("timer of a pending halt")


class WebhookDelivery(Record):
    webhook_id: str = field(name="webhook")
    """A hash of the webhook's URL, which may contain a secret."""
    announcement: Announcement

    @property
    def key(self) -> str:
        return f"{self.announcement.id}/{self.webhook_id}"


PENDING_DELIVERIES = Table("webhook", WebhookDelivery)


@dataclass
class Notifier(Service):
    project: WorkspaceInfo
    journal: ProjectJournal
    supervisor: Supervisor
    feed: Feed
    webhooks: Webhooks
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]

    def __post_init__(self) -> None:
        self._uncommitted: dict[str, tuple[str, list[Announcement]]] = {}
        """By mission id: the first event id of a commit in progress, and the announcements stored with it."""
        self._pending_halt_ids: dict[str, str] = {}

    async def load(self) -> None:
        for _, delivery in await self.journal.scan(PENDING_DELIVERIES):
            self._start_delivery(delivery, is_stored=True)

    def announce(self, mission: MissionActor | None, kind: AnnouncementKind, key: str, text: str) -> None:
        """Announce `text`, which continues the subject's name. The same `kind` and `key` give the same id."""
        self._publish(self._compose(mission, kind, key, text, self.clock()), is_stored=False)

    def get_extra_writes(self, mission: MissionActor, events: Sequence[ev.Event]) -> Sequence[Write]:
        if announcements := list(self._derive_announcements(mission, events)):
            self._uncommitted[mission.id] = events[0].id, announcements
        deliveries = (
            delivery for announcement in announcements for delivery in self._make_deliveries(announcement)
        )
        return [PENDING_DELIVERIES.put(delivery.key, delivery) for delivery in deliveries]

    def on_commit(self, mission: MissionActor, events: Sequence[ev.Event]) -> None:
        if events and not isinstance(events[0], ev.MissionFinished | ev.ControlRequested | ev.ControlApplied):
            return
        # A commit that reported a failure may have been stored, in which case the reload arrives here.
        event_id, announcements = self._uncommitted.pop(mission.id, ("", []))
        for announcement in announcements if event_id in mission.state.fingerprints else ():
            self._publish(announcement, is_stored=True)
        self._update_halt_timer(mission)
        if mission.state.damaged and mission.state.active and not events:
            self.announce(
                mission,
                "failing",
                "damaged",
                "has a damaged journal. It can only be paused, stopped or deleted.",
            )

    def _update_halt_timer(self, mission: MissionActor) -> None:
        """A halt that reaches no target produces no receipt to announce, and may have no caller to report to."""
        control = mission.state.control
        halt_id = control.id if control and control.pending and control.action != "start" else None
        if halt_id != self._pending_halt_ids.pop(mission.id, None):
            mission.supervisor.cancel(_HALT_TIMER)
            if halt_id:
                mission.supervisor.start(_HALT_TIMER, partial(self._announce_when_overdue, mission, halt_id))
        if halt_id:
            self._pending_halt_ids[mission.id] = halt_id

    async def _announce_when_overdue(self, mission: MissionActor, halt_id: str) -> None:
        await trio.sleep(self.get_settings().halt.bridge_s + _RECEIPT_GRACE_S)
        text = f"is to be halted, but {', '.join(mission.state.pending)} could not be reached. missiond keeps trying."
        self.announce(mission, "halt-incomplete", halt_id, text)

    def _derive_announcements(
        self, mission: MissionActor, events: Sequence[ev.Event]
    ) -> Iterator[Announcement]:
        for event in events:
            match event:
                case ev.MissionFinished():
                    verified = "Verified by missiond. " if mission.state.verification == "verified" else ""
                    yield self._compose(
                        mission, "finished", event.id, f"{event.outcome}. {verified}{event.summary}", event.at
                    )
                case ev.ControlRequested(pause_reason=str(reason)):
                    detail = f" {describe_unpriced_models(mission.usage)}" if reason == "unpriced" else ""
                    yield self._compose(
                        mission,
                        "paused",
                        event.id,
                        _PAUSE_TEXT[reason] + (event.pause_detail or detail),
                        event.at,
                    )
                case ev.ControlApplied() if (result := event.receipt.descendants) and not result.complete:
                    unconfirmed = ", ".join(result.unconfirmed_sessions) or "The runtime could not be read"
                    text = f"was halted, but some agents may not have stopped. Unconfirmed: {unconfirmed}."
                    if result.processes_unverified:
                        text = f"was stopped. {PROCESSES_UNVERIFIED}"
                    yield self._compose(mission, "halt-incomplete", event.id, text, event.at)

    def _compose(
        self, mission: MissionActor | None, kind: AnnouncementKind, key: str, text: str, at: int
    ) -> Announcement:
        subject = f"Mission “{mission.state.label}”" if mission else f"Project {self.project.directory}"
        if mission and mission.state.revision and mission.state.is_schedule_run and kind in _BLOCKING_KINDS:
            text = f"{text[:1_000]} Later runs of its schedule are held back until it ends."
        return Announcement(
            id=ids.derive_announcement_id(mission.id if mission else self.project.id, kind, key),
            kind=kind,
            text=f"{subject} {text}"[:_MAX_TEXT_LENGTH],
            workspace_id=self.project.id,
            mission_id=mission.id if mission else None,
            at=at,
        )

    def _get_webhooks(self) -> dict[str, Webhook]:
        return {ids.compute_fingerprint(webhook.url): webhook for webhook in self.get_settings().webhooks}

    def _make_deliveries(self, announcement: Announcement) -> list[WebhookDelivery]:
        """A command's output may contain secrets, so no webhook receives it."""
        announcement = replace(announcement, text=remove_output(announcement.text))
        return [WebhookDelivery(webhook_id=each, announcement=announcement) for each in self._get_webhooks()]

    def _publish(self, announcement: Announcement, *, is_stored: bool) -> None:
        mission_id = announcement.mission_id
        self.feed.publish(
            Change(
                topic="announcement",
                workspace_id=self.project.id,
                mission_id=mission_id,
                announcement=announcement,
            )
        )
        for delivery in self._make_deliveries(announcement):
            self._start_delivery(delivery, is_stored=is_stored)

    def _start_delivery(self, delivery: WebhookDelivery, *, is_stored: bool) -> None:
        self.supervisor.start(_DELIVERY, partial(self._deliver, delivery, is_stored), delivery.key)

    async def _deliver(self, delivery: WebhookDelivery, is_stored: bool) -> None:
        if not is_stored:
            # The announcement is delivered even if the journal cannot store it.
            with suppress(StoreFailure):
                await self.journal.commit([PENDING_DELIVERIES.put(delivery.key, delivery)])
        if webhook := self._get_webhooks().get(delivery.webhook_id):
            try:
                await self.webhooks.deliver(webhook, delivery.announcement)
            except Exception as error:
                # If this propagated, the supervisor would announce it, and that delivery would crash too.
                self.supervisor.record_crash(f"webhook delivery {delivery.key}", error)
        await retry(partial(self.journal.commit, [PENDING_DELIVERIES.remove(delivery.key)]), (StoreFailure,))
