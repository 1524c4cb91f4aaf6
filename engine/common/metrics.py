"""A kernel's metrics. The daemon publishes them, and an embedder reads `kernel.stats()`."""

from bisect import bisect_left

from missiond_protocol.base import Record
from missiond_protocol.mission import Usage

BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 50, 85)


class Latency:
    """A histogram. `counts[i]` is the number of samples over `BOUNDS_S[i - 1]` and at most `BOUNDS_S[i]`."""

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.total_s += seconds


class Stats(Record):
    projects: int
    open_missions: int
    """The missions in memory: the active ones, and those that are not yet archived."""
    running_missions: int
    indexed_sessions: int
    runtimes: dict[str, bool]
    """Whether each one's event stream is up. The default runtime is named `default`."""
    mailbox_depth: int
    restarts: int
    failing: dict[str, str]
    """The actors that keep crashing, each with its last error."""
    outbox_pending: int
    outbox_age_s: float
    usage: Usage
    commit_latency: Latency
    halt_latency: Latency
