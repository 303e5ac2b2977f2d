"""Track an eye's lesions through its visits in order.

Each step reads only earlier visits, so a later visit never alters an earlier one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tracker.comparison.thresholds import Thresholds
from tracker.progression.changes import ReviewStates, VisitChanges, find_changes
from tracker.progression.measurements import measure_visit
from tracker.progression.reference_images import CompareImages
from tracker.progression.registered_image import EyeVisit, RegisteredImage
from tracker.progression.shapes import Outline, Shape
from tracker.progression.state import EyeState, ReviewState, Track
from tracker.progression.track_update import update_tracks
from tracker.progression.update_policy import UpdateScope, compute_area_drift, select_update_scope
from tracker.progression.verdict import (
    SPLIT_COUNT_KEY,
    add_residuals,
    classify_interval,
    compute_net_change,
)
from tracker.records import Interval, LesionStatus


@dataclass(frozen=True, eq=False)
class TrackingStep(EyeState):
    """The state at one visit, with the intermediate results that a checkpoint does not store."""

    changes: VisitChanges  # since the previous visit
    observed_shapes: list[Shape]  # the visit's own included outlines
    excluded_outlines: list[Outline]  # the visit's own questionable and rejected outlines

    def list_included_outlines(self, image: RegisteredImage) -> list[int]:
        """Return the indices of the included outlines of `image`, one of the visit's images."""
        visit_outlines = set(self.changes.visit.outlines)
        excluded_outlines = set(self.excluded_outlines)
        included_indices = []
        for outline in image.outlines:
            if outline in visit_outlines:
                is_included = outline not in excluded_outlines
            else:
                # The visit uses another image here, so tracking never classified this outline.
                is_included = outline.is_included
            if is_included:
                included_indices.append(outline.index)
        return included_indices


@dataclass(frozen=True, eq=False)
class VisitComparison:
    """The result of comparing two visits of an eye."""

    interval: Interval
    changes: VisitChanges
    statuses: dict[int, str]  # `LesionStatus` values, by `Track.number`


class TrackingHistory:
    """The states of an eye at its visits. The constructor computes them.

    Parameters
    ----------
    visits : sequence of EyeVisit
        All the eye's visits, oldest first.
    compare_images : callable
        Returns the `PresenceLabels` of two images, or None if they cannot be aligned.
    review_states : mapping of Outline to ReviewState
        The outlines that graders' decisions cover.
    thresholds : Thresholds
        The thresholds for change.
    restored_states : sequence of EyeState
        States from a checkpoint. Tracking starts at the visit after the latest of them.

    Attributes
    ----------
    start_index : int
        The index of the first visit that was computed instead of restored.
    steps : list of TrackingStep
        The computed visits, from `start_index` on.
    states : dict of int to EyeState
        The restored and computed states, by visit index.
    """

    def __init__(
        self,
        visits: Sequence[EyeVisit],
        compare_images: CompareImages,
        review_states: ReviewStates,
        thresholds: Thresholds,
        restored_states: Sequence[EyeState] = (),
    ) -> None:
        self.visits = visits
        self.compare_images = compare_images
        self.review_states = review_states
        self.thresholds = thresholds
        self.states = {state.visit_index: state for state in restored_states}
        self.start_index = max(self.states, default=-1) + 1
        self.steps: list[TrackingStep] = []
        self._comparison_cache: dict[tuple[int, int], VisitComparison] = {}
        for visit_index in range(self.start_index, len(visits)):
            step = self._process_visit(visit_index)
            self.steps.append(step)
            self.states[visit_index] = step

    def compare_visits(self, before_index: int, after_index: int) -> VisitComparison:
        """Compare two visits directly, which reveals change that no single step confirms.

        `before_index` must be a key of `states`, and `after_index` at least `start_index`.
        """
        cache_key = (before_index, after_index)
        if cache_key not in self._comparison_cache:
            self._comparison_cache[cache_key] = self._build_comparison(before_index, after_index)
        return self._comparison_cache[cache_key]

    def _process_visit(self, visit_index: int) -> TrackingStep:
        """Compute the state at a visit from the state at the previous visit."""
        visit = self.visits[visit_index]
        thresholds = self.thresholds
        previous_state = self.states.get(visit_index - 1)
        previous_tracks = previous_state.all_tracks if previous_state else []
        previous_drift = previous_state.drift if previous_state else 0.0

        changes = self._find_changes(visit_index - 1, visit_index, self.review_states)
        drift = compute_area_drift(changes, thresholds)
        direction = compute_net_change(changes, thresholds).direction
        scope = select_update_scope(changes, direction, previous_drift, drift, thresholds)
        all_tracks = update_tracks(
            previous_tracks, visit_index, changes, self.review_states, scope, thresholds
        )

        shapes_by_outline = self._select_included_outlines(changes)
        observed_shapes = list(shapes_by_outline.values())
        excluded_outlines = [
            outline for outline in visit.outlines if outline not in shapes_by_outline
        ]
        active_tracks = [track for track in all_tracks if track.visit_index == visit_index]
        return TrackingStep(
            visit_index=visit_index,
            all_tracks=all_tracks,
            measurements=measure_visit(visit, active_tracks, observed_shapes),
            drift=drift if scope == UpdateScope.NONE else 0.0,
            changes=changes,
            observed_shapes=observed_shapes,
            excluded_outlines=excluded_outlines,
        )

    def _select_included_outlines(self, changes: VisitChanges) -> dict[Outline, Shape]:
        """Return the visit's included outlines, each with its shape minus any rejected part."""
        shapes_by_outline = {}
        for change in changes.included:
            for outline, labeled in change.after.items():
                if outline.is_included or outline in self.review_states:
                    shapes_by_outline[outline] = labeled.shape
        return shapes_by_outline

    def _find_changes(
        self, before_index: int, after_index: int, review_states: ReviewStates
    ) -> VisitChanges:
        """Compare a visit with the tracks of an earlier one. `before_index` is -1 for no visit."""
        active_tracks = self.states[before_index].active_tracks if before_index >= 0 else []
        tracks = [track for track in active_tracks if track.is_present]
        # References are searched from the end, so each visit's primary image is placed last.
        earlier_images: list[RegisteredImage] = []
        for earlier_visit in self.visits[: before_index + 1]:
            earlier_images.extend(reversed(earlier_visit.images))
        visit = self.visits[after_index]
        return find_changes(
            tracks, visit, earlier_images, self.compare_images, review_states, self.thresholds
        )

    def _build_comparison(self, before_index: int, after_index: int) -> VisitComparison:
        before = self.states[before_index]
        after = self.steps[after_index - self.start_index]
        if before_index < after_index - 1:
            # A rejection extends to later visits through tracking, which a direct comparison skips.
            review_states = {**self.review_states, **_collect_rejected_outlines(after.changes)}
            changes = self._find_changes(before_index, after_index, review_states)
            statuses = _assign_statuses(changes, before, after)
        else:
            changes = after.changes
            statuses = {
                track.number: track.status
                for track in after.active_tracks
                if track.review_state.is_included
            }

        interval = classify_interval(
            changes,
            _count_statuses(statuses, after.active_tracks, before_index),
            self.visits[before_index].key,
            before.measurements,
            after.measurements,
            self.thresholds,
        )
        areas_mm2 = (before.measurements.area_mm2, after.measurements.area_mm2)
        counts = (before.measurements.lesion_count, after.measurements.lesion_count)
        return VisitComparison(add_residuals(interval, areas_mm2, counts), changes, statuses)


def _collect_rejected_outlines(changes: VisitChanges) -> dict[Outline, ReviewState]:
    rejected_outlines: list[Outline] = []
    for change in changes.lesions:
        if change.review_state == ReviewState.REJECTED:
            rejected_outlines.extend(change.after)
    return dict.fromkeys(rejected_outlines, ReviewState.REJECTED)


def _count_statuses(
    statuses: dict[int, str], active_tracks: list[Track], before_index: int
) -> Counter[str]:
    """Count the `statuses`, with recurred as new, and the splits since visit `before_index`."""
    status_counts = Counter(
        LesionStatus.NEW if status == LesionStatus.RECURRED else status
        for status in statuses.values()
    )
    split_tracks = [
        track
        for track in active_tracks
        if track.is_included and track.split_visit_index > before_index
    ]
    status_counts[SPLIT_COUNT_KEY] = len(split_tracks)
    return status_counts


def _assign_statuses(changes: VisitChanges, before: EyeState, after: EyeState) -> dict[int, str]:
    """Return each track's status, by number, from the `changes` between two non-adjacent visits."""
    tracks_by_number = {track.number: track for track in after.active_tracks if track.is_included}
    tracks_by_outline = {track.outline: track for track in tracks_by_number.values()}
    statuses: dict[int, str] = {}
    for change in changes.included:
        surviving_tracks = [
            tracks_by_number[track.number]
            for track in change.before
            if track.number in tracks_by_number
        ]
        outlined_tracks = [
            tracks_by_outline[outline] for outline in change.after if outline in tracks_by_outline
        ]
        default_statuses: dict[int, str] = {
            track.number: change.secondary_status for track in surviving_tracks + outlined_tracks
        }
        statuses = default_statuses | statuses

        # A change is counted once, for its largest track. That track is still present, so it
        # cannot have resolved.
        candidates = outlined_tracks or surviving_tracks
        if candidates:
            primary_track = max(candidates, key=lambda track: track.shape.area_mm2)
            is_resolved = change.status == LesionStatus.RESOLVED
            statuses[primary_track.number] = LesionStatus.SHRUNK if is_resolved else change.status

    # A track that ended between the two visits keeps the status that it ended with.
    for earlier_track in before.active_tracks:
        later_track = after.all_tracks[earlier_track.number]
        if earlier_track.is_included and not later_track.is_present:
            statuses[later_track.number] = later_track.status
    return statuses
