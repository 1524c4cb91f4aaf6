"""The messages that wake an actor."""

from collections.abc import Mapping, Sequence

from msgspec import json

from missiond_protocol.conversation import AnswerValue, Question
from missiond_protocol.plan import Report, Task

from ..state import MissionState
from . import workers
from .common import DATA_NOTICE, format_block, join_paragraphs


def format_start(mission: MissionState) -> str:
    if mission.is_auto:
        return workers.format_start(mission)
    return (
        f"Mission {mission.id} has started, and you are its coordinator. Its objective and playbook are in "
        "your context. Read the map with mission_inspect, then plan and carry out the work, duplicating "
        "nothing that is already there."
    )


def format_coordinator_resume(
    mission: MissionState,
    *,
    interrupted: Sequence[tuple[str, str | None]],
    others: int,
    incomplete: bool,
    dispatching: Sequence[str],
    unavailable: Sequence[str],
) -> str:
    """Format the message after a pause.

    `interrupted` has (session id, task key) pairs. `dispatching` and `unavailable` have task keys.
    """
    parts = [
        f"Mission {mission.id} is running again after a pause. Read the map with mission_inspect and carry "
        "on from there, without duplicating any task or finished work. If the pause cut a question of yours "
        "short, the person still sees it, and their answer will come as a message: do not ask it again."
    ]
    sessions = [f"- {session_id}" + (f" (task {key})" if key else "") for session_id, key in interrupted]
    if others:
        sessions.append(f"- {others} that are not listed here")
    if sessions:
        parts.append(
            "The pause interrupted these subagents, and they will not resume by themselves. Decide for each "
            "whether to continue it (one of your own takes a `subagent` call with its sessionID) or to "
            "launch its work again:\n" + "\n".join(sessions)
        )
    if incomplete:
        parts.append(
            "The pause could not confirm that every session had stopped. Some may have gone on working, or "
            "been cut short unrecorded, so check a task's state before you launch it again."
        )
    parts.append("" if mission.is_auto else _format_unsent(dispatching))
    if unavailable:
        parts.append(
            f"The specialists of these tasks could not be resumed: {', '.join(unavailable)}. Each is gone, "
            "has moved, or has another agent or model. Retire and replace those tasks with mission_revise."
        )
    return join_paragraphs(*parts)


def format_specialist_resume(mission: MissionState, session_id: str) -> str:
    tasks = mission.list_actor_tasks(session_id)
    unreported = ", ".join(task.key for task in tasks if task.report is None and task.status != "withdrawn")
    if mission.is_auto and unreported:
        return workers.format_resume(
            mission.tasks[mission.worker_task_keys[session_id]], "A pause has ended."
        )
    if not unreported:
        return f"Mission {mission.id} is running again. No open task awaits you, so start nothing new."
    return (
        f"Mission {mission.id} is running again after a pause. Resume your work on {unreported} where it "
        "stopped, without redoing finished steps, and call mission_report when you are done."
    )


def format_notification(mission: MissionState, report: Report) -> str:
    if report.late:
        kind = "A late report"
        hint = "The task had been withdrawn. It stays so, and this report unblocks nothing."
    else:
        kind = "A report"
        has_more = report.evidence or report.next or report.artifact is not None
        hint = (
            "mission_inspect with the taskKey has its evidence, next steps and artifact. " if has_more else ""
        )
        ready = ", ".join(mission.frontier) or "none"
        hint += (
            workers.format_failure_hint(mission, report)
            if mission.is_auto
            else f"Go on with the plan. Tasks that were ready when this was sent: {ready}."
        )
    return (
        f"{kind} in mission {mission.id}: task {report.task_key}, from {report.session_id}, outcome "
        f"{report.outcome}. {DATA_NOTICE}\n{format_block('summary', report.summary)}\n{hint}"
    )


def format_recovery(mission: MissionState, task: Task | None) -> str:
    """Format the reminder for the specialist of `task`, or for the coordinator if `task` is None."""
    if mission.is_auto:
        return (
            workers.format_resume(task, "Your turn ended without a report.")
            if task
            else workers.format_coordinator_reminder(mission)
        )
    if task is None:
        return join_paragraphs(
            f"Mission {mission.id} is still open, and you have gone quiet. Read the saved map with "
            "mission_inspect and continue from it: file the results that you have, start what is ready, or "
            "end the mission with a final mission_report. Do not redo work or create replacements.",
            _format_unsent([task.key for task in mission.tasks.values() if task.status == "dispatching"]),
        )
    return (
        f"Task {task.key} of mission {mission.id} still has no report. Call mission_report with what you "
        "have, or with the outcome `blocked` and the concrete obstacle. Do not redo work or create "
        "replacements."
    )


def format_restart_recovery(mission: MissionState, task: Task | None) -> str:
    """Format the message after a restart, which tells a specialist to finish `task` before reporting it."""
    cause = "A restart may have cut your work short, and that of your subagents and shells."
    if task is None or mission.is_auto:
        return f"{cause} {format_recovery(mission, task)}"
    return (
        f"{cause} Resume task {task.key} of mission {mission.id} where it stopped, then call mission_report, "
        "with the outcome `blocked` if you cannot go on. Do not redo work or create replacements."
    )


def _format_unsent(keys: Sequence[str]) -> str:
    if not keys:
        return ""
    return (
        f"These tasks may not have reached their specialist: {', '.join(keys)}. Repeat the same "
        "mission_delegate call for each. It cannot send a task twice."
    )


def format_update_request(mission: MissionState, request_id: str, language: str) -> str:
    return (
        f"The person asks for an update on mission {mission.id}. Read the map with mission_inspect, then "
        "call mission_briefing with the current revision as basedOnRevision and the requestID below, written "
        f"in the language below. {DATA_NOTICE}\n{format_block('requestID', request_id)}\n"
        f"{format_block('language', language)}\n"
        "Start no new work for this request, and then go on with the mission as before. If you lack "
        "mission_briefing, say so, and do not improvise a task in its place."
    )


def format_stored_answer(asker: str | None, question: Question, answer: Mapping[str, AnswerValue]) -> str:
    """Format the answer to a stored question. `asker` is the subagent that asked, or None for the recipient."""
    who = "the subagent named below" if asker else "you"
    requested = {field.key: field.description or field.title for field in question.fields}
    exchanges = (
        format_block("question", requested.get(key) or question.title)
        + "\n"
        + format_block("answer", value if isinstance(value, str) else json.encode(value).decode())
        for key, value in answer.items()
    )
    return join_paragraphs(
        f"The person has answered a question that {who} asked before the runtime dropped it. {DATA_NOTICE}",
        format_block("subagent", asker) if asker else "",
        *exchanges,
        "Pass the answer on if that work is still needed." if asker else "Go on with this answer.",
    )
