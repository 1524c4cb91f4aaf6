"""The daemon's secrets appear in no shell, log, page, journal or process list."""

import subprocess

from missiond.common.config import Config
from missiond.server.credentials import get_secret_values, remove_credentials
from missiond_protocol.api.missions import ControlMission
from tests.support.daemon import Daemon, find_closed_port, get_url

CONFIG = """
log_level = "debug"

[environment]
PROJECT_KEY = "configured-for-shells"

[runtimes.spare]
url = "{nobody}"
password_variable = "SPARE_PHRASE"

[[webhooks]]
url = "{nobody}/hook-with-a-secret-path"
secret = "webhook-signing-key"
"""


async def test_secrets_stay_out_of_shells_logs_pages_the_journal_and_the_process_list(
    opencode_server, scripted_model, tmp_path, project
):
    shells = []

    async def script(turn):
        shells.append(await turn.call("shell", command="env"))
        await turn.call("mission_report", outcome="completed", summary="Done.", final=True)

    scripted_model.script = script
    variables = {"MISSIOND_TOKEN": "the-token-of-this-daemon", "SPARE_PHRASE": "the-spare-runtimes-password"}
    with find_closed_port() as nobody:
        config = CONFIG.format(nobody=get_url(nobody))
        async with (
            Daemon(tmp_path / "data", opencode_server, environment=variables, config=config) as daemon,
            daemon.client() as client,
            daemon.http() as http,
        ):
            workspace = await client.open_workspace(project)
            link = await daemon.sign_in_link()
            landing = await http.get(link)
            cookie, root = landing.cookies["missiond"], landing.headers["location"]
            await http.get(f"{root}api/workspaces")
            shown = []
            # One mission has the daemon's environment, and one that of a command run beside the daemon.
            for environment in (None, daemon.environment | {"COMMANDS_OWN": "only-in-that-command"}):
                mission = await workspace.create_mission("Look around")
                ids = {"workspace_id": workspace.id, "mission_id": mission.id}
                await client.perform(
                    ControlMission(action="start", request_id="1", environment=environment, **ids)
                )
                assert (await mission.wait()).status == "completed"
                shown.append((await http.get(f"/api/workspaces/{workspace.id}/missions/{mission.id}")).text)
            shown += [
                (await http.get(path)).text for path in ("/", "/settings", "/metrics", "/api/workspaces")
            ]
            shown.append(get_command_line(daemon.pid))
            assert await daemon.terminate() == 0

    shown += [
        daemon.log,
        *(file.read_text("latin-1") for file in daemon.data_dir.rglob("*") if file.is_file()),
    ]
    credentials = [*variables.values(), opencode_server.password, link.partition("=")[2], cookie]
    credentials += ["hook-with-a-secret-path", "webhook-signing-key"]
    assert "PROJECT_KEY=configured-for-shells" in shells[0]
    assert "COMMANDS_OWN=only-in-that-command" in shells[1]
    assert "ControlMission" in daemon.log
    assert root not in daemon.log
    assert [secret for secret in credentials if secret in "".join(shells)] == []
    values = ["configured-for-shells", "only-in-that-command"]
    assert [secret for secret in credentials + values if secret in "".join(shown)] == []


def get_command_line(pid):
    return subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(pid)], text=True)


def test_the_journals_password_is_a_secret_wherever_it_is_given():
    environ = {"PGPASSWORD": "from-the-variable"}
    shared = Config(journal="postgresql://me:in%20the%20address@db/missions?password=in-the-query")
    assert {"from-the-variable", "in the address", "in-the-query"} <= set(get_secret_values(shared, environ))
    assert remove_credentials(shared, environ) == {}
    # With a SQLite journal the variable is not the daemon's, and a project may need it.
    assert remove_credentials(Config(), environ) == environ
