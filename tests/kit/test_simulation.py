"""The engine under seeded faults, and the simulation itself against an engine that is broken on purpose."""

import math
import os
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest
import trio

from missiond.actors import root
from missiond.journal.journal import Journal
from missiond.journal.store import StoreFailure
from missiond.runtime.halt import gated, procedure
from missiond.runtime.halt.suspension import Suspension
from missiond.services.control.halting import Halting
from missiond.services.gate import gatekeeper
from missiond.testing.simulation import simulate
from missiond_protocol import ids


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_the_engine_keeps_its_invariants(first):
    broken = {seed: found for seed in range(first, first + 25) if (found := simulate(seed).violations)}
    assert broken == {}, "Replay one with: python -m missiond.testing.simulation --replay SEED"


def test_a_seed_replays_exactly_in_another_process():
    def replay(hash_seed):
        command = [sys.executable, "-m", "missiond.testing.simulation", "--replay", "3"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    trace = "\n".join(simulate(3, verbose=True).trace)
    assert "calls interrupt" in trace
    assert replay("1") == replay("2") == f"{trace}\n1 of 1 seeds passed.\n"
    assert simulate(4).trace != simulate(3).trace


def skip_the_verification_read(monkeypatch):
    monkeypatch.setattr(procedure._Halt, "_is_idle", lambda self: not self._root_needs_interrupt)


def acknowledge_before_the_commit(monkeypatch):
    commit = Journal.commit

    async def commit_later(*arguments):
        await trio.sleep(0.01)
        with suppress(StoreFailure):
            await commit(*arguments)

    async def acknowledge(*arguments):
        trio.lowlevel.spawn_system_task(commit_later, *arguments)

    monkeypatch.setattr(Journal, "commit", acknowledge)


def give_each_attempt_a_new_message_id(monkeypatch):
    derive, attempts = ids.derive_message_id, count()
    monkeypatch.setattr(ids, "derive_message_id", lambda *purpose: derive(*purpose, str(next(attempts))))


def drop_the_hold(monkeypatch):
    monkeypatch.setattr(Halting, "hold", lambda *_: None)


def skip_the_cut(monkeypatch):
    monkeypatch.setattr(gated, "close_gate", lambda *_: None)
    monkeypatch.setattr(gatekeeper, "close_gate", lambda *_: None)
    monkeypatch.setattr(Suspension, "_find_idle_ids", lambda self, _: self._family.members.keys())


def skip_sigcont(monkeypatch):
    async def do_nothing(*_):
        pass

    monkeypatch.setattr(gated, "resume_processes", do_nothing)


def forget_the_deadline_of_a_target(monkeypatch):
    monkeypatch.setattr(root, "run_halt", lambda *arguments: procedure.run_halt(*arguments[:-1], math.inf))


@pytest.mark.parametrize(
    ("break_the_engine", "invariant"),
    [
        (skip_the_verification_read, "false-receipt"),
        (acknowledge_before_the_commit, "lost-write"),
        (give_each_attempt_a_new_message_id, "sent-twice"),
        (skip_the_cut, "false-receipt"),
        (skip_sigcont, "convergence"),
        (drop_the_hold, "runs-under-halt"),
        (forget_the_deadline_of_a_target, "deadline"),
    ],
)
def test_a_broken_engine_is_caught(monkeypatch, break_the_engine, invariant):
    break_the_engine(monkeypatch)
    assert any(found.invariant == invariant for seed in range(500) for found in simulate(seed).violations)
