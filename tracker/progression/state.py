"""The tracker's state at one visit, and its JSON form, from which tracking can resume."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from tracker.progression.registered_image import RegisteredImage
from tracker.progression.shapes import Outline, Shape, ShapePart
from tracker.records import ENDED_STATUSES, VisitMeasurements


class ReviewState(IntEnum):
    """Whether an outline or a track is accepted as exudate. Checkpoints store the values."""

    REJECTED = 0  # by a grader
    QUESTIONABLE = 1
    INCLUDED = 2
    CONFIRMED = 3  # or added, by a grader

    @property
    def is_included(self) -> bool:
        """Whether this state is accepted as exudate, and so enters the measurements."""
        return self >= ReviewState.INCLUDED


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Track:
    """The state of one lesion at one visit.

    Checkpoints store the fields by position, so their order is part of the stored format.
    """

    number: int  # in order of first detection; `assign_lesion_ids` maps it to a lesion id
    shape: Shape  # the source of its measurements; constant until a visit replaces it
    review_state: ReviewState
    status: str  # a `LesionStatus` value
    outline: Outline | None = None  # its outline at this visit, whether or not that became `shape`
    miss_count: int = 0  # consecutive visits with a clear view that did not detect it
    needs_review: bool = False
    split_from: int | None = None  # a track number
    merged_into: int | None = None  # a track number
    peak_area_mm2: float = 0.0  # its largest area so far
    visit_index: int = -1  # the last visit at which it had a status
    first_visit_index: int = -1
    last_outlined_visit_index: int = -1
    split_visit_index: int = -1  # the visit at which it separated from `split_from`

    @property
    def is_present(self) -> bool:
        """Whether the track has not resolved, merged or been dropped."""
        return self.status not in ENDED_STATUSES

    @property
    def is_included(self) -> bool:
        """Whether the track enters the visit's measurements."""
        return self.is_present and self.review_state.is_included


@dataclass(frozen=True, eq=False)
class EyeState:
    """The tracks and measurements of an eye at one visit."""

    visit_index: int
    all_tracks: list[Track]  # indexed by `Track.number`; an inactive track keeps its last state
    measurements: VisitMeasurements
    drift: float  # `compute_area_drift` at this visit; 0 unless its `UpdateScope` was NONE

    @cached_property
    def active_tracks(self) -> list[Track]:
        """The tracks that have a status at this visit, including those that end at it."""
        return [track for track in self.all_tracks if track.visit_index == self.visit_index]


# The fields of `Track` that are stored without conversion, in stored order.
_SCALAR_TRACK_FIELDS = [
    field.name for field in fields(Track) if field.name not in ("shape", "review_state", "outline")
]


def serialize_state(state: EyeState) -> list[Any]:
    """Convert `state` to JSON values. `Track.outline` is omitted: no later visit reads it."""
    track_rows = [_serialize_track(track) for track in state.all_tracks]
    return [state.visit_index, track_rows, vars(state.measurements), state.drift]


def deserialize_state(values: list[Any], images: Sequence[RegisteredImage]) -> EyeState:
    """Invert `serialize_state`. `images` are all the eye's images, ordered by `image_index`."""
    visit_index, track_rows, measurements, drift = values
    tracks = [_deserialize_track(row, images) for row in track_rows]
    return EyeState(visit_index, tracks, VisitMeasurements(**measurements), drift)


def _serialize_track(track: Track) -> list[Any]:
    part_rows = [_serialize_part(part) for part in track.shape.parts]
    scalars = [getattr(track, name) for name in _SCALAR_TRACK_FIELDS]
    return [part_rows, track.review_state.value, *scalars]


def _deserialize_track(row: list[Any], images: Sequence[RegisteredImage]) -> Track:
    part_rows, review_state, *scalars = row
    shape = Shape.merge_shapes(_deserialize_part(part_row, images) for part_row in part_rows)
    scalar_fields = dict(zip(_SCALAR_TRACK_FIELDS, scalars, strict=True))
    return Track(shape=shape, review_state=ReviewState(review_state), **scalar_fields)


def _serialize_part(part: ShapePart) -> list[Any]:
    point_indices = None if part.is_complete else part.point_indices.tolist()
    return [part.outline.image_index, part.outline.index, point_indices]


def _deserialize_part(row: list[Any], images: Sequence[RegisteredImage]) -> Shape:
    image_index, outline_index, point_indices = row
    outline = images[image_index].outlines[outline_index]
    if point_indices is None:
        return outline.shape
    return Shape((ShapePart(outline, np.array(point_indices)),))
