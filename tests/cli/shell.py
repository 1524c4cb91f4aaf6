"""The real executable, on a pipe or on a terminal."""

import os
import re
import subprocess
import sys
import termios
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

MISSIOND = Path(sys.executable).with_name("missiond")
TIMEOUT_S = 120

_LOGIN_TTY_SCRIPT = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
_STYLING = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def run(environment, directory, *arguments, status=0, executable=MISSIOND, stdin=b""):
    with trio.fail_after(TIMEOUT_S):
        result = await trio.run_process(
            [executable, *arguments],
            env=environment,
            cwd=directory,
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


class Terminal:
    def __init__(self, process, stream):
        self.process = process
        self.raw = b""
        self._stream = stream
        self._seen = 0

    @property
    def text(self):
        return _STYLING.sub("", self.raw.decode(errors="replace"))

    async def expect(self, words):
        """Wait for `words` to appear after the previous match."""
        with trio.move_on_after(TIMEOUT_S), suppress(trio.BrokenResourceError):
            while words not in self.text[self._seen :] and (chunk := await self._stream.receive_some()):
                self.raw += chunk
        assert words in self.text[self._seen :], self.text
        self._seen = self.text.index(words, self._seen) + len(words)

    async def type(self, keys):
        await self._stream.send_all(keys.encode())

    async def wait_for_exit(self):
        with trio.move_on_after(TIMEOUT_S):
            with suppress(trio.BrokenResourceError):
                async for chunk in self._stream:
                    self.raw += chunk
            return await self.process.wait()
        raise AssertionError(f"It did not end:\n{self.text[-3_000:]}")


@asynccontextmanager
async def open_terminal(environment, directory, *arguments):
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (30, 110))
    process = await trio.lowlevel.open_process(
        [sys.executable, "-c", _LOGIN_TTY_SCRIPT, MISSIOND, *arguments],
        env=environment | {"TERM": "xterm-256color"},
        cwd=directory,
        stdin=slave_fd,
        stdout=subprocess.DEVNULL,
    )
    os.close(slave_fd)
    try:
        async with trio.lowlevel.FdStream(master_fd) as stream:
            yield Terminal(process, stream)
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


def find_processes(directory):
    """Return the pids whose working directory or environment contains `directory`."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(directory) in os.readlink(process / "cwd") + (process / "environ").read_text(
                errors="replace"
            ):
                pids.append(int(process.name))
    return [pid for pid in pids if pid != os.getpid()]
