"""Budget reservations: what the requests in flight may still cost, and whether one more fits."""

from dataclasses import dataclass
from typing import NamedTuple

OVERSHOOT_TOLERANCE = 0.05
"""The fraction of a limit by which the last admitted request may exceed it."""
_CHARACTERS_PER_TOKEN = 4


class Amount(NamedTuple):
    cost: float = 0.0
    tokens: int = 0

    def add(self, other: Amount) -> Amount:
        return Amount(self.cost + other.cost, self.tokens + other.tokens)

    def scale(self, factor: float) -> Amount:
        return Amount(self.cost * factor, round(self.tokens * factor))


def fits_limit(limit: float | None, committed: float, estimate: float) -> bool:
    """`committed` is the sum of what was spent and what is reserved."""
    return limit is None or (committed < limit and committed + estimate <= limit * (1 + OVERSHOOT_TOLERANCE))


class _Sample(NamedTuple):
    size: int
    amount: Amount

    def extrapolate(self, size: int) -> Amount:
        return self.amount.scale(size / self.size if self.size else 1)


@dataclass
class _ModelSamples:
    latest: _Sample
    highest_cost: _Sample
    most_tokens: _Sample


@dataclass
class _Reservation:
    session_id: str
    model: str
    size: int
    is_open: bool = True


class Reservations:
    """The model requests of one mission, from their admission until the runtime reports their usage.

    That report can follow the response by minutes, because it waits for the step's tool calls.
    """

    def __init__(self) -> None:
        self._by_key: dict[object, _Reservation] = {}
        self._samples: dict[str, _ModelSamples] = {}
        self.open_count = 0
        """The number of requests whose response has not ended."""

    def estimate(self, model: str, size: int) -> Amount:
        """Return the model's largest usage so far, scaled up if `size` exceeds that request's size."""
        if (samples := self._samples.get(model)) is None:
            return Amount()
        cost = samples.highest_cost.extrapolate(max(size, samples.highest_cost.size)).cost
        return Amount(cost, samples.most_tokens.extrapolate(max(size, samples.most_tokens.size)).tokens)

    def get_total(self) -> Amount:
        total = Amount()
        for reservation in self._by_key.values():
            total = total.add(self.estimate(reservation.model, reservation.size))
        return total

    def awaits_first_sample(self, model: str) -> bool:
        """Return whether a request of unknown usage is open on `model`. A second one could not be bounded."""
        return model not in self._samples and any(
            each.is_open and each.model == model for each in self._by_key.values()
        )

    def reserve(self, key: object, session_id: str, model: str, size: int) -> None:
        self._by_key[key] = _Reservation(session_id, model, size)
        self.open_count += 1

    def complete(self, key: object) -> None:
        """Record the end of the response. The amount stays reserved until `settle`."""
        if (reservation := self._by_key.get(key)) and reservation.is_open:
            reservation.is_open = False
            self.open_count -= 1

    def cancel(self, key: object) -> None:
        self.complete(key)
        self._by_key.pop(key, None)

    def cut(self, key: object) -> Amount:
        """Release a request whose usage will never be reported, and return the best estimate of that usage."""
        if (reservation := self._by_key.get(key)) is None:
            return Amount()
        self.cancel(key)
        if (samples := self._samples.get(reservation.model)) is None:
            return Amount(tokens=reservation.size // _CHARACTERS_PER_TOKEN)
        likely, highest = (
            samples.latest.extrapolate(reservation.size),
            self.estimate(reservation.model, reservation.size),
        )
        return Amount(min(likely.cost, highest.cost), min(likely.tokens, highest.tokens))

    def settle(self, session_id: str, amount: Amount) -> None:
        """Replace the session's oldest reservation by its reported usage, and learn from that."""
        keys = [key for key, each in self._by_key.items() if each.session_id == session_id]
        if not keys:
            return
        key = min(keys, key=lambda key: self._by_key[key].is_open)
        reservation = self._by_key[key]
        self.cancel(key)
        sample = _Sample(reservation.size, amount)
        samples = self._samples.setdefault(reservation.model, _ModelSamples(sample, sample, sample))
        samples.latest = sample
        samples.highest_cost = max(sample, samples.highest_cost, key=lambda each: each.amount.cost)
        samples.most_tokens = max(sample, samples.most_tokens, key=lambda each: each.amount.tokens)

    def release_completed(self, session_id: str, *, was_free: bool = False) -> None:
        """Drop the completed requests that will get no usage report. `was_free` records a usage of zero."""
        for key, each in list(self._by_key.items()):
            if each.session_id == session_id and not each.is_open:
                del self._by_key[key]
                if was_free:
                    sample = _Sample(each.size, Amount())
                    self._samples.setdefault(each.model, _ModelSamples(sample, sample, sample))
