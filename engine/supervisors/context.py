"""The dependencies that all projects of one kernel share. `project.py` passes them on to the services."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..actors.mission import MissionActor
from ..common.feed import Feed
from ..common.metrics import Latency
from ..common.settings import RestartPolicy, Settings
from ..journal.journal import Journal
from ..rules.playbooks import Playbook
from ..runtime.locations import CheckoutLocks
from ..services.gate.capacity import SharedCapacity
from ..services.notifications.webhooks import Webhooks
from ..services.supervision.daily_cost import DayCost


@dataclass
class KernelContext:
    data_dir: Path
    journal: Journal
    settings: Settings
    """Replaced when the settings are reloaded, so long-lived objects hold `get_settings` instead."""
    playbooks: Mapping[str, Playbook]
    clock: Callable[[], int]
    webhooks: Webhooks
    secret_variables: frozenset[str] = frozenset()
    """The kernel's own variables, which no agent's shell may inherit."""
    feed: Feed = field(default_factory=Feed)
    checkout_locks: CheckoutLocks = field(default_factory=CheckoutLocks)
    halt_latency: Latency = field(default_factory=Latency)
    mission_by_session_id: dict[str, MissionActor] = field(default_factory=dict)
    """The mission that currently owns each actor's session."""
    inherited_project_ids: set[str] = field(default_factory=set)
    """The projects that another daemon may have served last, and for which its tools may still be registered."""
    model_capacity: SharedCapacity = field(default_factory=SharedCapacity)
    daily_cost_by_project: dict[str, DayCost] = field(default_factory=dict)
    _last_rank: int = 0

    @property
    def journal_id(self) -> str:
        """A store without a `journal_id` is identified by the data directory."""
        return getattr(self.journal.store, "journal_id", str(self.data_dir))

    def get_settings(self) -> Settings:
        return self.settings

    def get_restart_policy(self) -> RestartPolicy:
        return self.settings.restart

    def allocate_rank(self) -> int:
        """Return a number that increases with every call, also within one millisecond and across restarts."""
        self._last_rank = max(self._last_rank + 1, self.clock() * 1_000)
        return self._last_rank
