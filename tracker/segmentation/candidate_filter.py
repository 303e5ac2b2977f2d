"""Classify the candidates of one photograph as lesions, questionable or false positives."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from tracker.records import Calibration
from tracker.segmentation.outlines import Outlines
from tracker.segmentation.result import Segmentation

CLUSTER_RADIUS_MM = 3.0


@dataclass(frozen=True, eq=False)
class CandidateSelection:
    """The result of `filter_candidates`, with one bool per candidate."""

    is_retained: np.ndarray  # included or questionable
    is_included: np.ndarray  # included in the measurements


def compute_candidate_features(outlines: Outlines, segmentation: Segmentation) -> np.ndarray:
    """Compute the (n, 3) inputs of a `Calibration`: peak logit, log area and image logit."""
    peak_logits = _compute_peak_logits(outlines, segmentation.logits)
    log_areas = np.log(outlines.area[:, 0])
    image_logits = np.full(len(outlines), segmentation.retinopathy_logit)
    return np.column_stack([peak_logits, log_areas, image_logits])


def compute_candidate_logits(outlines: Outlines, segmentation: Segmentation) -> np.ndarray:
    """Compute the logit that each outline is a lesion of the segmentation's type.

    It is minus infinity where another type explains the outline better, so that a red dot is not
    counted both as a microaneurysm and as a haemorrhage.
    """
    calibration = segmentation.calibration
    weights = (calibration.peak_weight, calibration.area_weight, calibration.grade_weight)
    logits = calibration.intercept + compute_candidate_features(outlines, segmentation) @ weights
    mean_logits = _compute_mean_logits(outlines, segmentation.logits)
    for competing_logits in segmentation.competing_logits:
        logits[_compute_mean_logits(outlines, competing_logits) > mean_logits] = -np.inf
    return logits


def filter_candidates(
    logits: np.ndarray, centres_mm: np.ndarray, is_gradable: np.ndarray, calibration: Calibration
) -> CandidateSelection:
    """Select the candidates to include in the measurements, and those to retain as questionable.

    The decision depends only on a candidate and its neighbours, so a distant part of the image
    cannot suppress it. Where the image is ungradable, only included candidates are retained.

    Parameters
    ----------
    logits : (n,) ndarray
        The result of `compute_candidate_logits`.
    centres_mm : (n, 2) ndarray
        The position of each candidate.
    is_gradable : (n,) bool
        Whether the image is gradable at each position.
    calibration : Calibration
        The thresholds.
    """
    is_definite = logits >= calibration.definite_logit
    distances_mm, _ = KDTree(centres_mm[is_definite]).query(centres_mm)
    is_near_definite = distances_mm < CLUSTER_RADIUS_MM
    is_included = is_near_definite & (logits >= calibration.probable_logit)
    is_possible = is_gradable & (logits >= calibration.possible_logit)
    return CandidateSelection(is_retained=is_included | is_possible, is_included=is_included)


def _compute_peak_logits(outlines: Outlines, pixel_logits: np.ndarray) -> np.ndarray:
    x, y, outline_indices = outlines.samples.T
    peak_logits = np.full(len(outlines), -np.inf)
    np.maximum.at(peak_logits, outline_indices, pixel_logits[y, x])
    return peak_logits


def _compute_mean_logits(outlines: Outlines, pixel_logits: np.ndarray) -> np.ndarray:
    x, y, outline_indices = outlines.samples.T
    return np.bincount(outline_indices, pixel_logits[y, x]) / np.bincount(outline_indices)
