"""Access a database directly, without a `Store`."""

from contextlib import closing

from tracker.database.connection import Database


def execute_statement(database_url, statement):
    """Execute a SQLAlchemy `statement` in a separate write transaction."""
    with closing(Database(database_url)) as database, database.transaction("write") as connection:
        connection.execute(statement)
