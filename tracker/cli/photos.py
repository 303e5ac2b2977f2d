"""Commands that ingest, list, amend, withdraw and reanalyse photographs."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Context, Option

from tracker import runtime
from tracker.cli.options import (
    Date,
    DateOrder,
    Db,
    Eye,
    Json,
    Method,
    NewEyeMethod,
    OptionalPatientId,
    PatientId,
    PhotoId,
    SavePath,
    Weights,
    open_store,
    parse_date_option,
    validate_save_options,
)
from tracker.cli.output import HELD_EXIT_STATUS, print_records, print_warning
from tracker.cli.progress_bar import track_progress
from tracker.errors import NotFoundError
from tracker.messages import format_ingest_messages
from tracker.records import Ingested, Photo, PhotoStatus

if TYPE_CHECKING:
    from tracker.store import Store

app = typer.Typer()


@app.command("ingest")
def ingest_photos(
    context: Context,
    patient: PatientId,
    photo_paths: Annotated[
        list[Path],
        Argument(metavar="PHOTO...", readable=False, help="JPEG, PNG, TIFF, BMP or DICOM file."),
    ],
    date_text: Date = None,
    date_order: DateOrder = None,
    eye: Eye = None,
    method: NewEyeMethod = None,
    weights: Weights = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Store a visit's photographs, detect their exudates, and track them across visits."""
    date = parse_date_option(date_text, date_order)
    store = open_store(context, db, weights, create=True)
    results = store.ingest_many(patient, photo_paths, date=date, eye=eye, method=method)
    _report_ingest_results(results, to_json)


@app.command("photos")
def list_photos(
    context: Context,
    patient: OptionalPatientId = None,
    status: Literal["stored", "held", "removed", "refused"] | None = None,
    save_id: Annotated[
        int | None,
        Option("--save", metavar="PHOTO_ID", help="Write this photograph's original file to -o."),
    ] = None,
    output_path: SavePath = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """List photographs with their hold reasons, or save an original file."""
    validate_save_options(save_id, output_path)
    store = open_store(context, db)
    if save_id is not None and output_path:
        store.upkeep.save_original(save_id, output_path)
        print_warning(f"Wrote {output_path}.")
        return
    rows = _list_photo_rows(store, patient, status)
    print_records(rows, "photo patient eye date date_source file status reason", to_json)


@app.command("amend")
def amend_photo(
    context: Context,
    photo_id: PhotoId,
    patient: Annotated[str | None, Option(help="Move the photograph to this patient.")] = None,
    eye: Eye = None,
    date_text: Date = None,
    date_order: DateOrder = None,
    accept: Annotated[
        bool, Option("--accept", help="Accept a held photograph with its patient, side and date.")
    ] = False,
    restore: Annotated[bool, Option("--restore", help="Restore a withdrawn photograph.")] = False,
    weights: Weights = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Change a photograph's patient, side or date, or accept a held photograph."""
    date = parse_date_option(date_text, date_order)
    store = open_store(context, db, weights)
    result = store.amend(
        photo_id, patient=patient, eye=eye, date=date, accept=accept, restore=restore
    )
    _report_ingest_results([result], to_json)


@app.command("remove")
def remove_photo(context: Context, photo_id: PhotoId, db: Db = None, to_json: Json = False) -> None:
    """Withdraw a photograph from all measurements."""
    store = open_store(context, db)
    result = store.remove(photo_id)
    _report_ingest_results([result], to_json)


@app.command("reanalyze")
def reanalyze_photos(
    context: Context,
    patient: OptionalPatientId = None,
    method: Method = "hybrid",
    weights: Weights = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Reanalyse photographs with the current method, keeping lesion ids and corrections."""
    store = open_store(context, db, weights)
    runtime.restore_gc()

    def reanalyze_patient(patient_id: str) -> dict[str, Any]:
        photo_count = store.reanalyze(patient_id, method=method)
        return {"patient": patient_id, "reanalyzed": photo_count}

    if patient is None:
        patient_ids = [row.patient for row in store.patients()]
        lazy_rows = map(reanalyze_patient, patient_ids)
        rows = list(track_progress("Analysing", lazy_rows, len(patient_ids)))
    else:
        rows = [reanalyze_patient(patient)]
    print_records(rows, "patient reanalyzed", to_json)


def _report_ingest_results(results: list[Ingested], to_json: bool) -> None:
    """Print ingested or amended photographs, and exit with `HELD_EXIT_STATUS` if any is held."""
    print_records(results, "photo file eye date date_source status lesion_count area_mm2", to_json)
    for message in format_ingest_messages(results):
        print_warning(message)
    if any(result.status == PhotoStatus.HELD for result in results):
        raise typer.Exit(HELD_EXIT_STATUS)


def _list_photo_rows(store: "Store", patient: str | None, status: str | None) -> list[Any]:
    """Return the matching photographs, followed by the refused files with the same keys."""
    refusals = store.refusals(patient) if status in (None, PhotoStatus.REFUSED) else []
    rows: list[Any] = []
    try:
        rows.extend(store.photos(patient, status=status))
    except NotFoundError:
        # A patient whose files were all refused does not exist, but has refusals to list.
        if not refusals:
            raise
    empty_row = dict.fromkeys(field.name for field in dataclasses.fields(Photo))
    for refusal in reversed(refusals):
        rows.append(empty_row | vars(refusal) | {"status": PhotoStatus.REFUSED})
    return rows
