"""Select the reference image for each location: the most recent image with a clear view of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracker import etdrs
from tracker.comparison.presence import PresenceLabels
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression.registered_image import RegisteredImage

# Compares an earlier image with a later one. Returns None if they cannot be aligned.
CompareImages = Callable[[RegisteredImage, RegisteredImage], PresenceLabels | None]

NO_IMAGE = -1  # the missing value in an array of image indices
QUALITY_EPSILON = 1e-6  # prevents division by zero in a quality ratio
# An older image must improve on more than this fraction of the macula to justify an alignment.
MIN_MACULA_FRACTION = 0.05


class ReferenceSelection(NamedTuple):
    """The index of the reference image at each location, or `NO_IMAGE`."""

    macula_image_indices: np.ndarray  # one for each of `etdrs.MACULA_POINTS_MM`
    outline_image_indices: np.ndarray  # one for each outline location
    outline_quality_ratios: np.ndarray  # the later image's quality over the reference's, likewise


def select_reference_images(
    image: RegisteredImage,
    outline_locations_mm: np.ndarray,
    is_untracked: np.ndarray,
    earlier_images: Sequence[RegisteredImage],
    compare_images: CompareImages,
    thresholds: Thresholds,
) -> ReferenceSelection:
    """Select a reference image for each macula point and each outline location of `image`.

    The search runs from the most recent image backwards, until the reference's quality at the
    location is at least `MAJORITY_FRACTION` of that of `image`. An older image replaces the
    reference only if it is clearly better there.

    Parameters
    ----------
    image : RegisteredImage
        An image of the current visit.
    outline_locations_mm : ndarray, shape (n, 2)
        The locations of its outlines on the eye map.
    is_untracked : ndarray of bool, shape (n,)
        Whether the outline at each location overlaps no track. Only these justify aligning an
        older image, since the others are compared with the source image of their track.
    earlier_images : sequence of RegisteredImage
        The candidates, oldest first.
    compare_images : callable
        Returns the `PresenceLabels` of two images, or None if they cannot be aligned.
    thresholds : Thresholds
        Supplies `max_blur_px`.
    """
    macula_point_count = len(etdrs.MACULA_POINTS_MM)
    locations_mm = np.vstack([etdrs.MACULA_POINTS_MM, outline_locations_mm])
    quality = image.sample_quality(locations_mm)
    reference_quality = np.zeros(len(locations_mm))
    reference_indices = np.full(len(locations_mm), NO_IMAGE)
    for candidate in reversed(earlier_images):
        needs_reference = reference_quality < MAJORITY_FRACTION * quality
        if not needs_reference.any():
            break
        candidate_quality = np.zeros(len(locations_mm))
        candidate_quality[needs_reference] = candidate.sample_quality(locations_mm[needs_reference])

        # Alignment is expensive, so the quality maps alone decide whether to attempt it.
        is_better = MAJORITY_FRACTION * candidate_quality > reference_quality
        improves_macula = is_better[:macula_point_count].mean() > MIN_MACULA_FRACTION
        improves_untracked_outline = (is_better[macula_point_count:] & is_untracked).any()
        is_most_recent = candidate is earlier_images[-1]
        if not (improves_macula or improves_untracked_outline or is_most_recent):
            continue
        presence = compare_images(candidate, image)
        if presence is None:
            continue

        candidate_quality /= compute_sharpness_factor(presence.blur_px, thresholds)
        is_better = MAJORITY_FRACTION * candidate_quality > reference_quality
        reference_quality[is_better] = candidate_quality[is_better]
        reference_indices[is_better] = candidate.image_index
    quality_ratios = quality / np.maximum(reference_quality, QUALITY_EPSILON)
    return ReferenceSelection(
        macula_image_indices=reference_indices[:macula_point_count],
        outline_image_indices=reference_indices[macula_point_count:],
        outline_quality_ratios=quality_ratios[macula_point_count:],
    )


def compute_sharpness_factor(blur_px: float, thresholds: Thresholds) -> float:
    """Return the factor that corrects a quality ratio for blur, which quality maps can miss.

    `blur_px` is positive if the later image is the more blurred, and negative if it is the sharper.
    """
    if abs(blur_px) < thresholds.max_blur_px:
        return 1.0
    return 0.5 if blur_px > 0 else 2.0
