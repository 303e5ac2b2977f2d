"""Alembic's entry point. `tracker.database.connection` passes in the open transaction."""

from alembic import context

from tracker.database.connection import VERSION_TABLE
from tracker.database.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
