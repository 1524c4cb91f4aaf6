"""A process runner whose timeout or cancellation leaves no process behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any
from uuid import uuid4

import trio
lazy import psutil

type OutputCallback = Callable[[str], None]

TAG_VARIABLE = "MISSIOND_PROCESS_TAG"
_OUTPUT_POLL_INTERVAL_S = 1
_OUTPUT_TAIL_BYTES = 300
_EXIT_POLL_INTERVAL_S = 0.01
_GRACE_PERIOD_S = 1


async def run_process(
    command: Sequence[str],
    *,
    environment: Mapping[str, str],
    timeout_s: float,
    directory: str | None = None,
    stdin: bytes = b"",
    merge_output: bool = False,
    tag: str | None = None,
    on_output: OutputCallback | None = None,
    inline: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """Run `command` without a terminal, and raise `TimeoutError` after `timeout_s`.

    `merge_output` sends stdout to stderr, whose last line `on_output` receives once a second. Descendants
    inherit `tag`, by which `kill_processes` finds them. `inline` blocks the event loop, so that a virtual
    clock does not advance meanwhile.
    """
    tag = tag or uuid4().hex
    # With pipes, a background job that inherited them would delay the result until it exits.
    with TemporaryFile() as input_file, TemporaryFile() as stdout, TemporaryFile() as stderr:
        input_file.write(stdin)
        input_file.seek(0)
        options: dict[str, Any] = {
            "cwd": directory,
            "env": {**environment, TAG_VARIABLE: tag},
            "stdin": input_file,
            "stdout": stderr if merge_output else stdout,
            "stderr": stderr,
            "start_new_session": True,
        }
        if inline:
            status = _run_inline(command, options, timeout_s, tag)
        else:
            status = await _run_async(command, options, timeout_s, tag, on_output)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def kill_processes(tag: str, session_id: int | None = None) -> list[int]:
    """End the processes that have `tag` or are in the session `session_id`, and their descendants.

    SIGTERM comes first, because Git removes its lock files on that signal. Return the pids that survive.
    """
    processes: set[psutil.Process] = set()
    for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        processes = set(filter(_is_alive, processes | _find_processes(tag, session_id)))
        if not processes:
            return []
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal_number)
        deadline = time.monotonic() + _GRACE_PERIOD_S
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(_EXIT_POLL_INTERVAL_S)
    return sorted(
        process.pid for process in processes | _find_processes(tag, session_id) if _is_alive(process)
    )


def _run_inline(command: Sequence[str], options: dict[str, Any], timeout_s: float, tag: str) -> int:
    with subprocess.Popen(command, **options) as process:
        try:
            return process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        finally:
            if process.returncode is None:
                kill_processes(tag, process.pid)


async def _run_async(
    command: Sequence[str],
    options: dict[str, Any],
    timeout_s: float,
    tag: str,
    on_output: OutputCallback | None,
) -> int:
    process = await trio.lowlevel.open_process(command, **options)
    try:
        with trio.move_on_after(timeout_s):
            while True:
                with trio.move_on_after(_OUTPUT_POLL_INTERVAL_S):
                    return await process.wait()
                if on_output:
                    on_output(_read_last_line(options["stderr"]))
        raise TimeoutError
    except BaseException:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(kill_processes, tag, process.pid)
            await process.wait()
        raise


def _read_last_line(file: IO[bytes]) -> str:
    # pread leaves the file offset, which the child shares, unchanged.
    offset = max(0, os.fstat(file.fileno()).st_size - _OUTPUT_TAIL_BYTES)
    lines = os.pread(file.fileno(), _OUTPUT_TAIL_BYTES, offset).decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else ""


def _find_processes(tag: str, session_id: int | None) -> set[psutil.Process]:
    matches = set()
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) == session_id or process.environ().get(TAG_VARIABLE) == tag:
                matches |= {process, *process.children(recursive=True)}
    return matches


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
