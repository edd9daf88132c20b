"""Keeping a database: writing it out, and deleting old trials."""

from typing import BinaryIO

from tuner_service.errors import InputError
from tuner_service.store import export, sql, trials

from .service import Service

_STEP = 10_000  # Trials a transaction, so that workers get their turn.


def export_to(service: Service, stream: BinaryIO, *, with_trials: bool) -> None:
    with service.database.snapshot() as db:
        stream.writelines(line.encode() for line in export.lines(db, trials=with_trials))


def prune(service: Service, days: float, *, dry_run: bool) -> int:
    """How many trials are of jobs that ended so long ago."""
    if not 0 <= days <= 100_000:
        raise InputError("--older-than: must be from 0 to 100000 days")
    with service.database.read() as db:
        before = sql.now(db) - days * 86_400
        if dry_run:
            return trials.count_older(db, before)
    total, deleted = 0, _STEP
    while deleted == _STEP:
        with service.database.write(alone=False) as db:
            deleted = trials.delete_older(db, before, _STEP)
        total += deleted
    service.queue.prune(before)
    return total
