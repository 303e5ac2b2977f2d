"""The targets of the context classifier: labelled points in a crop, as rows of a float32 array."""

import numpy as np

from tracker.research.training.pseudo_labels import REDUCED_FEATURE_COUNT

CROP_SIZE_PX = 256  # about 5 mm

# The columns of a point array.
XY = slice(0, 2)
LABEL = 2  # the probability that the point is an exudate
WEIGHT = 3  # its weight in the classification loss
HAS_FEATURES = 4  # 1 if `FEATURES` are valid, else 0
FEATURES = slice(5, None)  # the teacher's reduced features, which are the distillation target


def create_points(xy: np.ndarray) -> np.ndarray:
    """Create a point array from (n, 2) positions, with 0 in every other column."""
    points = np.zeros((len(xy), FEATURES.start + REDUCED_FEATURE_COUNT), np.float32)
    points[:, XY] = xy
    return points


def compute_sampling_weights(points: np.ndarray, *, is_exudate: bool) -> np.ndarray:
    """Return each point's weight as an example of one class, or 0 if it is of the other."""
    is_in_class = (points[:, LABEL] > 0.5) == is_exudate
    return points[:, WEIGHT].astype(float) ** 2 * is_in_class
