"""Clinical notes."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from tracker.database.row_mapping import from_row, save_row, to_row
from tracker.database.tables import notes
from tracker.records import Note


def list_note_rows(connection: sa.Connection, patient_ids: Sequence[int]) -> list[tuple[int, Note]]:
    """List (patient row id, note) pairs, by patient and then oldest first."""
    query = (
        sa.select(notes)
        .where(notes.c.patient_id.in_(patient_ids))
        .order_by(notes.c.patient_id, notes.c.date, notes.c.id)
    )
    rows = connection.execute(query).mappings()
    return [(row["patient_id"], from_row(Note, row, note=row["id"])) for row in rows]


def insert_note(connection: sa.Connection, patient_id: int, note: Note) -> Note:
    """Store a note, and return it with its id."""
    row = to_row(note, notes, patient_id=patient_id)
    note_id = save_row(connection, notes, None, row)
    return replace(note, note=note_id)


def delete_note(connection: sa.Connection, patient_id: int, note_id: int) -> bool:
    """Delete one of a patient's notes, and return whether it existed."""
    statement = notes.delete().where(notes.c.id == note_id, notes.c.patient_id == patient_id)
    return connection.execute(statement).rowcount > 0
