"""User messages about holds, revisions, ingests and unsent reports.

Hold reasons, revision text and the warning about questionable detections enter a report's digest.
Rewording them sends every unchanged report to the archive again.
"""

from collections.abc import Sequence
from typing import Any

from tracker.errors import Reason, Remedy
from tracker.formatting import format_label, pluralize
from tracker.records import (
    ASSUMED_DATE_SOURCE,
    Hold,
    Ingested,
    PhotoStatus,
    Revision,
    SentReport,
    Side,
)

# The message template and the remedy for each cause that excludes a photograph from measurement.
_HOLD_MESSAGES: dict[str, tuple[str, Remedy]] = {
    PhotoStatus.REMOVED: ("It was withdrawn.", Remedy.RESTORE),
    Hold.UNMEASURABLE: ("It is not gradable: {ungradable_reason}.", Remedy.REPLACE),
    Hold.UNGRADABLE: ("It is not gradable: {ungradable_reason}.", Remedy.RETAKE_OR_ACCEPT),
    Hold.UNDATED: ("It has no date, and the order of files is no chronology.", Remedy.SET_DATE),
    Hold.NO_SIDE: ("Its side cannot be told.", Remedy.SET_SIDE),
    Hold.WRONG_SIDE: (
        "It is filed as the {side} eye, but its anatomy shows the {other_side} eye "
        "or a mirrored export.",
        Remedy.SET_SIDE_OR_ACCEPT,
    ),
    Hold.OTHER_DICOM_ID: (
        "Its DICOM PatientID, issuer or birth date differs from this patient's other files'.",
        Remedy.MOVE_OR_ACCEPT,
    ),
    Hold.OTHER_EYE: (
        "It seems to show another eye: its vessels are not those of this patient's {side} eye.",
        Remedy.MOVE_OR_ACCEPT,
    ),
    Hold.WITH_STRANGER: (
        "It came with another person's photograph, and matches nothing of this patient's.",
        Remedy.MOVE_OR_ACCEPT,
    ),
    Hold.UNMATCHED: (
        "It is too hazy or has too little overlap to match this patient's {side} eye, "
        "and is tried again as others arrive.",
        Remedy.RETAKE_OR_ACCEPT,
    ),
    Hold.MIRRORED: (
        "It is a mirrored or upturned export of this patient's {other_side} eye.",
        Remedy.REPLACE,
    ),
    Hold.COPY: (
        "It is a copy of a picture that is already filed under another date.",
        Remedy.REMOVE_OR_ACCEPT,
    ),
}
# The description of each audit-log action that can revise a signed visit.
_ACTION_MESSAGES = {
    "ingest": "filed photograph {photo}",
    "amend": "amended photograph {photo}",
    "remove": "withdrew photograph {photo}",
    "reanalyze": "had the eye analysed again",
    "undo": "undid correction {correction}",
    "review: reject": "rejected exudate (correction {correction})",
    "review: confirm": "confirmed a lesion (correction {correction})",
    "review: add": "added an exudate (correction {correction})",
    "review: mask": "gave their own outlines (correction {correction})",
    "merge": "merged two patients",
    "review: fovea": "moved the fovea (correction {correction})",
    "review: baseline": "reset the baseline (correction {correction})",
    "review: sign_off": "signed a visit off (correction {correction})",
}
# The labels of the signed metrics that a revision lists, in display order.
_METRIC_LABELS = {
    "date": "date",
    "lesion_count": "lesions",
    "questionable_count": "questionable finds",
    "area_mm2": "area mm²",
    "involvement": "involvement",
    "fovea_distance_mm": "mm to the fovea",
    "dme_grade": "oedema grade",
    "verdict": "verdict",
    "flag": "flag",
    "gained_mm2": "gained mm²",
    "lost_mm2": "lost mm²",
    "baseline": "baseline",
    "verdict_since_baseline": "verdict since the baseline",
    "flag_since_baseline": "flag since the baseline",
    "method": "method",
    "version": "version",
}


def format_questionable_warning(
    lesion_count: int | None, questionable_count: int | None
) -> str | None:
    """Return a warning if a visit has only questionable detections, else None.

    Without the warning, "0 lesions" would be a false all-clear.
    """
    if lesion_count or not questionable_count:
        return None
    detections = pluralize(questionable_count, "questionable find")
    return f"no definite exudate, but {detections} to look at"


def format_hold_reason(
    photo_id: int, hold: str, side: Side | None, ungradable_reason: str | None
) -> Reason | None:
    """Return the reason that a photograph is excluded from measurement, or None if it is not.

    Parameters
    ----------
    photo_id : int
        The id of the photograph, for the remedy.
    hold : str
        The photograph's `Hold` or, if it has none, its `PhotoStatus`.
    side : str or None
        The side under which the photograph is stored.
    ungradable_reason : str or None
        The reason that its analysis gives, if it is ungradable.
    """
    if hold not in _HOLD_MESSAGES:
        return None
    template, remedy = _HOLD_MESSAGES[hold]
    other_side = "left" if side == "right" else "right"
    message = template.format(side=side, other_side=other_side, ungradable_reason=ungradable_reason)
    return Reason(message, remedy, photo=photo_id, other=other_side)


def format_revision(revision: Revision) -> str:
    """Describe which metrics of a signed visit changed, and the user and action that did it."""
    template = _ACTION_MESSAGES[revision.action]
    action = template.format(photo=revision.photo, correction=revision.correction)
    changes = []
    for key, label in _METRIC_LABELS.items():
        if key in revision.changes:
            transition = " → ".join(_format_metric(value) for value in revision.changes[key])
            changes.append(f"{label} {transition}")
    description = "; ".join(changes) or "details of its change or its fields"
    return f"Revised on {revision.at.date()}, when {revision.by} {action}: {description}."


def format_ingest_messages(photos: Sequence[Ingested]) -> list[str]:
    """Return the notices and warnings to display after an ingest or an amendment."""
    messages = []
    if photos[0].new_patient:
        messages.append(f"New patient: {photos[0].patient}.")
    for photo in photos:
        messages.extend(photo.warnings)
        if warning := format_questionable_warning(photo.lesion_count, photo.questionable_count):
            messages.append(f"The visit of {photo.file} shows {warning}.")
        if status_message := _format_status_message(photo):
            messages.append(status_message)
    return messages


def format_unsent_reports(reports: Sequence[SentReport]) -> str:
    """Format the number of queued reports, with the error of the last one."""
    return f"{pluralize(len(reports), 'report')} not yet in the archive. {reports[-1].problem}"


def _format_metric(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, str):
        return format_label(value)
    return str(value)


def _format_status_message(photo: Ingested) -> Reason | None:
    """Return a message if `photo` is a duplicate, is excluded or has an assumed date."""
    if photo.status == PhotoStatus.DUPLICATE:
        message = f"{photo.file} is already stored as photograph {photo.photo}; nothing changed."
        return Reason.join_messages(message, photo.reason)
    if photo.reason:
        return Reason.join_messages(f"{photo.file} is {photo.status}.", photo.reason)
    if photo.date_source == ASSUMED_DATE_SOURCE:
        message = f"{photo.file} has no date, so {photo.date} is assumed."
        return Reason(message, Remedy.SET_DATE, photo=photo.photo)
    return None
