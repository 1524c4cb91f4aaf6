"""The `prune` command."""

from datetime import datetime, timedelta

import click

from missiond_protocol.api.worktrees import Prune, PrunedItem

from ..options import all_projects_option, confirm, scoped, yes_option
from ..output import build_table, print_result
from ..periods import PastTime
from ..scope import Scope

_KIND_NAMES = {
    "worktree": "Worktree",
    "branch": "Branch",
    "logs": "Check logs",
    "text": "Deleted mission",
    "snapshots": "Unused snapshots",
}


@click.command()
@click.option("--older-than", "cutoff", type=PastTime(), default="30d", help="Since it last changed (30d).")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@all_projects_option
@yes_option
@scoped
def prune(scope: Scope, cutoff: datetime, dry_run: bool, every: bool, yes: bool) -> None:
    """Remove landed worktrees and branches, check logs, and deleted missions' text.

    Work that has not landed is always kept.

    \b
      missiond prune --older-than 30d --dry-run
    """
    if not dry_run:
        scope.require_user("prune")
        confirm("Remove landed worktrees and branches, check logs and deleted missions' text?", yes=yes)
    day_count = max(0, (datetime.now() - cutoff) / timedelta(days=1))
    items = [
        item
        for project in (scope.projects if every else scope.get_nearby_projects())
        for item in scope.perform(
            Prune(workspace_id=project.id, older_than_days=day_count, dry_run=dry_run)
        ).items
    ]
    rows = [(_KIND_NAMES[item.kind], item.name, _describe_result(item, dry_run)) for item in items]
    table = build_table(["WHAT", "NAME", "RESULT"], rows, wrap="RESULT")
    print_result({"items": items, "dryRun": dry_run}, table if rows else "Nothing to prune.")


def _describe_result(item: PrunedItem, is_dry_run: bool) -> str:
    if item.kept_because:
        return f"Kept. {item.kept_because}"
    recovery = f" Its ignored files are in {item.recovery_directory}" if item.recovery_directory else ""
    return "Would be removed." if is_dry_run else f"Removed.{recovery}"
