"""Cubic polynomial transforms between two frames: robust fitting, error estimates and warping."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

# Frame coordinates are normalized to about -1..1, which keeps the fit well conditioned.
HALF_FRAME_PX = 640.0
TERM_COUNT = 10
# The prior standard deviation of each term, as a displacement at the rim: three affine, three
# quadratic and four cubic terms. The quadratic terms model the eye's curvature, and the cubic terms
# model lens distortion.
PRIOR_STD_PX = np.array([1e4] * 3 + [25.0] * 3 + [8.0] * 4)
# Neighbouring matches overlap and have correlated errors, which reduces the effective sample size.
MATCHES_PER_INDEPENDENT_SAMPLE = 4
FIT_ITERATIONS = 8
MIN_RESIDUAL_PX = 0.25
# The scale of the robust weights is multiplied by this in each iteration, down to the minimum.
WEIGHT_SCALE_DECAY = 0.65
MIN_WEIGHT_SCALE_PX = 2.0
GRID_STEP_PX = 16

PointTransform = Callable[[np.ndarray], np.ndarray]  # from (n, 2) points to (n, 2) points


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A cubic transform from (n, 2) points in one frame to (n, 2) points in another, in pixels."""

    coefficients: np.ndarray  # (10, 2)
    covariance: np.ndarray  # (10, 10), px²
    residual_px: float

    def __call__(self, xy: np.ndarray) -> np.ndarray:
        return _compute_terms(xy) @ self.coefficients

    def estimate_error_px(self, xy: np.ndarray) -> np.ndarray:
        """Estimate each mapped point's standard error, which grows away from the matches."""
        terms = _compute_terms(xy)
        variance_per_axis = ((terms @ self.covariance) * terms).sum(axis=1)
        return np.sqrt(self.residual_px**2 + 2 * variance_per_axis)

    def to_json(self) -> list[Any]:
        """Serialize the transform for storage."""
        return [self.coefficients.tolist(), self.covariance.tolist(), self.residual_px]

    @classmethod
    def from_json(cls, values: list[Any]) -> "Polynomial":
        """Deserialize the result of `to_json`."""
        coefficients, covariance, residual_px = values
        return cls(np.array(coefficients), np.array(covariance), residual_px)

    @classmethod
    def from_affine(cls, matrix: np.ndarray, error_px: float = 0.0) -> "Polynomial":
        """Convert a (2, 3) affine matrix, with a uniform standard error of `error_px`."""
        coefficients = np.zeros((TERM_COUNT, 2))
        coefficients[0] = matrix @ (HALF_FRAME_PX, HALF_FRAME_PX, 1)
        coefficients[1:3] = HALF_FRAME_PX * matrix[:, :2].T
        return cls(coefficients, np.zeros((TERM_COUNT, TERM_COUNT)), error_px)


@dataclass(frozen=True, eq=False)
class Alignment:
    """The transforms in both directions between the frames of two photographs."""

    to_first: Polynomial
    to_second: Polynomial
    inlier_count: int  # the number of keypoints that agree with the transforms

    def swap_images(self) -> "Alignment":
        """Return the same alignment with the first and second photographs exchanged."""
        return Alignment(self.to_second, self.to_first, self.inlier_count)

    def to_json(self) -> list[Any]:
        """Serialize the alignment for storage."""
        return [self.to_first.to_json(), self.to_second.to_json(), self.inlier_count]

    @classmethod
    def from_json(cls, values: list[Any]) -> "Alignment":
        """Deserialize the result of `to_json`."""
        to_first, to_second, inlier_count = values
        return cls(Polynomial.from_json(to_first), Polynomial.from_json(to_second), inlier_count)


def fit_polynomial(
    source: np.ndarray, target: np.ndarray, initial_prediction: np.ndarray, tolerance_px: float
) -> tuple[Polynomial, np.ndarray]:
    """Fit a cubic transform by iteratively reweighted ridge regression.

    Parameters
    ----------
    source, target : (n, 2) ndarray
        Corresponding points, in frame pixels.
    initial_prediction : (n, 2) ndarray
        `source` transformed by the previous estimate.
    tolerance_px : float
        The expected error of `initial_prediction`.

    Returns
    -------
    transform : Polynomial
        From `source` to `target`.
    residuals_px : (n,) ndarray
        The distance of each transformed source point from its target.
    """
    terms = _compute_terms(source)
    prior_precision = np.diag(PRIOR_STD_PX**-2)
    residuals_px = np.linalg.norm(initial_prediction - target, axis=1)
    weight_scale_px = tolerance_px
    for _ in range(FIT_ITERATIONS):
        weights = 1 / (1 + (residuals_px / weight_scale_px) ** 2) ** 2
        rms_residual_px = float(np.sqrt(np.average(residuals_px**2, weights=weights)))
        noise_px = max(rms_residual_px, MIN_RESIDUAL_PX)
        weighted_terms = terms.T * (weights / (MATCHES_PER_INDEPENDENT_SAMPLE * noise_px**2))
        covariance = np.linalg.inv(weighted_terms @ terms + prior_precision)
        coefficients = covariance @ weighted_terms @ target
        residuals_px = np.linalg.norm(terms @ coefficients - target, axis=1)
        weight_scale_px = max(WEIGHT_SCALE_DECAY * weight_scale_px, MIN_WEIGHT_SCALE_PX)
    return Polynomial(coefficients, covariance, noise_px), residuals_px


def estimate_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the (2, 3) similarity transform that maps two `source` points to two `target` points.

    With points as complex numbers, the transform is z -> multiplier * z + translation.
    """
    source_start, source_end = np.asarray(source, float) @ (1, 1j)
    target_start, target_end = np.asarray(target, float) @ (1, 1j)
    multiplier = (target_end - target_start) / (source_end - source_start)
    translation = target_start - multiplier * source_start
    return np.array(
        [
            [multiplier.real, -multiplier.imag, translation.real],
            [multiplier.imag, multiplier.real, translation.imag],
        ]
    )


def create_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (rows, columns, 2) centres of `GRID_STEP_PX` cells that cover a frame of `shape`.

    The grid extends one cell beyond each edge.
    """
    height, width = shape[:2]
    x = _compute_grid_coordinates(width)
    y = _compute_grid_coordinates(height)
    return np.stack(np.meshgrid(x, y), axis=-1)


def interpolate_grid(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate `values` at the points of `create_grid(shape)` to every pixel of the frame."""
    height, width = shape[:2]
    dense = cv2.resize(values.astype(np.float32), None, fx=GRID_STEP_PX, fy=GRID_STEP_PX)
    return dense[GRID_STEP_PX : GRID_STEP_PX + height, GRID_STEP_PX : GRID_STEP_PX + width]


def build_remap_grid(to_source: PointTransform, shape: tuple[int, ...]) -> np.ndarray:
    """Return the map for `cv2.remap`: the source position of each pixel of a frame of `shape`."""
    grid = create_grid(shape)
    source_positions = to_source(grid.reshape(-1, 2)).reshape(grid.shape)
    return interpolate_grid(source_positions, shape)


def _compute_grid_coordinates(size_px: int) -> np.ndarray:
    cell_count = math.ceil(size_px / GRID_STEP_PX)
    return (np.arange(-1, cell_count + 1) + 0.5) * GRID_STEP_PX - 0.5


def _compute_terms(xy: np.ndarray) -> np.ndarray:
    """Return the (n, 10) monomials, up to degree 3, of the normalized coordinates."""
    x, y = (np.asarray(xy, np.float64) / HALF_FRAME_PX - 1).T
    xx = x * x
    yy = y * y
    return np.array([np.ones_like(x), x, y, xx, x * y, yy, xx * x, xx * y, x * yy, yy * y]).T
