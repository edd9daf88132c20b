"""The schema. A change here needs a revision in `migrations/versions`."""

from typing import Any

import sqlalchemy as sa

from .sql import Text

REVISION = "0004"

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)
Time = sa.Double  # Seconds since 1970.


def _column(name: str, *definition: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *definition, nullable=nullable, **options)


def _refers(name: str, to: str, **options: Any) -> sa.Column[Any]:
    return _column(name, Text, sa.ForeignKey(to), **options)


def _generator() -> sa.Column[Any]:
    return _column("generator", sa.Integer, server_default="0")


def _partial(name: str, *columns: str, where: Any, unique: bool = False) -> sa.Index:
    return sa.Index(name, *columns, unique=unique, sqlite_where=where, postgresql_where=where)


problems = sa.Table(
    "problems",
    metadata,
    _column("key", Text, primary_key=True),
    _column("problem", sa.JSON),
    _column("notation", Text),
    _column("name", Text, nullable=True),  # Its first name.
)

# Every name of a problem, in lower case, for searching.
names = sa.Table(
    "names",
    metadata,
    _refers("problem_key", "problems.key", primary_key=True),
    _column("name", Text, primary_key=True),
)

sessions = sa.Table(
    "sessions",
    metadata,
    _column("id", Text, primary_key=True),
    _column("expires_at", Time),
)

targets = sa.Table(
    "targets",
    metadata,
    _column("id", Text, primary_key=True),
    _column("target", sa.JSON),
    _column("created_at", Time),
)

workers = sa.Table(
    "workers",
    metadata,
    _column("id", Text, primary_key=True),
    _refers("target_id", "targets.id"),
    _column("device", Text),
    _column("host", Text),
    _column("machine", Text),  # The namespace of `pid`.
    _column("pid", sa.Integer),
    _column("local", sa.Boolean),
    _column("started_at", Time),
    _column("seen_at", Time),
    _column("expires_at", Time),
)

batches = sa.Table(
    "batches",
    metadata,
    _column("id", Text, primary_key=True),
    _refers("target_id", "targets.id"),
    _column("name", Text, nullable=True),
    _column("kind", Text),
    _column("priority", sa.Integer),
    _column("cancelled", sa.Boolean, default=False),
    _column("owner_id", Text, nullable=True),  # A local command's batch ends with it.
    _column("follow_up_id", Text, nullable=True),
    _column("idempotency_key", Text, nullable=True, unique=True),
    _column("request_digest", Text, nullable=True),
    _column("created_at", Time),
    _column("total_budget_s", sa.Double, nullable=True),
    _column("model_results", sa.JSON, nullable=True),
    _column("models", sa.JSON, nullable=True),
    _column("left_out", sa.Integer, server_default="0"),
    sa.Index("ix_batches_newest", "created_at", "id"),
    sa.Index("ix_batches_owner", "owner_id"),
)

# Spelt out, since a planner uses a partial index only for a literal condition.
LIVE_JOB = sa.text("state IN ('queued', 'running')")

jobs = sa.Table(
    "jobs",
    metadata,
    _column("id", Text, primary_key=True),
    _refers("target_id", "targets.id"),
    _refers("problem_key", "problems.key"),
    _column("kind", Text),
    _column("state", Text),
    _column("priority", sa.Integer),
    _column("options", sa.JSON),
    _column("on_queue", sa.Boolean, default=False),  # Else only a local command runs it.
    _column("cached", sa.Boolean, default=False),
    _column("worker_id", Text, nullable=True),
    _column("deaths", sa.Integer, default=0),
    _column("trials", sa.Integer, default=0),
    _column("spent_s", sa.Double, default=0.0),
    _column("default_us", sa.Double, nullable=True),
    _column("best_us", sa.Double, nullable=True),
    _column("winner_id", Text, nullable=True),
    _column("unsettled_id", Text, nullable=True),  # Its own result, if a settled winner stayed.
    _generator(),
    _column("default_status", Text, server_default="ok"),
    _column("verdict", Text, nullable=True),
    _column("error", Text, nullable=True),
    _column("created_at", Time),
    _column("started_at", Time, nullable=True),
    _column("finished_at", Time, nullable=True),
    _partial("uq_jobs_live", "target_id", "problem_key", where=LIVE_JOB, unique=True),
    sa.Index("ix_jobs_problem", "problem_key", "target_id"),
    sa.Index("ix_jobs_state", "state", "target_id", "created_at", "id"),
    sa.Index("ix_jobs_state_newest", "state", "created_at", "id"),
    sa.Index("ix_jobs_newest", "created_at", "id"),
)

batch_jobs = sa.Table(
    "batch_jobs",
    metadata,
    _refers("batch_id", "batches.id", primary_key=True),
    _column("position", sa.Integer, primary_key=True, autoincrement=False),
    _refers("job_id", "jobs.id"),
    _column("count", sa.BigInteger),
    _column("name", Text, nullable=True),
    sa.Index("ix_batch_jobs_job", "job_id"),
)

trials = sa.Table(
    "trials",
    metadata,
    _column("id", Text, primary_key=True),
    _refers("job_id", "jobs.id"),
    _column("number", sa.Integer),
    _column("status", Text),
    _column("knobs", sa.JSON),
    _column("median_us", sa.Double, nullable=True),
    _column("spread_us", sa.Double, nullable=True),
    _column("samples", sa.Integer, nullable=True),
    _column("message", Text),
    _column("compile_s", sa.Double),
    _column("run_s", sa.Double),
    _column("binary", Text),
    _column("resources", sa.JSON),
    _column("elapsed_s", sa.Double),
    _generator(),
    sa.UniqueConstraint("job_id", "number"),
)

_CURRENT = sa.column("is_current", sa.Boolean) == sa.true()

winners = sa.Table(
    "winners",
    metadata,
    _column("id", Text, primary_key=True),
    _refers("target_id", "targets.id"),
    _refers("problem_key", "problems.key"),
    _refers("job_id", "jobs.id", nullable=True),
    _column("is_current", sa.Boolean),
    _column("is_rival", sa.Boolean),
    _column("is_reserve", sa.Boolean, server_default=sa.false()),
    _column("is_unsafe", sa.Boolean, server_default=sa.false()),  # Listed, and never served.
    _column("status", Text),
    _column("default_status", Text, server_default="ok"),
    _column("settled", sa.Boolean, server_default=sa.true()),
    _generator(),
    _column("created_at", Time),
    # Copies, so that sorting, filtering and finding neighbours need no join.
    _column("speedup", sa.Double),
    _column("saved_us", sa.Double),
    _column("direction", Text),
    _column("dtype", Text),
    _column("flops", sa.Double),
    _column("label", Text),  # Name, notation and key, in lower case.
    _column("family", Text),  # See `similarity`.
    _column("style", Text),
    _column("detail", sa.JSON),  # Knobs, configs, timings and evidence.
    _partial("uq_winners_current", "target_id", "problem_key", where=_CURRENT, unique=True),
    _partial("ix_winners_newest", "created_at", "id", where=_CURRENT),
    _partial("ix_winners_speedup", "speedup", "id", "default_status", where=_CURRENT),
    _partial("ix_winners_trust", "target_id", "generator", "settled", where=_CURRENT),
    _partial("ix_winners_saved", "saved_us", "id", where=_CURRENT),
    _partial("ix_winners_family", "family", "flops", where=_CURRENT),
    _partial("ix_winners_style", "style", "flops", where=_CURRENT),
    sa.Index("ix_winners_problem", "problem_key", "target_id"),
    # A list is filtered, counted and sorted without reading the wide rows.
    sa.Index(
        "ix_winners_listing",
        *("target_id", "direction", "dtype", "status", "is_current", "label"),
        *("default_status", "settled", "generator", "speedup", "saved_us", "created_at", "id"),
    ),
)

choices = sa.Table(
    "choices",
    metadata,
    _refers("target_id", "targets.id", primary_key=True),
    _column("key", Text, primary_key=True),
    _column("choice", sa.JSON),
)

root_ops = sa.Table(
    "root_ops",
    metadata,
    _column("id", Text, primary_key=True),
    _column("stage", Text),
    _column("signature", Text),
)

# A winner's MLIR can be large, so only specs read this table.
entries = sa.Table(
    "entries",
    metadata,
    _refers("winner_id", "winners.id", primary_key=True),
    _column("position", sa.Integer, primary_key=True, autoincrement=False),
    _refers("root_op_id", "root_ops.id"),
    _column("matcher", Text),
    _column("config", Text),
    _column("definitions", Text),
    _column("absorbs", sa.Integer, server_default="0"),
    sa.Index("ix_entries_root_op", "root_op_id"),
)
