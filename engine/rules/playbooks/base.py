"""The playbook interface. Subclass `Playbook`, and pass an instance to `open_kernel(playbooks=…)`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from missiond_protocol.artifacts import Discovery
from missiond_protocol.base import Record
from missiond_protocol.errors import InvalidInput
from missiond_protocol.parsing import parse
from missiond_protocol.plan import Contract, Native, Task
from missiond_protocol.selection import ModelRef
from missiond_protocol.spec import MissionSpec
from missiond_protocol.tools import FileReport

if TYPE_CHECKING:
    from ..state import MissionState


class Role(Record):
    key: str
    job: str
    """A one-line description, for the coordinator and for users."""
    method: str = ""
    """The worker's instructions. If empty, `job` is used."""
    artifact: str = ""
    """The format of a completed report's artifact, as shown to the model."""


_SPECIALIST = Role(
    key="specialist",
    job="Carry out one task.",
    method="Read what the brief points to before you act. Do what it asks and no more, check the result, "
    "and say plainly what you could not do or verify.",
)


def broken_rule(message: str) -> InvalidInput:
    """Build the error for a plan or final report that violates the playbook. `message` should say what to do."""
    return InvalidInput("invalid-role-policy", message)


class Witness(Protocol):
    """Read access to the runtime's records of one mission, for rules that verify a model's claims.

    One instance serves one verification, and its reads share one deadline.
    """

    async def decisions(self, task: Task, form_id: str | None = None) -> Discovery:
        """Return the answers that a user gave through missiond to a native task's questions, or to one form."""

    async def models(self, task: Task) -> set[ModelRef] | None:
        """Return the models that answered in the task's latest session, or None if that cannot be read."""


def make_artifact_error(role: Role, problem: str) -> InvalidInput:
    message = f"{problem} Report again, with the {role.key} artifact in this shape: {role.artifact}"
    return InvalidInput("invalid-report-contract", message)


def parse_artifact[T](role: Role, artifact: Any, schema: type[T]) -> T:
    """Validate `artifact` against `schema`. The error names the invalid field and shows the expected format."""
    if artifact is None:
        raise make_artifact_error(role, f"A completed {role.key} task needs an artifact.")
    try:
        return parse(artifact, schema)
    except InvalidInput as error:
        raise make_artifact_error(
            role, f"The artifact is not valid: {error.message.removesuffix('.')}."
        ) from None


def dependencies(contract: Contract, plan: Mapping[str, Task]) -> list[Task]:
    """List the live tasks that `contract` depends on, directly or transitively."""
    found: dict[str, Task] = {}
    keys = list(contract.blocked_by)
    while keys:
        task = plan.get(keys.pop())
        if task and task.status != "withdrawn" and task.key not in found:
            found[task.key] = task
            keys += task.blocked_by
    return list(found.values())


def get_reuse_source(contract: Contract) -> str | None:
    mode = contract.execution_mode
    return mode.reuse_from_task_key if isinstance(mode, Native) else None


def require_new_session(contract: Contract, target_session_id: str | None = None) -> None:
    """Reject the reuse of a session, for a role that must not see an earlier conversation."""
    if target_session_id or get_reuse_source(contract):
        provided = "targetSessionID" if target_session_id else "reuseFromTaskKey"
        raise broken_rule(f"A {contract.role} task needs a new session. Leave out {provided}.")


class Playbook:
    """A working method for missions. Each `check_` hook rejects by raising a `MissionError`."""

    id: str
    name: str
    description: str
    method: str
    """The coordinator's steps and rules."""
    roles: Sequence[Role] = ()
    """If empty, a task may have any role."""
    isolates_tasks = True
    """False if, in `auto` mode, its tasks need one checkout and its workers must stay actors until the end."""
    checked_roles: Sequence[str] = ()
    """The roles for whose `completed` reports missiond runs the mission's checks."""
    checks_final_report = True
    """False if the mission's own files are not what it delivers."""

    def describe(self) -> dict[str, Any]:
        """Return the description that `mission_inspect` shows."""
        return {
            "id": self.id,
            "name": self.name,
            "description": self.description,
            "method": self.method,
            "roles": [
                {"key": role.key, "job": role.job} | ({"artifact": role.artifact} if role.artifact else {})
                for role in self.roles
            ],
        }

    def role(self, key: str) -> Role:
        for role in self.roles:
            if role.key == key:
                return role
        return _SPECIALIST

    def instructions(self, mission: MissionState, task: Task) -> str:
        """Return the role-specific part of the assignment for `task`."""
        role = self.role(task.role)
        shape = f"\nA completed task needs this artifact:\n{role.artifact}" if role.artifact else ""
        return (role.method or role.job) + shape

    def get_output_directory(self, mission: MissionState, task: Task) -> str | None:
        """Return the directory that has a task's versions of the project's files, if it edits none in place.

        Its checks then run on a copy of the project with those files, and a failure rejects no report.
        """
        return None

    def is_blind(self, role: str) -> bool:
        """Return whether the objective and notes are withheld from `role`, and its title and brief are masked."""
        return False

    def mask(self, mission: MissionState, text: str) -> str:
        """Return `text` as a blind role may read it."""
        return text

    def redact(self, mission: MissionState, session_id: str | None, result: dict[str, Any]) -> dict[str, Any]:
        """Return a tool's JSON `result` as the actor `session_id` may read it. None stands for a subagent."""
        return result

    def check_spec(self, spec: MissionSpec) -> MissionSpec:
        """Validate `spec` at creation, after defaults are resolved, and return the spec to store."""
        return spec

    def get_profile_slot(self, role: str) -> str:
        """Return the key in `profiles.roles` that selects the agent and model for `role`."""
        return role

    def check_task(self, mission: MissionState, contract: Contract, plan: Mapping[str, Task]) -> None:
        """Validate a task that is declared, added or given new dependencies. An override must call this first.

        `plan` is the plan after the change, but may lack the task itself. `contract.execution` is already
        resolved.
        """
        if self.roles and self.role(contract.role) is _SPECIALIST:
            roles = ", ".join(role.key for role in self.roles)
            raise broken_rule(f"The {self.name} playbook has no role {contract.role}. Use one of: {roles}.")

    def check_dispatch(
        self, mission: MissionState, contract: Contract, target_session_id: str | None
    ) -> None:
        """Validate the delegation of an independent task that has no actor yet, whether or not it is ready."""

    def get_continued_session(self, mission: MissionState, contract: Contract) -> str | None:
        """Return the earlier worker's session in which `auto` mode runs a task. It needs `isolates_tasks = False`."""
        return None

    def check_report(self, mission: MissionState, task: Task, report: FileReport) -> Any:
        """Validate a task report, and return the artifact to store."""
        return report.artifact

    def check_finish(self, mission: MissionState) -> None:
        """Validate a `completed` final report. Every live task is completed at this point."""

    async def attest(self, mission: MissionState, report: FileReport, witness: Witness) -> FileReport:
        """Verify a task or final report against the runtime before it is decided, and return it with its proof."""
        return report

    def launch_notes(self, mission: MissionState, task: Task) -> dict[str, Any]:
        """Return extra fields for the result of declaring or inspecting a native task."""
        return {}

    async def findings(self, mission: MissionState, task: Task, witness: Witness) -> dict[str, Any]:
        """Return extra fields for the result of inspecting a live native task."""
        return {}
