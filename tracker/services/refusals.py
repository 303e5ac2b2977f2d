"""List and dismiss the files that a listener or a directory watcher could not ingest."""

from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import Database
from tracker.database.refusals import count_refusals, delete_refusal, list_refusals
from tracker.records import Refusal


def fetch_refusals(database: Database, patient: str | None, limit: int | None) -> list[Refusal]:
    """Return up to `limit` refusals of one patient or of all patients, newest first."""
    with database.transaction("read") as connection:
        return list_refusals(connection, patient, limit)


def fetch_refusal_count(database: Database) -> int:
    """Return the total number of refusals."""
    with database.transaction("read") as connection:
        return count_refusals(connection)


def dismiss_refusal(database: Database, user: str, refusal_id: int) -> None:
    """Delete a refusal with its stored file, or raise `NotFoundError`."""
    with database.transaction("write") as connection:
        delete_refusal(connection, refusal_id)
        write_audit_entry(connection, user, "dismiss refused file")
