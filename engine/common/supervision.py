"""The interface of a supervisor, and the specs of its children. `supervisors/supervisor.py` implements it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .concurrency import Future, Signal
from .errors import EXPECTED_ERRORS


@dataclass(frozen=True)
class Backoff:
    """Which expected errors are retried, and the bounds of the exponential delay."""

    retry_on: tuple[type[Exception], ...] = EXPECTED_ERRORS
    initial_delay_s: float = 0.25
    max_delay_s: float = 30


@dataclass(frozen=True, eq=False)
class ChildSpec:
    """One kind of supervised task. A supervisor runs at most one child for each spec and key."""

    name: str
    restart: Literal["permanent", "transient", "temporary"] = "transient"
    """As in OTP: restart after any exit, only after a crash, or never."""
    backoff: Backoff | None = None
    """An expected error that is not retried goes to the child's future, or to the log if nothing awaits it."""
    shutdown: Literal["cancel", "wait"] = "cancel"
    """Whether `Supervisor.shut_down` cancels the child or lets it complete."""


class Supervisor(Protocol):
    @property
    def failing(self) -> Mapping[str, str]:
        """The last error of each child that keeps crashing, by name. Includes those of child supervisors."""

    @property
    def restart_count(self) -> int: ...

    def start[T](
        self,
        spec: ChildSpec,
        run: Callable[[], Awaitable[T]],
        key: str = "",
        *,
        rerun: bool = False,
        wakeup: Signal | None = None,
        on_exit: Callable[[], None] | None = None,
    ) -> Future[T]:
        """Start a child that outlives the caller, or join the one that runs with this `spec` and `key`.

        With `rerun`, a running child runs once more, with this `run`. `wakeup` ends a backoff delay early;
        without it, `rerun` does. `on_exit` is called when the child ends, also if it never ran.
        """

    def find(self, spec: ChildSpec, key: str = "") -> Future[Any] | None:
        """Return the future of a running child."""

    def get_failure(self, spec: ChildSpec, key: str = "") -> str | None:
        """Return the child's entry in `failing`."""

    def cancel(self, spec: ChildSpec, key: str = "") -> None: ...

    def shut_down(self) -> None:
        """Apply each child's `shutdown` policy. New children can still be started."""

    def create_child(self, mission_id: str) -> Supervisor:
        """Create the supervisor of one mission, with its own nursery inside this supervisor's."""

    def record_crash(self, name: str, error: Exception) -> None:
        """Log and count a crash of code that does not run as a child."""
