"""Assess local image quality, and detect images that cannot be measured.

The reasons that these functions return are stored with the analysis.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.prediction import (
    CELL_PX,
    CLEAR_CHANNEL,
    ENHANCED_CHANNEL,
    GRADABLE_CHANNEL,
    ROTATED_CHANNEL,
    AnatomyPrediction,
)
from tracker.imaging.contrast import blur_masked_image
from tracker.imaging.frame import Frame
from tracker.imaging.inference import sigmoid

QUALITY_REDUCTION = 16  # Downsampling factor of the quality map, relative to the frame.

# The thresholds in this block were chosen on the `clinic` training split.
MIN_VISIBLE_PROBABILITY = 0.08
MIN_GRADABLE_PROBABILITY = 0.5
MIN_GRADABLE_FRACTION = 0.6
# An image whose quality is too low to rule exudate out can still rule it in.
MIN_GRADABLE_FRACTION_WITH_EXUDATE = 0.2
MAX_EDITED_PROBABILITY = 0.5

MIN_FUNDUS_GRADABLE_FRACTION = 0.02
MIN_FUNDUS_RED_RATIO = 0.7  # red to the larger of green and blue
# Rounding can produce this chroma. Even a nearly black or white colour photograph has more.
MAX_GRAYSCALE_CHROMA = 1
# Both laser scans at hand have a ratio under 0.08, and green above red in over 20% of the field.
# No photograph of the training splits that has so flat a blue channel exceeds 0.5%.
MAX_SCAN_BLUE_TO_GREEN_DEVIATION = 0.15
MIN_SCAN_GREEN_FRACTION = 0.03


class QualityMasks(NamedTuple):
    """The local quality of a frame."""

    visible: np.ndarray  # (rows, columns) bool
    gradable: np.ndarray  # (rows, columns) bool
    # uint8, downsampled by `QUALITY_REDUCTION`: 0 where nothing is visible, about 128 where
    # exudates are barely gradable, and 255 where the retina is sharp and well illuminated.
    quality: np.ndarray


def is_grayscale(pixels: np.ndarray) -> bool:
    """Return whether an RGB image is neither blank nor coloured, ignoring coloured captions."""
    samples = pixels[::16, ::16].reshape(-1, 3).astype(np.float32)
    is_coloured = np.ptp(samples, axis=1) > MAX_GRAYSCALE_CHROMA
    return bool(samples.std() > 2 and is_coloured.mean() < 0.03)


def compute_quality_masks(prediction: AnatomyPrediction, frame: Frame) -> QualityMasks:
    """Resample the anatomy network's quality predictions into `frame`."""
    gradable_probability = _compute_cell_probabilities(prediction, GRADABLE_CHANNEL)
    clear_probability = _compute_cell_probabilities(prediction, CLEAR_CHANNEL)
    cell_crop = prediction.frame.crop.downsample_by(CELL_PX)
    height, width = frame.field_mask.shape
    gradable_level = cell_crop.warp_image(
        frame.crop,
        cv2.convertScaleAbs(gradable_probability, alpha=255),
        (height, width),
        replicate_border=True,
    )
    quality = cell_crop.warp_image(
        frame.crop.downsample_by(QUALITY_REDUCTION),
        cv2.convertScaleAbs(gradable_probability * (1 + clear_probability), alpha=127.5),
        (height // QUALITY_REDUCTION, width // QUALITY_REDUCTION),
        replicate_border=True,
    )
    visible = (gradable_level > 255 * MIN_VISIBLE_PROBABILITY) & frame.field_mask
    gradable = (gradable_level > 255 * MIN_GRADABLE_PROBABILITY) & frame.field_mask
    return QualityMasks(visible, gradable, quality)


def compute_gradable_fraction(prediction: AnatomyPrediction) -> float:
    """Compute the fraction of the field of view in which a faint exudate would be visible."""
    probabilities = _compute_cell_probabilities(prediction, GRADABLE_CHANNEL)[prediction.cell_mask]
    is_gradable = probabilities > MIN_GRADABLE_PROBABILITY
    return float(is_gradable.sum() / max(is_gradable.size, 1))


def get_low_quality_reason(gradable_fraction: float, *, has_exudate: bool) -> str | None:
    """Return why `gradable_fraction` is too low to grade the photograph, or None if it is not."""
    min_fraction = MIN_GRADABLE_FRACTION_WITH_EXUDATE if has_exudate else MIN_GRADABLE_FRACTION
    if gradable_fraction < min_fraction:
        return f"only {gradable_fraction:.0%} of it is clear of blur, haze, shadow and flare"
    return None


def get_unsupported_reason(prediction: AnatomyPrediction, *, is_wide_field: bool) -> str | None:
    """Return why an image is not an upright, unedited, true-colour fundus photograph, or None."""
    if not prediction.cell_mask.any():
        return "it shows no field"
    frame = prediction.frame
    field_colours = frame.pixels[::4, ::4][frame.field_mask[::4, ::4]]
    red, green, blue = np.median(field_colours, axis=0)
    gradable_fraction = compute_gradable_fraction(prediction)

    if _is_laser_scan(field_colours, is_wide_field=is_wide_field):
        return "it is a false-colour scan, and only true colour can be measured"
    is_red_missing = red < MIN_FUNDUS_RED_RATIO * max(green, blue)
    if gradable_fraction < MIN_FUNDUS_GRADABLE_FRACTION or is_red_missing:
        return "it is no fundus in natural colour, or is too blurred or dark to tell"
    is_rotated = _compute_image_probability(prediction, ROTATED_CHANNEL) > MAX_EDITED_PROBABILITY
    if gradable_fraction >= MIN_GRADABLE_FRACTION and is_rotated:
        return "it is turned on its side, so that a left eye cannot be told from a right"
    if _compute_image_probability(prediction, ENHANCED_CHANNEL) > MAX_EDITED_PROBABILITY:
        return "its contrast has been enhanced, as by CLAHE, which changes the size of lesions"
    return None


def _is_laser_scan(colours: np.ndarray, *, is_wide_field: bool) -> bool:
    """Return whether the (n, 3) colours of a field come from a scanner with two lasers.

    Its blue channel carries no signal, and its red and green channels are balanced independently.
    A camera can lose blue too, behind a yellowed lens, but the retina then reflects more red than
    green everywhere.
    """
    red, green, blue = colours.T
    is_blue_flat = blue.std() < MAX_SCAN_BLUE_TO_GREEN_DEVIATION * green.std()
    has_green_regions = np.mean(green > red) > MIN_SCAN_GREEN_FRACTION
    return bool(is_blue_flat and (has_green_regions or is_wide_field))


def _compute_cell_probabilities(prediction: AnatomyPrediction, channel: int) -> np.ndarray:
    """Compute one channel's probability in each cell, extrapolated slightly beyond the field."""
    probabilities = sigmoid(prediction.outputs[:, channel].mean(axis=0))
    extrapolated = blur_masked_image(probabilities, prediction.cell_mask, 1)
    return np.where(prediction.cell_mask, probabilities, extrapolated)


def _compute_image_probability(prediction: AnatomyPrediction, channel: int) -> np.ndarray:
    """Compute the probability, as a 0-d array, of one channel's mean logit over the field."""
    logits = prediction.outputs[:, channel]
    return sigmoid(logits[:, prediction.cell_mask].mean())
