import importlib
import pkgutil

import httpx
import pytest

import missiond_protocol.api
from missiond_protocol.api.missions import DeleteMission, GetMission, ListMissions, MissionView
from missiond_protocol.api.preferences import GetPreferences, PreferencesReply, SetPreference
from missiond_protocol.api.routes import from_http, get_route, list_routes, read_reply, to_http
from missiond_protocol.errors import Conflict, InvalidInput, Unavailable


def test_every_request_type_has_a_route_of_its_own():
    package = missiond_protocol.api
    modules = [
        importlib.import_module(f"{package.__name__}.{m.name}")
        for m in pkgutil.iter_modules(package.__path__)
    ]
    declared = {
        kind for m in modules for kind in vars(m).values() if isinstance(kind, type) and "route" in vars(kind)
    }
    assert {route.request_type for route in list_routes()} == declared
    assert len({(route.method, route.path) for route in list_routes()}) == len(declared)


def test_a_reply_type_is_found_through_the_bases():
    assert get_route(GetMission).reply_type is MissionView
    assert get_route(GetPreferences).reply_type is PreferencesReply


@pytest.mark.parametrize(
    ("sent", "path_values"),
    [
        (ListMissions(workspace_id="w", limit=3, active=True, match="é &=+#? 1"), {"workspaceID": "w"}),
        (ListMissions(workspace_id="w", match="null"), {"workspaceID": "w"}),
        (ListMissions(workspace_id="w", match="12"), {"workspaceID": "w"}),
        (GetPreferences(), {}),
        (SetPreference(path=["defaults", "tasks"], value={"agent": "plan"}), {}),
        (
            DeleteMission(workspace_id="w", mission_id="m", request_id="r"),
            {"workspaceID": "w", "missionID": "m"},
        ),
    ],
)
def test_a_request_round_trips_through_http(sent, path_values):
    route, http = get_route(type(sent)), to_http(sent)
    url = httpx.URL(http.target)
    assert url.path == route.path.format_map(path_values)
    assert from_http(route, path_values, url.params.multi_items(), http.body or b"") == sent


@pytest.mark.parametrize("mission_id", ["..", "a/control", "a?b", "a\n", ""])
def test_an_id_cannot_change_the_path(mission_id):
    with pytest.raises(InvalidInput, match="missionID"):
        to_http(GetMission(workspace_id="w", mission_id=mission_id))


def test_an_error_response_is_raised_as_its_kind():
    with pytest.raises(Conflict, match=r"^Stale\.$") as raised:
        read_reply(GetPreferences(), 409, b'{"error": "Stale.", "code": "revision-conflict"}')
    assert raised.value.code == "revision-conflict"


@pytest.mark.parametrize("status", [200, 502])
def test_a_foreign_response_is_unavailable(status):
    with pytest.raises(Unavailable, match="missiond"):
        read_reply(GetPreferences(), status, b"<html>Bad gateway")
