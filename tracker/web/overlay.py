"""Build the JSON from which the viewer draws lesion outlines and changes, in eye coordinates."""

from collections.abc import Mapping
from typing import Any

from tracker import formatting
from tracker.records import (
    ENDED_STATUSES,
    EXCLUDED_STATUSES,
    EyeRecord,
    LesionStatus,
    Observation,
    Polygon,
)
from tracker.reports.images import Canvas, compute_radius_mm
from tracker.services.patient_record import PatientRecord

_MICROMETRES_PER_MM = 1000
# The viewer draws each of these statuses in the style of another.
_DISPLAY_STATUSES: dict[str, str] = {
    LesionStatus.RECURRED: LesionStatus.NEW,
    LesionStatus.MERGED: LesionStatus.STABLE,
    LesionStatus.DROPPED: LesionStatus.NOT_ASSESSABLE,
}


def build_overlay(
    record: PatientRecord, eye: EyeRecord, before_index: int, after_index: int
) -> dict[str, Any]:
    """Build the overlay of two visits.

    Parameters
    ----------
    record
        The patient's record.
    eye
        The record of the displayed eye.
    before_index, after_index
        Indices into `eye.visits` for the viewer's two panes. Change is always measured forwards
        in time, whichever index is greater.

    Returns
    -------
    dict
        `extent` (left, top, width and height in mm), `has_fovea`, the verdict's `sentence`, and
        the outlines of the `before` and `after` panes.
    """
    change_statuses: Mapping[int, str] = {}
    if before_index == after_index:
        sentence = "Select two different visits to compare them."
    else:
        earlier_index, later_index = sorted((before_index, after_index))
        interval_record = record.get_interval(eye, earlier_index, later_index)
        if interval_record.change_map:
            change_statuses = interval_record.change_map.statuses
        date_range = f"{interval_record.before.date} to {interval_record.after.date}"
        verdict = formatting.format_label(interval_record.interval.verdict)
        sentence = f"{date_range}: {verdict}. {interval_record.interval.reason}"

    canvas = Canvas.from_eye(record, eye, 1)  # Only its extent is used, so 1 px is enough.
    return {
        "extent": [canvas.left_mm, canvas.top_mm, canvas.width_mm, canvas.height_mm],
        "has_fovea": eye.has_fovea,
        "sentence": sentence,
        "before": _build_outlines(eye, before_index, change_statuses),
        "after": _build_outlines(eye, after_index, change_statuses),
    }


def _build_outlines(
    eye: EyeRecord, visit_index: int, change_statuses: Mapping[int, str]
) -> list[dict[str, Any]]:
    """Return the outline of each lesion that is present at a visit. All lengths are in mm."""
    lesion_ids_to_review = {lesion.lesion for lesion in eye.lesions if lesion.needs_review}
    outlines = []
    for observation in eye.visits[visit_index].observations:
        if not observation.outline or observation.status in ENDED_STATUSES:
            continue
        outline = {
            "lesion": observation.lesion,
            "status": _get_display_status(observation, change_statuses),
            "review": observation.lesion in lesion_ids_to_review,
            "centre": observation.centre_mm,
            "radius": round(compute_radius_mm(observation), 3),
            "polygons": [_convert_to_mm(polygon) for polygon in observation.outline],
        }
        outlines.append(outline)
    return outlines


def _get_display_status(observation: Observation, change_statuses: Mapping[int, str]) -> str:
    if observation.status in EXCLUDED_STATUSES:
        return observation.status
    status = change_statuses.get(observation.lesion, LesionStatus.STABLE)
    return _DISPLAY_STATUSES.get(status, status)


def _convert_to_mm(polygon: Polygon) -> list[float]:
    return [coordinate / _MICROMETRES_PER_MM for coordinate in polygon]
