"""A rejection says what would have been right."""

import pytest

from missiond import InvalidInput, Settings, open_kernel
from missiond.testing import SimulatedRuntime
from missiond_protocol.api.people import ReadConversation
from missiond_protocol.api.workspaces import Backup, OpenWorkspace
from missiond_protocol.parsing import parse


async def test_a_wrong_choice_lists_the_valid_ones(coordinator_client):
    with pytest.raises(InvalidInput, match=r'It is one of: "blocked", "completed", "failed"$'):
        await coordinator_client.report_subagent_task("lexer", outcome="done")
    with pytest.raises(InvalidInput, match=r'It is one of: .*"lifetime"'):
        await coordinator_client.delegate(
            "docs", executionMode={"kind": "independent", "reason": "x", "explanation": "x"}
        )


async def test_a_workspace_is_not_looked_for_in_the_daemons_own_directory(mission_kernel):
    with pytest.raises(InvalidInput, match="must be absolute"):
        await mission_kernel.perform(OpenWorkspace(directory="."))


@pytest.mark.parametrize("url", ["http://127.0.0.1:port/secret", "http://[::1/secret", "http://:80/secret"])
def test_a_webhook_that_could_never_be_posted_to_is_refused_without_its_url(url):
    with pytest.raises(InvalidInput, match="valid host and port") as refused:
        parse({"webhooks": [{"url": url}]}, Settings)
    assert "secret" not in refused.value.message


@pytest.mark.parametrize(
    "variables", [{"KEY": "secret\0"}, {"K\0": "secret"}, {"A=B": "secret"}, {"": "secret"}]
)
async def test_variables_that_no_shell_can_take_are_refused_without_their_values(
    mission_workspace, variables
):
    with pytest.raises(InvalidInput, match="environment") as of_a_mission:
        await mission_workspace.create_mission("Port the parser", environment=variables)
    with pytest.raises(InvalidInput, match="environment") as of_the_settings:
        parse({"environment": variables}, Settings)
    assert "secret" not in of_a_mission.value.message + of_the_settings.value.message


async def test_a_made_up_cursor_is_the_callers_mistake(mission_kernel, mission_workspace, coordinator_client):
    where = {
        "workspace_id": mission_workspace.id,
        "mission_id": coordinator_client.mission.id,
        "session_id": coordinator_client.id,
    }
    with pytest.raises(InvalidInput, match="cursor"):
        await mission_kernel.perform(ReadConversation(**where, cursor="made-up"))


@pytest.mark.parametrize(("name", "cause"), [(".", "already exists"), ("no/such", "No such file")])
async def test_a_backup_to_an_impossible_path_is_the_callers_mistake(tmp_path, name, cause):
    async with open_kernel(tmp_path / "data", runtime=SimulatedRuntime()) as kernel:
        with pytest.raises(InvalidInput, match=cause):
            await kernel.perform(Backup(path=str(tmp_path / name)))
