"""Playbooks: the roles of a mission, their instructions, and the enforced rules."""

from collections.abc import Sequence

from .base import Playbook, Role, Witness, broken_rule, dependencies, parse_artifact, require_new_session
from .compare import Compare
from .custom import Custom
from .debug import Debug
from .delivery import Delivery
from .wayfinder import Wayfinder

BUILT_IN: Sequence[Playbook] = (Custom(), Debug(), Wayfinder(), Delivery(), Compare())

__all__ = [
    "BUILT_IN",
    "Playbook",
    "Role",
    "Witness",
    "broken_rule",
    "dependencies",
    "parse_artifact",
    "require_new_session",
]
