"""Distinguish one image that was saved twice from two exposures of the same eye."""

from collections.abc import Sequence

import cv2
import numpy as np

from tracker.features import GRADABLE_REDUCTION, ImageFeatures
from tracker.imaging.contrast import dequantize_contrast, downsample_image
from tracker.registration.transform import Alignment, PointTransform, build_remap_grid, create_grid

# Between two exposures, an eye always moves by more than this: half a pixel of rotation or
# distortion over the field, or a shift of the retina within the field of under 0.2°.
MAX_DISTORTION_PX = 0.5
MAX_SHIFT_PX = 5.0
COMPOSED_TOLERANCE_FACTOR = 4  # Multiplies both limits for a composition of two transforms.
# At any position, in units of a vein's contrast. Compression and resizing cause about half of this.
MAX_CONTRAST_DIFFERENCE = 0.2
MIN_OVERLAP_FRACTION = 0.95
CONTRAST_REDUCTION = 4  # Downsampling factor at which contrast is compared.


def find_duplicate_candidates(images: Sequence[ImageFeatures]) -> np.ndarray:
    """Return an (n, n) bool matrix of the pairs whose disc or fovea has the same position.

    That is a necessary condition for duplicates, and needs no registration.
    """
    landmarks = np.array([_normalize_landmarks(features) for features in images])
    distances = np.linalg.norm(landmarks[:, None] - landmarks, axis=-1).min(axis=-1)
    min_half_width_px = min(features.centre[0] for features in images)
    return distances * min_half_width_px < 2 * MAX_SHIFT_PX


def is_possible_duplicate(
    first: ImageFeatures, third_to_first: Alignment, third_to_second: Alignment
) -> bool:
    """Return whether two images could be duplicates, given a third image's alignment with each."""

    def to_second(xy: np.ndarray) -> np.ndarray:
        third_xy = third_to_first.to_first(xy)
        return third_to_second.to_second(third_xy)

    return _is_pure_scaling(first, to_second, COMPOSED_TOLERANCE_FACTOR)


def is_duplicate_image(first: ImageFeatures, second: ImageFeatures, alignment: Alignment) -> bool:
    """Return whether two images differ only in file format, compression or size."""
    if not _is_pure_scaling(first, alignment.to_second):
        return False
    first_gradable = first.get_gradable_mask()
    second_gradable = second.get_gradable_mask()
    remap_grid = build_remap_grid(alignment.to_second, first_gradable.shape)
    warped_gradable = cv2.remap(second_gradable.view(np.uint8), remap_grid, None, cv2.INTER_NEAREST)
    overlap_mask = first_gradable & warped_gradable

    scale = _estimate_central_scale(first, alignment)
    larger_area_px = max(first_gradable.sum(), second_gradable.sum() / scale**2)
    has_same_extent = overlap_mask.sum() > MIN_OVERLAP_FRACTION * larger_area_px
    if not has_same_extent:
        return False

    first_contrast = _smooth_contrast(first.get_map("contrast"))
    warped_contrast = cv2.remap(second.get_map("contrast"), remap_grid, None, cv2.INTER_LINEAR)
    second_contrast = _smooth_contrast(warped_contrast)
    small_overlap_mask = overlap_mask[::CONTRAST_REDUCTION, ::CONTRAST_REDUCTION]
    interior_mask = cv2.erode(small_overlap_mask, np.ones((9, 9)), borderValue=0) > 0
    differences = np.abs(first_contrast - second_contrast)[interior_mask]
    return bool(differences.max(initial=0) < MAX_CONTRAST_DIFFERENCE)


def _normalize_landmarks(features: ImageFeatures) -> np.ndarray:
    """Return the disc and the fovea relative to the frame's centre, in half frame widths.

    A missing landmark is put at the centre.
    """
    centre = features.centre
    landmarks = np.array([features.metadata.disc or centre, features.metadata.fovea or centre])
    return (landmarks - centre) / centre[0]


def _is_pure_scaling(
    first: ImageFeatures, to_second: PointTransform, tolerance_factor: float = 1
) -> bool:
    """Return whether `to_second` only rescales the gradable region of the first frame."""
    mask_height, mask_width = first.gradable.shape
    frame_shape = (GRADABLE_REDUCTION * mask_height, GRADABLE_REDUCTION * mask_width)
    grid_points = create_grid(frame_shape)[::3, ::3].reshape(-1, 2)
    source = grid_points[first.is_gradable_at(grid_points)]
    target = to_second(source)

    centroid_shift = target.mean(axis=0) - source.mean(axis=0)
    centred_source = source - source.mean(axis=0)
    centred_target = target - target.mean(axis=0)
    scale = np.sqrt((centred_target**2).sum() / (centred_source**2).sum())
    distortion_px = np.median(np.linalg.norm(centred_target - scale * centred_source, axis=1))
    shift_px = np.hypot(*(centroid_shift - (scale - 1) * first.centre))
    return bool(
        distortion_px <= tolerance_factor * MAX_DISTORTION_PX
        and shift_px <= tolerance_factor * MAX_SHIFT_PX
    )


def _estimate_central_scale(first: ImageFeatures, alignment: Alignment) -> float:
    """Estimate the scale from the first frame to the second along a central 200 px segment."""
    left, right = alignment.to_second(first.centre + np.array([(-100, 0), (100, 0)]))
    return float(np.linalg.norm(right - left) / 200)


def _smooth_contrast(quantized_contrast: np.ndarray) -> np.ndarray:
    small_contrast = downsample_image(dequantize_contrast(quantized_contrast), CONTRAST_REDUCTION)
    return cv2.blur(small_contrast, (3, 3))
