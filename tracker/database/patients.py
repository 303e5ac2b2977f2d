"""Patients: their ids, demographic details and revision counters.

Throughout this package, `patient_id` is the id of a row in the table `patients`, and
`patient_name` is its column `name`: the patient id that users enter and see.
"""

import datetime as dt
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.audit_log import ERASE_ACTION, write_audit_entry
from tracker.database.connection import get_utc_now
from tracker.database.row_mapping import from_row, save_row, to_utc
from tracker.database.tables import MAX_ROW_ID, patients
from tracker.errors import NotFoundError, Remedy
from tracker.records import Details, normalize_patient_id

# For each kind of entity: its table, its join to `patients`, and the remedy for an unknown id.
_OWNER_LOOKUPS = {
    "photograph": (
        tables.photographs,
        tables.photographs.join(tables.visits).join(patients),
        Remedy.LIST_PHOTOGRAPHS,
    ),
    "lesion": (
        tables.lesions,
        tables.lesions.join(tables.eyes).join(patients),
        Remedy.LIST_LESIONS,
    ),
    "correction": (
        tables.corrections,
        tables.corrections.join(patients),
        Remedy.LIST_DECISIONS,
    ),
}


def find_patient(connection: sa.Connection, patient_name: str) -> sa.Row[Any] | None:
    """Return a patient's row, or None if there is no such patient."""
    query = sa.select(patients).where(patients.c.key == normalize_patient_id(patient_name))
    return connection.execute(query).first()


def get_patient(connection: sa.Connection, patient_name: str) -> sa.Row[Any]:
    """Return a patient's row, or raise `NotFoundError`."""
    row = find_patient(connection, patient_name)
    if row is None:
        raise NotFoundError(
            f"There is no patient {patient_name!r} in this database.", Remedy.LIST_PATIENTS
        )
    return row


def list_patient_page(connection: sa.Connection, after_id: int, page_size: int) -> dict[int, str]:
    """Return the names of the next `page_size` patients after row id `after_id`, by row id.

    Pagination lets the caller read an entire database in bounded memory.
    """
    query = (
        sa.select(patients.c.id, patients.c.name)
        .where(patients.c.id > after_id)
        .order_by(patients.c.id)
        .limit(page_size)
    )
    return {row.id: row.name for row in connection.execute(query)}


def get_patient_names(
    connection: sa.Connection, patient_ids: Sequence[int] | None
) -> dict[int, str]:
    """Return patient names by row id.

    If `patient_ids` is None, select the patients whose worklist row has not been computed yet.
    """
    query = sa.select(patients.c.id, patients.c.name)
    if patient_ids is None:
        query = query.where(patients.c.attention.is_(None))
    else:
        query = query.where(patients.c.id.in_(patient_ids))
    return {row.id: row.name for row in connection.execute(query)}


def get_owning_patient(connection: sa.Connection, entity_kind: str, entity_id: int) -> str:
    """Return the name of the patient to whom an entity belongs, or raise `NotFoundError`.

    `entity_kind` is "photograph", "lesion" or "correction".
    """
    table, join, remedy = _OWNER_LOOKUPS[entity_kind]
    patient_name = None
    if 0 < entity_id <= MAX_ROW_ID:
        query = sa.select(patients.c.name).select_from(join).where(table.c.id == entity_id)
        patient_name = connection.scalar(query)
    if patient_name is None:
        raise NotFoundError(f"There is no {entity_kind} {entity_id}.", remedy)
    return patient_name


def get_details(connection: sa.Connection, patient_ids: Sequence[int]) -> dict[int, Details]:
    """Return the demographic details that the worklist stores, by patient row id."""
    query = sa.select(
        patients.c.id, patients.c.full_name.label("name"), patients.c.born, patients.c.sex
    ).where(patients.c.id.in_(patient_ids))
    return {row["id"]: from_row(Details, row) for row in connection.execute(query).mappings()}


def get_manual_details(connection: sa.Connection, patient_id: int) -> dict[str, str]:
    """Return a patient's manually entered details, as text."""
    query = sa.select(patients.c.entered).where(patients.c.id == patient_id)
    return connection.scalar(query) or {}


def save_manual_details(
    connection: sa.Connection, patient_id: int, details: dict[str, str]
) -> None:
    """Replace a patient's manually entered details."""
    save_row(connection, patients, patient_id, {"entered": details or None})


def insert_patient(connection: sa.Connection, patient_name: str) -> int:
    """Insert a patient at revision 0, and return the row id."""
    row = {
        "key": normalize_patient_id(patient_name),
        "name": patient_name,
        "created_at": get_utc_now(),
        "revision": 0,
        "visits": 0,
        "held": 0,
        "urgency": 0,
    }
    return save_row(connection, patients, None, row)


def increment_revision(connection: sa.Connection, patient_id: int) -> None:
    """Increment a patient's revision, so that no edit based on an earlier one can commit."""
    statement = (
        patients.update()
        .where(patients.c.id == patient_id)
        .values(revision=patients.c.revision + 1)
    )
    connection.execute(statement)


def update_patient_name(connection: sa.Connection, patient_id: int, new_name: str) -> None:
    """Rename a patient. No other patient may have `new_name`."""
    _reassign_refusals(connection, patient_id, new_name)
    statement = (
        patients.update()
        .where(patients.c.id == patient_id)
        .values(key=normalize_patient_id(new_name), name=new_name, revision=patients.c.revision + 1)
    )
    connection.execute(statement)


def merge_patients(connection: sa.Connection, source_id: int, target_id: int) -> None:
    """Transfer one patient's notes, clinical values, reports, refusals and details to another.

    The target's manually entered details take precedence. The target receives the earlier of the
    two creation times.
    """
    for table in (tables.notes, tables.clinical_values, tables.sent_reports):
        statement = table.update().where(table.c.patient_id == source_id)
        connection.execute(statement, {"patient_id": target_id})

    name_query = sa.select(patients.c.name).filter_by(id=target_id)
    target_name = connection.execute(name_query).scalar_one()
    _reassign_refusals(connection, source_id, target_name)

    earliest_created_at = connection.scalar(
        sa.select(patients.c.created_at)
        .where(patients.c.id.in_([source_id, target_id]))
        .order_by(patients.c.created_at)
    )
    details = get_manual_details(connection, source_id) | get_manual_details(connection, target_id)
    target_values = {"entered": details or None, "created_at": earliest_created_at}
    save_row(connection, patients, target_id, target_values)
    save_manual_details(connection, source_id, {})


def delete_patient(connection: sa.Connection, patient_name: str, user: str) -> dt.datetime:
    """Delete a patient with all dependent rows, and record the erasure in the audit log.

    Returns the earliest time at which any of the patient's data was stored.
    """
    patient = get_patient(connection, patient_name)
    ingest_times = connection.scalars(
        sa.select(tables.photographs.c.ingested_at)
        .join(tables.visits)
        .where(tables.visits.c.patient_id == patient.id)
    )
    first_stored_at = to_utc(min([patient.created_at, *ingest_times]))
    connection.execute(patients.delete().where(patients.c.id == patient.id))
    write_audit_entry(connection, user, ERASE_ACTION, patient_id=patient.id)
    return first_stored_at


def delete_patient_if_empty(connection: sa.Connection, patient_id: int) -> None:
    """Delete a patient who has no data left, such as one created by a mistyped id."""
    has_no_rows = [
        ~sa.exists().where(table.c.patient_id == patient_id)
        for table in (tables.visits, tables.notes, tables.corrections, tables.clinical_values)
    ]
    connection.execute(patients.delete().where(patients.c.id == patient_id, *has_no_rows))


def _reassign_refusals(connection: sa.Connection, patient_id: int, new_name: str) -> None:
    """List a patient's refused files under `new_name`. They have no foreign key to follow."""
    old_key = sa.select(patients.c.key).filter_by(id=patient_id).scalar_subquery()
    statement = (
        tables.refusals.update()
        .where(tables.refusals.c.key == old_key)
        .values(key=normalize_patient_id(new_name), patient=new_name)
    )
    connection.execute(statement)
