"""Compute and validate the regions, outlines and masks of a grader's corrections.

Points are (x, y) in the pixels of the upright photograph. Nothing here accesses the database.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np

from tracker.anatomy.preprocess import preprocess_image
from tracker.errors import InputError
from tracker.features import AnalysisMetadata
from tracker.io.images import decode_image
from tracker.io.masks import read_mask
from tracker.progression.coordinates import Projection
from tracker.records import (
    DISC_TO_FOVEA_MM,
    ENDED_STATUSES,
    EyeRecord,
    ImageRegion,
    Lesion,
    Observation,
    PathLike,
    Point,
    RegisteredPhoto,
    StoredPhotograph,
    VisitKey,
    VisitRecord,
)
from tracker.segmentation.interactive import segment_at_point

MAX_MASK_FRACTION = 0.25  # of the image. The heaviest exudation covers about a tenth.
# The accepted distance from the disc to the fovea, as a multiple of the expected distance.
MIN_FOVEA_DISTANCE_RATIO = 0.6
MAX_FOVEA_DISTANCE_RATIO = 1.6
MAX_FRAME_COORDINATE_PX = 1e4  # far outside the working frame


def segment_exudate(content: bytes, file_name: str, point: Point) -> np.ndarray:
    """Segment the exudate at `point` of an image file, and return its (n, 2) outline in pixels."""
    preprocessed = preprocess_image(decode_image(content, file_name), file_name)
    crop = preprocessed.frame.crop
    frame_point = crop.to_frame(np.array(point))
    frame_point = frame_point.clip(-MAX_FRAME_COORDINATE_PX, MAX_FRAME_COORDINATE_PX)
    frame_outline = segment_at_point(preprocessed, frame_point)
    if frame_outline is None:
        x, y = point
        raise InputError(
            f"Nothing gradable at ({x:g}, {y:g}) stands out from the surrounding retina, or the "
            "point is on the disc. Select the centre of the exudate."
        )
    return crop.to_photo(frame_outline).round(1)


def compute_centroid(outline: np.ndarray) -> Point:
    """Compute the centroid of the polygon with the (n, 2) vertices `outline`."""
    moments = cv2.moments(outline.astype(np.float32))
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


def read_mask_as_png(mask_file: PathLike, photo: StoredPhotograph) -> bytes:
    """Read and validate a grader's mask of `photo`, and return it as a 1-bit PNG."""
    metadata = AnalysisMetadata.from_json(photo.analysis.metadata)
    mask = read_mask(Path(mask_file), metadata.crop.photo_size)
    mask_fraction = mask.mean()
    if mask_fraction > MAX_MASK_FRACTION:
        raise InputError(
            f"{mask_file} marks {mask_fraction:.0%} of the image; the limit is "
            f"{MAX_MASK_FRACTION:.0%}. It is inverted or is not a mask. Draw exudates on black, or "
            "on a transparent layer."
        )
    _, png = cv2.imencode(".png", mask * np.uint8(255), [cv2.IMWRITE_PNG_BILEVEL, 1])
    return png.tobytes()


def validate_fovea(photo: StoredPhotograph, point: Point) -> None:
    """Raise `InputError` if the distance from the disc to `point` is implausible for a fovea."""
    metadata = AnalysisMetadata.from_json(photo.analysis.metadata)
    if not metadata.disc:
        return
    distance_px = math.dist(metadata.crop.to_frame(np.array(point)), metadata.disc)
    distance_mm = distance_px / metadata.px_per_mm
    min_distance_mm = MIN_FOVEA_DISTANCE_RATIO * DISC_TO_FOVEA_MM
    max_distance_mm = MAX_FOVEA_DISTANCE_RATIO * DISC_TO_FOVEA_MM
    if not min_distance_mm < distance_mm < max_distance_mm:
        raise InputError(
            "The point is too near to or too far from the disc to be the fovea: its distance is "
            f"{distance_mm:.1f} mm, and must be {min_distance_mm:.1f} to {max_distance_mm:.1f} mm. "
            "Check the point."
        )


def find_lesions_in_region(eye: EyeRecord, region: ImageRegion) -> set[int]:
    """Return the ids of the lesions whose centres are in `region` at the visit of its photograph.

    That includes lesions whose outlines were carried over from an earlier visit.
    """
    for visit in eye.visits:
        for photo in visit.photographs:
            if photo.photo == region.photo:
                return _select_lesions_in_region(visit, photo, region)
    return set()


def collect_merged_lesion_ids(lesion_ids: Collection[int], lesions: Collection[Lesion]) -> set[int]:
    """Return `lesion_ids`, and the ids of all `lesions` that merged into them, transitively."""
    collected_ids = set(lesion_ids)
    while True:
        merged_ids = {lesion.lesion for lesion in lesions if lesion.merged_into in collected_ids}
        if merged_ids <= collected_ids:
            return collected_ids
        collected_ids |= merged_ids


def list_observed_positions(
    observations: Iterable[Observation],
    selected_lesion_ids: Collection[int],
    visits_by_photo: Mapping[int, VisitKey],
) -> list[ImageRegion]:
    """Return the position of each observation that was outlined in a photograph.

    Those of `selected_lesion_ids` come first. Within both parts, the latest visit comes first.
    """
    keyed_positions = []
    for observation in observations:
        if not observation.photo or observation.x is None or observation.y is None:
            continue
        is_selected = observation.lesion in selected_lesion_ids
        sort_key = (is_selected, visits_by_photo[observation.photo])
        position = ImageRegion(observation.photo, observation.x, observation.y)
        keyed_positions.append((sort_key, position))
    keyed_positions.sort(key=itemgetter(0), reverse=True)
    return [position for _, position in keyed_positions]


def _select_lesions_in_region(
    visit: VisitRecord, photo: RegisteredPhoto, region: ImageRegion
) -> set[int]:
    observations = [
        observation
        for observation in visit.observations
        if observation.status not in ENDED_STATUSES
    ]
    centres_mm = np.reshape([observation.centre_mm for observation in observations], (-1, 2))
    centres_px = Projection.from_json(photo.projection).map_eye_to_photo(centres_mm)
    offsets_px = centres_px - (region.x, region.y)
    distances_px = np.hypot(offsets_px[:, 0], offsets_px[:, 1])
    return {observations[index].lesion for index in np.flatnonzero(distances_px <= region.radius)}
