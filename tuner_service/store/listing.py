"""The list of winners: searched, filtered and sorted."""

from dataclasses import dataclass

import sqlalchemy as sa

from tuner_service.problem.dtypes import BYTES
from tuner_service.schemas.base import Page
from tuner_service.schemas.winners import ListedWinner, WinnerSort

from . import paging, targets
from .tables import names, problems, winners
from .winners import COLUMNS, CURRENT, fields

SORT = {"newest": winners.c.created_at, "speedup": winners.c.speedup, "saved": winners.c.saved_us}


@dataclass(frozen=True)
class WinnerFilter:
    target: str | None = None
    key: str | None = None
    direction: str | None = None
    dtype: str | None = None
    status: str | None = None
    stale: bool | None = None
    search: str | None = None
    """Words that must all occur in a name, the notation or the key."""
    history: bool = False
    """Also the winners that were replaced."""


def conditions(db: sa.Connection, wanted: WinnerFilter) -> list[sa.ColumnElement[bool]]:
    equal = {
        "target_id": wanted.target and targets.resolve(db, wanted.target).id,
        "problem_key": wanted.key,
        "direction": wanted.direction,
        "dtype": wanted.dtype,
        "status": wanted.status,
    }
    found = [winners.c[name] == value for name, value in equal.items() if value]
    words = (wanted.search or "").lower().split()[:20]
    found += [_mentions(word[:500]) for word in words]
    if wanted.stale is not None:
        stale = winners.c.target_id.in_(targets.stale_ids(targets.known(db)))
        found.append(stale if wanted.stale else ~stale)
    return found if wanted.history else [CURRENT, *found]


def _mentions(word: str) -> sa.ColumnElement[bool]:
    if word in BYTES:  # f16 is no part of bf16, nor of a key.
        return winners.c.dtype == word
    named = winners.alias()
    later = sa.select(named.c.id).join(names, names.c.problem_key == named.c.problem_key)
    later = later.where(names.c.name.contains(word, autoescape=True))
    return winners.c.label.contains(word, autoescape=True) | winners.c.id.in_(later)


def page(
    db: sa.Connection,
    wanted: WinnerFilter,
    sort: WinnerSort = "newest",
    limit: int = 100,
    cursor: str | None = None,
) -> Page[ListedWinner]:
    # Ids first: a sort that no index serves then moves narrow rows.
    query = sa.select(winners.c.id).where(*conditions(db, wanted))
    chosen, more = paging.page(
        db, query, (SORT[sort], winners.c.id), limit, cursor, descending=True
    )
    ids = [row.id for row in chosen]
    extra = winners.c.saved_us, problems.c.problem, problems.c.name, problems.c.notation
    full = sa.select(*COLUMNS, *extra).join_from(winners, problems).where(winners.c.id.in_(ids))
    found = {data["id"]: ListedWinner(**data) for data in fields(db, db.execute(full))}
    return Page[ListedWinner](items=[found[winner_id] for winner_id in ids], next=more)


def count(db: sa.Connection, wanted: WinnerFilter) -> int:
    query = sa.select(sa.func.count()).select_from(winners).where(*conditions(db, wanted))
    return db.execute(query).scalar_one()
