"""The subagent depth of a location, and the editing of its configuration file."""

import json
import os
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from missiond.runtime.opencode import OpenCode, jsonc
from missiond.testing import IsolatedOpenCode
from missiond_protocol.errors import Conflict, InvalidInput
from tests.opencode.stubs import StubToolHost, start_root

KEYS = ("experimental", "subagent_depth")


async def test_a_saved_depth_applies_with_no_restart(scripted_model, tmp_path):
    async def nest(turn):
        await turn.subagent("Deeper.")

    async def count_levels(root):
        scripted_model.requests.clear()
        await start_root(runtime, project, root)
        await scripted_model.wait_for(lambda: len(scripted_model.requests_of(root)) == 2)
        return len({request.session_id for request in scripted_model.requests if request.parent_id})

    scripted_model.script = nest
    project = tmp_path / "project"
    project.mkdir()
    users_file = tmp_path / "home/config/opencode/opencode.json"
    users_file.parent.mkdir(parents=True)
    users_file.write_text('{"experimental": {"subagent_depth": 2, "todo": true}}')
    async with (
        IsolatedOpenCode(tmp_path / "home", scripted_model.port, config={"experimental": None}) as server,
        (runtime := OpenCode(server.url, server.password)).attach(StubToolHost()),
    ):
        inherited = await runtime.read_subagent_depth(str(project))
        assert (inherited.available, inherited.effective, inherited.override) == (True, 2, None)
        assert await count_levels("ses_1") == 2

        saved = await runtime.set_subagent_depth(str(project), 3, inherited.expectation)
        assert (saved.effective, saved.override, saved.file) == (3, 3, str(project / "opencode.jsonc"))
        assert await count_levels("ses_2") == 3
        assert "todo" in " ".join(scripted_model.requests[0].tools)  # the user's other settings still apply

        zero = await runtime.set_subagent_depth(str(project), 0, saved.expectation)
        assert (zero.effective, zero.override) == (0, 0)
        removed = await runtime.set_subagent_depth(str(project), None, zero.expectation)
        assert (removed.effective, removed.override) == (2, None)
        assert list(project.iterdir()) == []


@pytest.mark.parametrize("attribute", ["hard link", "owner"])
async def test_a_save_keeps_hard_links_and_the_owner(runtime, tmp_path, attribute):
    file = tmp_path / "opencode.json"
    file.write_text('{"experimental": {"subagent_depth": 12}}')
    if attribute == "hard link":
        (tmp_path / "link").hardlink_to(file)
    elif os.geteuid() == 0:
        os.chown(file, 12345, 12345)
    elif groups := set(os.getgroups()) - {file.stat().st_gid}:
        os.chown(file, -1, groups.pop())
    else:
        pytest.skip("This user cannot change a file's owner or group.")
    get_identity = attrgetter("st_nlink", "st_uid", "st_gid")
    expected = get_identity(file.stat())

    depth = await runtime.read_subagent_depth(str(tmp_path))
    assert (await runtime.set_subagent_depth(str(tmp_path), 4, depth.expectation)).override == 4

    assert file.read_text() == '{"experimental": {"subagent_depth": 4}}'
    assert get_identity(file.stat()) == expected


async def test_a_save_keeps_the_file_and_is_refused_when_it_changed(runtime, tmp_path):
    file = tmp_path / "opencode.json"
    file.write_bytes(b'\xef\xbb\xbf{\r\n  // mine\r\n  "experimental": {"subagent_depth": 2}\r\n}\r\n')
    file.chmod(0o600)
    before = file.read_bytes()
    read = await runtime.read_subagent_depth(str(tmp_path))

    with pytest.raises(InvalidInput, match="must be from 0 to"):
        await runtime.set_subagent_depth(str(tmp_path), -1, read.expectation)
    saved = await runtime.set_subagent_depth(str(tmp_path), 4, read.expectation)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (before.replace(b"2", b"4"), 0o600)

    with pytest.raises(Conflict, match="has changed since it was read"):
        await runtime.set_subagent_depth(str(tmp_path), 5, read.expectation)
    file.rename(tmp_path / "opencode.jsonc")
    with pytest.raises(Conflict, match="has changed since it was read"):
        await runtime.set_subagent_depth(str(tmp_path), 5, saved.expectation)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", '{"experimental": {"subagent_depth": 3}}\n'),
        ("// empty", '// empty\n{"experimental": {"subagent_depth": 3}}\n'),
        ('{"experimental": null}', '{"experimental": {"subagent_depth": 3}}'),
        ('{"experimental": { /* } */ }}', '{"experimental": {"subagent_depth": 3 /* } */ }}'),
        (
            '{ // top\n  "url": "http://x", // why\n}',
            '{ // top\n  "experimental": {"subagent_depth": 3},\n  "url": "http://x", // why\n}',
        ),
    ],
)
def test_writing_changes_nothing_else(before, after):
    assert jsonc.write_value(before, KEYS, 3) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n  "subagent_depth": 3,\n  "a": 1\n}', '{\n  "a": 1\n}'),
        ('{\n  "a": 1, // why\n  "subagent_depth": 3\n}', '{\n  "a": 1 // why\n}'),
        ('{"subagent_depth": 3, "subagent_depth": 4}', "{ }"),
    ],
)
def test_removing_changes_nothing_else(before, after):
    assert jsonc.remove_value(before, KEYS[1:]) == after


@pytest.mark.parametrize("text", ["{", '{"a" 1}', '{"a": 1 "b": 2}', "[]", "{} {}", "{/*}", '{"a":' * 5_000])
def test_a_broken_file_is_not_edited(text):
    with pytest.raises(jsonc.JsoncError):
        jsonc.write_value(text, KEYS, 3)


settings = st.dictionaries(
    st.sampled_from(KEYS) | st.text('/*",{\\\n', max_size=3), st.text('/*",}') | st.none()
)


@given(settings, settings, st.sampled_from([None, 2]))
def test_edits_agree_with_a_json_parser(outer, inner, indent):
    text = json.dumps(outer | {KEYS[0]: inner}, indent=indent)
    assert json.loads(jsonc.write_value(text, KEYS, 3)) == outer | {KEYS[0]: inner | {KEYS[1]: 3}}
    inner.pop(KEYS[1], None)
    assert json.loads(jsonc.remove_value(text, KEYS)) == outer | {KEYS[0]: inner}
