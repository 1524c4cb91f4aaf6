"""The argument type and the handler of each tool."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any

from missiond_protocol import tools as arguments
from missiond_protocol.errors import NotFound
from missiond_protocol.parsing import parse

from ...rules.prompts import TOOL_DESCRIPTIONS
from ...runtime.values import ToolSpec
from ...services.control.playing import wait_for_play
from ...supervisors.kernel import KernelTree
from .caller import Caller, identify_caller
from .delegate import delegate_task
from .inspect import inspect_mission
from .interrupt import interrupt_task
from .plan import publish_briefing, revise_plan
from .prepare import prepare_mission
from .report import file_report
from .results import Result
from .schemas import build_input_schema

TOOLS: Mapping[str, tuple[type, Callable[[Caller, Any], Awaitable[Result]]]] = {
    "inspect": (arguments.Inspect, inspect_mission),
    "delegate": (arguments.Delegate, delegate_task),
    "revise": (arguments.Revise, revise_plan),
    "report": (arguments.FileReport, file_report),
    "briefing": (arguments.Brief, publish_briefing),
    "interrupt": (arguments.Interrupt, interrupt_task),
    "prepare": (arguments.Prepare, prepare_mission),
}


@cache
def get_tool_specs() -> tuple[ToolSpec, ...]:
    return tuple(
        ToolSpec(
            name=name,
            description=TOOL_DESCRIPTIONS[name],
            input_schema=build_input_schema(argument_type),
            requires_mission=name != "inspect",
        )
        for name, (argument_type, _) in TOOLS.items()
    )


async def call_tool(
    tree: KernelTree, session_id: str, tool: str, raw_arguments: Mapping[str, Any], location: str | None
) -> Result:
    if tool not in TOOLS:
        raise NotFound("tool-not-found", f"There is no tool {tool}. The tools are: {', '.join(TOOLS)}.")
    argument_type, handler = TOOLS[tool]
    caller = await identify_caller(tree, session_id, location, allow_descendant=tool == "inspect")
    if caller.owner and caller.owner.state.pending:
        await wait_for_play(caller.owner)
    return await handler(caller, parse(raw_arguments, argument_type))
