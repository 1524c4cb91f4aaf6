"""Reads the agents and models of a location, which OpenCode may list before its plugins have loaded."""

import trio

from missiond_protocol.selection import Catalog

from ..interface import RuntimeCallError, RuntimeRequestError, RuntimeUnavailableError
from . import translate, wire
from .api import Api, make_location_query

_POLL_INTERVAL_S = 0.1
_LOAD_TIMEOUT_S = 5


async def read_catalog(api: Api, directory: str) -> Catalog:
    """Poll until plugins, agents and models are all listed. After the timeout, return what there is."""
    deadline = trio.current_time() + _LOAD_TIMEOUT_S
    while True:
        is_last_attempt = trio.current_time() >= deadline
        try:
            # Plugins add providers, and are listed only after they have been activated.
            has_plugins = await _has_plugins(api, directory)
            agents = await api.get("/api/agent", wire.Data[list[wire.Agent]], make_location_query(directory))
            models = await api.get("/api/model", wire.Data[list[wire.Model]], make_location_query(directory))
            if is_last_attempt or (has_plugins and agents.data and models.data):
                default = await api.get(
                    "/api/model/default", wire.Data[wire.Model | None], make_location_query(directory)
                )
                return translate.convert_catalog(agents.data, models.data, default.data)
        except RuntimeCallError as error:  # HTTP 503 while plugins activate
            if is_last_attempt or isinstance(error, RuntimeUnavailableError | RuntimeRequestError):
                raise
        await trio.sleep(_POLL_INTERVAL_S)


async def _has_plugins(api: Api, directory: str) -> bool:
    try:
        return bool(
            (await api.get("/api/plugin", wire.Data[list[object]], make_location_query(directory))).data
        )
    except RuntimeUnavailableError:
        return True  # this version lacks the route, or the next call fails too
