"""Synthetic hard negatives: bright artefacts and reflexes that are not exudates.

Each generator takes `darkness`, a square map of how far each pixel is below its background in
green, in units of the vessel contrast.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.imaging.contrast import VESSEL_CONTRASTS_PER_UNIT
from tracker.research.simulation.camera import blur_image, generate_smooth_noise


class _Distractor(NamedTuple):
    intensity: np.ndarray  # (size, size), in units of the vessel contrast
    colour: np.ndarray  # (3,) RGB multipliers


def add_distractors(
    rng: np.random.Generator, patch: np.ndarray, background: np.ndarray, vessel_contrast: float
) -> np.ndarray:
    """Add each kind of distractor to a patch, with an independent probability.

    Parameters
    ----------
    rng
        The random generator.
    patch, background
        (size, size, 3) float32 RGB, from 0 to 255.
    vessel_contrast
        The relative contrast of the photograph's vessels, which scales the distractors.
    """
    for probability, generate_distractor in (
        (0.12, _generate_hot_pixels),
        (0.08, _generate_dust),
        (0.04, _generate_lens_reflex),
        (0.1, _generate_sheen),
        (0.07, _generate_glints),
        (0.04, _generate_arc),
    ):
        if rng.random() < probability:
            darkness = (1 - patch[..., 1] / (background[..., 1] + 1)) / vessel_contrast
            intensity, colour = generate_distractor(rng, darkness)
            unit_level = vessel_contrast * float(background[..., 1].mean())
            patch = patch + intensity[..., None] * (unit_level * colour).astype(np.float32)
    return patch


def generate_reflex_contrast(rng: np.random.Generator, green_contrast: np.ndarray) -> np.ndarray:
    """Return the RGB contrast that a random reflex adds to a square crop with `green_contrast`."""
    generators = [_generate_glints] * 3 + [_generate_sheen, _generate_lens_reflex, _generate_dust]
    generate_distractor = generators[rng.integers(len(generators))]
    intensity, colour = generate_distractor(rng, -VESSEL_CONTRASTS_PER_UNIT * green_contrast)
    return intensity[..., None] * (colour / VESSEL_CONTRASTS_PER_UNIT).astype(np.float32)


def _generate_hot_pixels(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    intensity = np.zeros_like(darkness)
    pixel_count = rng.integers(1, 5)
    rows, columns = rng.integers(len(intensity), size=(2, pixel_count))
    intensity[rows, columns] = rng.uniform(5, 40, pixel_count)
    if rng.random() < 0.5:
        colour = _sample_near_white(rng)
    else:
        colour = rng.permutation([1, *rng.uniform(0, 0.4, 2)])
    return _Distractor(blur_image(intensity, rng.uniform(0.3, 0.8)), colour)


def _generate_dust(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    """Generate specks or reflections in the optics: uniform discs, and sometimes rings."""
    intensity = np.zeros_like(darkness)
    for _ in range(rng.integers(1, 4)):
        radius_px = int(rng.integers(3, 22))
        thickness = cv2.FILLED if rng.random() < 0.7 else max(1, radius_px // 3)
        centre = rng.integers(len(intensity), size=2).tolist()
        cv2.circle(intensity, centre, radius_px, rng.uniform(1, 6), thickness)
    intensity = blur_image(intensity, rng.uniform(1, 4))
    return _Distractor(intensity, _sample_near_white(rng))


def _generate_lens_reflex(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    """Generate the flash's reflection in the lens: a row of white spots with a soft glow."""
    spots = np.zeros_like(darkness)
    origin = rng.uniform(0.2, 0.8, 2) * len(spots)
    spacing = rng.normal(0, 16, 2)
    for index in range(rng.integers(1, 5)):
        centre = (origin + (index - 1) * spacing + rng.normal(0, 3, 2)).astype(int).tolist()
        axes = (rng.uniform(3, 11) * rng.uniform(0.8, 1.25, 2)).astype(int).tolist()
        cv2.ellipse(spots, centre, axes, 0, 0, 360, rng.uniform(1, 6), cv2.FILLED)
    blurred_spots = blur_image(spots, rng.uniform(1.5, 4))
    glow = rng.uniform(0, 3) * blur_image(spots, 12)
    return _Distractor(blurred_spots + glow, _sample_near_white(rng))


def _generate_sheen(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    """Generate a young retina's reflex: mottled, streaked light alongside the vessels."""
    vessel_map = np.clip(blur_image(darkness, 1.2) - 0.5, 0, 1)
    proximity = blur_image(vessel_map, rng.uniform(3, 9))
    perivascular_map = proximity / (proximity.max() + 0.03) * (1 - vessel_map) ** 3
    streaks = _generate_oriented_noise(
        rng, len(darkness), cell_px=rng.uniform(1.5, 5), elongation=rng.uniform(1, 4)
    )
    mottling = generate_smooth_noise(rng, darkness.shape, rng.uniform(10, 40))
    texture = np.clip(0.2 + mottling + rng.uniform(0.3, 0.9) * streaks, 0, 2)
    intensity = perivascular_map * texture * rng.uniform(1.5, 5)
    return _Distractor(intensity, _sample_near_white(rng) * (1, 1, 0.9))


def _generate_arc(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    """Generate an eyelash, a fibre, or the ring reflex around a young fovea."""
    arc = np.zeros_like(darkness)
    centre = rng.integers(len(arc), size=2).tolist()
    axes = rng.integers(25, 110, 2).tolist()
    start_degrees = rng.uniform(0, 360)
    end_degrees = start_degrees + rng.uniform(60, 360)
    thickness = int(rng.integers(1, 6))
    cv2.ellipse(arc, centre, axes, 0, start_degrees, end_degrees, 1, thickness)
    noise = generate_smooth_noise(rng, arc.shape, rng.uniform(3, 20))
    mottling = np.clip(1 + 0.5 * noise, 0, None)
    blurred_arc = blur_image(arc, rng.uniform(0.8, 3))
    intensity = blurred_arc * mottling * rng.uniform(1, 5)
    return _Distractor(intensity, _sample_near_white(rng))


def _generate_glints(rng: np.random.Generator, darkness: np.ndarray) -> _Distractor:
    """Generate the specular highlights of a wet, wrinkled surface: thin curves, loops and dashes.

    The surface faces the camera along the zero contours of a random slope.
    """
    shape = darkness.shape
    slope_noise = _generate_oriented_noise(
        rng, len(darkness), cell_px=rng.uniform(3.5, 12), elongation=rng.uniform(1, 6)
    )
    slope = slope_noise - rng.uniform(0, 1.3)
    gradient_x = cv2.Sobel(slope, -1, 1, 0, scale=1 / 8)
    gradient_y = cv2.Sobel(slope, -1, 0, 1, scale=1 / 8)
    contour_distance_px = slope / (cv2.magnitude(gradient_y, gradient_x) + 0.04)
    curves = np.exp(-((contour_distance_px / rng.uniform(0.9, 2.2)) ** 2))

    dash_offset = rng.uniform(0, 0.8)
    dash_noise = generate_smooth_noise(rng, shape, rng.uniform(5, 14))
    dashes = np.clip(dash_offset + 0.7 * dash_noise, 0, 1.3)
    region_offset = rng.uniform(-0.3, 1)
    region_noise = generate_smooth_noise(rng, shape, rng.uniform(30, 70))
    regions = np.clip(region_offset + region_noise, 0, 1)
    non_vessel_map = np.clip(1.3 - blur_image(darkness, 2), 0, 1)

    intensity = (curves * dashes + rng.uniform(0, 0.25)) * regions * non_vessel_map
    intensity = intensity * np.exp(0.35 * generate_smooth_noise(rng, shape, 6))
    intensity = blur_image(intensity, rng.uniform(0, 0.9))
    intensity = intensity * rng.uniform(1.5, 5)
    colour = np.array([rng.uniform(0.3, 1.2), 1, rng.uniform(0.45, 1.3)])
    return _Distractor(intensity, colour)


def _sample_near_white(rng: np.random.Generator) -> np.ndarray:
    return np.array([rng.uniform(0.3, 1.1), 1, rng.uniform(0.85, 1.6)])


def _generate_oriented_noise(
    rng: np.random.Generator, size: int, cell_px: float, elongation: float
) -> np.ndarray:
    """Generate (size, size) noise that is elongated in a random direction, like nerve fibres."""
    padded_size = size * 3 // 2
    noise = generate_smooth_noise(rng, (int(padded_size / elongation), padded_size), cell_px)
    noise = cv2.resize(noise, (padded_size, padded_size), interpolation=cv2.INTER_CUBIC)
    matrix = cv2.getRotationMatrix2D((padded_size / 2, padded_size / 2), rng.uniform(0, 180), 1)
    matrix[:, 2] -= (padded_size - size) / 2
    return cv2.warpAffine(noise, matrix, (size, size))
