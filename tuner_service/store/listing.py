"""The list of winners: searched, filtered and sorted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.problem.dtypes import BYTES
from tuner_service.schemas.base import Page
from tuner_service.schemas.winners import ListedWinner, WinnerSort

from . import paging, targets
from .tables import names, problems, winners
from .winners import COLUMNS, CURRENT, fields

SORT = {"newest": winners.c.created_at, "speedup": winners.c.speedup, "saved": winners.c.saved_us}
Flag = Literal["faulty_default", "unsettled", "outdated"]
_SIZES = re.compile(r"[nksdpg]?\d{1,5}([x>]\d+)*")  # As a notation has them: n1, 7x7, 64>128.
_SHORTEST_KEY = 6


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
    flag: Flag | None = None


def conditions(db: sa.Connection, wanted: WinnerFilter) -> list[sa.ColumnElement[bool]]:
    equal = {
        "target_id": wanted.target and targets.resolve(db, wanted.target).id,
        "problem_key": wanted.key and wanted.key.lower(),
        "direction": wanted.direction,
        "dtype": wanted.dtype,
        "status": wanted.status,
    }
    found = [winners.c[name] == value for name, value in equal.items() if value]
    words = (wanted.search or "").lower().split()[:20]
    found += [_mentions(word[:500]) for word in words]
    if wanted.flag:
        found.append(_flagged(db, wanted.flag))
    if wanted.stale is not None:
        stale = winners.c.target_id.in_(targets.stale_ids(targets.known(db)))
        found.append(stale if wanted.stale else ~stale)
    return found if wanted.history else [CURRENT, *found]


def _flagged(db: sa.Connection, flag: Flag) -> sa.ColumnElement[bool]:
    generator = winners.c.generator + 0  # `+ 0` disables an index that is not covering.
    older = (
        (winners.c.target_id == target.id) & (generator < backend_of(target).generator)
        for target in targets.known(db)
    )
    return {
        "faulty_default": winners.c.default_status != "ok",
        "unsettled": ~winners.c.settled,
        "outdated": sa.or_(sa.false(), *older),
    }[flag]


def _mentions(word: str) -> sa.ColumnElement[bool]:
    # No join, which SQLite would start from the winners. And by id, which the list's index has.
    keys, named = (
        sa.select(names.c.problem_key).where(_holds(names.c.name + " ", word)),
        winners.alias(),
    )
    later = sa.select(named.c.id).where(named.c.problem_key.in_(keys))
    return _in_label(word) | winners.c.id.in_(later)


def _in_label(word: str) -> sa.ColumnElement[bool]:
    if word in BYTES:
        return winners.c.dtype == word
    # The key ends the label. A short word, such as fc1, is in many keys by chance.
    if len(word) >= _SHORTEST_KEY and not word.strip("0123456789abcdef"):
        return winners.c.label.contains(word)
    return _holds(winners.c.label, word)


def _holds(text: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
    """Searches up to the last space. Types and sizes match whole: f16 is not bf16, nor n1 n16."""
    escaped = re.sub(r"[/%_]", r"/\g<0>", word)
    anywhere = text.like(f"%{escaped}% %", escape="/")
    if not (word in BYTES or _SIZES.fullmatch(word)):
        return anywhere
    before = "0-9" if word[0].isdigit() else "0-9a-z"
    # In SQLite a regular expression is slow, so it decides only what is left.
    plain = text.contains(f" {word} ") | text.contains(f" k{word} ")
    return anywhere & (plain | text.regexp_match(f"(?<![{before}]){word}(?![0-9]).* "))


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
    found = described(db, [row.id for row in chosen])
    return Page[ListedWinner](items=[ListedWinner(**data) for data in found], next=more)


def described(db: sa.Connection, ids: Sequence[str]) -> list[dict[str, Any]]:
    """The fields of a `ListedWinner` and `flops`, in the order of up to a thousand ids."""
    extra = problems.c.problem, problems.c.name, problems.c.notation
    query = sa.select(*COLUMNS, winners.c.saved_us, winners.c.flops, *extra)
    rows = db.execute(query.join_from(winners, problems).where(winners.c.id.in_(ids)))
    found = {data["id"]: data for data in fields(db, rows)}
    return [found[each] for each in ids]
