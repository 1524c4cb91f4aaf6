"""The usage of one agent process, added to what its session had used before."""

from . import wire


class UsageMeter:
    """Agents report exact tokens only when a prompt ends, and often not when it is cancelled.

    Until then, the context size after each model request gives a lower bound, so that a budget can end a long turn.
    """

    def __init__(self, cost: float, tokens: int) -> None:
        self.cost = cost
        self._confirmed_tokens = tokens
        self._reported_cost = 0.0
        """The process's running total. A process that resumes a killed one starts at 0."""
        self._context_size_by_step: dict[int, int] = {}

    @property
    def tokens(self) -> int:
        return self._confirmed_tokens + sum(self._context_size_by_step.values())

    def record_update(self, update: wire.UsageUpdate, step: int | None) -> None:
        """`step` is the number of tool results in the current prompt, or None outside a prompt."""
        if update.cost and update.cost.currency == "USD":
            self.cost += max(0, update.cost.amount - self._reported_cost)
            self._reported_cost = max(self._reported_cost, update.cost.amount)
        if step is not None and update.used > self._context_size_by_step.get(step, 0):
            self._context_size_by_step[step] = update.used

    def record_result(self, usage: wire.TokenUsage | None, *, add_thought_tokens: bool) -> None:
        exact = usage.total_tokens + (usage.thought_tokens or 0) * add_thought_tokens if usage else 0
        self._confirmed_tokens = max(self.tokens, self._confirmed_tokens + exact)
        self._context_size_by_step.clear()
