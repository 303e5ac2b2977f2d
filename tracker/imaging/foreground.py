"""Separate the retina from the image's background: the camera's mask, margins, viewer panels."""

from functools import reduce
from itertools import product

import cv2
import numpy as np

MAX_BACKGROUND_CHROMA = 24  # A corner that is redder than this is retina.
CORNER_SIZE_PX = 5
MAX_NESTING_DEPTH = 4  # For example: a black mask, in a viewer's pane, in a window, on a page.
MIN_REGION_AREA_FRACTION = 0.002  # of the image
MIN_RED_FRACTION = 0.1  # of a region


def find_foreground_contours(image: np.ndarray) -> list[np.ndarray]:
    """Return the (n, 2) contour of each region that looks like retina, the largest first.

    `image` is a downsampled RGB image. Thin structures, such as burned-in text, are excluded.
    """
    background_colours: list[np.ndarray] = []
    foreground_mask = np.ones(image.shape[:2], np.uint8)
    contours = _find_red_contours(foreground_mask, image)
    # A region whose corners have a neutral colour is a border that encloses the field of view.
    for depth in range(MAX_NESTING_DEPTH):
        left, top, width, height = cv2.boundingRect(contours[0])
        inset = 2 if depth > 0 else 0  # Skips the blurred edge of the enclosing border.
        box = np.s_[top + inset : top + height - inset, left + inset : left + width - inset]
        corner_colours = _get_neutral_corner_colours(image[box], foreground_mask[box])
        if not corner_colours:
            break
        background_colours += corner_colours
        foreground_mask = _compute_foreground_mask(image, background_colours, box)
        contours = _find_red_contours(foreground_mask, image)
        if not contours:
            break
    return contours


def fill_contours(contours: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return a uint8 mask that is 1 inside `contours` and 0 elsewhere."""
    return cv2.drawContours(np.zeros(shape[:2], np.uint8), contours, -1, 1, cv2.FILLED)


def _get_neutral_corner_colours(image: np.ndarray, foreground_mask: np.ndarray) -> list[np.ndarray]:
    """Return the median colour of each corner that is in the foreground but is not retina."""
    end_slices = (slice(None, CORNER_SIZE_PX), slice(-CORNER_SIZE_PX, None))
    colours = []
    for rows, columns in product(end_slices, end_slices):
        corner = image[rows, columns]
        if corner.size == 0 or not foreground_mask[rows, columns].all():
            continue
        colour = np.median(corner, axis=(0, 1)).round()
        red_chroma = colour[0] - colour.min()
        if red_chroma < MAX_BACKGROUND_CHROMA:
            colours.append(colour)
    return colours


def _compute_foreground_mask(
    image: np.ndarray, background_colours: list[np.ndarray], box: tuple[slice, slice]
) -> np.ndarray:
    """Mask the pixels that differ from every background colour.

    The threshold adapts to the exposure inside `box`.
    """
    distances = [
        _compute_colour_distance(image, colour) for colour in np.unique(background_colours, axis=0)
    ]
    min_distance = reduce(cv2.min, distances)
    exposure = np.percentile(min_distance[box][::3, ::3], 85)
    threshold = np.clip(0.1 * exposure, 3, 14)
    foreground_mask = (min_distance > threshold).astype(np.uint8)
    return cv2.morphologyEx(foreground_mask, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))


def _compute_colour_distance(image: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Compute each pixel's largest absolute difference from `colour` in any channel."""
    difference = cv2.absdiff(image, np.full_like(image, colour))
    return reduce(cv2.max, cv2.split(difference))


def _find_red_contours(foreground_mask: np.ndarray, image: np.ndarray) -> list[np.ndarray]:
    """Return the contours of the reddish regions or, if there is none, of the largest region."""
    raw_contours, _ = cv2.findContours(foreground_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contours = [contour[:, 0] for contour in raw_contours]
    contours.sort(key=cv2.contourArea, reverse=True)
    red_mask = cv2.subtract(image[..., 0], image[..., 2]) > MAX_BACKGROUND_CHROMA / 3
    red_contours = []
    for contour in contours:
        if cv2.contourArea(contour) <= MIN_REGION_AREA_FRACTION * foreground_mask.size:
            continue
        region_mask = fill_contours([contour], foreground_mask.shape) > 0
        if red_mask[region_mask].mean() > MIN_RED_FRACTION:
            red_contours.append(contour)
    return red_contours or contours[:1]
