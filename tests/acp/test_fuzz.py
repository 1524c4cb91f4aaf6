"""Broken, huge and out-of-order messages fail their own session with a reason, and no other."""

import base64
import json
import random
from itertools import pairwise

import pytest
import trio
from trio.testing import memory_stream_pair

from missiond.runtime import events
from missiond.runtime.acp import wire
from missiond.runtime.acp.connection import Connection, ConnectionClosedError, ProtocolError, decode_payload
from missiond.runtime.acp.recorder import Recorder
from missiond.testing.runtime_conformance.context import build_message
from missiond_protocol.conversation import Message
from tests.acp.support import create_fake_agent, list_marked_processes, open_runtime_context


def encode_update(kind, /, **fields):
    parameters = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return json.dumps({"method": "session/update", "params": parameters}).encode()


REASON_BY_LINE = {
    b"Starting up...": "invalid message",
    b'{"id": 3, "result": {"stopReason"': "invalid message",
    b"\xff\xfe\x00": "invalid message",
    b"[]": "invalid message",
    b'{"method": "x", "params": ' + b"[" * 100_000: "invalid message",
    b'{"id": 99, "result": {}}': "no open request",
    b'{"id": 1, "result": {}}': "no open request",
    b"{}": "no open request",
    b'{"id": 3, "result": {"stopReason": 7}}': "invalid message",
    b'{"id": 3, "error": {"code": 1, "message": "Key sk-abcdefghijkl is bad"}}': "Key [redacted] is bad",
    encode_update("usage_update", used=-1): "invalid message",
    encode_update("tool_call", title="No id"): "invalid message",
}
VALID_LINES = [
    encode_update("agent_message_chunk", content={"type": "text", "text": "Hi \ud83d"}),
    encode_update("tool_call", toolCallId="a", title="ls", kind="execute", rawInput={"command": "ls"}),
    encode_update("tool_call_update", toolCallId="a", status="completed", rawOutput={"n": [1.5, None]}),
    encode_update("tool_call_update", toolCallId="b", content=[{"content": {"text": "out"}}]),
    encode_update("plan", entries=[]),
]


async def test_a_bad_message_fails_only_its_session(tmp_path, directory):
    prompts = {
        f"ACTION raw {base64.b64encode(line + b'\n').decode()}": reason
        for line, reason in REASON_BY_LINE.items()
    }
    async with open_runtime_context(create_fake_agent(tmp_path), directory) as context:
        bystander = await context.create_idle_root()
        await context.runtime.send(bystander, build_message("ACTION pretend"))
        for prompt, expected in (prompts | {"ACTION huge": "a message of more than"}).items():
            root = await context.create_idle_root()
            await context.runtime.send(root, build_message(prompt))
            ended = await context.wait_for_event(events.TurnEnded, session_id=root)
            assert (ended.outcome, expected in (ended.reason or "")) == ("failed", True), (ended, expected)
            assert list_marked_processes(root) == []
        assert await context.filter_active(bystander)

        await context.runtime.send(root, build_message("Hello"))
        assert await context.wait_for_turn_end(root) == "succeeded"


async def read_stream(chunks):
    """Return the type of the error that ends the connection, and the saved messages."""
    saved = []
    recorder = Recorder(
        "s", lambda: Message(id="m", role="assistant", created_at=0), saved.append, lambda _: None
    )

    def handle_message(method, request_id, parameters):
        update = decode_payload(parameters, wire.Notification).update
        recorder.record_update(decode_payload(update, wire.UpdateKind).session_update, update)

    ours, theirs = memory_stream_pair()

    async def write_chunks():
        for chunk in chunks:
            await theirs.send_all(chunk)
        await theirs.send_eof()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_chunks)
        with pytest.raises((ProtocolError, ConnectionClosedError)) as raised:
            await Connection(ours, handle_message).run()
    recorder.finish()
    return raised.type, saved


def split_randomly(generator, data):
    offsets = [0, *sorted(generator.sample(range(len(data)), 4)), len(data)]
    return [data[start:end] for start, end in pairwise(offsets)]


async def test_chunk_boundaries_and_blank_lines_do_not_change_the_result():
    generator, data = random.Random(1), b"\r\n\n".join(VALID_LINES) + b"\n"
    expected = await read_stream([data])
    assert (expected[0], expected[1][0].text) == (ConnectionClosedError, "Hi \ufffd")
    for _ in range(50):
        assert await read_stream(split_randomly(generator, data)) == expected


async def test_mutated_streams_raise_only_connection_errors():
    generator, error_types = random.Random(2), set()
    replacements = [b"", b"null", b"[", b'"', b"\n", b"1e999", b"\\ud800", b"\xff", b"{}", b"9" * 30]
    for _ in range(1_000):
        data = bytearray(b"\n".join(generator.choices(VALID_LINES, k=4)) + b"\n")
        for _ in range(generator.randint(1, 3)):
            offset = generator.randrange(len(data))
            data[offset : offset + generator.randint(0, 6)] = generator.choice(replacements)
        error_type, _ = await read_stream(split_randomly(generator, bytes(data)))
        error_types.add(error_type)
    assert error_types == {ProtocolError, ConnectionClosedError}
