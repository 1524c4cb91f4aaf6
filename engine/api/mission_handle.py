"""The handle on one mission."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal, TypedDict
from uuid import uuid4

from missiond_protocol.activity import Activity, AttentionItem
from missiond_protocol.api import missions, people, plans, review, worktrees
from missiond_protocol.api.base import Request
from missiond_protocol.briefing import UpdateRequest
from missiond_protocol.checks import Landing
from missiond_protocol.control import Action
from missiond_protocol.conversation import Transcript
from missiond_protocol.dispatch import Plan
from missiond_protocol.errors import MissionError, Unavailable
from missiond_protocol.feed import Change
from missiond_protocol.mission import MissionMap
from missiond_protocol.spec import Budget

if TYPE_CHECKING:
    from .handles import Workspace


def ensure_request_id(request_id: str | None) -> str:
    return uuid4().hex if request_id is None else request_id


class _Address(TypedDict):
    workspace_id: str
    mission_id: str


class Mission:
    """A handle on one mission. It caches no mission state: each method sends a request."""

    def __init__(self, workspace: Workspace, initial: MissionMap) -> None:
        self.workspace = workspace
        self.id = initial.id
        self.coordinator = initial.coordinator_session_id
        """The coordinator's session id."""
        self._backend = workspace.backend
        self._address = _Address(workspace_id=workspace.id, mission_id=self.id)
        self._pending_request_ids: dict[str, str] = {}
        """Request ids by action, for requests with an unknown outcome. A retry reuses the id."""

    def __repr__(self) -> str:
        return f"<Mission {self.id}>"

    async def play(self, *, request_id: str | None = None, share_checkout: bool = False) -> MissionMap:
        """Start or resume the mission. `share_checkout` overrides `checkout-busy`."""
        return await self._send_control("start", request_id, share_checkout)

    async def pause(self, *, request_id: str | None = None) -> MissionMap:
        """Pause the mission and return its map. `control.receipts` list what was halted."""
        return await self._send_control("pause", request_id)

    async def stop(self, *, request_id: str | None = None) -> MissionMap:
        """Stop the mission permanently and return its map. `control.receipts` list what was halted."""
        return await self._send_control("stop", request_id)

    async def snapshot(self) -> MissionMap:
        return (await self._backend.perform(missions.GetMission(**self._address, observe=False))).mission

    async def activity(self) -> Activity:
        return (await self._backend.perform(missions.GetMission(**self._address))).activity

    @asynccontextmanager
    async def signals(self) -> AsyncIterator[AsyncIterator[Change]]:
        """Subscribe to this mission's map, activity and announcement signals."""
        async with self._backend.changes(self.id) as signals:
            yield signals

    def changes(self) -> AsyncIterator[MissionMap]:
        """Iterate over the current map and each later revision, until the mission has ended."""
        return _MapIterator(self)

    async def wait(self, until: Callable[[MissionMap], object] | None = None) -> MissionMap:
        """Return the first map that satisfies `until`; by default, once it has ended and halted."""
        async with self.signals() as signals:
            while True:
                try:
                    current = await self.snapshot()
                except Unavailable as error:
                    if error.code != "daemon-away":  # a client's feed signals on reconnect
                        raise
                else:
                    if (until or _has_ended)(current):
                        return current
                await anext(signals)

    async def edit(
        self,
        *,
        objective: str | None = None,
        notes: str | None = None,
        budget: Budget | None = None,
        checks: list[str] | None = None,
        expected_revision: int | None = None,
        request_id: str | None = None,
    ) -> MissionMap:
        """Edit the mission. `expected_revision` defaults to the current revision."""
        request = missions.EditMission(
            **self._address,
            request_id=ensure_request_id(request_id),
            expected_revision=(await self.snapshot()).revision
            if expected_revision is None
            else expected_revision,
            objective=objective,
            notes=notes,
            budget=budget,
            checks=checks,
        )
        return (await self._backend.perform(request)).mission

    async def delete(
        self, *, delete_managed_sessions: bool = False, request_id: str | None = None
    ) -> missions.Deleted:
        return await self._perform_idempotent(
            "delete",
            request_id,
            lambda id: missions.DeleteMission(
                **self._address, request_id=id, delete_managed_sessions=delete_managed_sessions
            ),
        )

    async def attention(self) -> list[AttentionItem]:
        return (await self._backend.perform(people.ListAttention(**self._address))).items

    async def say(self, text: str, *, request_id: str | None = None) -> None:
        """Send `text` to the coordinator as a user message."""
        await self._backend.perform(
            people.Say(**self._address, request_id=ensure_request_id(request_id), text=text)
        )

    async def request_update(self, *, language: str = "en", confirm: bool = False) -> UpdateRequest:
        request = people.RequestUpdate(
            **self._address, request_id=ensure_request_id(None), language=language, confirm=confirm
        )
        return (await self._backend.perform(request)).update

    async def recover(self, task_key: str | None = None) -> None:
        """Nudge the idle coordinator, or the specialist that has not reported on `task_key`."""
        target: Literal["report", "coordinator"] = "report" if task_key else "coordinator"
        await self._backend.perform(people.Recover(**self._address, target=target, task_key=task_key))

    async def conversation(
        self, session_id: str | None = None, *, limit: int = 50, cursor: str | None = None
    ) -> Transcript:
        request = people.ReadConversation(
            **self._address, session_id=session_id or self.coordinator, limit=limit, cursor=cursor
        )
        return await self._backend.perform(request)

    async def worktree(self) -> worktrees.Worktree:
        """Return the mission's branch and its changes."""
        return await self._backend.perform(worktrees.GetWorktree(**self._address))

    async def get_diff(self, *, stat: bool = False, task_key: str | None = None) -> review.Diff:
        """Return all that the mission changed. `stat` leaves out the patches."""
        return await self._backend.perform(review.GetDiff(**self._address, stat=stat, task_key=task_key))

    async def read_check_log(self, run_id: str, offset: int = 0) -> review.CheckLog:
        """Return one page of a check run's output. Repeat the call with `next_offset` for the rest."""
        return await self._backend.perform(review.GetCheckLog(**self._address, run_id=run_id, offset=offset))

    async def land(self, *, squash: bool = False, into: str | None = None, pr: bool = False) -> Landing:
        """Bring the worktree's work onto the branch that it started from, or `into`, once its checks pass."""
        request = review.LandMission(**self._address, squash=squash, into=into, pr=pr)
        return (await self._backend.perform(request)).landing

    async def approve_plan(
        self, plan: Plan | None = None, *, expected_revision: int | None = None, request_id: str | None = None
    ) -> MissionMap:
        """Approve the held plan, or `plan` in its place. `expected_revision` is the one that was reviewed."""
        request = plans.ApprovePlan(
            **self._address,
            request_id=ensure_request_id(request_id),
            expected_revision=expected_revision,
            plan=plan,
        )
        return (await self._backend.perform(request)).mission

    async def retry_task(self, task_key: str, *, request_id: str | None = None) -> MissionMap:
        """Try a failed or blocked task of an `auto` mission again."""
        request = plans.RetryTask(
            **self._address, request_id=ensure_request_id(request_id), task_key=task_key
        )
        return (await self._backend.perform(request)).mission

    async def remove_worktree(self, *, force: bool = False) -> worktrees.Worktree:
        """Remove the worktree. Its unique files move to `recovery_directory`; with `force`, all do."""
        return await self._backend.perform(worktrees.RemoveWorktree(**self._address, force=force))

    async def _send_control(
        self, action: Action, request_id: str | None, share_checkout: bool = False
    ) -> MissionMap:
        reply = await self._perform_idempotent(
            action,
            request_id,
            lambda id: missions.ControlMission(
                **self._address, action=action, request_id=id, share_checkout=share_checkout
            ),
        )
        return reply.mission

    async def _perform_idempotent[Reply](
        self, action: str, request_id: str | None, build: Callable[[str], Request[Reply]]
    ) -> Reply:
        request_id = ensure_request_id(
            self._pending_request_ids.get(action) if request_id is None else request_id
        )
        self._pending_request_ids = {action: request_id}
        try:
            reply = await self._backend.perform(build(request_id))
        except MissionError as error:
            if not isinstance(error, Unavailable):
                self._pending_request_ids = {}
            raise
        self._pending_request_ids = {}
        return reply


def _has_ended(mission: MissionMap) -> bool:
    is_halting = mission.control and mission.control.pending
    return mission.status != "active" and not (is_halting or mission.awaits_landing)


class _MapIterator:
    """An iterator class, since an async generator abandoned inside `async with` is not closed safely."""

    def __init__(self, mission: Mission) -> None:
        self._mission = mission
        self._last: MissionMap | None = None

    def __aiter__(self) -> _MapIterator:
        return self

    async def __anext__(self) -> MissionMap:
        last = self._last
        if last and _has_ended(last):
            raise StopAsyncIteration
        self._last = await self._mission.wait(
            lambda current: last is None or current.revision != last.revision
        )
        return self._last
