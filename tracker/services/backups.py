"""Create, verify and restore backups, and list those that may contain a patient."""

import datetime as dt
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tracker.database.audit_log import list_erased_patients, write_audit_entry
from tracker.database.backends.base import Backend
from tracker.database.backups import delete_backup_entry, list_backups, record_backups
from tracker.database.connection import Connection, Database, get_utc_now
from tracker.database.maintenance import get_photo_integrity, list_photo_ids
from tracker.database.patients import get_patient_names
from tracker.errors import DatabaseError, ForeignDatabaseError, InputError
from tracker.io.atomic_write import create_atomic_path, list_partial_files
from tracker.records import PathLike


def check_photo(connection: Connection, photo_id: int) -> list[str]:
    """Return a message for each integrity error of one photograph."""
    integrity = get_photo_integrity(connection, photo_id)
    if integrity is None:
        return []
    errors = []
    if not integrity.has_matching_hash:
        errors.append(f"photograph {photo_id}: the stored file does not match its hash")
    if not integrity.has_analysis:
        errors.append(f"photograph {photo_id}: its analysis is missing")
    return errors


@dataclass(frozen=True)
class Restored:
    """The result of a restore.

    Attributes
    ----------
    replaced : Path or None
        A copy of the database that was replaced, if there was one.
    erased : list of str
        The patients who were erased after the backup was created, and whom it has restored.
    """

    replaced: Path | None
    erased: list[str]


def make_backup_path(backend: Backend, label: str = "") -> Path:
    """Return an unused, timestamped path beside the database file.

    On Postgres, the path is in the working directory.
    """
    base_path = backend.path or Path("tracker")
    stem = f"{base_path.stem}{label}-{get_utc_now():%Y%m%dT%H%M%S}"
    path = base_path.with_name(f"{stem}{backend.backup_suffix}").resolve()
    sequence_number = 1
    while path.exists():
        sequence_number += 1
        path = base_path.with_name(f"{stem}-{sequence_number}{backend.backup_suffix}").resolve()
    return path


def create_backup(database: Database, path: Path) -> None:
    """Copy the database to `path`, which must not exist.

    The backup is recorded before copying starts, so that `erase` reports it even after a crash.
    """
    if path.exists():
        raise InputError(f"{path} exists already. Specify a new file for the backup.")
    try:
        _record_backup(database, path)
    except DatabaseError as error:
        raise DatabaseError(
            "No backup was made, because its path could not be recorded in the database, which "
            f"erase requires. {error}"
        ) from error
    try:
        with create_atomic_path(path) as temporary_path, database.translate_errors():
            database.backend.copy_to(temporary_path)
    except BaseException:
        if not list_partial_files(path):
            with suppress(DatabaseError), database.transaction("write") as connection:
                delete_backup_entry(connection, str(path))
        raise
    # Update the timestamp: the backup may contain a patient who was added during the copy.
    _record_backup(database, path)


def list_backups_since(database: Database, since: dt.datetime) -> list[str]:
    """List the backup files, complete or partial, that may contain data stored at `since`."""
    with database.transaction("read") as connection:
        backup_times = list_backups(connection)
    upgrade_backups = {str(path) for path in database.list_upgrade_backups()}
    paths = upgrade_backups - backup_times.keys()
    for path, created_at in backup_times.items():
        partial_paths = [str(partial_path) for partial_path in list_partial_files(Path(path))]
        paths.update(partial_paths)
        if created_at >= since and (Path(path).exists() or not partial_paths):
            paths.add(path)
    return sorted(paths)


def restore_backup(location: PathLike, backup_path: Path, user: str) -> Restored:
    """Verify a backup, and replace a database with it.

    Parameters
    ----------
    location : path-like or str
        The path or URL of the database, which may be missing or corrupt.
    backup_path : Path
        The backup file. It is not modified.
    user : str
        The name that the audit log records.
    """
    backup_path = backup_path.expanduser().resolve()
    if not backup_path.is_file():
        raise InputError(f"There is no file {backup_path}. Specify a backup file.")
    with closing(Database(location, "unopened")) as old_database:
        with old_database.translate_errors():
            old_database.backend.check_backup(backup_path)
        if old_database.backend.path:
            _verify_sqlite_backup(backup_path)
        backup_times, erased_patient_ids = _read_backup_history(old_database)
        copy_path = make_backup_path(old_database.backend, "-replaced")
        with old_database.translate_errors():
            old_database.backend.restore_backup(backup_path, copy_path)
    replaced_path = copy_path if copy_path.exists() else None
    with (
        closing(Database(location, "open")) as new_database,
        new_database.transaction("write") as connection,
    ):
        backup_times[str(backup_path)] = get_utc_now()
        if replaced_path:
            backup_times[str(replaced_path)] = get_utc_now()
        record_backups(connection, backup_times)
        write_audit_entry(connection, user, "restore")
        erased_patients = get_patient_names(connection, erased_patient_ids).values()
        return Restored(replaced_path, sorted(erased_patients))


def check_database(database: Database) -> list[str]:
    """Return every integrity error. Each file is read in its own transaction, to let writers in."""
    with database.transaction("read") as connection:
        errors = database.backend.check_integrity(connection)
        photo_ids = list_photo_ids(connection)
    for photo_id in photo_ids:
        with database.transaction("read") as connection:
            errors += check_photo(connection, photo_id)
    return errors


def _record_backup(database: Database, path: Path) -> None:
    with database.transaction("write") as connection:
        record_backups(connection, {str(path): get_utc_now()})


def _verify_sqlite_backup(backup_path: Path) -> None:
    try:
        with closing(Database(backup_path, "unopened")) as backup:
            errors = check_database(backup) if backup.get_schema_version() else ["it is empty"]
    except DatabaseError as error:
        errors = [str(error.__cause__ or error).rstrip(".")]
    if errors:
        first_error = " ".join(errors[0].split())
        raise DatabaseError(
            f"{backup_path} is not a valid SQLite backup of tracker: {first_error}. "
            "Nothing was changed. Specify another backup."
        )


def _read_backup_history(database: Database) -> tuple[dict[str, dt.datetime], list[int]]:
    """Return the recorded backups' times by path, and the row ids of erased patients.

    Both are empty if the database is missing or unreadable.
    """
    try:
        if database.get_schema_version():
            with database.transaction("read") as connection:
                return list_backups(connection), list_erased_patients(connection)
    except ForeignDatabaseError:
        raise
    except DatabaseError:
        pass
    return {}, []
