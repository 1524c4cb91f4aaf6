"""A bare ACP client for `benchmarks.agents`. It prompts the agents, and cancels them at a line on its input.

It stores nothing, serves no tools, and does not look for processes that survive.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from itertools import count


class BareSession:
    def __init__(self, command, index):
        self._ids = count(1)
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"MISSIOND_AGENT_SESSION": f"bare-{index}"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._thread = threading.Thread(target=self._run_turn)
        self._thread.start()

    def cancel(self):
        self._write(method="session/cancel", params={"sessionId": self._session_id})

    def wait(self):
        self._thread.join()

    def _run_turn(self):
        self._request("initialize", protocolVersion=1, clientCapabilities={})
        self._session_id = self._request("session/new", cwd=os.getcwd(), mcpServers=[])["sessionId"]
        self._request("session/prompt", sessionId=self._session_id, prompt=[{"type": "text", "text": "Go"}])

    def _request(self, method, **parameters):
        self._write(id=next(self._ids), method=method, params=parameters)
        return next(each for each in map(json.loads, self.process.stdout) if "method" not in each)["result"]

    def _write(self, **fields):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n")
        self.process.stdin.flush()


if __name__ == "__main__":
    print("ready", flush=True)
    sessions = [BareSession(command, index) for index, command in enumerate(json.loads(sys.stdin.readline()))]
    sys.stdin.readline()
    for session in sessions:
        session.cancel()
    for session in sessions:
        session.wait()
    print("cancelled", flush=True)
    for session in sessions:
        os.killpg(session.process.pid, signal.SIGKILL)
