"""The `rtcnet` method: networks only, with the score used as the membership."""

import numpy as np

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.imaging.inference import Network, sigmoid
from tracker.records import EXUDATE
from tracker.segmentation.context_classifier import (
    compute_image_logit_penalty,
    predict_context_logits,
)
from tracker.segmentation.result import Segmentation

MIN_DETECTION_SCORE = 0.15


def segment_exudates(preprocessed: PreprocessedImage, network: Network) -> Segmentation:
    """Score each pixel with `network`, and add the context classifier's output to the logits."""
    logits = network(preprocessed.contrast)[0]
    score = sigmoid(logits)
    score *= preprocessed.frame.field_mask
    if np.max(score) > MIN_DETECTION_SCORE:
        context_logits = predict_context_logits(preprocessed.contrast)
        penalty = compute_image_logit_penalty(context_logits, score, preprocessed.gradable)
        logits += context_logits + penalty
    return Segmentation(
        score=score, membership=score, logits=logits, calibration=EXUDATE.calibration
    )
