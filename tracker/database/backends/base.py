"""The interface that the SQLite and Postgres backends implement."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa

VERSION_TABLE = "tracker_version"


class Backend:
    """An SQLAlchemy engine, and the operations that depend on the database system."""

    backup_suffix: str  # The file name suffix of a backup.
    path: Path | None = None  # The database file, or None for a database on a server.

    def __init__(self, url: sa.URL, **engine_options: Any) -> None:
        self.url = url
        self.engine = sa.create_engine(url, hide_parameters=True, **engine_options)

    @property
    def location(self) -> str:
        """The path, or the URL without its password and query string, for use in messages."""
        if self.path:
            return str(self.path)
        return self.url.set(query={}).render_as_string(hide_password=True)

    @property
    def connection_string(self) -> str:
        """The path or URL with which another process opens the database. It may hold a password."""
        if self.path:
            return str(self.path)
        return self.url.render_as_string(hide_password=False)

    def create_storage(self) -> None:
        """Create the storage for the database, if it does not exist."""

    def begin_transaction(self, connection: sa.Connection, mode: str) -> None:
        """Begin a transaction.

        `mode` is "read" for a consistent snapshot, "write" to change rows, or "migrate" to change
        the schema, which only one process may do at a time.
        """
        raise NotImplementedError

    def end_migration(self, connection: sa.Connection) -> None:
        """Run the last step of a transaction that has changed the schema."""

    def get_error_hint(self, error: BaseException) -> str:
        """Return a sentence that advises the user what to do about a driver error."""
        raise NotImplementedError

    def copy_to(self, path: Path) -> None:
        """Write a consistent snapshot of the database to a file."""
        raise NotImplementedError

    def check_backup(self, backup_path: Path) -> None:
        """Raise `DatabaseError` if a file cannot be restored into this database."""
        raise NotImplementedError

    def restore_backup(self, backup_path: Path, safety_copy_path: Path) -> None:
        """Replace the contents of the database with those of a backup, atomically.

        Any existing contents are first saved to `safety_copy_path`.
        """
        raise NotImplementedError

    def vacuum_database(self) -> None:
        """Remove the remains of deleted rows from the database files."""

    def check_integrity(self, connection: sa.Connection) -> list[str]:
        """Return the structural errors that the database system itself detects."""
        return []
