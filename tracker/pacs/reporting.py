"""Render a patient's report as DICOM, and queue it in an archive's outbox."""

import logging
from contextlib import closing, suppress

from tracker.database.connection import Database
from tracker.errors import InputError, NotFoundError, TrackerError
from tracker.records import SentReport
from tracker.runtime import log_exception
from tracker.services.outbox import Outbox, ReportFile

logger = logging.getLogger(__name__)


def prepare_report(outbox: Outbox, patient: str, *, only_signed: bool = False) -> SentReport | None:
    """Render and queue the report of a patient's latest visit.

    Parameters
    ----------
    outbox
        The archive's outbox.
    patient
        The patient's id.
    only_signed
        Do nothing unless every eye of the visit has a valid sign-off.

    Returns
    -------
    SentReport or None
        The new report, or the previous one if the content is unchanged. None if `only_signed`
        prevented it.
    """
    # The listener imports this module, but only its workers need the imaging libraries.
    from tracker.reports import dicom
    from tracker.reports.digest import compute_report_digest
    from tracker.reports.render import render_report
    from tracker.services.patient_record import PatientRecord

    record = PatientRecord(outbox.database, patient)
    if only_signed and not record.is_signed:
        return None
    latest_visit = record.newest_visit
    if latest_visit is None:
        raise InputError(
            f"Patient {record.name!r} has no measured visit, so there is no report to send."
        )
    header = dicom.build_header(record)
    pdf = render_report(record, ".pdf")
    digest = compute_report_digest(record, header)

    def build_file(predecessors: list[SentReport]) -> ReportFile:
        dataset = dicom.encapsulate_pdf(
            pdf, header, is_signed=record.is_signed, predecessors=predecessors
        )
        return ReportFile(
            content=dicom.serialize_dataset(dataset),
            study_uid=dataset.StudyInstanceUID,
            series_uid=dataset.SeriesInstanceUID,
            instance_uid=dataset.SOPInstanceUID,
        )

    return outbox.enqueue_report(record, latest_visit.visit.visit, digest, build_file)


def process_sign_off(
    connection_string: str, archive_title: str, sign_off_id: int, patient: str
) -> None:
    """Queue a report if the latest visit is fully signed, and mark the sign-off as dispatched.

    This is a task for a worker process, so it opens its own connection.

    Parameters
    ----------
    connection_string
        The database's path or URL.
    archive_title
        The archive's AE title.
    sign_off_id, patient
        An item of `Outbox.list_pending_sign_offs`.
    """
    try:
        with closing(Database(connection_string, "open")) as database:
            outbox = Outbox(database, archive_title, user="")
            with suppress(NotFoundError):  # The patient was erased after the task was submitted.
                prepare_report(outbox, patient, only_signed=True)
            outbox.mark_dispatched(sign_off_id)
    except TrackerError:
        raise
    except Exception as error:
        # An exception loses its stack frames when it is sent to the parent process.
        log_exception(logger, f"Unexpected error in processing sign-off {sign_off_id}.", error)
        raise
