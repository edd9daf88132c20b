"""Run by `store.database`, inside its transaction."""

from alembic import context

from tuner_service.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table="tuner_revision",
    transactional_ddl=True,
)
context.run_migrations()
