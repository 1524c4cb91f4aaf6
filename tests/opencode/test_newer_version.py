"""OpenCode 2.8.1, simulated by a proxy that adds that version's routes and events to the real 2.2.5."""

import json
from contextlib import asynccontextmanager, suppress

import pytest
import trio

import missiond
from missiond.display import display_text
from missiond.runtime.opencode import OpenCode
from missiond.runtime.opencode.capabilities import Capabilities
from missiond.runtime.opencode.wire import Schema
from missiond.testing.http_connection import CONNECTION_ERRORS, HttpConnection, Response
from tests.opencode.stubs import StubToolHost, serve_tcp
from tests.opencode.test_connections import make_http_handler

JOBS_PATH = "/api/experimental/job"


class NewerServer:
    def __init__(self, server, client):
        self.server = server
        self.client = client
        self.jobs = {}
        self.send_event = None

    async def update_job(self, job_id, status, **fields):
        job = self.jobs.setdefault(job_id, {"id": job_id, "time": {"started": 2e12}, **fields})
        job["status"] = status
        await self.send_event(
            f"data: {json.dumps({'type': 'experimental.job.updated', 'data': {'info': job}})}"
        )

    async def serve(self, stream):
        connection = HttpConnection(stream)
        with suppress(*CONNECTION_ERRORS):
            while head := await connection.read_head():
                body = await connection.read_body(10**7)
                if head.target.startswith("/api/event"):
                    await self.relay_events(head, stream)
                    break
                await connection.respond(await self.respond(head, body))

    async def relay_events(self, head, stream):
        lock = trio.Lock()

        async def send_event(line):
            async with lock:
                await stream.send_all(f"{line}\n\n".encode())

        assert "&types=experimental.job.updated" in head.target
        self.send_event = send_event
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        async with self.client.stream(
            "GET", head.target.replace("&types=experimental.job.updated", "")
        ) as events:
            async for line in events.aiter_lines():
                await send_event(line)

    async def respond(self, head, body):
        if head.target == f"{JOBS_PATH}?status=running":
            running = [job for job in self.jobs.values() if job["status"] == "running"]
            return Response(200, json.dumps({"data": running}).encode())
        if head.target.startswith(JOBS_PATH):
            job = self.jobs[head.target.split("/")[-2]]
            await self.update_job(job["id"], "cancelled")
            notice = {"text": "Cancelled.", "metadata": {"source": "codemode", "jobID": job["id"]}}
            await self.server.api("POST", f"/api/session/{job['sessionID']}/synthetic", notice)
            return Response(200)
        headers = {"content-type": "application/json"}
        response = await self.client.request(head.method, head.target, content=body, headers=headers)
        content = response.content
        if head.target == "/api/info":
            content = json.dumps(response.json() | {"version": "2.8.1"}).encode()
        elif head.target == "/openapi.json":
            content = content.replace(b'"paths":{', b'"paths":{"%s":{},' % JOBS_PATH.encode(), 1)
        return Response(response.status_code, content)


@asynccontextmanager
async def start_mission(server, model, tmp_path):
    async def script(turn):
        await turn.hang()

    model.script = script
    (tmp_path / "project").mkdir()
    async with server.client() as client:
        newer = NewerServer(server, client)
        async with (
            serve_tcp(newer.serve) as url,
            missiond.open_kernel(tmp_path / "data", runtime=OpenCode(url)) as kernel,
        ):
            mission = await (await kernel.open_workspace(tmp_path / "project")).create_mission("Port it")
            await mission.play()
            request = await model.wait_for_request(lambda request: True)
            await newer.update_job("job_other", "running", kind="codemode", sessionID="ses_other")
            await newer.update_job("job_script", "running", kind="codemode", sessionID=request.session_id)
            yield newer, mission


@pytest.mark.parametrize("action", ["pause", "stop"])
async def test_a_halt_cancels_the_familys_jobs_and_the_receipt_names_the_untested_version(
    opencode_server, scripted_model, tmp_path, action
):
    async with start_mission(opencode_server, scripted_model, tmp_path) as (newer, mission):
        control = (await getattr(mission, action)()).control

        assert {job["id"]: job["status"] for job in newer.jobs.values()} == {
            "job_script": "cancelled",
            "job_other": "running",
        }
        assert await opencode_server.api("GET", "/api/session/active") == {}
    (receipt,) = control.receipts
    assert (control.complete, receipt.descendants.untested_version) == (True, "2.8.1")
    assert "2.8.1 is untested" in display_text.describe_control(control).text
    assert "Verified" not in display_text.describe_receipt(receipt).text


@pytest.mark.parametrize(
    ("version", "description", "expected"),
    [("2.2.5", "", 1), ("2.5.0", "", None), ("2.8.1", "", 2), ("2.5.0", "Maximum depth. Defaults to 3.", 3)],
)
def test_the_default_depth_comes_from_the_document_or_the_version(version, description, expected):
    capabilities = Capabilities(version=version, has_jobs=False, depth_schema=Schema(description=description))
    assert capabilities.default_depth == expected


async def test_the_catalog_is_read_after_plugins_have_added_their_models():
    plugin_responses = [Response(200, b'{"data":[]}'), Response(503, b'{"_tag":"ServiceUnavailableError"}')]
    model_ids = ["built-in"]

    async def answer(head):
        match head.target.partition("?")[0]:
            case "/api/plugin" if plugin_responses:
                return plugin_responses.pop()
            case "/api/plugin":
                model_ids.append("from-plugin")
                data = [{"id": "provider"}]
            case "/api/agent":
                data = [{"id": "build", "mode": "primary"}]
            case "/api/model":
                data = [
                    {"providerID": "p", "id": name, "capabilities": {"tools": True}} for name in model_ids
                ]
            case _:
                data = None
        return Response(200, json.dumps({"data": data}).encode())

    async with serve_tcp(make_http_handler(answer)) as url, (runtime := OpenCode(url)).attach(StubToolHost()):
        assert [model.id for model in (await runtime.read_catalog("/project")).models] == [
            "built-in",
            "from-plugin",
        ]
