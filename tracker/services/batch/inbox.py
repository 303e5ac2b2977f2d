"""The private directory in which a DICOM listener spools received files until they are ingested.

The inbox is not a table, so that a file can be saved immediately even if the database is busy or
unreachable.
"""

import datetime as dt
import errno
import os
import shutil
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tracker import formatting
from tracker.database.connection import Database
from tracker.database.inboxes import InboxLocation, add_inbox, list_inboxes
from tracker.database.settings import get_stable_uuid
from tracker.io.atomic_write import open_atomic, sync_directory
from tracker.io.import_sources import ImportEntry, create_entry
from tracker.records import normalize_patient_id
from tracker.services.dicom_identity import resolve_patient

# An inbox that filled the disk would leave no space to ingest its files. Saving a file therefore
# requires a multiple of its size, plus a reserve.
FREE_SPACE_FACTOR = 3
RESERVED_DISK_BYTES = 20_000_000
STALE_FILE_AGE_SECONDS = 60  # No file takes this long to write.
_TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S.%f%z"


class Batch(NamedTuple):
    """The sender and the start time of a group of files, such as those of one connection."""

    caller: str
    started_at: dt.datetime


@dataclass(frozen=True)
class Inbox:
    """An inbox directory. The name of each file encodes its arrival time and its `Batch`."""

    directory: Path

    @classmethod
    def from_database(cls, database: Database) -> "Inbox":
        """Locate the inbox next to an SQLite file or, for Postgres, in the user data directory."""
        database_path = database.backend.path
        if database_path:
            return cls(database_path.with_name(f"{database_path.name}.inbox"))
        from platformdirs import user_data_path

        with database.transaction("read") as connection:
            inbox_uuid = get_stable_uuid(connection, f"inbox {database.backend.url.database}")
        return cls(user_data_path("exudate-tracker", appauthor=False) / f"{inbox_uuid}.inbox")

    @property
    def location(self) -> InboxLocation:
        """The host name and the path under which the database records this inbox."""
        return InboxLocation(socket.gethostname(), str(self.directory))

    def create_directory(self, database: Database) -> None:
        """Create the directory, and record its location so that `erase` can report it."""
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        self.directory.chmod(0o700)
        sync_directory(self.directory.parent)
        with database.transaction("write") as connection:
            add_inbox(connection, self.location)

    def save_file(self, content: bytes, batch: Batch) -> None:
        """Save a file durably: once this returns, it survives a crash or a power failure."""
        required_bytes = FREE_SPACE_FACTOR * len(content) + RESERVED_DISK_BYTES
        if shutil.disk_usage(self.directory).free < required_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with open_atomic(self.directory / _generate_file_name(batch)) as file:
            file.write(content)
        sync_directory(self.directory)

    def list_pending_files(self) -> list[Path]:
        """List the files that have not been ingested, oldest first."""
        return sorted(self.directory.glob("*.dcm"))

    def delete_stale_files(self) -> None:
        """Delete the partial files that a crash left behind. They were never acknowledged."""
        for path in self.directory.glob("*.part"):
            with suppress(FileNotFoundError):
                age_seconds = time.time() - path.stat().st_mtime
                if age_seconds > STALE_FILE_AGE_SECONDS:
                    path.unlink()

    def create_entry(self, path: Path) -> ImportEntry:
        """Create the import entry of a pending file, with the patient that the file specifies."""
        display_name = f"{parse_batch(path).caller}.dcm".replace("/", "-")
        return create_entry(self.directory, path, display_name)


def parse_batch(path: Path) -> Batch:
    """Parse the batch from the name of a pending file."""
    _arrival_ns, _random_id, timestamp, quoted_caller = path.stem.split("~")
    return Batch(unquote(quoted_caller), dt.datetime.strptime(timestamp, _TIMESTAMP_FORMAT))


def list_patient_files(database: Database, patient_name: str) -> list[Path]:
    """List a patient's files in this user's inbox, including partially written ones."""
    directory = Inbox.from_database(database).directory
    if not directory.exists():
        return []
    patient_key = normalize_patient_id(patient_name)
    patient_paths = []
    for path in sorted(directory.iterdir()):
        entry = resolve_patient(database, create_entry(directory, path))
        if normalize_patient_id(entry.patient) == patient_key:
            patient_paths.append(entry.path)
    return patient_paths


def list_remote_inboxes(database: Database) -> list[str]:
    """List the inboxes of other hosts or users of a Postgres database, as HOST:DIRECTORY."""
    if database.backend.path:
        return []
    local_location = Inbox.from_database(database).location
    with database.transaction("read") as connection:
        locations = list_inboxes(connection)
    return [
        f"{location.host}:{location.path}" for location in locations if location != local_location
    ]


def _generate_file_name(batch: Batch) -> str:
    """Return a unique file name that sorts by arrival time, and that `parse_batch` can parse."""
    arrival_ns = time.time_ns()
    random_id = uuid.uuid4().hex[:8]
    timestamp = batch.started_at.strftime(_TIMESTAMP_FORMAT)
    quoted_caller = formatting.quote_filename(batch.caller)
    return f"{arrival_ns:020}~{random_id}~{timestamp}~{quoted_caller}.dcm"
