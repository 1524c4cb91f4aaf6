"""The examples and tables in the daemon's docs match the code."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from missiond.common.config import Config, load_config
from missiond.testing.simulator.catalog import DEFAULT_CATALOG
from missiond_protocol.api.routes import list_routes
from missiond_protocol.selection import CatalogModel

DOCS = Path(__file__).parents[2] / "docs"


def get_first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_first_embedding_example_runs_as_written(tmp_path):
    program = get_first_block("embedding.md", "python")
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert program.endswith(f"# {output}")


@pytest.mark.parametrize("page", ["schedules.md", "preferences.md", "playbooks.md", "plans.md"])
async def test_the_snippets_run_as_written(mission_kernel, mission_runtime, mission_workspace, page):
    named = [CatalogModel(provider_id=p, id=m, name=m) for p, m in (("acme", "swift"), ("zenith", "sage"))]
    mission_runtime.set_catalog(replace(DEFAULT_CATALOG, models=[*DEFAULT_CATALOG.models, *named]))
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert snippets
    for snippet in snippets:
        code = compile(snippet, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        await eval(code, {"kernel": mission_kernel, "workspace": mission_workspace})


def test_the_sample_settings_load(tmp_path):
    (tmp_path / "missiond.toml").write_text(get_first_block("operations.md", "toml"))
    assert load_config(environ={"MISSIOND_CONFIG": str(tmp_path / "missiond.toml")}).budget.cost == 20


def test_every_setting_is_listed():
    sections = msgspec.json.schema(Config)["$defs"].values()
    page = (DOCS / "operations.md").read_text()
    keys = {key for section in sections for key in section["properties"]}
    assert {key for key in keys if not re.search(rf"`\[*{key}\b", page)} == set()


def test_every_route_is_listed():
    page = (DOCS / "http-api.md").read_text()
    paths = {route.path.replace("/api/workspaces/{workspaceID}/", "/") for route in list_routes()}
    assert {path for path in paths if f" {path}`" not in page} == set()
