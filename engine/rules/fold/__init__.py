"""The state change for each event. The same code runs live and when a journal is loaded."""

from missiond_protocol import events as ev

from ..state import MissionState
from .common import InvalidEventError, add_actor, list_targets, make_task, require_state
from .missions import MISSION_FOLDS
from .tasks import TASK_FOLDS

__all__ = ["InvalidEventError", "add_actor", "fold_event", "list_targets", "make_task"]

_FOLDS = {**MISSION_FOLDS, **TASK_FOLDS}


def fold_event(mission: MissionState, event: ev.Event) -> None:
    require_state(event.id not in mission.fingerprints)
    require_state(isinstance(event, ev.MissionCreated) == (mission.revision == 0))
    _FOLDS[type(event)](mission, event)
    mission.revision += 1
    mission.updated_at = event.at
    mission.last_event = event
    mission.fingerprints[event.id] = event.fingerprint
