"""Find the regions that are outlined in only one photograph, and measure them in both."""

from dataclasses import dataclass

import cv2
import numpy as np

from tracker.comparison.normalization import COARSE_REDUCTION, NormalizedImage, NormalizedPair
from tracker.imaging.frame import find_nonzero
from tracker.registration.transform import Alignment

# The matching tolerance is two standard errors of the alignment, clipped to this range. Above the
# maximum, an exudate cannot be distinguished from its neighbour.
MIN_TOLERANCE_PX = 1.5
MAX_TOLERANCE_PX = 8.0

# Offsets are (x, y), in units of the tolerance.
_DIRECTIONS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(8) * np.pi / 4])
_OUTLINE_SEARCH_OFFSETS = np.vstack([_DIRECTIONS / 2, _DIRECTIONS])
_CONTRAST_SEARCH_OFFSETS = np.vstack([np.zeros(2), _DIRECTIONS[::2] / 2])


@dataclass(frozen=True, eq=False)
class UnmatchedRegions:
    """Measurements with one entry per region. Contrast is local, and that of a large vein is −1."""

    area_px: np.ndarray
    contrast: np.ndarray  # in the photograph that outlines the region
    other_contrast: np.ndarray  # at the same retinal position in the other photograph
    sensor_contrast: np.ndarray  # at the same sensor position in the other, if the eye has moved
    other_score: np.ndarray  # the segmentation score in the other photograph, from 0 to 1
    noise: np.ndarray  # the difference between the photographs in nearby lesion-free retina
    background_difference: np.ndarray  # the absolute difference between their local backgrounds
    quality: np.ndarray  # the lower of their local qualities, from 0 to 1


@dataclass(frozen=True, eq=False)
class WarpedOutlines:
    """The m pixels of one photograph's n outlines, in the common frame."""

    rows: np.ndarray  # (m,)
    columns: np.ndarray  # (m,)
    # (m,): the index in `regions`, or −1 if the pixel is outlined in both or is outside the overlap
    region_index: np.ndarray
    regions: UnmatchedRegions
    is_localized: np.ndarray  # (n,): whether the alignment is accurate enough at the outline


def find_unmatched_regions(
    pair: NormalizedPair, alignment: Alignment, centres: np.ndarray, *, is_second_image: bool
) -> WarpedOutlines:
    """Find and measure the parts of one image's outlines that the other image does not outline.

    Parameters
    ----------
    pair : NormalizedPair
        The two images in the common frame.
    alignment : Alignment
        The transforms between their frames.
    centres : (n, 2) ndarray
        The centres of the outlines, in the common frame.
    is_second_image : bool
        Whether the outlines are those of `pair.second` instead of `pair.first`.
    """
    if is_second_image:
        source_image = pair.second
        other_image = pair.first
        to_sensor_position = alignment.to_second
    else:
        source_image = pair.first
        other_image = pair.second
        to_sensor_position = alignment.to_first

    outline_tolerances_px = 2 * alignment.to_second.estimate_error_px(centres)
    is_localized = outline_tolerances_px < MAX_TOLERANCE_PX
    outline_tolerances_px = np.clip(outline_tolerances_px, MIN_TOLERANCE_PX, MAX_TOLERANCE_PX)
    rows, columns = find_nonzero(source_image.labels > 0)
    outline_indices = source_image.labels[rows, columns].astype(np.intp) - 1
    tolerances_px = outline_tolerances_px[outline_indices]

    shape = source_image.labels.shape
    is_unmatched = (other_image.labels[rows, columns] == 0) & pair.overlap_mask[rows, columns]
    for offset in _OUTLINE_SEARCH_OFFSETS:
        indices = np.flatnonzero(is_unmatched)
        shifted_pixels = _translate_pixels(
            rows[indices], columns[indices], offset, tolerances_px[indices], shape
        )
        is_unmatched[indices] = other_image.labels[shifted_pixels] == 0

    points = np.column_stack([columns, rows])[is_unmatched]
    unmatched_region_indices = _label_regions(points, outline_indices[is_unmatched], shape)
    regions = _measure_regions(
        pair,
        source_image,
        other_image,
        points=points,
        sensor_points=to_sensor_position(points),
        region_indices=unmatched_region_indices,
        tolerances_px=tolerances_px[is_unmatched],
    )
    region_indices = np.full(len(rows), -1)
    region_indices[is_unmatched] = unmatched_region_indices
    return WarpedOutlines(rows, columns, region_indices, regions, is_localized)


def _label_regions(
    points: np.ndarray, outline_indices: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the region index of each of (m, 2) pixels. A region is connected, in one outline."""
    columns, rows = points.T
    mask = np.zeros(shape, np.uint8)
    mask[rows, columns] = 1
    _, component_labels = cv2.connectedComponents(mask)
    # Outline indices fit in 16 bits, so each key identifies one component and one outline.
    region_keys = (component_labels[rows, columns].astype(np.intp) << 16) | outline_indices
    _, region_indices = np.unique(region_keys, return_inverse=True)
    return region_indices


def _measure_regions(
    pair: NormalizedPair,
    source_image: NormalizedImage,
    other_image: NormalizedImage,
    *,
    points: np.ndarray,
    sensor_points: np.ndarray,
    region_indices: np.ndarray,
    tolerances_px: np.ndarray,
) -> UnmatchedRegions:
    """Average measurements over each region. The keyword arguments have one entry per pixel."""
    columns, rows = points.T
    coarse_index = (rows // COARSE_REDUCTION, columns // COARSE_REDUCTION)
    shape = source_image.labels.shape
    areas_px = np.bincount(region_indices)

    def compute_region_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(region_indices, values) / areas_px

    shifted_contrasts = []
    for offset in _CONTRAST_SEARCH_OFFSETS:
        shifted_pixels = _translate_pixels(rows, columns, offset, tolerances_px, shape)
        shifted_contrasts.append(compute_region_means(other_image.sample_contrast(*shifted_pixels)))
    # Gain matching must not reduce the other image's relative contrast: noise in a shadow can look
    # like vessels, which lowers the gain there.
    gain_ratios = source_image.gain[coarse_index] / other_image.gain[coarse_index]
    gain_correction = np.maximum(compute_region_means(gain_ratios), 1)

    # A different exudate at the sensor position is in both images, so the difference cancels it.
    sensor_pixels = _round_and_clip(sensor_points[:, 1], sensor_points[:, 0], shape)
    sensor_contrast = other_image.sample_contrast(*sensor_pixels)
    sensor_contrast -= source_image.sample_contrast(*sensor_pixels)
    sensor_contrast *= other_image.score[sensor_pixels] > 0
    has_moved = np.hypot(*(sensor_points - points).T) > 2 * MAX_TOLERANCE_PX

    background_difference = (
        source_image.background[coarse_index] - other_image.background[coarse_index]
    )
    return UnmatchedRegions(
        area_px=areas_px,
        contrast=compute_region_means(source_image.sample_contrast(rows, columns)),
        other_contrast=gain_correction * np.max(shifted_contrasts, axis=0),
        sensor_contrast=compute_region_means(sensor_contrast * has_moved),
        other_score=compute_region_means(other_image.score[rows, columns]) / 255,
        noise=compute_region_means(pair.noise[coarse_index]),
        background_difference=np.abs(compute_region_means(background_difference)),
        quality=compute_region_means(pair.quality[coarse_index]),
    )


def _translate_pixels(
    rows: np.ndarray,
    columns: np.ndarray,
    offset: np.ndarray,
    tolerances_px: np.ndarray,
    shape: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns after shifting each pixel by `offset` times its tolerance."""
    offset_x, offset_y = offset
    shifted_rows = rows + offset_y * tolerances_px
    shifted_columns = columns + offset_x * tolerances_px
    return _round_and_clip(shifted_rows, shifted_columns, shape)


def _round_and_clip(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of the nearest pixels in an image of `shape`."""
    height, width = shape
    row_indices = np.rint(rows).clip(0, height - 1).astype(np.intp)
    column_indices = np.rint(columns).clip(0, width - 1).astype(np.intp)
    return row_indices, column_indices
