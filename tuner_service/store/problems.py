from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from tuner_service.problem import Conv
from tuner_service.schemas.errors import NotFound

from .sql import insert_new, rows_in, upsert
from .tables import names, problems


def save(db: sa.Connection, convs: Sequence[Conv]) -> None:
    if rows := [row_of(conv) for conv in convs]:
        insert = upsert(db, problems)
        statement = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={"name": insert.excluded.name},
            where=problems.c.name.is_(None) & insert.excluded.name.is_not(None),
        )
        db.execute(statement, rows)
        add_names(db, ((conv.key, conv.name) for conv in convs))


def add_names(db: sa.Connection, given: Iterable[tuple[str, str | None]]) -> None:
    # PostgreSQL limits a row of an index to 2.7 kB.
    rows = [{"problem_key": key, "name": name.lower()[:500]} for key, name in given if name]
    insert_new(db, names, rows)


def row_of(conv: Conv) -> dict[str, Any]:
    problem = conv.to_json()
    name = problem.pop("name", None)
    return {"key": conv.key, "problem": problem, "notation": conv.notation, "name": name}


def among(db: sa.Connection, keys: Sequence[str]) -> dict[str, Conv]:
    """Those that are stored."""
    rows = rows_in(db, problems.select(), problems.c.key, keys)
    return {row.key: Conv.from_json(row.problem | {"name": row.name}) for row in rows}


def load(db: sa.Connection, keys: Sequence[str]) -> dict[str, Conv]:
    found = among(db, keys)
    if missing := [key for key in keys if key not in found]:
        raise NotFound(f"key: no stored problem has the key {missing[0][:80]!r}")
    return found


def get(db: sa.Connection, key: str) -> Conv:
    return load(db, [key])[key]
