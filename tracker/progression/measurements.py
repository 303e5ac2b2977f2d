"""Measure an eye at one visit: in total, and in each ETDRS field."""

from collections.abc import Sequence
from math import inf

import numpy as np

from tracker import etdrs
from tracker.progression.changes import VisitChanges
from tracker.progression.registered_image import EyeVisit
from tracker.progression.shapes import Shape, concatenate_points
from tracker.progression.state import ReviewState, Track
from tracker.records import FIELDS, FieldArea, Involvement, LesionStatus, Side, VisitMeasurements

MIN_FIELD_COVERAGE = 0.5  # With a smaller gradable fraction, a field's area of 0 is not reported.
OUTSIDE_FIELD_INDEX = len(FIELDS) - 1  # The last field is the retina outside the ETDRS grid.


def measure_visit(
    visit: EyeVisit, active_tracks: Sequence[Track], observed_shapes: Sequence[Shape]
) -> VisitMeasurements:
    """Compute the measurements of a visit. A value that could not be measured is None.

    Parameters
    ----------
    visit : EyeVisit
        The visit.
    active_tracks : sequence of Track
        The tracks that have a status at the visit.
    observed_shapes : sequence of Shape
        The visit's own included outlines.
    """
    included_tracks = [track for track in active_tracks if track.is_included]
    questionable_tracks = [
        track for track in active_tracks if track.review_state == ReviewState.QUESTIONABLE
    ]
    track_areas_mm2 = np.reshape([track.shape.areas_mm2 for track in included_tracks], (-1, 3))
    area_mm2, area_low_mm2, area_high_mm2 = track_areas_mm2.sum(axis=0).tolist()
    observed_area_mm2 = sum((shape.area_mm2 for shape in observed_shapes), 0.0)

    distance_mm = min((track.shape.fovea_distance_mm for track in included_tracks), default=inf)
    is_macula_gradable = etdrs.is_macula_gradable(visit.gradable_macula_mask)
    involvement: str = Involvement.UNKNOWN
    if visit.has_fovea:
        involvement = etdrs.classify_involvement(distance_mm, is_macula_visible=is_macula_gradable)

    has_visible_retina = any(image.quality > 0 or image.outlines for image in visit.images)
    # Tracks from earlier visits are measured even if this visit shows nothing.
    has_totals = has_visible_retina or bool(included_tracks)
    primary_image = visit.images[0]
    return VisitMeasurements(
        lesion_count=len(included_tracks) if has_totals else None,
        questionable_count=len(questionable_tracks) if has_visible_retina else None,
        area_mm2=area_mm2 if has_totals else None,
        area_low_mm2=area_low_mm2 if has_totals else None,
        area_high_mm2=area_high_mm2 if has_totals else None,
        area_carried_mm2=_compute_carried_area_mm2(visit, included_tracks) if has_totals else None,
        area_observed_mm2=observed_area_mm2 if has_visible_retina else None,
        involvement=involvement,
        dme_grade=etdrs.OEDEMA_GRADES.get(involvement),
        fovea_distance_mm=distance_mm if visit.has_fovea and included_tracks else None,
        coverage=float(visit.gradable_macula_mask.mean()) if visit.has_fovea else None,
        macula_seen=is_macula_gradable,
        quality=primary_image.quality,
        camera=primary_image.camera,
        method=primary_image.method,
        version=primary_image.version,
    )


def compute_areas_by_field(shapes: list[Shape], side: Side | None) -> np.ndarray:
    """Return the area of each shape in each field, as a (len(shapes), len(FIELDS)) array in mm²."""
    points, shape_indices = concatenate_points(shapes)
    field_indices = etdrs.get_field_indices(points["xy_mm"], side)
    bin_indices = shape_indices * len(FIELDS) + field_indices
    areas_mm2 = np.bincount(
        bin_indices, weights=points["area_mm2"], minlength=len(shapes) * len(FIELDS)
    )
    return areas_mm2.reshape(-1, len(FIELDS))


def build_field_areas(
    visit: EyeVisit, areas_mm2: np.ndarray, observed_areas_mm2: np.ndarray, side: Side | None
) -> list[FieldArea]:
    """Build the `FieldArea` of each of `FIELDS`.

    A field that has no exudate and is mostly not gradable gets an area of None instead of 0.

    Parameters
    ----------
    visit : EyeVisit
        The visit.
    areas_mm2, observed_areas_mm2 : ndarray, shape (len(FIELDS),)
        The area in each field of the included tracks, and of the visit's own included outlines.
    side : Side or None
        The side of the eye, which determines the nasal direction.
    """
    if not visit.has_fovea:
        return [FieldArea(name, None, None) for name in FIELDS]
    field_areas = []
    for index, coverage in enumerate(_compute_coverages(visit.gradable_macula_mask, side)):
        area_mm2 = _get_reportable_area(areas_mm2[index], coverage)
        is_covered = coverage >= MIN_FIELD_COVERAGE
        observed_area_mm2 = float(observed_areas_mm2[index]) if is_covered else None
        field_areas.append(FieldArea(FIELDS[index], area_mm2, coverage, observed_area_mm2))
    outside_area = FieldArea(
        field=FIELDS[OUTSIDE_FIELD_INDEX],
        area_mm2=float(areas_mm2[OUTSIDE_FIELD_INDEX]),
        coverage=None,
        area_observed_mm2=float(observed_areas_mm2[OUTSIDE_FIELD_INDEX]),
    )
    return [*field_areas, outside_area]


def compute_field_changes(changes: VisitChanges, side: Side | None) -> list[float | None]:
    """Return confirmed gain minus loss in each of `FIELDS`, in mm².

    A field that has no net change and was mostly not compared gets None.
    """
    if not changes.visit.has_fovea:
        return [None] * len(FIELDS)
    gained_mm2, lost_mm2 = compute_areas_by_field([changes.gained, changes.lost], side)
    net_mm2 = gained_mm2 - lost_mm2
    coverages = _compute_coverages(changes.compared_macula_mask, side)
    grid_changes_mm2 = [
        _get_reportable_area(net_mm2[index], coverage) for index, coverage in enumerate(coverages)
    ]
    return [*grid_changes_mm2, float(net_mm2[OUTSIDE_FIELD_INDEX])]


def _compute_carried_area_mm2(visit: EyeVisit, included_tracks: list[Track]) -> float:
    """Return the area carried forward from earlier visits: out of view, blurred or in shadow."""
    points, track_indices = concatenate_points([track.shape for track in included_tracks])
    is_track_unobserved = np.array(
        [
            track.status == LesionStatus.NOT_ASSESSABLE and not track.outline
            for track in included_tracks
        ],
        bool,
    )
    image_indices = [image.image_index for image in visit.images]
    is_from_earlier_visit = ~np.isin(points["image_index"], image_indices)
    is_out_of_view = is_from_earlier_visit & ~visit.is_gradable_at(points["xy_mm"])
    is_carried = is_track_unobserved[track_indices] | is_out_of_view
    return float(points["area_mm2"] @ is_carried)


def _get_reportable_area(area_mm2: float, coverage: float) -> float | None:
    """Return `area_mm2`, or None if it is 0 and `coverage` is too low to rule exudate out."""
    if area_mm2 or coverage >= MIN_FIELD_COVERAGE:
        return float(area_mm2)
    return None


def _compute_coverages(macula_mask: np.ndarray, side: Side | None) -> list[float]:
    """Return the fraction of each field of the ETDRS grid where `macula_mask` is true."""
    field_indices = etdrs.get_field_indices(etdrs.MACULA_POINTS_MM, side)
    covered_counts = np.bincount(field_indices, weights=macula_mask)
    return (covered_counts / np.bincount(field_indices)).tolist()
