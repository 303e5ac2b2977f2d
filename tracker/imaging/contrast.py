"""Normalize illumination and colour, leaving each pixel's contrast against the local background."""

from collections.abc import Sequence

import cv2
import numpy as np

BACKGROUND_REDUCTION = 8  # Downsampling factor of the background estimate.
# In downsampled pixels: about 1.3 mm, wider than all but the largest plaques.
BACKGROUND_MEDIAN_SIZE_PX = 17
# Vessels cover about a tenth of the retina, and exudates cannot shift this percentile.
VESSEL_PERCENTILE = 8
MIN_VESSEL_CONTRAST = 0.015  # A lower value measures only noise, so it is not used as a scale.
VESSEL_CONTRASTS_PER_UNIT = 3.0  # The unit of normalized contrast, in vessel contrasts.
CONTRAST_RANGE = (-2.0, 6.0)  # Normalized contrast is clipped to this range.
LOG_COLOUR_OFFSET = 8  # In levels. It limits the noise of a nearly black channel.
LOG_COLOUR_GAIN = 2
# The uint8 level of zero contrast, and the number of levels in one unit of contrast.
QUANTIZED_ZERO = 80
QUANTIZED_UNIT = 40
# The brightest level that is used to measure vessels, so that exudates have no influence.
MAX_QUANTIZED_BACKGROUND = QUANTIZED_ZERO + 8
# Maps a background colour to the denominator of each channel's contrast. Each channel includes a
# fraction of the others, because one of them, often blue, can be nearly black.
_DENOMINATOR_MATRIX = np.column_stack([np.eye(3) + 0.05, np.full(3, 2.0)])


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` by `factor` pixels."""
    return cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def upsample_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a (rows, columns[, channels]) image to the rows and columns of `shape`."""
    return cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def blur_masked_image(image: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Compute the Gaussian mean of the pixels under `mask`, extrapolating them beyond it."""
    weights = mask.astype(np.float32)
    if image.ndim == 3:
        weights = cv2.merge([weights] * image.shape[2])
    weighted_sum = cv2.GaussianBlur(image.astype(np.float32) * weights, (0, 0), sigma)
    return weighted_sum / (cv2.GaussianBlur(weights, (0, 0), sigma) + 1e-12)


def estimate_background(pixels: np.ndarray, field_mask: np.ndarray) -> np.ndarray:
    """Estimate the colour of the retina without vessels or lesions.

    The result is float32 RGB, downsampled by `BACKGROUND_REDUCTION`.
    """
    small_image = downsample_image(pixels, BACKGROUND_REDUCTION)
    small_mask = (
        downsample_image(field_mask.view(np.uint8) * np.uint8(255), BACKGROUND_REDUCTION) == 255
    )
    extrapolated = blur_masked_image(small_image, small_mask, 3).round()
    filled = np.where(small_mask[..., None], small_image, extrapolated)
    median = cv2.medianBlur(filled.astype(np.uint8), BACKGROUND_MEDIAN_SIZE_PX)
    return cv2.GaussianBlur(median.astype(np.float32), (0, 0), 1.5)


def compute_relative_contrast(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Compute each channel's difference from the background, as a fraction of the background.

    Both inputs are (rows, columns, 3), from 0 to 255. `background` and the result are float32.
    """
    difference = cv2.subtract(pixels, background, dtype=cv2.CV_32F)
    denominator = cv2.transform(background, _DENOMINATOR_MATRIX)
    return cv2.divide(difference, denominator, dst=difference)


def sample_colours(
    pixels: np.ndarray, field_mask: np.ndarray, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample the field on a grid that is coarse enough to be insensitive to noise and focus.

    Returns the colours and the background colours at the samples, both (n, 1, 3) float32.
    """
    small_image = downsample_image(pixels, 4)
    small_mask = field_mask[::4, ::4].astype(np.uint8)
    sample_mask = cv2.erode(small_mask, np.ones((9, 9), np.uint8)).view(bool)
    sample_mask[1::2] = False
    sample_mask[:, 1::2] = False
    # The centre is always sampled, so that the result is never empty.
    sample_mask[small_image.shape[0] // 2, small_image.shape[1] // 2] = True
    colours = small_image[sample_mask].astype(np.float32)
    background_colours = upsample_image(background, small_image.shape)[sample_mask]
    return colours[:, None], background_colours[:, None]


def estimate_vessel_contrast(colours: np.ndarray, background_colours: np.ndarray) -> float:
    """Estimate how dark the vessels are in the green channel, from `sample_colours`.

    The result is positive, and is the scale by which the image's contrast is normalized.
    """
    green_contrast = compute_relative_contrast(colours, background_colours)[..., 1]
    vessel_contrast = -float(np.percentile(green_contrast, VESSEL_PERCENTILE))
    return max(vessel_contrast, MIN_VESSEL_CONTRAST)


def normalize_contrast(
    pixels: np.ndarray,
    background: np.ndarray,
    field_mask: np.ndarray,
    vessel_contrast: float,
    channels: Sequence[int] = (0, 1, 2),
) -> np.ndarray:
    """Compute the relative contrast, scaled by `vessel_contrast` and clipped to `CONTRAST_RANGE`.

    Parameters
    ----------
    pixels : (rows, columns, 3) ndarray
        RGB levels from 0 to 255.
    background : ndarray
        float32 RGB, at the size of `pixels` or smaller.
    field_mask : (rows, columns) bool
        The result is 0 outside this mask.
    vessel_contrast : float
        The result of `estimate_vessel_contrast`.
    channels : sequence of int
        The indices of the channels to compute.

    Returns
    -------
    (rows, columns, len(channels)) float32
        Planar in memory, so that the networks read it without a copy.
    """
    planes = np.empty((len(channels), *field_mask.shape), np.float32)
    outside_mask = ~field_mask
    size = field_mask.shape[::-1]
    denominators = cv2.transform(
        background, _DENOMINATOR_MATRIX * VESSEL_CONTRASTS_PER_UNIT * vessel_contrast
    )
    buffer = None  # One frame-sized array is reused for every upsampled channel.
    for plane, channel in zip(planes, channels, strict=True):
        buffer = cv2.resize(background[..., channel], size, buffer)
        cv2.subtract(cv2.extractChannel(pixels, channel), buffer, plane, dtype=cv2.CV_32F)
        denominator = cv2.resize(denominators[..., channel], size, buffer)
        cv2.divide(plane, denominator, plane)
        np.clip(plane, *CONTRAST_RANGE, out=plane)
        plane[outside_mask] = 0
    return np.moveaxis(planes, 0, -1)


def normalize_illumination(
    pixels: np.ndarray, field_mask: np.ndarray, channels: Sequence[int] = (0, 1, 2)
) -> np.ndarray:
    """Compute the normalized contrast of a uint8 RGB frame: about -1 on the largest veins.

    See `normalize_contrast` for the parameters and the result.
    """
    background = estimate_background(pixels, field_mask)
    colours, background_colours = sample_colours(pixels, field_mask, background)
    vessel_contrast = estimate_vessel_contrast(colours, background_colours)
    return normalize_contrast(pixels, background, field_mask, vessel_contrast, channels)


def normalize_colour(
    pixels: np.ndarray, field_mask: np.ndarray, illuminated: np.ndarray
) -> np.ndarray:
    """Compute each block's log colour relative to the whole retina's, whatever the white balance.

    It shows the plaques and haemorrhages that are so large that the local background absorbs them.

    Parameters
    ----------
    pixels : (rows, columns, 3) uint8
        The RGB frame.
    field_mask, illuminated : (rows, columns) bool
        The field of view, and its part outside deep shadow, which gives the reference colour.

    Returns
    -------
    ndarray
        float32, downsampled by `BACKGROUND_REDUCTION`. It has three colour channels and a fourth
        that is 1. All four are 0 outside the field.
    """
    in_field = downsample_image(field_mask * np.uint8(255), BACKGROUND_REDUCTION) == 255
    small_image = downsample_image(pixels, BACKGROUND_REDUCTION).astype(np.float32)
    log_colour = np.log(small_image + LOG_COLOUR_OFFSET)
    illuminated_blocks = illuminated[::BACKGROUND_REDUCTION, ::BACKGROUND_REDUCTION]
    reference_mask = cv2.erode(illuminated_blocks.astype(np.uint8), np.ones((5, 5), np.uint8))
    reference = np.array(cv2.mean(log_colour, reference_mask)[:3], np.float32)
    colour = LOG_COLOUR_GAIN * (log_colour - reference) * in_field[..., None]
    return np.dstack([colour, in_field])


def quantize_contrast(channel_contrast: np.ndarray) -> np.ndarray:
    """Convert one channel of normalized contrast to uint8, the type in which it is stored."""
    return cv2.convertScaleAbs(
        np.ascontiguousarray(channel_contrast), alpha=QUANTIZED_UNIT, beta=QUANTIZED_ZERO
    )


def dequantize_contrast(quantized: np.ndarray) -> np.ndarray:
    """Convert the uint8 result of `quantize_contrast` back to float32 contrast."""
    lookup_table = (np.arange(256, dtype=np.float32) - QUANTIZED_ZERO) / QUANTIZED_UNIT
    return cv2.LUT(quantized, lookup_table)
