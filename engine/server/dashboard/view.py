"""The view model of the mission page, derived from the mission's map and activity."""

from dataclasses import dataclass
from functools import cached_property

from missiond_protocol.activity import Activity, SessionActivity
from missiond_protocol.api.people import AttentionList
from missiond_protocol.api.worktrees import Worktree
from missiond_protocol.conversation import Transcript
from missiond_protocol.errors import MissionError
from missiond_protocol.mission import MissionMap
from missiond_protocol.plan import Task
from missiond_protocol.plan_file import export_plan, format_tasks

from ...display.activity_tree import SessionTree
from ...display.display_text import Phrase, describe_task
from ...rules.lifecycle import awaits_report
from . import graph


@dataclass
class MissionPage:
    mission: MissionMap
    activity: Activity
    attention: AttentionList | MissionError | None = None
    transcript: Transcript | MissionError | None = None
    worktree: Worktree | MissionError | None = None

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {task.key: task for task in self.mission.tasks}

    @cached_property
    def task_statuses(self) -> dict[str, Phrase]:
        return {key: describe_task(task, self.activity.tasks.get(key)) for key, task in self.tasks.items()}

    @cached_property
    def sessions(self) -> dict[str, SessionActivity]:
        return {session.session_id: session for session in self.activity.sessions}

    @cached_property
    def actor_states(self) -> dict[str, str]:
        return {actor.session_id: actor.state for actor in self.activity.actors}

    @property
    def graph(self) -> graph.Graph:
        return graph.layout_tasks(self.mission.tasks)

    @property
    def running(self) -> bool:
        return self.mission.status == "active" and self.mission.run_state == "running"

    @property
    def pending(self) -> bool:
        return bool(self.mission.control and self.mission.control.pending)

    @property
    def accepts_work(self) -> bool:
        return self.running and not self.pending and not self.mission.damaged

    @property
    def can_stop(self) -> bool:
        """Whether to offer Stop. This stays true after the end, while something may still run."""
        control = self.mission.control
        is_unconfirmed = control is not None and not control.complete
        is_running = bool(self.activity.leftovers) or any(s.active for s in self.activity.sessions)
        return self.mission.status == "active" or is_unconfirmed or is_running

    def can_recover(self, session_id: str | None) -> bool:
        """Offer it only beside a stall notice, which gives the reason."""
        is_stalled = any(stall.session_id == session_id for stall in self.activity.stalls)
        return (
            self.accepts_work
            and is_stalled
            and self.actor_states.get(session_id or "") == "idle-without-report"
        )

    def can_recover_report(self, task: Task) -> bool:
        return awaits_report(task) and self.can_recover(task.actor_session_id)

    def get_title(self, session_id: str) -> str:
        if session_id == self.mission.coordinator_session_id:
            return "Coordinator"
        if session := self.sessions.get(session_id):
            return session.title or session_id
        titles = {task.actor_session_id: task.title for task in self.mission.tasks}
        titles |= {actor.session_id: actor.title for actor in self.mission.actors}
        return titles.get(session_id, session_id)

    def format_tasks(self) -> str:
        return format_tasks(export_plan(self.mission).tasks)

    def get_dependants(self, task: Task) -> list[str]:
        return [other.key for other in self.mission.tasks if task.key in other.blocked_by]

    def get_session_ids(self, task: Task) -> list[str]:
        """Return the ids of the sessions known to belong to `task`, never the coordinator's."""
        observed = self.activity.tasks.get(task.key)
        known = [
            task.actor_session_id,
            *(each.session_id for each in (observed.sessions if observed else ())),
        ]
        return [each for each in dict.fromkeys(known) if each and each != self.mission.coordinator_session_id]

    def list_sessions(self, *, active_only: bool) -> list[tuple[int, SessionActivity]]:
        """Return (depth, session) in tree order. `active_only` keeps active ones and their ancestors."""
        tree = SessionTree(self.activity)
        return list(tree.walk(tree.roots, tree.get_busy_ids() if active_only else tree.sessions))
