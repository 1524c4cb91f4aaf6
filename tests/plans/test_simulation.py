import pytest

from missiond.rules import readiness, workers
from missiond.services.checks.verifier import Verifier
from missiond.testing.simulation.plans import simulate_plans


@pytest.mark.parametrize("seed", range(4))
def test_plans_keep_their_invariants(seed):
    assert simulate_plans(seed).violations == []


def skip_the_checks(monkeypatch):
    verify = Verifier.verify
    monkeypatch.setattr(Verifier, "verify", lambda self, job, site, commands: verify(self, job, site, []))


def ignore_the_limit(monkeypatch):
    for module in (readiness, workers):
        monkeypatch.setattr(module, "count_free_slots", lambda mission: 9 * mission.accepts_work)


@pytest.mark.parametrize(
    ("break_the_engine", "invariant"),
    [(skip_the_checks, "unverified-merge"), (ignore_the_limit, "early-start")],
)
def test_a_broken_engine_is_caught(monkeypatch, break_the_engine, invariant):
    break_the_engine(monkeypatch)
    assert any(
        found.invariant == invariant for seed in range(30) for found in simulate_plans(seed).violations
    )
