"""Browsers that are signed in."""

from collections.abc import Iterable

import sqlalchemy as sa

from .sql import Now
from .tables import sessions

LIFE_S = 30 * 86_400


def begin(db: sa.Connection, session_id: str) -> None:
    db.execute(sessions.delete().where(sessions.c.expires_at < Now()))
    db.execute(sessions.insert().values(id=session_id, expires_at=Now() + LIFE_S))


def live(db: sa.Connection, ids: Iterable[str]) -> str | None:
    query = sa.select(sessions.c.id).where(sessions.c.id.in_(ids), sessions.c.expires_at > Now())
    return next(iter(db.scalars(query).all()), None)


def end(db: sa.Connection, ids: Iterable[str]) -> None:
    db.execute(sessions.delete().where(sessions.c.id.in_(ids)))
