"""The MCP endpoint by itself."""

import json

import httpx
import httpx2
import pytest
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from missiond.runtime.tool_endpoint import MAX_BODY_BYTES, ToolEndpoint


@pytest.fixture
async def endpoint(host, nursery):
    endpoint = ToolEndpoint(host, bind="127.0.0.1", port=0, url=None)
    await nursery.start(endpoint.serve)
    return endpoint


@pytest.fixture
async def post(endpoint):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:

        async def post(content, authorization=endpoint.authorization):
            headers = {"authorization": authorization}
            return await client.post(endpoint.get_url("/repo"), content=content, headers=headers)

        yield post


def make_tool_call(arguments="{}", meta='{"ai.opencode/sessionID":"ses_a"}'):
    params = f'{{"name":"inspect","arguments":{arguments},"_meta":{meta}}}'
    return f'{{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{params}}}'


def read_result(response):
    return json.loads(response.json()["result"]["content"][0]["text"])


async def test_the_official_client_lists_and_calls_tools(endpoint):
    async with (
        httpx2.AsyncClient(headers={"authorization": endpoint.authorization}, trust_env=False) as http,
        Client(streamable_http_client(endpoint.get_url("/a/mcp/b"), http_client=http)) as client,
    ):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["inspect"]
        result = await client.call_tool("inspect", {}, meta={"ai.opencode/sessionID": "ses_a"})
    assert json.loads(result.content[0].text)["location"] == "/a/mcp/b"


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Bearer é".encode()])
async def test_the_token_is_required(post, authorization):
    assert (await post(make_tool_call(), authorization)).status_code == 401


async def test_a_call_must_name_its_session(post):
    assert read_result(await post(make_tool_call(meta="{}")))["code"] == "session-not-found"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("{", -32700),
        (b'{"method":"\xff"}', -32700),
        (make_tool_call('{"a":' + "[" * 100_000 + "]" * 100_000 + "}"), -32700),
        ("[]", -32600),
        (make_tool_call("[]"), -32600),
        ('{"id":1,"method":"prompts/list"}', -32601),
    ],
    ids=["cut short", "not utf-8", "nested", "batch", "arguments", "method"],
)
async def test_a_bad_message_gets_an_error_and_the_next_is_served(post, content, code):
    assert (await post(content)).json()["error"]["code"] == code
    assert read_result(await post(make_tool_call()))["session"] == "ses_a"


async def test_a_lone_surrogate_is_replaced(post):
    response = await post(make_tool_call(r'{"text":"\ud83d\ude00 \\ud83d \ud83d"}'))
    assert read_result(response)["arguments"] == {"text": "😀 \\ud83d \ufffd"}


async def test_the_size_limit_is_stated(post):
    assert (await post(make_tool_call().ljust(MAX_BODY_BYTES))).status_code == 200
    response = await post(make_tool_call().ljust(MAX_BODY_BYTES + 1))
    assert (response.status_code, response.json()) == (
        413,
        {"error": "A call can have at most 8388608 bytes."},
    )


@pytest.mark.parametrize("origin", ["https://example.com", "http://127.0.0.1:3000", "null"])
async def test_a_request_with_an_origin_header_is_refused_despite_a_valid_token(endpoint, origin):
    headers = {"authorization": endpoint.authorization, "origin": origin}
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        response = await client.post(endpoint.get_url("/repo"), content=make_tool_call(), headers=headers)
    assert response.status_code == 403


async def test_only_an_authorized_request_lifts_the_connections_timeout(endpoint, mock_clock):
    port = httpx.URL(endpoint.get_url("/repo")).port
    ping = '{"id":1,"method":"ping"}'
    headers = f"host: x\r\nauthorization: {endpoint.authorization}\r\ncontent-length: {len(ping)}"

    async def assert_served(stream):
        await stream.send_all(f"POST /mcp/repo HTTP/1.1\r\n{headers}\r\n\r\n{ping}".encode())
        response = b""
        while not response.endswith(b'"result":{}}'):
            response += await stream.receive_some() or pytest.fail("The connection was closed.")

    async with (
        await trio.open_tcp_stream("127.0.0.1", port) as silent,
        await trio.open_tcp_stream("127.0.0.1", port) as authorized,
    ):
        await assert_served(authorized)
        mock_clock.jump(11)
        assert await silent.receive_some() == b""
        await assert_served(authorized)
