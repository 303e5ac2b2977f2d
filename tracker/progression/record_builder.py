"""Build an eye's `EyeRecord` from its accepted photographs and graders' decisions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker.comparison.pair_cache import PairCache
from tracker.features import ImageFeatures
from tracker.progression.history import TrackingStep, VisitComparison
from tracker.progression.lesion_ids import assign_lesion_ids, create_placeholder_ids
from tracker.progression.measurements import (
    build_field_areas,
    compute_areas_by_field,
    compute_field_changes,
)
from tracker.progression.pipeline import TrackingPipeline
from tracker.records import (
    FIELDS,
    TRACKING_VERSION,
    ChangeMap,
    Decision,
    EyeRecord,
    ImageRegion,
    IntervalRecord,
    Lesion,
    LesionStatus,
    Observation,
    RecordUpdate,
    RegisteredPhoto,
    Side,
    StoredPhotograph,
    Visit,
    VisitKey,
    VisitRecord,
)


class _IntervalRequest(NamedTuple):
    """An interval that the record must contain."""

    since: str  # "previous", "baseline" or "chosen"
    before_index: int
    after_index: int


def build_record(
    side: Side,
    photographs: Sequence[tuple[StoredPhotograph, ImageFeatures]],
    decisions: Sequence[Decision],
    load_lesion_positions: Callable[[], Iterable[tuple[int, ImageRegion]]],
    pair_cache: PairCache,
    *,
    checkpoint: dict[str, Any] | None = None,
    extra_interval: tuple[VisitKey, VisitKey] | None = None,
) -> RecordUpdate:
    """Compute an eye's full record or, if `checkpoint` is valid, the part for its newest visits.

    Parameters
    ----------
    side : Side
        The side of the eye.
    photographs : sequence of (StoredPhotograph, ImageFeatures)
        The eye's accepted photographs, in any order.
    decisions : sequence of Decision
        The patient's decisions, oldest first. Those that are undone, or on other photographs, are
        ignored.
    load_lesion_positions : callable
        Returns each stored lesion id with every position at which it was outlined, so that lesions
        keep their ids. It is called only for a full rebuild.
    pair_cache : PairCache
        The source of alignments, presence labels and thresholds.
    checkpoint : dict, optional
        The checkpoint of the stored record, with the lesion id of each track under "lesions". It
        saves computation, and never changes the result.
    extra_interval : tuple of (VisitKey, VisitKey), optional
        Two visits whose interval is appended to those that every record has.
    """
    pipeline = TrackingPipeline.from_stored(photographs, decisions, pair_cache)
    baseline_index = _find_baseline_index(side, photographs, decisions, pipeline.visit_keys)
    if checkpoint and pipeline.restore_checkpoint(checkpoint, baseline_index):
        lesion_ids = create_placeholder_ids(pipeline)
        lesion_ids.update(enumerate(checkpoint["lesions"]))
    else:
        lesion_ids = assign_lesion_ids(pipeline, load_lesion_positions())

    history = pipeline.history
    requests = _list_interval_requests(pipeline, baseline_index, extra_interval)
    index_pairs = {(request.before_index, request.after_index) for request in requests}
    comparisons = {pair: history.compare_visits(*pair) for pair in index_pairs}

    builder = _RecordBuilder(side, pipeline, lesion_ids, comparisons, baseline_index)
    record = EyeRecord(
        side=side,
        rules=TRACKING_VERSION,
        visits=[builder.build_visit(step) for step in history.steps],
        intervals=[builder.build_interval(request) for request in requests],
        lesions=builder.build_lesions(),
    )
    return RecordUpdate(
        record,
        is_full_rebuild=history.start_index == 0,
        checkpoint=pipeline.create_checkpoint(baseline_index),
    )


def _find_baseline_index(
    side: Side,
    photographs: Sequence[tuple[StoredPhotograph, ImageFeatures]],
    decisions: Sequence[Decision],
    visit_keys: list[VisitKey],
) -> int:
    """Return the visit index of the last baseline decision whose visit still exists, or 0."""
    visits_by_photo_id = {photo.id: photo.visit for photo, _ in photographs}
    for decision in reversed(decisions):
        if decision.kind != "baseline" or decision.eye != side or decision.undone:
            continue
        if visit_key := decision.resolve_visit(visits_by_photo_id):
            return visit_keys.index(visit_key)
    return 0


def _list_interval_requests(
    pipeline: TrackingPipeline,
    baseline_index: int,
    extra_interval: tuple[VisitKey, VisitKey] | None,
) -> list[_IntervalRequest]:
    """List the intervals from the previous visit and from the baseline to each computed visit."""
    visit_keys = pipeline.visit_keys
    computed_indices = range(pipeline.history.start_index, len(visit_keys))
    requests = [
        _IntervalRequest("previous", index - 1, index) for index in computed_indices if index > 0
    ]
    requests += [
        _IntervalRequest("baseline", baseline_index, index)
        for index in computed_indices
        if index > baseline_index
    ]
    if extra_interval:
        before_key, after_key = extra_interval
        before_index = visit_keys.index(before_key)
        after_index = visit_keys.index(after_key)
        requests.append(_IntervalRequest("chosen", before_index, after_index))
    return requests


class _RecordBuilder:
    """Converts a pipeline's tracking history to the value types of `tracker.records`."""

    def __init__(
        self,
        side: Side,
        pipeline: TrackingPipeline,
        lesion_ids: dict[int, int],
        comparisons: dict[tuple[int, int], VisitComparison],
        baseline_index: int,
    ) -> None:
        self._side = side
        self._pipeline = pipeline
        self._lesion_ids = lesion_ids  # by track number
        self._comparisons = comparisons  # by the two visit indices
        self._baseline_index = baseline_index
        # Both lists are indexed by image index.
        self._photo_ids = list(pipeline.images_by_id)
        self._projections = [projected.projection for projected in pipeline.images_by_id.values()]

    def build_visit(self, step: TrackingStep) -> VisitRecord:
        """Build the record of one visit, with its field areas, observations and photographs."""
        visit_index = step.visit_index
        eye_visit = step.changes.visit
        uncorrected = self._pipeline.uncorrected_visits[visit_index]
        comparison = self._comparisons.get((visit_index - 1, visit_index))
        visit = Visit(
            **vars(step.measurements),
            visit=-1 - visit_index,  # a placeholder id, until the record is saved
            eye=self._side,
            date=eye_visit.key.date,
            date_assumed=bool(eye_visit.key.batch),
            verdict=comparison.interval.verdict if comparison else None,
            machine_lesion_count=uncorrected.lesion_count,
            machine_area_mm2=uncorrected.area_mm2,
            machine_verdict=uncorrected.verdict,
        )

        track_shapes = [track.shape for track in step.active_tracks]
        track_areas_mm2 = compute_areas_by_field(track_shapes, self._side)
        is_included = np.array([track.is_included for track in step.active_tracks], bool)
        included_areas_mm2 = is_included @ track_areas_mm2
        observed_areas_mm2 = compute_areas_by_field(step.observed_shapes, self._side).sum(axis=0)
        field_indices = track_areas_mm2.argmax(axis=1).tolist()

        photographs = [
            RegisteredPhoto(
                photo=self._photo_ids[image.image_index],
                projection=self._projections[image.image_index].to_json(),
                included_outlines=step.list_included_outlines(image),
            )
            for image in eye_visit.images
        ]
        return VisitRecord(
            key=eye_visit.key,
            visit=visit,
            is_baseline=visit_index == self._baseline_index,
            fields=build_field_areas(eye_visit, included_areas_mm2, observed_areas_mm2, self._side),
            observations=self._build_observations(step, visit, field_indices),
            photographs=photographs,
        )

    def build_interval(self, request: _IntervalRequest) -> IntervalRecord:
        """Build the record of one interval, with its change map."""
        comparison = self._comparisons[request.before_index, request.after_index]
        return IntervalRecord(
            eye=self._side,
            since=request.since,
            before=self._pipeline.visit_keys[request.before_index],
            after=self._pipeline.visit_keys[request.after_index],
            interval=comparison.interval,
            change_map=self._build_change_map(comparison),
        )

    def build_lesions(self) -> list[Lesion]:
        """Build one `Lesion` for each track, in order of track number."""
        last_step = self._pipeline.history.steps[-1]
        visit_keys = self._pipeline.visit_keys
        has_fovea = last_step.changes.visit.has_fovea
        baseline_comparison = self._comparisons.get((self._baseline_index, last_step.visit_index))
        statuses_since_baseline = baseline_comparison.statuses if baseline_comparison else {}
        track_shapes = [track.shape for track in last_step.all_tracks]
        field_indices = compute_areas_by_field(track_shapes, self._side).argmax(axis=1).tolist()

        lesions = []
        for track, field_index in zip(last_step.all_tracks, field_indices, strict=True):
            x_mm, y_mm = track.shape.centre_mm
            lesion = Lesion(
                lesion=self._lesion_ids[track.number],
                eye=self._side,
                first_seen=visit_keys[track.first_visit_index].date,
                last_seen=visit_keys[track.last_outlined_visit_index].date,
                status=track.status,
                status_since_baseline=statuses_since_baseline.get(track.number),
                area_mm2=track.shape.area_mm2 if track.is_present else 0.0,
                peak_area_mm2=track.peak_area_mm2,
                field=FIELDS[field_index] if has_fovea else None,
                fovea_distance_mm=track.shape.fovea_distance_mm if has_fovea else None,
                x_mm=x_mm,
                y_mm=y_mm,
                split_from=self._get_optional_lesion_id(track.split_from),
                merged_into=self._get_optional_lesion_id(track.merged_into),
                needs_review=track.needs_review,
            )
            lesions.append(lesion)
        return lesions

    def _build_observations(
        self, step: TrackingStep, visit: Visit, field_indices: list[int]
    ) -> list[Observation]:
        """Build an observation of each active track. `field_indices` are their largest fields."""
        eye_visit = step.changes.visit
        centres_px_by_image = {}
        for image in eye_visit.images:
            centres_px = self._projections[image.image_index].map_eye_to_photo(
                image.outline_centres_mm
            )
            centres_px_by_image[image.image_index] = centres_px.tolist()

        observations = []
        for track, field_index in zip(step.active_tracks, field_indices, strict=True):
            photo_id = x = y = None
            if track.outline is not None:
                photo_id = self._photo_ids[track.outline.image_index]
                x, y = centres_px_by_image[track.outline.image_index][track.outline.index]
            observation = Observation(
                lesion=self._lesion_ids[track.number],
                eye=self._side,
                visit=visit.visit,
                date=visit.date,
                status=track.status,
                area_mm2=track.shape.area_mm2 if track.is_present else 0.0,
                field=FIELDS[field_index] if eye_visit.has_fovea else None,
                fovea_distance_mm=track.shape.fovea_distance_mm if eye_visit.has_fovea else None,
                photo=photo_id,
                x=x,
                y=y,
                outline=track.shape.polygons,
            )
            observations.append(observation)
        return observations

    def _build_change_map(self, comparison: VisitComparison) -> ChangeMap:
        statuses = {
            self._lesion_ids[track_number]: status
            for track_number, status in comparison.statuses.items()
            if status != LesionStatus.STABLE
        }
        changes = comparison.changes
        return ChangeMap(
            statuses=statuses,
            gained=changes.gained.polygons,
            lost=changes.lost.polygons,
            field_changes=compute_field_changes(changes, self._side),
        )

    def _get_optional_lesion_id(self, track_number: int | None) -> int | None:
        return None if track_number is None else self._lesion_ids[track_number]
