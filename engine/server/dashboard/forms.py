"""The creation form and the settings page, with their inherited agent and model selections."""

from dataclasses import dataclass

from msgspec.structs import asdict

from missiond_protocol.api.missions import GetMission
from missiond_protocol.api.preferences import (
    Defaults,
    GetPreferences,
    PlaybookDefaults,
    Preferences,
    SavedBrief,
)
from missiond_protocol.api.schedules import RESERVED_LENGTH_PER_CONVERSATION, START_MESSAGE_LIMIT
from missiond_protocol.api.workspaces import (
    GetCatalog,
    GetSubagentDepth,
    ListPlaybooks,
    ListRuntimes,
    PlaybookInfo,
    RoleInfo,
)
from missiond_protocol.api.worktrees import ListWorktrees
from missiond_protocol.base import Input, Record
from missiond_protocol.comparison import SIDES, judge_warning
from missiond_protocol.mission import derive_label
from missiond_protocol.runtimes import OPENCODE
from missiond_protocol.selection import Catalog, Execution, ModelRef, Profiles
from missiond_protocol.spec import ReusableSpec, extract_spec

from ...rules import preferences
from .page_context import PageContext
from .projects import Sidebar, find_schedule, read_sidebar


@dataclass(frozen=True)
class Slot:
    """One agent and model selection. If `value` is None, `inherited` applies."""

    role: str
    label: str
    hint: str
    path: list[str]
    value: Execution | None
    inherited: Execution | None

    @property
    def shown(self) -> Execution:
        return self.value or self.inherited or Execution()

    def list_agents(self, catalog: object) -> dict[str, str]:
        catalog = self._select_catalog(catalog)
        available = catalog.agents if isinstance(catalog, Catalog) else []
        eligible = [each for each in available if self.role != "coordinator" or each.mode != "subagent"]
        return _include_selection({each.id: each.id for each in eligible}, self.shown.agent, catalog)

    def list_models(self, catalog: object) -> dict[ModelRef, str]:
        catalog = self._select_catalog(catalog)
        available = [
            ModelRef(provider_id=model.provider_id, id=model.id, variant=variant)
            for model in (catalog.models if isinstance(catalog, Catalog) else [])
            for variant in (None, *model.variants)
        ]
        return _include_selection({model: str(model) for model in available}, self.shown.model, catalog)

    def _select_catalog(self, catalog: object) -> object:
        """`catalog` is that of the project's runtime, so it does not apply to a slot that names another."""
        return catalog if self.shown.runtime in (None, OPENCODE) else None


class RuntimeChoices(Record):
    names: list[str]
    catalog_url: str
    """Empty if no project is available."""

    def list_names(self, chosen: str | None) -> list[str]:
        return list(dict.fromkeys([*self.names, *filter(None, [chosen])]))


async def _read_choices(context: PageContext, sidebar: Sidebar, project_id: str | None) -> dict[str, object]:
    """Read the runtimes, and the project's catalog unless that would download its runtime."""
    runtimes = (await context.read(ListRuntimes())).runtimes
    name = (
        next((each.runtime for each in sidebar.projects if each.id == project_id), None) or runtimes[0].name
    )
    catalog = None
    if project_id and any(each.installed for each in runtimes if each.name == name):
        catalog = await context.try_read(GetCatalog(workspace_id=project_id))
    url = f"/api/workspaces/{project_id}/catalog" if project_id else ""
    return {
        "catalog": catalog,
        "runtimes": RuntimeChoices(names=[each.name for each in runtimes], catalog_url=url),
    }


def _include_selection[Choice](
    labels: dict[Choice, str], chosen: Choice | None, catalog: object
) -> dict[Choice, str]:
    """Add `chosen` to `labels` if the catalog lacks it, so that it is never silently replaced."""
    if chosen is None or chosen in labels:
        return labels
    return {chosen: f"{chosen} (unavailable)" if isinstance(catalog, Catalog) else str(chosen)} | labels


class Draft(Input):
    """The fields of the creation form that its hints depend on."""

    objective: str
    template: str
    profiles: Profiles | None = None
    default_model: ModelRef | None = None


def get_hints(draft: Draft) -> dict[str, str]:
    warning = judge_warning(draft.template, draft.profiles, draft.default_model)
    return {"label": derive_label(draft.objective), "warning": warning or ""}


async def render_creation(context: PageContext) -> str:
    """Render the form for a new mission or schedule, or for editing the selected schedule."""
    sidebar = await read_sidebar(context)
    playbooks = (await context.read(ListPlaybooks())).playbooks
    stored = [
        (await context.read(GetPreferences(workspace_id=s))).preferences for s in (context.project_id, None)
    ]
    scopes = [scope for scope in stored if scope]
    briefs = [brief for scope in scopes for brief in scope.briefs]
    brief: ReusableSpec | None = next(
        (each for each in briefs if each.id == context.query.get("brief")), None
    )
    if mission_id := context.query.get("like"):
        view = await context.read(
            GetMission(workspace_id=context.project_id, mission_id=mission_id, observe=False)
        )
        spec = extract_spec(view.mission, title=None, notes=view.mission.notes or "")
        briefs.append(brief := SavedBrief(id=mission_id, name=view.mission.label, **asdict(spec)))
    if edited := await find_schedule(context, sidebar) if context.selected else None:
        briefs, brief = [], extract_spec(edited.spec, objective=edited.spec.instructions)
    requested = context.query.get("template") or (brief.template if brief else "custom")
    playbook = next((each for each in playbooks if each.id == requested), playbooks[0])
    profiles = brief.profiles if brief and brief.template == playbook.id else None
    own = PlaybookDefaults(coordinator=profiles.coordinator, roles=profiles.roles) if profiles else None
    inherited = preferences.resolve_layers(_get_layers(scopes, playbook))
    return await context.render(
        "creation.html",
        sidebar=sidebar,
        playbooks=playbooks,
        playbook=playbook,
        briefs=briefs,
        brief=brief,
        edited=edited,
        sides=SIDES if playbook.id == "compare" else (),
        slots=_build_slots(playbook, ["profiles"], own or PlaybookDefaults(), inherited),
        inherited_mode=inherited.task_mode or "native",
        unreadable=None in stored,
        **await _read_choices(context, sidebar, context.project_id),
        worktrees=await context.try_read(ListWorktrees(workspace_id=context.project_id, outline=True)),
        start_limit=START_MESSAGE_LIMIT,
        length_per_source=RESERVED_LENGTH_PER_CONVERSATION,
    )


async def render_settings(context: PageContext) -> str:
    sidebar = await read_sidebar(context)
    project_id = context.project_id or None
    playbooks = (await context.read(ListPlaybooks())).playbooks
    playbook = next((each for each in playbooks if each.id == context.query.get("playbook")), None)
    reply = await context.read(GetPreferences(workspace_id=project_id))
    own = reply.preferences or Preferences()
    user = (await context.read(GetPreferences())).preferences if project_id else None
    user_scopes = [user] if user else []

    if playbook:
        layers = _get_layers([own, *user_scopes], playbook)
        chosen, inherited = layers[0], preferences.resolve_layers(layers[1:])
        slots = _build_slots(playbook, ["playbooks", playbook.id], chosen, inherited)
        modes = chosen.task_mode, inherited.task_mode
    else:
        user_defaults = user.defaults if user else Defaults()
        slots = _build_default_slots(own.defaults, user_defaults)
        modes = own.defaults.task_mode, user_defaults.task_mode

    # A catalog belongs to a directory, so the user-level page uses that of any available project.
    catalog_project_id = project_id or next((each.id for each in sidebar.projects if each.available), None)
    return await context.render(
        "settings.html",
        sidebar=sidebar,
        playbooks=playbooks,
        playbook=playbook,
        stored=reply,
        slots=slots,
        task_mode=modes[0],
        inherited_mode=modes[1] or "native",
        **await _read_choices(context, sidebar, catalog_project_id),
        depth=await context.try_read(GetSubagentDepth(workspace_id=project_id)) if project_id else None,
        worktrees=await context.try_read(ListWorktrees(workspace_id=project_id)) if project_id else None,
    )


def _get_roles(playbook: PlaybookInfo) -> list[RoleInfo]:
    """Return the roles of `playbook`. One without fixed roles has a single role for all tasks."""
    return playbook.roles or [RoleInfo(key="specialist", job="Does the tasks, whatever their role.")]


def _get_layers(scopes: list[Preferences], playbook: PlaybookInfo) -> list[PlaybookDefaults]:
    return list(preferences.iter_layers(playbook.id, [role.key for role in _get_roles(playbook)], scopes))


def _build_slots(
    playbook: PlaybookInfo, path: list[str], own: PlaybookDefaults, inherited: PlaybookDefaults
) -> list[Slot]:
    slots = [_build_coordinator_slot(path, own.coordinator, inherited.coordinator)]
    for role in _get_roles(playbook):
        label = role.key.replace("-", " ").title()
        values = own.roles.get(role.key), inherited.roles.get(role.key)
        slots.append(Slot(role.key, label, role.job, [*path, "roles", role.key], *values))
    return slots


def _build_default_slots(own: Defaults, inherited: Defaults) -> list[Slot]:
    return [
        _build_coordinator_slot(["defaults"], own.coordinator, inherited.coordinator),
        Slot("tasks", "All tasks", "Whatever their role.", ["defaults", "tasks"], own.tasks, inherited.tasks),
    ]


def _build_coordinator_slot(path: list[str], value: Execution | None, inherited: Execution | None) -> Slot:
    hint = "Plans the mission and closes it."
    return Slot("coordinator", "Coordinator", hint, [*path, "coordinator"], value, inherited)
