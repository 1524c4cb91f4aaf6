"""The `doctor` command, which checks the prerequisites of a mission and suggests fixes."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import click
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from missiond_protocol.api.workspaces import GetCatalog, GetSubagentDepth, ListRuntimes, RuntimeInfo
from missiond_protocol.base import Record
from missiond_protocol.depth import SubagentDepth
from missiond_protocol.errors import MissionError
from missiond_protocol.selection import Catalog, RuntimeOrigin

from ...common.config import get_config_path
from ...common.user_environment import KEEP_VARIABLE
from ...display.display_text import Phrase, Tone, format_count
from ..exits import CliError, ExitCode
from ..launch import get_log_path
from ..options import data_option, directory_option, json_option
from ..output import AWAITING_OPENCODE, mark_status, print_result, show_spinner, to_line, to_text
from ..scope import Scope
lazy from ...runtime.acp.programs import BUILT_IN_PROGRAMS
lazy from ...runtime.opencode.executable import INSTALL_COMMAND, PINNED_VERSION

type Verdict = Literal["ok", "warning", "problem"]

NESTING_AGENT = """\
{"agents": {"general": {"permissions": [
  {"action": "subagent", "resource": "*", "effect": "allow"}]}}}"""

_TONES: dict[Verdict, Tone] = {"ok": "good", "warning": "attention", "problem": "bad"}
_LOW_DISK_BYTES = 200 * 1024 * 1024


class Check(Record):
    name: str
    verdict: Verdict
    finding: str
    advice: str = ""


@click.command()
@click.option("--runtime", metavar="NAME", help="Start this agent, and check it instead of OpenCode.")
@directory_option
@json_option
@data_option
def doctor(data: Path | None, directory: Path | None, runtime: str | None) -> None:
    """Check the daemon, OpenCode, its models and nesting, and list the other agents.

    The exit status is 1 if a mission could not run here.
    """
    checks = list(_run_checks(data, directory, runtime))
    parts: list[RenderableType] = []
    for check in checks:
        parts.append(
            Text.assemble(
                mark_status(Phrase(check.name, _TONES[check.verdict])), ": ", to_line(check.finding)
            )
        )
        if check.advice:
            parts.append(Padding.indent(to_text(check.advice), 4))
    healthy = all(check.verdict != "problem" for check in checks)
    print_result({"ok": healthy, "checks": checks}, *parts)
    sys.exit(ExitCode.COMPLETED if healthy else ExitCode.FAILED)


def _run_checks(data: Path | None, directory: Path | None, runtime: str | None) -> Iterator[Check]:
    """Run the checks in order. Each depends on the previous one, so the first error ends the run."""
    step = "Settings"
    try:
        scope = Scope(data, directory)
        file = get_config_path()
        yield Check(
            name=step,
            verdict="ok",
            finding=str(file) if file.exists() else f"the defaults ({file} is absent)",
        )
        yield _check_git()

        step = "Daemon"
        daemon = scope.ensure_daemon()
        open_projects = format_count(len(scope.projects), "project")
        yield Check(name=step, verdict="ok", finding=f"{daemon.url}, process {daemon.pid}, {open_projects}")
        yield _check_data_directory(scope.data_dir)

        runtimes = scope.perform(ListRuntimes()).runtimes
        agents = [each for each in runtimes if "subagents" not in each.capabilities]
        if agents and not runtime:
            yield _list_agents(agents)

        with scope.open_temporarily() as project_id:
            name = runtime or next((each.runtime for each in scope.projects if each.id == project_id), None)
            is_agent = any(each.name == name for each in agents)
            step = name if name and is_agent else "OpenCode"
            with show_spinner(AWAITING_OPENCODE):
                catalog = scope.perform(GetCatalog(workspace_id=project_id, runtime=runtime))
            if is_agent:
                yield _check_acp_agent(step, catalog)
            else:
                yield _check_agents(catalog)
                if catalog.origin:
                    yield _check_version(catalog.origin)
                    yield _check_gate(catalog.origin)
                yield _check_models(catalog)
                step = "Nesting"
                yield _check_nesting(scope.perform(GetSubagentDepth(workspace_id=project_id)))
        for project in scope.projects:
            if project.reason:
                yield Check(
                    name="Project", verdict="warning", finding=f"{project.directory}: {project.reason}"
                )
    except (MissionError, CliError, OSError) as error:
        hint = "The daemon keeps the PATH that it started with. After a change, run `missiond shutdown`."
        yield Check(
            name=step, verdict="problem", finding=str(error), advice=hint if step == "OpenCode" else ""
        )


def _check_git() -> Check:
    if found := shutil.which("git"):
        return Check(name="Git", verdict="ok", finding=found)
    return Check(name="Git", verdict="warning", finding="not on PATH", advice="Install it to use --worktree.")


def _check_data_directory(directory: Path) -> Check:
    free = shutil.disk_usage(directory).free
    log = f", log in {get_log_path(directory).name}" if get_log_path(directory).exists() else ""
    finding = f"{directory}, {free / 1e9:.1f} GB free{log}"
    if free < _LOW_DISK_BYTES:
        return Check(
            name="Data",
            verdict="warning",
            finding=finding,
            advice="Free some disk space: a full disk halts all work.",
        )
    return Check(name="Data", verdict="ok", finding=finding)


def _list_agents(agents: list[RuntimeInfo]) -> Check:
    states = (f"{each.name} ({'installed' if each.installed else 'not installed'})" for each in agents)
    hint = "`missiond doctor --runtime NAME` starts one, and fetches it if it is built in."
    return Check(name="Other agents", verdict="ok", finding=", ".join(states), advice=hint)


def _check_acp_agent(name: str, catalog: Catalog) -> Check:
    assert catalog.origin
    version, models = catalog.origin.version, format_count(len(catalog.models), "model")
    finding = f"it opens a session and offers {models}; version {version}: {catalog.origin.source}"
    package = BUILT_IN_PROGRAMS[name].package if name in BUILT_IN_PROGRAMS else None
    if package and package.version != version:
        hint = f"This version is untested: missiond is tested with {package}."
        return Check(name=name, verdict="warning", finding=finding, advice=hint)
    return Check(name=name, verdict="ok", finding=finding, advice=catalog.usage_note or "")


def _check_agents(catalog: Catalog) -> Check:
    finding = f"it answers, and offers {format_count(len(catalog.agents), 'agent')}"
    if catalog.agents:
        return Check(name="OpenCode", verdict="ok", finding=finding)
    hint = "It may still be loading this directory, so try again. Or enable an agent in opencode.json."
    return Check(name="OpenCode", verdict="problem", finding=finding, advice=hint)


def _check_version(origin: RuntimeOrigin) -> Check:
    finding = f"OpenCode {origin.version}: {origin.source}"
    if origin.version == PINNED_VERSION:
        return Check(name="In use", verdict="ok", finding=finding)
    hint = (
        f"This version is untested: missiond is tested with {PINNED_VERSION}. "
        "Pause and Stop may miss kinds of work that it added."
    )
    return Check(name="In use", verdict="warning", finding=finding, advice=hint)


def _check_gate(origin: RuntimeOrigin) -> Check:
    if origin.gate_unavailable is None:
        return Check(name="Gate", verdict="ok", finding="the plugin is connected")
    hint = "Without it, Pause interrupts turns, and budgets are checked only after the spending."
    return Check(name="Gate", verdict="warning", finding=origin.gate_unavailable, advice=hint)


def _check_models(catalog: Catalog) -> Check:
    if catalog.models:
        default = f", by default {catalog.default_model}" if catalog.default_model else ""
        return Check(name="Models", verdict="ok", finding=f"{len(catalog.models)} can call tools{default}")
    install = "" if shutil.which("opencode") else f"\nFor the `opencode` command, run `{INSTALL_COMMAND}`."
    return Check(
        name="Models",
        verdict="problem",
        finding="OpenCode has no usable model: none is enabled that can call tools",
        advice=(
            "Sign in to a provider with `opencode auth login`, or export its key (like ANTHROPIC_API_KEY)\n"
            "and run `missiond shutdown` and `opencode service stop`, so that both restart with it.\n"
            f"If its name is a less common one, add it to {KEEP_VARIABLE}.{install}"
        ),
    )


def _check_nesting(depth: SubagentDepth) -> Check:
    """Check `depth`. The catalog does not list an agent's tools, so the tool hint is always given."""
    tool = (
        "OpenCode's built-in subagents lack the `subagent` tool. To give it, add to opencode.json:\n"
        + NESTING_AGENT
    )
    if depth.effective is not None and depth.effective > 1:
        return Check(
            name="Nesting", verdict="ok", finding=f"subagents may nest {depth.effective} deep", advice=tool
        )
    findings = {
        None: "no subagent depth is set, and this version's default is unknown",
        0: "the subagent depth is 0, so only independent tasks can run",
        1: "the subagent depth is 1, so a task's agent cannot start subagents of its own",
    }
    hint = f"To allow nesting here, run `missiond config depth 3`.\n{tool}"
    return Check(name="Nesting", verdict="warning", finding=findings[depth.effective], advice=hint)
