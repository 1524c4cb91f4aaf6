"""Applying changes of `missiond.toml` to a running daemon."""

import logging
from collections.abc import Callable

import trio
from msgspec.structs import replace

from missiond_protocol.api.server import SettingsStatus

from ..common.config import Config, ConfigError, redact_config
from ..common.settings import RELOADABLE_SETTINGS
from ..kernel import Kernel

_log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 5
_READ_TIMEOUT_S = 2

_RELOADABLE = (*RELOADABLE_SETTINGS, "log_level")


class SettingsReloader:
    """Calls `load` to read the settings, and passes changes to `on_change` and then the kernel."""

    def __init__(
        self,
        kernel: Kernel,
        config: Config,
        load: Callable[[], Config] | None,
        on_change: Callable[[Config], None] | None,
    ) -> None:
        self._kernel = kernel
        self._config = config
        self._load = load
        self._on_change = on_change
        self._restart_required: list[str] = []
        self._error: str | None = None
        self._lock = trio.Lock()

    def get_status(self) -> SettingsStatus:
        return SettingsStatus(
            settings=redact_config(self._config), restart_required=self._restart_required, error=self._error
        )

    async def poll(self) -> None:
        """Reload periodically, for work that starts without a request, such as a scheduled run."""
        while self._load:
            await trio.sleep(_POLL_INTERVAL_S)
            await self.reload()

    async def reload(self) -> None:
        """Apply the current file. If it is invalid or unreadable, keep the previous settings."""
        if self._load is None:
            return
        with trio.move_on_after(_READ_TIMEOUT_S):
            async with self._lock:
                try:
                    loaded = await trio.to_thread.run_sync(self._load, abandon_on_cancel=True)
                except ConfigError as error:
                    if error.message != self._error:
                        _log.error("The changed settings were not applied: %s", error.message)
                    self._error = error.message
                else:
                    self._error = None
                    self._apply_config(loaded)

    def _apply_config(self, loaded: Config) -> None:
        changed = [
            name for name in Config.__struct_fields__ if getattr(loaded, name) != getattr(self._config, name)
        ]
        if reloadable := {name: getattr(loaded, name) for name in changed if name in _RELOADABLE}:
            self._config = replace(self._config, **reloadable)
            if self._on_change:
                self._on_change(self._config)
            self._kernel.update_settings(self._config.settings)
            _log.info("Applied the changed settings: %s", ", ".join(reloadable))
        restart_required = [name for name in changed if name not in _RELOADABLE]
        if restart_required and restart_required != self._restart_required:
            _log.warning("These changed settings need a restart: %s", ", ".join(restart_required))
        self._restart_required = restart_required
