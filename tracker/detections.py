"""Extract the detections of each lesion type from a preprocessed image."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.features import sample_nearest
from tracker.imaging.frame import find_nonzero
from tracker.imaging.threads import limit_threads
from tracker.records import EXUDATE, LesionType
from tracker.segmentation.candidate_filter import compute_candidate_logits, filter_candidates
from tracker.segmentation.methods import Method
from tracker.segmentation.outlines import (
    Outlines,
    find_outlines,
    label_components,
    remove_small_components,
)
from tracker.segmentation.prediction import predict_lesions
from tracker.segmentation.result import Segmentation

DISC_EXCLUSION_FACTOR = 0.85  # in disc radii. Bright pixels within this radius belong to the disc.


@dataclass(frozen=True, eq=False)
class Detections:
    """The n included or questionable detections of one lesion type in one frame."""

    score: np.ndarray  # (rows, columns) float32, 0 to 1
    membership: np.ndarray  # (rows, columns) uint8
    outlines: Outlines
    logits: np.ndarray  # (n,): that each detection is a lesion of this type


class LesionFindings(NamedTuple):
    """What the lesion network contributes to an analysis."""

    detections: dict[LesionType, Detections]  # of each type except the exudate
    referable_score: float | None  # None if nothing in the image is visible


def detect_exudates(preprocessed: PreprocessedImage, method: Method) -> Detections:
    """Detect the exudates of a preprocessed image."""
    if not preprocessed.visible.any():
        return _create_empty_detections(preprocessed)
    return extract_detections(method.segment_exudates(preprocessed), preprocessed)


@limit_threads()
def detect_other_lesions(preprocessed: PreprocessedImage, method: Method) -> LesionFindings:
    """Detect the other lesion types that `method` segments, and grade the image."""
    lesion_types = [lesion_type for lesion_type in method.lesion_types if lesion_type != EXUDATE]
    if not lesion_types or not preprocessed.visible.any():
        return LesionFindings(
            dict.fromkeys(lesion_types, _create_empty_detections(preprocessed)), None
        )
    prediction = predict_lesions(preprocessed, method.lesion_network)
    detections = {}
    for lesion_type in lesion_types:
        segmentation = method.segment_lesions(preprocessed, prediction, lesion_type)
        detections[lesion_type] = extract_detections(segmentation, preprocessed)
    return LesionFindings(detections, float(expit(prediction.referable_logit)))


def extract_detections(segmentation: Segmentation, preprocessed: PreprocessedImage) -> Detections:
    """Outline the candidates outside the optic disc, and keep those that pass the filter."""
    preprocessed.clear_disc(segmentation.score, DISC_EXCLUSION_FACTOR)
    preprocessed.clear_disc(segmentation.membership, DISC_EXCLUSION_FACTOR)
    membership = cv2.convertScaleAbs(segmentation.membership, alpha=255) * preprocessed.visible
    membership = remove_small_components(membership)
    labels = label_components(membership)
    score = cv2.convertScaleAbs(segmentation.score, alpha=255)
    candidates = find_outlines(membership, labels, score)
    logits = compute_candidate_logits(candidates, segmentation)
    selection = filter_candidates(
        logits,
        candidates.centre / preprocessed.px_per_mm,
        sample_nearest(preprocessed.gradable, candidates.centre),
        segmentation.calibration,
    )

    rows, columns = find_nonzero(labels > 0)
    is_discarded = ~selection.is_retained[labels[rows, columns] - 1]
    membership[rows[is_discarded], columns[is_discarded]] = 0
    candidates = replace(candidates, is_included=selection.is_included)
    outlines = candidates.select_outlines(selection.is_retained)
    return Detections(segmentation.score, membership, outlines, logits[selection.is_retained])


def _create_empty_detections(preprocessed: PreprocessedImage) -> Detections:
    zeros = np.zeros(preprocessed.visible.shape, np.float32)
    return extract_detections(Segmentation(zeros, zeros, zeros, EXUDATE.calibration), preprocessed)
