"""An exclusive lock between processes."""

import fcntl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

_LOCK_RETRY_S = 0.2


@asynccontextmanager
async def lock_file(path: Path) -> AsyncIterator[None]:
    with path.open("w") as lock:
        while not _try_lock(lock.fileno()):  # noqa: ASYNC110 - a blocking flock cannot be cancelled
            await trio.sleep(_LOCK_RETRY_S)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
