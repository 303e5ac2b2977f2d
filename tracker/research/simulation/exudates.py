"""Simulated exudates: their positions, their sizes over time, and their rendering."""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from tracker.research.simulation.camera import blur_image, generate_smooth_noise


class Fate(StrEnum):
    """How a lesion changes over a series. The values are written to fates.csv."""

    STAYS = "stays"
    APPEARS = "appears"
    GROWS = "grows"
    CLEARS = "clears"
    MERGES = "merges"


# The lesions of a typical eye. Each of `Fate.MERGES` is a pair.
LESION_COUNTS = {Fate.STAYS: 16, Fate.APPEARS: 12, Fate.GROWS: 4, Fate.CLEARS: 6, Fate.MERGES: 2}
MEDIAN_RADIUS_MM = 0.058
MIN_RADIUS_MM = 0.038
MAX_RADIUS_MM = 0.2
MAX_GROWING_RADIUS_MM = 0.12  # at the first visit
GROWTH_FACTOR = 2.0  # of the radius, over the series
MIN_GAP_MM = 0.05
MAX_POSITION_ATTEMPTS = 300
EDGE_WIDTH_FRACTION = 0.12  # of the radius: the distance over which an exudate's edge fades


@dataclass(frozen=True, eq=False)
class Deposit:
    """One simulated exudate through a series, in the photograph's pixels."""

    fate: str
    xy: np.ndarray
    radii_px: np.ndarray  # at each visit; 0 while it is absent
    distance_map: np.ndarray  # a square that spans ±2 radii; below 1 inside the exudate
    brightness: float


def plan_deposits(
    rng: np.random.Generator,
    visit_count: int,
    clearance_px: np.ndarray,
    fovea: np.ndarray,
    px_per_mm: float,
) -> list[Deposit]:
    """Sample lesions in incomplete rings around three leakage sites near the macula.

    Parameters
    ----------
    rng
        The random generator.
    visit_count
        The length of the series.
    clearance_px
        (rows, columns): each pixel's distance to the nearest one that a lesion must avoid.
        A lesion for which no position is found is omitted.
    fovea
        (x, y) in the photograph's pixels.
    px_per_mm
        The photograph's scale.
    """
    leak_distances_mm = rng.uniform(0.9, 1.9, (3, 1))
    leak_angles = rng.uniform(0, 2 * np.pi) + np.array([0, 1.9, 3.9])
    leaks_xy = fovea + leak_distances_mm * _to_unit_vectors(leak_angles) * px_per_mm

    fates = []
    for fate, count in LESION_COUNTS.items():
        fates += [fate] * count
    deposits: list[Deposit] = []
    for fate in rng.permutation(fates).tolist():
        radius_px = _sample_radius_mm(rng, fate) * px_per_mm
        radii_px = _sample_radius_series(rng, fate, radius_px, visit_count)
        extent_radii = 3 if fate == Fate.MERGES else 1.5
        extent_px = extent_radii * radii_px.max()
        xy = _sample_position(rng, leaks_xy, extent_px, clearance_px, deposits, px_per_mm)
        if xy is None:
            continue
        pair_offset = 1.55 * radius_px * _sample_direction(rng, np.pi)
        centres = [xy - pair_offset, xy + pair_offset] if fate == Fate.MERGES else [xy]
        for centre in centres:
            # Larger deposits are thicker, and therefore brighter.
            brightness = rng.uniform(0.75, 1.15) * (radius_px / px_per_mm / 0.07) ** 0.4
            deposits.append(Deposit(fate, centre, radii_px, _sample_distance_map(rng), brightness))
    return deposits


def render_deposits(
    pixels: np.ndarray,
    deposits: list[Deposit],
    visit_index: int,
    texture: np.ndarray,
    colour: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Render the exudates of one visit onto a copy of a photograph.

    Parameters
    ----------
    pixels
        (rows, columns, 3) uint8 RGB.
    deposits
        The exudates of the series.
    visit_index
        The index into each deposit's `radii_px`.
    texture
        (rows, columns): noise of about unit variance that modulates the exudates' brightness.
    colour
        (3,) the RGB that an exudate of intensity 1 adds.

    Returns
    -------
    pixels, labels
        The photograph, and a uint8 label image in which `deposits` are numbered from 1.
    """
    intensity = np.zeros(pixels.shape[:2], np.float32)
    labels = np.zeros(pixels.shape[:2], np.uint8)
    for label, deposit in enumerate(deposits, 1):
        half_size = round(2 * deposit.radii_px[visit_index])
        if not half_size:
            continue
        column, row = deposit.xy.round().astype(int)
        box = np.s_[row - half_size : row + half_size, column - half_size : column + half_size]
        height, width = intensity[box].shape
        distance = cv2.resize(deposit.distance_map, (width, height), interpolation=cv2.INTER_AREA)
        edge_falloff = 0.5 - 0.5 * np.tanh((distance - 0.95) / (2 * EDGE_WIDTH_FRACTION))
        thickness = 1.2 - 0.4 * np.minimum(distance, 1) ** 2
        profile = edge_falloff * thickness
        intensity[box] = np.maximum(intensity[box], deposit.brightness * profile)
        labels[box][distance < 1] = label
    intensity = blur_image(intensity * np.clip(1 + 0.17 * texture, 0.4, 1.5), 0.6)
    intensity += 0.12 * blur_image(intensity, 8)  # Light scatters into the surrounding retina.
    added_light = intensity[..., None] * colour.astype(np.float32)
    return cv2.add(pixels, added_light, dtype=cv2.CV_8U), labels


def generate_exudate_cluster(
    rng: np.random.Generator, size_px: int, count: int, median_radius_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generate a loose cluster of `count` exudates on a black square of side `size_px`.

    Returns
    -------
    intensity, labels
        Both (size_px, size_px): float32 from 0 to about 1, and a uint8 label image.
    """
    # Smooth, round exudates differ from drusen only in their edge and brightness.
    is_round = rng.random() < 0.3
    radii_px = np.clip(rng.lognormal(np.log(median_radius_px), 0.5, count), 3, size_px / 4 - 1)
    deposits = []
    for radius_px in radii_px:
        xy = rng.normal(size_px / 2, size_px / 5, 2)
        xy = np.clip(xy, 2 * radius_px + 1, size_px - 2 * radius_px - 1)
        distance_map = np.hypot(*_make_shape_grid()) if is_round else _sample_distance_map(rng)
        brightness = rng.uniform(0.75, 1.15) * (radius_px / 7) ** 0.3
        deposits.append(Deposit(Fate.STAYS, xy, np.array([radius_px]), distance_map, brightness))
    texture = generate_smooth_noise(rng, (size_px, size_px), 3.5) * rng.random()
    canvas = np.zeros((size_px, size_px, 3), np.uint8)
    grey_level = 100
    pixels, labels = render_deposits(canvas, deposits, 0, texture, np.full(3, grey_level))
    return pixels[..., 1] / np.float32(grey_level), labels


def _sample_radius_mm(rng: np.random.Generator, fate: str) -> float:
    is_growing = fate in (Fate.GROWS, Fate.MERGES)
    max_radius_mm = MAX_GROWING_RADIUS_MM if is_growing else MAX_RADIUS_MM
    radius_mm = rng.lognormal(np.log(MEDIAN_RADIUS_MM), 0.42)
    return float(np.clip(radius_mm, MIN_RADIUS_MM, max_radius_mm))


def _sample_radius_series(
    rng: np.random.Generator, fate: str, radius_px: float, visit_count: int
) -> np.ndarray:
    """Return a lesion's radius at each visit."""
    change_index = rng.integers(1, max(visit_count, 2))
    is_after_change = np.arange(visit_count) >= change_index
    if fate == Fate.APPEARS:
        return np.where(is_after_change, radius_px, 0.0)
    if fate == Fate.CLEARS:
        return np.where(is_after_change, 0.0, radius_px)
    if fate == Fate.STAYS:
        return np.full(visit_count, radius_px)
    elapsed_fraction = np.linspace(0, 1, visit_count)
    return radius_px * (1 + (GROWTH_FACTOR - 1) * elapsed_fraction)


def _sample_position(
    rng: np.random.Generator,
    leaks_xy: np.ndarray,
    extent_px: float,
    clearance_px: np.ndarray,
    deposits: list[Deposit],
    px_per_mm: float,
) -> np.ndarray | None:
    """Find a free position near a leakage site by rejection sampling, or return None."""
    max_xy = np.array(clearance_px.shape[::-1]) - 1
    for attempt in range(MAX_POSITION_ATTEMPTS):
        leak_xy = rng.choice(leaks_xy)
        direction = _sample_direction(rng, 2 * np.pi)
        distance_mm = rng.normal(0.7, 0.12 + attempt / 250)  # The ring widens with each failure.
        xy = leak_xy + direction * distance_mm * px_per_mm
        column, row = np.clip(xy, 0, max_xy).astype(int)
        is_separated = all(
            np.linalg.norm(xy - other.xy)
            > extent_px + 1.5 * other.radii_px.max() + MIN_GAP_MM * px_per_mm
            for other in deposits
        )
        if is_separated and clearance_px[row, column] > 0.5 * extent_px:
            return xy
    return None


def _sample_direction(rng: np.random.Generator, max_angle: float) -> np.ndarray:
    return _to_unit_vectors(rng.uniform(0, max_angle, 1))[0]


def _to_unit_vectors(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _make_shape_grid() -> np.ndarray:
    """Return the y and x coordinates of a `Deposit.distance_map`, in radii."""
    return np.mgrid[-2:2:96j, -2:2:96j]


def _sample_distance_map(rng: np.random.Generator) -> np.ndarray:
    """Sample an elongated, lobed and irregular shape, like a clump of smaller deposits."""
    y, x = _make_shape_grid()
    angle = rng.uniform(0, np.pi)
    elongation = rng.uniform(1, 1.45)
    major = x * np.cos(angle) + y * np.sin(angle)
    minor = y * np.cos(angle) - x * np.sin(angle)
    lobes = 0.2 * generate_smooth_noise(rng, x.shape, 17)
    roughness = 0.08 * generate_smooth_noise(rng, x.shape, 7)
    ellipse_distance = np.hypot(major / elongation, minor * elongation)
    return (ellipse_distance * np.exp(lobes + roughness)).astype(np.float32)
