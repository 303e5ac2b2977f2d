"""Database maintenance: status, integrity, backups, the audit log, erasure and file retrieval."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracker.database.audit_log import list_audit_entries, write_audit_entry
from tracker.database.backends.sqlite import SIDECAR_SUFFIXES
from tracker.database.connection import SCHEMA_VERSION, Database
from tracker.database.maintenance import count_rows
from tracker.database.patients import (
    delete_patient,
    get_owning_patient,
    get_patient,
    get_patient_names,
)
from tracker.database.photos import get_original
from tracker.database.refusals import erase_refusals, get_refused_content
from tracker.errors import DatabaseError, InputError, NotFoundError
from tracker.io.atomic_write import check_overwrite, open_atomic
from tracker.services.backups import (
    check_database,
    create_backup,
    list_backups_since,
    make_backup_path,
)
from tracker.services.worklist import refresh_worklist_row


@dataclass(frozen=True)
class Maintenance:
    """The maintenance operations of one database, available as `Store.upkeep`."""

    _database: Database

    def status(self) -> dict[str, Any]:
        """Return the database's location, schema version and row counts.

        Returns
        -------
        dict
            `location`, `version`, `upgraded_from`, and counts of `patients`, `photographs` and
            `lesions`.
        """
        with self._database.transaction("read") as connection:
            row_counts = count_rows(connection)
        return {
            "location": self._database.backend.location,
            "version": SCHEMA_VERSION,
            "upgraded_from": self._database.upgraded_from,
            **row_counts,
        }

    def fill_worklist(self) -> None:
        """Compute the worklist rows that a schema upgrade has left empty."""
        with self._database.transaction("read") as connection:
            patients_without_row = get_patient_names(connection, None)
        if not patients_without_row:
            return
        with self._database.transaction("write") as connection:
            for patient_id, patient in get_patient_names(connection, None).items():
                refresh_worklist_row(connection, patient_id, patient)

    def check(self) -> list[str]:
        """Verify the database's structure, and every stored file against its hash.

        Returns
        -------
        list of str
            The integrity errors. It is empty if there is none.
        """
        return check_database(self._database)

    def backup(self, output: Path | str | None = None) -> Path:
        """Copy the database. This is safe while it is in use.

        Parameters
        ----------
        output : path-like, optional
            A new file. By default, a timestamped name beside the database.

        Returns
        -------
        Path
            The backup, which only its owner can read.

        Raises
        ------
        DatabaseError
            If the database is read-only, so that the backup cannot be recorded for `erase`.
        """
        path = Path(output).resolve() if output else make_backup_path(self._database.backend)
        create_backup(self._database, self.validate_output_path(path))
        return path

    def log(self, limit: int = 100) -> list[dict[str, Any]]:
        """Read the audit log, which contains row ids and no patient identifiers.

        Parameters
        ----------
        limit : int
            The maximum number of entries. The newest are returned.

        Returns
        -------
        list of dict
            Oldest first, each with `at`, `by`, `action` and the affected row ids.
        """
        with self._database.transaction("read") as connection:
            return list_audit_entries(connection, limit)

    def log_patient_access(self, patient: str, user: str) -> None:
        """Write to the audit log that `user` opened a patient's record."""
        with self._database.transaction("write") as connection:
            patient_id = get_patient(connection, patient).id
            write_audit_entry(connection, user, "open", patient_id=patient_id)

    def erase_patient(self, patient: str, user: str) -> list[str]:
        """Permanently delete a patient's rows, refused files and pending inbox files.

        Returns
        -------
        list of str
            The backups and remote inboxes that may still contain the patient's data.
        """
        from tracker.services.batch.inbox import list_patient_files, list_remote_inboxes

        pending_paths = list_patient_files(self._database, patient)
        for path in pending_paths:
            path.unlink(missing_ok=True)
        with self._database.transaction("write") as connection:
            creation_times = erase_refusals(connection, patient)
            try:
                creation_times.append(delete_patient(connection, patient, user))
            except NotFoundError:
                if not pending_paths and not creation_times:
                    raise
                write_audit_entry(connection, user, "erase")
        remaining_copies = []
        if creation_times:
            remaining_copies += list_backups_since(self._database, min(creation_times))
        remaining_copies += list_remote_inboxes(self._database)
        try:
            with self._database.translate_errors():
                self._database.backend.vacuum_database()
        except DatabaseError as error:
            raise DatabaseError(
                f"{patient!r} is deleted, but the database file could not be rewritten, so traces "
                "may remain. Free some disk space, then run VACUUM on it. Backups that contain "
                f"the patient: {', '.join(remaining_copies) or 'none'}."
            ) from error
        return remaining_copies

    def load_original(self, photo_id: int) -> bytes:
        """Return a photograph's file, after verifying it against its stored hash."""
        with self._database.transaction("read") as connection:
            get_owning_patient(connection, "photograph", photo_id)  # raises for an unknown id
            content, expected_sha256 = get_original(connection, photo_id)
        if hashlib.sha256(content).hexdigest() != expected_sha256:
            raise InputError(
                f"The stored file of photograph {photo_id} is damaged: its SHA-256 hash does not "
                "match. Recover it from a backup."
            )
        return content

    def save_original(self, photo_id: int, output_path: Path) -> None:
        """Write a photograph's original file to `output_path`."""
        content = self.load_original(photo_id)
        with open_atomic(self.validate_output_path(output_path)) as file:
            file.write(content)

    def save_refused_file(self, refusal_id: int, output_path: Path) -> None:
        """Write a file that a DICOM listener received but could not ingest to `output_path`."""
        with self._database.transaction("read") as connection:
            content = get_refused_content(connection, refusal_id)
        if content is None:
            raise InputError(
                f"Refused file {refusal_id} was left in its watched directory. Copy it from there."
            )
        with open_atomic(self.validate_output_path(output_path)) as file:
            file.write(content)

    def validate_output_path(self, path: Path) -> Path:
        """Return `path`, or raise `InputError` if it would overwrite a database or a photograph."""
        database_path = self._database.backend.path
        if database_path:
            database_files = {f"{database_path}{suffix}" for suffix in ("", *SIDECAR_SUFFIXES)}
            if str(path.resolve()) in database_files:
                raise InputError(f"{path} is the database. Choose another name for the output.")
        return check_overwrite(path)
