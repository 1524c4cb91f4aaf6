"""Random missions, controls, faults and crashes through the production actors. A seed replays exactly."""

from .invariants import Violation
from .run import Outcome, simulate

__all__ = ["Outcome", "Violation", "simulate"]
