"""Sentences about checks and landings, shared by the engine's errors, the command line and the dashboard."""

import re

from missiond_protocol.api.worktrees import Worktree
from missiond_protocol.checks import CheckRun, Landing, RunningCheck
from missiond_protocol.mission import MissionMap

from .display_text import Phrase, Tone, format_count

_TONES: dict[str, Tone] = {"passed": "good", "cannot-start": "attention", "interrupted": "quiet"}
_STAGE_SUFFIXES = {"baseline": " on the starting tree", "landing": " before landing"}
_OUTPUT_HEADING = "\nEnd of its output:\n"


def describe_subject(run: RunningCheck) -> str:
    subject = {
        "check": f"Check `{run.command}`",
        "setup": f"Set-up `{run.command}`",
        "hook": f"The {run.command} hook",
        "protect": f"Protection of `{run.command}`",
    }[run.kind]
    return subject + (f" for {run.task_key}" if run.task_key else "")


def describe_run(run: CheckRun) -> Phrase:
    outcome = {
        "passed": "passed",
        "failed": "failed" if run.kind == "protect" else f"failed with exit status {run.exit_status}",
        "timed-out": "was killed at its limit",
        "cannot-start": f"could not start (exit status {run.exit_status})",
        "interrupted": "was interrupted",
    }[run.status]
    text = f"{describe_subject(run)} {outcome}{_STAGE_SUFFIXES.get(run.stage, '')}"
    return Phrase(text, _TONES.get(run.status, "bad"))


def describe_verification(mission: MissionMap) -> Phrase:
    """Say whether the mission's result rests on missiond's own check runs, or on a model's claim."""
    claim = "The result is a model's claim. " if mission.status == "completed" else ""
    match mission.verification:
        case "verified":
            tree = mission.result.tree[:10] if mission.result else ""
            return Phrase(
                f"Verified by missiond: {format_count(len(mission.checks), 'check')} passed on tree {tree}.",
                "good",
            )
        case "failed":
            return Phrase(
                f"Not verified: missiond rejected {format_count(len(mission.rejections), 'report')}.", "bad"
            )
        case "no-checks":
            return Phrase(f"{claim}No check was set.", "quiet")
        case _ if mission.status == "active" and mission.rejections:
            rejected = format_count(len(mission.rejections), "report")
            return Phrase(f"Not verified yet: missiond sent {rejected} back to the agents.", "quiet")
        case _ if mission.status == "active":
            return Phrase("Not verified yet. missiond runs the checks when the work is reported.", "quiet")
        case _:
            return Phrase(f"{claim}missiond has not run the checks on the final files.", "attention")


def describe_landing(landing: Landing) -> Phrase:
    if landing.status == "failed":
        return Phrase(f"Not landed. {landing.error}", "bad")
    if landing.status == "pull-request":
        return Phrase(f"Pull request into {landing.target}: {landing.url}", "good")
    remark = f" The worktree was kept. {landing.error}" if landing.error else ""
    return Phrase(f"Landed on {landing.target} as {(landing.commit or '')[:10]}.{remark}", "good")


def append_output(message: str, output: str) -> str:
    """Add a command's `output` to an error `message`, such that `remove_output` can separate them."""
    return f"{message}{_OUTPUT_HEADING}{output.rstrip()}" if output.strip() else message


def remove_output(message: str) -> str:
    return message.partition(_OUTPUT_HEADING)[0]


def strip_styles(output: str) -> str:
    """Remove the colour sequences of programs that print them without a terminal."""
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", output)


def describe_remaining_work(worktree: Worktree) -> str:
    """Say where the work of a deleted mission is."""
    if not worktree.exists:
        return f"Its worktree had been removed. Its branch {worktree.branch} is kept."
    work = (
        ", with uncommitted work"
        if worktree.uncommitted
        else ", with unmerged work"
        if worktree.unmerged
        else ""
    )
    return (
        f"Its branch {worktree.branch} and its worktree {worktree.directory} are kept{work}. "
        "`missiond worktree ls` lists it, and `missiond worktree rm` removes it."
    )
