"""The persistent queue of reports for one DICOM archive.

A report is stored before it is sent, so a retry sends the same instance and creates no duplicate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import Connection, Database, get_utc_now
from tracker.database.patients import get_patient
from tracker.database.sent_reports import (
    delete_report,
    get_report_content,
    insert_report,
    list_pending_sign_offs,
    list_reports,
    mark_dispatched,
    register_archive,
    update_report,
)
from tracker.errors import ArchiveError, NotFoundError
from tracker.parsers.identifiers import sanitize_text
from tracker.records import SentReport
from tracker.services.history import list_visit_history

if TYPE_CHECKING:  # It imports the imaging libraries, which sending does not need.
    from tracker.services.patient_record import PatientRecord


class ReportFile(NamedTuple):
    """A report's DICOM file and its UIDs."""

    content: bytes
    study_uid: str
    series_uid: str
    instance_uid: str


@dataclass(frozen=True)
class Outbox:
    """The queued and sent reports of one archive.

    Attributes
    ----------
    database
        The database that stores the reports.
    archive
        The archive's AE title.
    user
        The sender's name in the audit log.
    """

    database: Database
    archive: str
    user: str

    def enqueue_report(
        self,
        record: "PatientRecord",
        visit_id: int,
        digest: str,
        build_file: Callable[[list[SentReport]], ReportFile],
    ) -> SentReport:
        """Store a report for sending, unless a current report has the same digest.

        The new report replaces those of the same visit, and those of any visit that the patient
        no longer has. Of these, any that was never offered to the archive is deleted.

        Parameters
        ----------
        record
            The patient, as read for the report.
        visit_id
            The visit that the report describes.
        digest
            The digest of the report's content.
        build_file
            Builds the DICOM file from the reports that it replaces. It is called inside the
            transaction, and only if a new report is needed.

        Returns
        -------
        SentReport
            The new report, or the existing one.
        """
        other_visit_ids = {visit.visit.visit for visit in record.timeline.visits} - {visit_id}
        with self.database.transaction("write") as connection:
            patient_id = get_patient(connection, record.name).id
            current_reports = self._list_replaceable(connection, patient_id, other_visit_ids)
            for current_report in reversed(current_reports):
                if current_report.digest == digest:
                    return current_report
            for current_report in current_reports:
                if not current_report.tried:
                    delete_report(connection, current_report.report)

            # Deleting a report makes those that it had replaced current again.
            predecessors = self._list_replaceable(connection, patient_id, other_visit_ids)
            file = build_file(predecessors)
            report = SentReport(
                report=0,
                patient=record.name,
                archive=self.archive,
                visit=visit_id,
                digest=digest,
                study_uid=file.study_uid,
                series_uid=file.series_uid,
                instance_uid=file.instance_uid,
                made_at=get_utc_now(),
            )
            report_id = insert_report(connection, patient_id, report, file.content, predecessors)
        return replace(report, report=report_id)

    def send_report(self, report: SentReport, send_file: Callable[[bytes], None]) -> SentReport:
        """Pass a report's DICOM file to `send_file`, and record the outcome.

        Raises
        ------
        ArchiveError
            If `send_file` raises it.
        NotFoundError
            If the report has been deleted since it was listed.
        """
        with self.database.transaction("write") as connection:
            update_report(connection, report.report, tried=True)
            content = get_report_content(connection, report.report)
        if content is None:
            raise NotFoundError(
                f"Report {report.report} was replaced or erased before it was sent."
            )
        try:
            send_file(content)
        except ArchiveError as error:
            self.record_failure(report, error)
            raise

        sent_at = get_utc_now()
        with self.database.transaction("write") as connection:
            update_report(connection, report.report, sent_at=sent_at, problem=None)
            patient_id = get_patient(connection, report.patient).id
            write_audit_entry(connection, self.user, "send report", patient_id=patient_id)
        return replace(report, tried=True, sent_at=sent_at, problem=None)

    def record_failure(self, report: SentReport, error: ArchiveError) -> None:
        """Store the reason why a report could not be sent."""
        problem = sanitize_text(str(error))
        if problem != report.problem:
            with self.database.transaction("write") as connection:
                update_report(connection, report.report, problem=problem)

    def register_archive(self) -> None:
        """Make every future sign-off pending for this archive, even while no listener runs."""
        with self.database.transaction("write") as connection:
            register_archive(connection, self.archive)

    def list_pending_sign_offs(self) -> list[tuple[int, str]]:
        """List the (sign-off id, patient) of each sign-off that may still require a report."""
        with self.database.transaction("read") as connection:
            return list_pending_sign_offs(connection, self.archive)

    def mark_dispatched(self, sign_off_id: int) -> None:
        """Record that a sign-off is no longer pending for this archive."""
        with self.database.transaction("write") as connection:
            mark_dispatched(connection, self.archive, sign_off_id)

    def list_unsent_reports(self) -> list[SentReport]:
        """List the unsent reports of the visits at which every eye has a valid sign-off.

        Any other unsent report is deleted, unless it was already offered to the archive.
        """
        with self.database.transaction("read") as connection:
            reports = list_reports(connection, archive=self.archive, sent_at=None, replaced_by=None)
            patients = {report.patient for report in reports}
            patient_ids = [get_patient(connection, patient).id for patient in patients]
            visits = [visit for _, visit in list_visit_history(connection, patient_ids)]
        unsigned_visit_ids = {visit.visit for visit in visits if not visit.has_valid_sign_off}
        signed_visit_ids = {visit.visit for visit in visits} - unsigned_visit_ids

        for report in reports:
            if report.visit not in signed_visit_ids and not report.tried:
                with self.database.transaction("write") as connection:
                    delete_report(connection, report.report)
        return [report for report in reports if report.visit in signed_visit_ids]

    def _list_replaceable(
        self, connection: Connection, patient_id: int, other_visit_ids: set[int]
    ) -> list[SentReport]:
        """List a patient's reports that are not yet replaced, except those of the other visits."""
        reports = list_reports(
            connection, patient_id=patient_id, archive=self.archive, replaced_by=None
        )
        return [report for report in reports if report.visit not in other_visit_ids]
