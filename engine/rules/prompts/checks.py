"""What agents are told about checks, rejected reports and follow-ups."""

from missiond_protocol.plan import Task
from missiond_protocol.spec import MissionSpec

from ..state import MissionState
from .common import DATA_NOTICE, format_block, join_paragraphs


def describe_checks(mission: MissionState) -> str:
    spec, parts = mission.spec, []
    if spec.checks and mission.playbook.checks_final_report:
        parts.append(
            "When the mission is reported as `completed`, missiond runs these commands itself, and accepts the "
            f"report only if each exits 0. There are {spec.max_attempts} attempts.\n"
            + "\n".join(format_block("check", command) for command in spec.checks)
        )
    return _format_checks_section(spec, parts)


def describe_worker_checks(mission: MissionState, task: Task) -> str:
    """Describe the mission's checks to a worker. A dispatched `task` has its own list, so it gets only the globs."""
    spec, parts = mission.spec, []
    if spec.checks and not task.progress and not mission.playbook.is_blind(task.role):
        parts.append(
            "The finished mission must pass these commands. If you change files, run them before you answer.\n"
            + "\n".join(format_block("check", command) for command in spec.checks)
        )
    return _format_checks_section(spec, parts)


def _format_checks_section(spec: MissionSpec, parts: list[str]) -> str:
    if spec.protected_paths:
        globs = format_block("protected", "\n".join(spec.protected_paths))
        parts = [
            *parts,
            f"No file that matches one of these globs may be changed, added or removed.\n{globs}",
        ]
    return join_paragraphs("## Checks", *parts) if parts else ""


def describe_parent(mission: MissionState) -> str:
    if not (parent := mission.origin.parent):
        return ""
    landing = parent.landing
    return join_paragraphs(
        f"## Follow-up\nThis mission continues {parent.mission_id}, whose work is in your directory. Do only "
        "what the new objective asks.",
        format_block("earlier-objective", parent.objective),
        format_block("earlier-summary", parent.summary) if parent.summary else "",
        "That work could not be merged into the target branch below. To resolve this, run `git merge` with that "
        f"branch, fix what conflicts or fails, and commit the merge.\n{format_block('target', landing.target)}\n"
        f"{format_block('landing-error', landing.error or '')}"
        if landing and landing.error_code in ("merge-conflict", "check-failed")
        else "",
    )


def describe_rejection(reason: str, output: str, remaining_attempts: int) -> str:
    return join_paragraphs(
        f"The report was not accepted. {DATA_NOTICE}",
        format_block("cause", reason),
        format_block("end-of-output", output) if output else "",
        "Fix the cause, or have it fixed, and then report again. A check is not repeated while the files are "
        f"unchanged. If it cannot be fixed, report `failed`. Attempts left: {remaining_attempts}.",
    )
