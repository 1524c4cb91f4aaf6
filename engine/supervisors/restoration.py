"""Pausing a project that was restored from a copy, before any of its actors or services runs."""

import logging
from functools import partial

from msgspec import json
from msgspec.structs import replace

from missiond_protocol.api.workspaces import WorkspaceInfo

from ..actors.schedule import SCHEDULES
from ..journal.lineage import RESTORED
from ..journal.mission_tables import OPEN
from ..journal.store import Append, Write
from ..rules import controls, schedules
from ..rules.restore import restore_mission
from ..rules.state import MissionState
from ..services.notifications.notifier import PENDING_DELIVERIES
from .context import KernelContext

_log = logging.getLogger(__name__)


async def pause_restored_project(info: WorkspaceInfo, context: KernelContext) -> None:
    """A copy does not know what was stopped, completed or delivered after it was made.

    One commit pauses the running missions and schedules, drops undelivered webhooks and clears the mark.
    """
    journal, now = context.journal, context.clock()
    if not await journal.get(RESTORED, info.id):
        return
    writes: list[Write] = [RESTORED.remove(info.id)]
    open_ids = [mission_id for mission_id, _ in await journal.scan(OPEN, info.id)]
    for mission_id, rows in (await journal.read_events(info.id, open_ids)).items():
        create_state = partial(MissionState, mission_id, context.settings.limits, context.playbooks)
        state = restore_mission(create_state, rows, project_id=info.id, directory=info.directory)
        if state.active and state.run_state == "running":
            [event] = controls.RequestControl("pause", f"restore:{state.revision}", None, "restore").decide(
                state, now
            )
            writes.append(Append(mission_id, state.revision + 1, json.encode(event)))
    for schedule_id, stored in await journal.scan(SCHEDULES, info.id):
        if stored.has_work and stored.state != "stopped":
            paused = schedules.apply_control(stored, now, "pause", "restore", stored.state)
            writes.append(SCHEDULES.put(schedule_id, replace(paused, revision=stored.revision + 1)))
    writes += [PENDING_DELIVERIES.remove(key) for key, _ in await journal.scan(PENDING_DELIVERIES, info.id)]
    await journal.commit(info.id, writes)
    _log.warning(
        "The journal is a restored copy, so the missions and schedules of %s are paused", info.directory
    )
