"""Summaries of tracking without manual corrections.

A checkpoint stores them, so that applying a correction does not repeat the uncorrected tracking.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tracker.progression.history import TrackingHistory, TrackingStep

NO_GROUP = -1
VALUES_PER_ASSIGNMENT = 4


class OutlineKey(NamedTuple):
    """The identity of an outline among all of an eye's images."""

    image_index: int
    outline_index: int


class UncorrectedVisit(NamedTuple):
    """The automatic results at one visit. Checkpoints store the fields by position."""

    lesion_count: int | None
    area_mm2: float | None
    verdict: str | None
    # A flat list with four values for each outline that has a track: the image index, the outline
    # index, the track number, and its index in `VisitChanges.included` or `NO_GROUP`.
    assignments: list[int]


class _Assignment(NamedTuple):
    """The visit, track and group that an outline belongs to."""

    visit_index: int
    track_number: int
    group_index: int


class TrackIndex:
    """Looks up the outlines that uncorrected tracking assigned to the same track or group.

    A group is the set of included outlines of one `LesionChange`.
    """

    def __init__(self, visits: Sequence[UncorrectedVisit]) -> None:
        self._assignments: dict[OutlineKey, _Assignment] = {}
        self._keys_by_track: dict[int, list[OutlineKey]] = defaultdict(list)
        self._keys_by_group: dict[tuple[int, int], list[OutlineKey]] = defaultdict(list)
        for visit_index, visit in enumerate(visits):
            for start in range(0, len(visit.assignments), VALUES_PER_ASSIGNMENT):
                values = visit.assignments[start : start + VALUES_PER_ASSIGNMENT]
                image_index, outline_index, track_number, group_index = values
                key = OutlineKey(image_index, outline_index)
                self._assignments[key] = _Assignment(visit_index, track_number, group_index)
                self._keys_by_track[track_number].append(key)
                if group_index != NO_GROUP:
                    self._keys_by_group[visit_index, group_index].append(key)

    def list_earlier_outlines(self, key: OutlineKey) -> list[OutlineKey]:
        """Return the outlines of the same track as `key` at earlier visits."""
        assignment = self._assignments.get(key)
        if assignment is None:
            return []
        return [
            other_key
            for other_key in self._keys_by_track[assignment.track_number]
            if self._assignments[other_key].visit_index < assignment.visit_index
        ]

    def list_group_outlines(self, key: OutlineKey) -> list[OutlineKey]:
        """Return the outlines of the same group as `key`, including `key`."""
        assignment = self._assignments.get(key)
        if assignment is None:
            return []
        return self._keys_by_group.get((assignment.visit_index, assignment.group_index), [])


def summarize_uncorrected_visit(history: TrackingHistory, step: TrackingStep) -> UncorrectedVisit:
    """Summarize one `step` of a `history` that was computed without corrections."""
    group_indices = {}
    for group_index, change in enumerate(step.changes.included):
        for outline in change.after:
            if outline.is_included:
                group_indices[outline] = group_index

    assignments = []
    for track in step.active_tracks:
        if track.outline is not None:
            group_index = group_indices.get(track.outline, NO_GROUP)
            assignments += [
                track.outline.image_index,
                track.outline.index,
                track.number,
                group_index,
            ]

    verdict = None
    if step.visit_index > 0:
        verdict = history.compare_visits(step.visit_index - 1, step.visit_index).interval.verdict
    measurements = step.measurements
    return UncorrectedVisit(measurements.lesion_count, measurements.area_mm2, verdict, assignments)
