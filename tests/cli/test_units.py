"""The systemd and launchd units, and the environment file that they name."""

import plistlib

import httpx
import pytest

from missiond.cli.environment import read_environment_file
from missiond.cli.exits import CliError
from tests.cli.shell import run
from tests.support.daemon import Daemon


async def test_units_keep_network_and_opencode_variables_but_no_secret(tmp_path):
    expected = {
        "https_proxy": "http://proxy.example:3128",
        "NO_PROXY": "localhost",
        "SSL_CERT_FILE": "/etc/ca.pem",
        "NODE_EXTRA_CA_CERTS": "/etc/ca.pem",
        "OPENCODE_CONFIG": "/etc/opencode.json",
        "OPENCODE_CONFIG_DIR": str(tmp_path / "opencode"),
    }
    secrets = {"HTTP_PROXY": "http://me:hush@proxy.example", "OPENCODE_CONFIG_CONTENT": '{"apiKey":"hush"}'}
    environment = (
        {"HOME": str(tmp_path), "MISSIOND_CONFIG": str(tmp_path / "missiond.toml")} | expected | secrets
    )
    (tmp_path / "missiond.toml").touch()

    systemd = await run(environment, tmp_path, "unit", "systemd")
    launchd = await run(environment, tmp_path, "unit", "launchd")

    agent = plistlib.loads(launchd.stdout.encode())
    assert agent["EnvironmentVariables"].items() >= expected.items()
    assert all(f'Environment="{name}={value}"' in systemd.stdout for name, value in expected.items())
    assert "hush" not in systemd.stdout + systemd.stderr + launchd.stdout
    assert all(name in launchd.stderr for name in secrets)
    assert agent["ProgramArguments"][-4:-2] == ["--environment-file", str(tmp_path / "environment")]
    assert agent["SoftResourceLimits"] == {"NumberOfFiles": 10_240}
    assert "\nKillMode=process\n" in systemd.stdout


def test_an_environment_file_may_have_a_bom_crlf_comments_and_quotes(tmp_path):
    file = tmp_path / "environment"
    assert read_environment_file(file, {}) == {}
    file.write_bytes(b"\xef\xbb\xbfA=1=2\r\n\r\n# comment\r\nexport B='$x y'\r\n")
    assert read_environment_file(file, {"MISSIOND_KEEP_ENV": "C"}) == {
        "A": "1=2",
        "B": "$x y",
        "MISSIOND_KEEP_ENV": "C,A,B",
    }
    file.write_text("A=1\nhush")
    with pytest.raises(CliError, match=r"^Line 2 of \S+ is not NAME=value"):
        read_environment_file(file, {})


async def test_serve_reads_the_environment_file(tmp_path):
    (tmp_path / "environment").write_text("MISSIOND_TOKEN=token-from-the-file\n")
    arguments = ["--environment-file", tmp_path / "environment"]
    daemon = Daemon(tmp_path / "data", arguments=arguments, environment={"MISSIOND_TOKEN": "overridden"})
    async with daemon, httpx.AsyncClient(base_url=daemon.url, trust_env=False) as client:
        for token, status in (("token-from-the-file", 200), ("overridden", 401)):
            response = await client.get("/metrics", headers={"authorization": f"Bearer {token}"})
            assert response.status_code == status
