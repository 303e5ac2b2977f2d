"""Reconstruct the outlines that rendering needs for a first-release record, which stores none."""

from collections.abc import Sequence
from dataclasses import replace

from tracker.comparison.pair_cache import PairCache
from tracker.features import ImageFeatures
from tracker.progression.corrections import ImagesById, find_outlines_at
from tracker.progression.pipeline import TrackingPipeline
from tracker.progression.shapes import Outline
from tracker.records import (
    EXCLUDED_STATUSES,
    FIELDS,
    ChangeMap,
    Decision,
    EyeRecord,
    ImageRegion,
    LesionStatus,
    Observation,
    Polygon,
    RegisteredPhoto,
    StoredPhotograph,
    VisitRecord,
)

FULL_GAIN_STATUSES = (LesionStatus.NEW, LesionStatus.RECURRED)
FULL_LOSS_STATUSES = (LesionStatus.RESOLVED,)
PARTIAL_CHANGE_STATUSES = (LesionStatus.GROWN, LesionStatus.SHRUNK)


def add_missing_outlines(
    record: EyeRecord,
    photographs: Sequence[tuple[StoredPhotograph, ImageFeatures]],
    decisions: Sequence[Decision],
    pair_cache: PairCache,
) -> EyeRecord:
    """Return `record` with outlines and change maps. No measurement or status changes.

    Parameters
    ----------
    record : EyeRecord
        A record without outlines. Each one is looked up in its photograph's analysis.
    photographs, decisions, pair_cache
        As for `build_record`.
    """
    images_by_id = TrackingPipeline.from_stored(photographs, decisions, pair_cache).images_by_id
    visits = [_add_visit_outlines(visit, images_by_id) for visit in record.visits]
    visit_indices = {visit.key: index for index, visit in enumerate(visits)}
    statuses_since_baseline = {
        lesion.lesion: lesion.status_since_baseline
        for lesion in record.lesions
        if lesion.status_since_baseline
    }

    # Statuses are stored only for adjacent visits, and from the baseline to the last visit.
    intervals = []
    for interval in record.intervals:
        before_index = visit_indices[interval.before]
        after_index = visit_indices[interval.after]
        before = visits[before_index]
        after = visits[after_index]
        change_map = interval.change_map
        if before_index == after_index - 1:
            statuses = {
                observation.lesion: observation.status for observation in after.observations
            }
            change_map = _build_change_map(before, after, statuses)
        elif after_index == len(visits) - 1:
            change_map = _build_change_map(before, after, statuses_since_baseline)
        intervals.append(replace(interval, change_map=change_map))
    return replace(record, visits=visits, intervals=intervals)


def _add_visit_outlines(visit: VisitRecord, images_by_id: ImagesById) -> VisitRecord:
    """Return `visit` with its observations' outlines and its registered photographs."""
    observations = []
    # The stored status overrides segmentation, because it reflects graders' decisions.
    inclusion_overrides: dict[Outline, bool] = {}
    for observation in visit.observations:
        outline = _find_observed_outline(observation, images_by_id)
        if outline is None:
            observations.append(observation)
            continue
        observations.append(replace(observation, outline=outline.shape.polygons))
        is_included = observation.status not in EXCLUDED_STATUSES
        if is_included != outline.is_included:
            inclusion_overrides[outline] = is_included

    photographs = []
    for photo_id, (image, projection) in images_by_id.items():
        if image.visit != visit.key:
            continue
        included_indices = [
            outline.index
            for outline in image.outlines
            if inclusion_overrides.get(outline, outline.is_included)
        ]
        photographs.append(RegisteredPhoto(photo_id, projection.to_json(), included_indices))
    return replace(visit, observations=observations, photographs=photographs)


def _find_observed_outline(observation: Observation, images_by_id: ImagesById) -> Outline | None:
    if not observation.photo or observation.x is None or observation.y is None:
        return None
    region = ImageRegion(observation.photo, observation.x, observation.y)
    outlines = find_outlines_at([region], images_by_id)
    return outlines[0] if outlines else None


def _build_change_map(
    before: VisitRecord, after: VisitRecord, statuses: dict[int, str]
) -> ChangeMap:
    """Build a change map from `statuses`, by lesion id.

    The changed parts of grown and shrunk lesions were not stored, so only new, recurred and
    resolved lesions have polygons.
    """
    outside_field = FIELDS[-1]
    net_areas_mm2 = dict.fromkeys(FIELDS, 0.0)
    added = _select_observations(after, statuses, FULL_GAIN_STATUSES + PARTIAL_CHANGE_STATUSES)
    for observation in added:
        net_areas_mm2[observation.field or outside_field] += observation.area_mm2 or 0
    removed = _select_observations(before, statuses, FULL_LOSS_STATUSES + PARTIAL_CHANGE_STATUSES)
    for observation in removed:
        net_areas_mm2[observation.field or outside_field] -= observation.area_mm2 or 0
    field_changes = [
        None if field_area.area_mm2 is None else net_areas_mm2[field_area.field]
        for field_area in after.fields
    ]

    gained = _collect_polygons(_select_observations(after, statuses, FULL_GAIN_STATUSES))
    lost = _collect_polygons(_select_observations(before, statuses, FULL_LOSS_STATUSES))
    return ChangeMap(statuses, gained, lost, field_changes)


def _select_observations(
    visit: VisitRecord, statuses: dict[int, str], selected_statuses: Sequence[str]
) -> list[Observation]:
    """Return the included observations whose entry in `statuses` is in `selected_statuses`."""
    return [
        observation
        for observation in visit.observations
        if observation.status not in EXCLUDED_STATUSES
        and statuses.get(observation.lesion) in selected_statuses
    ]


def _collect_polygons(observations: list[Observation]) -> list[Polygon]:
    return [polygon for observation in observations for polygon in observation.outline]
