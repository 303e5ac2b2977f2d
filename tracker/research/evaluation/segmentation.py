"""Score predicted lesions against ground-truth masks, at each photograph's full size."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tracker.analysis import Analysis
from tracker.io.masks import read_mask
from tracker.records import EXUDATE
from tracker.research.evaluation.metrics import (
    Score,
    compute_auc,
    compute_bootstrap_score,
    compute_pooled_ratio,
)

HISTOGRAM_BINS = 2000
CHALLENGE_THRESHOLD_COUNT = 11
# A component is matched if the other mask covers this fraction of it. In the extended metrics,
# all pixels of a matched component are true positives.
MIN_OVERLAP_FRACTION = 0.2


class Ratio(NamedTuple):
    """One photograph's contribution to a pooled ratio."""

    numerator: int
    denominator: int


class ConfusionMatrix(NamedTuple):
    """Pixel counts."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int


class MatchCounts(NamedTuple):
    """The counts of one photograph, from which every segmentation metric is computed."""

    histograms: np.ndarray  # (2, HISTOGRAM_BINS): scores of the true pixels, and of all pixels
    dice: Ratio
    extended_confusion: ConfusionMatrix
    lesion_recall: Ratio
    lesion_precision: Ratio
    predicted_area_mm2: float
    has_lesions: bool
    is_gradable: bool


def count_matches(
    analysis: Analysis, mask_path: Path | None, lesion_type: str = EXUDATE.name
) -> MatchCounts:
    """Compare an analysis with the ground truth of one type; `mask_path` is None if it is empty."""
    true_mask = read_mask(mask_path, analysis.features.metadata.crop.photo_size)
    predicted_mask = analysis.get_mask(lesion_type)
    score = analysis.get_score(lesion_type)
    all_histogram = _compute_histogram(score, None)
    true_histogram = _compute_histogram(score, true_mask.view(np.uint8))

    intersection = predicted_mask & true_mask
    total_area_px = _count_pixels(predicted_mask) + _count_pixels(true_mask)
    dice = Ratio(2 * _count_pixels(intersection), total_area_px)

    matched_true_mask, recall = _match_components(true_mask, predicted_mask)
    matched_predicted_mask, precision = _match_components(predicted_mask, true_mask)
    matched_mask = intersection | matched_true_mask | matched_predicted_mask
    true_positives = _count_pixels(matched_mask)
    false_negatives = _count_pixels(true_mask & ~matched_mask)
    false_positives = _count_pixels(predicted_mask & ~matched_mask)
    true_negatives = true_mask.size - true_positives - false_negatives - false_positives
    confusion = ConfusionMatrix(true_positives, false_negatives, false_positives, true_negatives)

    return MatchCounts(
        histograms=np.stack([true_histogram, all_histogram]),
        dice=dice,
        extended_confusion=confusion,
        lesion_recall=recall,
        lesion_precision=precision,
        predicted_area_mm2=sum(lesion.area_mm2 for lesion in analysis.get_lesions(lesion_type)),
        has_lesions=recall.denominator > 0,
        is_gradable=analysis.gradable,
    )


def compute_segmentation_scores(counts: list[MatchCounts]) -> list[Score]:
    """Compute the metrics by pixel, by lesion and by photograph, omitting undefined ones."""
    histograms = np.array([photo.histograms for photo in counts])
    is_positive = np.array([photo.has_lesions for photo in counts])
    predicted_areas_mm2 = np.array([photo.predicted_area_mm2 for photo in counts], float)
    is_predicted_positive = predicted_areas_mm2 > 0
    areas_and_labels = np.column_stack([predicted_areas_mm2, is_positive])

    confusion = np.array([photo.extended_confusion for photo in counts], float)[is_positive]
    true_positives, false_negatives, false_positives, true_negatives = confusion.T
    sensitivity = true_positives / (true_positives + false_negatives)
    specificity = true_negatives / (true_negatives + false_positives)
    accuracy = (true_positives + true_negatives) / confusion.sum(axis=1)

    recall = [photo.lesion_recall for photo in counts]
    # Without any true lesion, Dice and precision would be 0 whatever was predicted.
    dice = [photo.dice for photo in counts] if is_positive.any() else []
    precision = [photo.lesion_precision for photo in counts] if is_positive.any() else []

    scores = [
        compute_bootstrap_score("average precision", histograms, compute_average_precision),
        compute_bootstrap_score("challenge AUPR", histograms, compute_challenge_aupr),
        compute_bootstrap_score("Dice", dice, compute_pooled_ratio),
        compute_bootstrap_score("extended sensitivity", sensitivity),
        compute_bootstrap_score("extended specificity", specificity),
        compute_bootstrap_score("extended accuracy", accuracy),
        compute_bootstrap_score("lesion recall", recall, compute_pooled_ratio),
        compute_bootstrap_score("lesion precision", precision, compute_pooled_ratio),
        compute_bootstrap_score("sick eyes with a lesion", is_predicted_positive[is_positive]),
        compute_bootstrap_score("healthy eyes with none", ~is_predicted_positive[~is_positive]),
        compute_bootstrap_score("photograph accuracy", is_predicted_positive == is_positive),
        compute_bootstrap_score("photograph AUC", areas_and_labels, compute_auc),
        compute_bootstrap_score("gradable", [photo.is_gradable for photo in counts]),
    ]
    return [score for score in scores if score.value is not None]


def compute_average_precision(histograms: np.ndarray) -> float:
    """Compute the area under the precision-recall curve from stacked `MatchCounts.histograms`."""
    precision, recall = _compute_precision_recall(histograms)
    return float(precision @ np.diff(recall, prepend=0))


def compute_challenge_aupr(histograms: np.ndarray) -> float:
    """Compute that area as the IDRiD challenge did: by trapezoids, at a few thresholds."""
    precision, recall = _compute_precision_recall(histograms)
    indices = np.linspace(0, HISTOGRAM_BINS, CHALLENGE_THRESHOLD_COUNT).astype(int)
    return float(np.trapezoid(np.r_[1, precision][indices], np.r_[0, recall][indices]))


def _count_pixels(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def _compute_histogram(score_map: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    histogram = cv2.calcHist([score_map], [0], mask, [HISTOGRAM_BINS], [0, 1 + 1e-6])
    return histogram.ravel().astype(float)


def _match_components(mask: np.ndarray, other_mask: np.ndarray) -> tuple[np.ndarray, Ratio]:
    """Return the components of `mask` that `other_mask` matches, and their ratio to all of them."""
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    pixel_labels = labels[mask]
    overlaps_px = np.bincount(pixel_labels, other_mask[mask], label_count)
    areas_px = np.bincount(pixel_labels, minlength=label_count)
    is_matched = overlaps_px >= MIN_OVERLAP_FRACTION * np.maximum(areas_px, 1)
    matched_mask = np.zeros_like(mask)
    matched_mask[mask] = is_matched[pixel_labels]
    return matched_mask, Ratio(int(is_matched.sum()), label_count - 1)


def _compute_precision_recall(histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pooled precision and recall at each threshold, from the highest to the lowest."""
    descending_histograms = histograms.sum(axis=0)[:, ::-1]
    true_positives, predicted_positives = descending_histograms.cumsum(axis=1)
    precision = np.where(predicted_positives > 0, true_positives / predicted_positives, 1)
    recall = true_positives / true_positives[-1]
    return precision, recall
