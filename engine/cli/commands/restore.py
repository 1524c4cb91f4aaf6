"""The `restore` command."""

from pathlib import Path

import click

from ...common.config import load_config
from ..exits import CliError
from ..options import scoped
from ..output import print_result, to_hint
from ..scope import Scope
lazy from ...journal.restoring import restore_postgres, restore_sqlite
lazy from ...journal.store import StoreFailure
lazy from ...kernel import JOURNAL_FILE


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@scoped
def restore(scope: Scope, path: Path) -> None:
    """Replace the journal with a backup. Nothing in it starts by itself.

    Shut the daemon down first. The replaced SQLite journal is kept. A PostgreSQL database must be empty.

    \b
      missiond restore missions.db
    """
    if scope.find_daemon():
        raise CliError(
            "The daemon is using the journal. Run `missiond shutdown` first.", code="daemon-running"
        )
    destination, replaced_path = str(scope.data_dir / JOURNAL_FILE), None
    try:
        if url := load_config(data=scope.data_dir).journal:
            destination = restore_postgres(path, url)
        else:
            replaced_path = restore_sqlite(path, Path(destination))
    except StoreFailure as error:
        raise CliError(str(error)) from None
    print_result(
        {"destination": destination, "keptAt": replaced_path and str(replaced_path)},
        f"Restored {path} to {destination}",
        *([f"The replaced journal is kept as {replaced_path}"] if replaced_path else []),
        "Missions and schedules that were running are paused when the daemon starts.",
        to_hint("See them", "ls"),
        to_hint("End them, and the agents of missions newer than the backup", "stop --all"),
    )
