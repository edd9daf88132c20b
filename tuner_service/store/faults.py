"""What is known not to work for a problem."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Fault, Target

from .sql import Row, chunks
from .tables import jobs, trials

_SEEN = {"wrong_result": "it gave a wrong result", "compile_error": "it did not compile"}


def of_defaults(db: sa.Connection, target: Target, convs: Sequence[Conv]) -> dict[str, Fault]:
    """By key, for the problems whose default is wrong or does not compile."""
    backend, failures, found = backend_of(target), _failures(db, target, convs), {}
    for conv in convs:
        rows = failures[conv.key]
        seen = [_SEEN[r.status] for r in rows if r.knobs == DEFAULT.knobs and r.status in _SEEN]
        if cause := backend.default_fault(conv, target) or next(iter(seen), ""):
            failed = [row.knobs for row in rows if row.generator == backend.generator]
            found[conv.key] = Fault(cause, failed)
    return found


def _failures(db: sa.Connection, target: Target, convs: Sequence[Conv]) -> dict[str, list[Row]]:
    query = sa.select(jobs.c.problem_key, trials.c.knobs, trials.c.status, trials.c.generator)
    query = query.join_from(jobs, trials).where(jobs.c.target_id == target.id)
    query = query.where(trials.c.median_us.is_(None)).order_by(trials.c.status.desc())
    found = defaultdict(list)
    for chunk in chunks([conv.key for conv in convs]):
        for row in db.execute(query.where(jobs.c.problem_key.in_(chunk))):
            found[row.problem_key].append(row)
    return found
