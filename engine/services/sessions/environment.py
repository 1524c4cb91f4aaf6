"""The environment of a mission's shells. It holds secrets, so it is never written to the journal."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

from missiond_protocol.events import Event
from missiond_protocol.feed import AnnouncementKind

from ...actors.mission import MissionActor
from ...common.settings import Settings
from ...journal.table import Table
from ...vcs.layout import find_checkout_root, is_checkout_root
from ..base import Service
from ..mission_records import MissionRecords
from .isolation import isolate_environment

HAS_LAUNCH_ENVIRONMENT = Table("launch-environment", bool)
_RECORD_NAME = "set"
_WITHHELD_VARIABLES = (
    "MISSIOND_*",
    "OPENCODE_*PASSWORD*",
    "OPENCODE_DB",
    "OPENCODE_CONFIG_CONTENT",
    "OPENCODE_SESSION_ID",
)


@dataclass
class SessionEnvironments(Service):
    project_directory: str
    records: MissionRecords[bool]
    announce: Callable[[MissionActor, AnnouncementKind, str, str], None]
    get_settings: Callable[[], Settings]
    secret_variables: frozenset[str]
    """The kernel's own variables, which no agent's shell may inherit."""

    async def load(self) -> None:
        await self.records.load()

    def on_commit(self, mission: MissionActor, events: Sequence[Event]) -> None:
        if not mission.is_open:
            self.records.clear(mission.id)
        elif mission.environment is not None:
            self._back_up(mission, mission.environment)

    async def apply(self, mission: MissionActor, root_id: str, session_id: str) -> None:
        """Set the environment of one session of the family. A preexisting family keeps its own."""
        runtime = mission.get_link(root_id).runtime
        if not runtime.is_local or not mission.state.owns_environment(root_id):
            return
        launch_environment = await self.get_launch_environment(mission)
        if launch_environment is not None:
            self._back_up(mission, launch_environment)
        await runtime.set_environment(
            session_id, self.build(launch_environment, mission.state.get_actor(root_id).location)
        )

    async def get_launch_environment(self, mission: MissionActor) -> Mapping[str, str] | None:
        if mission.environment is None and self.records[mission.id]:
            await self._restore(mission)
        return mission.environment

    def build(
        self, launch_environment: Mapping[str, str] | None, location: str | None = None
    ) -> dict[str, str]:
        """Overlay the launch environment, or else the daemon's. Isolate it if `location` is another checkout."""
        base = os.environ if launch_environment is None else launch_environment
        environment = self._filter({**base, **self.get_settings().environment})
        if location is None or location == self.project_directory:
            return environment
        checkout, root = find_checkout_root(self.project_directory), find_checkout_root(location)
        is_separate = root != checkout and is_checkout_root(root)
        return isolate_environment(environment, checkout, location) if is_separate else environment

    def announce_failure(self, mission: MissionActor, error: Exception) -> None:
        text = f"runs a subagent's commands with the runtime's environment instead of its own. {error}"
        self.announce(mission, "notice", "environment rejected", text)

    def _back_up(self, mission: MissionActor, environment: Mapping[str, str]) -> None:
        self.records.set(mission.id, _RECORD_NAME, True)
        root_id = mission.state.coordinator_id
        if gate := mission.get_link(root_id).runtime.gate:
            gate.store_environment(root_id, self._filter(environment))

    async def _restore(self, mission: MissionActor) -> None:
        root_id = mission.state.coordinator_id
        gate = mission.get_link(root_id).runtime.gate
        if gate and gate.unavailable_reason is None:
            restored = await gate.load_environment(root_id)
            mission.environment = restored if mission.environment is None else mission.environment
        if mission.environment is None and self.records[mission.id]:
            self.records.clear(mission.id)
            text = (
                "lost its launch environment in a restart, and its commands now get the daemon's. "
                "Run `missiond pause` and `missiond play` in your shell to set it again."
            )
            self.announce(mission, "notice", f"environment lost {mission.state.play_count}", text)

    def _filter(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in variables.items()
            if name not in self.secret_variables
            and not (
                name.startswith(("MISSIOND", "OPENCODE"))
                and any(fnmatch(name, pattern) for pattern in _WITHHELD_VARIABLES)
            )
        }
