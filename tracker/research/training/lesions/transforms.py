"""Convert batches of frames into the lesion network's inputs and targets, with augmentation."""

import math
from typing import NamedTuple

import torch
from torch.nn import functional

from tracker.imaging.contrast import (
    CONTRAST_RANGE,
    LOG_COLOUR_GAIN,
    LOG_COLOUR_OFFSET,
    MIN_VESSEL_CONTRAST,
    VESSEL_CONTRASTS_PER_UNIT,
    VESSEL_PERCENTILE,
)
from tracker.research.training.lesions import camera
from tracker.research.training.lesions.dataset import Frames

COLOUR_PROBABILITY = 0.6
DEGRADATION_PROBABILITY = 0.6
PASTE_PROBABILITY = 0.3


class LesionBatch(NamedTuple):
    """Inputs and targets. All shapes start with (batch,)."""

    contrast: torch.Tensor  # (3, rows, columns)
    colour: torch.Tensor  # (4, rows / 8, columns / 8)
    targets: torch.Tensor  # (types, rows, columns), 0 to 1
    is_labelled: torch.Tensor  # (types,) bool
    is_absent: torch.Tensor  # (types,) bool
    grades: torch.Tensor  # (thresholds,) float: 0, 1, or NaN if unknown


def convert_frames(frames: Frames) -> LesionBatch:
    """Return whole frames as the network reads them at inference."""
    pixels = frames.pixels.float()
    backgrounds = functional.interpolate(frames.backgrounds, pixels.shape[2:], mode="bilinear")
    contrast, colour = _compute_inputs(pixels, backgrounds, frames.regions, frames.colour_samples)
    targets = frames.targets / 255
    return LesionBatch(
        contrast, colour, targets, frames.is_labelled, frames.is_absent, frames.grades
    )


def augment_frames(frames: Frames, size_px: int, log_scale_deviation: float) -> LesionBatch:
    """Resample the centres of frames under a random pose and camera.

    Parameters
    ----------
    frames : Frames
        A batch of whole frames, or of windows.
    size_px : int
        The side of the result.
    log_scale_deviation : float
        The standard deviation of the logarithm of the zoom.
    """
    grid = _sample_grid(frames, size_px, log_scale_deviation)
    pixels = _resample_images(frames.pixels, grid, "bicubic")
    backgrounds = _resample_images(frames.backgrounds, grid, "bilinear")
    regions = _resample_images(frames.regions, grid, "nearest") > 0
    targets = _resample_images(frames.targets, grid, "bilinear") / 255 * regions[:, :1]

    typical = frames.colour_samples[:, :, 1:].mean(dim=3, keepdim=True)
    transform = camera.sample_colour_transform(typical, COLOUR_PROBABILITY)
    shading_strength = camera.sample_uniform(pixels, 0, 0.3) * camera.sample_switch(pixels, 0.4)
    shading = torch.exp(shading_strength * camera.sample_smooth_noise(pixels, 400))
    pixels = camera.degrade_images(transform.apply_to(pixels * shading), DEGRADATION_PROBABILITY)
    backgrounds = transform.apply_to(backgrounds * shading)
    colour_samples = transform.apply_to(frames.colour_samples)

    contrast, colour = _compute_inputs(pixels, backgrounds, regions, colour_samples)
    contrast = contrast * torch.exp(0.15 * torch.randn_like(shading_strength))
    batch = LesionBatch(
        contrast, colour, targets, frames.is_labelled, frames.is_absent, frames.grades
    )
    return _paste_lesions(batch, regions[:, 1:])


def _sample_grid(frames: Frames, size_px: int, log_scale_deviation: float) -> torch.Tensor:
    """Draw a rotation, reflection and zoom for each frame, as a `grid_sample` grid."""
    count, _, _, source_px = frames.pixels.shape
    device = frames.pixels.device
    log_scale = log_scale_deviation * torch.randn(count, device=device).clamp(-2.5, 2.5)
    scale = torch.exp(log_scale) * size_px / source_px
    angle = 2 * math.pi * torch.rand(count, device=device)
    cosine = scale * angle.cos()
    sine = scale * angle.sin()
    mirror = 2 * torch.randint(2, (count,), device=device) - 1
    x_row = torch.stack([mirror * cosine, -sine], dim=1)
    y_row = torch.stack([mirror * sine, cosine], dim=1)
    matrix = torch.stack([x_row, y_row], dim=1)[..., None, None]
    steps = (2 * torch.arange(size_px, device=device) + 1) / size_px - 1
    grid = matrix[:, :, 0] * steps + matrix[:, :, 1] * steps[:, None]
    return grid.permute(0, 2, 3, 1)


def _resample_images(images: torch.Tensor, grid: torch.Tensor, mode: str) -> torch.Tensor:
    return functional.grid_sample(images.float(), grid, mode, "reflection", align_corners=False)


def _compute_inputs(
    pixels: torch.Tensor,
    backgrounds: torch.Tensor,
    regions: torch.Tensor,
    colour_samples: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute for a batch what `imaging.contrast` computes for one frame."""
    colours, sample_backgrounds = colour_samples.split(1, dim=2)
    green = _compute_relative_contrast(colours, sample_backgrounds)[:, 1, 0]
    darkest = green.sort(dim=1).values[:, green.shape[1] * VESSEL_PERCENTILE // 100]
    vessel_contrast = (-darkest).clamp(min=MIN_VESSEL_CONTRAST)[:, None, None, None]
    contrast = _compute_relative_contrast(pixels, backgrounds) / (
        VESSEL_CONTRASTS_PER_UNIT * vessel_contrast
    )
    contrast = contrast.clamp(*CONTRAST_RANGE) * regions[:, 1:]

    in_field = functional.avg_pool2d(regions[:, :1].float(), 8) > 0.999
    mean_log = torch.log(colours + LOG_COLOUR_OFFSET).mean(dim=3, keepdim=True)
    log_colour = torch.log(functional.avg_pool2d(pixels, 8) + LOG_COLOUR_OFFSET)
    colour = LOG_COLOUR_GAIN * (log_colour - mean_log) * in_field
    return contrast, torch.cat([colour, in_field], dim=1)


def _compute_relative_contrast(pixels: torch.Tensor, backgrounds: torch.Tensor) -> torch.Tensor:
    reference = backgrounds + 0.05 * backgrounds.sum(dim=1, keepdim=True) + 2
    return (pixels - backgrounds) / reference


def _paste_lesions(batch: LesionBatch, illuminated: torch.Tensor) -> LesionBatch:
    """Paste some lesions of each image into the next one, if that is healthy.

    Otherwise a camera that occurs only with healthy eyes would itself come to mean healthy.
    """
    donor_targets = batch.targets.roll(1, dims=0)
    is_recipient = batch.is_absent.all(dim=1) & batch.is_labelled.roll(1, dims=0).all(dim=1)
    is_recipient &= donor_targets.amax((1, 2, 3)) > 0.5
    is_recipient &= camera.sample_switch(batch.contrast, PASTE_PROBABILITY).flatten()
    selection = camera.sample_smooth_noise(batch.contrast, 160)
    selection = torch.sigmoid(25 * (selection + camera.sample_uniform(selection, -0.8, 1.5)))
    selection = selection * illuminated * is_recipient[:, None, None, None]
    is_lesion = (donor_targets.amax(dim=1, keepdim=True) > 0.3).float()
    halo = functional.avg_pool2d(functional.max_pool2d(is_lesion, 7, 1, 3), 5, 1, 2)
    opacity = halo * selection
    contrast = torch.lerp(batch.contrast, batch.contrast.roll(1, dims=0), opacity)
    # At a typical vessel contrast, one unit of contrast is about half a unit of colour.
    colour_change = 0.5 * functional.avg_pool2d(contrast - batch.contrast, 8)
    colour = batch.colour + functional.pad(colour_change, (0, 0, 0, 0, 0, 1))
    return batch._replace(
        contrast=contrast,
        colour=colour,
        targets=batch.targets + donor_targets * opacity,
        is_absent=batch.is_absent & ~is_recipient[:, None],
        grades=batch.grades.masked_fill(is_recipient[:, None], torch.nan),
    )
