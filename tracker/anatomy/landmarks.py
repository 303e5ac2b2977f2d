"""Locate the optic disc and the fovea, and classify the side, from the anatomy network's votes."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.prediction import (
    DISC_CHANNELS,
    DISC_RADIUS_CHANNEL,
    FOVEA_CHANNELS,
    OFFSET_UNIT_PX,
    AnatomyPrediction,
    compute_cell_centres,
)
from tracker.records import DISC_DIAMETER_MM, DISC_TO_FOVEA_MM, Side

# The fraction of the vote weight that is needed to report a side, and to report it as clear.
MIN_SIDE_VOTE_FRACTION = 0.6
MIN_CLEAR_SIDE_VOTE_FRACTION = 0.95
# The next three are fractions of the disc-to-fovea distance that the disc's size predicts.
MAX_VOTE_SPREAD = 0.45
MIN_FOVEA_DISTANCE_RATIO = 0.6
MAX_FOVEA_DISTANCE_RATIO = 1.6
# A vote counts for a side if its horizontal offset from the disc exceeds this times the vertical.
MIN_HORIZONTAL_RATIO = 0.6
OUTSIDE_FIELD_LOGIT_PENALTY = 30


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Landmarks and side. Units are photograph pixels, and a landmark may lie outside the image."""

    disc: np.ndarray | None
    fovea: np.ndarray | None
    disc_radius: float
    side: Side | None
    side_is_clear: bool

    @property
    def px_per_mm(self) -> float:
        """The scale, from the disc-to-fovea distance if available, else from the disc's size."""
        if self.disc is None or self.fovea is None:
            return 2 * self.disc_radius / DISC_DIAMETER_MM
        return float(np.linalg.norm(self.disc - self.fovea)) / DISC_TO_FOVEA_MM


class _LandmarkEstimate(NamedTuple):
    """A landmark and the votes for it, in pixels of the network's input."""

    position: np.ndarray  # (2,)
    vote_spread_px: float  # weighted mean distance of the votes from `position`
    vote_weights: np.ndarray  # (2, rows, columns), with a sum of 1
    vote_positions: np.ndarray  # (2, rows, columns, 2)


def locate_landmarks(prediction: AnatomyPrediction) -> Anatomy:
    """Locate the disc and the fovea in photograph pixels, and classify the side.

    A landmark is None if the spread of its votes is too large.
    """
    outputs = prediction.outputs
    disc = _aggregate_votes(outputs[:, DISC_CHANNELS], prediction.cell_mask)
    fovea = _aggregate_votes(outputs[:, FOVEA_CHANNELS], prediction.cell_mask)
    log_radius = (disc.vote_weights * outputs[:, DISC_RADIUS_CHANNEL]).sum()
    disc_radius_px = OFFSET_UNIT_PX * float(np.exp(log_radius))

    distance_px = float(np.linalg.norm(disc.position - fovea.position))
    expected_distance_px = 2 * disc_radius_px * DISC_TO_FOVEA_MM / DISC_DIAMETER_MM
    max_spread_px = MAX_VOTE_SPREAD * expected_distance_px
    has_disc = disc.vote_spread_px < max_spread_px
    has_fovea = (
        has_disc
        and fovea.vote_spread_px < max_spread_px
        and MIN_FOVEA_DISTANCE_RATIO < distance_px / expected_distance_px < MAX_FOVEA_DISTANCE_RATIO
    )
    side, side_vote_fraction = _classify_side(disc, fovea)
    crop = prediction.frame.crop
    return Anatomy(
        disc=crop.to_photo(disc.position) if has_disc else None,
        fovea=crop.to_photo(fovea.position) if has_fovea else None,
        disc_radius=disc_radius_px / crop.scale,
        side=side,
        side_is_clear=has_fovea and side_vote_fraction > MIN_CLEAR_SIDE_VOTE_FRACTION,
    )


def _classify_side(disc: _LandmarkEstimate, fovea: _LandmarkEstimate) -> tuple[Side | None, float]:
    """Return the side and the fraction of the fovea's votes that support it, or (None, 0)."""
    offsets = disc.position - fovea.vote_positions
    offset_x = offsets[..., 0]
    offset_y = offsets[..., 1]
    is_horizontal = np.abs(offset_x) > MIN_HORIZONTAL_RATIO * np.abs(offset_y)
    # In a right eye, the disc lies to the right of the fovea.
    right_fraction = float(fovea.vote_weights[is_horizontal & (offset_x > 0)].sum())
    left_fraction = float(fovea.vote_weights[is_horizontal & (offset_x < 0)].sum())
    if right_fraction > MIN_SIDE_VOTE_FRACTION:
        return "right", right_fraction
    if left_fraction > MIN_SIDE_VOTE_FRACTION:
        return "left", left_fraction
    return None, 0.0


def _aggregate_votes(votes: np.ndarray, cell_mask: np.ndarray) -> _LandmarkEstimate:
    """Combine the votes of the image and of its mirror image into one position.

    `votes` is (2, 3, rows, columns): each cell's logit, x offset and y offset.
    """
    logits = votes[:, 0] - OUTSIDE_FIELD_LOGIT_PENALTY * ~cell_mask
    weights = np.exp(logits - logits.max(axis=(1, 2), keepdims=True))
    weights /= len(votes) * weights.sum(axis=(1, 2), keepdims=True)
    positions = compute_cell_centres(cell_mask.shape) + OFFSET_UNIT_PX * votes[:, 1:]
    positions = np.moveaxis(positions, 1, -1)

    # Average only the strongest cluster, because the mean of two clusters lies in neither.
    smoothed_weights = cv2.blur(weights.sum(axis=0), (3, 3))
    row, column = np.unravel_index(smoothed_weights.argmax(), smoothed_weights.shape)
    seed_position = positions[weights[:, row, column].argmax(), row, column]
    is_in_cluster = np.linalg.norm(positions - seed_position, axis=-1) < OFFSET_UNIT_PX
    cluster_weights = weights * is_in_cluster + 1e-12
    position = np.tensordot(cluster_weights, positions, 3) / cluster_weights.sum()

    distances_px = np.linalg.norm(positions - position, axis=-1)
    vote_spread_px = float((weights * distances_px).sum())
    return _LandmarkEstimate(position, vote_spread_px, weights, positions)
