"""Synthetic annotations, as an image viewer draws them: lines, grids, shapes, pointers and text."""

from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tracker.research.training.augmentation.geometry import make_rotation_matrix

Colour = tuple[int, ...]

WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
YELLOW = (255, 255, 0)
# In these three sequences, a repeated entry is sampled more often.
PALETTE: list[Colour] = [
    *[WHITE] * 4,
    *[BLACK, YELLOW] * 2,
    (255, 0, 0),
    (0, 255, 0),
    (0, 0, 255),
    (0, 255, 255),
    (255, 0, 255),
    (128, 128, 128),
    (255, 230, 120),
    (255, 165, 0),
]
CHARACTERS = list(
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz01234567890123456789.:-/    "
)
FONT_NAMES = (  # distributed with matplotlib
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "cmss10",
    "DejaVuSans",
    "DejaVuSans-Bold",
)
POINTER_VERTICES = np.array([(0, 0), (0, 16), (4, 13), (7, 19), (9, 18), (7, 12), (12, 12)])
LINE_EXTENSION_FACTOR = 9  # Lines are extended by this many lengths, so that they leave the patch.


def draw_random_annotation(rng: np.random.Generator, patch: np.ndarray, zoom: float) -> np.ndarray:
    """Return a copy of a patch with one annotation drawn on it.

    Parameters
    ----------
    rng
        The random generator.
    patch
        (size, size, 3) uint8 RGB.
    zoom
        The pixels of `patch` for each pixel of the network's input, which scales the annotation.
    """
    size = len(patch)
    canvas = patch.copy()
    colour = PALETTE[rng.integers(len(PALETTE))]
    if rng.random() < 0.25:
        colour = tuple(rng.integers(256, size=3).tolist())
    thickness = int(min(1 + rng.exponential(2) * zoom, 16 * zoom))
    line_type = int(rng.choice([cv2.LINE_8, cv2.LINE_AA]))
    start, end = (rng.uniform(0.05, 0.95, (2, 2)) * size).astype(int)

    match rng.integers(12):
        case 0 | 1:
            if rng.random() < 0.15:  # A camera's fixation pointer.
                thickness = round(rng.uniform(8, 28) * zoom)
            extension = LINE_EXTENSION_FACTOR * (end - start)
            if rng.integers(2):
                start = start - extension
            end = end + extension
            cv2.line(canvas, start.tolist(), end.tolist(), colour, thickness, line_type)
        case 2:
            spacing_px = round(rng.uniform(40, 200) * zoom)
            _draw_grid(canvas, start, spacing_px, colour, thickness)
        case 3:
            radius_px = rng.uniform(15, 330) * zoom
            angle = rng.uniform(0, 2 * np.pi)
            centre = (start + radius_px * np.array([np.cos(angle), np.sin(angle)])).astype(int)
            cv2.circle(canvas, centre.tolist(), int(radius_px), colour, thickness, line_type)
        case 4:
            cv2.arrowedLine(
                canvas, start.tolist(), end.tolist(), colour, thickness, line_type, tipLength=0.3
            )
        case 5 | 7 | 8:  # A mouse pointer is solid, and therefore the most like an exudate plaque.
            _draw_mouse_pointer(rng, canvas, start, colour, line_type, zoom)
        case 6:
            cv2.rectangle(canvas, start.tolist(), end.tolist(), colour, thickness)
        case _:
            x, y = start
            canvas = _draw_text(rng, canvas, (x - size // 2, y), colour, zoom)

    opacity = rng.uniform(0.5, 1) if rng.random() < 0.15 else 1
    return cv2.addWeighted(canvas, opacity, patch, 1 - opacity, 0)


def _draw_grid(
    canvas: np.ndarray, origin: np.ndarray, spacing_px: int, colour: Colour, thickness: int
) -> None:
    first_column, first_row = origin % spacing_px
    for offset in range(thickness):
        canvas[first_row + offset :: spacing_px] = colour
        canvas[:, first_column + offset :: spacing_px] = colour


def _draw_mouse_pointer(
    rng: np.random.Generator,
    canvas: np.ndarray,
    tip: np.ndarray,
    colour: Colour,
    line_type: int,
    zoom: float,
) -> None:
    angle = rng.uniform(0, 2 * np.pi)
    if not rng.integers(2):
        angle = 0.0
    offsets = POINTER_VERTICES @ make_rotation_matrix(angle) * rng.uniform(1, 4) * zoom
    polygons = [(tip + offsets).astype(np.int32)]
    outline_colour = BLACK if rng.integers(2) else colour
    cv2.fillPoly(canvas, polygons, colour, line_type)
    cv2.polylines(canvas, polygons, True, outline_colour, 1, line_type)


def _draw_text(
    rng: np.random.Generator, canvas: np.ndarray, xy: tuple[int, int], colour: Colour, zoom: float
) -> np.ndarray:
    """Draw random text in an OpenCV or a TrueType font, and return the result."""
    text = "".join(rng.choice(CHARACTERS, rng.integers(2, 20)))
    log_height = rng.uniform(np.log(10), np.log(90))
    height_px = max(8, round(np.exp(log_height) * zoom))
    if rng.random() < 0.35:
        thickness = 1 + int(rng.uniform(0, height_px / 8))
        font_face = int(rng.integers(5))
        return cv2.putText(canvas, text, xy, font_face, height_px / 28, colour, thickness)

    image = Image.fromarray(canvas)
    draw = ImageDraw.Draw(image)
    font = _load_font(FONT_NAMES[rng.integers(len(FONT_NAMES))], height_px)
    if rng.random() < 0.12:
        box_colour = WHITE if colour == BLACK else BLACK
        draw.rectangle(draw.textbbox(xy, text, font, anchor="lm"), box_colour)
    stroke_width = max(1, height_px // 14) if rng.random() < 0.15 else 0
    draw.text(xy, text, colour, font, anchor="lm", stroke_width=stroke_width, stroke_fill=BLACK)
    return np.array(image)


@cache
def _load_font(name: str, height_px: int) -> ImageFont.FreeTypeFont:
    font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    return ImageFont.truetype(font_directory / f"{name}.ttf", height_px)
