"""The outbox of DICOM reports for PACS archives, and the sign-offs that require a report."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tracker.database.row_mapping import from_row, save_row, to_optional_utc, to_row, to_utc
from tracker.database.tables import archives, corrections, dispatches, patients, sent_reports
from tracker.records import SentReport


def list_reports(connection: sa.Connection, **column_values: Any) -> list[SentReport]:
    """List the reports whose columns equal `column_values`, oldest first."""
    columns = [column for column in sent_reports.c if column is not sent_reports.c.content]
    query = (
        sa.select(*columns, patients.c.name.label("patient"))
        .join_from(sent_reports, patients)
        .order_by(sent_reports.c.id)
    )
    for column_name, value in column_values.items():
        query = query.where(sent_reports.c[column_name] == value)
    return [
        from_row(
            SentReport,
            row,
            report=row["id"],
            made_at=to_utc(row["made_at"]),
            sent_at=to_optional_utc(row["sent_at"]),
        )
        for row in connection.execute(query).mappings()
    ]


def insert_report(
    connection: sa.Connection,
    patient_id: int,
    report: SentReport,
    content: bytes,
    replaced_reports: Sequence[SentReport],
) -> int:
    """Store a report with its DICOM file, mark the reports that it replaces, and return its id."""
    row = to_row(report, sent_reports, patient_id=patient_id, content=content)
    report_id = save_row(connection, sent_reports, None, row)
    for replaced_report in replaced_reports:
        update_report(connection, replaced_report.report, replaced_by=report_id)
    return report_id


def get_report_content(connection: sa.Connection, report_id: int) -> bytes | None:
    """Return a report's DICOM file, or None if the report has been deleted."""
    query = sa.select(sent_reports.c.content).where(sent_reports.c.id == report_id)
    return connection.scalar(query)


def update_report(connection: sa.Connection, report_id: int, **column_values: Any) -> None:
    """Set the given columns of a report's row."""
    save_row(connection, sent_reports, report_id, column_values)


def delete_report(connection: sa.Connection, report_id: int) -> None:
    """Delete a report. The reports that it replaced become current again."""
    connection.execute(sent_reports.delete().where(sent_reports.c.id == report_id))


def register_archive(connection: sa.Connection, archive: str) -> None:
    """Make every future sign-off pending for an archive, unless it is registered already."""
    if connection.execute(sa.select(archives).filter_by(title=archive)).first():
        return
    last_decision_id = connection.scalar(sa.select(sa.func.max(corrections.c.id)))
    connection.execute(archives.insert().values(title=archive, after=last_decision_id or 0))


def list_pending_sign_offs(connection: sa.Connection, archive: str) -> list[tuple[int, str]]:
    """List (sign-off id, patient name) for the sign-offs not yet dispatched to an archive."""
    registered_after_id = sa.select(archives.c.after).filter_by(title=archive).scalar_subquery()
    is_dispatched = sa.exists().where(
        dispatches.c.correction_id == corrections.c.id, dispatches.c.archive == archive
    )
    query = (
        sa.select(corrections.c.id, patients.c.name)
        .join_from(corrections, patients)
        .where(
            corrections.c.id > registered_after_id, corrections.c.kind == "sign_off", ~is_dispatched
        )
        .order_by(corrections.c.id)
    )
    return [(sign_off_id, patient_name) for sign_off_id, patient_name in connection.execute(query)]


def mark_dispatched(connection: sa.Connection, archive: str, sign_off_id: int) -> None:
    """Record that a sign-off requires no further report for an archive."""
    # INSERT ... SELECT inserts nothing if the sign-off has been erased in the meantime.
    existing_sign_off = sa.select(corrections.c.id, sa.literal(archive)).filter_by(id=sign_off_id)
    statement = dispatches.insert().from_select(["correction_id", "archive"], existing_sign_off)
    connection.execute(statement)
