"""The process behind `relay.py`: an isolated OpenCode, a kernel, one mission, and the requests that wait."""

import json
import socket
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import trio
from relay import ENDING, SOCKET

import missiond
from missiond.runtime.opencode import OpenCode
from missiond.testing import Call, IsolatedOpenCode, ScriptedModel, Turn
from missiond.testing.model_request import ModelRequest
from missiond_protocol.api.missions import GetMission
from missiond_protocol.api.people import Answer, ListAttention
from missiond_protocol.errors import MissionError
from missiond_protocol.parsing import parse
from missiond_protocol.plan_file import parse_plan_file

PAGE_CHARACTERS = 24_000  # under what a coding agent's shell tool shows of one command
TIMEOUT_S = 45
LIFETIME_S = 3 * 3_600
CONTESTANTS = {
    "model-a": {"model": {"providerID": "scripted", "id": "deep"}},
    "model-b": {"model": {"providerID": "scripted", "id": "unpriced"}},
}


class RelayedCall(msgspec.Struct, forbid_unknown_fields=True):
    tool: str
    arguments: dict[str, Any] = {}


class Reply(msgspec.Struct, forbid_unknown_fields=True):
    text: str = ""
    calls: list[RelayedCall] = []


@dataclass
class Waiting:
    request: ModelRequest
    reply: Reply | None = None
    replied: trio.Event = field(default_factory=trio.Event)


class Presenter:
    """Words each request, leaving out what the outside model has read before."""

    def __init__(self) -> None:
        self._tools_shown: set[str] = set()
        self._messages_shown: dict[str, list[dict[str, Any]]] = {}

    def request(self, number: str, request: ModelRequest) -> str:
        shown = self._messages_shown.get(request.session_id, [])
        self._messages_shown[request.session_id] = request.messages
        kind = f"a subagent of {request.parent_id}" if request.parent_id else "a root"
        lines = [
            f"=== REQUEST {number}: session {request.session_id} ({kind}{'' if shown else ', new'})",
            f"Tools on offer: {', '.join(request.tools)}",
        ]
        for tool in (each["function"] for each in request.body.get("tools", [])):
            if tool["name"] not in self._tools_shown:
                self._tools_shown.add(tool["name"])
                schema = json.dumps(tool["parameters"], separators=(",", ":"), ensure_ascii=False)
                lines.append(f"--- tool {tool['name']}\n{tool['description']}\n{schema}")
        called = {
            call["id"]: call["function"]["name"]
            for message in request.messages
            for call in message.get("tool_calls") or []
        }
        for position, message in enumerate(request.messages):
            if message["role"] != "assistant" and shown[position : position + 1] != [message]:
                label = f"result of {called.get(message.get('tool_call_id'))}"
                text = ModelRequest("", None, {"messages": [message]}).text
                lines.append(f"--- {label if message['role'] == 'tool' else message['role']}\n{text}")
        return "\n".join([*lines, f"=== END OF REQUEST {number}"])


class Relay:
    def __init__(self) -> None:
        self.kernel: Any = None
        self.where: dict[str, str] = {}
        self.ended = trio.Event()
        self._waiting: dict[str, Waiting] = {}
        self._numbers = map(str, count(1))
        self._shown: set[str] = set()
        self._pages: list[str] = []
        self._presenter = Presenter()

    async def play(self, turn: Turn) -> str:
        while True:
            number = next(self._numbers)
            waiting = self._waiting[number] = Waiting(turn.request)
            try:
                await waiting.replied.wait()
            finally:
                self._waiting.pop(number, None)
            if not waiting.reply.calls:
                return waiting.reply.text
            calls = (Call(call.tool, call.arguments) for call in waiting.reply.calls)
            await turn.call_all(*calls, text=waiting.reply.text)

    async def serve(self, stream: trio.SocketStream) -> None:
        with stream.socket, suppress(trio.BrokenResourceError):
            command = json.loads(b"".join([chunk async for chunk in stream]))
            try:
                output = await self._perform(**command)
            except (MissionError, msgspec.MsgspecError) as error:
                output = f"Not accepted: {error}. Send it again."
            record(f">>> {command['command']} {command['id']}\n{command['body']}\n{output}\n")
            await stream.send_all(output.encode())
        if await trio.Path(ENDING).exists():
            self.ended.set()

    async def _perform(self, command: str, id: str, body: str) -> str:
        if command == "stop":
            return await self._end()
        if command == "answer":
            address = {"workspaceID": self.where["workspace_id"], "itemID": id}
            await self.kernel.perform(parse(msgspec.json.decode(body, type=dict) | address, Answer))
        if command == "reply":
            reply = msgspec.json.decode(body, type=Reply)
            if (waiting := self._waiting.pop(id, None)) is None:
                return f"Request {id} is not open. Run `next`."
            waiting.reply = reply
            waiting.replied.set()
        if not self._pages:
            self._pages = pages(await self._next())
        page = self._pages.pop(0)
        return f"{page}\n=== MORE FOLLOWS: run `next` before you reply" if self._pages else page

    async def _next(self) -> str:
        started = trio.current_time()
        while True:
            view = await self.kernel.perform(GetMission(**self.where))
            if view.mission.status != "active":
                return await self._end()
            for number, waiting in self._waiting.items():
                if number not in self._shown:
                    self._shown.add(number)
                    return self._presenter.request(number, waiting.request)
            items = (await self.kernel.perform(ListAttention(**self.where))).items
            for item in items:
                if item.id not in self._shown:
                    self._shown.add(item.id)
                    return (
                        f"=== FOR THE PERSON (use `answer {item.id}`)\n{msgspec.json.encode(item).decode()}"
                    )
            unanswered = [*self._waiting, *(item.id for item in items)]
            if trio.current_time() - started > (3 if unanswered else TIMEOUT_S):
                states = ", ".join(actor.state for actor in view.activity.actors)
                return f"=== NOTHING NEW. Unanswered: {', '.join(unanswered) or 'none'}. Actors: {states}."
            await trio.sleep(0.2)

    async def _end(self) -> str:
        mission = (await self.kernel.perform(GetMission(**self.where))).mission
        ending = f"=== THE MISSION HAS ENDED: {mission.status if mission.status != 'active' else 'cut short'}"
        await trio.Path("mission.json").write_bytes(msgspec.json.format(msgspec.json.encode(mission)))
        await trio.Path(ENDING).write_text(ending)
        self._pages.clear()
        return ending


def record(text: str) -> None:
    with open("transcript.txt", "a", encoding="utf-8") as transcript:
        transcript.write(text)


def pages(text: str) -> list[str]:
    return textwrap.wrap(
        text, PAGE_CHARACTERS, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False
    )


async def main(options: dict[str, str]) -> None:
    run, relay = Path(options["run"]), Relay()
    async with (
        ScriptedModel(relay.play).serving() as model,
        IsolatedOpenCode(run / "opencode", model.port, permissive=False) as server,
        missiond.open_kernel(run / "data", runtime=OpenCode(server.url, server.password)) as kernel,
        trio.open_nursery() as nursery,
    ):
        workspace = await kernel.open_workspace(options["directory"])
        plan = options["plan"] and parse_plan_file(await trio.Path(options["plan"]).read_text()).plan
        mission = await workspace.create_mission(
            options["objective"],
            template=options["playbook"],
            task_mode=options["task_mode"],
            plan=plan,
            worktree=bool(plan),
            profiles={"roles": CONTESTANTS} if options["playbook"] == "compare" else None,
        )
        relay.kernel, relay.where = kernel, {"workspace_id": workspace.id, "mission_id": mission.id}
        await mission.play()
        listening = trio.socket.socket(socket.AF_UNIX)
        await listening.bind(SOCKET)
        listening.listen()
        await nursery.start(trio.serve_listeners, relay.serve, [trio.SocketListener(listening)])
        print(f"Mission {mission.id} is running.", flush=True)
        with trio.move_on_after(LIFETIME_S):
            await relay.ended.wait()
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, json.loads(sys.argv[1]))
