"""Resolves a follow-up: the options, directory and coordinator that it takes from the mission that it continues."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from missiond_protocol import ids
from missiond_protocol.api.missions import CreateMission
from missiond_protocol.base import narrow_record
from missiond_protocol.checks import ParentMission
from missiond_protocol.errors import Conflict
from missiond_protocol.parsing import make_input_error
from missiond_protocol.spec import MissionSpec

from ..actors.mission import MissionActor
from ..rules import mission_crud
from ..vcs.branches import has_branch, has_unmerged_branch
from .checks.landing import Lander
from .creation import FollowUp, translate_precommit_errors
from .missions import MissionRegistry
from .worktrees.registry import WorktreeRegistry


@dataclass
class FollowUps:
    missions: MissionRegistry
    worktrees: WorktreeRegistry
    lander: Lander

    async def resolve(self, mission_id: str, parent_id: str, request: CreateMission) -> FollowUp:
        """An option that `request` sets to other than its default replaces the parent's."""
        if request.directory or request.coordinator_session_id or request.worktree:
            raise make_input_error(
                "A follow-up works where its parent did. Leave out directory, coordinator and worktree."
            )
        requested = narrow_record(request, MissionSpec)
        creation = FollowUp(
            spec=requested, request_fingerprint=ids.compute_fingerprint([requested, parent_id])
        )
        if mission_crud.is_created((await self.missions.get(mission_id)).state, creation.fingerprint):
            return creation
        parent = await self.missions.get_existing(parent_id)
        if parent.state.origin.branch:
            parent = await self.worktrees.get_latest_mission(parent)
        state = parent.state
        if state.active or self.lander.is_landing(parent):
            doing = "active. Write to it with `say`, or stop it" if state.active else "landing. Wait for that"
            raise Conflict("mission-active", f"The mission {parent.id} is still {doing}.")
        defaults = asdict(MissionSpec(objective=""))
        overrides = {name: value for name, value in asdict(requested).items() if value != defaults[name]}
        description = ParentMission(
            mission_id=parent.id,
            objective=state.spec.objective,
            summary=state.final.summary if state.final else None,
            landing=state.landing,
            owns_coordinator=state.owns_environment(state.coordinator_id),
        )
        creation = replace(
            creation,
            spec=replace(state.spec, **{"title": None, "plan": None} | overrides),
            parent=description,
        )
        if not state.origin.branch:
            return await _add_coordinator(creation, parent)
        git, checkout = self.worktrees.get_git(), await self.worktrees.get_checkout(parent.id)
        landed_on = state.landing.target if state.landing and state.landing.status == "landed" else None
        if Path(checkout.directory).is_dir() and not landed_on:
            description = replace(description, worktree_id=await self.worktrees.get_worktree_id(parent.id))
            return await _add_coordinator(replace(creation, parent=description, checkout=checkout), parent)
        target = landed_on or checkout.target
        start_branch = (
            checkout.branch if not landed_on and await has_unmerged_branch(git, checkout) else target
        )
        return replace(
            creation,
            start_branch=start_branch if await has_branch(git, start_branch) else "",
            target=target if await has_branch(git, target) else "",
        )


async def _add_coordinator(creation: FollowUp, parent: MissionActor) -> FollowUp:
    """Continue the parent's conversation, unless it has been deleted or moved."""
    state = parent.state
    with translate_precommit_errors():
        session = await parent.get_link(state.coordinator_id).discovery.find_session(state.coordinator_id)
    is_usable = session and session.directory == state.directory
    return replace(
        creation,
        directory=state.directory,
        coordinator_id=state.coordinator_id if is_usable else None,
        spec=replace(creation.spec, worktree=False),
    )
