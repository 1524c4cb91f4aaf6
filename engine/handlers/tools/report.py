"""`mission_report`: a report on a subagent's task, a specialist's report, or the final report."""

from contextlib import suppress

from msgspec import DecodeError, json
from msgspec.structs import replace

from missiond_protocol.errors import Unavailable
from missiond_protocol.parsing import make_input_error
from missiond_protocol.plan import Task
from missiond_protocol.tools import FileReport

from ...actors.mission import MissionActor
from ...rules import reporting
from ...rules.prompts import late_results
from ...rules.workers import SubmitReport
from ...services.dispatch.late_results import LateResults, wait_for_index
from ...services.sessions.lookup import release_missing_specialists
from ...services.supervision.transcript_verifier import TranscriptVerifier
from .caller import Caller
from .results import Result, describe_change


async def file_report(caller: Caller, call: FileReport) -> Result:
    mission = await caller.get_mission(call.mission_id)
    caller.require_same_location(mission)
    if call.final:
        caller.require_coordinator(mission)
        return await _finish_mission(caller, mission, call)
    task = reporting.get_reported_task(mission.state, caller.session_id, call.task_key)
    call = _decode_artifact(call if call.task_key else replace(call, task_key=task.key))
    fingerprint = reporting.fingerprint_report(call)
    if not reporting.is_settled(task):
        call = await _check_family_idle(
            caller.project.late_results, mission, task, await _attest_report(caller, mission, call)
        )
        call = await caller.project.report_checker.check_task_report(mission, task, call)
    if caller.session_id == mission.state.coordinator_id:
        filed = await mission.ask(reporting.FileSubagentReport(task.key, call, fingerprint))
    elif task.progress and task.status != "withdrawn":
        filed = await mission.ask(SubmitReport(task.key, task.admission_id, call, is_idle=False))
    else:
        filed = await mission.ask(reporting.FileSpecialistReport(task.key, caller.session_id, call))
        if not filed:
            caller.project.outboxes.retry_now()
    result = describe_change(mission.state, "reported" if filed else "existing", [task.key])
    return mission.state.playbook.redact(mission.state, caller.session_id, result)


async def _check_family_idle(
    tracker: LateResults, mission: MissionActor, task: Task, call: FileReport
) -> FileReport:
    """Reject `completed` while the task's family works, or with `leave_running` record that it does."""
    if call.outcome != "completed" or not mission.may_work or task.status == "withdrawn":
        return call
    if tracker.list_unfinished_work(mission, task):
        await wait_for_index(mission, task.actor_session_id or mission.state.coordinator_id)
    if not (unfinished := tracker.list_unfinished_work(mission, task)):
        return call
    if not call.leave_running:
        tracker.promise_result(mission, task)
        raise late_results.make_still_running_error(task, unfinished)
    note = f"missiond: unfinished when this was reported: {late_results.describe_work(unfinished)}"
    return replace(call, evidence=[*call.evidence, note])


def _decode_artifact(call: FileReport) -> FileReport:
    """Models often send an object as JSON text."""
    if isinstance(call.artifact, str) and call.artifact.lstrip().startswith("{"):
        with suppress(DecodeError, RecursionError):
            return replace(call, artifact=json.decode(call.artifact))
    return call


async def _attest_report(caller: Caller, mission: MissionActor, call: FileReport) -> FileReport:
    return await mission.state.playbook.attest(
        mission.state, call, TranscriptVerifier(caller.project.provenance, mission)
    )


async def _finish_mission(caller: Caller, mission: MissionActor, call: FileReport) -> Result:
    state, result = mission.state, None
    if state.active:
        if call.task_key:
            raise make_input_error(
                "A final report ends the whole mission and takes no taskKey. Report the task first, without final."
            )
        await release_missing_specialists(mission)
        # Validate first, because verification in the runtime is expensive.
        reporting.FinishMission(call).decide(mission.state, 0)
        call = await _attest_report(caller, mission, call)
        call, result = await caller.project.report_checker.check_final_report(mission, call)
    finished = await mission.ask(reporting.FinishMission(call, result))
    # The report is accepted even if the halt is still pending. The halt is retried in the background.
    with suppress(Unavailable):
        await caller.project.controls.wait_for_receipts(mission)
    return describe_change(mission.state, "finished" if finished else "existing") | _describe_verification(
        mission
    )


def _describe_verification(mission: MissionActor) -> Result:
    state = mission.state
    if state.verification == "failed":
        return {"verification": "failed", "cause": state.rejections[-1].reason}
    return {} if state.verification == "no-checks" else {"verification": state.verification}
