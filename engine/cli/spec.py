"""The options of `run`, `schedule add` and `brief save`, and their conversion to a mission spec."""

import re
from dataclasses import dataclass, fields
from typing import Any, BinaryIO, get_args

import click
from msgspec.structs import replace

from missiond_protocol.api.workspaces import GetCatalog, ListPlaybooks, PlaybookInfo
from missiond_protocol.comparison import SIDES, judge_warning
from missiond_protocol.plan_file import PlanFile
from missiond_protocol.runtimes import BUILT_IN_AGENTS, DEFAULT_MODEL, OPENCODE
from missiond_protocol.selection import Execution, ModelRef, Profiles
from missiond_protocol.spec import Budget, MissionSpec, ReusableSpec, TaskMode, extract_spec

from ..common.config import load_config
from .options import combine_decorators, file_option, read_text, resolve_text
from .output import print_note
from .plan_files import read_plan_file
from .preferences import find_brief
from .scope import Scope

COORDINATOR = "coordinator"


class _Model(click.ParamType[ModelRef]):
    name = "model"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> ModelRef:
        if value in BUILT_IN_AGENTS:
            return ModelRef(provider_id=value, id=DEFAULT_MODEL)
        name, _, variant = value.partition("#")
        provider, _, model = name.partition("/")
        if not (provider and model):
            self.fail(f"“{value}” is not PROVIDER/MODEL or PROVIDER/MODEL#VARIANT. See `missiond catalog`.")
        return ModelRef(provider_id=provider, id=model, variant=variant or None)


MODEL = _Model()


def parse_selection(value: str) -> Execution:
    """Parse `AGENT`, `PROVIDER/MODEL`, `AGENT@PROVIDER/MODEL` or `default`, optionally after `RUNTIME:`.

    The name of a built-in runtime needs no colon. MODEL may contain `@` and `:`.
    """
    if value in (OPENCODE, *BUILT_IN_AGENTS):
        return Execution(runtime=value)
    if prefixed := re.fullmatch(r"([^:/@]+):(.*)", value):
        return replace(_parse_choice(prefixed[2] or "default"), runtime=prefixed[1])
    return _parse_choice(value)


def _parse_choice(value: str) -> Execution:
    if value == "default":
        return Execution()
    if "@" in value.partition("/")[0]:
        agent, _, model = value.partition("@")
        return Execution(agent=agent or None, model=MODEL(model))
    return Execution(model=MODEL(value)) if "/" in value else Execution(agent=value)


def _parse_profiles(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, Execution]:
    profiles = {}
    for value in values:
        role, _sign, selection = value.partition("=")
        if not (role and selection):
            raise click.BadParameter(
                f"“{value}” is not ROLE=AGENT, ROLE=PROVIDER/MODEL or ROLE=AGENT@PROVIDER/MODEL."
            )
        profiles[role] = parse_selection(selection)
    return profiles


notes_options = combine_decorators(
    click.option("--notes", help="Background for the coordinator."),
    click.option("--notes-file", type=click.File("rb"), help="Read the notes from a file."),
)
budget_options = combine_decorators(
    click.option(
        "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Pause at this cost."
    ),
    click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Pause at this many tokens."),
    click.option("--max-sessions", type=click.IntRange(1), metavar="N", help="Pause at this many sessions."),
    click.option(
        "--max-minutes",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Pause after this many minutes.",
    ),
)
check_option = click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="CMD",
    help='A command that must exit 0 before it completes. Repeatable. "" sets none.',
)
brief_options = combine_decorators(
    click.argument("objective", required=False),
    file_option("objective"),
    click.option("--title", help="By default, the start of the objective."),
    notes_options,
    click.option(
        "-p", "--playbook", "--template", metavar="NAME", help="A method from `missiond playbooks`."
    ),
    click.option(
        "-m", "--model", type=MODEL, help="PROVIDER/MODEL[#VARIANT], for every role that has no --profile."
    ),
    click.option("--runtime", metavar="NAME", help="claude, codex, gemini, or one in your settings."),
    click.option("--agent", metavar="NAME", help="The coordinator's agent."),
    click.option(
        "--profile",
        "profiles",
        multiple=True,
        metavar="ROLE=CHOICE",
        callback=_parse_profiles,
        help="[RUNTIME:][AGENT@][PROVIDER/MODEL], or `codex`, for one role or for `coordinator`. Repeatable.",
    ),
    click.option(
        "--compare", nargs=2, type=MODEL, help="Give two models or agents the same task, and judge them."
    ),
    click.option(
        "--task-mode",
        type=click.Choice(get_args(TaskMode)),
        help="Tasks as subagents, as roots, or as roots that missiond starts itself.",
    ),
    click.option(
        "--plan",
        "plan_file",
        type=click.File("rb"),
        help="Run the tasks of this TOML file, with no coordinator.",
    ),
    click.option(
        "--parallel",
        "max_parallel",
        type=click.IntRange(1, 64),
        metavar="N",
        help="In auto mode, run N tasks at once. By default 4 with --worktree, else 1.",
    ),
    click.option(
        "--approve-plan/--no-approve-plan", default=None, help="Hold the plan until you approve it."
    ),
    budget_options,
    click.option(
        "--nudges", type=click.IntRange(0, 100), metavar="N", help="Nudge an idle agent up to N times."
    ),
    click.option(
        "--worktree/--no-worktree",
        default=None,
        help="Work in its own Git worktree, or share this checkout. By default, a worktree if the checkout is busy.",
    ),
    check_option,
    click.option(
        "--setup", metavar="CMD", help="Run once in a new worktree before any agent, such as `npm ci`."
    ),
    click.option(
        "--protect",
        "protected_paths",
        multiple=True,
        metavar="GLOB",
        help="Files that must stay unchanged. Repeatable.",
    ),
    click.option(
        "--max-attempts", type=click.IntRange(1, 20), metavar="N", help="Tries for one report; 3 by default."
    ),
    click.option(
        "--land/--no-land", default=None, help="Work in a worktree, and land it after a verified finish."
    ),
    click.option("--brief", metavar="NAME", help="Start from a saved brief."),
    click.option("--like", metavar="MISSION", help="Start from the input of an earlier mission."),
)
request_id_option = click.option(
    "--request-id", metavar="ID", help="Repeating a command with the same id never creates a second one."
)


def pop_budget(options: dict[str, Any]) -> Budget | None:
    """Remove the `max_*` keys from `options` and return them as a budget."""
    limits = {name: options.pop(f"max_{name}") for name in Budget.__struct_fields__}
    if any(limit is not None and not limit < float("inf") for limit in limits.values()):
        raise click.UsageError("A budget must be a finite number.")
    return Budget(**limits) if any(limits.values()) else None


def pop_server_name(options: dict[str, Any]) -> str | None:
    """Take `--runtime` from `options` if it names an OpenCode server, which serves a whole project."""
    configured = load_config().runtimes.get(options["runtime"])
    if not (configured and configured.url):
        return None
    name, options["runtime"] = options["runtime"], None
    return str(name)


def resolve_checks(commands: tuple[str, ...]) -> list[str] | None:
    """Return None if no command is given, so that a default applies. An empty command only overrides that."""
    return [command for command in commands if command.strip()] if commands else None


def resolve_notes(notes: str | None, notes_file: BinaryIO | None) -> str | None:
    if notes is not None and notes_file:
        raise click.UsageError("Give --notes or --notes-file, not both.")
    return read_text(notes_file, "notes") if notes_file else notes


def resolve_brief_options(
    scope: Scope, options: dict[str, Any], current: ReusableSpec | None = None
) -> ReusableSpec:
    """Merge `options` over the saved brief or earlier mission that they name, or else over `current`.

    An option that is named like a field of `MissionSpec` needs no code: unless it is None, it sets that field.
    """
    budget = pop_budget(options)
    options["checks"] = resolve_checks(options["checks"])
    options["protected_paths"] = list(options["protected_paths"]) or None
    if options["plan_file"]:
        _merge_plan_file(options, read_plan_file(options["plan_file"]))
    if options["checks"] or options["setup"] or options["plan_file"]:
        scope.require_user("give a command for missiond to run")
    if options["worktree"] is False:
        if options["land"]:
            raise click.UsageError("--land needs a worktree. Leave out --no-worktree.")
        options["land"] = False
    derived = _DerivedOptions(**{field.name: options.pop(field.name) for field in fields(_DerivedOptions)})
    spec = derived.resolve(scope, current)
    if any(options.get(name) for name in ("plan", "max_parallel", "approve_plan")):
        spec = replace(spec, task_mode="auto")
    elif options.get("task_mode") not in (None, "auto"):
        spec = replace(spec, plan=None, max_parallel=None, approve_plan=False)
    overrides = {
        name: options[name] for name in MissionSpec.__struct_fields__ if options.get(name) is not None
    }
    if "worktree" in overrides:
        overrides["share_checkout"] = not overrides["worktree"]
    return replace(
        spec, **overrides, budget=budget.with_defaults(spec.budget or Budget()) if budget else spec.budget
    )


def _merge_plan_file(options: dict[str, Any], file: PlanFile) -> None:
    """Add the plan to `options`, and each of the file's options that no flag sets."""
    options["plan"] = file.plan
    overridden = {
        "objective": options["file"],
        "notes": options["notes_file"],
        "playbook": options["compare"],
    }
    for name in PlanFile.__struct_fields__:
        if name != "tasks" and options[name] is None and not overridden.get(name):
            options[name] = getattr(file, name)
    if not any(options[name] for name in ("objective", "file", "brief", "like")):
        raise click.UsageError("Give the objective: as an argument, or in the first line of the plan file.")


@dataclass
class _DerivedOptions:
    """The options that do not map to one field each."""

    objective: str | None
    file: BinaryIO | None
    notes: str | None
    notes_file: BinaryIO | None
    playbook: str | None
    model: ModelRef | None
    runtime: str | None
    agent: str | None
    profiles: dict[str, Execution]
    compare: tuple[ModelRef, ModelRef] | None
    brief: str | None
    like: str | None

    def resolve(self, scope: Scope, current: ReusableSpec | None) -> ReusableSpec:
        if self.compare and self.playbook not in (None, "compare"):
            raise click.UsageError("--compare is a playbook of its own. Omit --playbook.")
        notes = resolve_notes(self.notes, self.notes_file)
        base = self._get_base_spec(scope, current)
        playbook = find_playbook(scope, "compare" if self.compare else self.playbook or base.template)
        inherited = base.profiles if playbook.id == base.template else None
        return replace(
            base,
            notes=notes if notes is not None else base.notes,
            template=playbook.id,
            profiles=self._resolve_profiles(playbook, inherited or Profiles()),
        )

    def _get_base_spec(self, scope: Scope, current: ReusableSpec | None) -> ReusableSpec:
        if self.brief and self.like:
            raise click.UsageError("Give --brief or --like, not both.")
        has_new_objective = self.objective is not None or self.file is not None
        if current and not (self.brief or self.like or has_new_objective):
            return current
        if not (self.brief or self.like):
            objective = resolve_text(self.objective, self.file, "objective")
            return replace(current, objective=objective) if current else ReusableSpec(objective=objective)
        source = find_brief(scope, self.brief).brief if self.brief else scope.find_mission(self.like)
        return extract_spec(
            source,
            objective=resolve_text(self.objective, self.file, "objective")
            if has_new_objective
            else source.objective,
            title=None if has_new_objective else source.title,
            plan=None if has_new_objective else source.plan,
            notes=source.notes or None,
        )

    def _resolve_profiles(self, playbook: PlaybookInfo, base: Profiles) -> Profiles | None:
        slots = dict(base.roles) | ({COORDINATOR: base.coordinator} if base.coordinator else {})
        roles = [COORDINATOR, *get_role_keys(playbook)]
        if unknown := self.profiles.keys() - roles:
            raise click.UsageError(f"{playbook.id} has no role “{min(unknown)}”. It has: {', '.join(roles)}.")
        contestants = SIDES if playbook.id == "compare" else ()
        models = {role: self.model for role in roles if self.model and role not in contestants}
        models |= dict(zip(contestants, self.compare or (), strict=False))
        if self.runtime and self.runtime != slots.get(COORDINATOR, Execution()).runtime:
            # An inherited agent or model belongs to the previous runtime.
            slots = {role: execution for role, execution in slots.items() if execution.runtime}
            slots[COORDINATOR] = Execution(runtime=self.runtime)
        for role, model in models.items():
            slots[role] = replace(slots.get(role, Execution()), model=model)
        if self.agent:
            slots[COORDINATOR] = replace(slots.get(COORDINATOR, Execution()), agent=self.agent)
        for role, chosen in self.profiles.items():
            fallback = slots.get(role, Execution())
            if chosen == Execution() or chosen.runtime not in (None, fallback.runtime):
                fallback = Execution()
            slots[role] = Execution(
                agent=chosen.agent or fallback.agent,
                model=chosen.model or fallback.model,
                runtime=chosen.runtime or fallback.runtime,
            )
        return Profiles(coordinator=slots.pop(COORDINATOR, None), roles=slots) if slots else None


def find_playbook(scope: Scope, name: str) -> PlaybookInfo:
    playbooks = scope.perform(ListPlaybooks()).playbooks
    for playbook in playbooks:
        if playbook.id == name:
            return playbook
    raise click.UsageError(f"There is no playbook “{name}”. There are: {', '.join(p.id for p in playbooks)}.")


def get_role_keys(playbook: PlaybookInfo) -> list[str]:
    """Return the role keys of `playbook`. One without fixed roles has the single key `specialist`."""
    return [role.key for role in playbook.roles] or ["specialist"]


def warn_if_judge_competes(scope: Scope, project_id: str, template: str, profiles: Profiles | None) -> None:
    if template == "compare":
        runtime = profiles.coordinator.runtime if profiles and profiles.coordinator else None
        catalog = scope.perform(GetCatalog(workspace_id=project_id, runtime=runtime))
        if warning := judge_warning(template, profiles, catalog.default_model):
            print_note(warning)
