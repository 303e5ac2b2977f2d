"""Geometric augmentations: random rotations, and the anatomy network's crops and field masks."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.prediction import INPUT_SIZE_PX
from tracker.imaging.frame import Frame

# The diameters to which a photograph's field of view is resized on its canvas.
STANDARD_FIELD_PX = 368
WIDE_FIELD_PX = 720
CANVAS_SIZE_PX = 3 * STANDARD_FIELD_PX
DISC_INPAINT_RADIUS_PX = 34
INPUT_SHAPE = (INPUT_SIZE_PX, INPUT_SIZE_PX)


@dataclass(frozen=True, eq=False)
class AnatomyExample:
    """A labelled photograph, from which the anatomy network's samples are cropped."""

    canvas: np.ndarray  # uint8 RGB of `CANVAS_SIZE_PX`, with the field of view at its centre
    field_px: int
    landmarks: np.ndarray  # (2, 2): the disc and the fovea, relative to the canvas's centre
    landmark_weight: float  # 1 if they are ground truth, less if predicted, 0 if unknown
    vessel_contrast: float
    quality_grade: str  # good, usable, partial or reject; empty if it was not graded

    @property
    def is_wide_field(self) -> bool:
        """Whether this is a wide-field photograph."""
        return self.field_px != STANDARD_FIELD_PX


class AnatomyCrop(NamedTuple):
    """A view of an example, at the anatomy network's input size."""

    image: np.ndarray  # float32 RGB
    landmarks: np.ndarray  # (2, 2): the disc and the fovea, in the pixels of `image`


def make_rotation_matrix(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix of a rotation by `angle` radians."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def sample_linear_transform(
    rng: np.random.Generator, mean_log_scale: float, max_log_scale: float
) -> np.ndarray:
    """Sample the (2, 2) matrix of any rotation, a log-normal scale, and a flip half of the time."""
    angle = rng.uniform(0, 2 * np.pi)
    log_scale = np.clip(rng.normal(mean_log_scale, 0.17), -0.4, max_log_scale)
    flip = (rng.choice([-1, 1]), 1)
    return make_rotation_matrix(angle) * flip * np.exp(log_scale)


def extend_field(frame: Frame, centre: np.ndarray, disc: np.ndarray, field_px: int) -> np.ndarray:
    """Return a canvas that pads the field of view by reflection.

    A disc-centred crop contains retina that a macula-centred photograph lacks, so the padding
    supplies it. The disc is inpainted in the padding, so that the canvas has only one.

    Parameters
    ----------
    frame
        The photograph, resized to a field diameter of `field_px`.
    centre, disc
        (x, y) of the field's centre and of the optic disc, in `frame`.
    field_px
        The diameter of the field.
    """
    offsets = np.indices((CANVAS_SIZE_PX, CANVAS_SIZE_PX), np.float32)[::-1] - CANVAS_SIZE_PX / 2
    radius_px = np.hypot(*offsets) + 1e-3
    rim_radius_px = 0.485 * field_px
    is_inside_rim = radius_px < rim_radius_px
    reflected_radius_px = rim_radius_px - 0.5 * (radius_px - rim_radius_px)
    radial_scale = np.where(is_inside_rim, 1, reflected_radius_px / radius_px)
    x, y = offsets * radial_scale + centre[:, None, None]
    # The field may be truncated at the top and the bottom, so reflect at those edges too.
    top, bottom = np.flatnonzero(frame.field_mask.any(axis=1))[[2, -3]]
    y = bottom - np.abs(bottom - top - np.abs(y - top))
    map_x = x.astype(np.float32)
    map_y = y.astype(np.float32)

    disc_mask = np.zeros(frame.field_mask.shape, np.uint8)
    cv2.circle(disc_mask, disc.astype(int).tolist(), DISC_INPAINT_RADIUS_PX, 1, cv2.FILLED)
    inpainted = cv2.inpaint(frame.pixels, disc_mask, 3, cv2.INPAINT_TELEA)
    field = cv2.remap(frame.pixels, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    padding = cv2.remap(inpainted, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return np.where(is_inside_rim[..., None], field, padding)


def crop_random_view(rng: np.random.Generator, example: AnatomyExample) -> AnatomyCrop:
    """Crop the original view, a disc-centred one or a nearby one, with a field of 30° to 130°."""
    disc, fovea = example.landmarks
    view_choice = rng.random()
    zoom = np.exp(rng.uniform(np.log(0.62), np.log(1.15)))
    if rng.random() < 0.25:
        is_narrow = rng.random() < 0.8
        zoom = rng.uniform(1.1, 1.8) if is_narrow else rng.uniform(0.36, 0.62)
    if view_choice < 0.35:
        centre = rng.normal(0, 8, 2)
        zoom = rng.uniform(0.92, 1.1)
    elif view_choice < 0.58:
        centre = disc + rng.normal(0, 18, 2)
    else:
        centre = fovea + (disc - fovea) * rng.uniform(-0.5, 1.45) + rng.normal(0, 36, 2)
    return _crop_canvas(rng, example, centre, zoom * INPUT_SIZE_PX / STANDARD_FIELD_PX)


def crop_full_field(rng: np.random.Generator, example: AnatomyExample) -> AnatomyCrop:
    """Crop nearly the full field of view, so that the example's quality grade still applies."""
    extra_zoom = rng.exponential(0.06)
    centre = rng.uniform(-1, 1, 2) * extra_zoom * example.field_px / 3
    return _crop_canvas(rng, example, centre, (1 + extra_zoom) * INPUT_SIZE_PX / example.field_px)


def crop_posterior_pole(rng: np.random.Generator, example: AnatomyExample) -> AnatomyCrop:
    """Crop the region of the disc and the macula from a wide-field example."""
    disc, fovea = example.landmarks
    width_px = np.hypot(*(disc - fovea)) * rng.uniform(2.6, 3.3)
    centre = fovea + (disc - fovea) / 5
    return _crop_canvas(rng, example, centre, INPUT_SIZE_PX / width_px)


def sample_field_mask(rng: np.random.Generator) -> np.ndarray:
    """Sample a circular bool mask of `INPUT_SHAPE`, often truncated at the top and the bottom."""
    half_size = INPUT_SIZE_PX // 2
    circle = np.zeros(INPUT_SHAPE, np.uint8)
    cv2.circle(circle, (half_size, half_size), half_size - 2, 1, cv2.FILLED)
    field_mask = circle.view(bool)
    if rng.random() < 0.5:
        margin_px = rng.integers(8, 48)
        field_mask[:margin_px] = False
        field_mask[-margin_px:] = False
        if rng.random() < 0.2:
            margin_px = rng.integers(8, 48)
            field_mask[:, :margin_px] = False
            field_mask[:, -margin_px:] = False
    return field_mask


def _crop_canvas(
    rng: np.random.Generator, example: AnatomyExample, centre: np.ndarray, scale: float
) -> AnatomyCrop:
    """Crop around `centre`, with a small random rotation and random flips."""
    angle = rng.normal(0, 0.18)
    flips = (rng.choice([-1, 1]), rng.choice([-1, 1, 1, 1]))
    linear = make_rotation_matrix(angle) * flips * scale
    translation = INPUT_SIZE_PX / 2 - linear @ centre
    canvas_centre = np.full(2, CANVAS_SIZE_PX / 2)
    matrix = np.column_stack([linear, translation - linear @ canvas_centre])
    interpolation = cv2.INTER_CUBIC if scale > 0.7 else cv2.INTER_LINEAR
    pixels = cv2.warpAffine(
        example.canvas, matrix, INPUT_SHAPE, flags=interpolation, borderMode=cv2.BORDER_REFLECT
    )
    return AnatomyCrop(pixels.astype(np.float32), example.landmarks @ linear.T + translation)
