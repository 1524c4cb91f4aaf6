import json
import logging

import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from missiond_protocol.api.routes import BODY_LIMIT_BYTES, list_routes

CREATION = {"objective": "Port the parser", "requestId": "create"}


@pytest.fixture
async def mission(http, base):
    """The path of a prepared mission."""
    created = await http.post(f"{base}/missions", json=CREATION)
    return f"{base}/missions/{created.json()['mission']['id']}"


def get_error(answer):
    return answer.status_code, answer.json().get("code")


async def test_a_mission_life_cycle_over_http(http, base, mission):
    async def send_control(action):
        answer = await http.post(f"{mission}/control", json={"action": action, "requestId": action})
        return answer.json()["mission"]

    revision = (await http.get(mission)).json()["mission"]["revision"]
    edit = {"notes": "Keep the API", "expectedRevision": revision, "requestId": "edit"}
    assert (await http.patch(mission, json=edit)).json()["mission"]["notes"] == "Keep the API"
    assert (await send_control("start"))["runState"] == "running"
    assert (await send_control("pause"))["runState"] == "paused"
    (receipt,) = (await send_control("stop"))["control"]["receipts"]
    assert receipt["descendants"]["complete"]

    assert len((await http.get(f"{base}/missions")).json()["missions"]) == 1
    assert (await http.get(f"{base}/missions?active=true&limit=5")).json()["missions"] == []
    assert (await http.request("DELETE", mission, json={"requestId": "delete"})).json()["deleted"]
    assert (await http.delete(base)).json() == {"closed": True}


async def test_a_repeated_creation_gives_the_same_mission(http, base, mission):
    assert mission.endswith((await http.post(f"{base}/missions", json=CREATION)).json()["mission"]["id"])
    other = await http.post(f"{base}/missions", json=CREATION | {"objective": "Something else"})
    assert get_error(other) == (409, "request-conflict")


async def test_errors_have_their_status_and_code(http, base, mission, tmp_path):
    stale = {"notes": "x", "expectedRevision": 99, "requestId": "edit"}
    elsewhere = CREATION | {"requestId": "elsewhere", "directory": str(tmp_path)}
    assert get_error(await http.patch(mission, json=stale)) == (409, "revision-conflict")
    assert get_error(await http.get(f"{base}/missions/msn_absent")) == (404, "mission-not-found")
    assert (await http.get("/api/workspaces/prj_absent/missions")).status_code == 404
    assert (await http.post(f"{base}/missions", json=elsewhere)).status_code == 403
    assert (await http.delete(base)).status_code == 409


async def test_unknown_routes_and_methods_are_answered_in_json(http, base):
    for path in ("/api/absent", "/api/workspaces/", "/absent"):
        answer = await http.get(path)
        assert (answer.status_code, answer.json()) == (404, {"error": "Not Found"})
    answer = await http.put(f"{base}/missions")
    assert (answer.status_code, answer.json()) == (405, {"error": "Method Not Allowed"})
    assert set(answer.headers["allow"].split(", ")) == {"GET", "HEAD", "POST"}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "objective"),
        (b'{"objective": "x"}', "requestId"),
        (b'{"objective": 1, "requestId": "r"}', "objective"),
        (b'{"objective": "x", "requestId": "r", "colour": 1}', "colour"),
        (b'{"objective": "x", "requestId": "r", "workspaceID": "other"}', "workspaceID"),
        (b'{"objective": "\\ud800", "requestId": "r"}', "Invalid input"),
        (b'{"objective": "\xff", "requestId": "r"}', "Invalid input"),
        (b'{"objective": "x", "requestId": "r", "budget": {"cost": 1e999}}', "Invalid input"),
        (b"[]", "JSON object"),
        (b"{", "truncated"),
        pytest.param(b"[" * 500_000 + b"]" * 500_000, "nested too deeply", id="deep list"),
        pytest.param(b'{"a":' * 150_000 + b"1" + b"}" * 150_000, "nested too deeply", id="deep object"),
    ],
)
async def test_a_malformed_body_is_rejected_by_name_and_writes_nothing(http, base, body, named):
    answer = await http.post(f"{base}/missions", content=body)
    assert get_error(answer) == (400, "invalid-input")
    assert named in answer.json()["error"]
    assert (await http.get(f"{base}/missions")).json()["missions"] == []


@pytest.mark.parametrize("query", ["limit=0", "limit=many", "limit=1&limit=2", "active=maybe", "colour=red"])
async def test_a_malformed_query_is_rejected_by_name(http, base, query):
    answer = await http.get(f"{base}/missions?{query}")
    assert answer.status_code == 400
    assert query.partition("=")[0] in answer.json()["error"]


async def test_a_body_saved_on_windows_is_read(http, base):
    body = "\ufeff" + json.dumps(CREATION, indent=1).replace("\n", "\r\n")
    assert (await http.post(f"{base}/missions", content=body)).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413), (20_000_000, 413)])
async def test_a_body_may_have_one_mebibyte(http, base, chunked, excess, status):
    body = json.dumps(CREATION).encode().ljust(BODY_LIMIT_BYTES + excess)

    async def generate_chunks():
        for start in range(0, len(body), 50_000):
            yield body[start : start + 50_000]

    assert (
        await http.post(f"{base}/missions", content=generate_chunks() if chunked else body)
    ).status_code == status
    assert len((await http.get(f"{base}/missions")).json()["missions"]) == (status == 200)


async def test_an_unexpected_failure_is_generic_and_goes_to_the_log(daemon, http, monkeypatch, caplog):
    async def raise_error(request):
        raise KeyError("inner detail")

    monkeypatch.setattr(daemon.kernel, "perform", raise_error)
    with caplog.at_level(logging.ERROR):
        answer = await http.get("/api/workspaces")
    assert get_error(answer) == (503, None)
    assert "inner detail" not in answer.text
    assert "inner detail" in caplog.text


async def test_a_request_completes_when_its_client_disconnects(daemon, http, base, monkeypatch):
    arrived, disconnected, finished = trio.Event(), trio.Event(), trio.Event()
    perform = daemon.kernel.perform

    async def perform_after_disconnect(request):
        monkeypatch.undo()
        arrived.set()
        await disconnected.wait()
        reply = await perform(request)
        finished.set()
        return reply

    monkeypatch.setattr(daemon.kernel, "perform", perform_after_disconnect)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: http.post(f"{base}/missions", json=CREATION))
        await arrived.wait()
        nursery.cancel_scope.cancel()
    assert (await http.get(f"{base}/missions")).json()["missions"] == []
    disconnected.set()
    await finished.wait()
    assert len((await http.get(f"{base}/missions")).json()["missions"]) == 1


async def test_a_path_with_spaces_and_accents_is_one_project_through_any_link(http, tmp_path):
    directory = tmp_path / "mes projets" / "été 100% #1"
    directory.mkdir(parents=True)
    (tmp_path / "link").symlink_to(directory)
    spellings = [str(directory), f"{directory}/", str(tmp_path / "link"), f"{directory}/../{directory.name}"]
    opened = [
        (await http.post("/api/workspaces", json={"directory": s})).json()["workspace"] for s in spellings
    ]
    assert opened == [opened[0]] * 4
    assert opened[0]["directory"] == str(directory.resolve())


async def test_the_openapi_document_describes_every_route(http):
    document = (await http.get("/api/openapi.json")).json()
    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert described == {(route.method, route.path) for route in list_routes()}
    send_control = document["paths"]["/api/workspaces/{workspaceID}/missions/{missionID}/control"]["post"]
    assert [parameter["name"] for parameter in send_control["parameters"]] == ["workspaceID", "missionID"]
    assert send_control["requestBody"]["content"]["application/json"]["schema"]["required"] == [
        "action",
        "requestId",
    ]


async def test_metrics_follow_what_happens(http, mission):
    async def read_samples():
        families = text_string_to_metric_families((await http.get("/metrics")).text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    await http.post(f"{mission}/control", json={"action": "start", "requestId": "1"})
    assert (await read_samples())["missiond_running_missions",] == 1
    await http.post(f"{mission}/control", json={"action": "pause", "requestId": "2"})
    after = await read_samples()
    assert after["missiond_running_missions",] == 0
    assert after["missiond_runtime_up", "default"] == 1
    assert after["missiond_halt_seconds_count",] == 1
    assert after["missiond_commit_seconds_bucket", "+Inf"] >= 3
    assert after["missiond_request_seconds_count", "ControlMission", "200"] == 2
