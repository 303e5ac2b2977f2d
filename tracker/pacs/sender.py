"""Send reports to a DICOM archive by C-STORE."""

import io
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pydicom
from pydicom import uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from tracker.errors import ArchiveError, NotFoundError
from tracker.pacs.config import DEFAULT_TITLE, ArchiveAddress
from tracker.pacs.reporting import prepare_report
from tracker.records import SentReport
from tracker.services.outbox import Outbox

CONNECT_TIMEOUT_SECONDS = 10
TRANSFER_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]


@dataclass(frozen=True)
class Sender:
    """A C-STORE client for one archive. It opens one association for each report."""

    archive: ArchiveAddress
    title: str = DEFAULT_TITLE  # the calling AE title
    ssl_context: ssl.SSLContext | None = None

    def send_patient_report(self, outbox: Outbox, patient: str) -> SentReport:
        """Send a patient's report, signed or not. An unchanged report keeps its instance UID."""
        report = prepare_report(outbox, patient)
        assert report is not None
        try:
            with self._open_association() as association:
                return outbox.send_report(report, partial(self._send_file, association))
        except ArchiveError as error:
            outbox.record_failure(report, error)
            raise

    def send_pending_reports(self, outbox: Outbox) -> Iterator[SentReport | ArchiveError]:
        """Send the unsent reports, and yield each sent report or its error.

        A report that the archive refuses does not block the others. A failure to connect is
        recorded for all remaining reports, and ends the iteration.
        """
        reports = outbox.list_unsent_reports()
        for index, report in enumerate(reports):
            try:
                with self._open_association() as association:
                    try:
                        yield outbox.send_report(report, partial(self._send_file, association))
                    except ArchiveError as store_error:
                        yield store_error
                    except NotFoundError:  # It was replaced or erased after it was listed.
                        continue
            except ArchiveError as connection_error:
                for remaining_report in reports[index:]:
                    outbox.record_failure(remaining_report, connection_error)
                yield connection_error
                return

    @contextmanager
    def _open_association(self) -> Iterator[Association]:
        archive = self.archive
        application_entity = AE(self.title)
        application_entity.connection_timeout = CONNECT_TIMEOUT_SECONDS
        application_entity.acse_timeout = CONNECT_TIMEOUT_SECONDS
        application_entity.add_requested_context(uid.EncapsulatedPDFStorage, TRANSFER_SYNTAXES)
        tls_args = (self.ssl_context, archive.host) if self.ssl_context else None
        try:
            association = application_entity.associate(
                archive.host, archive.port, ae_title=archive.title, tls_args=tls_args
            )
        except (OSError, UnicodeError) as error:
            raise ArchiveError(
                f"The host name of {archive} cannot be resolved. Check its spelling."
            ) from error

        if association.is_rejected:
            raise ArchiveError(
                f"{archive} rejected the association from {self.title}. "
                "Configure it to allow that AE title."
            )
        if association.rejected_contexts:
            raise ArchiveError(
                f"{archive} does not accept Encapsulated PDF. "
                "Configure it to accept that SOP class."
            )
        if not association.is_established:
            raise ArchiveError(
                f"{archive} does not answer. "
                "Check that it is running, and check its address and TLS settings."
            )
        try:
            yield association
        finally:
            association.release()

    def _send_file(self, association: Association, content: bytes) -> None:
        """Send a DICOM file, and raise `ArchiveError` unless the archive stores it."""
        status = None
        if association.is_established:
            response = association.send_c_store(pydicom.dcmread(io.BytesIO(content)))
            status = response.get("Status")
        if status is None:
            raise ArchiveError(
                f"{self.archive} closed the association before acknowledging the report. "
                "Check that it is running."
            )
        if code_to_category(status) not in ("Success", "Warning"):
            _, description = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown status"))
            raise ArchiveError(
                f"{self.archive} refused the report: {description} ({status:04X}). See its log."
            )
