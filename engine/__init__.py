"""missiond: durable missions for coding agents, with a Pause and a Stop that reach every subagent."""

lazy from missiond_protocol.api.schedules import Clock, ScheduleSpec, Triggers
lazy from missiond_protocol.dispatch import Plan, PlanTask
lazy from missiond_protocol.errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    MissionError,
    NotFound,
    Unavailable,
)
lazy from missiond_protocol.mission import MissionMap
lazy from missiond_protocol.plan_file import export_plan, format_plan_file, parse_plan_file
lazy from missiond_protocol.selection import Execution, ModelRef, Profiles
lazy from missiond_protocol.spec import Budget

lazy from .api.client import Client, open_client
lazy from .api.handles import Workspace
lazy from .api.mission_handle import Mission
lazy from .api.portal import (
    open_asyncio_client,
    open_asyncio_kernel,
    open_blocking_client,
    open_blocking_kernel,
)
lazy from .common.settings import Settings
lazy from .kernel import Kernel, open_kernel
lazy from .rules.playbooks import Playbook, Role
lazy from .runtime.acp import AcpAgent
lazy from .runtime.interface import Runtime
lazy from .runtime.opencode import OpenCode

__all__ = [
    "AcpAgent",
    "Budget",
    "Client",
    "Clock",
    "Conflict",
    "Execution",
    "Forbidden",
    "InvalidInput",
    "Kernel",
    "Mission",
    "MissionError",
    "MissionMap",
    "ModelRef",
    "NotFound",
    "OpenCode",
    "Plan",
    "PlanTask",
    "Playbook",
    "Profiles",
    "Role",
    "Runtime",
    "ScheduleSpec",
    "Settings",
    "Triggers",
    "Unavailable",
    "Workspace",
    "export_plan",
    "format_plan_file",
    "open_asyncio_client",
    "open_asyncio_kernel",
    "open_blocking_client",
    "open_blocking_kernel",
    "open_client",
    "open_kernel",
    "parse_plan_file",
]
