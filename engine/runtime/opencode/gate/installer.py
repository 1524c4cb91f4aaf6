"""The plugin's file in OpenCode's configuration directory. A running server loads it without a restart."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ..service import get_config_directory

type PluginStatus = Literal["current", "outdated", "missing", "removed", "foreign"]
"""`removed`: the user has opted out. `foreign`: another program's file has the plugin's name."""

_SOURCE_PATH = Path(__file__).with_name("missiond.js")
_HEADER = b"// missiond gate plugin."


class PluginFile:
    """The plugin of the OpenCode that runs with `environment`. The methods raise `OSError`."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        config_directory = get_config_directory(environment)
        self.path = config_directory / "plugins" / _SOURCE_PATH.name
        self._opt_out_path = config_directory / "missiond-plugin.removed"

    def get_status(self) -> PluginStatus:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return "removed" if self._opt_out_path.exists() else "missing"
        if content == _SOURCE_PATH.read_bytes():
            return "current"
        return "outdated" if content.startswith(_HEADER) else "foreign"

    def install(self) -> bool:
        """Write the current version and clear the opt-out. Return whether the file changed."""
        status = self._get_own_status()
        self._opt_out_path.unlink(missing_ok=True)
        if status == "current":
            return False
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # OpenCode watches the directory, and must never load a partial file.
        temp_path = self.path.with_suffix(f".{secrets.token_hex(4)}.tmp")
        try:
            temp_path.write_bytes(_SOURCE_PATH.read_bytes())
            os.replace(temp_path, self.path)
        finally:
            temp_path.unlink(missing_ok=True)
        return True

    def remove(self, *, opt_out: bool) -> None:
        """With `opt_out`, no daemon installs the plugin again until `install` is called."""
        self._get_own_status()
        if opt_out:
            self._opt_out_path.parent.mkdir(parents=True, exist_ok=True)
            self._opt_out_path.write_text("`missiond plugin install` deletes this file.\n")
        self.path.unlink(missing_ok=True)

    def _get_own_status(self) -> PluginStatus:
        if (status := self.get_status()) == "foreign":
            raise FileExistsError(f"{self.path} was not written by missiond. Rename it.")
        return status
