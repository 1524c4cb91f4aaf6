import subprocess
import sys

import pytest

from missiond.common.config import ConfigError, load_config
from missiond.common.settings import Settings

SAMPLE = """
port = 7500
log_level = "DEBUG"

[stalls]
idle_s = 90
silent_s = 100

[runtimes.gpu]
url = "http://gpu.internal:4096"
password_variable = "GPU_PASSWORD"
"""


@pytest.fixture
def load_toml(tmp_path):
    def load_toml(text="", variables=None, **flags):
        file = tmp_path / "missiond.toml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(environ={"MISSIOND_CONFIG": str(file), **(variables or {})}, **flags)

    return load_toml


def test_nothing_set_gives_the_kernels_defaults_on_loopback(load_toml):
    assert load_toml().settings == Settings()
    assert load_toml().host == "127.0.0.1"


def test_flags_override_variables_and_variables_override_the_file(load_toml):
    assert load_toml(SAMPLE).port == 7500
    assert load_toml(SAMPLE, {"MISSIOND_PORT": "7501"}, port=None).port == 7501
    assert load_toml(SAMPLE, {"MISSIOND_PORT": "7501"}, port=0).port == 0


def test_a_variable_replaces_one_key_of_a_section(load_toml):
    config = load_toml(SAMPLE, {"MISSIOND_STALLS__IDLE_S": "5", "MISSIOND_ENVIRONMENT__My_Name": "x"})
    assert (config.stalls.idle_s, config.stalls.silent_s) == (5, 100)
    assert config.settings.environment == {"My_Name": "x"}


def test_setting_a_cost_budget_keeps_the_guard_on_sessions(load_toml):
    budget = load_toml("[budget]\ncost = 5").settings.budget
    assert (budget.cost, budget.sessions) == (5, 1_000)


def test_a_file_saved_on_windows_reads_the_same(load_toml):
    assert load_toml("\ufeff" + SAMPLE.replace("\n", "\r\n")) == load_toml(SAMPLE)


def test_a_relative_data_directory_is_relative_to_the_file(load_toml, tmp_path):
    assert load_toml('data = "données"').data_dir == tmp_path / "données"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "`prot` is not a known field"),
        ("[stalls]\nidle = 1", "`stalls.idle` is not a known field"),
        ("port = 70000", "`port` must be at most 65,535"),
        ("[halt]\npasses_s = 0", "`halt.passes_s` must be more than 0"),
        ("port = ", "Invalid value (at end of document)"),
        ('log_level = "loud"', "`log_level` is 'loud', and must be one of debug, info, warning, error"),
        ("port = 1".encode("utf-16"), "this is not UTF-8 text. Save it as UTF-8."),
        ('journal = "mysql://x"', "`journal` must be an address like postgresql://HOST/DATABASE"),
        (
            'opencode = "http://me:hunter2@host"',
            "`opencode` must be an address like http://HOST:PORT, with no password",
        ),
    ],
)
def test_an_invalid_value_is_named_with_its_file(load_toml, tmp_path, text, cause):
    with pytest.raises(ConfigError) as raised:
        load_toml(text)
    assert str(raised.value).removesuffix(".") == f"{tmp_path / 'missiond.toml'}: {cause}".removesuffix(".")


def test_an_invalid_value_is_named_with_its_variable_or_flag(load_toml):
    with pytest.raises(ConfigError, match=r"^MISSIOND_PORT: `port` must be a whole number, not text"):
        load_toml(variables={"MISSIOND_PORT": "many"})
    with pytest.raises(ConfigError, match=r"^--opencode: `opencode` must be an address"):
        load_toml(opencode="localhost:4096")


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load_config(environ={"MISSIOND_CONFIG": str(tmp_path / "absent.toml")})


def test_a_file_in_the_current_project_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "missiond.toml").write_text("port = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    assert load_config(environ={}).port is None


def test_what_every_command_needs_loads_no_heavy_library():
    program = (
        "import sys, missiond.common.config, missiond.common.daemon_file, missiond_protocol.api.routes;"
        "print(sorted({'trio', 'httpx', 'starlette', 'anyio'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
