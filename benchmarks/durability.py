"""Kill concurrent writers at random, and check for lost, duplicate and partially stored data.

    python benchmarks/durability.py DATABASE [KILL_COUNT]

DATABASE is a new SQLite file, or the URL of an empty Postgres database.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

import tracker
from tracker.database.connection import Database
from tracker.research.simulate import simulate
from tracker.segmentation.methods import Method
from tracker.services.analysis import AnalysisRunner, analyze_for_store
from tracker.services.ingest import IncomingFile, ingest_files
from tracker.services.unit_of_work import UnitOfWork

WRITER_COUNT = 8
VISIT_COUNT = 4
DEFAULT_KILL_COUNT = 200


class IngestJob(NamedTuple):
    patient: str
    file: IncomingFile


@dataclass
class Counts:
    kills: int = 0
    kills_after_commit: int = 0
    faults: int = 0


def install_kill_hooks():
    """Make this process kill itself after a random write statement, or else during the commit."""
    remaining_statement_count = random.randrange(1, 30)
    has_written = False

    def start_kill_timer(max_delay_seconds):
        delay_seconds = random.uniform(0, max_delay_seconds)
        threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def handle_statement(connection, cursor, statement, *args):
        nonlocal remaining_statement_count, has_written
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            has_written = True
            remaining_statement_count -= 1
            if remaining_statement_count == 0:
                start_kill_timer(0.02)

    @sa.event.listens_for(sa.Engine, "commit")
    def handle_commit(connection):
        if has_written:
            start_kill_timer(0.01)


def run_writer(database_url, job, should_kill):
    if should_kill:
        install_kill_hooks()
    database = Database(database_url)
    unit_of_work = UnitOfWork(database, "benchmark", AnalysisRunner(database))
    ingest_files(unit_of_work, job.patient, [job.file])


def run_concurrent_writers(database_url, jobs, should_kill):
    """Run each job in a separate process, and return the exit codes."""
    context = multiprocessing.get_context("fork")
    writers = [
        context.Process(target=run_writer, args=(database_url, job, should_kill)) for job in jobs
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    return [writer.exitcode for writer in writers]


def get_findings(store, patient):
    """Return the visits and lesions of `patient`, without ids, which depend on ingestion order."""
    visits = [
        (visit.date, visit.lesion_count, visit.area_mm2, visit.verdict)
        for visit in store.history(patient)
    ]
    lesions = sorted(
        (lesion.first_seen, lesion.status, lesion.peak_area_mm2)
        for lesion in store.lesions(patient)
    )
    return visits, lesions


def create_jobs(round_number, visits, analysis_results):
    """Create one job for each writer: all of `visits`, for each of several new patients."""
    jobs = []
    for patient_index in range(WRITER_COUNT // VISIT_COUNT):
        patient = f"round {round_number} patient {patient_index}"
        for index, visit in enumerate(visits):
            # Trailing bytes change a JPEG's hash, but not its pixels.
            content = visit.photograph.read_bytes() + patient.encode()
            file = IncomingFile(
                f"{index}.jpg", content, visit.date, analysis_result=analysis_results[index]
            )
            jobs.append(IngestJob(patient, file))
    return jobs


def check_writers(store, jobs, exit_codes, counts):
    """Update `counts`. It is a fault if a writer survived but did not store its photograph."""
    stored_photos = {(photo.patient, photo.date) for photo in store.photos()}
    for job, exit_code in zip(jobs, exit_codes, strict=True):
        is_stored = (job.patient, job.file.date) in stored_photos
        if exit_code == -signal.SIGKILL:
            counts.kills += 1
            if is_stored:
                counts.kills_after_commit += 1
        elif exit_code != 0 or not is_stored:
            counts.faults += 1


def count_record_faults(store, jobs, expected_findings):
    """Compare each patient's visits with the stored photographs, and any `expected_findings`."""
    photos = store.photos()
    patients = {photo.patient for photo in photos} & {job.patient for job in jobs}
    fault_count = 0
    for patient in patients:
        photo_dates = {photo.date for photo in photos if photo.patient == patient}
        visit_dates = {visit.date for visit in store.history(patient)}
        if visit_dates != photo_dates:
            fault_count += 1
        if expected_findings is not None and get_findings(store, patient) != expected_findings:
            fault_count += 1
    return fault_count


def count_database_faults(store, job_count):
    """Run the integrity check, and require one photograph and one audit log entry for each job."""
    row_counts = {len(store.photos()), len(store.upkeep.log(10**6))}
    incorrect_row_counts = row_counts - {job_count}
    return len(store.upkeep.check()) + len(incorrect_row_counts)


def main(database_url, min_kill_count, work_directory):
    visits = simulate(work_directory / "series", visits=VISIT_COUNT)
    # Analysis does not use the database, so it runs once and the writers only store its result.
    analysis_results = [
        analyze_for_store(visit.photograph.read_bytes(), "", Method()) for visit in visits
    ]
    with tracker.Store(work_directory / "reference.db") as store:
        for visit in visits:
            store.ingest("x", visit.photograph)
        reference_findings = get_findings(store, "x")

    counts = Counts()
    round_count = 0
    while counts.kills < min_kill_count:
        round_count += 1
        jobs = create_jobs(round_count, visits, analysis_results)
        for should_kill in (True, True, False):
            exit_codes = run_concurrent_writers(database_url, jobs, should_kill)
            # Only the last attempt is certain to leave every visit stored.
            expected_findings = None if should_kill else reference_findings
            with tracker.Store(database_url) as store:
                check_writers(store, jobs, exit_codes, counts)
                counts.faults += count_record_faults(store, jobs, expected_findings)
    with tracker.Store(database_url) as store:
        counts.faults += count_database_faults(store, round_count * WRITER_COUNT)

    kills_before_commit = counts.kills - counts.kills_after_commit
    print(
        f"{counts.kills} kills among {WRITER_COUNT} concurrent writers: "
        f"{counts.kills_after_commit} after the commit, {kills_before_commit} before it. "
        f"{counts.faults} faults."
    )


if __name__ == "__main__":
    kill_count = int(sys.argv[2]) if len(sys.argv) > 2 else DEFAULT_KILL_COUNT
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], kill_count, Path(directory))
