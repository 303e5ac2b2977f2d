"""Routes that edit a patient's details, clinical values, notes and report comment."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from tracker import formatting
from tracker.web.dependencies import StoreDep, check_role
from tracker.web.responses import ActionResponse

router = APIRouter()


class DetailsUpdate(BaseModel):
    """All fields of the details form, whether or not they were edited."""

    patient: str
    name: str
    born: str
    sex: str


class DatedEntry(BaseModel):
    """The fields that values and notes share. An empty `date` or `eye` selects the default."""

    patient: str
    text: str
    date: str = ""
    eye: str = ""


class ValueEntry(DatedEntry):
    """A new clinical value."""

    name: str


class NoteEntry(DatedEntry):
    """A new note. An empty `kind` is inferred from the text."""

    kind: str = ""


class EntryDeletion(BaseModel):
    """A request to delete a note or a clinical value."""

    patient: str
    number: int  # the id of the note or value


@router.post("/details")
def update_details(store: StoreDep, update: DetailsUpdate) -> ActionResponse:
    """Store only the edited details, so that the others keep their manifest or DICOM source."""
    current_details = vars(store.details(update.patient))
    changes = {}
    for name, text in update.model_dump(exclude={"patient"}).items():
        current_text = str(current_details[name] or "")
        if text != current_text:
            changes[name] = text
    details = store.details(update.patient, **changes)
    demographics = formatting.format_demographics(details) or "none"
    return ActionResponse(messages=[f"The details are now: {demographics}."])


@router.post("/value")
def create_value(store: StoreDep, entry: ValueEntry) -> ActionResponse:
    """Record a clinical value."""
    (value,) = store.values(
        entry.patient, {entry.name: entry.text}, date=entry.date or None, eye=entry.eye or None
    )
    value_name = formatting.format_value_name(value.name)
    return ActionResponse(messages=[f"{value_name} {value.text} is recorded for {value.date}."])


@router.post("/note")
def create_note(request: Request, store: StoreDep, entry: NoteEntry) -> ActionResponse:
    """Record a treatment or a remark or, for a grader, the report's comment."""
    if entry.kind.strip().lower() == "comment":
        check_role(request, "grader")
    is_remark = entry.kind == "remark"
    kind = None if is_remark else entry.kind
    note = store.note(
        entry.patient,
        entry.text,
        date=entry.date or None,
        eye=entry.eye or None,
        treatment=not is_remark,
        kind=kind or None,
    )
    kind_label = formatting.format_note_kind(note)
    return ActionResponse(messages=[f"The note ({kind_label}) is recorded for {note.date}."])


@router.post("/delete/{kind}")
def delete_entry(
    request: Request, store: StoreDep, kind: Literal["note", "value"], deletion: EntryDeletion
) -> ActionResponse:
    """Delete a note or a clinical value. Only a grader may delete a report comment."""
    if kind == "value":
        store.delete_value(deletion.patient, deletion.number)
    else:
        notes = store.notes(deletion.patient)
        comment_ids = {note.note for note in notes if note.kind == "comment"}
        if deletion.number in comment_ids:
            check_role(request, "grader")
        store.delete_note(deletion.patient, deletion.number)
    return ActionResponse(messages=[f"The {kind} is deleted."])
