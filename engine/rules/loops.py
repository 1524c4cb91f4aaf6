"""Detection of a session that cycles through a few tool calls whose results do not change."""

MAX_CYCLE_LENGTH = 12


class LoopDetector:
    """Counts consecutive calls that repeat a recent one. Order is ignored, since parallel calls end in any order."""

    __slots__ = ("_call_count", "_recent_calls", "_run_start")

    def __init__(self) -> None:
        self._recent_calls: dict[str, tuple[str, int]] = {}
        """By signature, least recently seen first: the tool's name and the index of its latest call."""
        self._call_count = 0
        self._run_start = 0

    @property
    def run_length(self) -> int:
        """The number of calls since the latest new one, inclusive."""
        return self._call_count - self._run_start

    def record_call(self, tool: str, signature: str) -> None:
        """Record a call. `signature` is equal for calls with the same tool, input and result."""
        if self._recent_calls.pop(signature, None) is None:
            self._run_start = self._call_count
        self._recent_calls[signature] = tool, self._call_count
        self._call_count += 1
        if len(self._recent_calls) > MAX_CYCLE_LENGTH:
            del self._recent_calls[next(iter(self._recent_calls))]

    def describe_cycle(self) -> str:
        tools = [tool for tool, index in self._recent_calls.values() if index >= self._run_start]
        names = ", ".join(sorted(set(tools)))
        return f"one {names} call" if len(tools) == 1 else f"a cycle of {len(tools)} calls ({names})"
