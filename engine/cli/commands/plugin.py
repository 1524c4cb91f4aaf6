"""The `plugin` commands, which manage the gate plugin in OpenCode's configuration directory."""

import os

import click

from ..options import json_option
from ..output import print_result, to_line
lazy from ...runtime.opencode.gate.installer import PluginFile

_STATUS_TEXTS = {
    "current": "The plugin is installed at {path}.",
    "outdated": "The plugin at {path} is from another version. The daemon updates it when it next connects.",
    "missing": "The plugin is not installed. The daemon writes it to {path} when a mission needs it.",
    "removed": "The plugin is removed, and stays so until `missiond plugin install`.",
    "foreign": "{path} was not written by missiond. Rename it, so that the plugin can be installed.",
}


@click.group()
def plugin() -> None:
    """Manage the OpenCode plugin that gates model requests.

    Without it, Pause interrupts turns instead of suspending them, and budgets are checked after the spending.
    """


@plugin.command("status")
@json_option
def show_status() -> None:
    """Show whether the plugin is installed. `doctor` shows whether it is connected."""
    _print_status(PluginFile(os.environ))


@plugin.command("install")
@json_option
def install_plugin() -> None:
    """Install or update the plugin."""
    plugin_file = PluginFile(os.environ)
    plugin_file.install()
    _print_status(plugin_file)


@plugin.command("remove")
@json_option
def remove_plugin() -> None:
    """Remove the plugin, and keep the daemon from installing it again."""
    plugin_file = PluginFile(os.environ)
    plugin_file.remove(opt_out=True)
    _print_status(plugin_file)


def _print_status(plugin_file: PluginFile) -> None:
    status, path = plugin_file.get_status(), str(plugin_file.path)
    print_result({"status": status, "path": path}, to_line(_STATUS_TEXTS[status].format(path=path)))
