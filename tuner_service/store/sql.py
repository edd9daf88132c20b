"""Where SQLite and PostgreSQL differ."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

T = TypeVar("T")
Row: TypeAlias = sa.Row[*tuple[Any, ...]]
Select: TypeAlias = sa.Select[*tuple[Any, ...]]


class Text(sa.TypeDecorator[str]):
    """Text that both databases take: a compiler's message may hold any byte."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the only one that all hosts share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


def now(db: sa.Connection) -> float:
    return db.execute(sa.select(Now())).scalar_one()


def upsert(db: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)


def insert_new(db: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> int:
    """Inserts the rows that are not there yet, and counts them."""
    if not rows:
        return 0
    statement = upsert(db, table).on_conflict_do_nothing()
    return db.execute(statement.execution_options(preserve_rowcount=True), rows).rowcount


def chunks(values: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    """A statement takes only so many parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))


def rows_in(
    db: sa.Connection, query: Select, column: sa.ColumnElement[str], values: Sequence[str]
) -> list[Row]:
    """The query's rows whose column has one of the values, however many those are."""
    return [row for chunk in chunks(values) for row in db.execute(query.where(column.in_(chunk)))]
