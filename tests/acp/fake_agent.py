"""An ACP agent with only the mandatory methods. The last text of a prompt selects its behaviour.

It appends each prompt to `prompts.jsonl` in its working directory.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time


def write_message(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def write_update(kind, **fields):
    write_message(
        method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    )


def write_text(text):
    write_update("agent_message_chunk", content={"type": "text", "text": text})


def call_tool(server, name, arguments):
    environment = {variable["name"]: variable["value"] for variable in server["env"]}
    command = [server["command"], *server["args"]]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bridge:
        request = {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        bridge.stdin.write(json.dumps(request).encode() + b"\n")
        bridge.stdin.flush()
        return json.loads(bridge.stdout.readline())["result"]["content"][0]["text"]


def handle_prompt(request_id, text, server):
    action, _, argument = text.rpartition("ACTION ")[2].partition("\n")[0].partition(" ")
    write_update("tool_call", toolCallId=f"call-{request_id}", title=action, status="completed")
    match action:
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.Popen(["sleep", "170"], start_new_session=True)
            time.sleep(170)
        case "flood":
            while True:
                write_text("x" * 100)
        case "pretend":  # acknowledges the cancellation, and keeps running
            sys.stdin.readline()
            write_message(id=request_id, result={"stopReason": "cancelled"})
            time.sleep(170)
        case "unprompted":
            write_message(id=request_id, result={"stopReason": "end_turn"})
            while not os.path.exists("trigger"):
                time.sleep(0.01)
            write_text("A turn of my own.")
            time.sleep(170)
        case "raw":
            sys.stdout.buffer.write(base64.b64decode(argument))
            sys.stdout.flush()
        case "huge":
            while True:
                sys.stdout.write("x" * 65_536)
        case "exit":
            sys.exit("Out of memory")
        case "spend":
            for step in range(10_000):
                write_update("usage_update", used=1_000, size=100_000)
                write_update("tool_call", toolCallId=f"step-{step}", title=f"Step {step}", status="completed")
                time.sleep(0.01)
        case "report":
            write_text(
                call_tool(server, "report", {"final": True, "outcome": "completed", "summary": argument})
            )
        case _:
            write_text("Done.")
    write_message(id=request_id, result={"stopReason": "end_turn"})


def serve():
    server = None
    while line := sys.stdin.readline():
        request = json.loads(line)
        match request.get("method"):
            case "initialize":
                write_message(id=request["id"], result={"protocolVersion": 1})
            case "session/new":
                (server,) = request["params"]["mcpServers"]
                write_message(id=request["id"], result={"sessionId": "s"})
            case "session/prompt":
                texts = [block["text"] for block in request["params"]["prompt"]]
                with open("prompts.jsonl", "a") as log:
                    print(
                        json.dumps({"pid": os.getpid(), "texts": texts, "shell": os.environ.get("SHELL")}),
                        file=log,
                    )
                is_opening = len(texts) == 2 and texts[0].startswith("<mission-context>")
                handle_prompt(request["id"], "\n".join(texts) if is_opening else texts[-1], server)


serve()
