"""Input coercion at any depth: nulls, and values sent as JSON text."""

import pytest

from missiond_protocol.api.people import Answer
from missiond_protocol.parsing import parse
from missiond_protocol.selection import Execution, Profiles


@pytest.mark.parametrize(
    "roles",
    [
        {"tester": {"agent": "build", "model": None}},
        {"tester": '{"agent": "build"}'},
        '{"tester": {"agent": "build"}}',
    ],
)
def test_nulls_and_json_text_are_coerced_inside_a_mapping(roles):
    assert parse({"roles": roles}, Profiles) == Profiles(roles={"tester": Execution(agent="build")})


def test_text_that_looks_like_json_stays_text_where_text_is_allowed():
    given = {"workspaceID": "prj_a", "itemID": "frm_a", "answer": {"q0": '["a"]'}, "automated": None}
    assert parse(given, Answer).answer == {"q0": '["a"]'}
