"""Trio shuffles runnable tasks and has no public way to seed that. Only this module uses its private hook."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from trio._core import _run


@contextmanager
def seed_task_order(seed: int) -> Iterator[None]:
    with patch.multiple(_run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=Random(seed)):
        yield
