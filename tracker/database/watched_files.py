"""The fingerprints of the files that have been processed in watched directories."""

import sqlalchemy as sa

from tracker.database.connection import get_utc_now
from tracker.database.tables import watched_files


def list_watched_fingerprints(connection: sa.Connection) -> set[str]:
    """Return the fingerprints of the processed files of all watched directories."""
    return set(connection.scalars(sa.select(watched_files.c.fingerprint)))


def add_watched_fingerprint(connection: sa.Connection, fingerprint: str) -> None:
    """Record that the file with this fingerprint has been processed."""
    connection.execute(watched_files.delete().filter_by(fingerprint=fingerprint))
    connection.execute(watched_files.insert().values(fingerprint=fingerprint, at=get_utc_now()))
