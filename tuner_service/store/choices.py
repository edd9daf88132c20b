"""The fastest way to run each subgraph that was raced on a target."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from tuner_service.records import Choice

from .sql import rows_in, upsert
from .tables import choices


def row_of(target_id: str, choice: Choice) -> dict[str, Any]:
    return {"target_id": target_id, "key": choice.key, "choice": asdict(choice)}


def save(db: sa.Connection, target_id: str, choice: Choice) -> None:
    """In the place of an earlier one."""
    row = row_of(target_id, choice)
    db.execute(
        upsert(db, choices)
        .values(row)
        .on_conflict_do_update(index_elements=["target_id", "key"], set_=row)
    )


def by_key(db: sa.Connection, target_id: str, keys: Sequence[str]) -> list[Choice]:
    query = choices.select().where(choices.c.target_id == target_id).order_by(choices.c.key)
    return [Choice(**row.choice) for row in rows_in(db, query, choices.c.key, keys)]
