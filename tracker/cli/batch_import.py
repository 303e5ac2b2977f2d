"""Commands that import an archive, watch a directory, and list refused files."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

from tracker import formatting, runtime
from tracker.cli.options import (
    DateOrder,
    Db,
    Json,
    NewEyeMethod,
    OptionalPatientId,
    SavePath,
    Weights,
    open_store,
    validate_save_options,
)
from tracker.cli.output import (
    ERROR_EXIT_STATUS,
    HELD_EXIT_STATUS,
    print_records,
    print_result,
    print_warning,
    suppress_shutdown_signals,
)
from tracker.cli.progress_bar import track_progress
from tracker.cli.remedies import append_remedy
from tracker.errors import DatabaseError, InputError, MissingDatabaseError, Reason
from tracker.records import Imported, PhotoStatus, as_json

if TYPE_CHECKING:
    from tracker.services.batch.importer import ImportPlan
    from tracker.services.batch.ingest_pool import IngestWorkerPool
    from tracker.store import Store

app = typer.Typer()

_MIN_POLL_INTERVAL_SECONDS = 1.0
_MAX_POLL_INTERVAL_SECONDS = 10.0
_RETRY_DELAY_SECONDS = 10.0
# Sleep this many times a poll's CPU time, so that a large directory does not occupy a core.
_SLEEP_TO_CPU_TIME_RATIO = 4


@app.command("import")
def import_archive(
    context: Context,
    source_path: Annotated[
        Path,
        Argument(
            metavar="MANIFEST_OR_DIRECTORY",
            readable=False,
            help="CSV or .xlsx manifest, or a directory with one subdirectory per patient.",
        ),
    ],
    column_options: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="ROLE=NAME",
            help="Name of the manifest column that holds the patient, file, date or eye.",
        ),
    ] = None,
    date_order: DateOrder = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate the files and ids, and store nothing.")
    ] = False,
    watch: Annotated[
        bool, Option("--watch", help="Keep running, and import each new file.")
    ] = False,
    worker_count: Annotated[
        int | None, Option("--workers", min=1, help="Worker processes. Default: one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
    ] = None,
    method: NewEyeMethod = None,
    weights: Weights = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Ingest an archive, or watch a directory.

    Run the same command again to resume an interrupted import.
    """
    if watch:
        if dry_run or scheduler or column_options:
            raise typer.BadParameter(
                "--watch cannot be combined with --dry-run, --scheduler or --column"
            )
        if not source_path.is_dir():
            raise InputError(
                f"{source_path} is not a directory. --watch requires the camera's export directory."
            )
        store = open_store(context, db, weights, create=True)
        with (
            suppress_shutdown_signals(),
            closing(store.start_ingest_pool(worker_count, method)) as pool,
        ):
            _watch_directory(pool, source_path, to_json)
        return

    columns = _parse_column_options(column_options or ())
    store = _open_import_store(context, db, weights, dry_run)
    plan = store.plan_import(source_path, columns=columns, date_order=date_order, method=method)
    results = _run_plan(plan, worker_count, scheduler, dry_run)
    print_records(results, "file patient status reason", to_json)
    _print_plan_warnings(plan)
    print_warning(_format_import_summary(results, dry_run))
    statuses = {result.status for result in results}
    if PhotoStatus.REFUSED in statuses:
        raise typer.Exit(ERROR_EXIT_STATUS)
    if PhotoStatus.HELD in statuses:
        raise typer.Exit(HELD_EXIT_STATUS)


@app.command("refused")
def list_refusals(
    context: Context,
    patient: OptionalPatientId = None,
    save_id: Annotated[
        int | None, Option("--save", metavar="REFUSAL", help="Write this refusal's file to -o.")
    ] = None,
    output_path: SavePath = None,
    dismiss_id: Annotated[
        int | None,
        Option("--dismiss", metavar="REFUSAL", help="Delete this refusal and its stored file."),
    ] = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """List the files that were received unattended and could not be ingested."""
    validate_save_options(save_id, output_path)
    store = open_store(context, db)
    if save_id is not None and output_path:
        store.upkeep.save_refused_file(save_id, output_path)
        print_warning(f"Wrote {output_path}.")
    if dismiss_id is not None:
        store.dismiss(dismiss_id)
    if save_id is None:
        print_records(store.refusals(patient), "refusal at patient reason", to_json)


def _parse_column_options(column_options: Sequence[str]) -> dict[str, str]:
    """Parse ROLE=NAME values into a mapping from role to manifest column name."""
    columns = {}
    for option in column_options:
        role, separator, name = option.partition("=")
        if not separator:
            raise typer.BadParameter(
                f"expected ROLE=NAME, such as patient=MRN, but got {option!r}",
                param_hint="--column",
            )
        columns[role.strip().lower()] = name
    return columns


def _open_import_store(
    context: Context, db: str | None, weights: Path | None, dry_run: bool
) -> "Store":
    try:
        return open_store(context, db, weights, create=not dry_run)
    except MissingDatabaseError:
        # A dry run must not create the database, so it uses a temporary one.
        directory = context.with_resource(TemporaryDirectory(ignore_cleanup_errors=True))
        return open_store(context, str(Path(directory, "db")), weights, create=True)


def _run_plan(
    plan: "ImportPlan", worker_count: int | None, scheduler: str | None, dry_run: bool
) -> list[Imported]:
    """Run or validate `plan` with a progress bar, and return the final result of each entry."""
    runtime.restore_gc()
    if dry_run:
        title = "Validating"
        results = plan.dry_run(workers=worker_count)
    else:
        title = "Importing"
        results = plan.run(workers=worker_count, scheduler=scheduler)
    try:
        return plan.final(track_progress(title, results, len(plan.entries)))
    except KeyboardInterrupt as interrupt:
        print_warning(str(interrupt) or "The import was interrupted. Run it again to resume.")
        raise


def _print_plan_warnings(plan: "ImportPlan") -> None:
    for remark in plan.remarks:
        print_warning(remark)
    for similar_ids in plan.find_similar_ids():
        quoted_ids = ", ".join(map(repr, similar_ids))
        print_warning(f"These ids are similar, but are stored as different patients: {quoted_ids}.")


def _format_import_summary(results: Sequence[Imported], dry_run: bool) -> str:
    """Return a sentence with the number of files in each status."""
    counts_by_status = Counter(result.status for result in results)
    counts = ", ".join(f"{count} {status}" for status, count in sorted(counts_by_status.items()))
    summary = f"{formatting.pluralize(len(results), 'file')}: {counts or 'none'}"
    updated_count = sum(1 for result in results if result.updated)
    if updated_count:
        verb = "differ" if dry_run else "were updated"
        summary += f"; the manifest's columns {verb} for {updated_count}"
    if dry_run:
        return f"{summary}. Nothing was stored."
    return f"{summary}."


def _watch_directory(pool: "IngestWorkerPool", directory: Path, to_json: bool) -> None:
    """Poll `directory` and ingest its new files, until the process is interrupted."""
    from tracker.services.batch.directory_watcher import DirectoryWatcher

    watcher = DirectoryWatcher(pool, directory)
    print_warning(f"Watching {directory}. Press Ctrl-C to stop.")
    while True:
        start_cpu_seconds = time.process_time()
        try:
            for result in watcher.poll_directory():
                _print_watch_result(result, to_json)
        except DatabaseError as error:
            print_warning(f"{error} The files will be retried.")
            time.sleep(_RETRY_DELAY_SECONDS)
        cpu_seconds = time.process_time() - start_cpu_seconds
        interval_seconds = max(_MIN_POLL_INTERVAL_SECONDS, _SLEEP_TO_CPU_TIME_RATIO * cpu_seconds)
        time.sleep(min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS))


def _print_watch_result(result: Imported, to_json: bool) -> None:
    """Print one file's result on a single line."""
    if not to_json:
        print_result(Reason.join_messages(f"{result.file}: {result.status}.", result.reason))
        return
    row = as_json(result)
    if result.reason:
        row["reason"] = append_remedy(result.reason)
    print(json.dumps(row), flush=True)
