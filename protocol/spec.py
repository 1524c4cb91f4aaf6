"""The specification of a mission."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from .base import END_OF_TEXT, Input, Key, OptionalText, Text
from .checks import DEFAULT_MAX_ATTEMPTS, Checks, MaxAttempts, ProtectedPaths, Setup
from .dispatch import MaxParallel, Plan
from .selection import Execution, Profiles

TaskMode = Literal["native", "independent", "auto"]
Title = Annotated[str, Meta(max_length=60, pattern=r"^ *\S[^\r\n]*" + END_OF_TEXT)]
Nudges = Annotated[int, Meta(ge=0, le=100)]


class Budget(Input):
    """Crossing any of these pauses the mission. `minutes` counts time spent running."""

    cost: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    tokens: Annotated[int, Meta(gt=0, le=10**15)] | None = None
    sessions: Annotated[int, Meta(gt=0, le=10**9)] | None = None
    minutes: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    def with_defaults(self, base: Budget) -> Budget:
        """Return this budget, with its unset limits taken from `base`."""
        return Budget(
            cost=self.cost or base.cost,
            tokens=self.tokens or base.tokens,
            sessions=self.sessions or base.sessions,
            minutes=self.minutes or base.minutes,
        )


class MissionBrief(Input):
    """The part of a mission's input that a model may give too."""

    objective: Text
    notes: OptionalText | None = None
    title: Title | None = None
    template: Key = "custom"
    profiles: Profiles | None = None
    task_mode: TaskMode | None = None

    @property
    def coordinator_profile(self) -> Execution | None:
        return self.profiles.coordinator if self.profiles else None

    @property
    def runtime_name(self) -> str | None:
        """The coordinator's runtime. None is the project's."""
        return self.coordinator_profile.runtime if self.coordinator_profile else None


class MissionSpec(MissionBrief):
    """Every option of a mission. Saved briefs, `--like` and schedules keep whatever is added here."""

    budget: Budget | None = None
    nudges: Nudges = 0
    worktree: bool = False
    plan: Plan | None = None
    max_parallel: MaxParallel | None = None
    approve_plan: bool = False
    checks: Checks | None = None
    """None takes the project's default."""
    setup: Setup | None = None
    protected_paths: ProtectedPaths = []
    max_attempts: MaxAttempts = DEFAULT_MAX_ATTEMPTS
    land: bool = False
    """Whether the work lands by itself after a verified finish. It implies `worktree`."""


class ReusableSpec(MissionSpec):
    """What a person's choices in the command line or the dashboard amount to, and what a brief saves."""

    share_checkout: bool = False


def extract_spec(source: object, **overrides: object) -> ReusableSpec:
    """Copy every option from a brief, a mission map or a schedule. Raise if `source` lacks one."""
    names = [name for name in MissionSpec.__struct_fields__ if name not in overrides]
    values: dict[str, Any] = {name: getattr(source, name) for name in names} | overrides
    return ReusableSpec(**values, share_checkout=getattr(source, "share_checkout", False))
