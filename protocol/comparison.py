"""Helpers for displaying a mission that compares two models."""

from .selection import ModelRef, Profiles

SIDES = ("model-a", "model-b")
JUDGE = "comparator"


def get_role_model(profiles: Profiles | None, role: str) -> ModelRef | None:
    execution = profiles.roles.get(role) if profiles else None
    return execution.model if execution else None


def is_same_model(one: ModelRef, other: ModelRef) -> bool:
    """Return whether the two models are equal, ignoring variants."""
    return (one.provider_id, one.id) == (other.provider_id, other.id)


def judge_warning(
    template: str, profiles: Profiles | None, default_model: ModelRef | None = None
) -> str | None:
    """Return a warning if the judge is also a contestant. `default_model` is the catalog's default."""
    if template != "compare" or profiles is None:
        return None
    coordinators = profiles.coordinator.model if profiles.coordinator else None
    judge = get_role_model(profiles, JUDGE) or coordinators or default_model
    for side in SIDES:
        if judge and (contestant := get_role_model(profiles, side)) and is_same_model(judge, contestant):
            return (
                f"The judge, {judge}, is also the contestant {side} and may favour its own work. "
                f"For a fairer verdict, give the {JUDGE} role a third model."
            )
    return None
