"""The messages of the commits and pull requests that missiond creates for a mission."""

from missiond_protocol.mission import derive_label
from missiond_protocol.plan import Task
from missiond_protocol.spec import MissionSpec

_MAX_SUBJECT_LENGTH = 100


def format_subject(spec: MissionSpec) -> str:
    return spec.title or derive_label(spec.objective, _MAX_SUBJECT_LENGTH)


def format_commit_message(spec: MissionSpec, summary: str) -> str:
    return f"{format_subject(spec)}\n\n{summary}"


def format_task_commit_message(task: Task, summary: str) -> str:
    """The subject is the first sentence of the brief if `task.title` is only its default, the key."""
    subject = derive_label(task.brief, _MAX_SUBJECT_LENGTH) if task.title == task.key else task.title
    return f"{subject}\n\n{summary}"
