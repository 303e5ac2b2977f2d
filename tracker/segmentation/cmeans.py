"""The four texture features of the FCM paper, and fuzzy C-means (FCM) with two clusters."""

import numpy as np
from skfuzzy.cluster import cmeans, cmeans_predict
from skimage.color import rgb2hsv, rgb2xyz

CLUSTER_COUNT = 2
FUZZINESS = 2.0
TOLERANCE = 0.01
MAX_ITERATIONS = 30
MAX_FIT_SAMPLES = 3000  # Two cluster centres converge with far fewer pixels.
BATCH_PX = 16_000  # Pixels per batch. It bounds the memory used for an eye with extensive exudate.
ENTROPY_BIN_WIDTH = 2  # in grey levels. Without binning, noise alone would maximize the entropy.
MAX_Z_SCORE = 2.5

# (3, 256): the contribution of each level of each channel to the luminance Y. Y is a sum over the
# channels, so this table avoids converting every pixel.
_PRIMARY_RAMPS = np.eye(3)[:, None] * np.linspace(0, 1, 256)[:, None]
_LUMINANCE_TABLE = rgb2xyz(_PRIMARY_RAMPS)[..., 1].astype(np.float32)


def compute_texture_features(
    pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Compute the paper's features at n positions of a uint8 RGB image.

    Returns
    -------
    (4, n) ndarray
        The hue and, over a 3×3 neighbourhood, the standard deviation of the intensity, the
        standard deviation of the luminance, and the entropy of the intensity.
    """
    batch_features = [
        _compute_batch_features(pixels, rows[batch], columns[batch])
        for batch in _split_into_batches(len(rows))
    ]
    return np.hstack(batch_features)


def standardize_features(features: np.ndarray) -> np.ndarray:
    """Convert each row of a (features, n) array to z-scores, clipped to ±`MAX_Z_SCORE`."""
    standard_deviation = features.std(axis=1, keepdims=True) + 1e-9
    z_scores = features - features.mean(axis=1, keepdims=True)
    z_scores /= standard_deviation
    return np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores)


def compute_memberships(features: np.ndarray, initial_memberships: np.ndarray) -> np.ndarray:
    """Compute each pixel's membership of the exudate cluster, from 0 to 1.

    `features` is (features, n). `initial_memberships` is (n,), and initializes the clustering.
    """
    pixel_count = len(initial_memberships)
    partition = np.stack([initial_memberships, 1 - initial_memberships]).astype(np.float64)
    stride = pixel_count // MAX_FIT_SAMPLES + 1
    centres, *_ = cmeans(
        features[:, ::stride],
        CLUSTER_COUNT,
        FUZZINESS,
        TOLERANCE,
        maxiter=MAX_ITERATIONS,
        init=partition[:, ::stride],
    )
    exudate_memberships = []
    for batch in _split_into_batches(pixel_count):
        memberships, *_ = cmeans_predict(
            features[:, batch], centres, FUZZINESS, TOLERANCE, maxiter=1, init=partition[:, batch]
        )
        exudate_memberships.append(memberships[0])
    return np.concatenate(exudate_memberships)


def _split_into_batches(pixel_count: int) -> list[slice]:
    return [slice(start, start + BATCH_PX) for start in range(0, pixel_count, BATCH_PX)]


def _compute_batch_features(
    pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    row_offsets, column_offsets = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
    flat_indices = (rows + row_offsets) * pixels.shape[1] + columns + column_offsets
    neighbours = pixels.reshape(-1, 3).take(flat_indices, axis=0, mode="clip")  # (9, n, 3)
    centre_colours = neighbours[4]
    # The shift puts red in the middle of the range, so that the hue does not wrap around there.
    hue = (rgb2hsv(centre_colours)[:, 0] + 0.5) % 1

    red, green, blue = np.moveaxis(neighbours, -1, 0)
    intensity = (red.astype(np.float32) + green + blue) / 3
    luminance = _LUMINANCE_TABLE[0][red] + _LUMINANCE_TABLE[1][green] + _LUMINANCE_TABLE[2][blue]

    bins = (intensity / ENTROPY_BIN_WIDTH).astype(np.uint8)
    same_bin_counts = sum((bins == neighbour_bins).view(np.uint8) for neighbour_bins in bins)
    entropy = -np.log2(np.asarray(same_bin_counts, np.float32) / 9).mean(axis=0)
    return np.stack([hue, intensity.std(axis=0), luminance.std(axis=0), entropy])
