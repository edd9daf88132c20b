"""Adding the lines of an export to the database. What is already there stays as it is."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa

from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Entry, Winner
from tuner_service.schemas.jobs import LIVE

from . import choices, problems, tables, targets, trials, winners
from .lines import (
    BatchLine,
    ChoiceLine,
    JobLine,
    Line,
    ProblemLine,
    TargetLine,
    TrialLine,
    WinnerLine,
)
from .sql import insert_new, now, rows_in, upsert
from .upgrades import OUT_OF_BUDGET_ERROR, upgraded_entry

_REFERENCES = {
    "target_id": tables.targets.c.id,
    "problem_key": tables.problems.c.key,
    "job_id": tables.jobs.c.id,
}


def load(db: sa.Connection, lines: Iterable[tuple[str, Line]]) -> Counter[str]:
    """Each line comes with its location, for errors. Returns how many of each type were new."""
    added: Counter[str] = Counter()
    for kind, group in groupby(lines, lambda placed: placed[1].type):
        while kind in _LOADERS and (part := list(islice(group, 500))):
            _check_references(db, part)
            added[kind] += _LOADERS[kind](db, part)
    return added


def _check_references(db: sa.Connection, part: Sequence[tuple[str, Line]]) -> None:
    holders = [(place, each) for place, line in part for each in (line, *_members(line))]
    for name, column in _REFERENCES.items():
        wanted = {id: place for place, each in holders if (id := getattr(each, name, None))}
        found = {id for (id,) in rows_in(db, sa.select(column), column, list(wanted))}
        if missing := [id for id in wanted if id not in found]:
            cause = f"{name}: no earlier line defines {missing[0]!r}"
            raise InputError(f"{wanted[missing[0]]}: {cause}")


def _members(line: Line) -> Sequence[object]:
    return line.jobs if isinstance(line, BatchLine) else ()


def _targets(db: sa.Connection, part: Sequence[tuple[str, TargetLine]]) -> int:
    return sum(targets.save(db, line.target) for _, line in part)


def _problems(db: sa.Connection, part: Sequence[tuple[str, ProblemLine]]) -> int:
    convs = [_conv(*placed) for placed in part]
    added = insert_new(db, tables.problems, list(map(problems.row_of, convs)))
    problems.add_names(db, ((conv.key, conv.name) for conv in convs))
    return added


def _conv(place: str, line: ProblemLine) -> Conv:
    try:
        conv = parse_problem(line.problem)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if conv.key != line.key:
        raise InputError(f"{place}: key: is not the key of this problem")
    return conv


def _jobs(db: sa.Connection, part: Sequence[tuple[str, JobLine]]) -> int:
    """The queue is not exported: unfinished jobs arrive as cancelled, until a later import."""
    ended = {"state": "cancelled", "finished_at": now(db)}
    rows = {
        line.id: line.model_dump(exclude={"type"}) | (ended if line.state in LIVE else {})
        for _, line in part
    }
    for row in rows.values():
        if (row["state"], row["error"]) == ("cancelled", OUT_OF_BUDGET_ERROR):
            row |= {"state": "out_of_budget", "error": None}
    jobs, insert = tables.jobs, upsert(db, tables.jobs)
    further = (insert.excluded.state != "cancelled") | (insert.excluded.trials > jobs.c.trials)
    statement = insert.on_conflict_do_update(
        index_elements=["id"],
        set_={name: insert.excluded[name] for name in JobLine.model_fields if name != "type"},
        where=(jobs.c.state == "cancelled") & further,
    )
    return len(db.execute(statement.returning(jobs.c.id), list(rows.values())).all())


def _batches(db: sa.Connection, part: Sequence[tuple[str, BatchLine]]) -> int:
    rows = [line.model_dump(mode="json", exclude={"type", "jobs"}) for _, line in part]
    added = insert_new(db, tables.batches, rows)
    for _, line in part:
        places = [{"batch_id": line.id, "position": n} | dict(m) for n, m in enumerate(line.jobs)]
        insert_new(db, tables.batch_jobs, places)
        named = sa.select(tables.jobs.c.problem_key, tables.batch_jobs.c.name)
        named = named.join(tables.batch_jobs).where(tables.batch_jobs.c.batch_id == line.id)
        problems.add_names(db, db.execute(named).all())
    return added


def _trials(db: sa.Connection, part: Sequence[tuple[str, TrialLine]]) -> int:
    rows = [trials.row_of(t.trial, t.job_id, t.number, t.elapsed_s) for _, t in part]
    return insert_new(db, tables.trials, rows)


def _winners(db: sa.Connection, part: Sequence[tuple[str, WinnerLine]]) -> int:
    known = {target.id: target for target in targets.known(db)}
    convs = problems.load(db, [line.problem_key for _, line in part])
    new = []
    for _, line in part:
        conv, target = convs[line.problem_key], known[line.target_id]
        standing = {"job_id": line.job_id, "is_current": line.current, "is_rival": line.rival}
        standing["is_reserve"] = line.reserve
        winner = _upgraded(line.winner)
        new.append((winners.row_of(conv, target, winner, line.created_at) | standing, winner))
    return winners.merge(db, new)


def _choices(db: sa.Connection, part: Sequence[tuple[str, ChoiceLine]]) -> int:
    return insert_new(db, tables.choices, [choices.row_of(x.target_id, x.choice) for _, x in part])


def _upgraded(winner: Winner) -> Winner:
    def upgraded(entry: Entry) -> Entry:
        texts = entry.signature, entry.matcher, entry.config, entry.definitions
        return replace(entry, **upgraded_entry(*texts))

    entries = tuple(map(upgraded, winner.candidate.entries))
    return replace(winner, candidate=replace(winner.candidate, entries=entries))


_LOADERS: dict[str, Any] = {
    "target": _targets,
    "problem": _problems,
    "job": _jobs,
    "batch": _batches,
    "trial": _trials,
    "winner": _winners,
    "choice": _choices,
}
