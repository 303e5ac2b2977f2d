"""The append-only audit log."""

from typing import Any

import sqlalchemy as sa

from tracker.database.connection import get_utc_now
from tracker.database.row_mapping import to_utc
from tracker.database.tables import audit_log

ERASE_ACTION = "erase"


def write_audit_entry(
    connection: sa.Connection, user: str, action: str, **row_ids: int | None
) -> None:
    """Append an entry. `row_ids` may give `patient_id`, `photograph_id` and `correction_id`."""
    statement = audit_log.insert().values(at=get_utc_now(), by=user, action=action, **row_ids)
    connection.execute(statement)


def list_erased_patients(connection: sa.Connection) -> list[int]:
    """List the row ids of all erased patients."""
    query = sa.select(audit_log.c.patient_id).where(audit_log.c.action == ERASE_ACTION)
    return list(connection.scalars(query))


def list_audit_entries(connection: sa.Connection, limit: int) -> list[dict[str, Any]]:
    """List the newest `limit` entries, oldest first."""
    query = sa.select(audit_log).order_by(audit_log.c.id.desc()).limit(limit)
    newest_first = connection.execute(query).mappings().all()
    return [dict(row, at=to_utc(row["at"])) for row in reversed(newest_first)]
