"""Map track numbers to lesion ids, so that a lesion keeps its id when its record is rebuilt."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from tracker.progression.pipeline import TrackingPipeline
from tracker.progression.registered_image import MIN_TOLERANCE_MM
from tracker.records import ImageRegion

# A stored position this near to an outline's centre identifies the same outline, which outweighs
# an outline that is only nearby.
EXACT_MATCH_DISTANCE_MM = 1e-3
EXACT_MATCH_VOTES = 2
NEARBY_MATCH_VOTES = 1


def create_placeholder_ids(pipeline: TrackingPipeline) -> dict[int, int]:
    """Return a negative id for each track number. Saving the record replaces negative ids."""
    last_step = pipeline.history.steps[-1]
    return {track.number: -1 - track.number for track in last_step.all_tracks}


def assign_lesion_ids(
    pipeline: TrackingPipeline, lesion_positions: Iterable[tuple[int, ImageRegion]]
) -> dict[int, int]:
    """Return the lesion id of each track number. A track without a stored id gets a negative one.

    `lesion_positions` pairs each stored lesion id with every position at which it was outlined.
    Each position votes for the track that is now there, and ids are assigned by descending votes.
    """
    votes = _count_votes(pipeline, lesion_positions)
    lesion_ids = create_placeholder_ids(pipeline)
    assigned_ids = set()
    for lesion_id, track_number in sorted(votes, key=lambda pair: (-votes[pair], pair)):
        if lesion_ids[track_number] < 0 and lesion_id not in assigned_ids:
            lesion_ids[track_number] = lesion_id
            assigned_ids.add(lesion_id)
    return lesion_ids


def _count_votes(
    pipeline: TrackingPipeline, lesion_positions: Iterable[tuple[int, ImageRegion]]
) -> Counter[tuple[int, int]]:
    """Count the votes for each (lesion id, track number) pair."""
    lesion_ids_by_photo = defaultdict(list)
    positions_by_photo = defaultdict(list)
    for lesion_id, region in lesion_positions:
        lesion_ids_by_photo[region.photo].append(lesion_id)
        positions_by_photo[region.photo].append((region.x, region.y))

    steps_by_visit = {step.changes.visit.key: step for step in pipeline.history.steps}
    votes: Counter[tuple[int, int]] = Counter()
    for photo_id, (image, projection) in pipeline.images_by_id.items():
        lesion_ids = lesion_ids_by_photo[photo_id]
        tracks = [track for track in steps_by_visit[image.visit].active_tracks if track.is_present]
        if not lesion_ids or not tracks:
            continue
        shapes = [track.outline.shape if track.outline else track.shape for track in tracks]
        centre_tree = KDTree([shape.centre_mm for shape in shapes])
        positions_mm = projection.map_photo_to_eye(np.array(positions_by_photo[photo_id]))
        distances_mm, nearest_indices = centre_tree.query(positions_mm)
        matches = zip(lesion_ids, distances_mm, nearest_indices, strict=True)
        for lesion_id, distance_mm, index in matches:
            if distance_mm < EXACT_MATCH_DISTANCE_MM:
                votes[lesion_id, tracks[index].number] += EXACT_MATCH_VOTES
            elif distance_mm <= shapes[index].radius_mm + MIN_TOLERANCE_MM:
                votes[lesion_id, tracks[index].number] += NEARBY_MATCH_VOTES
    return votes
