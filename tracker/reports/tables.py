"""The tables of a report's appendix, which the review page also displays."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracker import formatting
from tracker.messages import format_questionable_warning, format_revision
from tracker.records import EXCLUDED_STATUSES, Decision, Lesion, Visit
from tracker.services.patient_record import PatientRecord

Row = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """A header and rows of display text."""

    header: Row
    rows: list[Row]


def build_held_table(record: PatientRecord) -> Table:
    """Tabulate the held photographs, with the reason for each hold."""
    header = ("Photograph", "Date", "Eye", "File", "Why it is held")
    rows: list[Row] = [
        (
            str(photo.photo),
            str(photo.date),
            formatting.format_optional(photo.eye),
            photo.file,
            photo.reason or "",
        )
        for photo in record.timeline.held_photos
    ]
    return Table(header, rows)


def build_notes_table(record: PatientRecord) -> Table:
    """Tabulate the treatments, remarks and comments."""
    header = ("Date", "Eye", "Kind", "Text")
    rows: list[Row] = [
        (str(note.date), note.eye or "both", formatting.format_note_kind(note), note.text)
        for note in record.timeline.notes
    ]
    return Table(header, rows)


def build_visits_table(history: list[Visit]) -> Table:
    """Tabulate an eye's measurements and sign-offs at each visit."""
    header = (
        "Date",
        "Verdict",
        "Area mm²",
        "Outlines allow",
        "Lesions",
        "Exudate",
        "Macula seen",
        "Quality",
        "Review",
    )
    return Table(header, [_build_visit_row(visit) for visit in history])


def build_lesions_table(lesions: Sequence[Lesion]) -> Table:
    """Tabulate the current state of each lesion, except questionable and rejected ones."""
    header = (
        "Lesion",
        "Status",
        "Since baseline",
        "Area mm²",
        "Largest mm²",
        "Field",
        "To fovea mm",
        "First seen",
        "Last seen",
    )
    included = [lesion for lesion in lesions if lesion.status not in EXCLUDED_STATUSES]
    return Table(header, [_build_lesion_row(lesion) for lesion in included])


def _build_visit_row(visit: Visit) -> Row:
    date = f"{visit.date} (assumed)" if visit.date_assumed else str(visit.date)
    low_area = formatting.format_area(visit.area_low_mm2)
    high_area = formatting.format_area(visit.area_high_mm2)
    if format_questionable_warning(visit.lesion_count, visit.questionable_count):
        lesion_count = f"0 ({visit.questionable_count} questionable)"
    else:
        lesion_count = formatting.format_optional(visit.lesion_count)
    return (
        date,
        formatting.format_verdict(visit.verdict),
        formatting.format_area(visit.area_mm2),
        f"{low_area} to {high_area}",
        lesion_count,
        formatting.format_label(visit.involvement),
        formatting.format_percent(visit.coverage),
        formatting.format_number(visit.quality, 2),
        _format_review_history(visit),
    )


def _build_lesion_row(lesion: Lesion) -> Row:
    status = formatting.format_label(lesion.status)
    if lesion.merged_into:
        status = f"merged into {lesion.merged_into}"
    elif lesion.needs_review:
        status += " (review)"
    return (
        str(lesion.lesion),
        status,
        formatting.format_label(lesion.status_since_baseline),
        formatting.format_area(lesion.area_mm2),
        formatting.format_area(lesion.peak_area_mm2),
        formatting.format_label(lesion.field),
        formatting.format_distance(lesion.fovea_distance_mm),
        str(lesion.first_seen),
        str(lesion.last_seen),
    )


def _format_review_history(visit: Visit) -> str:
    """Describe a visit's uncorrected result, if different, and its sign-offs and revisions."""
    sentences = []
    if visit.machine_area_mm2 != visit.area_mm2 or visit.machine_verdict != visit.verdict:
        uncorrected = _format_result(
            visit.machine_lesion_count, visit.machine_area_mm2, visit.machine_verdict
        )
        sentences.append(f"Uncorrected: {uncorrected}.")
    was_ever_revised = visit.revised or bool(visit.revisions)
    for sign_off in visit.sign_offs:
        sentences.append(_format_sign_off(sign_off, include_metrics=was_ever_revised))
    for revision in visit.revisions:
        sentences.append(format_revision(revision))
    if visit.revised and not visit.revisions:
        sentences.append("It has since been revised.")
    return " ".join(sentences)


def _format_sign_off(sign_off: Decision, *, include_metrics: bool) -> str:
    sentence = f"Signed by {sign_off.by} on {sign_off.at.date()}"
    if include_metrics:
        metrics = sign_off.detail
        result = _format_result(metrics["lesion_count"], metrics["area_mm2"], metrics["verdict"])
        sentence += f" as {result} (version {metrics['version']})"
    if sign_off.undone_at:
        sentence += f"; undone by {sign_off.undone_by} on {sign_off.undone_at.date()}"
    return f"{sentence}."


def _format_result(lesion_count: int | None, area_mm2: float | None, verdict: str | None) -> str:
    parts = [
        formatting.pluralize(lesion_count or 0, "lesion"),
        f"{formatting.format_area(area_mm2)} mm²",
    ]
    if verdict:
        parts.append(formatting.format_label(verdict))
    return ", ".join(parts)
