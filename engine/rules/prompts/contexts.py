"""The role context that every turn of an actor sees."""

from ..state import MissionState
from . import workers
from .checks import describe_checks, describe_parent
from .common import DATA_NOTICE, SUMMARY_STYLE, format_objective, join_paragraphs

_PLANNING = """\
## The plan
- The mission's map is the record, and outlasts your memory. Read it with mission_inspect before you act on \
a start, a resume or a compaction. Only you may change the plan.
- Declare each task with mission_delegate. Its brief must stand alone: a worker sees nothing of this \
conversation. Start only ready tasks, which are those in `frontier`. One that you have launched stays there until \
you report it, and mission_inspect lists its subagent under `launched`.
- Put every requested workstream in the plan early, with useful groundwork for any that is stuck. Start all \
unrelated ready tasks before you wait on one, and never let one stuck stream idle the rest. Go serial only \
for a reason you can state: needed evidence, a permission, a resource limit or clashing writes. Never add a \
dependency just to reuse a session.
- A task's contract and its report are final. When the scope changes, or a task is wrong or was reported \
as blocked or failed, use mission_revise to retire it and add a successor under a new key. (The status \
`blocked` only means that a dependency is not completed yet.)
- Ask the person with the `question` tool: they may not be reading this conversation.
- Leave changes uncommitted, for the person to review, unless the objective asks otherwise."""

_INDEPENDENT_TASKS = """\
Give mission_delegate `executionMode: {"kind": "independent", "reason": …, "explanation": …}`, and missiond \
sends the task to a session of its own. If the answer is `blocked`, nothing was sent: repeat the call once \
the task is ready. That session files its own report, which wakes you, so end your turn and do not poll."""

_HOW_TASKS_RUN = {
    "native": f"""\
## How tasks run
1. mission_delegate only records a task. It returns `assignmentPrompt` and `launch`.
2. Once the task is ready, call `subagent` with the arguments in `launch` (a model there is the person's own \
choice) and with `assignmentPrompt` as the prompt, whole and unchanged: its first line ties the subagent to \
the task. After it, add what the worker needs from earlier results. To run tasks side by side, make their \
calls in one message. For a task with `reuseFromTaskKey`, also pass the `sessionID` of \
that task's subagent, once it has come back. One with `parentTaskKey` is launched by that task's subagent, \
which OpenCode's depth limit or permissions may forbid: use it only if you know that subagents can nest here.
3. When the subagent has answered, file its result with mission_report and the `taskKey`. Until then the \
task stays open. A call that returns `running` is no answer: end your turn, and the result will wake you.
If the runtime refuses a `subagent` call, say so and do not work around it.
Only a task that needs another location, a longer life or an existing root should be independent. \
{_INDEPENDENT_TASKS}""",
    "independent": f"""\
## How tasks run
Every task in this mission is independent, those added by a revision too, and `playbook` will do as the \
reason. {_INDEPENDENT_TASKS}""",
}

_REPORTING = f"""\
## Keeping the person informed
- Publish a mission_briefing with `requestID: "auto"` after the first plan, after each task settles, when \
you start to wait for a person, and just before you finish (in a message before the final report's). One \
will do when two of these coincide.
- End the mission with mission_report, `final: true` and the outcome `completed` or `failed`. Nothing else \
ends it. `completed` needs every task completed or retired.
- {SUMMARY_STYLE} The final summary may have six: what was delivered, what is left and what \
needs deciding."""

_ONE_TIME_TOOLS = """\
Retiring a task does not stop its worker: mission_interrupt does. For separate work that the person may want \
later, mission_prepare sets up another mission, which only they can start."""


_SCHEDULED_RUN = """\
This is one run of a schedule, and nobody may be watching. A question waits until a person answers it, and \
holds back the later runs, so ask only what you cannot go on without."""

_OWN_WORKTREE = (
    "You work in a Git worktree that was made for this mission. missiond commits the work on its branch when "
    "the mission completes, and the person lands it."
)


def format_role_context(mission: MissionState, session_id: str) -> str | None:
    if not mission.active or session_id not in mission.actors:
        return None
    if mission.run_state != "running":
        return (
            f"Mission {mission.id} is {mission.run_state}. Do no work on it, and make no other mission in "
            "its place. Wait until a person presses Play."
        )
    if session_id == mission.coordinator_id:
        return _format_coordinator_context(mission)
    return workers.WORKER_CONTEXT if mission.is_auto else _format_specialist_context(mission, session_id)


def _format_coordinator_context(mission: MissionState) -> str:
    """Format the context without task names, because each change would invalidate the provider's prompt cache."""
    playbook = mission.playbook
    roles = "".join(f"\n- {role.key}: {role.job}" for role in playbook.roles)
    return join_paragraphs(
        f"You are the coordinator of mission {mission.id}. {DATA_NOTICE}",
        format_objective(mission),
        f"## Playbook: {playbook.name}\n{playbook.method}",
        f"Roles:{roles}" if roles else "",
        workers.COORDINATOR_METHOD if mission.is_auto else _PLANNING,
        workers.describe_checkouts(mission)
        if mission.is_auto
        else _HOW_TASKS_RUN[mission.spec.task_mode or "native"],
        _SCHEDULED_RUN if mission.origin.passage else "" if mission.is_auto else _ONE_TIME_TOOLS,
        _OWN_WORKTREE if mission.spec.worktree else "",
        describe_parent(mission),
        describe_checks(mission),
        "" if mission.is_auto else _REPORTING,
    )


def _format_specialist_context(mission: MissionState, session_id: str) -> str:
    roles = mission.actors[session_id].roles
    tasks = mission.list_actor_tasks(session_id)
    unreported = [task.key for task in tasks if task.report is None and task.status != "withdrawn"]
    withdrawn = [task.key for task in tasks if task.status == "withdrawn" and task.outstanding_execution]
    blind = any(map(mission.playbook.is_blind, roles))
    return join_paragraphs(
        f"You are a specialist in mission {mission.id}, in the role of {', '.join(roles)}. Only its "
        "coordinator changes the plan.",
        "" if blind else f"{DATA_NOTICE}\n{format_objective(mission)}",
        f"These tasks await your mission_report: {', '.join(unreported)}. mission_inspect with a taskKey "
        "gives the brief again."
        if unreported
        else "No open task awaits your report. Start no mission work until you are assigned some.",
        f"These tasks were withdrawn: {', '.join(withdrawn)}. Take on nothing new for them, and file one "
        "closing mission_report for each, on what was done and what state it is in."
        if withdrawn
        else "",
    )


def format_git_note(platform: str) -> str:
    return (
        f"The service that hosts this session runs on {platform} and cannot run Git, so its Git and worktree "
        "features are unavailable. Your own shell may differ. Help to install Git only if you are asked to."
    )
