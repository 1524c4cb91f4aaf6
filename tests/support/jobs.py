"""Real detached jobs for an agent's shell."""

import shlex
from contextlib import suppress

import psutil
import pytest


class Jobs:
    """Builds the shell commands for jobs that record their pid, and kills those jobs after the test."""

    def __init__(self, directory):
        self._directory = directory
        self.processes = {}

    def build_command(self, name, template="nohup {} &", prelude=""):
        pid_path = self._directory / f"{name}.pid"
        job = shlex.join(["sh", "-c", f"{prelude} echo $$ > {pid_path}; exec sleep 600"])
        start = template.format(f"{job} >/dev/null 2>&1")
        return f"{start}\nuntil [ -s {pid_path} ]; do sleep 0.01; done"

    def list_running(self):
        for path in self._directory.glob("*.pid"):
            with suppress(psutil.NoSuchProcess, ValueError):  # the file may still be empty
                if path.stem not in self.processes:
                    self.processes[path.stem] = psutil.Process(int(path.read_text()))
        return {
            name
            for name, process in self.processes.items()
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        }


@pytest.fixture
def jobs(tmp_path):
    jobs = Jobs(tmp_path)
    yield jobs
    for name in jobs.list_running():
        jobs.processes[name].kill()
