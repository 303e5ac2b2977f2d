"""The return type of every segmentation method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracker.records import Calibration


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The frame-sized float32 maps of one lesion type, and the means to rate its candidates."""

    score: np.ndarray  # 0 to 1
    membership: np.ndarray  # 0 to 1: the outline is the contour at 0.5
    logits: np.ndarray  # that the pixel belongs to a lesion of this type
    calibration: Calibration
    retinopathy_logit: float = 0.0  # that the image shows any retinopathy
    competing_logits: Sequence[np.ndarray] = ()  # of the other types that have the same polarity
