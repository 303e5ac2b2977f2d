"""Row counts and integrity queries."""

import hashlib
from typing import NamedTuple

import sqlalchemy as sa

from tracker.database import tables


class PhotoIntegrity(NamedTuple):
    """The results of the integrity checks of one photograph."""

    has_matching_hash: bool
    has_analysis: bool


def count_rows(connection: sa.Connection) -> dict[str, int]:
    """Return the numbers of patients, photographs and lesions, by table name."""
    row_counts = {}
    for table in (tables.patients, tables.photographs, tables.lesions):
        query = sa.select(sa.func.count()).select_from(table)
        row_counts[table.name] = connection.execute(query).scalar_one()
    return row_counts


def list_photo_ids(connection: sa.Connection) -> list[int]:
    """List the id of every photograph, in ascending order."""
    query = sa.select(tables.photographs.c.id).order_by(tables.photographs.c.id)
    return list(connection.scalars(query))


def get_photo_integrity(connection: sa.Connection, photo_id: int) -> PhotoIntegrity | None:
    """Check a photograph's original file and analysis. Return None if it does not exist."""
    query = (
        sa.select(
            tables.photographs.c.sha256, tables.originals.c.content, tables.landmarks.c.analysis_id
        )
        .select_from(
            tables.photographs.outerjoin(tables.originals)
            .outerjoin(tables.analyses)
            .outerjoin(tables.landmarks)
        )
        .where(tables.photographs.c.id == photo_id)
    )
    row = connection.execute(query).first()
    if row is None:
        return None
    actual_sha256 = hashlib.sha256(row.content or b"").hexdigest()
    return PhotoIntegrity(
        has_matching_hash=actual_sha256 == row.sha256, has_analysis=row.analysis_id is not None
    )
