"""How far a result can be trusted, every name of a problem, and sign-ins."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in "jobs", "trials", "winners":
        op.add_column(table, sa.Column("generator", sa.Integer, nullable=False, server_default="0"))
    for table in "jobs", "winners":
        status = sa.Column("default_status", sa.Text, nullable=False, server_default="ok")
        op.add_column(table, status)
    op.add_column("entries", sa.Column("absorbs", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("unsettled_id", sa.Text))
    op.add_column("batches", sa.Column("total_budget_s", sa.Double))
    op.add_column("batches", sa.Column("model_results", sa.JSON))
    for name, default in ("settled", sa.true()), ("is_reserve", sa.false()):
        column = sa.Column(name, sa.Boolean, nullable=False, server_default=default)
        op.add_column("winners", column)
    op.drop_index("ix_winners_speedup", "winners")
    _index_current("ix_winners_speedup", "speedup", "id", "default_status")
    _index_current("ix_winners_trust", "target_id", "generator", "settled")
    op.drop_index("ix_winners_listing", "winners")
    filters = ["target_id", "direction", "dtype", "status", "is_current", "label"]
    filters += ["default_status", "settled", "generator"]
    sorts = ["speedup", "saved_us", "created_at", "id"]
    op.create_index("ix_winners_listing", "winners", filters + sorts)
    # A job that ran began with the default, and failed with it.
    op.execute(
        "UPDATE jobs SET default_status = trials.status FROM trials WHERE job_id = jobs.id "
        "AND state = 'failed' AND number = 1 AND status IN ('wrong_result', 'compile_error')"
    )
    op.create_table(
        "sessions",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_sessions"),
    )
    names = op.create_table(
        "names",
        sa.Column("problem_key", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["problem_key"], ["problems.key"], name="fk_names_problem_key"),
        sa.PrimaryKeyConstraint("problem_key", "name", name="pk_names"),
    )
    given = op.get_bind().exec_driver_sql(
        "SELECT key, name FROM problems UNION "
        "SELECT problem_key, name FROM batch_jobs JOIN jobs ON jobs.id = job_id"
    )
    # SQLite's lower() knows only ASCII.
    found = {(key, name.lower()[:500]) for key, name in given if name}
    op.bulk_insert(names, [{"problem_key": key, "name": name} for key, name in found])


def _index_current(name: str, *columns: str) -> None:
    where = sa.text("is_current = 1"), sa.text("is_current")
    op.create_index(name, "winners", columns, sqlite_where=where[0], postgresql_where=where[1])
