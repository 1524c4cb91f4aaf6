"""Process discovery, on real processes."""

import os
import secrets
import signal
import subprocess
import time

import pytest

from missiond.common.processes import ProcessScanner


@pytest.fixture
def variable():
    return f"TEST_MARKER_{secrets.token_hex(4)}"


@pytest.fixture
def start_shell(variable):
    shells = []

    def start(script):
        """Run `script` in a new session, and return the shell and the pid that `script` prints."""
        shell = subprocess.Popen(
            ["sh", "-c", script],
            env={"PATH": os.defpath, variable: "one"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        shells.append(shell)
        return shell, int(shell.stdout.readline())

    yield start
    for shell in shells:
        with shell:
            os.killpg(shell.pid, signal.SIGKILL)


def scan_markers(scanner, *protected_pids):
    return {process.pid: process.marker for process in scanner.scan(protected_pids)}


UNMARKED_JOB = "env -i sh -c 'echo $$; exec sleep 600'"


@pytest.mark.parametrize("script", [f"{UNMARKED_JOB} & read _", f"({UNMARKED_JOB} &); read _"])
def test_a_child_or_orphan_with_a_cleared_environment_stays_attributed(variable, start_shell, script):
    shell, job_pid = start_shell(script)
    scanner = ProcessScanner(variable)
    assert scan_markers(scanner).items() >= {shell.pid: "one", job_pid: "one"}.items()

    shell.kill()
    os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)

    markers = scan_markers(scanner)
    assert (markers[job_pid], shell.pid in markers) == ("one", False)


def test_a_protected_process_and_what_only_inherits_its_marker_are_excluded(variable, start_shell):
    server, job_pid = start_shell(f"sleep 600 & {variable}=two sh -c 'echo $$; exec sleep 600' & read _")

    assert scan_markers(ProcessScanner(variable), server.pid) == {job_pid: "two"}


def test_a_child_has_the_precise_start_time_of_its_root(variable, start_shell):
    earliest_ms = time.time() * 1_000 - 20
    shell, job_pid = start_shell("sleep 600 & echo $!; read _")
    latest_ms = time.time() * 1_000

    root, job = ProcessScanner(variable).scan()

    assert (root.pid, job.pid, job.root_pid) == (shell.pid, job_pid, shell.pid)
    assert earliest_ms <= root.root_started_at == job.root_started_at <= latest_ms


def test_a_process_that_has_exited_is_not_signalled(variable, start_shell):
    shell, _ = start_shell("echo $$; read _")
    [process] = ProcessScanner(variable).scan()

    assert process.send_signal(signal.SIGKILL)
    os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)
    assert not process.send_signal(signal.SIGKILL)
