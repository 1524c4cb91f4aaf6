"""A temporary home directory in which missiond has to start OpenCode itself."""

import json
import os
import signal
import socket
from contextlib import asynccontextmanager, suppress

from missiond.runtime.opencode.executable import fetch_executable
from missiond.testing import IsolatedOpenCode


class UserHome:
    def __init__(self, directory, environment):
        self.directory = directory
        self.environment = environment
        self.registration_file = directory / "state/opencode/service.json"

    def read_registration(self):
        return json.loads(self.registration_file.read_text())

    def configure_service(self, **settings):
        file = self.directory / "config/opencode/service.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))

    def kill_service(self):
        with suppress(FileNotFoundError, ProcessLookupError):
            os.killpg(self.read_registration()["pid"], signal.SIGKILL)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@asynccontextmanager
async def create_user_home(directory, model_port):
    """`opencode` is on PATH. Its service has a port of its own, and is killed at the end of the block."""
    for name in ("bin", "tmp"):
        (directory / name).mkdir(parents=True)
    (directory / "bin/opencode").symlink_to(await fetch_executable())
    environment = IsolatedOpenCode(directory, model_port).environment
    home = UserHome(directory, environment | {"PATH": f"{directory / 'bin'}:{os.defpath}"})
    home.configure_service(port=find_free_port())
    try:
        yield home
    finally:
        home.kill_service()
