"""The `project`, `catalog` and `playbooks` commands."""

import click
from rich.console import RenderableType

from missiond_protocol.api.workspaces import CloseWorkspace, GetCatalog, ListPlaybooks, OpenWorkspace

from ...display.display_text import Phrase, format_cost
from ..exits import CliError
from ..options import scoped
from ..output import (
    AWAITING_OPENCODE,
    build_grid,
    build_table,
    mark_status,
    print_result,
    show_spinner,
    to_heading,
    to_hint,
    to_line,
)
from ..scope import Scope
from ..spec import find_playbook


@click.group()
def project() -> None:
    """List, open and close projects. `run` opens one by itself."""


@project.command("ls")
@scoped
def list_projects(scope: Scope) -> None:
    """List the open projects: what runs, what it has cost, and what needs you."""
    rows = [
        (
            each.directory,
            str(each.active),
            str(each.running),
            str(each.needs_you),
            format_cost(each.usage.cost),
        )
        for each in scope.projects
    ]
    listing = build_table(["DIRECTORY", "ACTIVE", "RUNNING", "NEEDS YOU", "COST"], rows, wrap="DIRECTORY")
    warnings = [
        mark_status(Phrase(f"{p.directory}: {p.reason}", "attention")) for p in scope.projects if p.reason
    ]
    print_result({"workspaces": scope.projects}, listing if rows else "No projects.", *warnings)


@project.command("open")
@click.option("--runtime", metavar="NAME", help="One of the runtimes in your settings.")
@scoped
def open_project(scope: Scope, runtime: str | None) -> None:
    """Make this directory a project."""
    reply = scope.perform(OpenWorkspace(directory=str(scope.directory), runtime=runtime))
    print_result(reply, to_line(f"{reply.workspace.directory} is open."))


@project.command()
@click.argument("path", metavar="[DIRECTORY]", required=False, type=click.Path(resolve_path=True))
@scoped
def close(scope: Scope, path: str | None) -> None:
    """Close a project that has no active work. Its journal is kept.

    DIRECTORY need not exist any more.
    """
    found = next((p for p in scope.projects if p.directory == path), None) if path else scope.current_project
    if found is None:
        raise CliError(f"{path or scope.directory} is not an open project.", code="workspace-not-found")
    print_result(
        scope.perform(CloseWorkspace(workspace_id=found.id)), to_line(f"{found.directory} is closed.")
    )


@click.command()
@click.option("--runtime", metavar="NAME", help="claude, codex, gemini, or one in your settings.")
@scoped
def catalog(scope: Scope, runtime: str | None) -> None:
    """List the agents and models that a runtime offers here."""
    with scope.open_temporarily() as project_id, show_spinner(AWAITING_OPENCODE):
        reply = scope.perform(GetCatalog(workspace_id=project_id, runtime=runtime))
    agents = [
        (
            _mark_default(agent.id, reply.default_agent),
            agent.mode,
            agent.description.partition(". ")[0].removesuffix("."),
        )
        for agent in reply.agents
    ]
    default = reply.default_model
    default_name = f"{default.provider_id}/{default.id}" if default else None
    models = [
        (
            _mark_default(f"{model.provider_id}/{model.id}", default_name),
            ", ".join(model.variants),
            model.name if model.priced else f"{model.name} (no price known)",
        )
        for model in reply.models
    ]
    print_result(
        reply,
        build_table(["AGENT", "MODE", "DESCRIPTION"], agents, wrap="DESCRIPTION"),
        "",
        build_table(["MODEL", "VARIANTS", "NAME"], models, wrap="NAME")
        if models
        else to_hint("No usable model", "doctor"),
        *([to_line(reply.usage_note)] if reply.usage_note else []),
    )


def _mark_default(name: str, default: str | None) -> str:
    return f"{name} (default)" if name == default else name


@click.command()
@click.argument("name", metavar="[PLAYBOOK]", required=False)
@scoped
def playbooks(scope: Scope, name: str | None) -> None:
    """List the playbooks, or one playbook's roles."""
    if name is None:
        reply = scope.perform(ListPlaybooks())
        rows = [(to_line(each.id, "bold"), each.description) for each in reply.playbooks]
        return print_result(reply, build_table(["PLAYBOOK", "METHOD"], rows, wrap="METHOD"))
    playbook = find_playbook(scope, name)
    parts: list[RenderableType] = [to_line(playbook.name, "bold"), to_line(playbook.description)]
    if playbook.roles:
        parts += [to_heading("Roles"), build_grid((role.key, role.job) for role in playbook.roles)]
    return print_result(playbook, *parts)
