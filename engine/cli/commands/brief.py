"""The `brief` commands, which save and reuse a mission's input."""

from typing import Any
from uuid import uuid4

import click
from msgspec.structs import asdict
from rich.console import RenderableType

from missiond_protocol.api.preferences import SavedBrief
from missiond_protocol.mission import derive_label

from ...display.display_text import format_budget
from .. import preferences
from ..exits import CliError
from ..options import confirm, scoped, yes_option
from ..output import build_grid, build_table, print_result, to_heading, to_hint, to_line
from ..prose import Prose
from ..scope import Scope
from ..spec import brief_options, resolve_brief_options
from ..views.checks import list_options
from ..views.mission import list_profiles

_SHORT_ID_LENGTH = 8


@click.group()
def brief() -> None:
    """Save a mission's input, to run it again.

    \b
      missiond brief save --like "Port the" --title Port
      missiond run --brief Port
    """


@brief.command()
@brief_options
@preferences.project_option
@click.option("--replace", is_flag=True, help="Overwrite a brief of the same name.")
@scoped
def save(scope: Scope, project: bool, replace: bool, **options: Any) -> None:
    """Save a brief, from options or from a mission. --title names it.

    \b
      missiond brief save "Update the dependencies" --title Nightly
      missiond brief save --like "Port the"
    """
    spec = resolve_brief_options(scope, options)
    name = (spec.title or "").strip() or derive_label(spec.objective)
    stored = preferences.read_scope(scope, scope.ensure_project() if project else None)
    others = [each for each in stored.preferences.briefs if each.name.casefold() != name.casefold()]
    if len(others) < len(stored.preferences.briefs) and not replace:
        raise CliError(f"A brief is already called “{name}”. Give another --title, or --replace.")
    fields: dict[str, Any] = asdict(spec) | {"title": None, "notes": spec.notes or ""}
    saved = SavedBrief(id=str(uuid4()), name=name, **fields)
    stored.change(scope, ["briefs"], [*others, saved])
    print_result(
        {"brief": saved},
        to_line(f"Saved as “{name}”."),
        to_hint("Run it", f"run --brief {saved.id[:_SHORT_ID_LENGTH]}"),
    )


@brief.command("ls")
@scoped
def list_briefs(scope: Scope) -> None:
    """List this project's briefs, and your own."""
    found = preferences.list_briefs(scope)
    rows = [
        (
            to_line(saved.id[:_SHORT_ID_LENGTH], "dim"),
            saved.name,
            saved.template,
            "project" if stored.project_id else "user",
        )
        for saved, stored in found
    ]
    listing = build_table(["ID", "NAME", "PLAYBOOK", "SCOPE"], rows, wrap="NAME")
    print_result({"briefs": [each.brief for each in found]}, listing if rows else "No saved briefs.")


@brief.command()
@click.argument("name", metavar="BRIEF")
@scoped
def show(scope: Scope, name: str) -> None:
    """Show a brief."""
    saved = preferences.find_brief(scope, name).brief
    details = build_grid(
        [
            ("Playbook", saved.template),
            ("Task mode", saved.task_mode),
            *list_profiles(saved.profiles),
            ("Budget", format_budget(saved.budget) if saved.budget else None),
            ("Nudges", str(saved.nudges) if saved.nudges else None),
            *list_options(saved),
            (
                "Checkout",
                "its own worktree" if saved.worktree else "shared" if saved.share_checkout else None,
            ),
        ]
    )
    notes: list[RenderableType] = [to_heading("Notes"), Prose(saved.notes)] if saved.notes else []
    print_result(
        {"brief": saved},
        to_line(saved.name, "bold"),
        details,
        to_heading("Objective"),
        Prose(saved.objective),
        *notes,
    )


@brief.command()
@click.argument("name", metavar="BRIEF")
@yes_option
@scoped
def rm(scope: Scope, name: str, yes: bool) -> None:
    """Remove a brief. No mission is affected."""
    saved, stored = preferences.find_brief(scope, name)
    confirm(f"Remove the brief “{saved.name}”?", yes=yes)
    stored.change(scope, ["briefs"], [each for each in stored.preferences.briefs if each.id != saved.id])
    print_result({"deleted": True}, "Removed.")
