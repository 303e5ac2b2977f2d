"""A patient's notes: treatments, remarks and report comments."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace

from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import Connection, Database
from tracker.database.notes import delete_note, insert_note, list_note_rows
from tracker.database.patients import get_patient
from tracker.database.tables import MAX_ROW_ID
from tracker.errors import InputError, NotFoundError, Remedy
from tracker.parsers.clinical import infer_treatment_kind
from tracker.parsers.identifiers import sanitize_text
from tracker.records import NOTE_KINDS, Note, Side
from tracker.services.loading import read_patient

MAX_NOTE_LENGTH = 2000


def list_notes(connection: Connection, patient_ids: Sequence[int]) -> list[tuple[int, Note]]:
    """List (patient row id, note) pairs. A treatment's missing kind is inferred from its text."""
    notes = []
    for patient_id, note in list_note_rows(connection, patient_ids):
        if note.treatment and not note.kind:
            note = replace(note, kind=infer_treatment_kind(note.text))
        notes.append((patient_id, note))
    return notes


def fetch_notes(database: Database, patient: str) -> list[Note]:
    """Return a patient's notes, oldest first."""
    with read_patient(database, patient) as (connection, patient_id):
        return [note for _, note in list_notes(connection, [patient_id])]


def validate_note_text(text: str) -> str:
    """Return a note's text in its stored form, or raise `InputError` if its length is invalid."""
    text = text.strip()
    if not 0 < len(text) <= MAX_NOTE_LENGTH:
        raise InputError(
            f"The note's text has {len(text)} characters; it needs 1 to {MAX_NOTE_LENGTH}."
        )
    return sanitize_text(text)


def add_note(
    database: Database,
    user: str,
    patient: str,
    text: str,
    *,
    date: dt.date,
    side: Side | None,
    is_treatment: bool,
    kind: str | None,
) -> Note:
    """Validate and store a note. `Store.note` documents the parameters."""
    if kind not in (None, *NOTE_KINDS):
        raise InputError(f"There is no kind of note {kind!r}. Use {', '.join(NOTE_KINDS)}.")
    if kind:
        is_treatment = kind != "comment"
    elif is_treatment:
        kind = infer_treatment_kind(text)
    text = validate_note_text(text)
    with database.transaction("write") as connection:
        patient_id = get_patient(connection, patient).id
        write_audit_entry(connection, user, "note", patient_id=patient_id)
        note = Note(note=0, date=date, eye=side, text=text, treatment=is_treatment, kind=kind)
        return insert_note(connection, patient_id, note)


def remove_note(database: Database, user: str, patient: str, note_id: int) -> None:
    """Delete a note, or raise `NotFoundError`."""
    with database.transaction("write") as connection:
        patient_id = get_patient(connection, patient).id
        is_valid_id = 0 < note_id <= MAX_ROW_ID
        if not is_valid_id or not delete_note(connection, patient_id, note_id):
            raise NotFoundError(f"{patient!r} has no note {note_id}.", Remedy.LIST_NOTES)
        write_audit_entry(connection, user, "delete note", patient_id=patient_id)
