"""Arguments and options that several commands share, and the functions that resolve them.

An `Option` without an explicit name takes its name from the command's parameter, so renaming such
a parameter renames the option.
"""

import datetime as dt
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from tracker.parsers.dates import parse_date

if TYPE_CHECKING:
    from tracker.store import Store

MAX_ROW_LIMIT = 10**9

PatientId = Annotated[str, Argument(metavar="PATIENT", help="Patient id.")]
OptionalPatientId = Annotated[
    str | None, Argument(metavar="PATIENT", help="Patient id. Default: all patients.")
]
PhotoId = Annotated[
    int, Argument(metavar="PHOTO_ID", help="Photograph id, as listed by `tracker photos`.")
]
Db = Annotated[
    str | None,
    Option(
        "--db",
        help=(
            "SQLite file or postgresql:// URL. Default: TRACKER_DB, "
            "else a file in the user's data directory."
        ),
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Eye = Annotated[str | None, Option("--eye", help="left or right; also L, R, OS, OD.")]
Date = Annotated[str | None, Option("--date", help="Date, such as 2026-03-04.")]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None,
    Option("--date-order", help="Field order of an ambiguous date, such as 03/04/2026."),
]
Method = Annotated[
    Literal["hybrid", "rtcnet", "fcm"], Option("--method", help="Segmentation method.")
]
NewEyeMethod = Annotated[
    Literal["hybrid", "rtcnet", "fcm"] | None,
    Option(
        "--method",
        help="Segmentation method for a new eye. Default: hybrid. A stored eye keeps its method.",
    ),
]
Weights = Annotated[
    Path | None,
    Option("--weights", envvar="TRACKER_WEIGHTS", help="Custom weights from `tracker train`."),
]
OutputPath = Annotated[Path, Option("--output", "-o", help="Output file.")]
SavePath = Annotated[Path | None, Option("--output", "-o", help="Output file for --save.")]


def parse_date_option(text: str | None, date_order: str | None) -> dt.date | None:
    """Parse the value of a date option, or return None if the option was omitted."""
    if text is None:
        return None
    return parse_date(text, date_order)


def validate_save_options(save_id: int | None, output_path: Path | None) -> None:
    """Raise a usage error if only one of `--save` and `-o` is given."""
    if (save_id is None) != (output_path is None):
        raise typer.BadParameter("--save and -o must be given together")


def resolve_database(context: typer.Context, db: str | None) -> str | None:
    """Return the command's `--db` value or, if it has none, that of the nearest parent command."""
    parent = context.parent
    while parent and not db:
        db = parent.params.get("db")
        parent = parent.parent
    return db


def open_store(
    context: typer.Context, db: str | None, weights: Path | None = None, *, create: bool = False
) -> "Store":
    """Open a store that is closed when the command ends.

    Parameters
    ----------
    context
        The command's context, which owns the store.
    db
        The command's `--db` value.
    weights
        The command's `--weights` value.
    create
        Whether to create the database if it is missing.
    """
    from tracker.store import Store

    store = Store(resolve_database(context, db), weights=weights, create=create)
    return context.with_resource(store)
