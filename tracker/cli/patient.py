"""Commands that manage a patient: id, demographics, clinical values, notes and erasure."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Context, Option

from tracker import formatting
from tracker.cli.options import (
    Date,
    DateOrder,
    Db,
    Eye,
    Json,
    PatientId,
    open_store,
    parse_date_option,
)
from tracker.cli.output import HELD_EXIT_STATUS, print_records, print_result, print_warning
from tracker.errors import NotFoundError, Reason
from tracker.parsers.dates import parse_date
from tracker.records import Hold, PhotoStatus

if TYPE_CHECKING:
    from tracker.store import Store

app = typer.Typer()

_IDENTITY_HOLDS = (Hold.OTHER_EYE, Hold.OTHER_DICOM_ID)


@app.command("details")
def update_details(
    context: Context,
    patient: PatientId,
    name: Annotated[
        str | None, Option(help="Full name. An empty string clears any entered detail.")
    ] = None,
    born: Annotated[str | None, Option(metavar="DATE", help="Birth date.")] = None,
    sex: Annotated[str | None, Option(help="female, male or other.")] = None,
    date_order: DateOrder = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Show or set a patient's name, birth date and sex."""
    # None (unchanged) and the empty string (cleared) are passed through.
    birth_date = parse_date(born, date_order) if born else born
    store = open_store(context, db)
    details = store.details(patient, name=name, born=birth_date, sex=sex)
    row = {"patient": patient} | vars(details)
    print_records([row], "patient name born sex", to_json)


@app.command("rename")
def rename_patient(
    context: Context,
    old_id: Annotated[str, Argument(metavar="OLD", help="Current patient id.")],
    new_id: Annotated[str, Argument(metavar="NEW", help="New patient id.")],
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Correct a patient id, or merge two patients if the new id exists."""
    store = open_store(context, db)
    photos = store.rename(old_id, new_id)
    print_records(photos, "photo patient eye date file status", to_json)
    held_photos = [photo for photo in photos if photo.status == PhotoStatus.HELD]
    for photo in held_photos:
        print_warning(Reason.join_messages(f"{photo.file} is held.", photo.reason))
    if any(photo.hold in _IDENTITY_HOLDS for photo in held_photos):
        print_warning(f"Any notes, values and sign-offs stay under {old_id!r}.")
    if held_photos:
        raise typer.Exit(HELD_EXIT_STATUS)


@app.command("values")
def record_values(
    context: Context,
    patient: PatientId,
    assignments: Annotated[
        list[str] | None,
        Argument(metavar="[NAME=VALUE]...", help="Such as hba1c=9.4% thickness=412um acuity=6/12."),
    ] = None,
    date_text: Date = None,
    date_order: DateOrder = None,
    eye: Eye = None,
    delete_id: Annotated[
        int | None, Option("--delete", metavar="ID", help="Delete the value with this id.")
    ] = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Record or list dated clinical values."""
    texts_by_name = _parse_assignments(assignments or ())
    store = open_store(context, db)
    date = parse_date_option(date_text, date_order)
    if delete_id is not None:
        store.delete_value(patient, delete_id)
    values = store.values(patient, texts_by_name, date=date, eye=eye)
    print_records(values, "id date eye name text value unit", to_json)


@app.command("note")
def record_note(
    context: Context,
    patient: PatientId,
    text: Annotated[
        str | None, Argument(help="Note text. Omit it to list the patient's notes.")
    ] = None,
    date_text: Date = None,
    date_order: DateOrder = None,
    eye: Eye = None,
    kind: Annotated[
        Literal["injection", "laser", "surgery", "systemic", "comment"] | None,
        Option(help="Default: inferred from the text. A comment is printed on the report."),
    ] = None,
    is_remark: Annotated[bool, Option("--remark", help="The note is not a treatment.")] = False,
    delete_id: Annotated[
        int | None, Option("--delete", metavar="NOTE", help="Delete the note with this id.")
    ] = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Record a treatment or a remark, for one eye or both."""
    date = parse_date_option(date_text, date_order)
    store = open_store(context, db)
    if delete_id is not None:
        store.delete_note(patient, delete_id)
    if text is None:
        notes = store.notes(patient)
    else:
        notes = [store.note(patient, text, date=date, eye=eye, treatment=not is_remark, kind=kind)]
    print_records(notes, "note date eye treatment kind text", to_json)


@app.command("erase")
def erase_patient(
    context: Context,
    patient: PatientId,
    skip_confirmation: Annotated[
        bool, Option("--yes", help="Do not prompt for confirmation.")
    ] = False,
    db: Db = None,
) -> None:
    """Permanently delete all of a patient's data."""
    store = open_store(context, db)
    if not skip_confirmation:
        photo_count = formatting.pluralize(_count_patient_files(store, patient), "photograph")
        typer.confirm(f"Permanently erase {patient!r}, with {photo_count}?", abort=True, err=True)
    backup_paths = store.erase(patient)
    print_result(f"Erased {patient}.")
    for path in backup_paths:
        print_result(f"This copy may still contain the patient's data: {path}")


def _parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    """Parse NAME=VALUE arguments into a mapping from name to value text."""
    texts_by_name: dict[str, str] = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise typer.BadParameter(
                f"expected NAME=VALUE, but got {assignment!r}; quote a value that contains a space"
            )
        if name in texts_by_name:
            raise typer.BadParameter(f"{name!r} is repeated; give each NAME=VALUE once")
        texts_by_name[name] = text
    return texts_by_name


def _count_patient_files(store: "Store", patient: str) -> int:
    """Count a patient's photographs in any status, and their refused files."""
    file_count = len(store.refusals(patient))
    # The patient does not exist if all of their files were refused or are still in the inbox.
    with suppress(NotFoundError):
        file_count += len(store.photos(patient))
        file_count += len(store.photos(patient, status=PhotoStatus.REMOVED))
    return file_count
