"""The ETDRS grid and the oedema grade. Points are in millimetres from the fovea, y downward."""

from math import inf

import numpy as np

from tracker.records import DISC_DIAMETER_MM, FIELDS, Involvement, Side
from tracker.segmentation.outlines import Outlines

RADII_MM = (0.5, 1.5, 3.0)
CENTRE_RADIUS_MM = RADII_MM[0]
OUTER_RADIUS_MM = RADII_MM[-1]
GRID_STEP_MM = 0.1
MIN_GRADABLE_FRACTION = 0.8  # of the centre field, and of the retina within one disc diameter

# The largest distance from the fovea in each involvement class.
INVOLVEMENT_RADII_MM: dict[str, float] = {
    Involvement.WITHIN_500UM: CENTRE_RADIUS_MM,
    Involvement.WITHIN_1DD: DISC_DIAMETER_MM,
    Involvement.ELSEWHERE: inf,
}
OEDEMA_GRADES: dict[str, int] = {
    Involvement.WITHIN_500UM: 2,
    Involvement.WITHIN_1DD: 2,
    Involvement.ELSEWHERE: 1,
    Involvement.NONE: 0,
}

# The order of the quadrants within each ring of `FIELDS`.
_SUPERIOR, _NASAL, _INFERIOR, _TEMPORAL = range(4)


def _create_macula_points() -> np.ndarray:
    coordinates_mm = np.arange(-OUTER_RADIUS_MM + GRID_STEP_MM / 2, OUTER_RADIUS_MM, GRID_STEP_MM)
    points_mm = np.stack(np.meshgrid(coordinates_mm, coordinates_mm), axis=-1).reshape(-1, 2)
    return points_mm[np.hypot(*points_mm.T) < OUTER_RADIUS_MM]


MACULA_POINTS_MM = _create_macula_points()  # (n, 2): evenly spaced samples of the ETDRS grid
_MACULA_DISTANCES_MM = np.hypot(*MACULA_POINTS_MM.T)
_CENTRE_MASK = _MACULA_DISTANCES_MM < CENTRE_RADIUS_MM
WITHIN_1DD_MASK = _MACULA_DISTANCES_MM < DISC_DIAMETER_MM


def get_field_indices(xy_mm: np.ndarray, side: Side | None) -> np.ndarray:
    """Return the index in `FIELDS` of each of (n, 2) points. A `side` of None is a right eye."""
    nasal_mm = -xy_mm[:, 0] if side == "left" else xy_mm[:, 0]
    inferior_mm = xy_mm[:, 1]
    ring = np.searchsorted(RADII_MM, np.hypot(nasal_mm, inferior_mm))
    vertical_quadrant = np.where(inferior_mm < 0, _SUPERIOR, _INFERIOR)
    horizontal_quadrant = np.where(nasal_mm > 0, _NASAL, _TEMPORAL)
    is_vertical = np.abs(inferior_mm) > np.abs(nasal_mm)
    quadrant = np.where(is_vertical, vertical_quadrant, horizontal_quadrant)
    # `FIELDS` lists the centre, four quadrants for each ring, and then the outside.
    quadrant_field = 1 + 4 * (ring - 1) + quadrant
    return np.select([ring == 0, ring == len(RADII_MM)], [0, len(FIELDS) - 1], quadrant_field)


def compute_field_fractions(
    outlines: Outlines, samples_mm: np.ndarray, side: Side | None
) -> np.ndarray:
    """Compute the fraction of each outline's area in each field, as (outlines, fields).

    `samples_mm` is (k, 2): the positions of `outlines.samples`.
    """
    outline_indices = outlines.samples[:, 2]
    flat_indices = outline_indices * len(FIELDS) + get_field_indices(samples_mm, side)
    counts = np.bincount(flat_indices, minlength=len(outlines) * len(FIELDS))
    counts = counts.reshape(-1, len(FIELDS))
    return counts / counts.sum(axis=1, keepdims=True)


def compute_fovea_distances(
    outlines: Outlines, edge_mm: np.ndarray, samples_mm: np.ndarray
) -> np.ndarray:
    """Compute the distance in millimetres from the fovea to the nearest point of each outline.

    `edge_mm` and `samples_mm` are the (n, 2) positions of `outlines.edge` and `outlines.samples`.
    """
    distances_mm = np.full(len(outlines), np.inf)
    np.minimum.at(distances_mm, outlines.edge[:, 2], np.hypot(*edge_mm.T))
    np.minimum.at(distances_mm, outlines.samples[:, 2], np.hypot(*samples_mm.T))
    return distances_mm


def is_macula_gradable(gradable_mask: np.ndarray) -> bool:
    """Return whether the macula is gradable, given a bool for each of `MACULA_POINTS_MM`."""
    centre_fraction = gradable_mask[_CENTRE_MASK].mean()
    within_1dd_fraction = gradable_mask[WITHIN_1DD_MASK].mean()
    return bool(min(centre_fraction, within_1dd_fraction) >= MIN_GRADABLE_FRACTION)


def classify_involvement(distance_mm: float, *, is_macula_visible: bool = True) -> str:
    """Return the `Involvement` for the distance to the nearest exudate, which is `inf` for none."""
    if distance_mm <= CENTRE_RADIUS_MM:
        return Involvement.WITHIN_500UM
    if distance_mm <= DISC_DIAMETER_MM:
        return Involvement.WITHIN_1DD
    if not is_macula_visible:
        return Involvement.UNKNOWN
    if distance_mm < inf:
        return Involvement.ELSEWHERE
    return Involvement.NONE


def is_worse_involvement(distance_mm: float, reference_distance_mm: float) -> bool:
    """Return whether `distance_mm` is in a worse involvement class than `reference_distance_mm`."""
    is_nearer = distance_mm < reference_distance_mm
    return is_nearer and (
        classify_involvement(distance_mm) != classify_involvement(reference_distance_mm)
    )
