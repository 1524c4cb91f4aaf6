"""Runs a user's shell command with its output in a log file, and leaves none of its processes behind."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import trio

from .process import TAG_VARIABLE, kill_processes

OUTPUT_TAIL_BYTES = 4_096
_POLL_INTERVAL_S = 0.25

# The daemon holds the other end of stdin, so `read` returns when it dies, and the command dies with it.
# The extra subshell keeps the watchdog from being a child of the command.
_WRAPPER = """\
exec 3<&0 </dev/null
( (read _ <&3; echo 'missiond: the daemon exited, so this command was killed.'; kill -s KILL 0) & )
exec /bin/sh -c "$1" 3<&-"""


@dataclass
class LoggedCommand:
    """The output goes from the process straight to `log_file`, so its size does not affect the daemon."""

    command: str
    directory: str
    environment: Mapping[str, str]
    log_file: Path
    tag: str
    """Its processes inherit this, and `kill_processes` finds them by it."""
    timeout_s: float
    max_log_bytes: int
    surviving_pids: list[int] = field(default_factory=list, init=False)
    """Processes that could not be killed. Set when `run` ends, also by cancellation."""

    async def run(self, on_output: Callable[[], None], *, inline: bool = False) -> int | None:
        """Return the exit status, or None if it exceeded a limit. `inline` is as for `run_process`."""
        self.log_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.log_file.write_bytes(b"")
        arguments = ["/bin/sh", "-c", _WRAPPER, "sh", self.command]
        with self.log_file.open("ab", buffering=0) as log:
            options: dict[str, Any] = {
                "cwd": self.directory,
                "env": {**self.environment, "PWD": self.directory, TAG_VARIABLE: self.tag},
                "stdin": subprocess.PIPE,
                "stdout": log,
                "stderr": log,
                "start_new_session": True,
            }
            try:
                if inline:
                    status = self._run_inline(arguments, options)
                else:
                    status = await self._run_async(arguments, options, on_output)
            except OSError as error:
                log.write(f"missiond: the command cannot be started: {error}\n".encode(errors="replace"))
                return 126
            finally:
                os.utime(self.log_file, ns=(time.time_ns(),) * 2)
            if status is None:
                limit = (
                    f"{self.max_log_bytes} bytes of output"
                    if self._is_log_full()
                    else f"{self.timeout_s:g} s"
                )
                log.write(f"\nmissiond: the command was killed at its limit of {limit}.\n".encode())
        return status

    def read_tail(self) -> tuple[str, int]:
        """Return the end of the output, and the size of all of it."""
        with suppress(FileNotFoundError), self.log_file.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - OUTPUT_TAIL_BYTES))
            return file.read(min(size, OUTPUT_TAIL_BYTES)).decode(errors="replace"), size
        return "", 0

    def _is_log_full(self) -> bool:
        return self.log_file.stat().st_size > self.max_log_bytes

    def _run_inline(self, arguments: list[str], options: dict[str, Any]) -> int | None:
        deadline = time.monotonic() + self.timeout_s
        with subprocess.Popen(arguments, **options) as process:
            try:
                while time.monotonic() < deadline and not self._is_log_full():
                    with suppress(subprocess.TimeoutExpired):
                        return process.wait(_POLL_INTERVAL_S)
                return None
            finally:
                self.surviving_pids = kill_processes(self.tag, process.pid)

    async def _run_async(
        self, arguments: list[str], options: dict[str, Any], on_output: Callable[[], None]
    ) -> int | None:
        process = await trio.lowlevel.open_process(arguments, **options)
        try:
            with trio.move_on_after(self.timeout_s):
                while not self._is_log_full():
                    with trio.move_on_after(_POLL_INTERVAL_S):
                        return await process.wait()
                    on_output()
            return None
        finally:
            with trio.CancelScope(shield=True):
                self.surviving_pids = await trio.to_thread.run_sync(kill_processes, self.tag, process.pid)
                if process.stdin:
                    await process.stdin.aclose()
                process.poll()
