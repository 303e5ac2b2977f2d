"""Apply a visit's changes to the tracks: create, continue, split, merge and end them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from tracker.comparison.presence import PresenceLabel
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression.association import LabeledShape
from tracker.progression.changes import (
    ABSENT_LABELS,
    VISIBLE_LABELS,
    LesionChange,
    ReviewStates,
    VisitChanges,
)
from tracker.progression.registered_image import MIN_TOLERANCE_MM
from tracker.progression.shapes import EMPTY_SHAPE, Outline, Shape
from tracker.progression.state import ReviewState, Track
from tracker.progression.update_policy import UpdateScope, select_shape_updates
from tracker.records import LesionStatus
from tracker.segmentation.candidate_filter import CLUSTER_RADIUS_MM

MISS_COUNT_TO_DROP = 2  # consecutive visits with a clear view that do not detect a track


class _TrackAllocator:
    """Provides tracks for unmatched outlines. A lesion that reappears gets its earlier track."""

    def __init__(self, previous_tracks: Sequence[Track], visit_index: int) -> None:
        self.visit_index = visit_index
        self._next_number = len(previous_tracks)
        self._inactive_tracks = [
            track
            for track in previous_tracks
            if track.visit_index < visit_index - 1 or not track.is_present
        ]
        shapes = [track.shape for track in self._inactive_tracks]
        self._centres_mm = np.reshape([shape.centre_mm for shape in shapes], (-1, 2))
        self._radii_mm = np.array([shape.radius_mm for shape in shapes])
        self._is_available = np.ones(len(shapes), bool)

    def allocate_track(self, shape: Shape, review_state: ReviewState, status: str) -> Track:
        """Reactivate the nearest inactive track at the location of `shape`, or create a track."""
        distances_mm = np.hypot(*(self._centres_mm - shape.centre_mm).T)
        max_distances_mm = np.maximum(self._radii_mm, shape.radius_mm) + MIN_TOLERANCE_MM
        is_candidate = self._is_available & (distances_mm < max_distances_mm)
        candidate_indices = np.flatnonzero(is_candidate).tolist()
        for index in sorted(candidate_indices, key=lambda index: distances_mm[index]):
            track = self._inactive_tracks[index]
            # A questionable or rejected outline must not reactivate a previously included track.
            if track.review_state.is_included and not review_state.is_included:
                continue
            self._is_available[index] = False
            if track.status == LesionStatus.RESOLVED and status == LesionStatus.NEW:
                status = LesionStatus.RECURRED
            return _copy_track(
                track, shape=shape, review_state=review_state, status=status, merged_into=None
            )

        number = self._next_number
        self._next_number += 1
        return Track(
            number=number,
            shape=shape,
            review_state=review_state,
            status=status,
            first_visit_index=self.visit_index,
        )


def update_tracks(
    previous_tracks: Sequence[Track],
    visit_index: int,
    changes: VisitChanges,
    review_states: ReviewStates,
    scope: UpdateScope,
    thresholds: Thresholds,
) -> list[Track]:
    """Return all the eye's tracks after a visit, inactive ones included, indexed by number.

    Parameters
    ----------
    previous_tracks : sequence of Track
        `EyeState.all_tracks` of the previous visit; empty at the first visit.
    visit_index : int
        The index of the visit.
    changes, review_states, scope, thresholds
        As for `select_shape_updates`.
    """
    allocator = _TrackAllocator(previous_tracks, visit_index)
    exudate_tree = _build_exudate_tree(changes)
    shape_updates = select_shape_updates(changes, review_states, scope, thresholds)

    active_tracks: list[Track] = []
    for change in changes.lesions:
        is_shape_update = change in shape_updates
        if not change.after:
            track = _update_unmatched_track(
                change, scope, exudate_tree, is_shape_update=is_shape_update
            )
            if track is not None:
                active_tracks.append(track)
        elif is_shape_update:
            active_tracks += _replace_shapes(change, allocator, scope, thresholds)
        else:
            active_tracks += _continue_tracks(change)

    tracks_by_number = dict(enumerate(previous_tracks))
    for track in active_tracks:
        tracks_by_number[track.number] = _record_visit(track, visit_index)
    return [tracks_by_number[number] for number in range(len(tracks_by_number))]


def _build_exudate_tree(changes: VisitChanges) -> KDTree:
    """Build a KD-tree of the centres of the visit's included outlines."""
    centres_mm = []
    for change in changes.included:
        centres_mm += [outline.centre_mm for outline in change.after if outline.is_included]
    return KDTree(np.reshape(centres_mm, (-1, 2)))


def _copy_track(
    track: Track, *, outline: Outline | None = None, miss_count: int = 0, **field_values: Any
) -> Track:
    """Copy `track` for the next visit. `outline` and `miss_count` are reset unless given."""
    return replace(track, outline=outline, miss_count=miss_count, **field_values)


def _record_visit(track: Track, visit_index: int) -> Track:
    """Return `track` with its visit indices and peak area updated for this visit."""
    is_baseline = visit_index == 0 and track.is_included
    return replace(
        track,
        status=LesionStatus.BASELINE if is_baseline else track.status,
        peak_area_mm2=max(track.peak_area_mm2, track.shape.area_mm2),
        visit_index=visit_index,
        last_outlined_visit_index=visit_index if track.outline else track.last_outlined_visit_index,
    )


def _update_unmatched_track(
    change: LesionChange, scope: UpdateScope, exudate_tree: KDTree, *, is_shape_update: bool
) -> Track | None:
    """Update the only track of a change that has no outline. Return None if it becomes inactive."""
    (track,) = change.before
    labeled = change.before[track]
    is_unchanged = change.status in (LesionStatus.STABLE, LesionStatus.NOT_ASSESSABLE)
    if scope == UpdateScope.MANUAL_MASK and is_unchanged and labeled.quality_ratio > 0:
        # The location is gradable, and the grader's mask omits the lesion.
        return _copy_track(track, status=LesionStatus.DROPPED)
    if track.review_state == ReviewState.QUESTIONABLE:
        return None
    if change.status in (LesionStatus.RESOLVED, LesionStatus.REJECTED):
        return _copy_track(track, status=change.status)
    if change.status == LesionStatus.SHRUNK:
        remaining_shape = labeled.shape.select_points(~labeled.get_label_mask(*ABSENT_LABELS))
        return _copy_track(track, status=LesionStatus.SHRUNK, shape=remaining_shape)

    is_lower_quality = labeled.quality_ratio < MAJORITY_FRACTION
    if is_lower_quality or labeled.has_majority_label(PresenceLabel.NOT_GRADABLE):
        # Without a clear view, the visit is neither a detection nor a miss.
        return _copy_track(track, status=change.status, miss_count=track.miss_count)
    if _is_still_visible(track, labeled, exudate_tree, is_shape_update=is_shape_update):
        return _copy_track(track, status=change.status)

    # A shape update drops the track at its first miss, unless blood or shadow covers it.
    miss_count = track.miss_count + 1
    is_occluded = labeled.has_majority_label(PresenceLabel.OCCLUDED)
    if miss_count >= MISS_COUNT_TO_DROP or (is_shape_update and not is_occluded):
        return _copy_track(track, status=LesionStatus.DROPPED, miss_count=miss_count)
    return _copy_track(track, status=change.status, miss_count=miss_count)


def _is_still_visible(
    track: Track, labeled: LabeledShape, exudate_tree: KDTree, *, is_shape_update: bool
) -> bool:
    """Return whether a visit shows a track, although it matched no outline to it."""
    # A bright spot without an outline is accepted as exudate only if it is near other exudates, or
    # if a grader confirmed it.
    neighbour_distance_mm, _ = exudate_tree.query(track.shape.centre_mm)
    is_in_cluster = neighbour_distance_mm < CLUSTER_RADIUS_MM
    if not is_in_cluster and track.review_state != ReviewState.CONFIRMED:
        return labeled.has_majority_label(PresenceLabel.OUTLINED)
    if is_shape_update:
        return labeled.has_majority_label(PresenceLabel.OUTLINED, PresenceLabel.VISIBLE)
    return labeled.has_majority_label(*VISIBLE_LABELS)


def _match_greedily(change: LesionChange) -> dict[Track, Outline]:
    """Match tracks to outlines one to one: included tracks first, then by descending overlap."""

    def rank_pair(pair: tuple[Track, Outline]) -> tuple[bool, float]:
        track, _ = pair
        return not track.is_included, -change.overlaps_mm2[pair]

    outlines_by_track: dict[Track, Outline] = {}
    for track, outline in sorted(change.overlaps_mm2, key=rank_pair):
        if track not in outlines_by_track and outline not in outlines_by_track.values():
            outlines_by_track[track] = outline
    return outlines_by_track


def _continue_tracks(change: LesionChange) -> list[Track]:
    """Continue the tracks of `change` with their existing shapes, except questionable ones."""
    outlines_by_track = _match_greedily(change)
    return [
        _copy_track(track, status=change.status, outline=outlines_by_track.get(track))
        for track in change.before
        if track.review_state != ReviewState.QUESTIONABLE
    ]


def _replace_shapes(
    change: LesionChange, allocator: _TrackAllocator, scope: UpdateScope, thresholds: Thresholds
) -> list[Track]:
    """Return one track for each outline of `change`, followed by its surplus included tracks.

    A surplus outline splits from the track that it overlaps most. A surplus track merges into the
    outline that it overlaps most, unless part of it was not observed.
    """
    outlines_by_track = _match_greedily(change)
    tracks_by_outline = {outline: track for track, outline in outlines_by_track.items()}
    unobserved_parts = {
        track: _select_unobserved_part(labeled, scope, thresholds)
        for track, labeled in change.before.items()
        if track.is_included
    }
    primary_outline = _select_primary_outline(change)
    needs_review = _is_review_needed(change)

    new_tracks: dict[Outline, Track] = {}
    for outline, labeled in change.after.items():
        status = change.status if outline is primary_outline else change.secondary_status
        matched_track = tracks_by_outline.get(outline)
        if matched_track is not None:
            unobserved_part = unobserved_parts.get(matched_track, EMPTY_SHAPE)
            shape = Shape.merge_shapes([labeled.shape, unobserved_part])
            track = _copy_track(
                matched_track, shape=shape, review_state=change.review_state, status=status
            )
        else:
            track = allocator.allocate_track(labeled.shape, change.review_state, status)
            parent = _find_parent_track(change, outline)
            if parent is not None:
                track = replace(
                    track, split_from=parent.number, split_visit_index=allocator.visit_index
                )
        new_tracks[outline] = replace(track, outline=outline, needs_review=needs_review)

    surplus_tracks = [
        _update_surplus_track(track, unobserved_part, change, new_tracks)
        for track, unobserved_part in unobserved_parts.items()
        if track not in outlines_by_track
    ]
    return [*new_tracks.values(), *surplus_tracks]


def _update_surplus_track(
    track: Track, unobserved_part: Shape, change: LesionChange, new_tracks: dict[Outline, Track]
) -> Track:
    """Reduce `track` to its `unobserved_part` or, if that is empty, merge it into a new track."""
    if unobserved_part:
        return _copy_track(track, shape=unobserved_part, status=change.secondary_status)
    target_outline = max(
        change.after, key=lambda outline: change.overlaps_mm2.get((track, outline), 0)
    )
    merge_target = new_tracks[target_outline]
    return _copy_track(track, status=LesionStatus.MERGED, merged_into=merge_target.number)


def _select_primary_outline(change: LesionChange) -> Outline:
    """Return the outline that receives the change's status: by most gain, then by largest area."""
    gains_mm2 = {}
    for gained in change.gained:
        (part,) = gained.shape.parts
        gains_mm2[part.outline] = gained.shape.area_mm2
    return max(change.after, key=lambda outline: (gains_mm2.get(outline, 0), outline.areas_mm2))


def _is_review_needed(change: LesionChange) -> bool:
    """Return whether a once-rejected lesion is included again without a grader's confirmation."""
    if change.review_state != ReviewState.INCLUDED:
        return False
    return any(
        track.needs_review or track.review_state == ReviewState.REJECTED for track in change.before
    )


def _find_parent_track(change: LesionChange, outline: Outline) -> Track | None:
    """Return the included track that overlaps `outline` most, if any."""
    overlaps_mm2 = change.overlaps_mm2
    candidates = [
        track for track in change.before if (track, outline) in overlaps_mm2 and track.is_included
    ]
    return max(candidates, key=lambda track: overlaps_mm2[track, outline], default=None)


def _select_unobserved_part(
    labeled: LabeledShape, scope: UpdateScope, thresholds: Thresholds
) -> Shape:
    """Return the part of a track that the visit neither outlines nor shows to be absent."""
    unmatched_mask = labeled.unmatched_mask
    if not unmatched_mask.any():
        return EMPTY_SHAPE
    if scope == UpdateScope.MANUAL_MASK:
        is_out_of_view = labeled.point_matches["quality_ratio"] == 0
        return labeled.shape.select_points(unmatched_mask & is_out_of_view)

    if labeled.quality_ratio < MAJORITY_FRACTION:
        is_unobserved = ~labeled.get_label_mask(*ABSENT_LABELS)
    else:
        is_unobserved = labeled.get_label_mask(PresenceLabel.NOT_GRADABLE, PresenceLabel.OCCLUDED)
    # Points that are visible but not outlined are retained too, if the resulting part is large.
    is_visible = labeled.get_label_mask(PresenceLabel.VISIBLE)
    missed_part = labeled.shape.select_points(unmatched_mask & (is_unobserved | is_visible))
    min_area_mm2 = max(
        thresholds.min_lesion_area_mm2, (1 - MAJORITY_FRACTION) * labeled.shape.area_mm2
    )
    if missed_part.area_mm2 >= min_area_mm2:
        return missed_part
    return labeled.shape.select_points(unmatched_mask & is_unobserved)
