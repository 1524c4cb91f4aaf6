"""The coordinator's turn that files the final report. It is not interrupted, and is supervised until it ends."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from ...actors.mission import MissionActor
from ...actors.root import RootActor
from ...common.errors import EXPECTED_ERRORS
from ...runtime.index.session_index import RESULT_GRACE_S
from ..notifications.notifier import Notifier
from .halting import make_scope
from .hold import HOLD_RETRY_INTERVAL_S


def get_active_ids(mission: MissionActor) -> set[str]:
    """Return the active sessions of the last turn. The set is empty once a user writes to the coordinator."""
    state = mission.state
    if state.final is None or state.run_state == "stopped" or mission.is_finalized:
        return set()
    family = mission.families.get(state.coordinator_id)
    if family is None or not family.is_synced or not mission.owns_session(family.root.id):
        return set()
    finished_at = _get_finish_time(mission)
    if family.root.get_first_user_input_time(finished_at):
        return set()
    return {member.id for member in family.root.iter_subtree(finished_at)} & mission.get_link(
        family.root.id
    ).index.active


async def wait_for_end(mission: MissionActor) -> None:
    """Wait until the last turn has ended or can no longer be observed."""
    family = mission.families[mission.state.coordinator_id]
    await family.changed.wait_until(lambda: not get_active_ids(mission))
    if any(member.parent for member in family.root.iter_subtree(_get_finish_time(mission))):
        # A subagent's result may be about to wake the coordinator.
        await trio.sleep(RESULT_GRACE_S)


async def interrupt(mission: MissionActor, root: RootActor, notifier: Notifier, cause: str) -> None:
    """Interrupt the last turn. Unlike a Stop, this leaves its background shells running."""
    is_announced = False
    while get_active_ids(mission):
        scope = make_scope(mission, "finish", root.session_id)
        scope = replace(scope, excludes_root=False, joined_at=_get_finish_time(mission))
        with suppress(*EXPECTED_ERRORS):
            result = await root.halt(mission, scope, urgent=False)
            if not is_announced and (result.interrupted or result.descendants.interrupted):
                text = f"had ended, but its coordinator worked on and {cause}. It was interrupted."
                notifier.announce(mission, "stalled", "last turn", text)
                is_announced = True
            if result.descendants.complete and not get_active_ids(mission):
                return
        await trio.sleep(HOLD_RETRY_INTERVAL_S)


def _get_finish_time(mission: MissionActor) -> float:
    return max(mission.halted_at or 0, mission.families[mission.state.coordinator_id].halted_at)
