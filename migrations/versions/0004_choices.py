"""Adds the results of races between a model's fusions and kernels."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "choices",
        sa.Column("target_id", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("choice", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("target_id", "key", name="pk_choices"),
        sa.ForeignKeyConstraint(["target_id"], ["targets.id"], name="fk_choices_target_id"),
    )
