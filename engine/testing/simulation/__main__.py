"""`python -m missiond.testing.simulation --seeds 1000`"""

import click

from . import simulate
from .plans import simulate_plans


@click.command()
@click.option("--seeds", type=click.IntRange(min=1), default=100, show_default=True, help="How many to run.")
@click.option("--first", type=click.IntRange(min=0), default=0, show_default=True, help="The first seed.")
@click.option("--replay", type=click.IntRange(min=0), help="Run this seed alone, and print all that happens.")
@click.option("--plans", is_flag=True, help="Run plans, checks, the merge queue and a schedule, on real Git.")
def main(seeds: int, first: int, replay: int | None, plans: bool) -> None:
    """Run the engine under seeded faults. Exits with 1 if a seed breaks an invariant."""
    chosen = range(first, first + seeds) if replay is None else [replay]
    failed = 0
    for seed in chosen:
        outcome = (simulate_plans if plans else simulate)(seed, verbose=replay is not None)
        if replay is not None:
            click.echo("\n".join(outcome.trace))
        for violation in outcome.violations:
            click.echo(f"seed {seed}: {violation}")
        failed += bool(outcome.violations)
    click.echo(f"{len(chosen) - failed} of {len(chosen)} seeds passed.")
    raise SystemExit(1 if failed else 0)


main(prog_name="python -m missiond.testing.simulation")
