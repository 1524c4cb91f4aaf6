"""The catalog of every simulated location, unless a test sets another."""

from missiond_protocol.selection import Catalog, CatalogAgent, CatalogModel, ModelRef

DEFAULT_CATALOG = Catalog(
    agents=[
        CatalogAgent(id="build", mode="primary", description="The default agent"),
        CatalogAgent(id="general", mode="subagent", description="A general subagent"),
        CatalogAgent(id="worker", mode="all", description="A root or a subagent"),
    ],
    models=[
        CatalogModel(provider_id="simulated", id="small", name="Small"),
        CatalogModel(provider_id="simulated", id="large", name="Large", variants=["low", "high"]),
        CatalogModel(provider_id="simulated", id="free", name="Free", priced=False),
    ],
    default_agent="build",
    default_model=ModelRef(provider_id="simulated", id="small"),
)
