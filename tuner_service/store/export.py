"""The database as the lines of an export."""

import json
from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from . import tables, targets, winners
from .lines import (
    HEADER,
    BatchLine,
    ChoiceLine,
    EndLine,
    JobLine,
    Line,
    Member,
    ProblemLine,
    TargetLine,
    TrialLine,
    WinnerLine,
)
from .sql import Row
from .trials import record_of


def lines(db: sa.Connection, *, trials: bool = True) -> Iterator[str]:
    """`db` must be a snapshot. The last line shows that the file is complete."""
    yield json.dumps(HEADER) + "\n"
    for line in _records(db, trials):
        yield line.model_dump_json() + "\n"
    yield EndLine().model_dump_json() + "\n"


def _records(db: sa.Connection, trials: bool) -> Iterator[Line]:
    yield from (TargetLine(target=target) for target in targets.known(db))
    for row in _rows(db, tables.problems):
        named = {"name": row.name} if row.name else {}
        yield ProblemLine(key=row.key, problem=row.problem | named)
    yield from (JobLine(**row._mapping) for row in _rows(db, tables.jobs))
    for row in _rows(db, tables.batches):
        members = tables.batch_jobs.select().where(tables.batch_jobs.c.batch_id == row.id)
        found = db.execute(members.order_by(tables.batch_jobs.c.position)).mappings()
        yield BatchLine(**row._mapping, jobs=[Member(**each) for each in found])
    for row in _rows(db, tables.trials) if trials else ():
        yield TrialLine(**row._mapping, trial=record_of(row))
    query = sa.select(*winners.COLUMNS).order_by(tables.winners.c.id)
    for part in db.execute(query.execution_options(yield_per=100)).partitions():
        views = winners.views(db, part)
        winners.load_entries(db, views)
        for row, view in zip(part, views, strict=True):
            yield WinnerLine(
                **row._mapping,
                target_id=view.target,
                problem_key=view.key,
                job_id=view.job,
                winner=view.to_record(),
            )
    yield from (ChoiceLine(**row._mapping) for row in _rows(db, tables.choices))


def _rows(db: sa.Connection, table: sa.Table) -> Iterable[Row]:
    return db.execute(table.select().order_by(*table.primary_key).execution_options(yield_per=1000))
