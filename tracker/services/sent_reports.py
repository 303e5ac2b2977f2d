"""Query the reports for DICOM archives. Unlike `outbox`, this imports no imaging library."""

from tracker.database.connection import Database
from tracker.database.sent_reports import list_reports
from tracker.records import SentReport


def fetch_sent_reports(database: Database, *, pending_only: bool) -> list[SentReport]:
    """Return the reports, oldest first. A pending report is neither sent nor replaced."""
    with database.transaction("read") as connection:
        if pending_only:
            return list_reports(connection, sent_at=None, replaced_by=None)
        return list_reports(connection)
