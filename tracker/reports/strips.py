"""Lesion strips: close-ups of one lesion at successive visits."""

import numpy as np

from tracker import formatting
from tracker.errors import NotFoundError, Remedy
from tracker.records import ENDED_STATUSES, EyeRecord, Observation
from tracker.reports.drawing import WHITE_RGB, draw_line, draw_text
from tracker.reports.images import Canvas, compute_radius_mm, convert_polygon_to_mm

MAX_VISITS = 8
TILE_SIDE_PX = 144
TILE_GAP_PX = 3
MIN_TILE_SIDE_MM = 0.9
TILE_SIDE_IN_RADII = 5  # of the lesion at its largest
OUTLINE_OFFSET_MM = 0.025  # The outline is drawn outside the lesion, so as not to cover it.
CAPTION_HEIGHT_PX = 42
CAPTION_LINE_HEIGHT_PX = 18


class LesionStrip:
    """The tiles of one lesion's strip.

    Attributes
    ----------
    canvas
        The square in eye coordinates that all tiles show.
    """

    def __init__(self, eye: EyeRecord, lesion_id: int) -> None:
        self._eye = eye
        self._observations: dict[int, Observation] = {}  # by visit index
        for visit_index, visit in enumerate(eye.visits):
            for observation in visit.observations:
                if observation.lesion == lesion_id:
                    self._observations[visit_index] = observation

        outlined = [
            observation for observation in self._observations.values() if observation.outline
        ]
        if not outlined:
            raise NotFoundError(
                f"The {eye.side} eye has no lesion {lesion_id}.", Remedy.LIST_LESIONS
            )
        largest = max(outlined, key=compute_radius_mm)
        side_mm = max(MIN_TILE_SIDE_MM, TILE_SIDE_IN_RADII * compute_radius_mm(largest))
        self.canvas = Canvas.from_centre(largest.centre_mm, side_mm, TILE_SIDE_PX)

    def draw_tile(self, image: np.ndarray, visit_index: int) -> np.ndarray:
        """Outline the lesion on a visit's RGB image of `canvas`, and return it with a caption."""
        observation = self._observations.get(visit_index)
        if observation and observation.status not in ENDED_STATUSES:
            for polygon in observation.outline:
                vertices_mm = _expand_polygon(convert_polygon_to_mm(polygon))
                draw_line(image, self.canvas.to_px(vertices_mm), WHITE_RGB)

        date = str(self._eye.visits[visit_index].key.date)
        status = formatting.format_label(observation.status if observation else None)
        tile = np.pad(image, ((0, CAPTION_HEIGHT_PX), (0, TILE_GAP_PX), (0, 0)))
        for line_number, text in enumerate((date, status), start=1):
            baseline_y = TILE_SIDE_PX + CAPTION_LINE_HEIGHT_PX * line_number
            draw_text(tile, text, (4, baseline_y), font_scale=0.5)
        return tile


def select_visit_indices(visit_count: int) -> list[int]:
    """Return at most `MAX_VISITS` evenly spaced indices that include the last two."""
    if visit_count <= MAX_VISITS:
        return list(range(visit_count))
    earlier_indices = np.linspace(0, visit_count - 2, MAX_VISITS - 1).round().astype(int)
    return [*earlier_indices.tolist(), visit_count - 1]


def _expand_polygon(vertices_mm: np.ndarray) -> np.ndarray:
    """Move (n, 2) vertices away from their mean by `OUTLINE_OFFSET_MM`."""
    offsets_mm = vertices_mm - vertices_mm.mean(axis=0)
    distances_mm = np.hypot(*offsets_mm.T)[:, None]
    return vertices_mm + OUTLINE_OFFSET_MM * offsets_mm / (distances_mm + 1e-6)
