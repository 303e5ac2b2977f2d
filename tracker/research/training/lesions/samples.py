"""One training image of the lesion network, with all that is known about its lesions."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from tracker.imaging import contrast
from tracker.records import EXUDATE, LESION_TYPES
from tracker.research.datasets import MAX_GRADE
from tracker.research.simulation.exudates import generate_exudate_cluster
from tracker.research.training.augmentation.distractors import add_distractors

EXUDATE_INDEX = LESION_TYPES.index(EXUDATE)
TILE_PX = 128


@dataclass(frozen=True, eq=False)
class LesionSample:
    """A working frame and its labels. A lesion type is an index into the network's outputs."""

    source: str  # the name of its data set
    pixels: np.ndarray  # (rows, columns, 3) uint8 RGB
    field_mask: np.ndarray  # (rows, columns) bool
    illuminated: np.ndarray  # (rows, columns) bool: the field without deep shadow
    # (rows, columns) uint8: the fraction of each pixel that is lesion, as 0 to 255
    masks: dict[int, np.ndarray] = field(default_factory=dict)
    absent_types: frozenset[int] = frozenset()
    grade_range: tuple[int, int] = (0, MAX_GRADE)  # the lowest and highest possible ICDR grade
    is_synthetic: bool = False


def synthesize_sample(rng: np.random.Generator, healthy: LesionSample) -> LesionSample:
    """Draw reflexes, dust and, in some images, simulated exudates on a healthy retina."""
    background = contrast.estimate_background(healthy.pixels, healthy.illuminated)
    colours = contrast.sample_colours(healthy.pixels, healthy.illuminated, background)
    vessel_contrast = contrast.estimate_vessel_contrast(*colours)
    background = contrast.upsample_image(background, healthy.pixels.shape)
    pixels = healthy.pixels.astype(np.float32)
    exudate_mask = np.zeros(pixels.shape[:2], np.uint8)
    exudate_probability = rng.choice([0, 0, 0.03, 0.1])
    ramp = np.minimum(np.arange(TILE_PX), np.arange(TILE_PX)[::-1]).clip(0, 12) / 12
    window = np.outer(ramp, ramp)[..., None]
    for tile in _list_tiles(healthy.illuminated):
        with_distractors = add_distractors(rng, pixels[tile], background[tile], vessel_contrast)
        pixels[tile] += window * (with_distractors - pixels[tile])
        if rng.random() < 0.06:
            pixels[tile] *= _draw_dust_shadow(rng)[..., None]
        if rng.random() < exudate_probability:
            brightness, is_exudate = _draw_exudates(rng)
            reference = background[tile] + 0.15 * background[tile].mean()
            pixels[tile] += brightness * vessel_contrast * reference
            exudate_mask[tile][is_exudate] = 255
    sample = replace(healthy, pixels=pixels.clip(0, 255).astype(np.uint8), is_synthetic=True)
    if not exudate_mask.any():
        return sample
    return replace(
        sample,
        masks={EXUDATE_INDEX: exudate_mask},
        absent_types=healthy.absent_types - {EXUDATE_INDEX},
        grade_range=(0, MAX_GRADE),
    )


def _list_tiles(mask: np.ndarray) -> list[tuple[slice, slice]]:
    """List the tiles whose centres lie in `mask`."""
    height, width = mask.shape
    return [
        np.s_[top : top + TILE_PX, left : left + TILE_PX]
        for top in range(0, height - TILE_PX + 1, TILE_PX)
        for left in range(0, width - TILE_PX + 1, TILE_PX)
        if mask[top + TILE_PX // 2, left + TILE_PX // 2]
    ]


def _draw_dust_shadow(rng: np.random.Generator) -> np.ndarray:
    """Return the transmittance of a dust speck. Unlike blood, it darkens all channels equally."""
    opacity = np.zeros((TILE_PX, TILE_PX), np.float32)
    centre = rng.integers(32, TILE_PX - 32, 2).tolist()
    cv2.circle(opacity, centre, int(rng.integers(2, 16)), rng.uniform(0.06, 0.3), cv2.FILLED)
    return 1 - cv2.GaussianBlur(opacity, (0, 0), rng.uniform(1, 5))


def _draw_exudates(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB brightness of simulated exudates in vessel contrasts, and their mask."""
    typical_px = rng.choice([8, 12, 12, 20])
    coverage, labels = generate_exudate_cluster(rng, TILE_PX, int(rng.integers(1, 5)), typical_px)
    colour = rng.uniform((0.1, 1, 0), (0.5, 1, 0.7)) * rng.uniform(4, 12)
    return coverage[..., None] * colour.astype(np.float32), labels > 0
