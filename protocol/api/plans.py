"""Requests about plans that missiond dispatches."""

from typing import Annotated

from msgspec import Meta

from ..base import Key, RequestId, Revision
from ..dispatch import Plan
from ..plan_file import PlanFile
from .base import MissionRequest, Request
from .missions import MissionReply


class ParsePlan(Request[PlanFile]):
    """Validate the text of a plan file, and return it as JSON. Nothing is stored."""

    route = "POST /api/plans/parse"
    text: str


class ApprovePlan(MissionRequest[MissionReply]):
    """Approve the plan that `approvePlan` holds, so that its tasks start."""

    route = "POST /missions/{missionID}/approve"
    request_id: RequestId
    expected_revision: Annotated[
        Revision | None, Meta(description="Refuse if the plan has changed since this revision.")
    ] = None
    plan: Annotated[Plan | None, Meta(description="An edited plan, which replaces the held one.")] = None


class RetryTask(MissionRequest[MissionReply]):
    """Try a failed or blocked task again, in its own conversation and worktree."""

    route = "POST /missions/{missionID}/retry"
    request_id: RequestId
    task_key: Key
