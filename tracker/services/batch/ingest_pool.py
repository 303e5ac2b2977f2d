"""Ingest files in the background for a long-running service, and record the refused ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tracker.database.connection import get_utc_now
from tracker.database.refusals import save_refusal
from tracker.errors import Reason, Remedy
from tracker.io.import_sources import ImportEntry
from tracker.parsers.identifiers import sanitize_text
from tracker.records import Imported, PhotoStatus, Refusal
from tracker.services.batch.executors import ProcessPool, get_cpu_count
from tracker.services.batch.inbox import Batch, Inbox, parse_batch
from tracker.services.batch.scheduler import iter_results
from tracker.services.batch.tasks import create_job
from tracker.services.deduplication import compute_sha256
from tracker.services.dicom_identity import resolve_patient
from tracker.services.unit_of_work import UnitOfWork

# Limits each call of `drain_inbox`, so that a backlog does not delay the service's other work.
FILES_PER_WORKER = 12


class IngestWorkerPool:
    """Persistent worker processes with low priority, so that a listener stays responsive.

    By default there is one worker for each CPU core but one.
    """

    def __init__(self, unit_of_work: UnitOfWork, worker_count: int | None = None) -> None:
        self.database = unit_of_work.database
        self.job = create_job(unit_of_work)
        worker_count = worker_count or max(1, get_cpu_count() - 1)
        self.workers = ProcessPool(worker_count, is_low_priority=True)

    def close(self) -> None:
        """Wait for the running tasks, and stop the workers."""
        self.workers.close()

    def ingest_entries(
        self, entries: Sequence[ImportEntry], batch: Batch
    ) -> Iterator[tuple[ImportEntry, Imported]]:
        """Ingest entries as one batch, and yield each with its result in order of completion."""
        job = replace(self.job, user=batch.caller, started_at=batch.started_at)
        resolved_entries = [resolve_patient(self.database, entry) for entry in entries]
        for entry, result in iter_results(self.workers, job, resolved_entries):
            assert isinstance(result, Imported)
            yield entry, result

    def save_refusal(self, result: Imported, source: str, content: bytes | None = None) -> None:
        """Record that a file was refused.

        Parameters
        ----------
        result
            The refused result.
        source
            A key that is the same whenever the same file is refused.
        content
            The content of the file, or None if the file is left in place.
        """
        reason = Reason.join_messages(result.reason)
        duplicate_photo_id = reason.values["photo"] if reason.remedy is Remedy.MOVE else None
        refusal = Refusal(
            refusal=0,  # The database assigns the id.
            patient=result.patient,
            file=sanitize_text(result.file),
            reason=sanitize_text(reason),
            at=get_utc_now(),
        )
        with self.database.transaction("write") as connection:
            save_refusal(connection, refusal, source, content, duplicate_photo_id)

    def drain_inbox(self, inbox: Inbox) -> Iterator[tuple[Batch, Imported]]:
        """Ingest the oldest files of an inbox, up to `FILES_PER_WORKER` for each worker.

        A file is deleted only after it is in the database. If the process is killed between the
        two steps, the next call finds the file to be a duplicate.
        """
        inbox.delete_stale_files()
        max_file_count = FILES_PER_WORKER * self.workers.worker_count
        oldest_paths = inbox.list_pending_files()[:max_file_count]
        for batch, paths in _group_by_batch(oldest_paths):
            entries = [inbox.create_entry(path) for path in paths]
            audited_batch = batch._replace(caller=f"DICOM caller {batch.caller}")
            for entry, result in self.ingest_entries(entries, audited_batch):
                try:
                    if result.status == PhotoStatus.REFUSED:
                        content = entry.path.read_bytes()
                        self.save_refusal(result, compute_sha256(content), content)
                    entry.path.unlink()
                except FileNotFoundError:
                    # The patient was erased, or another listener has ingested the file.
                    continue
                yield batch, result


def _group_by_batch(paths: Sequence[Path]) -> list[tuple[Batch, list[Path]]]:
    """Group inbox files by batch, earliest batch first, keeping the order within each batch."""
    paths_by_batch: dict[Batch, list[Path]] = defaultdict(list)
    for path in paths:
        paths_by_batch[parse_batch(path)].append(path)
    batches = sorted(paths_by_batch, key=lambda batch: (batch.started_at, batch.caller))
    return [(batch, paths_by_batch[batch]) for batch in batches]
