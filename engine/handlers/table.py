"""The handler of each request type."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from missiond_protocol.api import leftovers as leftover_api
from missiond_protocol.api import missions as mission_api
from missiond_protocol.api import people as people_api
from missiond_protocol.api import plans as plan_api
from missiond_protocol.api import preferences as preference_api
from missiond_protocol.api import review as review_api
from missiond_protocol.api import schedules as schedule_api
from missiond_protocol.api import usage as usage_api
from missiond_protocol.api import workspaces as workspace_api
from missiond_protocol.api import worktrees as worktree_api

from ..supervisors.kernel import KernelTree
from ..supervisors.project import Project
from . import (
    answers,
    deletion,
    inbox,
    leftovers,
    missions,
    plans,
    preferences,
    pruning,
    queries,
    review,
    schedules,
    usage,
    workspaces,
    worktrees,
)

KERNEL_HANDLERS: Mapping[type, Callable[[KernelTree, Any], Awaitable[Any]]] = {
    workspace_api.ListWorkspaces: workspaces.list_workspaces,
    workspace_api.OpenWorkspace: workspaces.open_workspace,
    workspace_api.CloseWorkspace: workspaces.close_workspace,
    workspace_api.ListPlaybooks: workspaces.list_playbooks,
    workspace_api.ListRuntimes: workspaces.list_runtimes,
    plan_api.ParsePlan: plans.parse_plan,
    workspace_api.Backup: workspaces.create_backup,
    leftover_api.StopOrphans: leftovers.stop_orphans,
    preference_api.GetPreferences: preferences.get_preferences,
    preference_api.SetPreference: preferences.set_preference,
    preference_api.ResetPreferences: preferences.reset_preferences,
    preference_api.RepairPreferences: preferences.repair_preferences,
}

PROJECT_HANDLERS: Mapping[type, Callable[[Project, Any], Awaitable[Any]]] = {
    workspace_api.GetCatalog: workspaces.get_catalog,
    workspace_api.GetSubagentDepth: workspaces.get_subagent_depth,
    workspace_api.SetSubagentDepth: workspaces.set_subagent_depth,
    mission_api.ListMissions: queries.list_missions,
    mission_api.GetMission: queries.get_mission,
    mission_api.CreateMission: missions.create_mission,
    mission_api.EditMission: missions.edit_mission,
    mission_api.ControlMission: missions.control_mission,
    plan_api.ApprovePlan: plans.approve_plan,
    plan_api.RetryTask: plans.retry_task,
    mission_api.DeleteMission: deletion.delete_mission,
    leftover_api.StopLeftovers: leftovers.stop_leftovers,
    people_api.ListAttention: answers.list_attention,
    worktree_api.Prune: pruning.prune_project,
    people_api.GetInbox: inbox.get_inbox,
    usage_api.GetUsage: usage.get_usage,
    people_api.Answer: answers.submit_answer,
    people_api.Say: missions.send_message,
    people_api.RequestUpdate: missions.request_update,
    people_api.Recover: missions.recover_actor,
    people_api.ReadConversation: queries.read_conversation,
    schedule_api.ListSchedules: schedules.list_schedules,
    schedule_api.CreateSchedule: schedules.create_schedule,
    schedule_api.EditSchedule: schedules.edit_schedule,
    schedule_api.GetWebhookEndpoint: schedules.get_webhook_endpoint,
    schedule_api.DeliverWebhook: schedules.deliver_webhook,
    schedule_api.ControlSchedule: schedules.control_schedule,
    schedule_api.DeleteSchedule: schedules.delete_schedule,
    review_api.GetDiff: review.get_diff,
    review_api.GetCheckLog: review.get_check_log,
    review_api.LandMission: review.land_mission,
    worktree_api.ListWorktrees: worktrees.list_worktrees,
    worktree_api.GetWorktree: worktrees.get_worktree,
    worktree_api.RemoveWorktree: worktrees.remove_worktree,
}
