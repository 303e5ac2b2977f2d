"""Terminal summaries that several commands print: the worklist, intervals and progress."""

from collections.abc import Sequence

import typer

from tracker import formatting
from tracker.cli.output import print_json, print_records, print_result
from tracker.cli.remedies import append_remedy
from tracker.records import Interval, Patient, Progress


def print_worklist(patients: Sequence[Patient], to_json: bool, *, brief: bool = False) -> None:
    """Print worklist rows, with a name column if any patient has a name.

    Parameters
    ----------
    patients
        The rows to print.
    to_json
        Whether to print JSON.
    brief
        Whether the table ends at the verdict column.
    """
    if to_json:
        print_json(patients)
        return
    columns = "patient"
    if any(patient.name for patient in patients):
        columns += " name"
    columns += " attention to_review involvement verdict"
    if not brief:
        columns += " verdict_since_baseline flag held visits last_visit"
    rows = [vars(patient) | formatting.format_worklist_verdicts(patient) for patient in patients]
    print_records(rows, columns, to_json=False)


def print_interval(interval: Interval) -> None:
    """Print an interval's reason, flag and ledger."""
    print_result(f"  {interval.reason}")
    if interval.flag:
        print_result(f"  FLAG: {formatting.FLAG_LABELS[interval.flag]}.")
    ledger = formatting.format_ledger(interval)
    if not ledger:
        return
    area_ledger, count_ledger = ledger
    if interval.rate_mm2_per_year:
        rate = f"{interval.rate_mm2_per_year:+.3f}".replace("-", "−")
        area_ledger += f", net change {rate} mm² a year"
    other_counts = (
        f"{interval.grown or 0} grown, {interval.shrunk or 0} shrunk, "
        f"{interval.not_assessable or 0} not assessable"
    )
    print_result(f"  Area     {area_ledger}")
    print_result(f"  Lesions  {count_ledger}; {other_counts}")
    print_result(f"  Macula   {formatting.format_percent(interval.macula_compared)} compared")


def print_eye_progress(progress: Progress) -> None:
    """Print an eye's involvement, change and cautions."""
    eye_name = formatting.format_eye_name(progress.eye)
    involvement = formatting.format_involvement(progress.involvement, progress.questionable_count)
    typer.secho(f"{eye_name}: {involvement}", bold=True)

    date_range = f"{progress.from_} to {progress.to}" if progress.from_ else str(progress.to)
    verdict = formatting.format_verdict(progress.verdict, first_visit=progress.first_visit)
    print_result(f"  {date_range}: {verdict}")
    if not progress.first_visit:
        print_interval(progress)
    if progress.baseline not in (None, progress.from_, progress.to):
        _print_change_since_baseline(progress)
    for caution in progress.cautions:
        print_result(f"  Note: {append_remedy(caution)}")


def _print_change_since_baseline(progress: Progress) -> None:
    verdict = formatting.format_label(progress.verdict_since_baseline)
    print_result(
        f"  Since the baseline, {progress.baseline}: {verdict}. {progress.reason_since_baseline}"
    )
    flag = progress.flag_since_baseline
    if flag is not None and flag != progress.flag:
        print_result(f"  FLAG since the baseline: {formatting.FLAG_LABELS[flag]}.")
