"""Photometric augmentations of the anatomy network's input.

Each degradation has a known strength, from which the labels of the quality map are computed.
"""

from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from tracker.research.simulation.camera import blur_image, generate_smooth_noise


class QualityLevels(NamedTuple):
    """The values of one quantity at which a pixel reaches each level of quality."""

    ungradable: float
    gradable: float
    clear: float


VESSEL_CONTRAST_LEVELS = QualityLevels(0.006, 0.011, 0.019)
ILLUMINATION_LEVELS = QualityLevels(0.32, 0.52, 0.8)  # the fraction that a shadow leaves
FLARE_LEVELS = QualityLevels(1.3, 0.6, 0.15)  # relative to the light from the retina
GREEN_LEVELS = QualityLevels(6.0, 12.0, 28.0)
BLUR_SIGMA_LEVELS_PX = QualityLevels(1.5, 0.95, 0.45)
SATURATED_GREEN_LEVEL = 250


def degrade_image(
    rng: np.random.Generator, image: np.ndarray, fovea: np.ndarray, vessel_contrast: float
) -> tuple[np.ndarray, np.ndarray]:
    """Apply random shadow, flare, haze, defocus and uneven exposure.

    Parameters
    ----------
    rng
        The random generator.
    image
        (size, size, 3) float32 RGB, from 0 to 255.
    fovea
        (x, y), on which half of the shadows are centred.
    vessel_contrast
        The relative contrast of the vessels in `image`.

    Returns
    -------
    image, quality_map
        `quality_map` is (2, size, size): each pixel's gradability and clarity, from 0 to 1.
    """
    size = len(image)
    mean_colour = np.array(cv2.mean(image)[:3], np.float32)
    illumination = _sample_shadow(rng, size, fovea)
    stray_light = _sample_flare(rng, size)
    flare_quality = _compute_quality(stray_light, FLARE_LEVELS)
    if rng.random() < 0.25:  # Cataract, or a washed-out exposure.
        haze_strength = rng.exponential(2.5)
        stray_light += haze_strength * np.exp(0.3 * generate_smooth_noise(rng, (size, size), 120))
    focus_quality = np.ones((size, size), np.float32)
    if rng.random() < 0.25:
        image, focus_quality = _apply_defocus(rng, image)
    exposure = _sample_exposure(rng, size)
    haze_colour = _sample_haze_colour(rng, mean_colour)

    retina_gain = illumination / (1 + stray_light) * exposure
    haze_gain = stray_light / (1 + stray_light) * exposure
    haze = cv2.merge([haze_gain * float(level) for level in haze_colour])
    image = image * cv2.merge([retina_gain] * 3) + haze

    retina_green = retina_gain * mean_colour[1]
    total_green = retina_green + haze_gain * float(haze_colour[1]) + 1e-6
    remaining_contrast = vessel_contrast * retina_green / total_green
    # Vessel contrast above 0.025 counts only by its square root.
    effective_contrast = remaining_contrast * min(1, 0.025 / vessel_contrast) ** 0.5
    is_unsaturated = blur_image(image[..., 1], 8) < SATURATED_GREEN_LEVEL

    quality_map = focus_quality * flare_quality
    quality_map *= _compute_quality(illumination, ILLUMINATION_LEVELS)
    quality_map *= _compute_quality(retina_green, GREEN_LEVELS)
    quality_map *= _compute_quality(effective_contrast, VESSEL_CONTRAST_LEVELS) * is_unsaturated
    return np.clip(image, 0, 255), quality_map


def apply_contrast_enhancement(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Raise the local contrast of uint8 RGB by one of the methods that image viewers offer."""
    if rng.random() < 0.1:
        background = blur_image(pixels, rng.uniform(4, 12))
        return cv2.addWeighted(pixels, 4, background, -4, 128)
    clip_limit = rng.choice([2, 2, 3, 4, 6])
    tile_count = int(rng.choice([4, 8, 8, 8, 16]))
    clahe = cv2.createCLAHE(clip_limit, (tile_count, tile_count))
    if rng.random() < 0.3:
        return cv2.merge([clahe.apply(channel) for channel in cv2.split(pixels)])
    if rng.random() < 0.75:
        lightness, a, b = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB))
        return cv2.cvtColor(cv2.merge([clahe.apply(lightness), a, b]), cv2.COLOR_LAB2RGB)
    hue, saturation, value = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV))
    return cv2.cvtColor(cv2.merge([hue, saturation, clahe.apply(value)]), cv2.COLOR_HSV2RGB)


def generate_non_fundus_image(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Generate float32 RGB of shapes, lines, text and texture, often in a retina's colours."""
    tint = np.ones(3)
    if rng.random() < 0.6:
        tint = np.array([1, rng.uniform(0.3, 0.9), rng.uniform(0.1, 0.7)])
    canvas = np.full((*shape, 3), _sample_colour(rng, tint), np.uint8)
    for _ in range(int(rng.exponential(25))):
        _draw_random_shape(rng, canvas, tint)
    image = blur_image(canvas.astype(np.float32), rng.exponential(1))
    log_texture = np.zeros(shape, np.float32)
    for cell_px in (2, 5, 15, 50):
        log_texture += rng.exponential(0.07) * generate_smooth_noise(rng, shape, cell_px)
    return np.clip(image * np.exp(log_texture)[..., None], 0, 255).astype(np.float32)


def _compute_quality(value: np.ndarray | float, levels: QualityLevels) -> np.ndarray:
    """Return (2, rows, columns): the gradability and the clarity that `value` allows, 0 to 1."""
    ramps = [(np.atleast_2d(value) - start) / (end - start) for start, end in pairwise(levels)]
    return np.clip(ramps, 0, 1).astype(np.float32)


def _sample_blob(
    rng: np.random.Generator, size: int, centre: np.ndarray, radius_px: float
) -> np.ndarray:
    """Return a (size, size) soft mask: 1 within about `radius_px` of `centre`, fading to 0."""
    y, x = np.ogrid[:size:4, :size:4]
    aspect_ratio = rng.uniform(0.75, 1.3)
    edge_width_px = min(radius_px, 70) * rng.uniform(0.2, 0.8)
    distance_px = np.hypot((x - centre[0]) * aspect_ratio, y - centre[1])
    blob = 0.5 - 0.5 * np.tanh((distance_px - radius_px) / edge_width_px)
    return cv2.resize(blob.astype(np.float32), (size, size))


def _sample_shadow(rng: np.random.Generator, size: int, fovea: np.ndarray) -> np.ndarray:
    """Return the fraction of the illumination that reaches each pixel."""
    illumination = np.ones((size, size), np.float32)
    if rng.random() < 0.3:
        is_macular = rng.random() < 0.5
        centre = fovea + rng.normal(0, 12, 2) if is_macular else rng.uniform(0, size, 2)
        opacity = min(1, rng.uniform(0.5, 1.2))
        illumination *= 1 - opacity * _sample_blob(rng, size, centre, rng.uniform(25, 130))
    return illumination


def _sample_flare(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return the stray light at each pixel, relative to the light from the retina."""
    image_centre = np.full(2, size / 2)
    flare = np.zeros((size, size), np.float32)
    if rng.random() < 0.25:  # The ring of flare from a small pupil.
        strength = rng.exponential(4)
        centre = image_centre + rng.normal(0, 35, 2)
        flare += strength * (1 - _sample_blob(rng, size, centre, rng.uniform(140, 210))) ** 2
    if rng.random() < 0.2:  # A reflection from the camera's lens, or a smear on it.
        offset_sigma_px = rng.choice([10, 70])
        centre = image_centre + rng.normal(0, offset_sigma_px, 2)
        strength = rng.exponential(1.5)
        flare += strength * _sample_blob(rng, size, centre, rng.exponential(18) + 5)
    return flare


def _apply_defocus(rng: np.random.Generator, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Blur all or part of `image`; return it with the quality map that the blur allows."""
    size = len(image)
    is_mild = rng.random() < 0.5
    sigma_px = rng.uniform(0.4, 1.0) if is_mild else rng.uniform(1.2, 5)
    if rng.random() < 0.7:
        blur_mask = np.ones((size, size), bool)
    else:
        centre = rng.uniform(0, size, 2)
        blur_mask = _sample_blob(rng, size, centre, rng.uniform(50, 140)) > 0.5
    alpha = blur_image(blur_mask.astype(np.float32), 4)
    image = cv2.blendLinear(blur_image(image, sigma_px), image, alpha, 1 - alpha)
    return image, 1 - alpha * (1 - _compute_quality(sigma_px, BLUR_SIGMA_LEVELS_PX))


def _sample_exposure(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return each pixel's gain, from uneven lighting, vignetting and a wrong exposure."""
    unevenness = rng.uniform(0, 0.25)
    exposure = np.exp(unevenness * generate_smooth_noise(rng, (size, size), 110))
    vignetting = rng.uniform(0, 0.6)
    if rng.random() >= 0.5:
        vignetting = 0.0
    periphery = 1 - _sample_blob(rng, size, np.full(2, size / 2), 125)
    exposure *= 1 - vignetting * periphery
    if rng.random() < 0.15:
        exposure *= np.exp(rng.uniform(-3, 0.6))
    return exposure


def _sample_haze_colour(rng: np.random.Generator, mean_colour: np.ndarray) -> np.ndarray:
    """Return an RGB between the retina's `mean_colour` and white."""
    whiteness = rng.random()
    white_component = whiteness * mean_colour.max() * rng.uniform(0.6, 1.1, 3)
    colour = mean_colour * (1 - whiteness) + white_component
    return colour * rng.uniform(1, 1.6)


def _sample_colour(rng: np.random.Generator, tint: np.ndarray) -> list[float]:
    return list(rng.uniform(20, 255) * tint * rng.uniform(0.7, 1, 3))


def _draw_random_shape(rng: np.random.Generator, canvas: np.ndarray, tint: np.ndarray) -> None:
    start, end = rng.integers(len(canvas), size=(2, 2)).tolist()
    match rng.integers(5):
        case 0:
            axes = (rng.exponential(25, 2) + 2).astype(int).tolist()
            angle_degrees = rng.uniform(0, 180)
            colour = _sample_colour(rng, tint)
            thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2]))
            cv2.ellipse(canvas, start, axes, angle_degrees, 0, 360, colour, thickness)
        case 1:
            cv2.rectangle(canvas, start, end, _sample_colour(rng, tint), cv2.FILLED)
        case 2:
            colour = _sample_colour(rng, tint)
            cv2.line(canvas, start, end, colour, thickness=int(rng.integers(1, 6)))
        case 3:
            vertices = start + rng.integers(-60, 60, (5, 2))
            cv2.fillPoly(canvas, [vertices], _sample_colour(rng, tint))
        case _:
            text = "".join(map(chr, rng.integers(48, 122, 30)))
            font_scale = rng.uniform(0.2, 1)
            colour = _sample_colour(rng, tint)
            cv2.putText(canvas, text, (0, start[1]), cv2.FONT_HERSHEY_SIMPLEX, font_scale, colour)
