"""Schedule an import: analyse files in parallel, and store each patient's files in order."""

import datetime as dt
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

from tracker.errors import TrackerError
from tracker.io.import_sources import ImportEntry
from tracker.records import Imported, normalize_patient_id
from tracker.services.batch.executors import WorkerPool
from tracker.services.batch.tasks import (
    AnalyzedEntry,
    Job,
    analyze_entry,
    make_refused_result,
    run_task,
    store_entry,
    validate_entry,
)

# The number of entries in flight for each worker: enough to keep it busy, and a bound on memory.
TASKS_PER_WORKER = 3
# The longest wait for a task between two checks of the connection to the workers.
POLL_INTERVAL_SECONDS = 1
# The longest wait for the entries that are being stored when an import is interrupted.
DRAIN_TIMEOUT_SECONDS = 5

EntryResult = tuple[ImportEntry, Imported | AnalyzedEntry]


@dataclass(eq=False)
class _PendingTask:
    """An entry in flight. Its future first analyses or validates it, and then stores it."""

    entry: ImportEntry
    future: Future[Any]
    is_storing: bool = False


def iter_results(
    pool: WorkerPool, job: Job, entries: Iterable[ImportEntry], *, dry_run: bool = False
) -> Iterator[EntryResult]:
    """Process entries in a worker pool, and yield each with its result in order of completion.

    When a worker crashes, the entries that were lost with it are retried one at a time. An entry
    that crashes a worker again is refused.

    Parameters
    ----------
    pool
        The workers.
    job
        The settings that all the tasks share.
    entries
        The files to import. Each patient's files are stored in order of their stated dates.
    dry_run
        Whether only to validate the files. The result for a valid new file is then an
        `AnalyzedEntry`, and not an `Imported`.
    """
    queue = deque(sorted(entries, key=_get_sort_key))
    while queue:
        retry_entries: list[ImportEntry] = []
        yield from _run_until_worker_crash(pool, job, queue, retry_entries, dry_run)
        for entry in retry_entries:
            crashed_entries: list[ImportEntry] = []
            yield from _run_until_worker_crash(pool, job, deque([entry]), crashed_entries, dry_run)
            if crashed_entries:
                reason = (
                    f"{entry.file} crashed its decoder, or ran out of memory. "
                    "Export it again, as JPEG."
                )
                yield entry, make_refused_result(entry, reason)


def _get_sort_key(entry: ImportEntry) -> tuple[str, dt.date]:
    return normalize_patient_id(entry.patient), entry.date or dt.date.max


def _run_until_worker_crash(
    pool: WorkerPool,
    job: Job,
    queue: deque[ImportEntry],
    lost_entries: list[ImportEntry],
    dry_run: bool,
) -> Iterator[EntryResult]:
    """Process entries from `queue` until it is empty or a worker crashes.

    After a crash, no more entries are taken from `queue`, and those whose tasks were lost are
    appended to `lost_entries`.
    """
    first_step = validate_entry if dry_run else analyze_entry
    max_in_flight = TASKS_PER_WORKER * pool.worker_count
    in_flight: list[_PendingTask] = []
    try:
        while in_flight or (queue and not lost_entries):
            while queue and not lost_entries and len(in_flight) < max_in_flight:
                entry = queue.popleft()
                future = pool.submit_task(run_task, first_step, job, entry)
                in_flight.append(_PendingTask(entry, future))

            previous_count = len(in_flight)
            yield from _poll_tasks(pool, job, in_flight, lost_entries, dry_run)
            if len(in_flight) == previous_count:
                _wait_for_progress(in_flight)
                pool.check_connection()
    except (TrackerError, KeyboardInterrupt):
        yield from _drain_tasks(in_flight)
        raise
    pool.restart_lost_workers()


def _poll_tasks(
    pool: WorkerPool,
    job: Job,
    in_flight: list[_PendingTask],
    lost_entries: list[ImportEntry],
    dry_run: bool,
) -> Iterator[EntryResult]:
    """Remove finished and lost tasks from `in_flight`, and start storing the analysed entries.

    An analysed entry proceeds only when no earlier entry of the same patient is in flight.
    """
    blocked_patients = set()
    for task in list(in_flight):
        patient_key = normalize_patient_id(task.entry.patient)
        if not task.future.done():
            blocked_patients.add(patient_key)
            continue
        if pool.is_worker_lost(task.future):
            in_flight.remove(task)
            lost_entries.append(task.entry)
            continue

        result = task.future.result()
        if isinstance(result, TrackerError):
            raise result
        is_blocked = patient_key in blocked_patients
        if isinstance(result, Imported) or (dry_run and not is_blocked):
            in_flight.remove(task)
            yield task.entry, result
        elif not is_blocked:
            task.future = pool.submit_task(run_task, store_entry, job, task.entry, result)
            task.is_storing = True
            blocked_patients.add(patient_key)


def _wait_for_progress(in_flight: list[_PendingTask]) -> None:
    # The future of an analysed entry that is blocked is done, and would end the wait immediately.
    futures = [task.future for task in in_flight if task.is_storing or not task.future.done()]
    wait(futures, timeout=POLL_INTERVAL_SECONDS, return_when=FIRST_COMPLETED)


def _drain_tasks(in_flight: list[_PendingTask]) -> Iterator[EntryResult]:
    """Cancel the store tasks that have not started, and yield the results of the others."""
    started_tasks = []
    for task in in_flight:
        if task.is_storing:
            is_cancelled = task.future.cancel()
            if not is_cancelled:
                started_tasks.append(task)

    done_futures, _ = wait([task.future for task in started_tasks], timeout=DRAIN_TIMEOUT_SECONDS)
    for task in started_tasks:
        if task.future in done_futures and task.future.exception() is None:
            result = task.future.result()
            if isinstance(result, Imported):
                yield task.entry, result
