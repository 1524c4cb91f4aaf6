"""Runs a mission's set-up command in a worktree that is being created."""

from collections.abc import Callable, Mapping

import trio

from missiond_protocol.checks import CheckRun
from missiond_protocol.errors import Conflict

from ...display.checks import append_output, describe_run
from ...rules.checks import classify_exit_status
from ...vcs.checkout import Checkout
from .runner import CheckRunner, create_run_id


async def run_setup(
    runner: CheckRunner,
    mission_id: str,
    command: str,
    launch_environment: Mapping[str, str] | None,
    checkout: Checkout,
    on_progress: Callable[[str], None],
) -> CheckRun:
    """Raise `setup-failed` unless `command` exits 0. The files that it writes are not the mission's work."""
    site = await runner.sites.get_worktree_site(checkout, launch_environment)
    run_id, started_at, started_s = create_run_id(), runner.clock(), trio.current_time()
    process = runner.create_command(mission_id, run_id, command, site.location, site)
    process.tag = checkout.directory  # The rollback after a crash kills the processes with this tag.

    def report_progress() -> None:
        last_lines = process.read_tail()[0].strip().splitlines()[-1:]
        on_progress(": ".join(["Running the set-up command", *last_lines])[:300])

    report_progress()
    exit_status = await process.run(report_progress, inline=site.git.inline)
    output, log_bytes = process.read_tail()
    run = CheckRun(
        id=run_id,
        command=command,
        kind="setup",
        stage="creation",
        tree=await site.git.read_text("rev-parse", "HEAD^{tree}"),
        started_at=started_at,
        output=output,
        log_bytes=log_bytes,
        status=classify_exit_status(exit_status),
        exit_status=exit_status,
        duration_ms=round((trio.current_time() - started_s) * 1_000),
    )
    if run.status != "passed":
        message = (
            f"{describe_run(run).text}, so no mission was created. Fix --setup, then retry. The full log is "
            f"{process.log_file}."
        )
        raise Conflict("setup-failed", append_output(message, output))
    await site.working_tree.mark_generated()
    return run
