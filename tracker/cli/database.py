"""`tracker db`: database maintenance commands."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

from tracker.cli.help import CommandGroup
from tracker.cli.options import MAX_ROW_LIMIT, Db, Json, open_store, resolve_database
from tracker.cli.output import ERROR_EXIT_STATUS, print_records, print_result, print_warning

app = typer.Typer(cls=CommandGroup)


@app.callback(invoke_without_command=True)
def show_status(context: Context, db: Db = None, to_json: Json = False) -> None:
    """Show the database's location and status, or back up, restore or check it."""
    if context.invoked_subcommand is not None:
        return
    store = open_store(context, db)
    status = store.upkeep.status()
    print_records([status], "location version patients photographs lesions", to_json)


@app.command("upgrade")
def upgrade_schema(context: Context, db: Db = None) -> None:
    """Upgrade the schema to the latest version. An older SQLite file is backed up first."""
    store = open_store(context, db, create=True)  # Opening the store runs the migrations.
    status = store.upkeep.status()
    verb = "was upgraded to" if status["upgraded_from"] else "is at"
    print_result(f"{status['location']} {verb} version {status['version']}, the newest.")


@app.command("backup")
def create_backup(
    context: Context,
    file: Annotated[
        Path | None, Argument(help="Backup file. Default: a dated file next to the database.")
    ] = None,
    output_path: Annotated[Path | None, Option("--output", "-o", help="Same as FILE.")] = None,
    db: Db = None,
) -> None:
    """Back up the database. This is safe while the database is in use."""
    store = open_store(context, db)
    backup_path = store.upkeep.backup(output_path or file)
    print_result(str(backup_path))


@app.command("restore")
def restore_backup(
    context: Context,
    file: Annotated[Path, Argument(readable=False, help="Backup from `tracker db backup`.")],
    skip_confirmation: Annotated[
        bool, Option("--yes", help="Do not prompt for confirmation, even in a terminal.")
    ] = False,
    db: Db = None,
) -> None:
    """Replace the database with a backup, and keep a copy of the replaced database."""
    from tracker.store import Store

    if sys.stdin.isatty() and not skip_confirmation:
        typer.confirm(f"Replace the database with {file}?", abort=True, err=True)
    result = Store.restore(file, resolve_database(context, db))
    print_result(f"Restored {file}.")
    if result.replaced:
        print_result(f"The replaced database was saved as {result.replaced}")
    for patient in result.erased:
        print_warning(
            f"{patient!r} was erased after this backup was made, and has been restored. "
            "Erase the patient again."
        )


@app.command("check")
def check_database(context: Context, db: Db = None) -> None:
    """Verify every stored file against its hash."""
    store = open_store(context, db)
    errors = store.upkeep.check()
    photo_count = store.upkeep.status()["photographs"]
    if errors:
        for error in errors:
            print_result(error)
        raise typer.Exit(ERROR_EXIT_STATUS)
    print_result(f"Every stored file matches its hash: {photo_count} checked.")


@app.command("log")
def show_audit_log(
    context: Context,
    limit: Annotated[int, Option(min=1, max=MAX_ROW_LIMIT, help="Maximum entry count.")] = 100,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Show the audit log."""
    store = open_store(context, db)
    entries = store.upkeep.log(limit)
    print_records(entries, "at by action patient_id photograph_id correction_id", to_json)
