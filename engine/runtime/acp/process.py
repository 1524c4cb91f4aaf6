"""An agent's process, which never outlives its block or this process."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import psutil
import trio

from ...common.concurrency import open_background_nursery, run_in_thread
from ..interface import RuntimeUnavailableError

_STDERR_TAIL_BYTES = 400
_STDERR_READ_INTERVAL_S = 0.001
_EXIT_TIMEOUT_S = 1
_WATCHDOG_SCRIPT = 'read line; kill -s KILL -- "-$1"'


class AgentProcess:
    def __init__(self, process: trio.Process) -> None:
        assert process.stdin
        assert process.stdout
        self.pid = process.pid
        self.stream = trio.StapledStream(process.stdin, process.stdout)
        self._process = process
        self._stderr_tail = b""

    async def describe_exit(self) -> str:
        """Wait for the exit, and return its status with the end of the standard error."""
        status = await self._process.wait()
        await trio.sleep(20 * _STDERR_READ_INTERVAL_S)
        output = " ".join(self._stderr_tail.decode(errors="replace").split())
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"It {cause}. {output}".strip()

    async def read_stderr(self) -> None:
        assert self._process.stderr
        async for chunk in self._process.stderr:
            self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]
            await trio.sleep(_STDERR_READ_INTERVAL_S)


@asynccontextmanager
async def open_agent_process(
    command: Sequence[str], directory: str, environment: Mapping[str, str]
) -> AsyncIterator[AgentProcess]:
    """Run `command`, and kill it with its descendants when the block ends.

    There is no graceful shutdown, because an agent may make a model request after SIGTERM or end of file.
    """
    async with AsyncExitStack() as stack:
        try:
            process = await trio.lowlevel.open_process(
                command,
                cwd=directory,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            stack.push_async_callback(_kill_tree, process)
            assert isinstance(process.stdin, trio.lowlevel.FdStream)
            # The watchdog's input ends when this process dies, even by SIGKILL. Its output keeps the
            # agent's input open until then, so that the agent cannot react to an end of file.
            watchdog = await trio.lowlevel.open_process(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "missiond-watchdog", str(process.pid)],
                cwd="/",
                env={},
                stdin=subprocess.PIPE,
                stdout=process.stdin.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise RuntimeUnavailableError(f"`{command[0]}` cannot be run in {directory}: {error}") from error
        stack.pop_all()
    agent = AgentProcess(process)
    try:
        async with open_background_nursery() as nursery:
            nursery.start_soon(agent.read_stderr)
            yield agent
    finally:
        await _kill_tree(process)
        watchdog.kill()
        await _reap_process(watchdog)


async def _kill_tree(process: trio.Process) -> None:
    """Kill the process group, and the shells that the agent runs in groups of their own."""
    descendants: list[psutil.Process] = []
    # A stopped agent can neither start another child nor react to the death of one.
    _signal_group(process.pid, signal.SIGSTOP)
    if process.returncode is None:
        with trio.move_on_after(_EXIT_TIMEOUT_S, shield=True), suppress(psutil.Error):
            descendants = await run_in_thread(psutil.Process(process.pid).children, True)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    _signal_group(process.pid, signal.SIGKILL)
    await _reap_process(process)


def _signal_group(group_id: int, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal_number)


async def _reap_process(process: trio.Process) -> None:
    with trio.move_on_after(_EXIT_TIMEOUT_S, shield=True):
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            await pipe.aclose()
        await process.wait()
