"""Follows each worker of `auto` mode: takes its report, feeds the merge queue, and releases it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

import trio

from missiond_protocol.errors import Conflict, InvalidInput, NotFound, Unavailable
from missiond_protocol.events import Event
from missiond_protocol.plan import Task
from missiond_protocol.tools import FileReport

from ...actors.merge_queue import Merge, MergeQueueActor
from ...actors.mission import MissionActor
from ...common.errors import DependencyError
from ...common.supervision import Backoff, ChildSpec
from ...rules import workers
from ...rules.delegation import EndExecution
from ...rules.lifecycle import can_transition
from ...rules.readiness import get_max_parallel, is_starting, uses_task_worktrees
from ...runtime.events import RuntimeEvent
from ...runtime.index.session_tree import Family
from ..base import Service
from ..checks.reports import ReportChecker
from ..control.controls import Controls
from ..control.halting import make_scope
from ..sessions.roots import RootRegistry
from ..supervision.answer_provenance import AnswerProvenance
from ..supervision.transcript_verifier import TranscriptVerifier
from .answers import IDLE_EVENTS, AnswerReader
from .integration import Integrator

_STEP = ChildSpec("supervision of a worker", backoff=Backoff((Unavailable, DependencyError)))
_RELEASE_DELAY_S = 0.75
"""A release competes for the runtime with the start of the next task, which takes less time than this."""
_EMPTY_ANSWER = "The turn ended with an empty message, which is no report."


async def wait_for_workers(mission: MissionActor) -> None:
    """Wait for the releases that are in progress."""
    for root_id in list(mission.state.worker_task_keys):
        while step := mission.supervisor.find(_STEP, root_id):
            await step.wait()


@dataclass
class WorkerMonitor(Service):
    answers: AnswerReader
    integrator: Integrator
    report_checker: ReportChecker
    provenance: AnswerProvenance
    roots: RootRegistry
    controls: Controls

    def __post_init__(self) -> None:
        self._queues: WeakValueDictionary[str, MergeQueueActor] = WeakValueDictionary()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        for root_id in mission.state.worker_task_keys:
            self._schedule_step(mission, root_id)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None:
        if isinstance(event, IDLE_EVENTS) and family.root.id in mission.state.worker_task_keys:
            self._schedule_step(mission, family.root.id)

    def _schedule_step(self, mission: MissionActor, root_id: str) -> None:
        if mission.state.accepts_work and not self.answers.has_active_turn(mission, root_id):
            mission.supervisor.start(_STEP, partial(self._run_step, mission, root_id), root_id, rerun=True)

    async def _run_step(self, mission: MissionActor, root_id: str) -> None:
        """Do what the worker's task needs next. Each step ends in a commit, which schedules the next."""
        state = mission.state
        if not (state.accepts_work and mission.may_work) or self.answers.has_active_turn(mission, root_id):
            return
        task = state.tasks[state.worker_task_keys[root_id]]
        if can_transition(task, "report") and task.is_submitted:
            await self._merge(mission, task)
        elif task.status == "queued" and mission.families[root_id].missing:
            if not await mission.get_link(root_id).discovery.find_session(root_id):
                await mission.ask(workers.FailTask(task.key, "Its worker's session was deleted."))
        elif task.status == "queued":
            await self._submit_answer(mission, task, root_id)
        elif self.answers.is_idle(mission, root_id):
            if task.outstanding_execution:
                await mission.ask(EndExecution(task.key))
            elif workers.is_releasable(state, root_id):
                # Every commit costs time for each actor, so few releases may wait.
                if is_starting(state) and len(state.worker_task_keys) <= 2 * get_max_parallel(state):
                    await trio.sleep(_RELEASE_DELAY_S)
                await self._release(mission, task, root_id)

    async def _submit_answer(self, mission: MissionActor, task: Task, root_id: str) -> None:
        state = mission.state
        is_first_turn = workers.get_progress(task).dispatch_count == 1 and state.playbook.isolates_tasks
        answer = await self.answers.read_answer(
            mission, root_id, None if is_first_turn else task.admission_id
        )
        if answer is None:
            return
        try:
            if not answer:
                raise InvalidInput("invalid-report-contract", _EMPTY_ANSWER)
            call = FileReport(outcome="completed", summary=answer, task_key=task.key)
            call = await state.playbook.attest(state, call, TranscriptVerifier(self.provenance, mission))
            call = await self.report_checker.check_task_report(mission, task, call)
            await mission.ask(workers.SubmitReport(task.key, task.admission_id, call, is_idle=True))
        except (InvalidInput, Conflict) as error:
            if isinstance(error, InvalidInput) or error.code == "check-failed":
                await mission.ask(workers.ReturnTask(task.key, task.admission_id, error.message))
            elif error.code != "check-cannot-start":
                self.controls.pause_for_fault(mission, f"Task {task.key}: {error}")

    async def _merge(self, mission: MissionActor, task: Task) -> None:
        if not workers.needs_verification(mission.state, task):
            await mission.ask(workers.AcceptSubmission(task.key, task.admission_id, None))
            return
        queue = self._queues.setdefault(mission.id, MergeQueueActor(mission, self.integrator))
        try:
            await queue.ask(Merge(task.key))
        except (Conflict, InvalidInput, NotFound) as error:
            if error.code == "worktree-unavailable":
                await mission.ask(workers.FailTask(task.key, error.message))
            elif error.code != "check-interrupted":
                cause = f"Task {task.key} cannot be verified and merged. {error}"
                self.controls.pause_for_fault(mission, cause)

    async def _release(self, mission: MissionActor, task: Task, root_id: str) -> None:
        """End what the family left running. A worker that cannot be verified stays an actor, for Stop to reach."""
        if not (mission.state.accepts_work and workers.is_releasable(mission.state, root_id)):
            return
        if not self.answers.is_idle(mission, root_id):
            return
        family = mission.families[root_id]
        result = await self.roots.get(root_id).halt(
            mission, make_scope(mission, "stop", root_id), urgent=False
        )
        if not (result.descendants.complete or result.descendants.processes_unverified):
            return
        members = family.members.values()
        cost, tokens = (
            sum(each.cost for each in members),
            sum(each.tokens + each.cached_tokens for each in members),
        )
        if await mission.ask(workers.ReleaseWorker(root_id, cost, tokens)):
            await self.roots.get(root_id).refresh(mission)
            if uses_task_worktrees(mission.state) and task.status in ("completed", "withdrawn"):
                await self.integrator.worktrees.remove(mission, task)
