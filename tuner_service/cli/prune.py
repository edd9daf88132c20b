"""`tuner prune`."""

from typing import Annotated

import typer

from tuner_service.connection import open_database


def command(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Of jobs that ended this long ago, or longer.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete old trials. Winners, jobs and batches stay."""
    from tuner_service.jobs.upkeep import prune

    count = prune(open_database(), older_than, dry_run=dry_run)
    print(f"{'Would delete' if dry_run else 'Deleted'} {count} trials.")
