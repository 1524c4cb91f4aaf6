"""The commands that create, edit and delete a mission."""

from missiond_protocol import ids
from missiond_protocol.api.missions import DeleteMission, EditMission
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.events import Event, MissionCreated, MissionDeleted, MissionUpdated, SessionCleaned
from missiond_protocol.mission import RetainReason
from missiond_protocol.spec import Budget

from .controls import make_pending_error
from .lifecycle import is_replay, require_active, require_exists, require_journal_capacity, require_revision
from .plans import build_initial_plan
from .state import MissionCommand, MissionState


def is_created(mission: MissionState, fingerprint: str) -> bool:
    """Return whether the creation request with `fingerprint` is already stored."""
    if not mission.revision:
        return False
    require_exists(mission)
    return is_replay(mission, mission.origin.id, fingerprint)


class CreateCommand(MissionCommand):
    event: MissionCreated

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        return (
            []
            if is_created(mission, self.event.fingerprint)
            else [self.event, *build_initial_plan(mission, self.event)]
        )


class EditCommand(MissionCommand):
    request: EditMission

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        changes: list[object] = [self.request.objective, self.request.notes, self.request.budget]
        if self.request.checks is not None:  # Appended only then, so that stored fingerprints still match.
            changes.append(self.request.checks)
        event_id = ids.derive_event_id(mission.id, "mission.updated", self.request.request_id)
        fingerprint = ids.compute_fingerprint(changes)
        require_exists(mission)
        if is_replay(mission, event_id, fingerprint):
            return []
        require_active(mission)
        if all(change is None for change in changes):
            raise InvalidInput("invalid-input", "Give at least one of objective, notes, budget and checks.")
        require_revision(mission, self.request.expected_revision)
        require_journal_capacity(mission, 1)
        event = MissionUpdated(
            id=event_id,
            at=now,
            fingerprint=fingerprint,
            objective=self.request.objective and self.request.objective.strip(),
            notes=self.request.notes,
            checks=self.request.checks,
            budget=self.request.budget and self.request.budget.with_defaults(mission.spec.budget or Budget()),
        )
        return [event]


def is_deleted(mission: MissionState, request: DeleteMission) -> bool:
    """Return whether `request` is already stored."""
    deletion = mission.deletion
    if deletion is None or deletion.request_id != request.request_id:
        require_exists(mission)
        return False
    if request.delete_managed_sessions != (deletion.sessions_to_remove is not None):
        message = "This deletion was made with another deleteManagedSessions. Repeat it as it was."
        raise InvalidInput("invalid-delete-option", message)
    if request.expected_revision != deletion.expected_revision:
        raise Conflict("request-conflict", "This deletion was made with another expectedRevision.")
    return True


class DeleteCommand(MissionCommand):
    """Delete a mission that has been stopped."""

    request: DeleteMission

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if is_deleted(mission, self.request):
            return []
        if mission.pending:
            raise make_pending_error(mission, "The mission is not deleted until it has.")
        managed = [
            actor.session_id for actor in (mission.actors | mission.released_actors).values() if actor.managed
        ]
        event = MissionDeleted(
            id=ids.derive_event_id(mission.id, "mission.deleted"),
            at=now,
            request_id=self.request.request_id,
            expected_revision=self.request.expected_revision,
            sessions_to_remove=managed if self.request.delete_managed_sessions else None,
        )
        return [event]


class RecordCleanup(MissionCommand):
    session_id: str
    retained: RetainReason | None

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        if self.session_id in mission.cleaned:
            return []
        event_id = ids.derive_event_id(mission.id, "mission.session-cleaned", self.session_id)
        return [SessionCleaned(id=event_id, at=now, session_id=self.session_id, retained=self.retained)]
