"""The command that publishes a briefing."""

from missiond_protocol import ids
from missiond_protocol.briefing import Briefing, BriefingContent
from missiond_protocol.errors import Conflict, InvalidInput
from missiond_protocol.events import Event, MissionBriefed
from missiond_protocol.parsing import make_input_error
from missiond_protocol.tools import Brief

from .lifecycle import is_replay, require_accepts_work, require_journal_capacity, require_revision
from .state import MissionCommand, MissionState

AUTO = "auto"


def is_automatic(request_id: str) -> bool:
    return request_id.startswith(f"{AUTO}:")


class PublishBriefing(MissionCommand):
    brief: Brief

    def decide(self, mission: MissionState, now: int) -> list[Event]:
        fingerprint = ids.compute_fingerprint(
            [
                self.brief.summary,
                self.brief.achieved,
                self.brief.ongoing,
                self.brief.obstacles,
                self.brief.next,
            ]
        )
        request_id, based_on = self.brief.request_id, self.brief.based_on_revision
        if request_id == AUTO:
            newest = mission.last_event
            if isinstance(newest, MissionBriefed) and is_automatic(newest.briefing.request_id):
                if newest.fingerprint == fingerprint:
                    return []
                message = (
                    "The map has not changed since your last briefing. Publish the next one after it has."
                )
                raise Conflict("request-conflict", message)
            based_on = mission.revision if based_on is None else based_on
            request_id = f"{AUTO}:{based_on}"
        elif based_on is None:
            raise make_input_error(
                f"basedOnRevision is needed unless requestID is auto. The revision is {mission.revision}."
            )

        event_id = ids.derive_event_id(mission.id, "mission.briefed", request_id)
        if is_replay(mission, event_id, fingerprint):
            return []
        check_briefing(mission, self.brief, based_on)
        require_journal_capacity(mission, 1)
        briefing = Briefing(
            id=event_id,
            request_id=request_id,
            based_on_revision=based_on,
            based_on_updated_at=mission.updated_at,
            summary=self.brief.summary,
            achieved=self.brief.achieved,
            ongoing=self.brief.ongoing,
            obstacles=self.brief.obstacles,
            next=self.brief.next,
            created_at=now,
        )
        author = mission.coordinator_id
        return [
            MissionBriefed(id=event_id, at=now, fingerprint=fingerprint, author=author, briefing=briefing)
        ]


def check_briefing(mission: MissionState, content: BriefingContent, based_on: int) -> None:
    require_accepts_work(mission)
    require_revision(mission, based_on)
    live = [task.key for task in mission.live_tasks()]
    for item in (*content.achieved, *content.ongoing, *content.obstacles, *content.next):
        if len(set(item.task_keys)) < len(item.task_keys) or not set(item.task_keys) <= set(live):
            raise InvalidInput(
                "invalid-report-contract",
                f"taskKeys must name distinct live tasks, and {', '.join(item.task_keys)} does not. "
                f"The live tasks are: {', '.join(live) or 'none'}.",
            )
