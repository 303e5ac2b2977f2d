"""Entry point of the `tracker` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import tracker
from tracker import runtime
from tracker.cli import (
    analyze,
    batch_import,
    database,
    export,
    pacs,
    patient,
    photos,
    query,
    research,
    review,
    serve,
    users,
)
from tracker.cli.help import RootCommandGroup
from tracker.cli.options import Db
from tracker.cli.output import ERROR_EXIT_STATUS, print_warning

app = typer.Typer(
    cls=RootCommandGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Importing Rich would slow down start-up.
    pretty_exceptions_enable=False,  # Rich tracebacks can print patient data.
)
for module in (photos, batch_import, patient, query, export, analyze, serve, research):
    app.add_typer(module.app)
app.add_typer(review.app, name="review")
app.add_typer(database.app, name="db")
app.add_typer(pacs.app, name="pacs")
app.add_typer(users.app, name="user")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(tracker.__version__)
        raise typer.Exit


@app.callback()
def define_global_options(
    db: Db = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Track diabetic exudates in retinal photographs across visits. Try `tracker demo`."""


def main() -> None:
    """Run the command line. An expected error prints one line and exits with status 1."""
    runtime.configure_startup()
    # Frozen objects are skipped by the garbage collections of interpreter shutdown.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tracker")
    except tracker.TrackerError as error:
        print_warning(error.reason)
        sys.exit(ERROR_EXIT_STATUS)
    except OSError as error:
        path = error.filename or "The output"
        print_warning(
            f"{path} cannot be accessed: {error.strerror}. "
            "Check the path, its permissions and the free space."
        )
        sys.exit(ERROR_EXIT_STATUS)
