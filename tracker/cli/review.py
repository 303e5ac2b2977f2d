"""`tracker review`: commands for a grader's corrections and sign-offs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

from tracker.cli.help import CommandGroup
from tracker.cli.options import Db, Eye, Json, PatientId, PhotoId, open_store
from tracker.cli.output import print_records
from tracker.records import Decision

if TYPE_CHECKING:
    from tracker.services.review import Review

app = typer.Typer(
    cls=CommandGroup, help="Correct automatic results, and sign off visits.", no_args_is_help=True
)

Grader = Annotated[
    str | None, Option("--by", help="Grader's name. Default: TRACKER_USER, else the login name.")
]
LesionId = Annotated[
    int, Argument(metavar="LESION", help="Lesion id, as listed by `tracker lesions`.")
]
Pixels = Annotated[float, Argument(help="In the photograph's pixels.")]
VisitDate = Annotated[str, Argument(metavar="DATE", help="Date of the visit.")]


@app.command("list")
def list_corrections(
    context: Context, patient: PatientId, db: Db = None, to_json: Json = False
) -> None:
    """List a patient's corrections."""
    store = open_store(context, db)
    _print_decisions(store.corrections(patient), to_json)


@app.command("reject")
def reject_lesion(
    context: Context,
    lesion_id: LesionId,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Reject a false-positive lesion. If it grows, it needs review again."""
    review = _open_review(context, db, grader)
    decision = review.reject(lesion_id)
    _print_decisions([decision], to_json)


@app.command("reject-region")
def reject_region(
    context: Context,
    photo_id: PhotoId,
    x: Pixels,
    y: Pixels,
    radius: Pixels,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Reject every lesion in a circle."""
    review = _open_review(context, db, grader)
    decision = review.reject_region(photo_id, x, y, radius)
    _print_decisions([decision], to_json)


@app.command("confirm")
def confirm_lesion(
    context: Context,
    lesion_id: LesionId,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Include a questionable lesion in the measurements."""
    review = _open_review(context, db, grader)
    decision = review.confirm(lesion_id)
    _print_decisions([decision], to_json)


@app.command("add")
def add_lesion(
    context: Context,
    photo_id: PhotoId,
    x: Pixels,
    y: Pixels,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Add a missed exudate at a point."""
    review = _open_review(context, db, grader)
    decision = review.add(photo_id, x, y)
    _print_decisions([decision], to_json)


@app.command("mask")
def apply_mask(
    context: Context,
    photo_id: PhotoId,
    mask_path: Annotated[
        Path, Argument(metavar="FILE", readable=False, help="Mask image of the photograph's size.")
    ],
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Replace a photograph's outlines with a grader's mask."""
    review = _open_review(context, db, grader)
    decision = review.mask(photo_id, mask_path)
    _print_decisions([decision], to_json)


@app.command("fovea")
def move_fovea(
    context: Context,
    photo_id: PhotoId,
    x: Pixels,
    y: Pixels,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Move the eye's fovea to a point."""
    review = _open_review(context, db, grader)
    decision = review.move_fovea(photo_id, x, y)
    _print_decisions([decision], to_json)


@app.command("baseline")
def reset_baseline(
    context: Context,
    patient: PatientId,
    date: VisitDate,
    eye: Eye = None,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Set a visit as the baseline."""
    review = _open_review(context, db, grader)
    decisions = review.reset_baseline(patient, date, eye)
    _print_decisions(decisions, to_json)


@app.command("sign-off")
def sign_off_visit(
    context: Context,
    patient: PatientId,
    date: VisitDate,
    eye: Eye = None,
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Record a visit's measurements under the grader's name."""
    review = _open_review(context, db, grader)
    decisions = review.sign_off(patient, date, eye)
    _print_decisions(decisions, to_json)


@app.command("undo")
def undo_correction(
    context: Context,
    correction_id: Annotated[
        int,
        Argument(metavar="CORRECTION", help="Correction id, as listed by `tracker review list`."),
    ],
    grader: Grader = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Undo a correction."""
    review = _open_review(context, db, grader)
    decision = review.undo(correction_id)
    _print_decisions([decision], to_json)


def _open_review(context: Context, db: str | None, grader: str | None) -> "Review":
    return open_store(context, db).review(by=grader)


def _print_decisions(decisions: list[Decision], to_json: bool) -> None:
    print_records(decisions, "correction kind eye date photo by undone undone_by", to_json)
