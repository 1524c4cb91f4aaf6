"""`mission_interrupt`: halt what still runs for a retired task, as Stop would, and nothing else."""

import trio
from msgspec import to_builtins

from missiond_protocol.errors import Conflict, Unavailable
from missiond_protocol.plan import Task
from missiond_protocol.tools import Interrupt

from ...actors.mission import MissionActor
from ...common.concurrency import for_each
from ...rules import delegation
from ...rules.lifecycle import is_task_open
from ...runtime.halt.procedure import HaltResult, run_halt
from ...runtime.halt.scope import HaltScope
from ...runtime.index.discovery import LISTING_LIMIT
from ...runtime.index.session_tree import Family, Member, ignore_event
from ...runtime.interface import RuntimeCallError
from ...services.control.halting import make_scope
from ...services.observation import Observation
from ...supervisors.project import Project
from .caller import Caller
from .results import Result

_MAX_LISTED_SESSIONS = 200


async def interrupt_task(caller: Caller, call: Interrupt) -> Result:
    mission = await caller.get_coordinated_mission(call.mission_id, allow_schedule_run=False)
    delegation.check_interruptible(mission.state, call.task_key)
    task = mission.state.tasks[call.task_key]
    actor = mission.state.get_actor(task.actor_session_id or mission.state.coordinator_id)
    # The family is followed here, because an archived mission no longer follows it.
    with mission.get_link(actor.session_id).index.follow_temporarily(
        actor.session_id, actor.location, ignore_event, read=False
    ) as family:
        return await _halt_conversations(caller.project, mission, task, family)


async def _halt_conversations(project: Project, mission: MissionActor, task: Task, family: Family) -> Result:
    try:
        complete = bool(task.actor_session_id) or await _read_conversations(mission, family)
    except RuntimeCallError as error:
        raise _make_unavailable_error(str(error)) from None
    conversations = Observation(mission, {family.root.id: family}).get_conversations()
    found = [family.root] if task.actor_session_id else conversations.get(task.key, [])
    delegation.check_interruptible(mission.state, task.key)
    _check_no_open_task_inside(mission, task.key, found, conversations)

    sessions: list[Result] = []

    async def halt_conversation(top: Member) -> None:
        try:
            halt_result = await _halt_tree(project, mission, top)
        except RuntimeCallError as error:
            raise _make_unavailable_error(str(error)) from None
        summary = halt_result.descendants
        sessions.append(
            {
                "sessionID": top.id,
                "interrupted": halt_result.interrupted,
                "settled": summary.complete,
                "descendants": to_builtins(summary),
            }
        )

    tops = [
        top
        for top in found
        if mission.owns_session(family.root.id)
        and not any(a in found for a in top.iter_self_and_ancestors() if a is not top)
    ]
    await for_each(tops, halt_conversation)
    complete = complete and all(session["settled"] for session in sessions)
    if complete:
        await mission.ask(delegation.EndExecution(task.key))
    result = {
        "sessions": sessions[:_MAX_LISTED_SESSIONS],
        "complete": complete,
        "revision": mission.state.revision,
    }
    note = (
        "No conversation of this task was found. Work that was launched with another prompt cannot be seen."
    )
    return result if sessions else result | {"note": note}


async def _read_conversations(mission: MissionActor, family: Family) -> bool:
    """Read the active sessions directly, since the index may lag. Return False if the family is too large."""
    link = mission.get_link(family.root.id)
    discovery, active = link.discovery, await link.read_active_sessions()
    is_complete = family.is_synced or await discovery.list_family(family.root, LISTING_LIMIT)
    for session_id in active.intersection(family.members):
        family.members[session_id].has_history = False
    await discovery.load_history(list(family.members.values()))
    return is_complete


def _check_no_open_task_inside(
    mission: MissionActor, key: str, tops: list[Member], conversations: dict[str, list[Member]]
) -> None:
    inside = {member for top in tops for member in top.iter_subtree()}
    for other in filter(is_task_open, mission.state.tasks.values()):
        if not inside.isdisjoint(conversations.get(other.key, ())):
            message = f"The open task {other.key} was launched from a conversation of {key}."
            raise Conflict("task-reused", f"{message} Retire it too, or let it finish.")


async def _halt_tree(project: Project, mission: MissionActor, top: Member) -> HaltResult:
    link = mission.get_link(top.family.root.id)
    if top.parent is None:
        return await project.roots.get(top.id).halt(mission, make_scope(mission, "stop", top.id))
    budgets = project.context.settings.halt
    scope = HaltScope(mission_id=mission.id, cancels_inputs=True, ends_shells=True)
    return await run_halt(
        link.runtime, link.index, top, scope, budgets, trio.current_time() + budgets.bridge_s
    )


def _make_unavailable_error(cause: str) -> Unavailable:
    return Unavailable("interrupt-unavailable", f"{cause} The task's work may still run. Call this again.")
