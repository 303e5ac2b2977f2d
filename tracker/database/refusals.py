"""Files that a DICOM listener or a directory watcher could not ingest."""

import datetime as dt

import sqlalchemy as sa

from tracker.database.row_mapping import from_row, save_row, to_row, to_utc
from tracker.database.tables import MAX_ROW_ID, refusals
from tracker.errors import NotFoundError, Remedy
from tracker.records import Refusal, normalize_patient_id


def list_refusals(
    connection: sa.Connection, patient_name: str | None, limit: int | None
) -> list[Refusal]:
    """List up to `limit` refusals of one patient or of all patients, newest first."""
    query = (
        sa.select(refusals.c.id.label("refusal"), *refusals.c["patient", "file", "reason", "at"])
        .order_by(refusals.c.id.desc())
        .limit(limit)
    )
    if patient_name is not None:
        query = query.where(refusals.c.key == normalize_patient_id(patient_name))
    rows = connection.execute(query).mappings()
    return [from_row(Refusal, row, at=to_utc(row["at"])) for row in rows]


def count_refusals(connection: sa.Connection) -> int:
    """Return the number of stored refusals."""
    return connection.execute(sa.select(sa.func.count(refusals.c.id))).scalar_one()


def get_refused_content(connection: sa.Connection, refusal_id: int) -> bytes | None:
    """Return the content of a refused file, or raise `NotFoundError`.

    The result is None for a file in a watched directory, because that file is left in place.
    """
    row = None
    if 0 < refusal_id <= MAX_ROW_ID:
        query = sa.select(refusals.c.content).where(refusals.c.id == refusal_id)
        row = connection.execute(query).first()
    if row is None:
        raise NotFoundError(f"There is no refused file {refusal_id}.", Remedy.LIST_REFUSALS)
    return row.content


def save_refusal(
    connection: sa.Connection,
    refusal: Refusal,
    source: str,
    content: bytes | None,
    duplicate_photo_id: int | None,
) -> int:
    """Store a refusal, replacing any with the same `source`, and return its id.

    Parameters
    ----------
    connection
        A connection with an open write transaction.
    refusal
        The refusal to store. Its id is ignored.
    source
        A key that is the same whenever the same file is refused.
    content
        The content of the file, or None if the file is left in place.
    duplicate_photo_id
        The id of the stored photograph of which the file is a copy, if any.
    """
    delete_refusal_by_source(connection, source)
    row = to_row(
        refusal,
        refusals,
        source=source,
        content=content,
        photograph_id=duplicate_photo_id,
        key=normalize_patient_id(refusal.patient or ""),
    )
    return save_row(connection, refusals, None, row)


def delete_refusal(connection: sa.Connection, refusal_id: int) -> None:
    """Delete a refusal, or raise `NotFoundError`."""
    get_refused_content(connection, refusal_id)  # Raises if there is no such refusal.
    connection.execute(refusals.delete().where(refusals.c.id == refusal_id))


def delete_refusal_by_source(connection: sa.Connection, source: str) -> None:
    """Delete the refusal with this `source`, if there is one."""
    connection.execute(refusals.delete().where(refusals.c.source == source))


def erase_refusals(connection: sa.Connection, patient_name: str) -> list[dt.datetime]:
    """Delete a patient's refusals, and return the times at which they were stored."""
    statement = (
        refusals.delete()
        .where(refusals.c.key == normalize_patient_id(patient_name))
        .returning(refusals.c.at)
    )
    return [to_utc(stored_at) for stored_at in connection.scalars(statement)]
