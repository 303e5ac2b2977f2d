"""Classify an interval by comparing its confirmed gain and loss with the noise threshold."""

from collections import Counter
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from tracker import etdrs
from tracker.comparison.presence import PresenceLabel
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression import reasons
from tracker.progression.association import LabeledShape
from tracker.progression.changes import ABSENT_LABELS, VISIBLE_LABELS, VisitChanges, sum_area
from tracker.progression.reasons import InconclusiveReason
from tracker.progression.state import ReviewState
from tracker.records import FLAGS, Interval, LesionStatus, Verdict, VisitKey, VisitMeasurements

DAYS_PER_YEAR = 365.25
MIN_DOMINANCE_RATIO = 2  # Unless gain or loss is this multiple of the other, the verdict is mixed.
SPLIT_COUNT_KEY = "split"  # A split is counted alongside the statuses, but is not a `LesionStatus`.


class NetChange(NamedTuple):
    """The confirmed gain and loss of an interval, and their direction."""

    direction: Verdict  # never NOT_COMPARABLE
    gained_mm2: float
    lost_mm2: float
    noise_threshold_mm2: float  # The direction is STABLE unless gain or loss exceeds this.


class _WorsenedInvolvement(NamedTuple):
    """An involvement that became worse through remeasurement alone, without confirmed gain."""

    involvement: str
    is_visible_in_reference: bool  # whether the reference image already shows exudate there


def compute_net_change(changes: VisitChanges, thresholds: Thresholds) -> NetChange:
    """Sum the confirmed gain and loss in `changes`, and compare them with the noise threshold."""
    gained_parts = [part for change in changes.included for part in change.gained]
    lost_parts = [part for change in changes.included for part in change.lost]
    gained_mm2 = sum_area(gained_parts)
    lost_mm2 = sum_area(lost_parts)
    dominant_parts = gained_parts if gained_mm2 > lost_mm2 else lost_parts
    noise_threshold_mm2 = _compute_noise_threshold_mm2(changes, dominant_parts, thresholds)

    # A new exudate that a grader confirmed is not noise, however small it is.
    manual_gain_mm2 = _compute_manual_gain_mm2(changes)
    if manual_gain_mm2 and gained_mm2 > lost_mm2:
        noise_threshold_mm2 = min(noise_threshold_mm2, gained_mm2 - manual_gain_mm2 / 2)
    direction = classify_direction(gained_mm2, lost_mm2, noise_threshold_mm2)
    return NetChange(direction, gained_mm2, lost_mm2, noise_threshold_mm2)


def classify_direction(gained_mm2: float, lost_mm2: float, noise_threshold_mm2: float) -> Verdict:
    """Return STABLE if gain and loss are within the noise, else the dominant direction or MIXED."""
    if max(gained_mm2, lost_mm2) <= noise_threshold_mm2:
        return Verdict.STABLE
    if gained_mm2 >= MIN_DOMINANCE_RATIO * lost_mm2:
        return Verdict.PROGRESSED
    if lost_mm2 >= MIN_DOMINANCE_RATIO * gained_mm2:
        return Verdict.REGRESSED
    return Verdict.MIXED


def classify_interval(
    changes: VisitChanges,
    status_counts: Counter[str],
    start: VisitKey,
    before: VisitMeasurements,
    after: VisitMeasurements,
    thresholds: Thresholds,
) -> Interval:
    """Build an interval with its verdict, reason and flag. `add_residuals` completes its ledger.

    Parameters
    ----------
    changes : VisitChanges
        The changes from the visit `start` to the visit `changes.visit`.
    status_counts : Counter
        The number of lesions with each `LesionStatus`, and of splits under `SPLIT_COUNT_KEY`.
    start : VisitKey
        The earlier visit.
    before, after : VisitMeasurements
        The measurements of the two visits.
    thresholds : Thresholds
        The noise model, and the limits on blur and unverified area.
    """
    net_change = compute_net_change(changes, thresholds)
    direction, gained_mm2, lost_mm2, noise_threshold_mm2 = net_change
    worsened = _find_worsened_involvement(changes, before, after)
    inconclusive_reason = _get_inconclusive_reason(changes, worsened, thresholds)
    if direction == Verdict.STABLE and inconclusive_reason:
        verdict = Verdict.NOT_COMPARABLE
        sentences = [inconclusive_reason.value]
    else:
        verdict = direction
        sentences = [reasons.format_change_reason(*net_change, status_counts)]
    if worsened:
        sentences.append(reasons.format_remeasurement_reason(*worsened))
    comparison = changes.primary_comparison
    if comparison and comparison.reference_image.visit < start:
        sentences.append(reasons.format_reference_reason(comparison.reference_image.visit.date))

    end = changes.visit.key
    has_assumed_date = bool(start.batch or end.batch)
    rate_mm2_per_year = None
    if verdict != Verdict.NOT_COMPARABLE and not has_assumed_date:
        day_count = (end.date - start.date).days
        rate_mm2_per_year = (gained_mm2 - lost_mm2) * DAYS_PER_YEAR / day_count

    has_fovea = changes.visit.has_fovea
    gain_involvement = etdrs.classify_involvement(changes.gained.fovea_distance_mm)
    return Interval(
        verdict=verdict,
        reason=" ".join(sentences),
        flag=gain_involvement if has_fovea and gain_involvement in FLAGS else None,
        new=status_counts[LesionStatus.NEW],
        resolved=status_counts[LesionStatus.RESOLVED],
        grown=status_counts[LesionStatus.GROWN],
        shrunk=status_counts[LesionStatus.SHRUNK],
        not_assessable=status_counts[LesionStatus.NOT_ASSESSABLE],
        split=status_counts[SPLIT_COUNT_KEY],
        merged=status_counts[LesionStatus.MERGED],
        gained_mm2=gained_mm2,
        lost_mm2=lost_mm2,
        smallest_change_mm2=noise_threshold_mm2 if comparison else None,
        rate_mm2_per_year=rate_mm2_per_year,
        macula_compared=float(changes.compared_macula_mask.mean()) if has_fovea else None,
    )


def add_residuals(
    interval: Interval,
    areas_mm2: tuple[float | None, float | None],
    counts: tuple[int | None, int | None],
) -> Interval:
    """Return `interval` with its totals, and the residuals that confirmed change does not explain.

    Parameters
    ----------
    interval : Interval
        An interval with its confirmed gain, loss and status counts.
    areas_mm2, counts : tuple
        The total area and the lesion count, each as (before, after). If any of the four values is
        None, `remeasured_mm2` and `remeasured_count` are not set.
    """
    area_before_mm2, area_after_mm2 = areas_mm2
    count_before, count_after = counts
    interval = replace(
        interval,
        area_before_mm2=area_before_mm2,
        area_after_mm2=area_after_mm2,
        count_before=count_before,
        count_after=count_after,
    )
    if area_before_mm2 is None or area_after_mm2 is None:
        return interval
    if count_before is None or count_after is None:
        return interval
    gained_mm2 = interval.gained_mm2 or 0
    lost_mm2 = interval.lost_mm2 or 0
    added_count = (interval.new or 0) + (interval.split or 0)
    removed_count = (interval.resolved or 0) + (interval.merged or 0)
    return replace(
        interval,
        remeasured_mm2=area_after_mm2 - area_before_mm2 - gained_mm2 + lost_mm2,
        remeasured_count=count_after - count_before - added_count + removed_count,
    )


def _compute_noise_threshold_mm2(
    changes: VisitChanges, dominant_parts: list[LabeledShape], thresholds: Thresholds
) -> float:
    """Return the gain or loss that noise alone could produce.

    It is a floor plus a fraction of the compared area, scaled up for dissimilar images.
    `dominant_parts` are the gained parts or the lost parts, whichever have the larger area.
    """
    assessed = [
        change for change in changes.included if change.status != LesionStatus.NOT_ASSESSABLE
    ]
    area_before_mm2 = sum(change.area_before_mm2 for change in assessed)
    area_after_mm2 = sum(change.area_after_mm2 for change in assessed)
    compared_area_mm2 = min(area_before_mm2, area_after_mm2)
    threshold_mm2 = thresholds.noise_floor_mm2 + thresholds.noise_area_fraction * compared_area_mm2
    if not dominant_parts:
        if changes.primary_comparison:
            threshold_mm2 *= changes.primary_comparison.noise_factor
        return threshold_mm2

    noise_factors = [part.point_matches["noise_factor"].max() for part in dominant_parts]
    part_areas_mm2 = [part.shape.area_mm2 for part in dominant_parts]
    threshold_mm2 *= float(np.average(noise_factors, weights=part_areas_mm2))

    # Marginally confirmed change may itself be noise, so it raises the threshold by its own area.
    marginal_areas_mm2 = []
    for part in dominant_parts:
        likely_absent_mm2 = part.get_area_mm2(PresenceLabel.LIKELY_ABSENT)
        if likely_absent_mm2:
            absent_mm2 = part.get_area_mm2(*ABSENT_LABELS)
            marginal_areas_mm2.append(part.shape.area_mm2 * likely_absent_mm2 / absent_mm2)
    return threshold_mm2 + sum(marginal_areas_mm2)


def _compute_manual_gain_mm2(changes: VisitChanges) -> float:
    """Return the area of the new lesions that a grader confirmed or added."""
    gained_parts = []
    for change in changes.included:
        if change.review_state == ReviewState.CONFIRMED and change.status == LesionStatus.NEW:
            gained_parts += change.gained
    return sum_area(gained_parts)


def _get_inconclusive_reason(
    changes: VisitChanges, worsened: _WorsenedInvolvement | None, thresholds: Thresholds
) -> InconclusiveReason | None:
    """Return why an absence of confirmed change would not prove stability, or None if it would."""
    if changes.primary_comparison is None:
        return InconclusiveReason.UNALIGNED
    if not etdrs.is_macula_gradable(changes.compared_macula_mask):
        return InconclusiveReason.MACULA_NOT_GRADABLE
    if abs(changes.primary_comparison.blur_px) > 2 * thresholds.max_blur_px:
        return InconclusiveReason.BLUR

    area_before_mm2 = sum(change.area_before_mm2 for change in changes.included)
    area_after_mm2 = sum(change.area_after_mm2 for change in changes.included)
    max_unverified_mm2 = max(
        thresholds.max_unverified_area_mm2,
        (1 - MAJORITY_FRACTION) * max(area_before_mm2, area_after_mm2),
    )
    if _compute_unverified_area_mm2(changes) > max_unverified_mm2:
        return InconclusiveReason.UNVERIFIED_AREA
    if worsened and not worsened.is_visible_in_reference:
        return InconclusiveReason.WORSE_INVOLVEMENT
    return None


def _compute_unverified_area_mm2(changes: VisitChanges) -> float:
    """Return the area that is neither visible nor definitely absent in the other image.

    Only the shapes that extend into the ETDRS grid are counted.
    """
    grid_radius_mm = etdrs.RADII_MM[-1]
    unverified_areas_mm2 = []
    for change in changes.included:
        for labeled in change.labeled_shapes:
            if labeled.shape.fovea_distance_mm >= grid_radius_mm:
                continue
            area_mm2 = labeled.get_area_mm2(
                PresenceLabel.LIKELY_ABSENT, PresenceLabel.UNCERTAIN, PresenceLabel.OCCLUDED
            )
            if not change.is_matched:
                area_mm2 += labeled.get_area_mm2(PresenceLabel.NOT_GRADABLE)
            unverified_areas_mm2.append(area_mm2)
    return sum(unverified_areas_mm2)


def _find_worsened_involvement(
    changes: VisitChanges, before: VisitMeasurements, after: VisitMeasurements
) -> _WorsenedInvolvement | None:
    """Return the involvement of `after`, if worse than both that of `before` and of any gain."""
    distance_before_mm = inf if before.fovea_distance_mm is None else before.fovea_distance_mm
    distance_after_mm = inf if after.fovea_distance_mm is None else after.fovea_distance_mm
    if not etdrs.is_worse_involvement(distance_after_mm, distance_before_mm):
        return None
    if not etdrs.is_worse_involvement(distance_after_mm, changes.gained.fovea_distance_mm):
        return None
    involvement = etdrs.classify_involvement(distance_after_mm)
    return _WorsenedInvolvement(involvement, _is_visible_in_reference(changes, involvement))


def _is_visible_in_reference(changes: VisitChanges, involvement: str) -> bool:
    """Return whether the references show at least half the outline points within `involvement`."""
    visible_count = 0
    point_count = 0
    for change in changes.included:
        for labeled in change.after.values():
            if etdrs.classify_involvement(labeled.shape.fovea_distance_mm) != involvement:
                continue
            distances_mm = np.hypot(*labeled.shape.points["xy_mm"].T)
            # If only the outline's boundary is within the radius, use its nearest point.
            radius_mm = max(etdrs.INVOLVEMENT_RADII_MM[involvement], distances_mm.min())
            is_within_radius = distances_mm <= radius_mm
            visible_count += labeled.get_label_mask(*VISIBLE_LABELS)[is_within_radius].sum()
            point_count += is_within_radius.sum()
    return bool(point_count > 0 and visible_count >= point_count / 2)
