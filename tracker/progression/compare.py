"""Compare two photographs without a database, by tracking them as an eye with two visits."""

import datetime as dt
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker import etdrs
from tracker.analysis import Analysis
from tracker.comparison.pair_cache import PairCache
from tracker.features import ImageFeatures
from tracker.progression.changes import LesionChange, VisitChanges, sum_area
from tracker.progression.coordinates import Projection
from tracker.progression.pipeline import PhotoInput, TrackingPipeline
from tracker.progression.shapes import Shape
from tracker.progression.verdict import add_residuals
from tracker.records import Change, Comparison, Interval, LesionStatus, Verdict, VisitKey
from tracker.registration.transform import estimate_similarity

# Two photographs of one eye are expected to match if both have this quality, and if this fraction
# of the retina around the disc and fovea is gradable in both.
MIN_MATCH_QUALITY = 0.45
MIN_MATCH_OVERLAP = 0.35

_FIRST_PHOTO_ID = 1
_SECOND_PHOTO_ID = 2


class _LesionAreas(NamedTuple):
    """A lesion's area in each photograph; None where it could not be measured."""

    before_mm2: float | None
    after_mm2: float | None


def is_match_expected(first: ImageFeatures, second: ImageFeatures) -> bool:
    """Return whether a failed match would imply different eyes, not haze or too little overlap."""
    first_landmarks = [first.metadata.disc, first.metadata.fovea]
    second_landmarks = [second.metadata.disc, second.metadata.fovea]
    if not (all(first_landmarks) and all(second_landmarks)):
        return False
    if min(first.metadata.quality, second.metadata.quality) < MIN_MATCH_QUALITY:
        return False
    if first.metadata.side != second.metadata.side:
        return True

    # Sample a circle of twice the ETDRS grid's diameter, centred between the disc and the fovea.
    first_landmarks_px = np.array(first_landmarks)
    midpoint_px = first_landmarks_px.mean(axis=0)
    first_points_px = 2 * etdrs.MACULA_POINTS_MM * first.metadata.px_per_mm + midpoint_px
    matrix = estimate_similarity(first_landmarks_px, np.array(second_landmarks))
    second_points_px = first_points_px @ matrix[:, :2].T + matrix[:, 2]
    overlap_mask = first.is_gradable_at(first_points_px) & second.is_gradable_at(second_points_px)
    return bool(overlap_mask.mean() >= MIN_MATCH_OVERLAP)


def compare_analyses(first: Analysis, second: Analysis, pair_cache: PairCache) -> Comparison:
    """Compute the change from one analysis to another.

    Parameters
    ----------
    first, second : Analysis
        The earlier and the later photograph. Positions in the result are in pixels of `first`.
    pair_cache : PairCache
        The source of alignments, presence labels and thresholds.
    """
    for analysis in (first, second):
        if not analysis.gradable:
            return _build_not_comparable(f"{analysis.name} is not gradable: {analysis.reason}.")
    first_features = first.features
    # The keys must differ, even if a photograph is compared with itself.
    second_features = replace(second.features, key=f"{second.features.key}, later")
    if reason := _get_incompatibility_reason(first_features, second_features, pair_cache):
        return _build_not_comparable(reason)

    # Two undated visits have an order, but no rate of change.
    photos = {
        _FIRST_PHOTO_ID: PhotoInput(VisitKey(dt.date.min, "1"), first_features),
        _SECOND_PHOTO_ID: PhotoInput(VisitKey(dt.date.min, "2"), second_features),
    }
    pipeline = TrackingPipeline(photos, pair_cache)
    comparison = pipeline.history.compare_visits(0, 1)
    first_projection = pipeline.images_by_id[_FIRST_PHOTO_ID].projection
    changes = _build_changes(comparison.changes, first_projection)
    interval = _recompute_ledger(comparison.interval, comparison.changes.included)
    return Comparison(**vars(interval), changes=changes)


def _get_incompatibility_reason(
    first: ImageFeatures, second: ImageFeatures, pair_cache: PairCache
) -> str | None:
    """Return why two gradable photographs cannot be compared, or None if they can."""
    is_same_method = first.metadata.method == second.metadata.method
    is_same_version = first.metadata.version == second.metadata.version
    if not (is_same_method and is_same_version):
        return "The two were analysed by different methods or weights."
    if pair_cache.get_alignment(first, second):
        return None
    if is_match_expected(first, second):
        cause = "they seem to show different eyes"
    else:
        cause = "they are too hazy or overlap too little"
    return f"The vessels of the two photographs do not match: {cause}."


def _build_not_comparable(reason: str) -> Comparison:
    return Comparison(verdict=Verdict.NOT_COMPARABLE, reason=reason, changes=[])


def _build_changes(visit_changes: VisitChanges, projection: Projection) -> list[Change]:
    """Build a `Change` for each included lesion, in the pixels of `projection`'s photograph."""
    lesion_changes = visit_changes.included
    centres_mm = [change.largest_member.shape.centre_mm for change in lesion_changes]
    centres_px = projection.map_eye_to_photo(np.reshape(centres_mm, (-1, 2))).tolist()
    has_fovea = visit_changes.visit.has_fovea
    changes = []
    for change, (x, y) in zip(lesion_changes, centres_px, strict=True):
        areas = _compute_lesion_areas(change)
        distance_mm = _compute_fovea_distance_mm(change) if has_fovea else None
        changes.append(Change(change.status, x, y, areas.before_mm2, areas.after_mm2, distance_mm))
    return changes


def _recompute_ledger(interval: Interval, changes: list[LesionChange]) -> Interval:
    """Return `interval` with a ledger of only the lesions that both photographs can assess."""
    assessed = [change for change in changes if change.status != LesionStatus.NOT_ASSESSABLE]
    lesion_areas = [_compute_lesion_areas(change) for change in assessed]
    area_before_mm2 = sum((areas.before_mm2 or 0 for areas in lesion_areas), 0.0)
    area_after_mm2 = sum((areas.after_mm2 or 0 for areas in lesion_areas), 0.0)

    count_before = 0
    count_after = 0
    split_count = 0
    merged_count = 0
    for change in assessed:
        track_count = len(change.before)
        outline_count = len(change.after)
        if change.is_matched:
            split_count += max(outline_count - track_count, 0)
            merged_count += max(track_count - outline_count, 0)
        # A lesion that only one photograph outlines exists in both, unless it is new or resolved.
        if not track_count and change.status != LesionStatus.NEW:
            track_count = 1
        if not outline_count and change.status != LesionStatus.RESOLVED:
            outline_count = 1
        count_before += track_count
        count_after += outline_count

    interval = replace(
        interval,
        not_assessable=len(changes) - len(assessed),
        split=split_count,
        merged=merged_count,
    )
    return add_residuals(interval, (area_before_mm2, area_after_mm2), (count_before, count_after))


def _compute_lesion_areas(change: LesionChange) -> _LesionAreas:
    """Return a lesion's areas. Where it has no outline, the area follows from confirmed change."""
    before_mm2 = change.area_before_mm2
    after_mm2 = change.area_after_mm2
    if change.status == LesionStatus.NOT_ASSESSABLE:
        return _LesionAreas(before_mm2 or None, after_mm2 or None)
    net_change_mm2 = sum_area(change.gained) - sum_area(change.lost)
    if not change.before:
        before_mm2 = after_mm2 - net_change_mm2
    elif not change.after:
        after_mm2 = before_mm2 + net_change_mm2
    return _LesionAreas(before_mm2, after_mm2)


def _compute_fovea_distance_mm(change: LesionChange) -> float:
    """Return the lesion's distance from the fovea, in the later photograph if outlined there."""
    labeled_shapes = (change.after or change.before).values()
    return Shape.merge_shapes(labeled.shape for labeled in labeled_shapes).fovea_distance_mm
