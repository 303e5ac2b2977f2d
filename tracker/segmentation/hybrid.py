"""The default `hybrid` method: the network detects lesions, and fuzzy C-means outlines them."""

from dataclasses import replace

import cv2
import numpy as np

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.imaging.frame import find_nonzero
from tracker.records import Polarity
from tracker.segmentation.cmeans import (
    compute_memberships,
    compute_texture_features,
    standardize_features,
)
from tracker.segmentation.result import Segmentation
from tracker.segmentation.rtcnet import MIN_DETECTION_SCORE

MIN_CANDIDATE_SCORE = 0.03
MIN_RESCALED_PEAK = 0.6  # The scores of a fainter candidate are scaled up to this peak.
# Feature weights, relative to a weight of 1 for the network's score, which ranges from 0 to 1.
CONTRAST_WEIGHT = 0.3
TEXTURE_WEIGHT = 0.04
# Most candidate pixels have a high score, which would otherwise move the boundary too far inward.
SCORE_EXPONENT = 0.6


def outline_lesions(
    segmentation: Segmentation, preprocessed: PreprocessedImage, polarity: Polarity
) -> Segmentation:
    """Replace the membership of a network's segmentation by that of fuzzy C-means."""
    score = segmentation.score
    membership = np.zeros_like(score)
    rows, columns, peak_scores = _find_candidate_pixels(score)
    if len(rows) > 0:
        # Faint and bright candidates are outlined alike. `filter_candidates` selects among them.
        rescaled_scores = score[rows, columns] * np.maximum(MIN_RESCALED_PEAK / peak_scores, 1)
        lesion_contrast = polarity.value * preprocessed.contrast[..., 1]
        peak_ratios = compute_peak_ratio(lesion_contrast, rows, columns)
        texture_features = compute_texture_features(preprocessed.frame.pixels, rows, columns)
        features = np.vstack(
            [
                rescaled_scores**SCORE_EXPONENT,
                CONTRAST_WEIGHT * peak_ratios,
                TEXTURE_WEIGHT * standardize_features(texture_features),
            ]
        )
        membership[rows, columns] = compute_memberships(features, rescaled_scores)
    return replace(segmentation, membership=membership)


def compute_peak_ratio(
    green_contrast: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Compute the contrast at n pixels as a fraction of the local maximum, from 0 to 1.

    The ratio puts the boundaries of faint and bright lesions at the same relative level.
    """
    smoothed = cv2.blur(np.ascontiguousarray(green_contrast), (3, 3))
    local_peaks = cv2.dilate(smoothed, np.ones((9, 9), np.uint8))[rows, columns]
    return np.clip(smoothed[rows, columns] / np.maximum(local_peaks, 0.1), 0, 1)


def _find_candidate_pixels(score: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each candidate pixel's row and column, and the peak score of its component."""
    candidate_mask = score > MIN_CANDIDATE_SCORE
    label_count, labels = cv2.connectedComponents(candidate_mask.view(np.uint8))
    rows, columns = find_nonzero(candidate_mask)
    pixel_labels = labels[rows, columns]
    component_peaks = np.zeros(label_count, np.float32)
    np.maximum.at(component_peaks, pixel_labels, score[rows, columns])
    peak_scores = component_peaks[pixel_labels]
    is_detected = peak_scores > MIN_DETECTION_SCORE
    return rows[is_detected], columns[is_detected], peak_scores[is_detected]
