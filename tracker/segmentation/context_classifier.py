"""Distinguish exudates from drusen, scars and reflections by their wider context."""

import numpy as np

from tracker.imaging.contrast import downsample_image, upsample_image
from tracker.imaging.frame import compute_padding
from tracker.imaging.inference import WEIGHTS_DIRECTORY, Network, load_network

# Downsampling factor of the input, which gives a receptive field of about 8 mm.
CONTEXT_REDUCTION = 2

# The classifier's mean logit over the retina, and over the detections, in an eye with few exudates.
# These and the weight were chosen on photographs held out of the training splits.
TYPICAL_RETINA_LOGIT = -2.5
TYPICAL_DETECTION_LOGIT = -0.5
DETECTION_WEIGHT = 0.5


def load_context_network() -> Network:
    """Load the bundled context classifier."""
    return load_network(WEIGHTS_DIRECTORY / "judge.onnx")


def predict_context_logits(contrast: np.ndarray) -> np.ndarray:
    """Predict, for each pixel, the logit that a detection there is an exudate.

    `contrast` is a frame's (rows, columns, 3) normalized contrast. The result is (rows, columns)
    float32.
    """
    planes = np.array(
        [downsample_image(contrast[..., channel], CONTEXT_REDUCTION) for channel in range(3)]
    )
    _, input_height, input_width = planes.shape
    padding = [(0, 0), (0, compute_padding(input_height)), (0, compute_padding(input_width))]
    planes = np.pad(planes, padding)
    network = load_context_network()
    logits = network(np.moveaxis(planes, 0, -1))[0]

    _, padded_height, padded_width = planes.shape
    logits = upsample_image(
        logits, (CONTEXT_REDUCTION * padded_height, CONTEXT_REDUCTION * padded_width)
    )
    height, width = contrast.shape[:2]
    return logits[:height, :width]


def compute_image_logit_penalty(
    context_logits: np.ndarray, score: np.ndarray, gradable_mask: np.ndarray
) -> float:
    """Compute the offset, 0 or negative, for all logits of an eye with many exudate mimics.

    A single druse can look exactly like an exudate, and only the rest of the eye distinguishes
    them. The penalty is a few units at most, which a distinct exudate outweighs. All three
    arguments are frame-sized maps.
    """
    sample_mask = gradable_mask[::4, ::4]
    logits = context_logits[::4, ::4][sample_mask]
    weights = score[::4, ::4][sample_mask]
    if not weights.any():
        return 0.0
    retina_offset = logits.mean() - TYPICAL_RETINA_LOGIT
    detection_offset = np.average(logits, weights=weights) - TYPICAL_DETECTION_LOGIT
    return min(0.0, float(retina_offset + DETECTION_WEIGHT * detection_offset))
