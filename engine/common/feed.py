"""The change feed. Publishing never blocks: unread signals about the same subject are coalesced."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Self

import trio

from missiond_protocol.errors import Unavailable
from missiond_protocol.feed import Change

from .concurrency import Signal

_BACKLOG_LIMIT = 50_000


class Subscription:
    def __init__(self) -> None:
        self._backlog: dict[Hashable, Change] = {}
        self._arrival = Signal()
        self._end: Unavailable | None = None

    def offer(self, change: Change) -> None:
        if len(self._backlog) >= _BACKLOG_LIMIT:
            self._backlog.clear()
            self.end(
                Unavailable("feed-overrun", "This reader fell too far behind. Subscribe and read again.")
            )
        elif not self._end:
            about = change.announcement.id if change.announcement else change.mission_id or change.schedule_id
            self._backlog[change.topic, change.workspace_id, about] = change
            self._arrival.notify()

    def end(self, reason: Unavailable) -> None:
        self._end = reason
        self._arrival.notify()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        await trio.lowlevel.checkpoint()
        await self._arrival.wait_until(lambda: self._backlog or self._end)
        if not self._backlog and self._end:
            raise self._end
        return self._backlog.pop(next(iter(self._backlog)))


class Feed:
    def __init__(self) -> None:
        self._subscriptions: dict[str | None, list[Subscription]] = {}

    def has_subscriber(self, mission_id: str) -> bool:
        return None in self._subscriptions or mission_id in self._subscriptions

    def publish(self, change: Change, *, exclude: Subscription | None = None) -> None:
        about_everything = change.topic == "workspace" and change.workspace_id is None
        for key in self._subscriptions if about_everything else {None, change.mission_id}:
            for subscription in self._subscriptions.get(key, ()):
                if subscription is not exclude:
                    subscription.offer(change)

    @contextmanager
    def subscribe(self, mission_id: str | None) -> Iterator[Subscription]:
        subscription = Subscription()
        group = self._subscriptions.setdefault(mission_id, [])
        group.append(subscription)
        try:
            yield subscription
        finally:
            group.remove(subscription)
            if not group:
                del self._subscriptions[mission_id]

    def close(self, reason: Unavailable) -> None:
        for group in self._subscriptions.values():
            for subscription in group:
                subscription.end(reason)
