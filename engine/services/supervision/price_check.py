"""Pausing a mission with a cost budget when one of its sessions runs a model that has no price."""

from collections.abc import Callable
from functools import partial

from missiond_protocol.selection import ModelRef

from ...actors.mission import MissionActor
from ...common.supervision import Backoff, ChildSpec
from ...rules import selection
from ...runtime.index.session_tree import Member

_PRICE_CHECK = ChildSpec("price check", backoff=Backoff())


class PriceCheck:
    """Reads the catalog once for each model and directory of a mission, and again after each control."""

    def __init__(self, on_unpriced: Callable[[MissionActor, str, ModelRef], None]) -> None:
        self._on_unpriced = on_unpriced
        self._checked: dict[str, set[tuple[str, ModelRef]]] = {}

    def check_member(self, mission: MissionActor, member: Member) -> None:
        budget, model = mission.state.spec.budget, member.model or member.session.execution.model
        if not (budget and budget.cost and model):
            return
        checked, directory = self._checked.setdefault(mission.id, set()), member.session.directory
        if (directory, model) not in checked:
            checked.add((directory, model))
            check = partial(self._check_model, mission, member, model)
            mission.supervisor.start(_PRICE_CHECK, check, f"{model} {member.id}")

    def clear_cache(self, mission: MissionActor) -> None:
        self._checked.pop(mission.id, None)

    async def _check_model(self, mission: MissionActor, member: Member, model: ModelRef) -> None:
        catalog = await mission.get_link(member.family.root.id).get_catalog(member.session.directory)
        if mission.is_open and selection.is_unpriced(catalog, model):
            self._on_unpriced(mission, member.id, model)
