"""Loading of a mission from its stored events, up to the first corrupt one."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import DecodeError, json

from missiond_protocol import events as ev
from missiond_protocol import ids
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import Actor
from missiond_protocol.spec import MissionSpec

from .fold import InvalidEventError, add_actor, fold_event
from .state import MissionState

type Rows = Sequence[tuple[int, bytes]]

_decode = json.Decoder(ev.Event).decode
_CORRUPTION_ERRORS = (DecodeError, UnicodeError, InvalidEventError, MissionError)


def restore_mission(
    make_empty_state: Callable[[], MissionState], rows: Rows, *, project_id: str, directory: str
) -> MissionState:
    mission = make_empty_state()
    try:
        for revision, body in rows:
            if revision != mission.revision + 1:
                raise InvalidEventError
            fold_event(mission, _decode(body))
    except _CORRUPTION_ERRORS:
        # The failed event may be partly applied, so fold the valid prefix again.
        valid_count = mission.revision
        mission = restore_mission(
            make_empty_state, rows[:valid_count], project_id=project_id, directory=directory
        )
        if not valid_count:
            fold_event(mission, _make_placeholder_origin(mission.id, project_id, directory))
        mission.damaged = True
        for _, body in rows[valid_count:]:
            with suppress(*_CORRUPTION_ERRORS):
                _salvage_event(mission, _decode(body))
        mission.revision = rows[-1][0]
    return mission


def _salvage_event(mission: MissionState, event: ev.Event) -> None:
    """Apply an event that follows the corruption, if it is needed to halt or delete the mission."""
    if isinstance(event, ev.TaskDispatching):
        add_actor(mission, event.actor)
    elif isinstance(event, ev.ControlRequested | ev.ControlApplied | ev.MissionDeleted | ev.SessionCleaned):
        fold_event(mission, event)


def _make_placeholder_origin(mission_id: str, project_id: str, directory: str) -> ev.MissionCreated:
    coordinator = Actor(
        session_id=ids.derive_coordinator_id(mission_id),
        kind="coordinator",
        title="",
        location=directory,
        joined_at=0,
    )
    spec = MissionSpec(objective="Unreadable mission")
    return ev.MissionCreated(
        id="", at=0, project_id=project_id, spec=spec, coordinator=coordinator, prepared=True
    )
