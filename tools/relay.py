"""Play the model behind a real mission, to find out what in the prompts and errors misleads one.

    relay.py RUN start DIRECTORY OBJECTIVE [--playbook debug] [--task-mode independent] [--plan FILE]
    relay.py RUN next          wait for the next model request or question, and print it
    relay.py RUN reply ID      answer a request, then do `next`. On standard input, either
                                 {"text": "…"}, which ends that session's turn, or
                                 {"calls": [{"tool": "shell", "arguments": {"command": "ls"}}, …]}
    relay.py RUN answer ID     answer as the person, then do `next`. On standard input, either
                                 {"answer": {"q0": "…"}} or {"decision": "once"}
    relay.py RUN stop

RUN is a new directory for this run. It keeps `transcript.txt` and, at the end, `mission.json`. The mission runs
on an isolated OpenCode with its default agents and permissions, whose tools really act on DIRECTORY.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

SOCKET = "relay.sock"
ENDING = "ending.txt"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=os.path.abspath, metavar="RUN")
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("start")
    start.add_argument("directory", type=os.path.abspath)
    start.add_argument("objective")
    start.add_argument("--playbook", default="custom")
    start.add_argument("--task-mode", choices=["native", "independent", "auto"])
    start.add_argument("--plan", type=os.path.abspath, help="a plan file, whose tasks run in worktrees")
    for name in ("reply", "answer"):
        commands.add_parser(name).add_argument("id")
    for name in ("next", "stop"):
        commands.add_parser(name)
    return parser.parse_args()


def start(arguments: argparse.Namespace) -> None:
    run = Path(arguments.run)
    try:
        run.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        sys.exit(f"{run} exists. Give each run a new folder.")
    with (run / "stderr.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("relay_server.py"), json.dumps(vars(arguments))],
            cwd=run,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    print(server.stdout.readline().strip() or sys.exit((run / "stderr.log").read_text()))


def send(arguments: argparse.Namespace) -> None:
    body = sys.stdin.read() if arguments.command in ("reply", "answer") else ""
    command = {"command": arguments.command, "id": getattr(arguments, "id", ""), "body": body}
    try:
        os.chdir(arguments.run)  # a socket's path may be only about a hundred bytes long
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(SOCKET)
            connection.sendall(json.dumps(command).encode())
            connection.shutdown(socket.SHUT_WR)
            print(connection.makefile(encoding="utf-8").read())
    except OSError:
        ending = Path(arguments.run, ENDING)
        print(ending.read_text() if ending.exists() else sys.exit(f"No relay is running in {arguments.run}."))


if __name__ == "__main__":
    arguments = parse_arguments()
    (start if arguments.command == "start" else send)(arguments)
