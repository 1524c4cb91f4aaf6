"""The selection of agents and models, and the catalog of a location."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .base import Input, Key, Name, Record


class ModelRef(Input):
    provider_id: Name = field(name="providerID")
    id: Name
    variant: Name | None = None

    def __str__(self) -> str:
        return f"{self.provider_id}/{self.id}" + (f"#{self.variant}" if self.variant else "")


class Execution(Input):
    """A requested agent and model. What is unset is left to the runtime's default."""

    agent: Name | None = None
    model: ModelRef | None = None
    runtime: Name | None = None
    """If None, a task uses its coordinator's runtime, and a coordinator uses the project's."""


class Profiles(Input):
    coordinator: Execution | None = None
    roles: Annotated[dict[Key, Execution], Meta(max_length=32)] = {}


class CatalogAgent(Record):
    id: str
    mode: Literal["primary", "subagent", "all"]
    description: str = ""
    model: ModelRef | None = None
    """The agent's own model, which it uses unless another is requested."""


class CatalogModel(Record):
    provider_id: str = field(name="providerID")
    id: str
    name: str = ""
    variants: list[str] = []
    priced: bool = True


class RuntimeOrigin(Record):
    version: str
    source: str
    """A description for users: an address, the user's service, or an executable and its origin."""
    gate_unavailable: str | None = None
    """Why the gate is not in use, or None if it is."""


class Catalog(Record):
    """The visible agents, and the enabled models that can call tools, of one location."""

    agents: list[CatalogAgent]
    models: list[CatalogModel]
    default_agent: str | None = None
    default_model: ModelRef | None = None
    origin: RuntimeOrigin | None = None
    reports_tokens: bool = True
    usage_note: str | None = None
    """Which of the runtime's usage figures are estimated or unknown."""
