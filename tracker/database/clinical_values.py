"""Manually entered clinical values. Values from a manifest are stored with their photograph."""

from collections.abc import Sequence

import sqlalchemy as sa

from tracker.database.row_mapping import from_row, save_row, to_row
from tracker.database.tables import clinical_values
from tracker.records import ClinicalValue


def list_manual_values(
    connection: sa.Connection, patient_ids: Sequence[int]
) -> list[tuple[int, ClinicalValue]]:
    """List (patient row id, value) pairs, in order of entry."""
    query = (
        sa.select(clinical_values)
        .where(clinical_values.c.patient_id.in_(patient_ids))
        .order_by(clinical_values.c.id)
    )
    rows = connection.execute(query).mappings()
    return [(row["patient_id"], from_row(ClinicalValue, row)) for row in rows]


def save_clinical_value(connection: sa.Connection, patient_id: int, value: ClinicalValue) -> int:
    """Store a value, replacing any with the same name, eye and date, and return its id."""
    delete_existing = clinical_values.delete().filter_by(
        patient_id=patient_id, name=value.name, eye=value.eye, date=value.date
    )
    connection.execute(delete_existing)
    row = to_row(value, clinical_values, patient_id=patient_id)
    return save_row(connection, clinical_values, None, row)


def delete_clinical_value(connection: sa.Connection, patient_id: int, value_id: int) -> bool:
    """Delete one of a patient's values, and return whether it existed."""
    statement = clinical_values.delete().filter_by(patient_id=patient_id, id=value_id)
    return connection.execute(statement).rowcount > 0
