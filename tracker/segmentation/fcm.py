"""The `fcm` method: the FCM paper's clustering, with a revised candidate detector.

docs/methods.md lists the differences from the paper.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.anatomy.vessels import VESSEL_LEVEL, compute_vessel_map
from tracker.imaging.contrast import (
    blur_masked_image,
    downsample_image,
    quantize_contrast,
    upsample_image,
)
from tracker.imaging.frame import find_nonzero
from tracker.records import EXUDATE
from tracker.segmentation.cmeans import (
    compute_memberships,
    compute_texture_features,
    standardize_features,
)
from tracker.segmentation.outlines import MIN_AREA_PX
from tracker.segmentation.result import Segmentation

# Contrast is in the units of `normalize_illumination`. All values were chosen on IDRiD's training
# split.
YELLOW_WEIGHTS = np.array([[0.28, 1, -0.1]])  # The RGB mixture in which exudates are most distinct.
MIN_CORE_SIGNAL_TO_NOISE = 1.9
MIN_CORE_PEAK_FRACTION = 0.2  # of the brightest pixel nearby
# A pixel below this fraction of the core threshold is initialized in the background cluster.
MIN_THRESHOLD_FRACTION = 0.3

# An exudate has steep gradients throughout. Cotton wool spots and drusen have soft edges, and
# reflections lie along vessels.
MIN_GRADIENT = 0.13  # per pixel, multiplied by the local noise to the power of `NOISE_EXPONENT`
NOISE_EXPONENT = 0.35
VESSEL_PENALTY_SCALE = 48  # This mean of the vessel map multiplies the required gradient by e.

MIN_CLUSTER_SEED_STRENGTH = 1.6
CLUSTER_WINDOW_PX = 111
CLUSTER_GAIN = 1.6
LOGIT_PER_LOG_STRENGTH = 2.7
DISC_EXCLUSION_FACTOR = 1.3  # in disc radii. The pale ring around the disc is not exudate.
RIM_KERNEL_PX = 21
TEXTURE_WEIGHT = 0.1
# One weight per texture feature. Hue decides a tied vote, followed by the standard deviations.
VOTE_WEIGHTS = np.array([1.3, 1.1, 1.1, 1.0]) / 4.5


class _CandidatePixels(NamedTuple):
    """The pixels of all candidates, as (n,) arrays. A candidate is a core dilated by one pixel."""

    rows: np.ndarray
    columns: np.ndarray
    relative_brightness: np.ndarray  # 0 to 1
    strength: np.ndarray  # the candidate's mean gradient divided by the required gradient


def segment_exudates(preprocessed: PreprocessedImage) -> Segmentation:
    """Segment exudates without a network, by clustering the pixels of bright candidates."""
    shape = preprocessed.gradable.shape
    score = np.zeros(shape, np.float32)
    membership = np.zeros(shape, np.float32)
    logits = np.zeros(shape, np.float32)
    rows, columns, relative_brightness, strength = _detect_candidates(preprocessed)
    score[rows, columns] = 0.5 * np.minimum(strength, 1) ** 2 * relative_brightness

    is_accepted = strength >= 1
    if not is_accepted.any():
        return Segmentation(score, membership, logits, EXUDATE.calibration)
    rows = rows[is_accepted]
    columns = columns[is_accepted]
    relative_brightness = relative_brightness[is_accepted]
    strength = strength[is_accepted]

    texture_features = compute_texture_features(preprocessed.frame.pixels, rows, columns)
    is_exudate, mean_membership = _classify_by_vote(texture_features, relative_brightness)
    # The outline, at a membership of 0.5, must agree with the vote.
    membership[rows, columns] = np.where(
        is_exudate, np.maximum(mean_membership, 0.51), np.minimum(mean_membership, 0.49)
    )
    # A candidate of strength 1 is likely, and one that is a third stronger is nearly certain.
    candidate_score = 1 - 0.28 / strength**4
    score[rows, columns] = candidate_score * np.where(is_exudate, 1, mean_membership)
    logits[rows, columns] = LOGIT_PER_LOG_STRENGTH * np.log(strength)
    return Segmentation(score, membership, logits, EXUDATE.calibration)


def _classify_by_vote(
    texture_features: np.ndarray, relative_brightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cluster once per feature. Return each pixel's majority vote and its mean membership."""
    weighted_features = TEXTURE_WEIGHT * standardize_features(texture_features)
    memberships = np.array(
        [
            compute_memberships(np.stack([feature, relative_brightness]), relative_brightness)
            for feature in weighted_features
        ]
    )
    vote_fraction = VOTE_WEIGHTS @ (memberships > 0.5)
    return vote_fraction > 0.5, VOTE_WEIGHTS @ memberships


def _detect_candidates(preprocessed: PreprocessedImage) -> _CandidatePixels:
    quantized_contrast = quantize_contrast(preprocessed.contrast[..., 1])
    vessel_map = compute_vessel_map(quantized_contrast, preprocessed.frame.field_mask)
    search_mask = _compute_search_mask(preprocessed, vessel_map)
    brightness = _compute_brightness(preprocessed.contrast)
    noise = _estimate_noise(brightness, search_mask)

    local_peak = cv2.dilate(brightness, np.ones((15, 15), np.uint8))
    threshold = np.maximum(MIN_CORE_SIGNAL_TO_NOISE * noise, MIN_CORE_PEAK_FRACTION * local_peak)
    core_mask = (brightness > threshold) & search_mask
    _, core_labels = cv2.connectedComponents(core_mask.view(np.uint8))
    candidate_labels = cv2.dilate(core_labels.astype(np.float32), np.ones((3, 3), np.uint8))
    rows, columns = find_nonzero(candidate_labels > 0)
    pixel_labels = candidate_labels[rows, columns].astype(np.intp)
    is_core = core_labels[rows, columns] > 0
    core_areas_px = np.bincount(pixel_labels, is_core)

    def compute_core_means(image: np.ndarray) -> np.ndarray:
        sums = np.bincount(pixel_labels, image[rows, columns] * is_core)
        return sums / np.maximum(core_areas_px, 1)

    mean_gradient = compute_core_means(_compute_gradient_magnitude(brightness))
    mean_vessel_level = compute_core_means(cv2.blur(vessel_map, (15, 15)))
    required_gradient = MIN_GRADIENT * (compute_core_means(noise) + 1e-3) ** NOISE_EXPONENT
    required_gradient *= np.exp(mean_vessel_level / VESSEL_PENALTY_SCALE)
    candidate_strength = mean_gradient / required_gradient * (core_areas_px >= MIN_AREA_PX)
    strength = candidate_strength[pixel_labels]

    # Exudates occur in clusters, so a candidate near a strong one needs a lower gradient.
    seed_mask = np.zeros(brightness.shape, np.uint8)
    seed_mask[rows, columns] = strength >= MIN_CLUSTER_SEED_STRENGTH
    cluster_mask = cv2.dilate(seed_mask, np.ones((CLUSTER_WINDOW_PX, CLUSTER_WINDOW_PX), np.uint8))
    is_in_cluster = np.bincount(pixel_labels, cluster_mask[rows, columns]) > 0
    strength *= np.where(is_in_cluster[pixel_labels], CLUSTER_GAIN, 1)

    threshold_fraction = brightness[rows, columns] / threshold[rows, columns]
    relative_brightness = np.clip(threshold_fraction - MIN_THRESHOLD_FRACTION, 0, 1)
    return _CandidatePixels(rows, columns, relative_brightness, strength)


def _compute_search_mask(preprocessed: PreprocessedImage, vessel_map: np.ndarray) -> np.ndarray:
    """Return the bool mask of the field of view without its rim, the disc and the vessels."""
    field_mask = preprocessed.frame.field_mask.view(np.uint8)
    rim_kernel = np.ones((RIM_KERNEL_PX, RIM_KERNEL_PX), np.uint8)
    retina_mask = cv2.erode(field_mask, rim_kernel, borderValue=0)
    preprocessed.clear_disc(retina_mask, DISC_EXCLUSION_FACTOR)
    vessel_mask = (vessel_map > VESSEL_LEVEL).view(np.uint8)
    # Closing includes the bright reflection along the centre line of a vessel.
    vessel_mask = cv2.morphologyEx(vessel_mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    return retina_mask > vessel_mask


def _compute_brightness(contrast: np.ndarray) -> np.ndarray:
    """Compute each pixel's yellow contrast relative to the local background."""
    brightness = cv2.GaussianBlur(cv2.transform(contrast, YELLOW_WEIGHTS), (0, 0), 0.9)
    background = downsample_image(np.clip(brightness, -0.15, 0.15), 4)
    background = cv2.GaussianBlur(background, (0, 0), 5)
    brightness -= upsample_image(background, brightness.shape)
    return brightness


def _estimate_noise(brightness: np.ndarray, search_mask: np.ndarray) -> np.ndarray:
    """Estimate the local standard deviation of `brightness` in the absence of lesions."""
    deviations = np.abs(brightness[2::4, 2::4])
    sample_mask = search_mask[2::4, 2::4]
    median_deviation = 1.0
    if sample_mask.any():
        median_deviation = float(np.median(deviations[sample_mask])) + 1e-3
    clipped_deviations = np.minimum(deviations, 3 * median_deviation)
    local_deviation = blur_masked_image(clipped_deviations, sample_mask, 8)
    # The factor 1.48 converts a median absolute deviation to a standard deviation.
    noise = 1.48 * (0.85 * local_deviation + 0.15 * median_deviation)
    return upsample_image(noise, brightness.shape)


def _compute_gradient_magnitude(brightness: np.ndarray) -> np.ndarray:
    """Compute the gradient magnitude, per pixel, of the positive part of `brightness`."""
    positive_brightness = np.maximum(brightness, 0)
    gradient_y = cv2.Sobel(positive_brightness, -1, 0, 1, scale=1 / 8)
    gradient_x = cv2.Sobel(positive_brightness, -1, 1, 0, scale=1 / 8)
    return cv2.magnitude(gradient_y, gradient_x)
