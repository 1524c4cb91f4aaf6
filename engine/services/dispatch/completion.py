"""Ends a mission in `auto` mode once every task is completed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from missiond_protocol import ids
from missiond_protocol.checks import Rejection
from missiond_protocol.errors import Conflict, InvalidInput, Unavailable
from missiond_protocol.events import Event, FinalReportRequested
from missiond_protocol.tools import FileReport

from ...actors.mission import MissionActor
from ...common.errors import DependencyError
from ...common.supervision import Backoff, ChildSpec
from ...rules.checks import RejectReport, count_remaining_attempts
from ...rules.prompts import workers as prompts
from ...rules.readiness import is_plan_complete, needs_final_report
from ...rules.reporting import FinishMission
from ...rules.workers import RequestFinalReport
from ...runtime.events import RuntimeEvent
from ...runtime.index.session_tree import Family
from ...runtime.timeout import call_with_timeout
from ...runtime.values import Marker, OutgoingMessage
from ..base import Service
from ..checks.reports import ReportChecker
from ..control.controls import Controls
from ..sessions.roots import RootRegistry
from ..supervision.answer_provenance import AnswerProvenance
from ..supervision.transcript_verifier import TranscriptVerifier
from .answers import IDLE_EVENTS, AnswerReader
from .task_worktrees import TaskWorktrees
from .worker_monitor import wait_for_workers

_COMPLETION = ChildSpec("completion of a plan", backoff=Backoff((Unavailable, DependencyError)))


@dataclass
class PlanCompletion(Service):
    """A supplied plan ends without a model. Otherwise the coordinator's last message is the final report."""

    answers: AnswerReader
    worktrees: TaskWorktrees
    report_checker: ReportChecker
    provenance: AnswerProvenance
    roots: RootRegistry
    controls: Controls

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if _is_due(mission):
            mission.supervisor.start(_COMPLETION, partial(self._run_step, mission), rerun=True)

    def on_runtime_event(self, mission: MissionActor, family: Family, event: RuntimeEvent | None) -> None:
        if isinstance(event, IDLE_EVENTS) and family.root.id == mission.state.coordinator_id:
            self.on_commit(mission, ())

    async def _run_step(self, mission: MissionActor) -> None:
        await wait_for_workers(mission)
        state = mission.state
        if not _is_due(mission) or self.answers.has_active_turn(mission, state.coordinator_id):
            return
        await self.worktrees.remove_all(mission)
        if request := state.final_request:
            if (answer := await self._ask_coordinator(mission, request)) is not None:
                await self._finish(mission, answer)
        elif needs_final_report(state):
            await mission.ask(RequestFinalReport(prompts.format_final_request(state)))
        else:
            await self._finish(mission, prompts.format_plan_summary(state))

    async def _ask_coordinator(self, mission: MissionActor, request: FinalReportRequested) -> str | None:
        """Send `request` unless the coordinator has it, and return the answer if there is one yet."""
        root_id, message_id = mission.state.coordinator_id, ids.derive_message_id(request.id)
        was_delivered = partial(mission.get_link(root_id).runtime.was_delivered, root_id, message_id)
        if await call_with_timeout(was_delivered):
            return await self.answers.read_answer(mission, root_id, None)
        marker = Marker(mission_id=mission.id, kind="report")
        message = OutgoingMessage(id=message_id, kind="synthetic", text=request.text, marker=marker)
        await self.roots.get(root_id).send(mission, message)
        return None

    async def _finish(self, mission: MissionActor, summary: str) -> None:
        state = mission.state
        call = FileReport(outcome="completed", summary=summary, final=True)
        try:
            if not summary:
                raise InvalidInput(
                    "invalid-input", "The turn ended with an empty message, which is no report."
                )
            FinishMission(call).decide(state, 0)
            call = await state.playbook.attest(state, call, TranscriptVerifier(self.provenance, mission))
            await mission.ask(FinishMission(*await self.report_checker.check_final_report(mission, call)))
        except InvalidInput as error:
            await mission.ask(RejectReport(Rejection(reason=error.message)))
            if count_remaining_attempts(state, None) > 0:
                await mission.ask(RequestFinalReport(prompts.format_final_rejection(state, error.message)))
            else:
                await mission.ask(
                    FinishMission(FileReport(outcome="failed", summary=error.message, final=True))
                )
        except Conflict as error:
            if error.code == "check-failed":
                await mission.ask(RequestFinalReport(prompts.format_final_rejection(state, error.message)))
            elif error.code not in ("check-cannot-start", "check-interrupted", "open-tasks"):
                self.controls.pause_for_fault(mission, f"It cannot complete. {error}")


def _is_due(mission: MissionActor) -> bool:
    state = mission.state
    return state.is_auto and state.accepts_work and mission.may_work and is_plan_complete(state)
