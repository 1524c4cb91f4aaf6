"""The difference between two trees, by file."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from missiond_protocol.api.review import Diff, FileDiff, FileStatus

from .command import Git
from .errors import format_path

MAX_PATCH_BYTES = 16 * 1024 * 1024
_HEADER = "diff --git "
_STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "R": "renamed"}


class _Counts(NamedTuple):
    added: int
    removed: int
    binary: bool


async def read_diff(git: Git, base: str, tree: str | None, *, with_patches: bool) -> Diff:
    """Compare `base` with `tree`, or with the index if that is None. No external diff driver runs."""
    command = (*(("diff-tree", "-r") if tree else ("diff-index", "--cached")), "-z", "--find-renames")
    revisions = (base, tree, "--") if tree else (base, "--")
    with TemporaryDirectory(prefix="missiond-") as temp_directory:
        output_file = Path(temp_directory, "diff")
        options = ("--raw", f"--output={output_file}", *(["--patch"] if with_patches else []))
        await git.read_text(*command, *options, *revisions)
        records, patches = await git.run_blocking(_read_output, output_file)
    changes = list(_parse_changes(iter(records)))
    # With `--numstat`, Git compares every file a second time, so it is used only if a patch is missing.
    if len(patches) == len(changes):
        counts = list(map(_count_lines, patches))
    else:
        counts = list(_parse_counts(iter(await git.read_records(*command, "--numstat", *revisions))))
    files = [
        FileDiff(
            path=format_path(path),
            old_path=old_path and format_path(old_path),
            status=status,
            added=added,
            removed=removed,
            binary=binary,
            patch="".join(patches[index]) if index < len(patches) else None,
        )
        for index, ((status, old_path, path), (added, removed, binary)) in enumerate(
            zip(changes, counts, strict=True)
        )
    ]
    return Diff(base=base, tree=tree, files=files, truncated=with_patches and len(patches) < len(changes))


def _read_output(output_file: Path) -> tuple[list[str], list[list[str]]]:
    """Return the raw records, and the sections of each whole patch that follows them within the size limit."""
    with output_file.open("rb") as file:
        output = bytearray()
        while b"\0\0" not in output and (chunk := file.read(1024 * 1024)):
            output += chunk
        summary, _, patch_bytes = bytes(output).partition(b"\0\0")
        patch_bytes += file.read(MAX_PATCH_BYTES - len(patch_bytes))
        is_truncated = bool(file.read(1))
    text = "\n" + patch_bytes.decode(errors="replace").removesuffix("\n")
    sections = [f"{_HEADER}{each}\n" for each in text.split(f"\n{_HEADER}")[1:]]
    # A file whose type changed has two sections with the same first line.
    patches = [list(group) for _, group in groupby(sections, lambda section: section.partition("\n")[0])]
    records = [record for record in os.fsdecode(summary).split("\0") if record]
    return records, patches[:-1] if is_truncated else patches


def _parse_changes(records: Iterator[str]) -> Iterator[tuple[FileStatus, str | None, str]]:
    for record in records:
        status = _STATUSES.get(record.rpartition(" ")[2][0], "modified")
        yield status, next(records) if status == "renamed" else None, next(records)


def _parse_counts(records: Iterator[str]) -> Iterator[_Counts]:
    for record in records:
        added, removed, path = record.split("\t", 2)
        if not path:  # The two paths of a rename follow.
            next(records), next(records)
        yield _Counts(int(added.strip("-") or 0), int(removed.strip("-") or 0), added == "-")


def _count_lines(sections: list[str]) -> _Counts:
    hunks = "".join(section.partition("\n@@")[2] for section in sections)
    return _Counts(
        hunks.count("\n+"), hunks.count("\n-"), any("\nBinary files " in each for each in sections)
    )
