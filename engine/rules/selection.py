"""Validation of a requested agent and model. An unavailable one is rejected, never substituted."""

from collections.abc import Iterable

from missiond_protocol.errors import InvalidInput
from missiond_protocol.plan import Contract, Native
from missiond_protocol.selection import Catalog, CatalogModel, Execution, ModelRef
from missiond_protocol.spec import Budget

DEFAULT_SUBAGENT = "general"
"""The `subagent` tool requires an agent, and this is the built-in one that can edit files."""

_MAX_LISTED_CHOICES = 40


def is_specific(execution: Execution | None) -> bool:
    return execution is not None and execution != Execution()


def check_execution(catalog: Catalog, execution: Execution | None, *, as_subagent: bool | None) -> None:
    """Require that `catalog` has the agent and model. If `as_subagent` is None, any agent mode is accepted."""
    if execution and execution.agent:
        excluded_mode = {True: "primary", False: "subagent", None: None}[as_subagent]
        agents = [agent.id for agent in catalog.agents if agent.mode != excluded_mode]
        if execution.agent not in agents:
            raise _make_unavailable_error(f"The agent {execution.agent} is not available for this", agents)
    if execution and execution.model:
        model = find_model(catalog, execution.model)
        if model is None:
            models = (f"{model.provider_id}/{model.id}" for model in catalog.models)
            raise _make_unavailable_error(
                f"The model {execution.model} is not available, or cannot call tools", models
            )
        if execution.model.variant not in (None, *model.variants):
            raise _make_unavailable_error(
                f"The model {model.id} has no variant {execution.model.variant}", model.variants
            )


def check_budget(catalog: Catalog, model: ModelRef | None, budget: Budget | None) -> None:
    """Reject a limit on usage that the runtime does not report for `model`."""
    if budget and budget.tokens and not catalog.reports_tokens:
        message = f"A token budget cannot hold. {catalog.usage_note} Budget minutes instead."
        raise InvalidInput("invalid-execution", message)
    if budget and budget.cost:
        check_price(catalog, model)


def check_model_choice(execution: Execution | None, permitted: Iterable[Execution | None]) -> None:
    """Reject a runtime, or an agent on it, that only a model has chosen: it could have wider permissions."""
    pairs = {(each.runtime, agent) for each in permitted if each for agent in (each.agent, None)}
    if execution and execution.runtime and (execution.runtime, execution.agent) not in pairs:
        raise InvalidInput(
            "invalid-execution",
            f"Only a person can choose the runtime {execution.runtime} or an agent on it. Leave out "
            "`execution` to use the role's profile.",
        )


def resolve_model(
    catalog: Catalog, execution: Execution | None, default_agent: str | None = None
) -> ModelRef | None:
    """Return the requested model, or else the agent's own. None means that the session inherits one."""
    if execution and execution.model:
        return execution.model
    agent_id = (execution and execution.agent) or default_agent
    return next((agent.model for agent in catalog.agents if agent.id == agent_id), None)


def resolve_root_model(catalog: Catalog, execution: Execution | None) -> ModelRef | None:
    return resolve_model(catalog, execution, catalog.default_agent) or catalog.default_model


def resolve_task_model(catalog: Catalog, contract: Contract) -> ModelRef | None:
    if isinstance(contract.execution_mode, Native):
        return resolve_model(catalog, contract.execution, DEFAULT_SUBAGENT)
    return resolve_root_model(catalog, contract.execution)


def is_unpriced(catalog: Catalog, model: ModelRef) -> bool:
    entry = find_model(catalog, model)
    return entry is not None and not entry.priced


def check_price(catalog: Catalog, requested: ModelRef | None) -> None:
    """Reject a model without a price, whose cost of zero would never exceed a cost budget."""
    if requested and is_unpriced(catalog, requested):
        message = f"The model {requested} has no price, so a cost budget cannot hold. Budget tokens instead."
        raise InvalidInput("invalid-execution", message)


def find_model(catalog: Catalog, requested: ModelRef) -> CatalogModel | None:
    return next(
        (m for m in catalog.models if (m.provider_id, m.id) == (requested.provider_id, requested.id)), None
    )


def is_matching_execution(actual: Execution, requested: Execution | None) -> bool:
    return requested is None or (
        requested.agent in (None, actual.agent) and requested.model in (None, actual.model)
    )


def _make_unavailable_error(what: str, choices: Iterable[str]) -> InvalidInput:
    listed = list(choices)
    more = f", and {len(listed) - _MAX_LISTED_CHOICES} more" if len(listed) > _MAX_LISTED_CHOICES else ""
    return InvalidInput(
        "invalid-execution",
        f"{what}. Choose from: {', '.join(listed[:_MAX_LISTED_CHOICES]) or 'none'}{more}.",
    )
