"""The high-level API, implemented once on `Backend`. The kernel and the HTTP client are backends."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import date
from typing import TypedDict, Unpack

from msgspec.structs import asdict

from missiond_protocol.activity import AttentionItem
from missiond_protocol.api import missions, people, schedules, usage, workspaces, worktrees
from missiond_protocol.api.base import Request
from missiond_protocol.conversation import AnswerValue, Decision
from missiond_protocol.dispatch import Plan
from missiond_protocol.feed import Change
from missiond_protocol.selection import Catalog, Profiles
from missiond_protocol.spec import Budget, TaskMode

from .mission_handle import Mission, ensure_request_id


class MissionOptions(TypedDict, total=False):
    notes: str
    title: str
    template: str
    profiles: Profiles
    task_mode: TaskMode
    budget: Budget
    nudges: int
    worktree: bool
    checks: list[str]
    setup: str
    protected_paths: list[str]
    max_attempts: int
    land: bool
    parent_mission_id: str
    plan: Plan
    max_parallel: int
    approve_plan: bool
    share_checkout: bool
    directory: str
    coordinator_session_id: str
    environment: dict[str, str]


class Backend(ABC):
    @abstractmethod
    async def perform[Reply](self, request: Request[Reply]) -> Reply:
        """Execute a request from `missiond_protocol.api`, or raise `MissionError`."""

    @abstractmethod
    def changes(self, mission_id: str | None = None) -> AbstractAsyncContextManager[AsyncIterator[Change]]:
        """Subscribe to change signals on entering the block. A signal only means "read again"."""

    async def open_workspace(
        self, directory: str | os.PathLike[str], *, runtime: str | None = None
    ) -> Workspace:
        request = workspaces.OpenWorkspace(directory=os.path.abspath(directory), runtime=runtime)
        return Workspace(self, (await self.perform(request)).workspace)

    async def workspaces(self) -> list[Workspace]:
        return [
            Workspace(self, info) for info in (await self.perform(workspaces.ListWorkspaces())).workspaces
        ]


class Workspace:
    """A handle on one project."""

    def __init__(self, backend: Backend, info: workspaces.WorkspaceInfo) -> None:
        self.backend = backend
        self.id = info.id
        self.directory = info.directory

    def __repr__(self) -> str:
        return f"<Workspace {self.directory}>"

    async def create_mission(
        self, objective: str, *, request_id: str | None = None, **options: Unpack[MissionOptions]
    ) -> Mission:
        """Create a mission, which prompts no agent until `play`. `request_id` makes a retry safe."""
        request = missions.CreateMission(
            workspace_id=self.id, request_id=ensure_request_id(request_id), objective=objective, **options
        )
        return Mission(self, (await self.backend.perform(request)).mission)

    async def mission(self, mission_id: str) -> Mission:
        request = missions.GetMission(workspace_id=self.id, mission_id=mission_id, observe=False)
        return Mission(self, (await self.backend.perform(request)).mission)

    async def snapshot(
        self,
        *,
        limit: int = 50,
        offset: int = 0,
        active: bool = False,
        grep: str | None = None,
        since: int = 0,
    ) -> missions.Snapshot:
        """Return one page of missions, most recently updated first. `since` is in epoch milliseconds."""
        return await self.backend.perform(
            missions.ListMissions(
                workspace_id=self.id, limit=limit, offset=offset, active=active, grep=grep, since=since
            )
        )

    async def prune(
        self, *, older_than_days: float = 30, dry_run: bool = False
    ) -> list[worktrees.PrunedItem]:
        request = worktrees.Prune(workspace_id=self.id, older_than_days=older_than_days, dry_run=dry_run)
        return (await self.backend.perform(request)).items

    async def get_inbox(self) -> list[people.InboxEntry]:
        return (await self.backend.perform(people.GetInbox(workspace_id=self.id))).entries

    async def get_usage(self, *, since: date | None = None, missions: int = 0) -> list[usage.UsageRow]:
        """Return the usage by day and model. The latest `missions` missions get rows of their own."""
        return (
            await self.backend.perform(usage.GetUsage(workspace_id=self.id, since=since, missions=missions))
        ).rows

    async def attention(self) -> list[AttentionItem]:
        return (await self.backend.perform(people.ListAttention(workspace_id=self.id))).items

    async def answer(
        self, item_id: str, answer: Mapping[str, AnswerValue], *, automated: bool = False
    ) -> people.Answered:
        """Answer the question `item_id`. Set `automated` if the answer is not from a person."""
        request = people.Answer(
            workspace_id=self.id, item_id=item_id, answer=dict(answer), automated=automated
        )
        return await self.backend.perform(request)

    async def decide(self, item_id: str, decision: Decision, message: str | None = None) -> people.Answered:
        """Answer a permission request. `reject` also dismisses a question that the runtime has dropped."""
        return await self.backend.perform(
            people.Answer(workspace_id=self.id, item_id=item_id, decision=decision, message=message)
        )

    async def catalog(self, *, runtime: str | None = None) -> Catalog:
        return await self.backend.perform(workspaces.GetCatalog(workspace_id=self.id, runtime=runtime))

    async def create_schedule(
        self, spec: schedules.ScheduleSpec, *, request_id: str | None = None
    ) -> schedules.Schedule:
        """Create a schedule. It is paused until the `play` action."""
        request = schedules.CreateSchedule(
            workspace_id=self.id, request_id=ensure_request_id(request_id), **asdict(spec)
        )
        return (await self.backend.perform(request)).schedule

    async def edit_schedule(
        self, schedule_id: str, spec: schedules.ScheduleSpec, *, request_id: str | None = None
    ) -> schedules.Schedule:
        """Replace the schedule's definition. A pending run is not affected."""
        request = schedules.EditSchedule(
            **asdict(spec),
            workspace_id=self.id,
            schedule_id=schedule_id,
            request_id=ensure_request_id(request_id),
        )
        return (await self.backend.perform(request)).schedule

    async def control_schedule(
        self, schedule_id: str, action: schedules.ScheduleAction, *, request_id: str | None = None
    ) -> schedules.Schedule:
        request = schedules.ControlSchedule(
            workspace_id=self.id,
            schedule_id=schedule_id,
            action=action,
            request_id=ensure_request_id(request_id),
        )
        return (await self.backend.perform(request)).schedule

    async def delete_schedule(self, schedule_id: str) -> None:
        await self.backend.perform(schedules.DeleteSchedule(workspace_id=self.id, schedule_id=schedule_id))

    async def schedules(self) -> list[schedules.Schedule]:
        return (await self.backend.perform(schedules.ListSchedules(workspace_id=self.id))).schedules

    async def close(self) -> None:
        await self.backend.perform(workspaces.CloseWorkspace(workspace_id=self.id))
