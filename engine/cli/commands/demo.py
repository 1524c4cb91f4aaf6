"""The `demo` command."""

import sys
from functools import partial

import click
lazy import trio

from ..options import json_option
lazy from .demo_runner import run_demo


@click.command()
@click.option("--stay", is_flag=True, help="Keep the dashboard and the files afterwards, until Ctrl-C.")
@click.option("--fast", is_flag=True, help="Skip the delays that make it easy to follow.")
@json_option
def demo(stay: bool, fast: bool) -> None:
    """Watch a whole mission, with a scripted model. It needs no key.

    It runs on a real OpenCode of its own, in a temporary repository that is removed afterwards.
    """
    sys.exit(trio.run(partial(run_demo, stay=stay, fast=fast)))
