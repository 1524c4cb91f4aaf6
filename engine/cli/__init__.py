"""The command-line interface. Modules are imported on first use, to keep startup fast."""

import gc
import io
import sys

lazy from .app import missiond


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # some locales cannot encode the status symbols
    try:
        missiond(prog_name="missiond")
    finally:
        gc.freeze()  # The collections at interpreter exit would take a fifth of a short command's time.
