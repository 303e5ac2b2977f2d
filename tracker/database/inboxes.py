"""The locations of the DICOM listeners' inbox directories."""

from typing import NamedTuple

import sqlalchemy as sa

from tracker.database.tables import inboxes


class InboxLocation(NamedTuple):
    """The host name and the directory path of an inbox."""

    host: str
    path: str


def list_inboxes(connection: sa.Connection) -> list[InboxLocation]:
    """List the location of every recorded inbox."""
    return [InboxLocation(row.host, row.path) for row in connection.execute(sa.select(inboxes))]


def add_inbox(connection: sa.Connection, location: InboxLocation) -> None:
    """Record the location of an inbox, unless it is recorded already."""
    if location not in list_inboxes(connection):
        connection.execute(inboxes.insert().values(host=location.host, path=location.path))
