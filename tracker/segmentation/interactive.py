"""Segment the exudate at a point that a grader clicked."""

import cv2
import numpy as np

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.imaging.frame import find_nonzero
from tracker.segmentation.cmeans import (
    compute_memberships,
    compute_texture_features,
    standardize_features,
)
from tracker.segmentation.hybrid import TEXTURE_WEIGHT

MAX_OUTLINE_RADIUS_PX = 24  # from the click. A larger plaque needs several clicks.
SNAP_RADIUS_PX = 3  # The seed is the brightest pixel within this distance of the click.
BACKGROUND_PERCENTILE = 35
# Relative to the upper quartile of the retina around the outline. In IDRiD's training split, nine
# in ten exudates reach this contrast, and one in twelve random points elsewhere.
MIN_SEED_CONTRAST = 0.2


def segment_at_point(preprocessed: PreprocessedImage, xy: np.ndarray) -> np.ndarray | None:
    """Return the (n, 2) polygon of the exudate at `xy`. Both are in frame pixels.

    Returns None if `xy` is on the optic disc, or if there is no distinct gradable spot there.
    """
    search_mask = _create_gradable_circle(preprocessed, xy, MAX_OUTLINE_RADIUS_PX)
    snap_mask = _create_gradable_circle(preprocessed, xy, SNAP_RADIUS_PX)
    preprocessed.clear_disc(search_mask, 1)
    rows, columns = find_nonzero(search_mask > 0)
    is_seed_candidate = snap_mask[rows, columns] > 0
    if not is_seed_candidate.any():
        return None

    smoothed_contrast = cv2.blur(np.ascontiguousarray(preprocessed.contrast[..., 1]), (3, 3))
    contrast = smoothed_contrast[rows, columns]
    seed_index = np.where(is_seed_candidate, contrast, -np.inf).argmax()
    seed_contrast = contrast[seed_index]
    background = np.percentile(contrast, BACKGROUND_PERCENTILE)
    if seed_contrast <= background:
        return None

    relative_brightness = np.clip((contrast - background) / (seed_contrast - background), 0, 1)
    texture_features = compute_texture_features(preprocessed.frame.pixels, rows, columns)
    features = np.vstack(
        [relative_brightness, TEXTURE_WEIGHT * standardize_features(texture_features)]
    )
    exudate_mask = np.zeros_like(search_mask)
    exudate_mask[rows, columns] = compute_memberships(features, relative_brightness**2) > 0.5
    lesion_mask = _select_seed_component(exudate_mask, rows[seed_index], columns[seed_index])

    outer_mask = cv2.dilate(lesion_mask, np.ones((11, 11), np.uint8))
    inner_mask = cv2.dilate(lesion_mask, np.ones((3, 3), np.uint8))
    surrounding_contrast = np.percentile(smoothed_contrast[outer_mask > inner_mask], 75)
    if seed_contrast - surrounding_contrast < MIN_SEED_CONTRAST:
        return None
    contours, _ = cv2.findContours(lesion_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return contours[0][:, 0]


def _create_gradable_circle(
    preprocessed: PreprocessedImage, xy: np.ndarray, radius_px: int
) -> np.ndarray:
    """Return a uint8 mask of the gradable pixels within `radius_px` of `xy`."""
    x, y = np.rint(xy).astype(int).tolist()
    mask = np.zeros(preprocessed.gradable.shape, np.uint8)
    cv2.circle(mask, (x, y), radius_px, 1, cv2.FILLED)
    return mask & preprocessed.gradable


def _select_seed_component(mask: np.ndarray, row: int, column: int) -> np.ndarray:
    """Add the 3×3 square at the seed to `mask`, and return the component that contains it."""
    mask[row - 1 : row + 2, column - 1 : column + 2] = 1
    _, labels = cv2.connectedComponents(mask, connectivity=4)
    return (labels == labels[row, column]).view(np.uint8)
