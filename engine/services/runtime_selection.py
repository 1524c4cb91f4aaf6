"""Resolves the runtime of each profile, and validates a selection against that runtime's catalog."""

from collections.abc import Iterable

from msgspec.structs import replace

from missiond_protocol.comparison import SIDES
from missiond_protocol.errors import InvalidInput, Unavailable
from missiond_protocol.runtimes import DEFAULT_MODEL
from missiond_protocol.selection import Catalog, Execution, ModelRef, Profiles
from missiond_protocol.spec import MissionSpec

from ..rules import selection
from ..runtime.link import RuntimeLink, RuntimeLinks, get_named_link
from ..runtime.values import Session

START_TIMEOUT_S = 170
"""The first run may have to download the runtime before it can answer."""


def infer_runtime(links: RuntimeLinks, execution: Execution) -> Execution:
    """The provider of an ACP agent's models is the runtime's name, so such a model selects that runtime."""
    link = links.get(execution.model.provider_id) if execution.model and not execution.runtime else None
    return replace(execution, runtime=link.name) if link and not link.has_subagents else execution


def infer_runtimes(links: RuntimeLinks, spec: MissionSpec) -> MissionSpec:
    if (profiles := spec.profiles) is None:
        return spec
    coordinator = profiles.coordinator and infer_runtime(links, profiles.coordinator)
    roles = {role: infer_runtime(links, execution) for role, execution in profiles.roles.items()}
    for side in roles.keys() & SIDES if spec.template == "compare" else ():
        if (name := roles[side].runtime) and not (
            roles[side].model or get_named_link(links, name).has_subagents
        ):
            roles[side] = replace(roles[side], model=ModelRef(provider_id=name, id=DEFAULT_MODEL))
    return replace(spec, profiles=Profiles(coordinator=coordinator, roles=roles))


async def prepare_runtime(links: RuntimeLinks, name: str | None, location: str) -> RuntimeLink:
    """Start the runtime `name` if necessary, and claim `location` on it."""
    link, default = get_named_link(links, name), links[None]
    if link is not default and not (link.runtime.is_local and default.runtime.is_local):
        message = (
            f"The runtimes {name} and {default.name} do not share a file system, so they cannot be mixed."
        )
        raise InvalidInput("invalid-execution", message)
    await link.offer_tools(location, START_TIMEOUT_S)
    return link


async def read_catalogs(
    links: RuntimeLinks, names: Iterable[str | None], location: str
) -> dict[str | None, Catalog]:
    catalogs = {}
    for name in dict.fromkeys(names):
        link = await prepare_runtime(links, name, location)
        catalogs[name] = await link.get_catalog(location)
    return catalogs


async def check_profiles(
    links: RuntimeLinks,
    spec: MissionSpec,
    location: str,
    coordinator: Session | None,
    daily_cost: float | None,
) -> None:
    """Require that each runtime has its profile's agent and model, and can enforce the budget."""
    profiles, own_name = spec.profiles or Profiles(), spec.runtime_name
    roles = [(execution.runtime or own_name, execution) for execution in profiles.roles.values()]
    catalogs = await read_catalogs(links, [own_name, *(name for name, _ in roles)], location)
    if not all(catalog.models for catalog in catalogs.values()):
        message = (
            "OpenCode has no usable model. Connect a provider with `opencode auth login`, then try again."
        )
        raise Unavailable("creation-unavailable", message)
    for catalog in catalogs.values() if daily_cost else ():
        if catalog.usage_note and not any(model.priced for model in catalog.models):
            raise InvalidInput(
                "invalid-execution", f"The setting daily_cost cannot hold. {catalog.usage_note}"
            )
    selection.check_execution(catalogs[own_name], profiles.coordinator, as_subagent=False)
    root_model = selection.resolve_root_model(
        catalogs[own_name], coordinator.execution if coordinator else profiles.coordinator
    )
    selection.check_budget(catalogs[own_name], root_model, spec.budget)
    for name, execution in roles:
        # A native mission accepts both kinds of task, so an agent's mode is checked when a task is declared.
        is_root = spec.task_mode != "native" or name != own_name
        selection.check_execution(catalogs[name], execution, as_subagent=False if is_root else None)
        resolve = selection.resolve_model if name == own_name else selection.resolve_root_model
        selection.check_budget(catalogs[name], resolve(catalogs[name], execution), spec.budget)
