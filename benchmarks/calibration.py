"""Fit the lesion network's `Calibration` for each lesion type, and print it.

    python benchmarks/calibration.py VALIDATION_DIRECTORY

The directory is the one that lesion_splits.py creates. The output also gives, for each source, how
many eyes of grade 0 would have a detection, and the accuracy of each referable threshold.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from tracker.anatomy.preprocess import preprocess_image
from tracker.detections import extract_detections
from tracker.imaging.threads import limit_threads
from tracker.io.images import read_image
from tracker.io.masks import read_mask
from tracker.records import EXUDATE, LESION_TYPES
from tracker.research.datasets import Case, list_cases
from tracker.research.evaluation.segmentation import MIN_OVERLAP_FRACTION
from tracker.retinopathy import REFERABLE_GRADE
from tracker.segmentation.candidate_filter import compute_candidate_features
from tracker.segmentation.methods import Method
from tracker.segmentation.prediction import predict_lesions

CALIBRATED_TYPES = [lesion_type for lesion_type in LESION_TYPES if lesion_type != EXUDATE]
DEFINITE_LOGITS = (-0.5, 0, 0.5, 1, 1.5)
REFERABLE_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
PROBABILITY_BIN_EDGES = (0.2, 0.4, 0.6, 0.8)


class Candidates(NamedTuple):
    """The candidates of one lesion type in one photograph."""

    case: Case
    features: np.ndarray
    is_lesion: np.ndarray


def label_candidates(case, lesion_type, preprocessed, prediction):
    segmentation = Method().segment_lesions(preprocessed, prediction, lesion_type)
    permissive = replace(lesion_type.calibration, definite_logit=-1e9, probable_logit=-1e9)
    segmentation = replace(segmentation, calibration=permissive)
    outlines = extract_detections(segmentation, preprocessed).outlines

    crop = preprocessed.frame.crop
    photo_mask = read_mask(case.masks.get(lesion_type), crop.photo_size) * np.uint8(255)
    true_mask = crop.warp_to_frame(photo_mask, segmentation.score.shape) > 127
    x, y, outline_indices = outlines.samples.T
    overlaps = np.bincount(outline_indices, true_mask[y, x]) / np.bincount(outline_indices)
    features = compute_candidate_features(outlines, segmentation)
    return Candidates(case, features, overlaps >= MIN_OVERLAP_FRACTION)


def print_calibration(lesion_type, photos):
    features = np.vstack([photo.features for photo in photos])
    is_lesion = np.concatenate([photo.is_lesion for photo in photos])
    model = LogisticRegression().fit(features, is_lesion)
    coefficients = np.r_[model.intercept_, model.coef_[0]]
    print(f"{lesion_type.name}: intercept and weights {coefficients.round(2)}")

    probabilities = model.predict_proba(features)[:, 1]
    bin_indices = np.searchsorted(PROBABILITY_BIN_EDGES, probabilities)
    for bin_index in np.unique(bin_indices):
        is_in_bin = bin_indices == bin_index
        predicted = probabilities[is_in_bin].mean()
        observed = is_lesion[is_in_bin].mean()
        print(f"  {is_in_bin.sum()} candidates: predicted {predicted:.2f}, true {observed:.2f}")

    peak_logits_by_source = defaultdict(list)
    for photo in photos:
        if photo.case.grade_range == (0, 0):
            logits = coefficients[0] + photo.features @ coefficients[1:]
            peak_logits_by_source[photo.case.source].append(logits.max(initial=-np.inf))
    for source, peak_logits in peak_logits_by_source.items():
        counts = {limit: int(np.sum(np.array(peak_logits) >= limit)) for limit in DEFINITE_LOGITS}
        print(f"  {source}, of {len(peak_logits)} eyes of grade 0, by definite_logit: {counts}")


def print_referable_accuracy(scored_cases):
    scores_by_source = defaultdict(lambda: {True: [], False: []})
    for case, score in scored_cases:
        min_grade, max_grade = case.grade_range
        if min_grade >= REFERABLE_GRADE or max_grade < REFERABLE_GRADE:
            scores_by_source[case.source][min_grade >= REFERABLE_GRADE].append(score)
    for source, scores in scores_by_source.items():
        for is_referable, class_scores in scores.items():
            counts = {
                threshold: sum(score >= threshold for score in class_scores)
                for threshold in REFERABLE_THRESHOLDS
            }
            print(f"{source}, of {len(class_scores)} with referable={is_referable}: {counts}")


@limit_threads()
def main(directory):
    photos_by_type = defaultdict(list)
    scored_cases = []
    for case in list_cases(directory):
        preprocessed = preprocess_image(read_image(case.path), str(case.path))
        if preprocessed.get_ungradable_reason(has_exudate=bool(case.has_exudates)):
            continue
        prediction = predict_lesions(preprocessed, Method().lesion_network)
        scored_cases.append((case, float(expit(prediction.referable_logit))))
        for lesion_type in CALIBRATED_TYPES:
            if lesion_type in case.masks or lesion_type in case.absent_types:
                candidates = label_candidates(case, lesion_type, preprocessed, prediction)
                photos_by_type[lesion_type].append(candidates)
    for lesion_type, photos in photos_by_type.items():
        print_calibration(lesion_type, photos)
    print_referable_accuracy(scored_cases)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
