"""Updates of preferences, and the defaults that they give a new mission."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from missiond_protocol.api.preferences import PlaybookDefaults, Preferences, SetPreference
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.parsing import make_input_error, parse
from missiond_protocol.selection import Profiles
from missiond_protocol.spec import MissionSpec

from .playbooks import Playbook

_PATHS = (
    "briefs; defaults, then coordinator, tasks, taskMode, checks or setup; "
    "playbooks, then a playbook, then coordinator, taskMode, or roles and a role"
)


def get_playbook(playbooks: Mapping[str, Playbook], name: str) -> Playbook:
    if name not in playbooks:
        raise make_input_error(f"There is no playbook {name}. template is one of: {', '.join(playbooks)}.")
    return playbooks[name]


def check_role_names(playbook: Playbook, roles: Iterable[str]) -> None:
    slots = _list_slots(playbook)
    for role in roles:
        if role not in slots:
            message = (
                f"The {playbook.name} playbook has no role {role}. profiles.roles takes: {', '.join(slots)}."
            )
            raise InvalidInput("invalid-execution", message)


def set_preference(
    stored: Preferences, request: SetPreference, playbooks: Mapping[str, Playbook]
) -> Preferences:
    _check_path(request.path)
    changed = _replace_value(stored, request.path, request.value)
    # Compare parsed preferences, so that equivalent JSON values are equal.
    if _replace_value(stored, request.path, request.expected) != stored:
        message = f"{'.'.join(request.path)} has changed since it was read. Read it again."
        raise Conflict("revision-conflict", message)
    for playbook_id, overrides in changed.playbooks.items():
        if overrides != stored.playbooks.get(playbook_id):
            check_role_names(get_playbook(playbooks, playbook_id), overrides.roles)
    if len({brief.id for brief in changed.briefs}) < len(changed.briefs):
        raise make_input_error("Two saved briefs have the same id.")
    stored_names = {brief.id: brief.name for brief in stored.briefs}
    names = [brief.name.strip().casefold() for brief in changed.briefs]
    for brief, name in zip(changed.briefs, names, strict=True):
        # A stored name is not checked, so that it cannot block the change of another brief.
        if brief.name != stored_names.get(brief.id) and (not name or names.count(name) > 1):
            problem = f"is already that of another brief: “{brief.name}”" if name else "must not be blank"
            raise make_input_error(f"`name` {problem}.")
    return changed


def reset_selections(stored: Preferences, playbook_id: str | None) -> Preferences:
    """Clear the agents and models, and keep the task mode."""
    if playbook_id is None:
        return replace(stored, defaults=replace(stored.defaults, coordinator=None, tasks=None))
    retained = PlaybookDefaults(task_mode=stored.playbooks.get(playbook_id, PlaybookDefaults()).task_mode)
    return _replace_value(stored, ["playbooks", playbook_id], retained)


def apply_defaults(
    spec: MissionSpec, playbook: Playbook, scopes: Sequence[Preferences], *, preexisting: bool = False
) -> MissionSpec:
    """Fill `spec` from `scopes`, nearest first. A preexisting coordinator keeps its own agent and model."""
    provided = spec.profiles or Profiles()
    requested = PlaybookDefaults(
        coordinator=provided.coordinator, roles=provided.roles, task_mode=spec.task_mode
    )
    chosen = resolve_layers([requested, *iter_layers(playbook.id, _list_slots(playbook), scopes)])
    # A default without a runtime names an agent or a model of the project's runtime, not of the requested one.
    roles = {
        role: execution
        for role, execution in chosen.roles.items()
        if not spec.runtime_name or execution.runtime or role in provided.roles
    }
    profiles = Profiles(coordinator=provided.coordinator if preexisting else chosen.coordinator, roles=roles)
    return replace(
        spec,
        profiles=spec.profiles if profiles == provided else profiles,
        task_mode=chosen.task_mode or "native",
        checks=_get_first_set([spec.checks, *(scope.defaults.checks for scope in scopes)]),
        setup=_get_first_set([spec.setup, *(scope.defaults.setup for scope in scopes)]),
    )


def iter_layers(
    playbook_id: str, slots: Sequence[str], scopes: Iterable[Preferences]
) -> Iterator[PlaybookDefaults]:
    """Yield each scope's overrides for the playbook, followed by its general defaults."""
    for scope in scopes:
        yield scope.playbooks.get(playbook_id, PlaybookDefaults())
        general = scope.defaults
        roles = dict.fromkeys(slots, general.tasks) if general.tasks else {}
        yield PlaybookDefaults(coordinator=general.coordinator, roles=roles, task_mode=general.task_mode)


def resolve_layers(layers: Sequence[PlaybookDefaults]) -> PlaybookDefaults:
    """Merge `layers`. Each slot takes the first selection that is set, without merging its fields."""
    return PlaybookDefaults(
        coordinator=_get_first_set(layer.coordinator for layer in layers),
        roles={role: execution for layer in reversed(layers) for role, execution in layer.roles.items()},
        task_mode=_get_first_set(layer.task_mode for layer in layers),
    )


def _list_slots(playbook: Playbook) -> list[str]:
    return [role.key for role in playbook.roles] or [playbook.get_profile_slot("")]


def _get_first_set[T](choices: Iterable[T | None]) -> T | None:
    return next((choice for choice in choices if choice is not None), None)


def _check_path(path: Sequence[str]) -> None:
    match path:
        case (
            ["briefs" | "defaults" | "playbooks"]
            | ["defaults", "coordinator" | "tasks" | "taskMode" | "checks" | "setup"]
            | ["playbooks", _]
            | ["playbooks", _, "coordinator" | "roles" | "taskMode"]
            | ["playbooks", _, "roles", _]
        ):
            return
    raise make_input_error(f"There is no preference at that path. It is one of: {_PATHS}.")


def _replace_value(preferences: Preferences, path: Sequence[str], value: object) -> Preferences:
    container: dict[str, Any]
    container = document = to_builtins(preferences)
    for key in path[:-1]:
        container = container.setdefault(key, {})
    if value is None:
        container.pop(path[-1], None)
    else:
        container[path[-1]] = value
    result = parse(document, Preferences)
    overrides = {key: each for key, each in result.playbooks.items() if each != PlaybookDefaults()}
    return replace(result, playbooks=overrides)
