"""Estimate the alignment of two frames from their keypoints, coarse to fine."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracker.errors import RegistrationError
from tracker.features import sample_nearest
from tracker.registration.keypoints import Keypoints
from tracker.registration.transform import (
    Alignment,
    Polynomial,
    build_remap_grid,
    estimate_similarity,
    fit_polynomial,
)


class RefinementStage(NamedTuple):
    """The parameters of one iteration of corner tracking and fitting."""

    pyramid_levels: int
    tolerance_px: float  # the expected error of the previous estimate
    max_corners: int


REFINEMENT_STAGES = (
    RefinementStage(pyramid_levels=2, tolerance_px=14.0, max_corners=350),
    RefinementStage(pyramid_levels=1, tolerance_px=6.0, max_corners=450),
    RefinementStage(pyramid_levels=0, tolerance_px=3.0, max_corners=900),
)
PATCH_SIZE_PX = 31
MIN_CORRELATION = 0.6
INLIER_TOLERANCE_PX = 2.0
# In IDRiD's training split, two different eyes have up to 21 inliers among 900 corners.
MIN_INLIERS = 40
MIN_INLIER_FRACTION = 0.06  # of the corners that were tracked
# Of the corners whose patches correlate. It rejects a transform that fits only part of the image.
MIN_CONSISTENT_FRACTION = 0.5
MIN_INITIAL_MATCHES = 6
MIN_SCALE = 0.4
MAX_SCALE = 2.5


def estimate_alignment(first: Keypoints, second: Keypoints) -> Alignment:
    """Fit cubic transforms between two frames, by refining an initial similarity transform.

    Raises `RegistrationError` if no initial transform leads to enough inliers.
    """
    for initial_matrix in _iter_initial_transforms(first, second):
        scale = np.sqrt(abs(np.linalg.det(initial_matrix[:, :2])))
        if not MIN_SCALE < scale < MAX_SCALE:
            continue
        alignment = _refine_alignment(first, second, initial_matrix)
        if alignment is not None:
            return alignment
    raise RegistrationError("their vessels do not match")


def extract_patches(
    image: np.ndarray, centres: np.ndarray, size_px: int = PATCH_SIZE_PX
) -> np.ndarray:
    """Return (n, size_px, size_px) float32 patches at (n, 2) points, shifted to fit the image."""
    windows = sliding_window_view(image, (size_px, size_px))
    max_top_left = np.array([windows.shape[1], windows.shape[0]]) - 1
    top_left = np.clip(np.rint(centres) - size_px // 2, 0, max_top_left)
    columns, rows = top_left.astype(int).T
    return windows[rows, columns].astype(np.float32)


def _iter_initial_transforms(first: Keypoints, second: Keypoints) -> Iterator[np.ndarray]:
    """Yield approximate (2, 3) transforms from the first frame to the second, cheapest first."""
    matrix = _match_descriptors(
        first.corners, first.descriptors, second.corners, second.descriptors
    )
    if matrix is not None:
        yield matrix

    if first.disc and first.fovea and second.disc and second.fovea:
        yield estimate_similarity(
            np.array([first.disc, first.fovea]), np.array([second.disc, second.fovea])
        )

    matrix = _match_descriptors(
        *first.rotation_invariant_keypoints, *second.rotation_invariant_keypoints
    )
    if matrix is not None:
        yield matrix


def _match_descriptors(
    first_points: np.ndarray,
    first_descriptors: np.ndarray,
    second_points: np.ndarray,
    second_descriptors: np.ndarray,
) -> np.ndarray | None:
    """Fit a (2, 3) similarity transform to mutual nearest neighbours. Return None on failure."""
    if min(len(first_points), len(second_points)) < MIN_INITIAL_MATCHES:
        return None
    similarity = _to_root_sift(first_descriptors) @ _to_root_sift(second_descriptors).T
    nearest_in_second = similarity.argmax(axis=1)
    nearest_in_first = similarity.argmax(axis=0)
    is_mutual = nearest_in_first[nearest_in_second] == np.arange(len(first_points))
    if is_mutual.sum() < MIN_INITIAL_MATCHES:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(
        first_points[is_mutual],
        second_points[nearest_in_second[is_mutual]],
        ransacReprojThreshold=12,
        maxIters=3000,
        confidence=0.999,
    )
    if matrix is None or inliers.sum() < MIN_INITIAL_MATCHES:
        return None
    return matrix


def _to_root_sift(descriptors: np.ndarray) -> np.ndarray:
    """Normalize SIFT descriptors so that their dot product is the Hellinger kernel."""
    normalized = descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6)
    return np.sqrt(normalized, dtype=np.float32)


def _refine_alignment(
    first: Keypoints, second: Keypoints, initial_matrix: np.ndarray
) -> Alignment | None:
    """Alternate between tracking corners and fitting. Return None if there are too few inliers."""
    to_second = Polynomial.from_affine(initial_matrix)
    for stage in REFINEMENT_STAGES:
        is_in_overlap = sample_nearest(second.trackable_mask, to_second(first.corners))
        corners = first.corners[is_in_overlap][: stage.max_corners]
        if len(corners) < MIN_INLIERS:
            return None
        remap_grid = build_remap_grid(to_second, first.vessel_map.shape)
        warped_vessel_map = cv2.remap(second.vessel_map, remap_grid, None, cv2.INTER_LINEAR)
        del remap_grid  # Frees two frame-sized float32 maps before tracking.
        tracked_corners, is_matched = _track_corners(
            first.vessel_map, warped_vessel_map, corners, stage.pyramid_levels
        )
        if is_matched.sum() < MIN_INLIERS / 3:
            return None
        first_points = corners[is_matched]
        second_points = to_second(tracked_corners[is_matched])
        to_second, residuals_px = fit_polynomial(
            first_points, second_points, to_second(first_points), stage.tolerance_px
        )

    inlier_count = int((residuals_px < INLIER_TOLERANCE_PX).sum())
    if inlier_count < max(MIN_INLIERS, MIN_INLIER_FRACTION * len(corners)):
        return None
    is_consistent = residuals_px < 2 * INLIER_TOLERANCE_PX
    if is_consistent.mean() < MIN_CONSISTENT_FRACTION:
        return None

    # The forward residuals initialize the weights of the inverse fit.
    initial_prediction = first_points[is_consistent] + residuals_px[is_consistent, None]
    to_first, _ = fit_polynomial(
        second_points[is_consistent],
        first_points[is_consistent],
        initial_prediction,
        REFINEMENT_STAGES[-1].tolerance_px,
    )
    # The robust fit ignores vessels that have moved, but lesions may have moved with them.
    error_px = max(to_second.residual_px, float(np.median(residuals_px)))
    return Alignment(
        replace(to_first, residual_px=error_px),
        replace(to_second, residual_px=error_px),
        inlier_count,
    )


def _track_corners(
    reference_image: np.ndarray, moving_image: np.ndarray, corners: np.ndarray, pyramid_levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Track `corners` with Lucas-Kanade optical flow.

    Returns their (n, 2) positions in `moving_image`, and whether each pair of patches correlates.
    """
    termination_criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        reference_image,
        moving_image,
        corners,
        None,
        winSize=(PATCH_SIZE_PX + 1, PATCH_SIZE_PX + 1),
        maxLevel=pyramid_levels,
        criteria=termination_criteria,
    )
    reference_patches = _extract_zero_mean_patches(reference_image, corners)
    moving_patches = _extract_zero_mean_patches(moving_image, tracked_corners)
    dot_product = np.einsum("nij,nij->n", reference_patches, moving_patches)
    reference_energy = np.einsum("nij,nij->n", reference_patches, reference_patches)
    moving_energy = np.einsum("nij,nij->n", moving_patches, moving_patches)
    is_correlated = dot_product > MIN_CORRELATION * np.sqrt(reference_energy * moving_energy) + 1
    return tracked_corners, (status.ravel() == 1) & is_correlated


def _extract_zero_mean_patches(image: np.ndarray, centres: np.ndarray) -> np.ndarray:
    patches = extract_patches(image, centres)
    return patches - patches.mean(axis=(1, 2), keepdims=True)
