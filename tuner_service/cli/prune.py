"""`tuner prune`."""

from typing import Annotated

import typer

from tuner_service.errors import InputError

from .connection import open_database

_STEP = 10_000  # Trials a transaction, so that workers get their turn.


def command(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Of jobs that ended this long ago, or longer.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete old trials. Winners, jobs and batches stay."""
    from tuner_service.store import sql, trials

    if not 0 <= older_than <= 100_000:
        raise InputError("--older-than: must be from 0 to 100000 days")
    service = open_database()
    with service.database.read() as db:
        before = sql.now(db) - older_than * 86_400
        if dry_run:
            print(f"Would delete {trials.count_older(db, before)} trials.")
            return
    total, deleted = 0, _STEP
    while deleted == _STEP:
        with service.database.write(alone=False) as db:
            deleted = trials.delete_older(db, before, _STEP)
        total += deleted
    service.queue.prune(before)
    print(f"Deleted {total} trials.")
