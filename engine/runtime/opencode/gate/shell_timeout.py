"""Terminates a command whose timeout has expired. The plugin measures that time without the pauses."""

import os
import signal
from contextlib import suppress

import trio

from ...interface import RuntimeCallError
from ...timeout import call_with_timeout
from .. import wire
from ..api import Api, make_location_query, quote_segment

_KILL_DELAY_S = 3


async def terminate_shell(api: Api, shell_id: str, directory: str) -> None:
    """Signal the shell's process group. Unlike a deletion through the API, this keeps the command's output."""
    path = f"/api/shell/{quote_segment(shell_id)}"
    with suppress(RuntimeCallError, OSError):
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            shell = (
                await call_with_timeout(
                    lambda: api.get(path, wire.Data[wire.Shell], make_location_query(directory))
                )
            ).data
            if shell.status != "running" or not shell.pid:
                return
            os.killpg(shell.pid, signal_number)
            await trio.sleep(_KILL_DELAY_S)
