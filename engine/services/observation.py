"""What the session index shows of a mission: its actors' states, and which sessions belong to which task."""

from collections.abc import Iterator, Mapping

from missiond_protocol.activity import ActorState
from missiond_protocol.conversation import Question
from missiond_protocol.plan import Native, Task

from ..actors.mission import MissionActor
from ..rules.lifecycle import awaits_report, can_transition
from ..rules.readiness import has_pending_dispatch, list_running_tasks
from ..runtime.index.session_tree import Family, Member
from ..runtime.values import Shell


class Observation:
    """A snapshot of one instant. Create a new one after any `await`."""

    def __init__(self, mission: MissionActor, families: Mapping[str, Family] | None = None) -> None:
        self.mission = mission
        self.state = mission.state
        self.families = mission.families if families is None else families
        self.members: dict[str, dict[str, Member]] = {}
        """Each actor's family, parents first, without what a preexisting session launched before it joined."""
        self.active_ids: set[str] = set()
        """The members that are in a turn and not suspended."""
        for root_id, family in self.families.items():
            members = {
                member.id: member for member in family.root.iter_subtree(mission.get_join_time(root_id))
            }
            self.members[root_id] = members
            self.active_ids |= (
                members.keys() & mission.get_link(root_id).index.active
            ) - family.suspended_ids

    @property
    def is_synced(self) -> bool:
        return bool(self.families) and all(family.is_synced for family in self.families.values())

    @property
    def unavailable_reason(self) -> str | None:
        """Why the runtime of one of the actors is unavailable."""
        reasons = (self.mission.get_link(root_id).index.unavailable_reason for root_id in self.families)
        return next(filter(None, reasons), None)

    def iter_members(self) -> Iterator[Member]:
        return (member for family in self.members.values() for member in family.values())

    def list_questions(self, root_id: str) -> list[Question]:
        """List the questions that are open in the actor's family, or for its whole location."""
        location = self.state.actors[root_id].location
        return [
            question
            for question in self.mission.get_link(root_id).index.questions.values()
            if question.session_id in self.members[root_id]
            or (question.is_global and question.directory == location)
        ]

    def list_shells(self, root_id: str) -> list[Shell]:
        """List the running shells of the actor's family, and those at its location that have no known owner."""
        index, joined_at = self.mission.get_link(root_id).index, self.mission.get_join_time(root_id)
        location = self.state.actors[root_id].location
        return [
            shell
            for shell in index.shells.values()
            if index.to_local_time(shell.started_at) >= joined_at
            and (
                shell.session_id in self.members[root_id]
                or (not shell.session_id and shell.directory == location)
            )
        ]

    def get_actor_state(self, root_id: str, *, awaits_user: bool = False) -> ActorState:
        """`awaits_user` says that a stored question, which the runtime has dropped, waits for an answer."""
        if root_id not in self.families:
            return "unknown"  # The mission has been archived.
        family, members = self.families[root_id], self.members[root_id]
        has_active_member = not self.active_ids.isdisjoint(members)
        if family.missing:
            return "missing"
        if not family.is_synced or family.root.session.directory != self.state.actors[root_id].location:
            # Observed activity is reliable even when the rest of the family's state is not.
            return (
                "running" if root_id in self.active_ids else "background" if has_active_member else "unknown"
            )
        if kinds := {question.kind for question in self.list_questions(root_id)}:
            return "permission" if "permission" in kinds else "form"
        if root_id in self.active_ids:
            return "running"
        shells = self.list_shells(root_id)
        shell_owner_ids = {shell.session_id for shell in shells if shell.session_id}
        if has_active_member or shell_owner_ids - family.stopped_owner_ids:
            return "background"
        if shell_owner_ids or not family.suspended_ids.isdisjoint(members):
            return "suspended"
        owes_report = self.owes_report(root_id, awaits_user=awaits_user)
        if owes_report and any(member.inbox for member in members.values()):
            return "queued"
        return "unknown" if shells else "idle-without-report" if owes_report else "idle"

    def get_working_ids(self, asking_ids: set[str]) -> set[str]:
        """Return the active sessions that are not in `asking_ids` and do not wait for a foreground child."""
        return {
            member.id
            for member in self.iter_members()
            if member.id in self.active_ids
            and member.id not in asking_ids
            and not any(
                child.id in self.active_ids and child.foreground is not False for child in member.children
            )
        }

    def owes_report(self, root_id: str, *, awaits_user: bool) -> bool:
        state = self.state
        tasks = list_running_tasks(state) if state.is_auto else state.tasks.values()
        assignee_ids = {task.actor_session_id for task in tasks if awaits_report(task)}
        if root_id != state.coordinator_id:
            return root_id in assignee_ids
        is_waiting = awaits_user or any(map(self.list_questions, self.families))
        return state.running and not (
            has_pending_dispatch(state) or state.unnotified_reports or assignee_ids or is_waiting
        )

    def get_conversations(self) -> dict[str, list[Member]]:
        """Return the sessions of each task key. A native task's are identified only by their prompt's header."""
        conversations: dict[str, list[Member]] = {}
        for member in self.members.get(self.state.coordinator_id, {}).values():
            if member.assignment and member.assignment[0] == self.state.id:
                task = self.state.tasks.get(member.assignment[1])
                if task and isinstance(task.execution_mode, Native):
                    conversations.setdefault(task.key, []).append(member)
        for task in self.state.tasks.values():
            if (family := self.families.get(task.actor_session_id or "")) and not family.missing:
                conversations[task.key] = [family.root]
        return conversations

    def get_task_keys(self) -> dict[str, str]:
        """Return, by session id, the task of each member or of its nearest ancestor that has one."""
        keys: dict[str, str] = {}
        conversations = self.get_conversations()
        for key in sorted(conversations, key=lambda key: _get_precedence(self.state.tasks[key])):
            keys.update(dict.fromkeys((member.id for member in conversations[key]), key))
        for member in self.iter_members():
            if member.id not in keys and member.parent and member.parent.id in keys:
                keys[member.id] = keys[member.parent.id]
        return keys


def _get_precedence(task: Task) -> tuple[bool, int]:
    """Rank a specialist's tasks: it is assumed to work on the oldest one that has no report."""
    return can_transition(task, "report"), -task.created_at if can_transition(
        task, "report"
    ) else task.updated_at
