"""Open a database, upgrade its schema, and provide transactions."""

import datetime as dt
import glob
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.backends.base import VERSION_TABLE, Backend
from tracker.database.backends.postgres import Postgres
from tracker.database.backends.sqlite import SQLite
from tracker.errors import DatabaseError, ForeignDatabaseError, MissingDatabaseError, Remedy

# The newest migration. It is named here so that opening a database need not import Alembic.
SCHEMA_VERSION = "0002"

# The migrations are inside the package when it is installed, and next to it in a checkout.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
MIGRATIONS_DIRECTORY = _PACKAGE_DIRECTORY / "migrations"
if not MIGRATIONS_DIRECTORY.is_dir():
    MIGRATIONS_DIRECTORY = _PACKAGE_DIRECTORY.parent / "migrations"

_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps the running migration in module globals.

# A target that contains one of these substrings is parsed as a URL, and never used as a path.
_URL_MARKERS = ("://", "postgresql:", "password=")
_INVALID_URL_MESSAGE = (
    "The database URL is invalid. Specify a file path or "
    "postgresql://user:password@host/name, with any @ in the password written as %40."
)

Connection = sa.Connection  # For the annotations of packages that must not import SQLAlchemy.


class ConflictError(DatabaseError):
    """Another writer changed the same patient first."""


def get_utc_now() -> dt.datetime:
    """Return the current time in UTC."""
    return dt.datetime.now(dt.UTC)


def create_backend(target: str | os.PathLike[str] | sa.URL) -> Backend:
    """Create the backend for a file path or an SQLAlchemy URL.

    No error message quotes `target`, because it may contain a password.
    """
    if isinstance(target, sa.URL):
        url = target
    elif any(marker in str(target) for marker in _URL_MARKERS):
        try:
            url = sa.make_url(str(target))
        except (sa.exc.ArgumentError, ValueError):
            raise DatabaseError(_INVALID_URL_MESSAGE) from None
    else:
        return SQLite(Path(target))

    backend_name = url.get_backend_name()
    if backend_name == "sqlite" and url.database not in (None, "", ":memory:"):
        return SQLite(Path(str(url.database)))
    # An unescaped @ in a password leaves the rest of the password in the host or database name.
    has_unescaped_password = "@" in f"{url.host}{url.database}"
    if backend_name not in ("postgresql", "postgres") or has_unescaped_password:
        raise DatabaseError(_INVALID_URL_MESSAGE)
    return Postgres(url)


class Database:
    """A tracker database.

    Parameters
    ----------
    target
        A file path or an SQLAlchemy URL.
    mode
        If there is no database, "create" creates one and "open" raises `MissingDatabaseError`.
        Both upgrade an older schema. "unopened" neither reads nor changes the database.

    Attributes
    ----------
    backend
        The engine, and the operations that depend on the database system.
    upgraded_from
        The previous schema version if opening upgraded an existing database, otherwise None.
    """

    def __init__(
        self,
        target: str | os.PathLike[str] | sa.URL,
        mode: Literal["create", "open", "unopened"] = "create",
    ) -> None:
        self.backend = create_backend(target)
        self.upgraded_from: str | None = None
        if mode == "unopened":
            return
        try:
            if mode == "create":
                self.backend.create_storage()
            version = self.get_schema_version()
            if not version and mode == "open":
                raise MissingDatabaseError(
                    f"There is no database at {self.backend.location}: it is missing or empty.",
                    Remedy.MAKE_DATABASE,
                )
            if version != SCHEMA_VERSION:
                self._upgrade_schema()
        except BaseException:
            self.close()
            raise

    def get_schema_version(self) -> str | None:
        """Return the schema version, or None if the database is missing or empty."""
        if self.backend.path and not self.backend.path.exists():
            return None
        with self.transaction("read") as connection:
            return self._read_schema_version(connection)

    def list_upgrade_backups(self) -> list[Path]:
        """List the backups of an SQLite file that upgrades have made, even incomplete ones."""
        path = self.backend.path
        if path is None:
            return []
        return list(path.parent.glob(f"{glob.escape(path.name)}.*.backup"))

    def close(self) -> None:
        """Close the idle connections."""
        self.backend.engine.dispose()

    @contextmanager
    def transaction(self, mode: str) -> Iterator[sa.Connection]:
        """Run the block in a transaction, which commits unless the block raises.

        `mode` is "read", "write" or "migrate", as in `Backend.begin_transaction`.
        """
        with self.translate_errors(), self.backend.engine.begin() as connection:
            self.backend.begin_transaction(connection, mode)
            yield connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert driver errors to `DatabaseError`, with the cause and advice in the message."""
        try:
            yield
        except sa.exc.IntegrityError as error:
            raise ConflictError(
                f"{self.backend.location} refused a change: {_format_cause(error)}. "
                "Check the database for corruption."
            ) from error
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            driver_error = _get_driver_error(error)
            hint = self.backend.get_error_hint(driver_error)
            raise DatabaseError(
                f"The database {self.backend.location} cannot be used: {_format_cause(error)}. "
                f"{hint}"
            ) from driver_error

    def _read_schema_version(self, connection: sa.Connection) -> str | None:
        """Return the schema version, or raise `ForeignDatabaseError` if it is not supported."""
        table_names = sa.inspect(connection).get_table_names()
        if not table_names:
            return None
        if VERSION_TABLE not in table_names:
            raise ForeignDatabaseError(
                f"{self.backend.location} is another program's database, "
                "and was left unchanged. Choose another."
            )
        query = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE))
        version = connection.scalar(query)
        migration_paths = MIGRATIONS_DIRECTORY.glob(f"versions/{glob.escape(str(version))}_*.py")
        if not any(migration_paths):
            raise ForeignDatabaseError(
                f"{self.backend.location} was written by a newer tracker, "
                "and was left unchanged. Upgrade tracker."
            )
        return version

    def _upgrade_schema(self) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
        with _ALEMBIC_LOCK, self.transaction("migrate") as connection:
            # Another process may have upgraded the schema before this one acquired the lock.
            version = self._read_schema_version(connection)
            if version == SCHEMA_VERSION:
                return
            backup_path = self._create_upgrade_backup(version) if version else None
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            if backup_path:
                backup_row = {"path": str(backup_path), "at": get_utc_now()}
                connection.execute(tables.backups.insert(), backup_row)
            self.backend.end_migration(connection)
            self.upgraded_from = version

    def _create_upgrade_backup(self, version: str) -> Path | None:
        """Back up an SQLite file, and return the backup's path. Return None for Postgres."""
        path = self.backend.path
        if path is None:
            return None
        backup_path = path.with_name(f"{path.name}.{version}-{get_utc_now():%Y%m%dT%H%M%S}.backup")
        try:
            backup_path.touch(0o600)
        except OSError as error:
            raise DatabaseError(
                f"{path} needs an upgrade, but no backup can be created in its directory: "
                f"{error.strerror}."
            ) from error
        try:
            self.backend.copy_to(backup_path)
        except BaseException:
            backup_path.unlink()
            raise
        return backup_path


def _get_driver_error(error: Exception) -> BaseException:
    """Return the driver's exception that SQLAlchemy has wrapped, or else `error` itself."""
    return getattr(error, "orig", error)


def _format_cause(error: Exception) -> str:
    """Return the first line of the driver's message, without a final full stop."""
    first_line, _, _ = str(_get_driver_error(error)).partition("\n")
    return first_line.rstrip(".")
