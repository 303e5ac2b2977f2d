"""Warp two photographs into a common frame, and match their sharpness and contrast."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tracker.anatomy.quality import QUALITY_REDUCTION
from tracker.features import ImageFeatures, sample_nearest
from tracker.imaging.contrast import (
    MAX_QUANTIZED_BACKGROUND,
    QUANTIZED_ZERO,
    dequantize_contrast,
    downsample_image,
    upsample_image,
)
from tracker.registration.estimate import extract_patches
from tracker.registration.transform import Alignment, build_remap_grid

BASE_SIGMA_PX = 0.9  # Applied to both images, to suppress noise and compression artefacts.
CANDIDATE_SIGMAS_PX = (0.8, 1.2, 1.7, 2.3, 3.0, 4.0, 5.5)
MAX_SHARPNESS_PATCHES = 120
SHARPNESS_PATCH_SIZE_PX = 40
SHARPNESS_PATCH_MARGIN_PX = 10

COARSE_REDUCTION = 4  # Downsampling factor of background, gain and noise, which vary slowly.
MIN_VESSEL_CONTRAST = 0.1
GAIN_RATIO_RANGE = (0.2, 5)
PRIOR_WEIGHT = 0.02  # of the fallback value in a local mean
# Twice the margin that is removed from the overlap, because illumination and focus degrade there.
OVERLAP_KERNEL_PX = 25
# Up to this distance inside that margin, haze can still erase an exudate and preserve a vessel.
RIM_WIDTH_PX = 70


@dataclass(frozen=True, eq=False)
class NormalizedImage:
    """One photograph's maps in the common frame."""

    labels: np.ndarray  # uint16 label image
    score: np.ndarray  # uint8
    green: np.ndarray  # green contrast at the matched sharpness
    background: np.ndarray  # coarse: the contrast of the nearby retina without vessels or lesions
    gain: np.ndarray  # coarse: equalizes the contrast of the same vessels in both images

    def sample_contrast(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the gain-corrected contrast of the given pixels against the local background."""
        coarse_index = (rows // COARSE_REDUCTION, columns // COARSE_REDUCTION)
        return (self.green[rows, columns] - self.background[coarse_index]) * self.gain[coarse_index]


@dataclass(frozen=True, eq=False)
class NormalizedPair:
    """Two photographs in the frame of the first.

    Maps are (rows, columns), and coarse maps are downsampled by `COARSE_REDUCTION`. The contrast of
    a large vein is −1.
    """

    first: NormalizedImage
    second: NormalizedImage
    overlap_mask: np.ndarray  # where both are gradable
    noise: np.ndarray  # coarse: the difference between the images where there is no lesion
    quality: np.ndarray  # coarse: the lower of the two qualities, from 0 to 1
    blur_px: float  # the sigma applied to the sharper image; positive if that is the first
    gaze_shift_mm: float  # the distance on the retina between the centres of the two frames


def normalize_image_pair(
    first: ImageFeatures, second: ImageFeatures, alignment: Alignment, corners: np.ndarray
) -> NormalizedPair:
    """Warp the second photograph into the first frame, and match their sharpness and contrast.

    Parameters
    ----------
    first, second : ImageFeatures
        Two analysed photographs of one eye.
    alignment : Alignment
        The transforms between their frames.
    corners : (n, 2) ndarray
        Vessel keypoints in pixels of the first frame, at which sharpness is compared.
    """
    first_gradable = first.get_gradable_mask().view(np.uint8)
    remap_grid = build_remap_grid(alignment.to_second, first_gradable.shape)

    def warp_image(image: np.ndarray, interpolation: int, border_value: int = 0) -> np.ndarray:
        return cv2.remap(image, remap_grid, None, interpolation, borderValue=border_value)

    second_gradable = warp_image(second.get_gradable_mask().view(np.uint8), cv2.INTER_NEAREST)
    kernel = np.ones((OVERLAP_KERNEL_PX, OVERLAP_KERNEL_PX), np.uint8)
    overlap_mask = cv2.erode(first_gradable & second_gradable, kernel, borderValue=0).view(bool)
    first_labels = first.get_label_image()
    second_labels = warp_image(second.get_label_image(), cv2.INTER_NEAREST)
    first_score = first.get_map("score")
    second_score = warp_image(second.get_map("score"), cv2.INTER_LINEAR)
    first_quantized = first.get_map("contrast")
    second_quantized = warp_image(second.get_map("contrast"), cv2.INTER_LINEAR, QUANTIZED_ZERO)

    # Match the sharpness.
    patch_centres = corners[sample_nearest(overlap_mask, corners)][:MAX_SHARPNESS_PATCHES]
    blur_px = _estimate_relative_blur(first_quantized, second_quantized, patch_centres)
    first_green = _blur_image(dequantize_contrast(first_quantized), max(blur_px, 0))
    second_green = _blur_image(dequantize_contrast(second_quantized), max(-blur_px, 0))

    # Match the contrast, on the coarse grid and away from lesions.
    coarse_overlap_mask = overlap_mask[
        COARSE_REDUCTION // 2 :: COARSE_REDUCTION, COARSE_REDUCTION // 2 :: COARSE_REDUCTION
    ]
    lesion_free_mask = coarse_overlap_mask & ~_find_cells_near_lesions(first_labels, second_labels)
    first_coarse = downsample_image(first_green, COARSE_REDUCTION)
    second_coarse = downsample_image(second_green, COARSE_REDUCTION)
    first_background = _estimate_background(first_coarse, lesion_free_mask)
    second_background = _estimate_background(second_coarse, lesion_free_mask)
    first_contrast = first_coarse - first_background
    second_contrast = second_coarse - second_background
    gain = _estimate_gain(first_contrast, second_contrast, lesion_free_mask)
    noise = _estimate_noise(first_contrast * gain, second_contrast / gain, lesion_free_mask)

    min_quality = _compute_min_quality(first, second, remap_grid)
    second_centre = alignment.to_first(second.centre[None])[0]
    return NormalizedPair(
        first=NormalizedImage(first_labels, first_score, first_green, first_background, gain),
        second=NormalizedImage(
            second_labels, second_score, second_green, second_background, 1 / gain
        ),
        overlap_mask=overlap_mask,
        noise=noise,
        quality=min_quality * _compute_rim_weights(coarse_overlap_mask),
        blur_px=blur_px,
        gaze_shift_mm=math.dist(second_centre, first.centre) / first.metadata.px_per_mm,
    )


def _blur_image(image: np.ndarray, extra_sigma_px: float) -> np.ndarray:
    """Apply a Gaussian blur that combines `BASE_SIGMA_PX` and `extra_sigma_px`."""
    return cv2.GaussianBlur(image, (0, 0), float(np.hypot(BASE_SIGMA_PX, extra_sigma_px)))


def _estimate_relative_blur(
    first_quantized: np.ndarray, second_quantized: np.ndarray, patch_centres: np.ndarray
) -> float:
    """Return the sigma, in pixels, that maximizes the correlation of the vessels in two images.

    It is positive if the first image needs the blur, and negative if the second does.
    """
    if len(patch_centres) == 0:
        return 0.0
    first_patches = _extract_vessel_patches(first_quantized, patch_centres)
    second_patches = _extract_vessel_patches(second_quantized, patch_centres)
    first_vectors = _compute_patch_vectors(first_patches, 0)
    second_vectors = _compute_patch_vectors(second_patches, 0)

    best_blur_px = 0.0
    best_correlation = (first_vectors * second_vectors).sum()
    searches = ((1, first_patches, second_vectors), (-1, second_patches, first_vectors))
    for sign, patches, reference_vectors in searches:
        for index, sigma_px in enumerate(CANDIDATE_SIGMAS_PX):
            correlation = (_compute_patch_vectors(patches, sigma_px) * reference_vectors).sum()
            if correlation > best_correlation:
                best_blur_px = sign * sigma_px
                best_correlation = correlation
            elif index >= 2:  # The two smallest sigmas never end the search.
                break
    return best_blur_px


def _extract_vessel_patches(quantized_contrast: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return (n, size, size) patches in which bright structures are clipped."""
    patches = extract_patches(quantized_contrast, centres, SHARPNESS_PATCH_SIZE_PX)
    return np.minimum(patches, MAX_QUANTIZED_BACKGROUND)


def _compute_patch_vectors(patches: np.ndarray, extra_sigma_px: float) -> np.ndarray:
    """Blur the patches, and return the interior of each as a zero-mean unit vector."""
    # One call blurs all patches, stacked vertically. The margin absorbs the leakage between them.
    stacked_patches = patches.reshape(-1, SHARPNESS_PATCH_SIZE_PX)
    blurred_patches = _blur_image(stacked_patches, extra_sigma_px).reshape(patches.shape)
    interior = slice(SHARPNESS_PATCH_MARGIN_PX, -SHARPNESS_PATCH_MARGIN_PX)
    vectors = blurred_patches[:, interior, interior].reshape(len(patches), -1)
    vectors = vectors - vectors.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _find_cells_near_lesions(first_labels: np.ndarray, second_labels: np.ndarray) -> np.ndarray:
    """Return a coarse bool mask of the cells in or next to an outline of either image."""
    lesion_mask = (first_labels | second_labels) > 0
    lesion_coverage = downsample_image(lesion_mask * np.uint8(255), COARSE_REDUCTION)
    return cv2.dilate(lesion_coverage, np.ones((3, 3), np.uint8)) > 0


def _compute_local_mean(
    image: np.ndarray, mask: np.ndarray, sigma: float, fallback: float
) -> np.ndarray:
    """Compute a Gaussian mean under `mask`. It tends to `fallback` where the mask is sparse."""
    weights = mask.astype(np.float32)
    box_width = round(sigma * 1.22) * 2 + 1  # Two passes of this box approximate the Gaussian.
    box_size = (box_width, box_width)
    weighted_sum = cv2.blur(cv2.blur(image * weights, box_size), box_size)
    weight_sum = cv2.blur(cv2.blur(weights, box_size), box_size)
    return (weighted_sum + PRIOR_WEIGHT * fallback) / (weight_sum + PRIOR_WEIGHT)


def _estimate_background(contrast: np.ndarray, lesion_free_mask: np.ndarray) -> np.ndarray:
    """Estimate the local mean contrast of the retina, excluding lesions and vessels."""
    initial_estimate = _compute_local_mean(contrast, lesion_free_mask, sigma=4, fallback=0)
    background_mask = lesion_free_mask & (contrast > initial_estimate - MIN_VESSEL_CONTRAST)
    return _compute_local_mean(contrast, background_mask, sigma=3, fallback=0)


def _estimate_gain(
    first_contrast: np.ndarray, second_contrast: np.ndarray, lesion_free_mask: np.ndarray
) -> np.ndarray:
    """Estimate the gain for which `first * gain` and `second / gain` have equally dark vessels."""
    is_dark_on_average = first_contrast + second_contrast < -2 * MIN_VESSEL_CONTRAST
    is_dark_in_both = np.maximum(first_contrast, second_contrast) < 0
    vessel_mask = lesion_free_mask & is_dark_on_average & is_dark_in_both
    if not vessel_mask.any():
        return np.ones_like(first_contrast)

    def compute_vessel_contrast(contrast: np.ndarray) -> np.ndarray:
        global_mean = float(contrast[vessel_mask].mean())
        return _compute_local_mean(-contrast, vessel_mask, sigma=10, fallback=-global_mean)

    ratio = compute_vessel_contrast(second_contrast) / compute_vessel_contrast(first_contrast)
    return np.sqrt(np.clip(ratio, *GAIN_RATIO_RANGE))


def _estimate_noise(
    first_contrast: np.ndarray, second_contrast: np.ndarray, lesion_free_mask: np.ndarray
) -> np.ndarray:
    """Estimate the local difference in positive contrast where there is no exudate.

    The mean is taken over fourth powers, to give weight to rare, large differences: specular
    reflections move with the illumination, and the few that resemble exudates lie among many that
    do not.
    """
    differences = np.maximum(first_contrast, 0) - np.maximum(second_contrast, 0)
    fourth_powers = np.square(np.square(differences))
    global_mean = float(fourth_powers[lesion_free_mask].mean()) if lesion_free_mask.any() else 1.0
    local_mean = _compute_local_mean(
        fourth_powers, lesion_free_mask, sigma=10, fallback=global_mean
    )
    return np.sqrt(np.sqrt(np.abs(local_mean))) + 1e-3


def _compute_min_quality(
    first: ImageFeatures, second: ImageFeatures, remap_grid: np.ndarray
) -> np.ndarray:
    """Compute a coarse map of the lower of the two qualities, from 0 to 1.

    `remap_grid` contains the position in the second frame of each pixel of the first.
    """
    step = QUALITY_REDUCTION
    quality_grid = (remap_grid[step // 2 :: step, step // 2 :: step] + 0.5) / step - 0.5
    second_quality = cv2.remap(second.quality, quality_grid, None, cv2.INTER_LINEAR)
    min_quality = np.minimum(first.quality, second_quality) / np.float32(255)
    height, width = remap_grid.shape[:2]
    return upsample_image(min_quality, (height // COARSE_REDUCTION, width // COARSE_REDUCTION))


def _compute_rim_weights(coarse_overlap_mask: np.ndarray) -> np.ndarray:
    """Compute weights that rise from 1/3 at the edge of the overlap to 1 at `RIM_WIDTH_PX`."""
    padded_mask = np.pad(coarse_overlap_mask, 1).view(np.uint8)
    distance_cells = cv2.distanceTransform(padded_mask, cv2.DIST_L2, 3)[1:-1, 1:-1]
    slope_per_cell = 2 / 3 * COARSE_REDUCTION / RIM_WIDTH_PX
    return np.minimum(1 / 3 + distance_cells * slope_per_cell, 1)
