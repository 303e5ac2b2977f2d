"""The backend for a database in one SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from tracker.database.backends.base import Backend
from tracker.errors import DatabaseError

LOCK_TIMEOUT_SECONDS = 600  # Long enough for another writer, or for a backup of a large file.
MIN_SQLITE_VERSION = (3, 35)  # Required for RETURNING and DROP COLUMN.
SIDECAR_SUFFIXES = ("-journal", "-wal", "-shm")

_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DEFAULT_ERROR_HINT = "Check --db, and the permissions of the file and its directory."
_ERROR_HINTS_BY_CODE = {
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Its disk is full, failing or unreachable: check the free space.",
    sqlite3.SQLITE_BUSY: "Close the other program that holds its lock.",
    **dict.fromkeys(_CORRUPTION_CODES, "Check --db or, if the file is corrupt, restore a backup."),
}


class SQLite(Backend):
    """An SQLite database. Backups are made and restored with SQLite's online backup API."""

    backup_suffix = ".db"
    path: Path

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
            min_version = ".".join(map(str, MIN_SQLITE_VERSION))
            raise DatabaseError(
                f"This Python has SQLite {sqlite3.sqlite_version}, but {min_version} or newer is "
                "required. Install a newer Python, or use Postgres."
            )
        self.path = path.expanduser().resolve()
        # The journal mode stays at its default. Unlike WAL, a rollback journal works on network
        # drives and leaves a single file.
        super().__init__(
            sa.URL.create("sqlite", database=str(self.path)),
            connect_args={"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None},
        )

    def create_storage(self) -> None:
        try:
            if not self.path.exists():
                self.path.touch(0o600)
            elif self.path.is_file() and self.path.stat().st_size == 0:
                self.path.chmod(0o600)
        except OSError as error:
            raise DatabaseError(
                f"{self.path} cannot be created: {error.strerror}. Choose another --db."
            ) from error

    def begin_transaction(self, connection: sa.Connection, mode: str) -> None:
        # Alembic rebuilds a table by dropping it, which would cascade to its child tables.
        foreign_keys = "OFF" if mode == "migrate" else "ON"
        connection.exec_driver_sql(f"PRAGMA foreign_keys = {foreign_keys}")
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
        connection.exec_driver_sql("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")

    def end_migration(self, connection: sa.Connection) -> None:
        if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise DatabaseError(
                f"Upgrading {self.location} would violate a foreign key, so it is left unchanged."
            )

    def get_error_hint(self, error: BaseException) -> str:
        return _ERROR_HINTS_BY_CODE.get(_get_primary_result_code(error), _DEFAULT_ERROR_HINT)

    def copy_to(self, path: Path) -> None:
        _copy_database(self.path, path)

    def check_backup(self, backup_path: Path) -> None:
        if backup_path == self.path:
            raise DatabaseError(f"{backup_path} is the database itself. Specify a backup of it.")

    def restore_backup(self, backup_path: Path, safety_copy_path: Path) -> None:
        self.create_storage()
        if self.path.stat().st_size > 0:
            self._save_safety_copy(safety_copy_path)
        # Unlike a file copy, the backup API handles other connections and a leftover journal.
        _copy_database(backup_path, self.path)

    def vacuum_database(self) -> None:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")

    def check_integrity(self, connection: sa.Connection) -> list[str]:
        messages = connection.exec_driver_sql("PRAGMA integrity_check").scalars()
        errors = [str(message) for message in messages if message != "ok"]
        for table_name in connection.exec_driver_sql("PRAGMA foreign_key_check").scalars():
            errors.append(f"a row of {table_name} has no parent")
        return errors

    def _save_safety_copy(self, safety_copy_path: Path) -> None:
        """Copy the database. If it is too corrupt to copy, move it and create an empty one."""
        safety_copy_path.touch(0o600, exist_ok=False)
        try:
            self.copy_to(safety_copy_path)
        except sqlite3.Error as error:
            safety_copy_path.unlink()
            if _get_primary_result_code(error) not in _CORRUPTION_CODES:
                raise
            for suffix in ("", *SIDECAR_SUFFIXES):
                file_path = Path(f"{self.path}{suffix}")
                if file_path.exists():
                    file_path.rename(f"{safety_copy_path}{suffix}")
            self.create_storage()


def _copy_database(source_path: Path, target_path: Path) -> None:
    with (
        closing(sqlite3.connect(source_path, timeout=LOCK_TIMEOUT_SECONDS)) as source,
        closing(sqlite3.connect(target_path, timeout=LOCK_TIMEOUT_SECONDS)) as target,
    ):
        source.backup(target)


def _get_primary_result_code(error: BaseException) -> int:
    """Return the low byte of an error's extended result code, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
