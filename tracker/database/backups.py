"""The list of backup files that have been made of the database."""

import datetime as dt
from collections.abc import Mapping

import sqlalchemy as sa

from tracker.database.row_mapping import to_utc
from tracker.database.tables import backups


def list_backups(connection: sa.Connection) -> dict[str, dt.datetime]:
    """Return the creation time of each recorded backup by path, oldest first."""
    query = sa.select(backups.c.path, backups.c.at).order_by(backups.c.at)
    return {path: to_utc(created_at) for path, created_at in connection.execute(query)}


def record_backups(connection: sa.Connection, creation_times: Mapping[str, dt.datetime]) -> None:
    """Record each backup's path and creation time, replacing any entry with the same path."""
    for path, created_at in creation_times.items():
        delete_backup_entry(connection, path)
        connection.execute(backups.insert().values(path=path, at=created_at))


def delete_backup_entry(connection: sa.Connection, path: str) -> None:
    """Delete the entry of a backup, but not its file."""
    connection.execute(backups.delete().where(backups.c.path == path))
