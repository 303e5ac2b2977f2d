"""Import an archive of photographs, or predict the results of the import in a dry run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from tracker import formatting
from tracker.database.patients import list_patient_page
from tracker.database.tables import MAX_ROW_ID
from tracker.errors import DatabaseError, InputError, TrackerError
from tracker.io.import_sources import ImportEntry
from tracker.io.validation import read_file
from tracker.parsers.identifiers import group_similar_ids
from tracker.records import Imported, PhotoStatus, normalize_patient_id
from tracker.records.photographs import DicomIdentifiers, has_identifier_conflict
from tracker.services.batch.executors import DaskPool, ProcessPool
from tracker.services.batch.scheduler import iter_results
from tracker.services.batch.tasks import (
    AnalyzedEntry,
    Job,
    create_job,
    make_refused_result,
    predict_result,
)
from tracker.services.deduplication import is_same_image
from tracker.services.photos import list_photos
from tracker.services.unit_of_work import UnitOfWork

_INGESTED_STATUSES = (PhotoStatus.STORED, PhotoStatus.HELD)


@dataclass(frozen=True)
class ImportPlan:
    """The files of an import, and the methods that run it.

    Attributes
    ----------
    entries : list of ImportEntry
        Each file, with its patient or the error for which it is refused.
    remarks : list of str
        Warnings about input that was not read, such as a hidden sheet.
    """

    unit_of_work: UnitOfWork = field(repr=False)
    entries: list[ImportEntry]
    remarks: list[str]

    def run(
        self, *, workers: int | None = None, scheduler: str | None = None
    ) -> Iterator[Imported]:
        """Analyse and store every entry. Files that are already stored are skipped.

        Parameters
        ----------
        workers : int, optional
            The number of worker processes. The default is one per CPU core.
        scheduler : str, optional
            The address of a Dask scheduler to use instead of local processes. Requires Postgres.

        Yields
        ------
        Imported
            The result of each entry, in order of completion.

        Raises
        ------
        TrackerError
            If the database or the scheduler fails. Running the import again resumes it.
        """
        if scheduler and self.unit_of_work.database.backend.path:
            raise InputError(
                "A cluster cannot share a SQLite file safely. Specify --db postgresql://…."
            )
        job = create_job(self.unit_of_work)
        stored_count = 0
        try:
            pool = DaskPool(scheduler) if scheduler else ProcessPool(workers, len(self.entries))
            with closing(pool):
                for _, result in iter_results(pool, job, self.entries):
                    assert isinstance(result, Imported)
                    if result.status in _INGESTED_STATUSES:
                        stored_count += 1
                    yield result
        except InputError:
            raise
        except TrackerError as error:
            progress = self._format_progress(job, stored_count)
            raise type(error)(f"{error} {progress}") from error
        except KeyboardInterrupt:
            raise KeyboardInterrupt(self._format_progress(job, stored_count)) from None

    def dry_run(self, *, workers: int | None = None) -> Iterator[Imported]:
        """Decode and validate every entry, without analysing or storing anything.

        Parameters
        ----------
        workers : int, optional
            The number of worker processes. The default is one per CPU core.

        Yields
        ------
        Imported
            The predicted result of each entry. Its status is `ready` if it would be analysed.
        """
        validator = _DryRunValidator()
        with closing(ProcessPool(workers, len(self.entries))) as pool:
            job = create_job(self.unit_of_work)
            for entry, result in iter_results(pool, job, self.entries, dry_run=True):
                if isinstance(result, Imported):
                    yield result
                else:
                    yield validator.check_entry(entry, result)

    def final(self, results: Iterable[Imported]) -> list[Imported]:
        """Update results from the database, since a later photograph may change an earlier hold.

        Parameters
        ----------
        results : iterable of Imported
            The results of `run` or `dry_run`.

        Returns
        -------
        list of Imported
            The current results, in the order of the entries.
        """
        index_by_file = {entry.file: index for index, entry in enumerate(self.entries)}
        sorted_results = sorted(results, key=lambda result: index_by_file[result.file])
        return [self._refresh_result(result) for result in sorted_results]

    def find_similar_ids(self) -> list[list[str]]:
        """Find patient ids that may denote the same patient, such as 007 and 7.

        Returns
        -------
        list of list of str
            Groups of similar ids from the entries and the database. Each group contains at least
            one id from the entries.
        """
        with self.unit_of_work.database.transaction("read") as connection:
            stored_ids = list_patient_page(connection, 0, MAX_ROW_ID).values()
        imported_ids = {entry.patient for entry in self.entries if entry.patient}
        groups = group_similar_ids([*sorted(imported_ids), *stored_ids])
        return [group for group in groups if imported_ids.intersection(group)]

    def _refresh_result(self, result: Imported) -> Imported:
        """Return `result` with the current status and reason of its photograph."""
        if not result.photo or result.status not in _INGESTED_STATUSES:
            return result
        with self.unit_of_work.database.transaction("read") as connection:
            photos = list_photos(connection, id=result.photo)
        if not photos or photos[0].status == result.status:
            return result
        return replace(result, status=photos[0].status, reason=photos[0].reason)

    def _format_progress(self, job: Job, stored_count: int) -> str:
        """Describe the progress of an interrupted import."""
        # Prefer the database's count: a cluster worker may have stored a file without reporting it.
        with suppress(DatabaseError), self.unit_of_work.database.transaction("read") as connection:
            stored_count = len(list_photos(connection, ingested_at=job.started_at))
        total = formatting.pluralize(len(self.entries), "file")
        return (
            f"The import stopped after storing {stored_count} of {total}. Run it again to resume."
        )


class _DryRunValidator:
    """Checks the files of a dry run against each other, as ingesting them in turn would."""

    def __init__(self) -> None:
        self._entries_by_sha256: dict[str, ImportEntry] = {}
        self._entries_by_uid: dict[str, list[ImportEntry]] = defaultdict(list)
        self._identifiers_by_patient: dict[str, DicomIdentifiers] = {}

    def check_entry(self, entry: ImportEntry, analyzed: AnalyzedEntry) -> Imported:
        """Predict the result of an entry, given the entries that were checked before it."""
        patient_key = normalize_patient_id(entry.patient)
        original = self._find_original(entry, analyzed)
        if original is not None:
            if normalize_patient_id(original.patient) == patient_key:
                reason = f"It repeats {original.file}."
                return Imported(entry.file, PhotoStatus.DUPLICATE, reason, entry.patient)
            return make_refused_result(
                entry,
                f"{entry.file} is also listed under {original.patient!r}, as {original.file}. "
                "Remove the incorrect entry.",
            )
        self._register_entry(entry, analyzed)

        identifiers = analyzed.metadata.dicom
        if identifiers:
            first_identifiers = self._identifiers_by_patient.setdefault(patient_key, identifiers)
            if has_identifier_conflict(first_identifiers, identifiers):
                reason = "Its DICOM PatientID, issuer or birth date differs from an earlier file's."
                return Imported(entry.file, PhotoStatus.HELD, reason, entry.patient)
        return predict_result(entry, analyzed)

    def _find_original(self, entry: ImportEntry, analyzed: AnalyzedEntry) -> ImportEntry | None:
        """Return an earlier entry with the same content, or the same instance UID and image."""
        if analyzed.sha256 in self._entries_by_sha256:
            return self._entries_by_sha256[analyzed.sha256]
        if instance_uid := _get_instance_uid(analyzed):
            for earlier_entry in self._entries_by_uid[instance_uid]:
                if is_same_image(read_file(entry.path), read_file(earlier_entry.path), entry.file):
                    return earlier_entry
        return None

    def _register_entry(self, entry: ImportEntry, analyzed: AnalyzedEntry) -> None:
        self._entries_by_sha256[analyzed.sha256] = entry
        if instance_uid := _get_instance_uid(analyzed):
            self._entries_by_uid[instance_uid].append(entry)


def _get_instance_uid(analyzed: AnalyzedEntry) -> str | None:
    instance = analyzed.metadata.instance
    return instance.instance_uid if instance else None
