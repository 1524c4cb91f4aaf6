"""Creates a mission for a user, for a coordinator, or as a run of a schedule."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass

from msgspec import field
from msgspec.structs import replace

from missiond_protocol import ids
from missiond_protocol.base import Record
from missiond_protocol.checks import CheckRun, ParentMission
from missiond_protocol.errors import Conflict, InvalidInput, Unavailable
from missiond_protocol.events import MissionCreated
from missiond_protocol.mission import Actor, PassageOf, PreparedBy
from missiond_protocol.parsing import make_input_error
from missiond_protocol.spec import Budget, MissionSpec

from ..actors.mission import MissionActor
from ..common.settings import Settings
from ..rules import mission_crud, preferences, selection
from ..rules.delegation import format_session_title
from ..rules.plans import build_initial_plan, resolve_task_mode
from ..rules.playbooks import Playbook
from ..rules.state import get_label
from ..runtime.interface import LocationOwnedError, RuntimeCallError
from ..runtime.link import RuntimeLinks, get_named_link
from ..runtime.locations import Locations
from ..runtime.values import Session
from ..vcs.checkout import Checkout
from ..vcs.process import OutputCallback
from . import runtime_selection
from .admission import Admission
from .checks.runner import CheckRunner
from .checks.setup import run_setup
from .missions import MissionRegistry
from .preferences import PreferenceScope
from .sessions.lookup import ensure_coordinator, read_joining_root
from .supervision.usage_tracker import UsageTracker
from .task_selections import check_task_selections
from .worktrees.checkout_sharing import CheckoutSharing
from .worktrees.registry import PrepareCallback, WorktreeRegistry


class Creation(Record):
    """The input that distinguishes two creations with the same mission id. Its fingerprint is stored."""

    spec: MissionSpec
    directory: str | None = None
    coordinator_id: str | None = None
    prepared: bool = True
    prepared_by: PreparedBy | None = None
    schedule_run: PassageOf | None = field(default=None, name="passage")
    start_text: str | None = None

    @property
    def fingerprint(self) -> str:
        return ids.compute_fingerprint(self)


class FollowUp(Creation):
    """A creation that is resolved from an earlier mission. Only the request identifies it."""

    request_fingerprint: str
    parent: ParentMission | None = None
    checkout: Checkout | None = None
    """The parent's worktree, if the follow-up continues in it."""
    start_branch: str = ""
    target: str = ""

    @property
    def fingerprint(self) -> str:
        return self.request_fingerprint


@contextmanager
def translate_precommit_errors() -> Iterator[None]:
    """Translate runtime errors into errors that guarantee that nothing was created."""
    try:
        yield
    except LocationOwnedError as error:
        raise Conflict("location-owned", str(error)) from None
    except RuntimeCallError as error:
        raise Unavailable("creation-unavailable", f"Nothing was created. {error}") from None


@dataclass
class MissionFactory:
    missions: MissionRegistry
    admission: Admission
    worktrees: WorktreeRegistry
    sharing: CheckoutSharing
    check_runner: CheckRunner
    usage: UsageTracker
    links: RuntimeLinks
    locations: Locations
    preference_scopes: list[PreferenceScope]
    """In order of precedence."""
    playbooks: Mapping[str, Playbook]
    clock: Callable[[], int]
    get_settings: Callable[[], Settings]

    async def create(
        self,
        mission_id: str,
        creation: Creation,
        environment: Mapping[str, str] | None = None,
        *,
        share_checkout: bool = True,
    ) -> MissionActor:
        """Store the mission and then create its coordinator, so that a retry completes a failed attempt."""
        mission = await self.missions.get(mission_id)
        if not mission_crud.is_created(mission.state, creation.fingerprint):
            if not creation.schedule_run and mission.id not in self.admission.active_ids:
                self.admission.check_capacity()
            resolve_task_mode(creation.spec)  # An invalid plan is refused before a worktree is created.
            with translate_precommit_errors():
                await self._store(mission, creation, environment, share_checkout)
        if mission.state.active:
            mission.environment = mission.environment or environment
            try:
                # A conflict means that the session exists, and that a user has since moved or changed it.
                with suppress(Conflict):
                    await ensure_coordinator(self.locations, mission)
            except RuntimeCallError as error:
                raise _make_uncertain_error(str(error)) from None
        return mission

    async def resolve_spec(
        self,
        requested: MissionSpec,
        location: str,
        *,
        coordinator: Session | None = None,
        is_frozen: bool = False,
    ) -> MissionSpec:
        """Claim `location` on the runtime, apply the defaults, and validate against the playbook and the catalog.

        `coordinator` is a preexisting session. A spec that `is_frozen` takes nothing from the preferences.
        """
        requested = runtime_selection.infer_runtimes(self.links, requested)
        requested = resolve_task_mode(requested)
        playbook = preferences.get_playbook(self.playbooks, requested.template)
        preferences.check_role_names(playbook, requested.profiles.roles if requested.profiles else ())
        # Unreadable preferences are an error, because ignoring them would select other models.
        defaults = (
            []
            if is_frozen
            else [scope.require_readable(await scope.read()) for scope in self.preference_scopes]
        )
        spec = replace(
            preferences.apply_defaults(requested, playbook, defaults, preexisting=coordinator is not None),
            objective=requested.objective.strip(),
            title=requested.title and requested.title.strip(),
            budget=(requested.budget or Budget()).with_defaults(self.get_settings().budget),
        )
        if (
            spec.plan
            and spec.budget
            and spec.budget.sessions
            and not (requested.budget and requested.budget.sessions)
        ):
            # The default limits runaway subagents, and a plan's workers are known in advance.
            spec = replace(
                spec, budget=replace(spec.budget, sessions=spec.budget.sessions + len(spec.plan.tasks))
            )
        spec = playbook.check_spec(runtime_selection.infer_runtimes(self.links, spec))
        if (spec.checks or spec.protected_paths) and not get_named_link(
            self.links, spec.runtime_name
        ).runtime.is_local:
            raise make_input_error(
                "Checks run on the daemon's machine, and this project's runtime is remote."
            )
        if not get_named_link(self.links, spec.runtime_name).has_subagents and spec.task_mode != "auto":
            spec = replace(spec, task_mode="independent")
        await runtime_selection.check_profiles(
            self.links, spec, location, coordinator, self.get_settings().daily_cost
        )
        return spec

    async def _store(
        self,
        mission: MissionActor,
        creation: Creation,
        environment: Mapping[str, str] | None,
        share_checkout: bool,
    ) -> None:
        setup_run: CheckRun | None = None

        async def set_up(checkout: Checkout, on_progress: OutputCallback) -> None:
            nonlocal setup_run
            if command := await self._resolve_setup(creation):
                setup_run = await run_setup(
                    self.check_runner, mission.id, command, environment, checkout, on_progress
                )

        session = await self._read_preexisting_coordinator(mission, creation)
        source = session.directory if session else self.locations.resolve(creation.directory)
        async with AsyncExitStack() as stack:
            location, branch = await self._reserve_location(
                stack, mission, creation, source, share_checkout, set_up
            )
            requested = replace(creation.spec, worktree=branch is not None)
            spec = await self.resolve_spec(
                requested, location, coordinator=session, is_frozen=bool(creation.schedule_run)
            )
            now = self.clock()
            coordinator = Actor(
                session_id=session.id if session else ids.derive_coordinator_id(mission.id),
                kind="coordinator",
                title=session.title if session else format_session_title(get_label(spec)),
                location=location,
                joined_at=now,
                runtime=spec.runtime_name,
            )
            event = MissionCreated(
                id=ids.derive_event_id(mission.id, "mission.created"),
                at=now,
                fingerprint=creation.fingerprint,
                project_id=mission.project_id,
                spec=spec,
                coordinator=coordinator,
                prepared=creation.prepared,
                branch=branch,
                exclusive_checkout=not (share_checkout or branch),
                prepared_by=creation.prepared_by,
                passage=creation.schedule_run,
                start_text=creation.start_text,
                parent=creation.parent if isinstance(creation, FollowUp) else None,
                setup_run=setup_run,
            )
            for plan_event in build_initial_plan(mission.state, event):
                await check_task_selections(self.links, location, spec, plan_event.contracts)
            if not branch and (creation.schedule_run or not creation.prepared):
                await self.check_runner.sites.record_start(mission.id, location, spec)
            try:
                await mission.ask(mission_crud.CreateCommand(event))
            except Unavailable as error:
                raise _make_uncertain_error(error.message) from None
        if session:
            self.usage.record_baseline(mission, session)

    async def _resolve_setup(self, creation: Creation) -> str | None:
        """The worktree is set up before `resolve_spec`, which lets the runtime load it."""
        if creation.spec.setup is not None or creation.schedule_run:
            return creation.spec.setup
        defaults = [scope.require_readable(await scope.read()).defaults for scope in self.preference_scopes]
        return next((each.setup for each in defaults if each.setup is not None), None)

    async def _reserve_location(
        self,
        stack: AsyncExitStack,
        mission: MissionActor,
        creation: Creation,
        source: str,
        share_checkout: bool,
        set_up: PrepareCallback,
    ) -> tuple[str, str | None]:
        """Reserve the mission's location on `stack`. Return it, and the branch if it is a new worktree."""
        spec = replace(creation.spec, worktree=creation.spec.worktree or creation.spec.land)
        stack.enter_context(self.locations.use_directory(source))
        follow_up = creation if isinstance(creation, FollowUp) else None
        if follow_up and follow_up.checkout:
            return follow_up.checkout.location, follow_up.checkout.branch
        if spec.worktree and creation.coordinator_id:
            raise make_input_error("land needs a worktree, and an existing conversation cannot move to one.")
        branches = (follow_up.start_branch, follow_up.target) if follow_up else ()
        is_busy = not (share_checkout or spec.worktree) and self.sharing.describe_conflict(mission, source)
        obstacle = "An existing conversation cannot move to a worktree."
        if spec.worktree or (is_busy and not creation.coordinator_id):
            try:
                checkout = await stack.enter_async_context(
                    self.worktrees.create(mission, source, get_label(spec), set_up, *branches)
                )
            except InvalidInput as error:
                if spec.worktree:
                    raise
                obstacle = error.message
            else:
                stack.enter_context(self.locations.use_directory(checkout.directory))
                return checkout.location, checkout.branch
        # A prepared mission is not a conflict yet: `guard_first_play` decides when one of the two starts.
        if is_busy and (conflict := self.sharing.describe_conflict(mission, source, started_only=True)):
            raise Conflict("checkout-busy", f"{conflict} {obstacle}")
        stack.enter_context(self.sharing.checkout_locks.reserve_checkout(mission.id, source))
        return source, None

    async def _read_preexisting_coordinator(
        self, mission: MissionActor, creation: Creation
    ) -> Session | None:
        if creation.coordinator_id is None:
            return None
        link = get_named_link(self.links, creation.spec.runtime_name)
        session = await read_joining_root(link, self.locations, creation.coordinator_id)
        self.admission.check_session_free(session.id, mission.id, "already-member")
        if creation.spec.worktree or (
            creation.directory and self.locations.resolve(creation.directory) != session.directory
        ):
            raise make_input_error(
                "A given coordinator works where it is, so it takes no other directory and no worktree."
            )
        if not selection.is_matching_execution(session.execution, creation.spec.coordinator_profile):
            raise InvalidInput(
                "invalid-execution", "That session has another agent or model than the coordinator profile."
            )
        return session


def _make_uncertain_error(cause: str) -> Unavailable:
    return Unavailable(
        "creation-uncertain", f"{cause} The mission may exist: repeat the request with the same id."
    )
