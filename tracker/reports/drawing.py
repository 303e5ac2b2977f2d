"""Annotate (rows, columns, 3) uint8 RGB images: outlines, change, the ETDRS grid and a scale bar.

A function that takes a `Canvas` expects an image of that canvas, and polygons in eye coordinates.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from tracker import etdrs
from tracker.records import Polygon
from tracker.reports.images import Canvas, convert_polygon_to_mm

# Neither colour occurs in the retina. They differ in lightness, so they also print in greyscale.
GAIN_RGB = (190, 0, 190)
LOSS_RGB = (110, 225, 255)
WHITE_RGB = (255, 255, 255)
FILL_OPACITY = 0.8
GRID_OPACITY = 0.45
_CIRCLE_VERTEX_COUNT = 96
_FRACTIONAL_BITS = 4  # of the fixed-point coordinates that OpenCV draws with
_SCALE_BAR_MARGIN_PX = 16
_SCALE_BAR_HEIGHT_PX = 4


def draw_line(
    image: np.ndarray, points_px: np.ndarray, colour: tuple[int, ...], *, is_closed: bool = True
) -> None:
    """Draw an antialiased one-pixel polyline through (n, 2) points, in place."""
    vertices = _to_fixed_point(points_px)
    cv2.polylines(image, [vertices], is_closed, colour, 1, cv2.LINE_AA, _FRACTIONAL_BITS)


def draw_text(image: np.ndarray, text: str, origin_px: tuple[int, int], font_scale: float) -> None:
    """Draw white ASCII text with its bottom left corner at `origin_px`, in place."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(image, text, origin_px, font, font_scale, WHITE_RGB, 1, cv2.LINE_AA)


def draw_scale_bar(image: np.ndarray, canvas: Canvas) -> None:
    """Draw a 1 mm scale bar in the bottom left corner, in place."""
    left = _SCALE_BAR_MARGIN_PX
    right = left + round(canvas.px_per_mm)
    bottom = image.shape[0] - _SCALE_BAR_MARGIN_PX
    top = bottom - _SCALE_BAR_HEIGHT_PX
    cv2.rectangle(image, (left, top), (right, bottom), WHITE_RGB, cv2.FILLED)
    draw_text(image, "1 mm", (left, top - 8), font_scale=0.7)


def fill_polygons(
    image: np.ndarray, canvas: Canvas, polygons: Iterable[Polygon], colour: tuple[int, ...]
) -> np.ndarray:
    """Return a copy of `image` with `polygons` filled in a translucent RGB colour."""
    overlay = image.copy()
    for polygon in polygons:
        points_px = canvas.to_px(convert_polygon_to_mm(polygon))
        cv2.fillPoly(overlay, [_to_fixed_point(points_px)], colour, cv2.LINE_AA, _FRACTIONAL_BITS)
        draw_line(overlay, points_px, colour)
    return cv2.addWeighted(overlay, FILL_OPACITY, image, 1 - FILL_OPACITY, 0)


def draw_outlines(image: np.ndarray, canvas: Canvas, polygons: Iterable[Polygon]) -> np.ndarray:
    """Return a copy of `image` with `polygons` outlined in white."""
    annotated = image.copy()
    for polygon in polygons:
        draw_line(annotated, canvas.to_px(convert_polygon_to_mm(polygon)), WHITE_RGB)
    return annotated


def draw_grid(image: np.ndarray, canvas: Canvas) -> np.ndarray:
    """Return a copy of `image` with a translucent ETDRS grid."""
    overlay = image.copy()
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for radius_mm in etdrs.RADII_MM:
        draw_line(overlay, canvas.to_px(radius_mm * unit_circle), WHITE_RGB)

    # The quadrant boundaries are the diagonals, from the innermost circle to the outermost.
    diagonals = unit_circle[_CIRCLE_VERTEX_COUNT // 8 :: _CIRCLE_VERTEX_COUNT // 4]
    end_radii_mm = (etdrs.RADII_MM[0], etdrs.RADII_MM[-1])
    for direction in diagonals:
        ends_px = canvas.to_px(np.outer(end_radii_mm, direction))
        draw_line(overlay, ends_px, WHITE_RGB, is_closed=False)
    return cv2.addWeighted(overlay, GRID_OPACITY, image, 1 - GRID_OPACITY, 0)


def _to_fixed_point(points_px: np.ndarray) -> np.ndarray:
    return np.rint(points_px * 2**_FRACTIONAL_BITS).astype(np.int32)
