"""Commands that query progress, visits, lesions and the worklist."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Context, Option

from tracker import formatting
from tracker.cli.options import (
    MAX_ROW_LIMIT,
    DateOrder,
    Db,
    Eye,
    Json,
    PatientId,
    open_store,
    parse_date_option,
)
from tracker.cli.output import print_records, print_result, print_warning
from tracker.cli.summaries import print_eye_progress, print_worklist
from tracker.errors import Reason, Remedy
from tracker.messages import format_revision, format_unsent_reports
from tracker.records import ATTENTIONS, FIELDS, LESION_STATUSES, VERDICTS, Lesion, Visit

app = typer.Typer()

StartDate = Annotated[str | None, Option("--from", metavar="DATE", help="On or after this date.")]
EndDate = Annotated[str | None, Option("--to", metavar="DATE", help="On or before this date.")]

_DEFAULT_LESION_LIMIT = 20


@app.command("progress")
def show_progress(
    context: Context,
    patient: PatientId,
    start_text: StartDate = None,
    end_text: EndDate = None,
    date_order: DateOrder = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Show the change in each eye, by default between its last two visits."""
    start_date = parse_date_option(start_text, date_order)
    end_date = parse_date_option(end_text, date_order)
    store = open_store(context, db)
    progress_rows = store.progress(patient, start=start_date, end=end_date)
    if to_json or not progress_rows:
        print_records(progress_rows, "", to_json)
        return
    for progress in progress_rows:
        print_eye_progress(progress)


@app.command("history")
def show_history(
    context: Context, patient: PatientId, db: Db = None, to_json: Json = False
) -> None:
    """Show the exudate area and lesion count at each visit."""
    store = open_store(context, db)
    visits = store.history(patient)
    columns = (
        "date eye lesion_count questionable_count area_mm2 fovea_distance_mm involvement dme_grade "
        "coverage quality verdict"
    )
    print_records(visits, columns, to_json)
    for visit in visits:
        _print_visit_warnings(visit)


@app.command("lesions")
def list_lesions(
    context: Context,
    patient: PatientId,
    eye: Eye = None,
    statuses: Annotated[
        list[str] | None, Option("--status", help=", ".join(LESION_STATUSES))
    ] = None,
    fields: Annotated[list[str] | None, Option("--field", help=", ".join(FIELDS))] = None,
    within_mm: Annotated[
        float | None, Option("--within", metavar="MM", help="Maximum distance from the fovea.")
    ] = None,
    min_area_mm2: Annotated[
        float | None, Option("--min-area", metavar="MM2", help="Minimum area.")
    ] = None,
    max_area_mm2: Annotated[
        float | None, Option("--max-area", metavar="MM2", help="Maximum area.")
    ] = None,
    start_text: StartDate = None,
    end_text: EndDate = None,
    date_order: DateOrder = None,
    sort: Literal["importance", "area", "distance", "first_seen", "last_seen", "id"] = "importance",
    limit: Annotated[
        int | None,
        Option(
            min=1,
            help=f"Maximum row count. Default: {_DEFAULT_LESION_LIMIT} in a table, all in JSON.",
        ),
    ] = None,
    show_all: Annotated[bool, Option("--all", help="Show all lesions.")] = False,
    lesion_id: Annotated[int | None, Option("--id", help="Show this lesion at each visit.")] = None,
    strip_path: Annotated[
        Path | None,
        Option("--strip", metavar="FILE.png", help="With --id, write the lesion's close-ups."),
    ] = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """List a patient's lesions, by default in order of importance."""
    if strip_path and lesion_id is None:
        raise typer.BadParameter("requires a lesion's --id", param_hint="--strip")
    start_date = parse_date_option(start_text, date_order)
    end_date = parse_date_option(end_text, date_order)
    store = open_store(context, db)
    if lesion_id is not None:
        if strip_path:
            store.strip(patient, lesion_id, strip_path)
        observations = store.observations(patient, lesion_id)
        columns = "lesion eye date status area_mm2 field fovea_distance_mm photo x y"
        print_records(observations, columns, to_json)
        return
    lesions = store.lesions(
        patient,
        eye=eye,
        status=statuses or (),
        field=fields or (),
        within_mm=within_mm,
        min_area_mm2=min_area_mm2,
        max_area_mm2=max_area_mm2,
        since=start_date,
        until=end_date,
        sort=sort,
    )
    if limit is None and not show_all and not to_json:
        limit = _DEFAULT_LESION_LIMIT
    _print_lesions(lesions, limit, to_json)


@app.command("patients")
def list_patients(
    context: Context,
    search: Annotated[str, Option(help="Part of an id or a name, or a birth date.")] = "",
    to_review: Annotated[
        bool, Option("--to-review", help="Only patients unsigned, held, or revised since sign-off.")
    ] = False,
    attention_levels: Annotated[
        list[str] | None, Option("--attention", help=", ".join(ATTENTIONS))
    ] = None,
    verdicts: Annotated[list[str] | None, Option("--verdict", help=", ".join(VERDICTS))] = None,
    near_fovea: Annotated[
        bool, Option("--near-fovea", help="Only patients with new or grown exudate near the fovea.")
    ] = False,
    held: Annotated[bool, Option("--held", help="Only patients with held photographs.")] = False,
    unseen_days: Annotated[
        int | None, Option(min=0, help="Minimum number of days since the last visit.")
    ] = None,
    sort: Literal["urgency", "verdict", "flag", "last_visit", "held", "patient"] = "urgency",
    limit: Annotated[
        int | None, Option(min=1, max=MAX_ROW_LIMIT, help="Maximum row count.")
    ] = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Show the worklist: patients to review first, in order of urgency."""
    store = open_store(context, db)
    patients = store.patients(
        search=search,
        to_review=to_review,
        attention=attention_levels or (),
        verdict=verdicts or (),
        near_fovea=near_fovea,
        held=held,
        unseen_days=unseen_days,
        sort=sort,
        limit=limit,
    )
    print_worklist(patients, to_json)

    refusal_count = store.count_refusals()
    if refusal_count:
        message = f"{formatting.pluralize(refusal_count, 'received file')} could not be ingested."
        print_warning(Reason(message, Remedy.LIST_REFUSALS))
    failed_reports = [report for report in store.sent_reports(waiting=True) if report.problem]
    if failed_reports:
        print_warning(format_unsent_reports(failed_reports))


def _print_visit_warnings(visit: Visit) -> None:
    prefix = f"{visit.date}, {visit.eye}:"
    if visit.is_partly_unobserved and visit.area_carried_mm2:
        print_warning(
            f"{prefix} {visit.area_carried_mm2:.3f} mm² was not assessable, "
            "and is included as last observed."
        )
    if visit.revised:
        revisions = " ".join(map(format_revision, visit.revisions))
        print_warning(f"{prefix} revised since it was signed off. {revisions}".strip())


def _print_lesions(lesions: list[Lesion], limit: int | None, to_json: bool) -> None:
    """Print the first `limit` lesions, or all if it is None, and the number omitted."""
    rows = lesions[:limit]
    columns = "lesion eye status area_mm2 field fovea_distance_mm first_seen last_seen"
    print_records(rows, columns, to_json)
    omitted_count = len(lesions) - len(rows)
    if not omitted_count:
        return
    message = f"{omitted_count} more: add --all."
    if to_json:
        print_warning(message)  # stdout must remain valid JSON.
    else:
        print_result(message)
