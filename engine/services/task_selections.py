"""Validates the runtime, agent and model of tasks that missiond will dispatch, before any of them starts."""

from collections.abc import Iterable

from missiond_protocol.errors import InvalidInput
from missiond_protocol.plan import Contract
from missiond_protocol.spec import MissionSpec

from ..rules import selection
from ..runtime.link import RuntimeLinks
from .runtime_selection import prepare_runtime


async def check_task_selections(
    links: RuntimeLinks, location: str, spec: MissionSpec, tasks: Iterable[Contract]
) -> None:
    for execution, task in {task.execution: task for task in tasks}.items():
        try:
            link = await prepare_runtime(
                links, (execution and execution.runtime) or spec.runtime_name, location
            )
            catalog = await link.get_catalog(location)
            selection.check_execution(catalog, execution, as_subagent=False)
            selection.check_budget(catalog, selection.resolve_root_model(catalog, execution), spec.budget)
        except InvalidInput as error:
            raise InvalidInput(error.code, f"Task {task.key}: {error}") from None
