"""Ingest each file that appears in a directory once it is complete, without modifying it."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tracker.database.connection import get_utc_now
from tracker.database.refusals import delete_refusal_by_source
from tracker.database.watched_files import add_watched_fingerprint, list_watched_fingerprints
from tracker.errors import Reason
from tracker.io.import_sources import create_entry, iter_files
from tracker.records import Imported, PhotoStatus
from tracker.services.batch.inbox import Batch
from tracker.services.batch.ingest_pool import IngestWorkerPool
from tracker.services.deduplication import compute_sha256

# A file is ingested once it has been unchanged for this long.
DEBOUNCE_SECONDS = 2.0
# A file that appears incomplete must be unchanged for this long, since its writer may be stalled.
INCOMPLETE_FILE_TIMEOUT_SECONDS = 30.0
TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".crdownload", ".filepart")
ZERO_TAIL_BYTES = 4096  # A file that ends in this many zero bytes appears incomplete.
FINGERPRINT_LENGTH = 32  # In hexadecimal digits.


@dataclass
class _FileState:
    """The state of a file that has not been processed yet."""

    fingerprint: str
    unchanged_since: float  # A value of `time.monotonic`.
    delay_seconds: float = DEBOUNCE_SECONDS


class DirectoryWatcher:
    """Polls a directory tree, and ingests its new and changed files."""

    def __init__(self, ingest_pool: IngestWorkerPool, directory: Path) -> None:
        self._ingest_pool = ingest_pool
        self._database = ingest_pool.database
        self._directory = directory.resolve()
        self._pending_files: dict[Path, _FileState] = {}
        self._unreadable_directories: set[str] = set()
        # These are persistent, so that a restart does not ingest an erased patient's files again.
        with self._database.transaction("read") as connection:
            self._processed_fingerprints = list_watched_fingerprints(connection)

    def poll_directory(self) -> Iterator[Imported]:
        """Scan the directory once, ingest the files that are ready, and yield their results.

        A directory that has become unreadable is reported once, as a refusal.
        """
        directory_errors = self._scan_directory()
        for error in directory_errors:
            if error.filename not in self._unreadable_directories:
                entry = create_entry(self._directory, error)
                yield Imported(entry.file, PhotoStatus.REFUSED, entry.error)
        self._unreadable_directories = {error.filename for error in directory_errors}

        entries = [
            create_entry(self._directory, path)
            for path, state in self._pending_files.items()
            if _is_file_ready(path, state)
        ]
        batch = Batch(self._ingest_pool.job.user, get_utc_now())
        for entry, result in self._ingest_pool.ingest_entries(entries, batch):
            state = self._pending_files[entry.path]
            can_retry = state.delay_seconds < INCOMPLETE_FILE_TIMEOUT_SECONDS
            if can_retry and _is_refused_as_incomplete(result):
                state.delay_seconds = INCOMPLETE_FILE_TIMEOUT_SECONDS
                continue
            self._record_result(entry.path, state.fingerprint, result)
            yield result

    def _scan_directory(self) -> list[OSError]:
        """Update the pending files, and return the errors of the unreadable directories."""
        pending_files = {}
        directory_errors = []
        for path_or_error in iter_files(self._directory):
            if isinstance(path_or_error, OSError):
                directory_errors.append(path_or_error)
                continue
            path = path_or_error
            fingerprint = self._compute_fingerprint(path)
            if fingerprint is None or fingerprint in self._processed_fingerprints:
                continue
            state = self._pending_files.get(path)
            if state is None or state.fingerprint != fingerprint:
                state = _FileState(fingerprint, time.monotonic())
            pending_files[path] = state
        self._pending_files = pending_files
        return directory_errors

    def _compute_fingerprint(self, path: Path) -> str | None:
        """Hash a file's path, size and modification time.

        Returns None for a file to ignore: a temporary file, one that cannot be accessed, or one
        that belongs to the database.
        """
        if path.suffix.lower() in TEMPORARY_SUFFIXES:
            return None
        database_path = self._database.backend.path
        if database_path and str(path).startswith(str(database_path)):
            return None
        try:
            file_stat = path.stat()
        except OSError:
            return None
        description = f"{path} {file_stat.st_size} {file_stat.st_mtime_ns}"
        return compute_sha256(os.fsencode(description))[:FINGERPRINT_LENGTH]

    def _record_result(self, path: Path, fingerprint: str, result: Imported) -> None:
        """Mark a file as processed, and store its refusal or delete an earlier one."""
        source = compute_sha256(os.fsencode(path))
        is_refused = result.status == PhotoStatus.REFUSED
        if is_refused:
            self._ingest_pool.save_refusal(result, source)
        with self._database.transaction("write") as connection:
            if not is_refused:
                delete_refusal_by_source(connection, source)
            # An unreadable file is not recorded, so that it is retried after a restart.
            if os.access(path, os.R_OK):
                add_watched_fingerprint(connection, fingerprint)
        self._processed_fingerprints.add(fingerprint)


def _is_file_ready(path: Path, state: _FileState) -> bool:
    unchanged_seconds = time.monotonic() - state.unchanged_since
    if unchanged_seconds < state.delay_seconds:
        return False
    return unchanged_seconds >= INCOMPLETE_FILE_TIMEOUT_SECONDS or not _has_zero_tail(path)


def _is_refused_as_incomplete(result: Imported) -> bool:
    return (
        result.status == PhotoStatus.REFUSED
        and isinstance(result.reason, Reason)
        and result.reason.is_incomplete_file
    )


def _has_zero_tail(path: Path) -> bool:
    """Return whether the last `ZERO_TAIL_BYTES` bytes of a file are all zero.

    Some programs preallocate a file. Until it is complete, it may decode with black bottom rows.
    """
    try:
        with path.open("rb") as file:
            file.seek(-ZERO_TAIL_BYTES, os.SEEK_END)
            return not any(file.read())
    except OSError:
        return False
