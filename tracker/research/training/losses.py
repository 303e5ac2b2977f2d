"""The loss function of each network, and the targets that it takes.

The public functions take `logits` of shape (batch, channels, rows, columns).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample

from tracker.anatomy import prediction
from tracker.anatomy.prediction import (
    CELL_PX,
    CLEAR_CHANNEL,
    GRADABLE_CHANNEL,
    INPUT_SIZE_PX,
    OFFSET_UNIT_PX,
)
from tracker.records import DISC_DIAMETER_MM, DISC_TO_FOVEA_MM
from tracker.research.training.points import CROP_SIZE_PX, FEATURES, HAS_FEATURES, LABEL, WEIGHT, XY

DICE_SMOOTHING_PX = 50
DISTILLATION_WEIGHT = 0.5
HARD_NEGATIVE_PIXELS_PER_PATCH = 40
# Fractions of the distance from disc to fovea.
DISC_RADIUS_FRACTION = DISC_DIAMETER_MM / 2 / DISC_TO_FOVEA_MM  # The labels give no radius.
MACULA_RADIUS_FRACTION = 0.33  # slightly less than one disc diameter
DEFAULT_DISC_TO_FOVEA_PX = 0.37 * INPUT_SIZE_PX  # for a sample without reliable landmarks


class ExudateTargets(NamedTuple):
    """Both are float32 (batch, rows, columns), from 0 to 1."""

    masks: np.ndarray
    pixel_weights: np.ndarray  # the confidence in `masks`


@dataclass(frozen=True, eq=False)
class AnatomyLabels:
    """The labels of one anatomy sample. It has at most one of the two quality labels."""

    landmarks: np.ndarray  # (2, 2): the disc and the fovea, in pixels
    landmark_weight: float  # the confidence in `landmarks`, from 0 to 1
    is_legible: bool  # enough is visible to tell whether it was rotated or enhanced
    quality_map: np.ndarray | None = None  # (2, cells): gradability and clarity, if synthetic
    quality_grade: str | None = None  # a key of `GRADE_CONSTRAINTS`, if the quality is real
    is_rotated: bool = False
    is_enhanced: bool = False


class AnatomyTargets(NamedTuple):
    """The labels of a batch, and which of the network's output cells are in each field of view."""

    labels: list[AnatomyLabels]
    cell_masks: np.ndarray  # bool (batch, cells)


class GradeConstraint(NamedTuple):
    """A multiple-instance label: a fraction of a region's cells must have the target value.

    The loss applies to the cells with the highest logits, or the lowest for a target below 0.5.
    """

    channel: int
    region: str  # "macula" or "field"
    target: float
    cell_fraction: float


# What each image-level quality grade implies for the cells of a photograph.
GRADE_CONSTRAINTS = {
    "good": [
        GradeConstraint(GRADABLE_CHANNEL, "macula", target=1, cell_fraction=1.0),
        GradeConstraint(GRADABLE_CHANNEL, "field", target=1, cell_fraction=0.85),
        GradeConstraint(CLEAR_CHANNEL, "macula", target=1, cell_fraction=1.0),
        GradeConstraint(CLEAR_CHANNEL, "field", target=1, cell_fraction=0.6),
    ],
    "usable": [
        GradeConstraint(GRADABLE_CHANNEL, "macula", target=1, cell_fraction=0.95),
        GradeConstraint(GRADABLE_CHANNEL, "field", target=1, cell_fraction=0.7),
        GradeConstraint(CLEAR_CHANNEL, "macula", target=0.35, cell_fraction=1.0),
        GradeConstraint(CLEAR_CHANNEL, "field", target=0, cell_fraction=0.3),
    ],
    "partial": [
        GradeConstraint(GRADABLE_CHANNEL, "macula", target=0, cell_fraction=0.6),
        GradeConstraint(GRADABLE_CHANNEL, "field", target=0.8, cell_fraction=0.4),
        GradeConstraint(CLEAR_CHANNEL, "macula", target=0, cell_fraction=1.0),
        GradeConstraint(CLEAR_CHANNEL, "field", target=0, cell_fraction=0.7),
    ],
    "reject": [
        GradeConstraint(GRADABLE_CHANNEL, "macula", target=0, cell_fraction=1.0),
        GradeConstraint(GRADABLE_CHANNEL, "field", target=0, cell_fraction=0.95),
        GradeConstraint(CLEAR_CHANNEL, "field", target=0, cell_fraction=1.0),
    ],
}


def compute_exudate_loss(logits: torch.Tensor, targets: ExudateTargets) -> torch.Tensor:
    """Compute weighted cross-entropy plus the soft Dice loss of the batch."""
    logits = logits[:, 0].cpu()
    masks = torch.from_numpy(targets.masks)
    pixel_weights = torch.from_numpy(targets.pixel_weights)
    probabilities = logits.sigmoid() * pixel_weights
    intersection = (probabilities * masks).sum()
    total_area = probabilities.sum() + (masks * pixel_weights).sum()
    dice = (2 * intersection + DICE_SMOOTHING_PX) / (total_area + DICE_SMOOTHING_PX)
    cross_entropy = binary_cross_entropy_with_logits(logits, masks, pixel_weights)
    return 4 * cross_entropy + 0.6 * (1 - dice)


def compute_annotation_loss(logits: torch.Tensor, masks: np.ndarray) -> torch.Tensor:
    """Compute cross-entropy against bool (batch, rows, columns) masks, plus hard negatives."""
    targets = torch.from_numpy(masks).to(logits)
    pixel_losses = binary_cross_entropy_with_logits(logits[:, 0], targets, reduction="none")
    # Inpainting a real lesion is worse than missing an annotation, so the worst pixels of each
    # patch without annotations are counted again.
    is_negative_patch = targets.amax((1, 2), keepdim=True) == 0
    negative_losses = (pixel_losses * is_negative_patch).flatten(1)
    hard_negative_losses = negative_losses.topk(HARD_NEGATIVE_PIXELS_PER_PATCH).values
    return 10 * pixel_losses.mean() + 0.3 * hard_negative_losses.mean()


def compute_context_loss(logits: torch.Tensor, point_arrays: list[np.ndarray]) -> torch.Tensor:
    """Compute cross-entropy plus a feature distillation loss, at the points of each crop."""
    total_loss = torch.zeros(())
    for crop_logits, point_array in zip(logits.cpu(), point_arrays, strict=True):
        points = torch.from_numpy(point_array)
        grid = (2 * (points[:, XY] + 0.5) / CROP_SIZE_PX - 1)[None, None]
        sampled = grid_sample(
            crop_logits[None], grid, mode="bilinear", padding_mode="border", align_corners=False
        )
        outputs = sampled[0, :, 0]  # (channels, points): the class logit, then the features

        labels = points[:, LABEL]
        point_losses = binary_cross_entropy_with_logits(outputs[0], labels, reduction="none")
        weights = points[:, WEIGHT]
        if weights.any():
            # A single false positive is enough to mislead, so hard negatives get more weight.
            weights = weights * (1 + 2 * point_losses.detach().clamp(max=1) * (labels < 0.5))
            total_loss = total_loss + (point_losses * weights).sum() / (weights.sum() + 0.3)

        feature_errors = (outputs[1:].T - points[:, FEATURES]).square().mean(1)
        feature_weights = points[:, HAS_FEATURES] * (0.3 + points[:, WEIGHT])
        weighted_error = DISTILLATION_WEIGHT * (feature_errors * feature_weights).sum()
        total_loss = total_loss + weighted_error / (feature_weights.sum() + 1)
    return total_loss / len(point_arrays)


def compute_anatomy_loss(logits: torch.Tensor, targets: AnatomyTargets) -> torch.Tensor:
    """Compute the sum of the quality, post-processing and landmark losses."""
    cell_centres = torch.from_numpy(prediction.compute_cell_centres(logits.shape[2:])).flatten(1)
    cell_masks = _to_tensor(targets.cell_masks)
    logits = logits.flatten(2).cpu()

    quality_loss = sum(
        _compute_quality_loss(sample_logits, labels, cell_centres, cell_mask > 0)
        for sample_logits, labels, cell_mask in zip(logits, targets.labels, cell_masks, strict=True)
    )
    postprocessing_loss = _compute_postprocessing_loss(logits, targets.labels, cell_masks)
    landmarks = _to_tensor([labels.landmarks for labels in targets.labels])
    landmark_weights = _to_tensor([labels.landmark_weight for labels in targets.labels])
    landmark_losses = _compute_landmark_losses(logits, landmarks, cell_centres, 1 - cell_masks)
    landmark_loss = (landmark_losses * landmark_weights).mean()
    return 3 * quality_loss / len(logits) + 1.5 * postprocessing_loss + 1.5 * landmark_loss


def _compute_quality_loss(
    logits: torch.Tensor, labels: AnatomyLabels, cell_centres: torch.Tensor, cell_mask: torch.Tensor
) -> torch.Tensor | float:
    """Compute one sample's loss from its quality map or grade; `logits` are (channels, cells)."""
    if labels.quality_map is not None:
        quality_logits = logits[[GRADABLE_CHANNEL, CLEAR_CHANNEL]][:, cell_mask]
        quality_targets = _to_tensor(labels.quality_map)[:, cell_mask]
        return 1.3 * binary_cross_entropy_with_logits(quality_logits, quality_targets)
    if labels.quality_grade is None:
        return 0.0

    disc, fovea = labels.landmarks
    disc_to_fovea_px = DEFAULT_DISC_TO_FOVEA_PX
    if labels.landmark_weight:
        disc_to_fovea_px = np.hypot(*(disc - fovea))
    fovea_distances_px = (cell_centres - _to_tensor(fovea)[:, None]).norm(dim=0)
    macula_mask = cell_mask & (fovea_distances_px < MACULA_RADIUS_FRACTION * disc_to_fovea_px)
    region_masks = {"field": cell_mask, "macula": macula_mask if macula_mask.any() else cell_mask}

    total_loss: torch.Tensor | float = 0.0
    for constraint in GRADE_CONSTRAINTS[labels.quality_grade]:
        region_logits = logits[constraint.channel, region_masks[constraint.region]]
        cell_count = max(1, round(constraint.cell_fraction * len(region_logits)))
        top_logits = region_logits.topk(cell_count, largest=constraint.target > 0.5).values
        cell_targets = torch.full_like(top_logits, constraint.target)
        weight = 0.6 if constraint.channel == GRADABLE_CHANNEL else 0.2
        cross_entropy = binary_cross_entropy_with_logits(top_logits, cell_targets)
        total_loss = total_loss + weight * cross_entropy
    return total_loss


def _compute_postprocessing_loss(
    logits: torch.Tensor, batch_labels: list[AnatomyLabels], cell_masks: torch.Tensor
) -> torch.Tensor:
    """Compute the cross-entropy of the image-level flags, from logits averaged over the field."""
    masked_logits = logits[:, prediction.ROTATED_CHANNEL :] * cell_masks[:, None]
    pooled_logits = masked_logits.sum(2) / cell_masks.sum(1, keepdim=True)
    flags = _to_tensor([(labels.is_rotated, labels.is_enhanced) for labels in batch_labels])
    flag_losses = binary_cross_entropy_with_logits(pooled_logits, flags, reduction="none")
    sample_weights = _to_tensor([labels.is_legible for labels in batch_labels])
    return (flag_losses.sum(1) * sample_weights).mean()


def _compute_landmark_losses(
    logits: torch.Tensor,
    landmarks: torch.Tensor,
    cell_centres: torch.Tensor,
    outside_masks: torch.Tensor,
) -> torch.Tensor:
    """Compute each sample's loss for the disc's position and radius, and the fovea's position.

    Parameters
    ----------
    logits
        (batch, channels, cells). Each cell votes on a landmark with a weight and an offset.
    landmarks
        (batch, 2, 2): the true disc and fovea, in pixels.
    cell_centres
        (2, cells), in pixels.
    outside_masks
        (batch, cells): 1 outside the field of view, else 0.
    """
    disc_to_fovea_px = (landmarks[:, 0] - landmarks[:, 1]).norm(dim=1).clamp(min=1)
    disc_radii_px = DISC_RADIUS_FRACTION * disc_to_fovea_px
    losses = torch.zeros(len(logits))
    for index, channels in enumerate((prediction.DISC_CHANNELS, prediction.FOVEA_CHANNELS)):
        votes = logits[:, channels]
        true_xy = landmarks[:, index, :, None]
        # The in-field cells nearest to a landmark vote on it, even if it is outside the field.
        squared_distances = ((cell_centres - true_xy) ** 2).sum(1)
        target_weights = (-squared_distances / (2 * CELL_PX**2) - 1e3 * outside_masks).softmax(1)
        log_weights = (votes[:, 0] - 30 * outside_masks).log_softmax(1)
        voted_xy = cell_centres + OFFSET_UNIT_PX * votes[:, 1:]

        predicted_xy = (log_weights.exp()[:, None] * voted_xy).sum(2)
        prediction_error_px = (predicted_xy - true_xy[..., 0]).norm(dim=1)
        vote_error_px = (target_weights * (voted_xy - true_xy).norm(dim=1)).sum(1)
        log_likelihood = (target_weights * log_weights).sum(1)
        losses = losses - 0.5 * log_likelihood
        losses = losses + (1 + prediction_error_px / 2).log()
        losses = losses + (1 + vote_error_px / 4).log()
        if channels == prediction.DISC_CHANNELS:
            log_radii = (target_weights * logits[:, prediction.DISC_RADIUS_CHANNEL]).sum(1)
            losses = losses + (log_radii - (disc_radii_px / OFFSET_UNIT_PX).log()).abs()
    return losses


def _to_tensor(values: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))
