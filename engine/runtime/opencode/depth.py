"""The subagent depth limit of a location. OpenCode has no API to set it, but watches its configuration files.

The limit is in the `experimental` block, which OpenCode does not merge: the block with the highest priority hides
all the others. So a new block copies the settings that it hides, and a block that has only such copies is
removed.
"""

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import Conflict, InvalidInput

from . import jsonc, wire
from .api import Api, make_location_query
from .capabilities import CapabilityCache

_KEYS = _BLOCK, _DEPTH = ("experimental", "subagent_depth")
_FILE_NAMES = (".opencode/opencode.jsonc", ".opencode/opencode.json", "opencode.jsonc", "opencode.json")
"""A location's configuration files, by descending priority."""
_NEW_FILE_NAME = "opencode.jsonc"
_MAX_SAFE_INTEGER = 2**53 - 1
_RELOAD_TIMEOUT_S = 5
_RELOAD_POLL_S = 0.05


@dataclass(frozen=True)
class _ConfigFile:
    path: Path
    text: str
    """Empty when there is no file."""
    override: int | None

    @property
    def expectation(self) -> str:
        return hashlib.sha256(f"{self.path}\0{self.text}".encode(errors="surrogateescape")).hexdigest()


class DepthEditor:
    def __init__(self, api: Api, capabilities: CapabilityCache, *, is_local: bool) -> None:
        self._api = api
        self._capabilities = capabilities
        self._is_local = is_local
        self._saving = trio.Lock()

    async def read(self, directory: str) -> SubagentDepth:
        capabilities = await self._capabilities.get()
        effective = _get_effective_block(await self._list_documents(directory)).get(
            _DEPTH, capabilities.default_depth
        )
        depth = SubagentDepth(location=directory, available=False, effective=effective)
        declared = capabilities.depth_schema if self._is_local else None
        if declared is None or declared.minimum is None:
            return depth
        file = await trio.to_thread.run_sync(_read_file, Path(directory))
        return replace(
            depth,
            available=True,
            override=file.override,
            minimum=declared.minimum,
            maximum=_MAX_SAFE_INTEGER if declared.maximum is None else declared.maximum,
            file=str(file.path),
            expectation=file.expectation,
        )

    async def save(self, directory: str, depth: int | None, expectation: str) -> SubagentDepth:
        async with self._saving:
            current = await self.read(directory)
            if current.minimum is None or current.maximum is None:
                raise Conflict(
                    "depth-unavailable", "The subagent depth of this runtime cannot be set from here."
                )
            if depth is not None and not current.minimum <= depth <= current.maximum:
                raise InvalidInput(
                    "invalid-input", f"The depth must be from {current.minimum} to {current.maximum}."
                )
            lower_priority = [
                each
                for each in await self._list_documents(directory)
                if each.path not in (None, current.file)
            ]
            await trio.to_thread.run_sync(
                _write_file, Path(directory), depth, expectation, _get_effective_block(lower_priority)
            )
            with trio.move_on_after(_RELOAD_TIMEOUT_S) as reloading:
                while _get_loaded_depth(await self._list_documents(directory), current.file) != depth:  # noqa: ASYNC110
                    await trio.sleep(_RELOAD_POLL_S)
            saved = await self.read(directory)
            return replace(saved, effective=None) if reloading.cancelled_caught else saved

    async def _list_documents(self, directory: str) -> list[wire.ConfigEntry]:
        """List the configuration documents by ascending priority."""
        return await self._api.get("/api/config", list[wire.ConfigEntry], make_location_query(directory))


def _get_effective_block(documents: list[wire.ConfigEntry]) -> dict[str, Any]:
    blocks = (document.info.experimental for document in reversed(documents))
    return next((block for block in blocks if block is not None), {})


def _get_loaded_depth(documents: list[wire.ConfigEntry], path: str | None) -> int | None:
    return _get_effective_block([document for document in documents if document.path == path]).get(_DEPTH)


def _read_file(directory: Path) -> _ConfigFile:
    """Read the file whose block is effective, else the existing file with the highest priority, else a new one."""
    files = [_parse_file(directory / name) for name in _FILE_NAMES if (directory / name).exists()]
    files.sort(key=lambda file: jsonc.read_value(file.text, [_BLOCK]) is None)
    return files[0] if files else _ConfigFile(directory / _NEW_FILE_NAME, "", None)


def _parse_file(path: Path) -> _ConfigFile:
    try:
        text = path.read_bytes().decode()
        value = jsonc.read_value(text, _KEYS)
    except (OSError, ValueError) as error:
        raise Conflict("depth-unavailable", f"{path} cannot be read: {error}.") from error
    return _ConfigFile(path, text, int(value) if value and value.isdecimal() else None)


def _edit_text(text: str, depth: int | None, inherited: dict[str, Any]) -> str:
    # Policies are the only setting that OpenCode merges from every file.
    hidden = {name: value for name, value in inherited.items() if name not in (_DEPTH, "policies")}
    if depth is not None:
        if jsonc.read_value(text, [_BLOCK]) is None:
            return jsonc.write_value(text, [_BLOCK], {_DEPTH: depth} | hidden)
        return jsonc.write_value(text, _KEYS, depth)
    text = jsonc.remove_value(text, _KEYS)
    if "".join((jsonc.read_value(text, [_BLOCK]) or "").split()) in (
        "{}",
        "".join(json.dumps(hidden).split()),
    ):
        return jsonc.remove_value(text, [_BLOCK])
    return text


def _write_file(directory: Path, depth: int | None, expectation: str, inherited: dict[str, Any]) -> None:
    file = _read_file(directory)
    if file.expectation != expectation:
        raise Conflict("depth-conflict", f"{file.path} has changed since it was read. Read it again.")
    text = _edit_text(file.text, depth, inherited)
    if text == file.text:
        return
    target = file.path.resolve()
    if not target.is_relative_to(directory.resolve()):
        raise Conflict("depth-unavailable", f"{file.path} is a link to a file outside this location.")
    try:
        if _is_empty_generated_file(file.path, text):
            file.path.unlink()
        else:
            _replace_content(target, text.encode())
    except OSError as error:
        raise Conflict("depth-unavailable", f"{file.path} cannot be written: {error.strerror}.") from error


def _is_empty_generated_file(path: Path, text: str) -> bool:
    is_empty = path.name == _NEW_FILE_NAME and "".join(text.split()) == "{}"
    return is_empty and not path.is_symlink() and path.stat().st_nlink == 1


def _replace_content(target: Path, content: bytes) -> None:
    """Rename a new file over `target`, unless that would change its owner or split its hard links."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".missiond-") as temp_directory:
        temp_path = Path(temp_directory, target.name)
        temp_path.touch()
        _overwrite_file(temp_path, content)
        if target.exists():
            original, created = target.stat(), temp_path.stat()
            if original.st_nlink > 1 or (original.st_uid, original.st_gid) != (
                created.st_uid,
                created.st_gid,
            ):
                temp_path.unlink()  # it proved that the disk has space for `content`
                _overwrite_file(target, content)
                return
            temp_path.chmod(original.st_mode)
        temp_path.replace(target)


def _overwrite_file(path: Path, content: bytes) -> None:
    with path.open("r+b") as output:
        output.write(content)
        output.truncate()
        os.fsync(output.fileno())
