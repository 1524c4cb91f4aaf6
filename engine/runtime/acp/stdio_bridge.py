"""An MCP server on standard input and output that forwards to the tool endpoint, for agents without HTTP MCP.

It runs as a script, with the endpoint's URL as its argument, and imports only the standard library.
"""

import os
import sys
import threading
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

_output_lock = threading.Lock()


def forward_message(url: str, message: bytes) -> None:
    headers = {"Authorization": os.environ["MISSIOND_TOOL_AUTHORIZATION"], "Content-Type": "application/json"}
    try:
        response = build_opener(ProxyHandler({})).open(Request(url, message, headers))
    except HTTPError as error:
        response = error
    with response:
        body = response.read()
    if body:
        with _output_lock:
            sys.stdout.buffer.write(body + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    for line in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=forward_message, args=(sys.argv[1], line), daemon=True).start()
