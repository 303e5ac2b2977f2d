"""Decide which tracks keep their shapes at a visit, and which take the visit's outlines.

A track keeps its shape by default, so that an unchanged eye's measurements stay constant.
"""

from collections.abc import Iterable
from enum import Enum, auto
from math import inf

import numpy as np

from tracker import etdrs
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression.association import LabeledShape
from tracker.progression.changes import CHANGE_STATUSES, LesionChange, ReviewStates, VisitChanges
from tracker.progression.state import ReviewState
from tracker.records import CHANGE_VERDICTS, Verdict


class UpdateScope(Enum):
    """Which unchanged tracks in clear view have their shapes replaced at a visit."""

    NONE = auto()
    # The tracks that the visit outlines, because their total area has drifted.
    OUTLINED = auto()
    # All tracks, because the visit confirms change or cannot be aligned. Missed ones are dropped.
    ALL = auto()
    # As ALL, but regardless of image quality and presence labels, because a grader drew the mask.
    MANUAL_MASK = auto()


def compute_area_drift(changes: VisitChanges, thresholds: Thresholds) -> float:
    """Return the relative area increase of the unchanged tracks that a visit outlines clearly."""
    unchanged = [
        change
        for change in changes.included
        if change.is_matched
        and change.quality_ratio >= MAJORITY_FRACTION
        and change.status not in CHANGE_STATUSES
    ]
    area_before_mm2 = sum(change.area_before_mm2 for change in unchanged)
    area_after_mm2 = sum(change.area_after_mm2 for change in unchanged)
    # With this floor, a difference below the noise floor never reaches twice `max_area_drift`.
    min_denominator_mm2 = thresholds.noise_floor_mm2 / (2 * thresholds.max_area_drift)
    return (area_after_mm2 - area_before_mm2) / max(area_before_mm2, min_denominator_mm2)


def select_update_scope(
    changes: VisitChanges,
    direction: Verdict,
    previous_drift: float,
    drift: float,
    thresholds: Thresholds,
) -> UpdateScope:
    """Select the scope of a visit's shape update.

    Growth or fading that is too slow for any image pair to confirm appears as drift. Shapes are
    replaced if two consecutive visits drift in the same direction, the first by more than half of
    `max_area_drift`, and the second by more than `max_area_drift` and rising, or by twice as much.

    Parameters
    ----------
    changes : VisitChanges
        The changes since the previous visit.
    direction : Verdict
        The direction of their `NetChange`.
    previous_drift, drift : float
        `EyeState.drift` of the previous visit, and `compute_area_drift` of this one.
    thresholds : Thresholds
        Supplies `max_area_drift`.
    """
    primary_image = changes.visit.images[0]
    if primary_image.has_manual_mask:
        return UpdateScope.MANUAL_MASK
    if direction in CHANGE_VERDICTS or changes.primary_comparison is None:
        return UpdateScope.ALL
    # Express both drifts in multiples of `max_area_drift`, positive in the current direction.
    scale = np.sign(drift) / thresholds.max_area_drift
    previous_multiple = previous_drift * scale
    current_multiple = drift * scale
    has_drifted = previous_multiple > 1 / 2 and current_multiple > np.clip(previous_multiple, 1, 2)
    return UpdateScope.OUTLINED if has_drifted else UpdateScope.NONE


def select_shape_updates(
    changes: VisitChanges, review_states: ReviewStates, scope: UpdateScope, thresholds: Thresholds
) -> set[LesionChange]:
    """Return the changes whose tracks have their shapes replaced by what the visit shows.

    Parameters
    ----------
    changes : VisitChanges
        The changes since the previous visit.
    review_states : mapping of Outline to ReviewState
        The outlines that graders' decisions cover.
    scope : UpdateScope
        The result of `select_update_scope`.
    thresholds : Thresholds
        Supplies `min_lesion_area_mm2`.
    """
    shape_updates = {
        change
        for change in changes.lesions
        if _should_update_shape(change, review_states, scope, thresholds)
    }

    # The recorded involvement must never be milder than the visit's own outlines show. Tracks
    # without an outline are ignored here, since they may be dropped.
    resulting_shapes: list[LabeledShape] = []
    for change in changes.included:
        if change in shape_updates:
            resulting_shapes.extend(change.after.values())
        elif change.after:
            resulting_shapes.extend(change.before.values())
    nearest_distance_mm = _compute_fovea_distance_mm(resulting_shapes)
    for change in changes.included:
        outline_distance_mm = _compute_fovea_distance_mm(change.after.values())
        if etdrs.is_worse_involvement(outline_distance_mm, nearest_distance_mm):
            shape_updates.add(change)
    return shape_updates


def _should_update_shape(
    change: LesionChange, review_states: ReviewStates, scope: UpdateScope, thresholds: Thresholds
) -> bool:
    if change.review_state == ReviewState.REJECTED:
        # Keep the shape that the grader rejected, because regrowth is measured against it.
        return any(outline in review_states for outline in change.after)
    if scope == UpdateScope.MANUAL_MASK or change.status in CHANGE_STATUSES:
        return True
    if any(track.review_state != change.review_state for track in change.before):
        return True
    if change.review_state == ReviewState.QUESTIONABLE:
        return True
    if change.review_state == ReviewState.CONFIRMED and not change.before:
        return True

    # Within the scope, a similar image quality suffices. Outside it, it must be clearly better.
    is_in_scope = scope == UpdateScope.ALL or (scope == UpdateScope.OUTLINED and change.is_matched)
    min_quality_ratio = MAJORITY_FRACTION if is_in_scope else 1 / MAJORITY_FRACTION
    if change.quality_ratio >= min_quality_ratio:
        return True

    # A definite detection is always recorded, whether it is isolated or extends far beyond a track.
    unmatched_area_mm2 = sum(
        labeled.shape.points["area_mm2"] @ labeled.unmatched_mask
        for labeled in change.after.values()
    )
    min_area_mm2 = max(thresholds.min_lesion_area_mm2, change.area_before_mm2 / 2)
    return bool(unmatched_area_mm2 >= min_area_mm2)


def _compute_fovea_distance_mm(labeled_shapes: Iterable[LabeledShape]) -> float:
    return min((labeled.shape.fovea_distance_mm for labeled in labeled_shapes), default=inf)
