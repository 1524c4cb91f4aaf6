"""Plans that missiond dispatches. These are stored: add fields with defaults, and never change one that exists."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from msgspec import Meta

from .base import END_OF_TEXT, Input, Key, Name, Record, Text
from .checks import Checks
from .errors import InvalidInput
from .runtimes import BUILT_IN_AGENTS
from .selection import Execution, ModelRef

MAX_PLAN_TASKS = 1_000
DEFAULT_MAX_PARALLEL = 4
DEFAULT_ROLE = "specialist"

MaxParallel = Annotated[int, Meta(ge=1, le=64, description="How many tasks may run at once in `auto` mode.")]
Dependencies = Annotated[list[Key], Meta(max_length=MAX_PLAN_TASKS)]
ModelName = Annotated[str, Meta(max_length=240, pattern=r"^[^/#\s]+/[^#\s]+(#\S+)?" + END_OF_TEXT)]


class PlanTask(Input):
    """A task that a user supplies. Unlike a model's contract, it may have commands."""

    key: Key
    brief: Text
    title: Name | None = None
    role: Key = DEFAULT_ROLE
    blocked_by: Dependencies = []
    checks: Checks = []
    agent: Name | None = None
    model: Annotated[ModelName | None, Meta(description="PROVIDER/MODEL or PROVIDER/MODEL#VARIANT.")] = None
    runtime: Name | None = None

    @property
    def execution(self) -> Execution | None:
        """None means the role's profile."""
        if not (self.agent or self.model or self.runtime):
            return None
        name, _, variant = (self.model or "").partition("#")
        provider_id, _, model_id = name.partition("/")
        model = ModelRef(provider_id=provider_id, id=model_id, variant=variant or None) if name else None
        runtime = self.runtime or (provider_id if provider_id in BUILT_IN_AGENTS else None)
        return Execution(agent=self.agent, model=model, runtime=runtime)


class Plan(Input):
    tasks: Annotated[list[PlanTask], Meta(min_length=1, max_length=MAX_PLAN_TASKS)]


class TaskMerge(Record):
    """The mission's branch before and after a task. The two are equal if the task changed nothing."""

    base: str
    commit: str


class InvalidPlanError(InvalidInput):
    def __init__(self, code: str, message: str, task_index: int) -> None:
        super().__init__(code, message)
        self.task_index = task_index


def sort_into_waves(tasks: Sequence[PlanTask]) -> list[list[PlanTask]]:
    """Group `tasks` by dependency depth. Raise for a duplicate key, a missing dependency or a cycle."""
    indexes: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if indexes.setdefault(task.key, index) != index:
            raise InvalidPlanError("invalid-plan", f"Two tasks have the key {task.key}.", index)
    for index, task in enumerate(tasks):
        if missing := [key for key in task.blocked_by if key not in indexes]:
            message = f"Task {task.key} is blocked by {missing[0]}, which is not a task of this plan."
            raise InvalidPlanError("invalid-blocker", message, index)
    sorter = TopologicalSorter({task.key: task.blocked_by for task in tasks})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"These tasks form a dependency cycle: {' → '.join(cycle)}. Remove one of the links."
        raise InvalidPlanError("dependency-cycle", message, indexes[cycle[0]]) from None
    waves = []
    while keys := sorter.get_ready():
        waves.append([tasks[index] for index in sorted(indexes[key] for key in keys)])
        sorter.done(*keys)
    return waves
