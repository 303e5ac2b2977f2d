"""The loss of the lesion network and of its teacher."""

import torch
from torch.nn import functional

from tracker.research.training.lesions.network import LesionLogits
from tracker.research.training.lesions.transforms import LesionBatch

# By lesion type. Rarer types have larger cross-entropy weights, and exudates come first in Dice.
CROSS_ENTROPY_WEIGHTS = (20.0, 40.0, 10.0, 15.0)
DICE_WEIGHTS = (1.0, 0.5, 0.5, 0.3)
DICE_SMOOTHING_PX = 200
FALSE_DETECTION_WEIGHTS = (0.08, 0.02, 0.04, 0.04)
GRADE_WEIGHT = 0.3


def compute_loss(logits: LesionLogits, batch: LesionBatch) -> torch.Tensor:
    """Sum the pixel, false-detection and grade losses. Unlabelled types and grades add nothing."""
    return (
        _compute_pixel_loss(logits.pixels, batch)
        + _compute_false_detection_loss(logits.pixels, batch.is_absent)
        + _compute_grade_loss(logits.grades, batch.grades)
    )


def _compute_pixel_loss(logits: torch.Tensor, batch: LesionBatch) -> torch.Tensor:
    """Return cross-entropy plus Dice loss, in the squared form whose minimum is a soft target."""
    is_labelled = batch.is_labelled
    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits, batch.targets, reduction="none"
    )
    cross_entropy = (cross_entropy.mean((2, 3)) * is_labelled).mean(dim=0)
    probabilities = logits.sigmoid()
    overlap = ((probabilities * batch.targets).sum((2, 3)) * is_labelled).sum(dim=0)
    squares = probabilities.square().sum((2, 3)) + batch.targets.square().sum((2, 3))
    squares = (squares * is_labelled).sum(dim=0)
    dice = (2 * overlap + DICE_SMOOTHING_PX) / (squares + DICE_SMOOTHING_PX)
    dice_loss = _sum_weighted(1 - dice, DICE_WEIGHTS)
    return _sum_weighted(cross_entropy, CROSS_ENTROPY_WEIGHTS) + dice_loss


def _compute_false_detection_loss(logits: torch.Tensor, is_absent: torch.Tensor) -> torch.Tensor:
    """Penalize the highest logit of each absent type: one false lesion marks a healthy eye."""
    penalties = functional.softplus(logits.amax((2, 3))) * is_absent
    return _sum_weighted(penalties.mean(dim=0), FALSE_DETECTION_WEIGHTS)


def _compute_grade_loss(logits: torch.Tensor, grades: torch.Tensor) -> torch.Tensor:
    smoothed = 0.02 + 0.96 * grades.nan_to_num()
    weights = (~grades.isnan()).float()
    return GRADE_WEIGHT * functional.binary_cross_entropy_with_logits(logits, smoothed, weights)


def _sum_weighted(losses: torch.Tensor, weights: tuple[float, ...]) -> torch.Tensor:
    return torch.stack([weight * loss for weight, loss in zip(weights, losses, strict=True)]).sum()
