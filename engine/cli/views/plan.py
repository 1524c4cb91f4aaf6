"""Rendering of a plan before it runs, and of the next steps for a plan that does."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from missiond_protocol.dispatch import PlanTask, sort_into_waves
from missiond_protocol.mission import MissionMap

from ...display.display_text import format_count
from ...display.plans import can_retry
from ..output import shorten_id, to_heading, to_hint, to_line

_MAX_RETRY_HINTS = 5


def render_waves(tasks: Sequence[PlanTask]) -> Iterator[RenderableType]:
    """Draw the tasks by dependency depth, each with its dependencies, its selection and its checks."""
    waves = sort_into_waves(tasks)
    yield to_line(f"{format_count(len(tasks), 'task')} in {format_count(len(waves), 'wave')}")
    for number, wave in enumerate(waves, 1):
        yield to_heading(f"Wave {number}")
        for task in wave:
            branch, trunk = ("└─ ", "   ") if task is wave[-1] else ("├─ ", "│  ")
            after = f"← {', '.join(task.blocked_by)}" if task.blocked_by else ""
            yield Text.assemble(branch, to_line(task.key, "bold"), "  " * bool(after), to_line(after, "dim"))
            selection = " · ".join(filter(None, (task.runtime, task.agent, task.model)))
            description = task.title or task.brief.strip().splitlines()[0]
            for line in filter(None, (description, selection, *(f"$ {each}" for each in task.checks))):
                yield Text.assemble(trunk, to_line(line))


def render_next_steps(mission: MissionMap) -> Iterator[RenderableType]:
    name = shorten_id(mission.id)
    if mission.awaits_approval:
        yield to_hint("Read the plan", f"export {name} --plan")
        yield to_hint("Approve it, or add --edit", f"approve {name}")
    for task in [task for task in mission.tasks if can_retry(mission, task)][:_MAX_RETRY_HINTS]:
        yield to_hint("Try the task again", f"retry {name} {task.key}")
