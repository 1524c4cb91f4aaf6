"""The features of the connected OpenCode version, read from its own OpenAPI document."""

import re

import msgspec

from missiond_protocol.base import Record

from . import wire
from .api import Api
from .executable import PINNED_VERSION

JOBS_PATH = "/api/experimental/job"

_DEPTH_PROPERTY_PATH = ("experimental", "subagent_depth")


class Capabilities(Record):
    version: str
    has_jobs: bool
    depth_schema: wire.Schema | None

    @property
    def untested_version(self) -> str | None:
        return None if self.version == PINNED_VERSION else self.version

    @property
    def default_depth(self) -> int | None:
        """The documented default, else that of the known versions. None for a version between those."""
        description = self.depth_schema.description if self.depth_schema else ""
        if documented := re.search(r"Defaults to (\d+)", description):
            return int(documented[1])
        version = tuple(map(int, re.findall(r"\d+", self.version)[:3]))
        if (2,) <= version <= (2, 2, 5):
            return 1
        return 2 if version >= (2, 8, 1) else None


class _Document(wire.OpenApi):
    paths: dict[str, msgspec.Raw] = {}


class CapabilityCache:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._is_stale = True
        self.latest: Capabilities | None = None

    def invalidate(self) -> None:
        """Mark the cache as stale after a lost connection, since the server may restart as another version."""
        self._is_stale = True

    async def get(self) -> Capabilities:
        if self.latest is None or self._is_stale:
            version = (await self._api.get("/api/info", wire.ServerInfo)).version
            if self.latest is None or self.latest.version != version:
                self.latest = await self._read_document(version)
            self._is_stale = False
        return self.latest

    async def _read_document(self, version: str) -> Capabilities:
        document = await self._api.get("/openapi.json", _Document)
        schema = document.components.schemas.get("Config.InfoEncoded")
        for key in _DEPTH_PROPERTY_PATH:
            schema = schema.properties.get(key) if schema else None
        return Capabilities(version=version, has_jobs=JOBS_PATH in document.paths, depth_schema=schema)
