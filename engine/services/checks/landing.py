"""Lands a worktree's work on a branch. Every step can be repeated, so landing again completes one that crashed."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary, WeakValueDictionary

import trio
from msgspec.structs import replace

from missiond_protocol.api.review import LandMission
from missiond_protocol.checks import REMOVAL_PENDING, Landing
from missiond_protocol.errors import Conflict, InvalidInput, MissionError, NotFound

from ...actors.mission import MissionActor
from ...common.supervision import ChildSpec, Supervisor
from ...display.checks import describe_landing, describe_run
from ...rules.checks import RecordLanding, find_reusable_run
from ...rules.commit_messages import format_commit_message, format_subject
from ...vcs import commits, merges
from ...vcs.pull_requests import open_pull_request
from ...vcs.trees import Snapshot
from ..base import Service
from ..control import last_turn
from ..notifications.notifier import Notifier
from ..worktrees.remover import WorktreeRemover
from .runner import CheckRunner, Job
from .sites import Site, Sites
from .verifier import Verifier

_LANDING = ChildSpec("landing", restart="temporary")
_MAX_MERGE_ATTEMPTS = 5
"""How often the merge and its checks are repeated because the target moved meanwhile."""
_LAST_TURN_TIMEOUT_S = 30


@dataclass
class Lander(Service):
    sites: Sites
    runner: CheckRunner
    verifier: Verifier
    remover: WorktreeRemover
    notifier: Notifier
    supervisor: Supervisor

    def __post_init__(self) -> None:
        self._target_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        """Concurrent landings on one branch would invalidate each other's checks."""
        self._options: WeakKeyDictionary[MissionActor, tuple[str, bool, bool]] = WeakKeyDictionary()

    async def land(self, mission: MissionActor, request: LandMission) -> Landing:
        """Land the branch of `mission`, with its follow-ups. The landing outlives the caller."""
        if not mission.state.origin.branch:
            message = f"This mission has no worktree: its changes are already in {mission.state.directory}."
            raise Conflict("landing-unavailable", message)
        if request.pr and request.squash:
            raise InvalidInput(
                "invalid-input", "Give pr or squash, not both. Squash when the pull request is merged."
            )
        mission = await self.sites.worktrees.get_latest_mission(mission)
        if mission.state.active:
            raise Conflict(
                "mission-active", f"The mission {mission.id} is still active. Wait for it, or stop it."
            )
        target = request.into or (await self.sites.worktrees.get_checkout(mission.id)).target
        options = target, request.squash, request.pr
        if self.supervisor.find(_LANDING, mission.id) and self._options.get(mission) != options:
            message = (
                f"The mission {mission.id} is already landing with other options. Wait for that, or stop it."
            )
            raise Conflict("mission-active", message)
        self._options[mission] = options
        return await self.supervisor.start(
            _LANDING, partial(self._land, mission, request), mission.id
        ).result()

    def is_landing(self, mission: MissionActor) -> bool:
        return (
            bool(self.supervisor.find(_LANDING, mission.id))
            or mission.get_snapshot(outline=True).awaits_landing
        )

    async def finalize(self, mission: MissionActor) -> None:
        state = mission.state
        if state.spec.land and state.exists and mission.get_snapshot(outline=True).awaits_landing:
            request = LandMission(workspace_id=mission.project_id, mission_id=mission.id)
            try:
                if state.run_state == "stopped":
                    raise Conflict("check-interrupted", "The mission was stopped before it had landed.")
                await self.land(mission, request)
            except (Conflict, NotFound) as error:
                landing = state.landing or _make_failure("", error)
                if landing.status == "landed":
                    landing = replace(landing, error=error.message, error_code=error.code)
                await mission.ask(RecordLanding(landing))
                self.notifier.announce(
                    mission, "needs-you", "landing", f"needs you. {describe_landing(landing).text}"
                )

    async def _land(self, mission: MissionActor, request: LandMission) -> Landing:
        landing, checkout = mission.state.landing, await self.sites.worktrees.get_checkout(mission.id)
        if not (landing and landing.status == "landed"):
            target = request.into or checkout.target
            try:
                landing = await self._deliver(mission, request, target)
            except Conflict as error:
                await mission.ask(RecordLanding(_make_failure(target, error)))
                raise
            await mission.ask(RecordLanding(landing))
        elif request.pr or request.into not in (None, landing.target):
            raise Conflict("landing-unavailable", f"This mission has already landed on {landing.target}.")
        if landing.status == "landed":
            landing = replace(landing, error=None, error_code=None)
            try:
                await self.remover.remove(mission.id)
            except MissionError as error:
                landing = replace(landing, error=error.message, error_code=error.code)
            await mission.ask(RecordLanding(landing))
        for parent in (await self._list_branch_missions(mission))[:-1]:
            if parent.state.exists and not parent.state.damaged:
                await parent.ask(RecordLanding(landing))
        return landing

    async def _deliver(self, mission: MissionActor, request: LandMission, target: str) -> Landing:
        state = mission.state
        async with self.runner.open_job(mission, state.directory, "landing") as job:
            if last_turn.get_active_ids(mission):
                with trio.move_on_after(_LAST_TURN_TIMEOUT_S):
                    await last_turn.wait_for_end(mission)
            site = await self.sites.get_site(mission, request.environment)
            assert site.checkout
            await self.remover.require_no_mission(site.checkout.directory)
            if not target:
                raise Conflict(
                    "landing-unavailable", "The mission did not start from a branch. Name one with --into."
                )
            if (
                target == site.checkout.branch
                or (await site.git.run("show-ref", "--verify", f"refs/heads/{target}")).returncode
            ):
                raise Conflict(
                    "landing-unavailable", f"There is no other local branch {target}. Name one with --into."
                )
            message = format_commit_message(state.spec, state.final.summary if state.final else "")
            title, summary = await self._describe_branch(mission)
            # A pull request delivers this tree. Otherwise only the merged tree needs to pass.
            commands = (state.spec.checks or []) if request.pr else []
            result = await self.verifier.verify_and_commit(job, site, commands, message)
            if not result.commit:
                raise Conflict("commit-failed", result.commit_error or "")
            if request.pr:
                body = _format_pull_request_body(mission, summary, result.tree)
                url = await open_pull_request(
                    site.git, result.commit, site.checkout.branch, target, title, body
                )
                return Landing(
                    status="pull-request", target=target, base=site.base, commit=result.commit, url=url
                )
            squash_message = f"{title}\n\n{summary}" if request.squash else None
            async with self._target_locks.setdefault(target, trio.Lock()):
                for _ in range(_MAX_MERGE_ATTEMPTS):
                    if landing := await self._merge(job, site, result.commit, target, squash_message):
                        return landing
            raise Conflict("target-busy", f"{target} moved each time that the checks ran. Try again.")

    async def _describe_branch(self, mission: MissionActor) -> tuple[str, str]:
        """Return the title of the first mission on the branch, and the summaries of all, the oldest first."""
        states = [each.state for each in await self._list_branch_missions(mission)]
        summary = "\n\n".join(state.final.summary for state in states if state.final)
        return format_subject(states[0].spec), summary

    async def _list_branch_missions(self, mission: MissionActor) -> list[MissionActor]:
        """List `mission` and its ancestors that share its branch, the oldest first."""
        missions = [mission]
        while (parent := missions[0].state.origin.parent) and parent.worktree_id:
            missions.insert(0, await self.sites.worktrees.missions.get(parent.mission_id))
        return missions

    async def _merge(
        self, job: Job, site: Site, tip: str, target: str, squash_message: str | None
    ) -> Landing | None:
        """Verify the merge of `tip` and advance `target` to it. Return None if `target` has moved meanwhile."""
        assert site.checkout
        git, ref = site.git, f"refs/heads/{target}"
        old_tip, old_tree = (await git.read_text("rev-parse", ref, f"{ref}^{{tree}}")).split()
        tree = await merges.merge_commits(git, old_tip, tip)
        if tree == old_tree:
            return _make_success(target, site.base, tip)
        snapshot = Snapshot(tree, (), [])
        if squash_message:
            if await git.read_text("rev-list", "--count", tip, "--not", old_tip) == "1":
                squash_message = await git.read_text(
                    "show", "--no-patch", "--no-show-signature", "--format=%B", tip
                )
            commit = await self.verifier.create_commit(job, site, snapshot, [old_tip], squash_message)
        elif await commits.is_ancestor(git, old_tip, tip):
            commit = tip
        else:
            message = f"Merge branch '{site.checkout.branch}' into {target}"
            commit = await self.verifier.create_commit(job, site, snapshot, [old_tip, tip], message)
        has_advanced = False
        try:
            await self.verifier.verify_commit(job, site, job.mission.state.spec.checks or [], commit, old_tip)
            async with self.sites.worktrees.repository_lock:
                has_advanced = await merges.advance_branch(git, target, old_tip, commit)
        finally:
            if not has_advanced:  # Otherwise the worktree is about to be removed.
                await self.verifier.restore_branch(site)
        return _make_success(target, old_tip, commit) if has_advanced else None


def _make_success(target: str, base: str, commit: str) -> Landing:
    note = "Its removal has not finished. Landing again completes it."
    return Landing(
        status="landed", target=target, base=base, commit=commit, error_code=REMOVAL_PENDING, error=note
    )


def _make_failure(target: str, error: MissionError) -> Landing:
    return Landing(status="failed", target=target, error_code=error.code, error=error.message)


def _format_pull_request_body(mission: MissionActor, summary: str, tree: str) -> str:
    """The output of the checks is left out, because it may contain secrets."""
    state = mission.state
    runs = (find_reusable_run(state, command, tree, passed_only=True) for command in state.spec.checks or ())
    lines = [f"- {describe_run(run).text} in {run.duration_ms / 1_000:.1f} s" for run in runs if run]
    checks = [f"Verified by missiond on tree `{tree}`:", "", *lines] if lines else ["No check was set."]
    return "\n".join(
        [
            "## Summary, as claimed by the model",
            "",
            summary or "No report was filed.",
            "",
            "## Checks",
            "",
            *checks,
            "",
        ]
    )
