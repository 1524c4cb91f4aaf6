"""Builds a catalog from what an agent offers in a new session. Its modes are listed as agents."""

from pathlib import Path

from missiond_protocol.runtimes import DEFAULT_MODEL
from missiond_protocol.selection import Catalog, CatalogAgent, CatalogModel, ModelRef, RuntimeOrigin

from .client import Client
from .programs import Program


def build_catalog(name: str, program: Program, executable: Path, client: Client) -> Catalog:
    session, info = client.session, client.initialized.agent_info
    if option := session.find_option("model"):
        model_names = option.list_values()
    else:
        model_names = {
            each.model_id: each.name for each in (session.models.available_models if session.models else ())
        }
    efforts = session.find_option("thought_level")
    return Catalog(
        agents=[
            CatalogAgent(id=mode.id, mode="primary", description=mode.description or "")
            for mode in (session.modes.available_modes if session.modes else ())
        ],
        models=[
            CatalogModel(
                provider_id=name,
                id=model_id,
                name=model_name,
                variants=list(efforts.list_values()) if efforts else [],
                priced=program.reports_cost,
            )
            for model_id, model_name in (
                model_names | {DEFAULT_MODEL: f"{program.title}'s own setting"}
            ).items()
        ],
        default_agent=session.modes.current_mode_id if session.modes else None,
        default_model=ModelRef(provider_id=name, id=DEFAULT_MODEL),
        origin=RuntimeOrigin(version=info.version if info else "unknown", source=str(executable)),
        reports_tokens=program.reports_tokens,
        usage_note=_describe_usage(program),
    )


def _describe_usage(program: Program) -> str:
    tokens = "exact when a turn ends, and a lower bound before that" if program.reports_tokens else "unknown"
    cost = "its own estimate, which arrives only when a turn ends" if program.reports_cost else "unknown"
    return f"On {program.title}, tokens are {tokens}. The cost is {cost}."
