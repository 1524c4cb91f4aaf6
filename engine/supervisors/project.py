"""Constructs and connects the services of one project. This is the only place where they are wired together."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from missiond_protocol.api.workspaces import WorkspaceInfo

from ..actors.mission import MissionContext
from ..actors.root import RootContext
from ..common.concurrency import open_background_nursery
from ..journal.project import ProjectJournal
from ..journal.table import Table
from ..runtime.link import RuntimeLink, RuntimeLinks
from ..runtime.locations import Locations
from ..services.admission import Admission
from ..services.archiver import Archiver
from ..services.base import Service
from ..services.checks.diffs import DiffReader
from ..services.checks.landing import Lander
from ..services.checks.reports import ReportChecker
from ..services.checks.runner import CheckRunner
from ..services.checks.sites import Sites
from ..services.checks.verifier import Verifier
from ..services.control.controls import Controls
from ..services.control.halting import Halting
from ..services.control.playing import Playing
from ..services.creation import MissionFactory
from ..services.dispatch.answers import AnswerReader
from ..services.dispatch.completion import PlanCompletion
from ..services.dispatch.dispatcher import Dispatcher
from ..services.dispatch.integration import Integrator
from ..services.dispatch.late_results import PENDING_RESULTS, LateResults
from ..services.dispatch.launcher import TaskLauncher
from ..services.dispatch.task_worktrees import TaskWorktrees
from ..services.dispatch.worker_monitor import WorkerMonitor
from ..services.follow_ups import FollowUps
from ..services.gate.gatekeeper import Gatekeeper
from ..services.mission_records import MissionRecords
from ..services.missions import MissionRegistry
from ..services.notifications.notifier import Notifier
from ..services.notifications.outboxes import Outboxes
from ..services.preferences import PreferenceScope
from ..services.schedules.commands import RunCommands
from ..services.schedules.registry import ScheduleRegistry
from ..services.schedules.run_completion import RunCompletion
from ..services.schedules.timer import Timer
from ..services.sessions.config import SessionConfig
from ..services.sessions.environment import HAS_LAUNCH_ENVIRONMENT, SessionEnvironments
from ..services.sessions.maintenance import SessionMaintenance
from ..services.sessions.roots import RootRegistry
from ..services.supervision.answer_provenance import AnswerProvenance
from ..services.supervision.auto_recovery import BUSY_ROOTS, NUDGE_COUNTS, AutoRecovery
from ..services.supervision.daily_cost import DailyCost
from ..services.supervision.pending_input import QUESTIONS, PendingInput
from ..services.supervision.running_time import RUNNING_SECONDS, RunningTime
from ..services.supervision.stall_monitor import StallMonitor
from ..services.supervision.update_requests import UPDATE_REQUESTS, UpdateRequests
from ..services.supervision.usage_tracker import SESSION_USAGE, UsageTracker
from ..services.worktrees.checkout_sharing import CheckoutSharing
from ..services.worktrees.registry import WorktreeRegistry
from ..services.worktrees.remover import WorktreeRemover
from ..services.worktrees.reviews import Reviews
from .context import KernelContext
from .restoration import pause_restored_project
from .supervisor import NurserySupervisor


class Project:
    """The services of one served project. Handlers receive it; a service receives only what it uses."""

    def __init__(
        self,
        info: WorkspaceInfo,
        context: KernelContext,
        links: RuntimeLinks,
        supervisor: NurserySupervisor,
        is_owned: Callable[[], bool],
    ) -> None:
        self.info, self.id, self.directory = info, info.id, info.directory
        self.context, self.supervisor, self.is_owned = context, supervisor, is_owned
        takes_over = info.id in context.inherited_project_ids
        self.links = {name: replace(link, takes_over=takes_over) for name, link in links.items()}
        self.link = link = self.links[None] = self.links[links[None].name]
        self.journal = journal = ProjectJournal(context.journal, info.id)
        self.locations = locations = Locations(
            info.directory, context.checkout_locks, local=link.runtime.is_local
        )
        feed, clock, get_settings, owners = (
            context.feed,
            context.clock,
            context.get_settings,
            context.mission_by_session_id,
        )

        self.admission = Admission(owners, locations, get_settings, context.allocate_rank)
        mission_context = MissionContext(
            info, journal, context.journal_id, self.links, clock, get_settings, context.playbooks, owners
        )
        self.missions = missions = MissionRegistry(mission_context, supervisor, self.admission, feed)

        def create_records[T](table: Table[T]) -> MissionRecords[T]:
            return MissionRecords(table, journal, supervisor, missions.open)

        busy_roots = create_records(BUSY_ROOTS)
        self.notifier = notifier = Notifier(
            info, journal, supervisor, feed, context.webhooks, clock, get_settings
        )
        environments = SessionEnvironments(
            info.directory,
            create_records(HAS_LAUNCH_ENVIRONMENT),
            notifier.announce,
            get_settings,
            context.secret_variables,
        )
        session_config = SessionConfig(locations, busy_roots, environments)
        self.roots = roots = RootRegistry(
            supervisor, RootContext(session_config, locations, get_settings, is_owned)
        )
        self.outboxes = Outboxes(roots)
        self.dispatcher = Dispatcher(roots, locations)
        self.late_results = LateResults(create_records(PENDING_RESULTS), roots)

        self.worktrees = WorktreeRegistry(
            info,
            missions,
            journal,
            supervisor,
            feed,
            context.data_dir,
            context.allocate_rank,
            link.runtime,
        )
        self.sites = sites = Sites(
            self.worktrees, context.data_dir.resolve() / "checks" / info.id, environments
        )
        self.check_runner = runner = CheckRunner(sites, feed, clock, get_settings)

        self.halting, playing = Halting(roots, context.halt_latency, runner), Playing(roots, locations)
        self.controls = controls = Controls(self.halting, playing, roots, notifier, clock)

        self.provenance = AnswerProvenance(journal, clock)
        self.pending_input = pending_input = PendingInput(
            create_records(QUESTIONS), self.provenance, roots, notifier, feed
        )
        self.usage = UsageTracker(
            create_records(SESSION_USAGE),
            RunningTime(create_records(RUNNING_SECONDS)),
            pending_input,
            controls,
            DailyCost(context.daily_cost_by_project, journal, supervisor, clock),
            get_settings,
        )
        self.gatekeeper = Gatekeeper(
            self.usage, environments, self.halting, roots, notifier, context.model_capacity, get_settings
        )
        auto_recovery = AutoRecovery(create_records(NUDGE_COUNTS), busy_roots, pending_input, roots)
        self.stalls = StallMonitor(
            pending_input,
            auto_recovery,
            controls,
            notifier,
            supervisor,
            feed,
            clock,
            get_settings,
            runner.has_job,
        )
        runner.listeners.append(self.stalls.schedule_check)
        self.update_requests = UpdateRequests(create_records(UPDATE_REQUESTS), roots, locations, feed, clock)

        self.sharing = CheckoutSharing(owners, context.checkout_locks, link.runtime)
        scopes = [PreferenceScope(context.journal, feed, project_id) for project_id in (info.id, None)]
        self.factory = MissionFactory(
            missions,
            self.admission,
            self.worktrees,
            self.sharing,
            runner,
            self.usage,
            self.links,
            locations,
            scopes,
            context.playbooks,
            clock,
            get_settings,
        )
        self.worktree_remover = WorktreeRemover(
            self.worktrees,
            self.list_reachable_links,
            context.checkout_locks,
            context.journal,
            owners,
            supervisor,
        )
        self.verifier = verifier = Verifier(runner, sites)
        self.report_checker = ReportChecker(sites, runner, verifier, controls, notifier)
        self.lander = Lander(sites, runner, verifier, self.worktree_remover, notifier, supervisor)
        self.diffs = DiffReader(sites)
        self.follow_ups = FollowUps(missions, self.worktrees, self.lander)
        task_worktrees = TaskWorktrees(sites, runner)
        self.integrator = integrator = Integrator(task_worktrees, runner, verifier)
        answers, checker = AnswerReader(pending_input), self.report_checker
        plan_services = [
            TaskLauncher(self.dispatcher, task_worktrees, controls, notifier, self.usage.get_exceeded_limit),
            answers,
            WorkerMonitor(answers, integrator, checker, self.provenance, roots, controls),
            PlanCompletion(answers, task_worktrees, checker, self.provenance, roots, controls),
            task_worktrees,
        ]
        self.archiver = Archiver(missions, journal, supervisor)

        self.run_commands = RunCommands(self.factory, controls, link)
        completion = RunCompletion(pending_input, auto_recovery)
        create_timer = partial(
            Timer, missions, self.run_commands, completion, pending_input, notifier, feed, clock, get_settings
        )
        self.schedules = ScheduleRegistry(create_timer, journal, supervisor, feed, clock)

        self.reviews = Reviews(self.worktrees, journal, feed)

        self.services: list[Service] = [
            self.halting,
            playing,
            self.dispatcher,
            self.outboxes,
            SessionMaintenance(roots, session_config),
            self.archiver,
            notifier,
            pending_input,
            self.schedules,  # Before `usage`, which must finalize a run only once the run is idle.
            self.usage,
            self.gatekeeper,  # After `usage`, which counts an event first and waits for the last turn.
            environments,
            self.late_results,
            auto_recovery,
            self.stalls,
            self.update_requests,
            self.worktrees,
            *plan_services,  # Before `lander`, which removes the mission's worktree.
            runner,
            sites,  # After `usage`, which waits for the last turn.
            self.lander,
            self.reviews,  # After `lander`, which may land the work.
        ]
        supervisor.on_failing = self._announce_failing

    def close(self) -> None:
        self.gatekeeper.close()
        self.missions.close()

    def list_reachable_links(self) -> list[RuntimeLink]:
        """List the installed runtimes that may have sessions in the project's directories."""
        return [
            link
            for link in dict.fromkeys(self.links.values())
            if link.runtime.is_installed
            and (link is self.link or (link.runtime.is_local and self.link.runtime.is_local))
        ]

    def _announce_failing(self, mission_id: str | None, name: str, error_name: str) -> None:
        text = f"has a failure: missiond's {name} keeps crashing with {error_name}. See the log."
        hour = self.context.clock() // 3_600_000
        self.notifier.announce(self.missions.open.get(mission_id or ""), "failing", f"{name} {hour}", text)


@asynccontextmanager
async def serve_project(
    info: WorkspaceInfo, context: KernelContext, links: RuntimeLinks, is_owned: Callable[[], bool]
) -> AsyncIterator[Project]:
    """Run a project in its own nursery, so that its failures do not affect other projects."""
    # It is closed twice: no event may reach it once its nursery is cancelled, and an unwinding task may follow
    # a family again.
    with ExitStack() as after_nursery:
        async with open_background_nursery() as nursery:
            project = Project(
                info, context, links, NurserySupervisor(nursery, context.get_restart_policy), is_owned
            )
            after_nursery.callback(project.close)
            try:
                await pause_restored_project(info, context)
                await project.missions.load(project.services)
                yield project
            finally:
                project.close()
