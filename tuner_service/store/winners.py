"""Storing winners, and fetching them by id or key."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.problem import Conv
from tuner_service.records import Entry, Pins, Target, Winner
from tuner_service.schemas.winners import WinnerView

from . import similarity, targets
from .sql import Row, chunks, insert_new, rows_in
from .tables import entries, root_ops, winners

CURRENT = winners.c.is_current == sa.true()
DIRECT = Pins(winograd=False)
COLUMNS = (
    winners.c.id,
    winners.c.problem_key.label("key"),
    winners.c.target_id.label("target"),
    winners.c.job_id.label("job"),
    winners.c.status,
    winners.c.is_current.label("current"),
    winners.c.is_rival.label("rival"),
    winners.c.is_reserve.label("reserve"),
    winners.c.is_unsafe.label("unsafe"),
    winners.c.default_status,
    winners.c.settled,
    winners.c.generator,
    winners.c.created_at,
    winners.c.speedup,
    winners.c.detail,
)
_PRECEDENCE = "settled", "created_at", "id"
_BY_KEY = sa.select(*COLUMNS).where(
    CURRENT,
    winners.c.target_id == sa.bindparam("target"),
    winners.c.problem_key.in_(sa.bindparam("keys", expanding=True)),
)


def fields(db: sa.Connection, found: Iterable[Row]) -> Iterator[dict[str, Any]]:
    """The fields of a `WinnerView`, from rows with `COLUMNS`."""
    rows = list(found)
    backends = {target.id: backend_of(target) for target in targets.known(db)} if rows else {}
    for row in rows:
        data, backend = row._asdict(), backends[row.target]
        data |= data.pop("detail")
        data["outdated"] = row.generator < backend.generator
        yield data | {f"{name}_us": data[name]["median_us"] for name in ("baseline", "best")}


def views(db: sa.Connection, rows: Iterable[Row]) -> list[WinnerView]:
    return [WinnerView(**data) for data in fields(db, rows)]


def row_of(conv: Conv, target: Target, winner: Winner, created_at: float) -> dict[str, Any]:
    data = winner.to_json()
    kept = "baseline", "best", "evidence", "default_config", "finalists"
    detail = {name: data[name] for name in kept}
    # The label is indexed, and PostgreSQL limits a row of an index to 2.7 kB.
    name = (conv.name or "").encode(errors="replace")[:1000].decode(errors="ignore")
    return {
        "id": winner.id,
        "target_id": target.id,
        "problem_key": conv.key,
        "job_id": None,
        "is_current": True,
        "is_rival": False,
        "is_reserve": False,
        "is_unsafe": winner.unsafe,
        "status": winner.status,
        "default_status": winner.default_status,
        "settled": winner.settled,
        "generator": winner.generator,
        "created_at": created_at,
        "speedup": winner.speedup,
        "saved_us": winner.baseline.median_us - winner.best.median_us,
        "direction": conv.direction,
        "dtype": conv.dtype,
        "flops": float(conv.flops),
        "label": f"{name} {conv.notation} {conv.key}".strip().lower(),
        "family": similarity.family(conv, target),
        "style": similarity.style(conv, target),
        "detail": detail | {"knobs": winner.candidate.knobs, "config": winner.candidate.config},
    }


def insert(db: sa.Connection, new: Sequence[tuple[dict[str, Any], Winner]]) -> None:
    """Each row is from `row_of`. The caller ensures that a problem has one current winner."""
    ops, parts = {}, []
    for _, winner in new:
        for position, entry in enumerate(winner.candidate.entries):
            op = similarity.digest(entry.stage, entry.signature)
            ops[op] = {"id": op, "stage": entry.stage, "signature": entry.signature}
            names = "matcher", "config", "definitions", "absorbs"
            text = {name: getattr(entry, name) for name in names}
            parts.append({"winner_id": winner.id, "position": position, "root_op_id": op} | text)
    insert_new(db, winners, [row for row, _ in new])
    insert_new(db, root_ops, list(ops.values()))
    insert_new(db, entries, parts)


def demote(
    db: sa.Connection, ids: Sequence[str], *, rival: bool = False, reserve: bool = False
) -> None:
    """A rival awaits a race, a reserve serves if Winograd is ruled out, and others never do."""
    if ids:
        statement = winners.update().where(winners.c.id.in_(ids))
        db.execute(statement.values(is_current=False, is_rival=rival, is_reserve=reserve))


def merge(db: sa.Connection, new: Sequence[tuple[dict[str, Any], Winner]]) -> int:
    """Times from separate runs do not compare, so the safe, settled, then newer winner serves."""
    seen = set(db.scalars(sa.select(winners.c.id).where(winners.c.id.in_(w.id for _, w in new))))
    fresh = list(
        {winner.id: (row, winner) for row, winner in new if winner.id not in seen}.values()
    )
    keys = [row["problem_key"] for row, _ in fresh]
    columns = [winners.c[name] for name in ("target_id", "problem_key", "is_unsafe", *_PRECEDENCE)]
    stored = db.execute(sa.select(*columns).where(CURRENT, winners.c.problem_key.in_(keys)))
    serving = {(row.target_id, row.problem_key): row._asdict() for row in stored}
    losers = []
    for row, _ in fresh:
        place = row["target_id"], row["problem_key"]
        if row["is_current"] and (other := serving.setdefault(place, row)) is not row:
            older, serving[place] = sorted((row, other), key=_precedence)
            older |= {"is_current": False, "is_rival": True}
            losers.append(older["id"])
    demote(db, losers, rival=True)
    insert(db, fresh)
    return len(fresh)


def _precedence(row: dict[str, Any]) -> tuple[Any, ...]:
    return not row["is_unsafe"], *(row[name] for name in _PRECEDENCE)


def current(db: sa.Connection, target_id: str, keys: Sequence[str]) -> dict[str, WinnerView]:
    return {
        winner.key: winner
        for chunk in chunks(keys)
        for winner in views(db, db.execute(_BY_KEY, {"target": target_id, "keys": chunk}))
    }


def contenders(db: sa.Connection, target_id: str, keys: Sequence[str]) -> list[WinnerView]:
    """Current winners, then reserves, then rivals, each in order of precedence."""
    kinds = winners.c.is_current, winners.c.is_reserve, winners.c.is_rival
    query = sa.select(*COLUMNS).where(winners.c.target_id == target_id, sa.or_(*kinds))
    query = query.order_by(*(c.desc() for c in (*kinds, *(winners.c[n] for n in _PRECEDENCE))))
    return views(db, rows_in(db, query, winners.c.problem_key, keys))


def first_serving(
    db: sa.Connection, among: Sequence[Target], keys: Sequence[str], winograd: bool = True
) -> dict[str, WinnerView]:
    """For each key, the winner of the first target that has a safe one of an allowed method."""
    found: dict[str, WinnerView] = {}

    def serves(winner: WinnerView) -> bool:
        return not winner.unsafe and Pins(winograd=winograd).admits(winner.knobs)

    for target in among:
        here = current(db, target.id, [key for key in keys if key not in found])
        found |= {key: w for key, w in here.items() if serves(w)}
        for other in contenders(db, target.id, [key for key in here if key not in found]):
            if serves(other):
                found.setdefault(other.key, other)
    return found


def current_keys(db: sa.Connection, target_id: str) -> list[str]:
    return _keys(db, target_id, CURRENT)


def keys_to_revalidate(db: sa.Connection, target: Target) -> list[str]:
    """The problems that have a rival, or whose winner is unsettled or of an older generator."""
    weak = ~winners.c.settled | (winners.c.generator < backend_of(target).generator)
    return _keys(db, target.id, winners.c.is_rival | (CURRENT & weak))


def with_unsettled_rivals(db: sa.Connection, target_id: str, keys: Sequence[str]) -> set[str]:
    query = sa.select(winners.c.problem_key).where(winners.c.target_id == target_id)
    query = query.where(winners.c.is_rival, ~winners.c.settled)
    return {key for (key,) in rows_in(db, query, winners.c.problem_key, keys)}


def _keys(db: sa.Connection, target_id: str, wanted: sa.ColumnElement[bool]) -> list[str]:
    query = sa.select(winners.c.problem_key).where(wanted, winners.c.target_id == target_id)
    return list(db.scalars(query))


def by_id(db: sa.Connection, ids: Sequence[str]) -> dict[str, WinnerView]:
    rows = rows_in(db, sa.select(*COLUMNS), winners.c.id, ids)
    return {winner.id: winner for winner in views(db, rows)}


def of_problem(db: sa.Connection, key: str) -> list[WinnerView]:
    """On every target, with the earlier ones, the newest first."""
    query = sa.select(*COLUMNS).where(winners.c.problem_key == key)
    return views(db, db.execute(query.order_by(winners.c.created_at.desc(), winners.c.id)))


def load_entries(db: sa.Connection, into: Iterable[WinnerView]) -> None:
    lists: dict[str, list[Entry]] = {}
    for winner in into:
        winner.entries = lists.setdefault(winner.id, [])
    text = entries.c.matcher, entries.c.config, entries.c.definitions, entries.c.absorbs
    query = sa.select(entries.c.winner_id, root_ops.c.stage, root_ops.c.signature, *text)
    query = query.join_from(entries, root_ops).order_by(entries.c.winner_id, entries.c.position)
    for winner_id, *entry in rows_in(db, query, entries.c.winner_id, list(lists)):
        lists[winner_id].append(Entry(*entry))
