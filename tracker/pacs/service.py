"""The listener: receive photographs, ingest them, and send a report when a visit is signed.

A service's log is widely readable, so no log record may identify a patient.
"""

import logging
import threading
import time
from contextlib import closing
from typing import NoReturn

from tracker.errors import ArchiveError, DatabaseError, TrackerError
from tracker.pacs.receiver import Receiver, ReceiverConfig
from tracker.pacs.reporting import process_sign_off
from tracker.pacs.sender import Sender
from tracker.runtime import log_exception, restore_gc
from tracker.services.batch.inbox import Inbox
from tracker.services.batch.ingest_pool import IngestWorkerPool
from tracker.services.outbox import Outbox
from tracker.store import Store

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1.0
RETRY_INTERVAL_SECONDS = 5.0  # after a failure of the database or the archive


def run_service(
    store: Store, config: ReceiverConfig, sender: Sender | None, worker_count: int | None = None
) -> NoReturn:
    """Run the listener until it is interrupted.

    Parameters
    ----------
    store
        The store that photographs are ingested into.
    config
        The address to listen on, and the allowed callers.
    sender
        The client for the archive that receives signed reports. If None, none are sent.
    worker_count
        The number of worker processes. The default is one fewer than the number of cores.
    """
    restore_gc()
    inbox = store.open_inbox()
    outbox = None
    if sender:
        outbox = store.get_outbox(sender.archive.title)
        outbox.register_archive()
    with (
        closing(store.start_ingest_pool(worker_count)) as pool,
        closing(Receiver(inbox, config)) as receiver,
    ):
        logger.info("Listening as %s@%s:%d", config.title, config.host, receiver.port)
        if sender and outbox:
            threading.Thread(target=_run_send_loop, args=(sender, outbox), daemon=True).start()
        _run_ingest_loop(receiver, pool, inbox, outbox)


def _run_ingest_loop(
    receiver: Receiver, pool: IngestWorkerPool, inbox: Inbox, outbox: Outbox | None
) -> NoReturn:
    """Ingest received files and queue reports. A persistent database failure is logged once."""
    failed_sign_off_ids: set[int] = set()
    previous_failure = None
    while True:
        receiver.file_received.clear()
        try:
            file_count = _ingest_received_files(pool, inbox)
            if outbox:
                _process_sign_offs(pool, outbox, failed_sign_off_ids)
        except DatabaseError as error:
            failure = f"{error} Received files remain in the inbox, and will be ingested later."
            if failure != previous_failure:
                logger.warning(failure)
            previous_failure = failure
            time.sleep(RETRY_INTERVAL_SECONDS)
            continue
        previous_failure = None
        if file_count == 0:
            receiver.file_received.wait(POLL_INTERVAL_SECONDS)


def _ingest_received_files(pool: IngestWorkerPool, inbox: Inbox) -> int:
    """Ingest the oldest files of the inbox, and return their number."""
    file_count = 0
    for batch, result in pool.drain_inbox(inbox):
        subject = f"Photograph {result.photo}" if result.photo else "A file"
        logger.info("%s from %s: %s.", subject, batch.caller, result.status)
        file_count += 1
    return file_count


def _process_sign_offs(
    pool: IngestWorkerPool, outbox: Outbox, failed_sign_off_ids: set[int]
) -> None:
    """Process each pending sign-off in a worker.

    One that fails is added to `failed_sign_off_ids`. It remains pending, and is retried when the
    listener next starts.
    """
    for sign_off_id, patient in outbox.list_pending_sign_offs():
        if sign_off_id in failed_sign_off_ids:
            continue
        future = pool.workers.submit_task(
            process_sign_off, pool.job.connection_string, outbox.archive, sign_off_id, patient
        )
        if pool.workers.is_worker_lost(future):
            pool.workers.restart_lost_workers()
        error = future.exception()
        if isinstance(error, DatabaseError):
            raise error
        if error:
            failed_sign_off_ids.add(sign_off_id)
            logger.warning(
                "No report was created for sign-off %d. `tracker pacs send` shows the cause.",
                sign_off_id,
            )


def _run_send_loop(sender: Sender, outbox: Outbox) -> NoReturn:
    """Send queued reports. A persistent failure is logged once."""
    previous_failure = None
    while True:
        unexpected_error = None
        try:
            failure = _send_pending_reports(sender, outbox)
        except Exception as error:  # If this thread ended, sending would stop without notice.
            failure = f"Reports cannot be sent at present: {type(error).__name__}."
            if not isinstance(error, TrackerError):
                unexpected_error = error

        if failure and failure != previous_failure:
            logger.warning(failure)
            if unexpected_error:
                log_exception(logger, "Unexpected error in sending reports.", unexpected_error)
        previous_failure = failure
        time.sleep(RETRY_INTERVAL_SECONDS if failure else POLL_INTERVAL_SECONDS)


def _send_pending_reports(sender: Sender, outbox: Outbox) -> str | None:
    """Send the unsent reports, and return the message of the last failure, if there was one."""
    failure = None
    for outcome in sender.send_pending_reports(outbox):
        if isinstance(outcome, ArchiveError):
            failure = f"{outcome} The report remains queued, and will be sent again."
        else:
            logger.info("Report %d is in %s.", outcome.report, sender.archive.title)
    return failure
