"""What a release has stored opens, whole, in every later one. These files are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import trio

import missiond
from missiond.journal.sqlite_schema import FORMAT
from missiond.kernel import JOURNAL_FILE
from missiond.testing import SimulatedRuntime
from tests.stored_formats.write import read_everything
from tests.stored_formats.write_requests import send_requests


def without_later_fields(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_later_fields(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_later_fields, now, then, strict=False))
    return now


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_journal_of_each_format_reads_as_it_did(tmp_path, autojump_clock, version):
    expected = Path(__file__).with_name(f"format-{version}.json")
    shutil.copy(expected.with_suffix(".sqlite3"), tmp_path / JOURNAL_FILE)
    async with missiond.open_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
        now = await read_everything(kernel)
    then = json.loads(expected.read_text())
    assert all(then.values())
    assert without_later_fields(now, then) == then


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_requests_that_a_release_stored_are_replayed(tmp_path, autojump_clock, version):
    shutil.copy(Path(__file__).with_name(f"requests-{version}.sqlite3"), tmp_path / JOURNAL_FILE)
    async with missiond.open_kernel(tmp_path, runtime=SimulatedRuntime()) as kernel:
        (workspace,) = await kernel.workspaces()
        await trio.sleep(60)
        (mission,), (schedule,) = (await workspace.snapshot()).missions, await workspace.schedules()
        assert await send_requests(kernel) == (mission.revision, schedule.revision)
        assert (len((await workspace.snapshot()).missions), len(await workspace.schedules())) == (1, 1)
