"""Classify each region of an outline as present, absent or unassessable in another photograph."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import cv2
import numpy as np

from tracker.comparison.normalization import NormalizedPair, normalize_image_pair
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.comparison.unmatched_regions import UnmatchedRegions, find_unmatched_regions
from tracker.features import ImageFeatures, sample_nearest
from tracker.registration.transform import Alignment
from tracker.segmentation.outlines import Outlines

NOISE_PATCH_AREA_PX = 60  # The approximate area to which the noise estimate applies.
MAX_NOISE_PATCHES = 8


class PresenceLabel(IntEnum):
    """The presence of a point of exudate in the other photograph. The values are stored."""

    NOT_GRADABLE = 0  # The position is outside the frame, or ungradable.
    OCCLUDED = 1  # Blood, shadow, haze or flare covers the position.
    UNCERTAIN = 2  # Not visible, but noise could explain that.
    FAINT = 3  # Visible with a lower contrast, and not outlined.
    VISIBLE = 4  # Visible with a similar contrast, and not outlined.
    OUTLINED = 5
    LIKELY_ABSENT = 6  # The difference is only slightly above the noise.
    ABSENT = 7


@dataclass(frozen=True, eq=False)
class PresenceLabels:
    """A uint8 `PresenceLabel` for each of the `Outlines.samples` of each of two photographs."""

    first: np.ndarray
    second: np.ndarray
    blur_px: float  # the blur of the second relative to the first; negative if it is sharper

    def swap_images(self) -> "PresenceLabels":
        """Return the same comparison with the first and second photographs exchanged."""
        return PresenceLabels(self.second, self.first, -self.blur_px)

    def to_json(self) -> list[Any]:
        """Serialize the labels for storage, with one digit per label."""
        return [_encode_digits(self.first), _encode_digits(self.second), self.blur_px]

    @classmethod
    def from_json(cls, values: list[Any]) -> "PresenceLabels":
        """Deserialize the result of `to_json`."""
        first_digits, second_digits, blur_px = values
        return cls(_decode_digits(first_digits), _decode_digits(second_digits), blur_px)


def compare_outlines(
    first: ImageFeatures,
    second: ImageFeatures,
    alignment: Alignment,
    corners: np.ndarray,
    thresholds: Thresholds,
) -> PresenceLabels:
    """Classify the outlines of each photograph as present, absent or unassessable in the other.

    Parameters
    ----------
    first, second : ImageFeatures
        Two analysed photographs of one eye.
    alignment : Alignment
        The transforms between their frames.
    corners : (n, 2) ndarray
        Vessel keypoints in pixels of the first frame, at which sharpness is compared.
    thresholds : Thresholds
        The criteria for absence.
    """
    if len(first.outlines) == 0 and len(second.outlines) == 0:
        return PresenceLabels(np.zeros(0, np.uint8), np.zeros(0, np.uint8), 0.0)
    pair = normalize_image_pair(first, second, alignment, corners)
    return PresenceLabels(
        _label_samples(pair, alignment, first.outlines, thresholds, is_second_image=False),
        _label_samples(pair, alignment, second.outlines, thresholds, is_second_image=True),
        pair.blur_px,
    )


def classify_regions(
    regions: UnmatchedRegions, blur_px: float, gaze_shift_mm: float, thresholds: Thresholds
) -> np.ndarray:
    """Return the uint8 `PresenceLabel` of each region, from the first rule that matches it.

    Parameters
    ----------
    regions : UnmatchedRegions
        The regions that are outlined in only one photograph.
    blur_px : float
        The relative blur of the two photographs.
    gaze_shift_mm : float
        The eye's movement between the photographs. Reflections move with the gaze, so a larger
        shift makes an absence less significant.
    thresholds : Thresholds
        The criteria for absence.
    """
    quality_weight = np.clip(2 * regions.quality / thresholds.trusted_quality - 1, 0, 1)
    gaze_penalty = max(1, gaze_shift_mm / thresholds.max_gaze_shift_mm)
    significance = compute_contrast_to_noise(regions) * quality_weight / gaze_penalty
    max_residual_contrast = thresholds.max_residual_fraction * regions.contrast
    occlusion = np.maximum(regions.background_difference, -regions.other_contrast)
    max_occlusion = np.maximum(thresholds.max_background_difference, regions.contrast / 2)
    # Blur erases a region that is smaller than the blur's disc.
    min_area_px = thresholds.min_region_area_px + np.pi * blur_px**2
    rules = [
        (PresenceLabel.VISIBLE, regions.other_contrast > MAJORITY_FRACTION * regions.contrast),
        (PresenceLabel.FAINT, regions.other_contrast > max_residual_contrast),
        (PresenceLabel.FAINT, regions.other_score > thresholds.max_residual_fraction),
        (PresenceLabel.OCCLUDED, occlusion > max_occlusion),
        (PresenceLabel.OCCLUDED, quality_weight == 0),
        # Dust and hot pixels keep their position on the sensor while the retina moves.
        (PresenceLabel.UNCERTAIN, regions.sensor_contrast > max_residual_contrast),
        (PresenceLabel.UNCERTAIN, regions.area_px < min_area_px),
        (PresenceLabel.ABSENT, significance >= thresholds.definite_contrast_to_noise),
        (PresenceLabel.LIKELY_ABSENT, significance >= thresholds.min_contrast_to_noise),
    ]
    labels, conditions = zip(*rules, strict=True)
    return np.select(conditions, labels, PresenceLabel.UNCERTAIN).astype(np.uint8)


def compute_contrast_to_noise(regions: UnmatchedRegions) -> np.ndarray:
    """Divide each region's loss of contrast in the other photograph by the noise of its mean.

    The noise of neighbouring patches is correlated, so the ratio improves only with the fourth root
    of the number of patches in a region, and only up to `MAX_NOISE_PATCHES`.
    """
    patch_count = np.minimum(regions.area_px / NOISE_PATCH_AREA_PX, MAX_NOISE_PATCHES)
    return (regions.contrast - regions.other_contrast) / regions.noise * patch_count**0.25


def _label_samples(
    pair: NormalizedPair,
    alignment: Alignment,
    outlines: Outlines,
    thresholds: Thresholds,
    *,
    is_second_image: bool,
) -> np.ndarray:
    """Return the `PresenceLabel` of each of `outlines.samples`, for one image of `pair`."""
    centres = outlines.centre
    sample_points = outlines.samples[:, :2]
    outline_indices = outlines.samples[:, 2]
    if is_second_image:
        centres = alignment.to_first(centres)
        sample_points = alignment.to_first(sample_points)

    warped = find_unmatched_regions(pair, alignment, centres, is_second_image=is_second_image)
    region_labels = classify_regions(warped.regions, pair.blur_px, pair.gaze_shift_mm, thresholds)
    region_labels = np.append(region_labels, PresenceLabel.OUTLINED)  # for a region index of -1
    presence_image = np.zeros(pair.overlap_mask.shape, np.uint8)
    presence_image[warped.rows, warped.columns] = region_labels[warped.region_index]

    # After warping, a sample can lie just outside its outline. It then takes an adjacent label.
    labels = sample_nearest(presence_image, sample_points)
    adjacent_labels = sample_nearest(cv2.dilate(presence_image, None), sample_points)
    labels = np.where(labels, labels, adjacent_labels)

    is_assessable = sample_nearest(pair.overlap_mask, sample_points)
    is_assessable &= warped.is_localized[outline_indices]
    # An outline that lies mostly outside the overlap is not assessed from its remaining part.
    assessable_counts = np.bincount(outline_indices, is_assessable)
    is_mostly_assessable = assessable_counts > np.bincount(outline_indices) / 2
    is_assessable &= is_mostly_assessable[outline_indices]
    labels[~is_assessable] = PresenceLabel.NOT_GRADABLE
    return labels


def _encode_digits(labels: np.ndarray) -> str:
    return (labels + ord("0")).tobytes().decode()


def _decode_digits(digits: str) -> np.ndarray:
    return np.frombuffer(digits.encode(), np.uint8) - ord("0")
