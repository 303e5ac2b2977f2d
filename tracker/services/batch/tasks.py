"""The tasks that a worker runs on one import entry: validate, analyse and store."""

import datetime as dt
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tracker import runtime
from tracker.database.connection import Database, get_utc_now
from tracker.database.photos import get_manifest_columns
from tracker.errors import InputError, Reason, TrackerError
from tracker.io.images import decode_image
from tracker.io.import_sources import ImportEntry
from tracker.io.validation import read_file
from tracker.parsers.dates import select_photo_date
from tracker.records import (
    ASSUMED_DATE_SOURCE,
    FileMetadata,
    Imported,
    Photo,
    PhotoStatus,
    StoredAnalysis,
)
from tracker.services.amend import update_manifest_columns
from tracker.services.analysis import AnalysisRunner, analyze_for_store
from tracker.services.deduplication import (
    THUMBNAIL_PX,
    check_same_patient,
    compute_sha256,
    find_duplicate,
)
from tracker.services.ingest import IncomingFile, ingest_files, list_ignored_option_warnings
from tracker.services.unit_of_work import UnitOfWork

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The settings that all the tasks of an import share. It is pickled for each task."""

    connection_string: str = field(repr=False)  # It may contain a password.
    user: str
    method: str | None
    weights: Path | None
    started_at: dt.datetime

    def create_unit_of_work(self) -> UnitOfWork:
        """Create a unit of work on this worker's connection pool."""
        database = _open_database(self.connection_string)
        return UnitOfWork(database, self.user, AnalysisRunner(database, self.method, self.weights))


@dataclass(frozen=True, repr=False)  # Dask logs the repr of a task's arguments.
class AnalyzedEntry:
    """The results for a file that is not stored yet. In a dry run, `analysis` is None."""

    sha256: str
    metadata: FileMetadata
    analysis: StoredAnalysis | None = None


def create_job(unit_of_work: UnitOfWork) -> Job:
    """Create the job from which workers can recreate `unit_of_work`."""
    analysis_runner = unit_of_work.analysis_runner
    # Reading the version loads the weights, so invalid weights fail once here and not per file.
    _ = analysis_runner.select_method().version
    return Job(
        connection_string=unit_of_work.database.backend.connection_string,
        user=unit_of_work.user,
        method=analysis_runner.requested_method,
        weights=analysis_runner.weights,
        started_at=get_utc_now(),
    )


def run_task(task: Callable[..., Any], job: Job, entry: ImportEntry, *arguments: Any) -> Any:
    """Call `task(job, entry, *arguments)` in a worker, and convert exceptions to return values.

    Nothing is raised, because Dask would log the exception with the path of a patient's file.

    Returns
    -------
    Imported, AnalyzedEntry or TrackerError
        The task's result; a refused result if the file is invalid or causes an unexpected
        exception; or an error that does not depend on the file, such as a database failure.
    """
    runtime.restore_gc()
    try:
        return task(job, entry, *arguments)
    except InputError as error:
        return make_refused_result(entry, error.reason)
    except TrackerError as error:
        return error
    except Exception as error:
        runtime.log_exception(logger, "An import task raised an unexpected exception.", error)
        return make_refused_result(entry, f"{entry.file} could not be processed: {error!r}.")


def make_refused_result(entry: ImportEntry, reason: str) -> Imported:
    """Return the result of an entry that is refused."""
    return Imported(entry.file, PhotoStatus.REFUSED, reason, entry.patient or None)


def validate_entry(job: Job, entry: ImportEntry) -> Imported | AnalyzedEntry:
    """Check that an entry's file can be decoded and has a valid date, unless it is a duplicate."""
    unit_of_work = job.create_unit_of_work()
    content, existing_photo = _read_entry(unit_of_work.database, entry)
    if existing_photo:
        return _handle_duplicate(unit_of_work, entry, existing_photo, dry_run=True)
    metadata = decode_image(content, entry.name, THUMBNAIL_PX).metadata
    select_photo_date(entry.name, entry.date, metadata)  # Raises if the date is invalid.
    return AnalyzedEntry(compute_sha256(content), metadata)


def predict_result(entry: ImportEntry, analyzed: AnalyzedEntry) -> Imported:
    """Predict the result of a validated entry from its metadata."""
    _, date_source, warnings = select_photo_date(entry.name, entry.date, analyzed.metadata)
    if date_source == ASSUMED_DATE_SOURCE:
        return Imported(entry.file, PhotoStatus.HELD, "It has no date.", entry.patient)
    return Imported(entry.file, PhotoStatus.READY, " ".join(warnings) or None, entry.patient)


def analyze_entry(job: Job, entry: ImportEntry) -> Imported | AnalyzedEntry:
    """Analyse an entry's file, unless it is a duplicate."""
    unit_of_work = job.create_unit_of_work()
    content, existing_photo = _read_entry(unit_of_work.database, entry)
    if existing_photo:
        return _handle_duplicate(unit_of_work, entry, existing_photo, dry_run=False)
    method = unit_of_work.analysis_runner.select_method_for_patient(entry.patient)
    analysis, metadata = analyze_for_store(content, entry.name, method)
    return AnalyzedEntry(compute_sha256(content), metadata, analysis)


def store_entry(job: Job, entry: ImportEntry, analyzed: AnalyzedEntry) -> Imported:
    """Store an analysed entry. If its file has changed since the analysis, analyse it again."""
    content = read_file(entry.path)
    analysis_result = None
    if analyzed.analysis and compute_sha256(content) == analyzed.sha256:
        analysis_result = (analyzed.analysis, analyzed.metadata)
    manifest_columns = entry.extra or {}
    nonempty_columns = {name: text for name, text in manifest_columns.items() if text}
    incoming_file = IncomingFile(
        entry.name,
        content,
        entry.date,
        entry.side,
        extra=nonempty_columns or None,
        hold_if_undated=True,
        analysis_result=analysis_result,
        path=entry.path,
    )
    unit_of_work = job.create_unit_of_work()
    (photo,) = ingest_files(unit_of_work, entry.patient, [incoming_file], job.started_at)
    reason = Reason.join_messages(photo.reason, *photo.warnings) or None
    return Imported(entry.file, photo.status, reason, photo.patient, photo.photo)


@cache
def _open_database(connection_string: str) -> Database:
    """Open a database once for each worker process."""
    return Database(connection_string, "open")


def _read_entry(database: Database, entry: ImportEntry) -> tuple[bytes, Photo | None]:
    """Return the content of an entry's file, and the stored photograph that it duplicates, if any.

    Raises `InputError` if the entry is invalid or duplicates another patient's photograph.
    """
    if entry.error:
        raise InputError(entry.error)
    content = read_file(entry.path)
    existing_photo = find_duplicate(database, content, entry.name)
    if existing_photo:
        check_same_patient(entry.name, existing_photo, entry.patient)
    return content, existing_photo


def _handle_duplicate(
    unit_of_work: UnitOfWork, entry: ImportEntry, existing_photo: Photo, *, dry_run: bool
) -> Imported:
    """Return the result of a duplicate and, except in a dry run, update its manifest columns."""
    with unit_of_work.database.transaction("read") as connection:
        stored_columns = get_manifest_columns(connection, existing_photo.photo)
    manifest_columns = entry.extra or {}
    changed_columns = {
        name: text
        for name, text in manifest_columns.items()
        if text != stored_columns.get(name, "")
    }

    update_message = ""
    if changed_columns:
        changes = ", ".join(
            f"{name} from {stored_columns.get(name, '')!r} to {text!r}"
            for name, text in changed_columns.items()
        )
        if dry_run:
            update_message = f"Would update {changes}."
        else:
            update_manifest_columns(unit_of_work, existing_photo.photo, changed_columns)
            update_message = f"Updated {changes}."

    requested = IncomingFile(entry.file, b"", entry.date, entry.side)
    warnings = list_ignored_option_warnings(requested, existing_photo)
    reason = Reason.join_messages(update_message, existing_photo.reason, *warnings)
    return Imported(
        entry.file,
        PhotoStatus.DUPLICATE,
        reason or None,
        existing_photo.patient,
        existing_photo.photo,
        updated=bool(changed_columns),
    )
