"""Edits that viewers, editors and exports apply to a photograph.

Every edit takes and returns RGB pixels, and leaves its input unmodified.
"""

from functools import partial

import cv2
import numpy as np

WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
YELLOW = (255, 235, 90)
BLUE = (0, 0, 255)
CYAN = (0, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX


def _to_pixel_position(pixels, x_fraction, y_fraction):
    height, width = pixels.shape[:2]
    return round(x_fraction * width), round(y_fraction * height)


def draw_line(pixels, colour=WHITE, thickness_px=2):
    start = _to_pixel_position(pixels, 0, 0.35)
    end = _to_pixel_position(pixels, 1, 0.6)
    return cv2.line(pixels.copy(), start, end, colour, thickness_px, cv2.LINE_AA)


def draw_grid(pixels, colour=WHITE):
    result = pixels.copy()
    spacing_px = pixels.shape[1] // 8
    grid_lines = slice(spacing_px // 2, None, spacing_px)
    result[grid_lines] = colour
    result[:, grid_lines] = colour
    return result


def draw_rings(pixels, colour=CYAN):
    result = pixels.copy()
    centre = _to_pixel_position(pixels, 0.5, 0.5)
    for width_fraction in (0.035, 0.1, 0.2):
        radius_px = round(width_fraction * pixels.shape[1])
        cv2.circle(result, centre, radius_px, colour, thickness=2)
    return result


def draw_arrow(pixels, colour=YELLOW):
    tail = _to_pixel_position(pixels, 0.45, 0.85)
    tip = _to_pixel_position(pixels, 0.42, 0.72)
    return cv2.arrowedLine(pixels.copy(), tail, tip, colour, 6, cv2.LINE_AA, tipLength=0.3)


def draw_pointer(pixels):
    """Draw a mouse pointer, as in a screenshot."""
    offsets = np.array([(0, 0), (0, 32), (8, 26), (14, 38), (18, 36), (14, 24), (24, 24)])
    polygons = [offsets + _to_pixel_position(pixels, 0.4, 0.25)]
    result = cv2.fillPoly(pixels.copy(), polygons, WHITE)
    return cv2.polylines(result, polygons, isClosed=True, color=BLACK, thickness=1)


def draw_caption(pixels, colour=YELLOW):
    origin = _to_pixel_position(pixels, 0.33, 0.16)
    font_scale = pixels.shape[1] / 1100
    return cv2.putText(pixels.copy(), "OS 04.03.2026 i.v.", origin, FONT, font_scale, colour, 2)


def add_margin(pixels, level=255):
    return np.pad(pixels, ((140, 220), (180, 160), (0, 0)), constant_values=level)


def add_nested_margins(pixels):
    """Add a grey margin, and a white one around it."""
    return add_margin(add_margin(pixels, level=128))


def add_viewer_window(pixels, colour=(225, 228, 232)):
    """Add a blue title bar, and a side panel with text and a thumbnail."""
    title_height = 70
    panel_width = 460
    thumbnail_width = 260
    height, width = pixels.shape[:2]
    window = np.full((height + title_height, width + panel_width, 3), colour, np.uint8)
    window[:title_height] = (30, 60, 130)
    window[title_height:, :width] = pixels

    thumbnail_height = thumbnail_width * height // width
    thumbnail_size = (thumbnail_width, thumbnail_height)
    thumbnail = cv2.resize(pixels, thumbnail_size, interpolation=cv2.INTER_AREA)
    top = 120
    left = width + 100
    window[top : top + thumbnail_height, left : left + thumbnail_width] = thumbnail
    for y in range(450, height, 60):
        cv2.putText(window, "Flash 50 Ws, 45 deg", (width + 30, y), FONT, 1, (250, 160, 20), 2)
    return window


def apply_clahe(pixels, clip_limit=3.0):
    lab_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    clahe = cv2.createCLAHE(clip_limit, tileGridSize=(8, 8))
    lab_pixels[..., 0] = clahe.apply(lab_pixels[..., 0].copy())
    return cv2.cvtColor(lab_pixels, cv2.COLOR_LAB2RGB)


def scale_width(pixels, factor=0.7):
    return cv2.resize(pixels, None, fx=factor, fy=1, interpolation=cv2.INTER_AREA)


# These leave the remaining retina pixels unchanged, so the result must match the unedited one.
HARMLESS_EDITS = {
    "white line": draw_line,
    "hairline": partial(draw_line, thickness_px=1),
    "black line": partial(draw_line, colour=BLACK, thickness_px=4),
    "yellow line": partial(draw_line, colour=YELLOW),
    "white grid": draw_grid,
    "blue grid": partial(draw_grid, colour=BLUE),
    "rings": draw_rings,
    "arrow": draw_arrow,
    "pointer": draw_pointer,
    "yellow caption": draw_caption,
    "white caption": partial(draw_caption, colour=WHITE),
    "black caption": partial(draw_caption, colour=BLACK),
    "white margin": add_margin,
    "grey margin in a white one": add_nested_margins,
    "light viewer": add_viewer_window,
    "dark viewer": partial(add_viewer_window, colour=(45, 45, 48)),
}
# These must be ungradable. Values are (edit, expected substring of the reason).
UNSUPPORTED_EDITS = {
    "turned left": (np.rot90, "turned on its side"),
    "turned right": (partial(np.rot90, k=-1), "turned on its side"),
    "squashed": (scale_width, "squashed"),
    "stretched": (partial(scale_width, factor=1.33), "squashed"),
    "both eyes": (lambda pixels: np.hstack([pixels[:, ::-1], pixels]), "several photographs"),
    "two rows": (lambda pixels: np.vstack([pixels, pixels]), "several photographs"),
    "four": (lambda pixels: np.tile(pixels[::2, ::2], (2, 2, 1)), "several photographs"),
    "enhanced": (apply_clahe, "enhanced"),
}
