"""The `worktree` commands."""

from collections.abc import Iterator
from typing import NamedTuple

import click
from rich.text import Text

from missiond_protocol.api.worktrees import GetWorktree, ListWorktrees, RemoveWorktree, Worktree

from ...display.display_text import format_count
from ..options import mission_argument, scoped
from ..output import build_table, print_result, shorten_id, to_line
from ..scope import Scope
from ..views.mission import render_changes


class _WorktreeMatch(NamedTuple):
    project_id: str
    worktree: Worktree
    label: str


@click.group()
def worktree() -> None:
    """See and remove the worktrees made by `run --worktree`.

    \b
      missiond worktree show "Port the"
      missiond worktree rm "Port the"
    """


@worktree.command("ls")
@scoped
def list_worktrees(scope: Scope) -> None:
    """List the worktrees, those of deleted missions too."""
    found = [each for project in scope.get_nearby_projects() for each in _list_worktrees(scope, project.id)]
    rows = [
        (to_line(shorten_id(tree.mission_id), "dim"), label, tree.branch, _describe_state(tree))
        for _, tree, label in found
    ]
    listing = build_table(["MISSION", "TITLE", "BRANCH", "STATE"], rows, wrap="TITLE")
    trees = [each.worktree for each in found]
    details = [part for tree in trees for part in _format_details(tree, list_paths=False)]
    print_result({"worktrees": trees}, listing if rows else "No worktrees.", *details)


@worktree.command()
@mission_argument(required=True)
@scoped
def show(scope: Scope, name: str) -> None:
    """Show a mission's branch, and what changed on it."""
    found = _find_worktree(scope, name)
    tree = scope.perform(GetWorktree(workspace_id=found.project_id, mission_id=found.worktree.mission_id))
    print_result(
        tree,
        to_line(f"{found.label}: {_describe_state(tree)}"),
        *render_changes(tree),
        *_format_details(tree),
    )


@worktree.command()
@mission_argument(required=True)
@click.option(
    "--force", is_flag=True, help="Remove it even if it is broken or has unmerged work, and keep its files."
)
@scoped
def rm(scope: Scope, name: str, force: bool) -> None:
    """Remove a worktree, or cancel its creation.

    One with uncommitted or unmerged work is not removed. Ignored files that exist only there are moved to a
    recovery directory, except for caches.
    """
    found = _find_worktree(scope, name)
    request = RemoveWorktree(workspace_id=found.project_id, mission_id=found.worktree.mission_id, force=force)
    tree = scope.perform(request)
    print_result(tree, to_line(f"Removed {tree.directory}"), *_format_details(tree))


def _find_worktree(scope: Scope, name: str) -> _WorktreeMatch:
    return scope.search(
        "worktree",
        name,
        lambda project_id: _list_worktrees(scope, project_id, outline=True),
        lambda found: (found.worktree.mission_id, found.label),
    )


def _list_worktrees(scope: Scope, project_id: str, *, outline: bool = False) -> list[_WorktreeMatch]:
    trees = scope.perform(ListWorktrees(workspace_id=project_id, outline=outline)).worktrees
    return [_WorktreeMatch(project_id, tree, tree.label or tree.branch) for tree in trees]


def _format_details(tree: Worktree, *, list_paths: bool = True) -> Iterator[Text]:
    if tree.error:
        yield to_line(tree.error, "yellow")
    if tree.recovery_directory:
        yield to_line(f"Files that existed only on {tree.branch} are kept in {tree.recovery_directory}")
        yield from (to_line(f"  {path}", "dim") for path in tree.recovered_paths if list_paths)


def _describe_state(tree: Worktree) -> str:
    if tree.progress or tree.error:
        return tree.progress or "broken"
    if not tree.exists:
        return "removed"
    flags = [word for word in ("uncommitted", "unmerged") if getattr(tree, word)]
    return ", ".join([f"{format_count(len(tree.changes), 'file')} changed", *flags])
