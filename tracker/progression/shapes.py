"""Exudate geometry on the eye map, sampled as points that each represent a small area."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf, pi, sqrt
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from tracker.records import Point, Polygon

RASTER_PIXEL_MM = 0.01  # pixel size of the raster on which a partial outline's contour is found
MICROMETRES_PER_MM = 1000
POINT_DTYPE = np.dtype(
    [
        ("xy_mm", float, 2),
        ("area_mm2", float),  # the area that the point represents
        ("image_index", int),  # the image that the point came from
        ("sample_index", int),  # index into that image's `PresenceLabels` array
        ("quality", float),  # `Outline.quality`
        ("tolerance_mm", float),  # `Outline.tolerance_mm`
    ]
)


@dataclass(frozen=True, eq=False)
class Outline:
    """One detected exudate in one photograph. Coordinates are millimetres on the eye map."""

    image_index: int  # index of its image among the eye's images, oldest first; not a photograph id
    index: int  # index among that image's outlines
    sample_offset: int  # offset of its points in that image's `PresenceLabels` array
    points_mm: np.ndarray  # (n, 2), evenly distributed over its area
    edge_mm: np.ndarray  # (m, 2), the boundary vertices in order
    centre_mm: Point
    areas_mm2: tuple[float, float, float]  # estimate, lower bound, upper bound
    fovea_distance_mm: float
    quality: float  # mean image quality over its points
    tolerance_mm: float  # maximum distance to the same point in another registered image
    is_included: bool  # False if segmentation classified it as questionable

    @property
    def area_mm2(self) -> float:
        """The area estimate."""
        return self.areas_mm2[0]

    @cached_property
    def shape(self) -> "Shape":
        """The shape that consists of all its points."""
        point_indices = np.arange(len(self.points_mm))
        return Shape((ShapePart(self, point_indices),))


class ShapePart(NamedTuple):
    """A subset of the points of one outline."""

    outline: Outline
    point_indices: np.ndarray  # indices into `outline.points_mm`

    @property
    def is_complete(self) -> bool:
        """Whether the part contains every point of its outline."""
        return len(self.point_indices) == len(self.outline.points_mm)

    @property
    def fovea_distance_mm(self) -> float:
        """The distance from the fovea to the part's nearest point."""
        if self.is_complete:
            return self.outline.fovea_distance_mm
        points_mm = self.outline.points_mm[self.point_indices]
        return float(np.hypot(*points_mm.T).min())


@dataclass(frozen=True, eq=False)
class Shape:
    """A set of outlines or parts of outlines, with n points in total. An empty shape is falsy."""

    parts: tuple[ShapePart, ...] = ()

    @classmethod
    def merge_shapes(cls, shapes: Iterable["Shape"]) -> "Shape":
        """Return the union of `shapes`, which must not overlap."""
        non_empty_shapes = [shape for shape in shapes if shape]
        if not non_empty_shapes:
            return EMPTY_SHAPE
        if len(non_empty_shapes) == 1:
            return non_empty_shapes[0]
        return cls(tuple(part for shape in non_empty_shapes for part in shape.parts))

    def __bool__(self) -> bool:
        return bool(self.parts)

    def select_points(self, mask: np.ndarray) -> "Shape":
        """Return the shape of the points where the (n,) bool array `mask` is true."""
        if not mask.any():
            return EMPTY_SHAPE
        if mask.all():
            return self
        selected_parts = []
        start = 0
        for outline, point_indices in self.parts:
            end = start + len(point_indices)
            part_mask = mask[start:end]
            if part_mask.any():
                selected_parts.append(ShapePart(outline, point_indices[part_mask]))
            start = end
        return Shape(tuple(selected_parts))

    @cached_property
    def points(self) -> np.ndarray:
        """The (n,) structured array of its points, with dtype `POINT_DTYPE`."""
        point_count = sum(len(part.point_indices) for part in self.parts)
        points = np.empty(point_count, POINT_DTYPE)
        start = 0
        for outline, point_indices in self.parts:
            end = start + len(point_indices)
            part_points = points[start:end]
            point_area_mm2 = outline.area_mm2 / len(outline.points_mm)
            # Broadcast the per-outline fields in one assignment, then fill the two per-point ones.
            part_points[:] = (
                (0, 0),
                point_area_mm2,
                outline.image_index,
                0,
                outline.quality,
                outline.tolerance_mm,
            )
            part_points["xy_mm"] = outline.points_mm[point_indices]
            part_points["sample_index"] = outline.sample_offset + point_indices
            start = end
        return points

    @cached_property
    def areas_mm2(self) -> list[float]:
        """The area estimate, its lower bound and its upper bound."""
        estimates_mm2 = []
        lower_bounds_mm2 = []
        upper_bounds_mm2 = []
        for outline, point_indices in self.parts:
            fraction = len(point_indices) / len(outline.points_mm)
            estimate_mm2, lower_bound_mm2, upper_bound_mm2 = outline.areas_mm2
            estimates_mm2.append(estimate_mm2 * fraction)
            lower_bounds_mm2.append(lower_bound_mm2 * fraction)
            upper_bounds_mm2.append(upper_bound_mm2 * fraction)
        return [sum(estimates_mm2, 0.0), sum(lower_bounds_mm2, 0.0), sum(upper_bounds_mm2, 0.0)]

    @cached_property
    def area_mm2(self) -> float:
        """The area estimate."""
        return self.areas_mm2[0]

    @property
    def radius_mm(self) -> float:
        """The radius of a circle of equal area."""
        return sqrt(self.area_mm2 / pi)

    @cached_property
    def centre_mm(self) -> Point:
        """The centroid, as (x, y) relative to the fovea. The shape must not be empty."""
        first_part = self.parts[0]
        if len(self.parts) == 1 and first_part.is_complete:
            return first_part.outline.centre_mm
        centroid_mm = np.average(self.points["xy_mm"], axis=0, weights=self.points["area_mm2"])
        return tuple(centroid_mm.tolist())

    @cached_property
    def fovea_distance_mm(self) -> float:
        """The distance from the fovea to its nearest point; infinite for an empty shape."""
        return min((part.fovea_distance_mm for part in self.parts), default=inf)

    @cached_property
    def polygons(self) -> list[Polygon]:
        """Its contours for drawing, as flat lists x, y, x, y… in integer µm from the fovea."""
        polygons: list[Polygon] = []
        for part in self.parts:
            for contour_mm in _find_contours(part):
                contour_um = np.rint(MICROMETRES_PER_MM * contour_mm).astype(int)
                polygons.append(contour_um.ravel().tolist())
        return polygons


EMPTY_SHAPE = Shape()


class PointIndex:
    """The concatenated points of several shapes, with a KD-tree for nearest-neighbour queries.

    `points` and `shape_indices` are the results of `concatenate_points`. `centres_mm` has one row
    for each shape.
    """

    def __init__(self, shapes: list[Shape]) -> None:
        self.shapes = shapes
        self.points, self.shape_indices = concatenate_points(shapes)
        self.centres_mm = np.array([shape.centre_mm for shape in shapes]).reshape(-1, 2)
        self.tree = KDTree(
            self.points["xy_mm"], leafsize=32, compact_nodes=False, balanced_tree=False
        )


def concatenate_points(shapes: list[Shape]) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of all `shapes` in one array, and the index of each point's shape."""
    arrays = [shape.points for shape in shapes]
    # Joining the raw buffers is much faster than `np.concatenate` on structured arrays.
    buffer = b"".join(array.data for array in arrays)
    points = np.frombuffer(buffer, POINT_DTYPE)
    point_counts = [len(array) for array in arrays]
    shape_indices = np.repeat(np.arange(len(shapes)), point_counts)
    return points, shape_indices


def _find_contours(part: ShapePart) -> list[np.ndarray]:
    """Return the (m, 2) contours, in mm, of the region that `part` covers.

    The region consists of the outline's pixels that are at least as near to a point of `part` as
    to any other point of the outline.
    """
    outline = part.outline
    if part.is_complete:
        return [outline.edge_mm]
    origin_mm = np.minimum(outline.edge_mm.min(axis=0), outline.points_mm.min(axis=0))
    edge_px = np.rint((outline.edge_mm - origin_mm) / RASTER_PIXEL_MM).astype(np.int32)
    points_px = np.rint((outline.points_mm - origin_mm) / RASTER_PIXEL_MM).astype(np.int32)
    max_x, max_y = np.maximum(edge_px.max(axis=0), points_px.max(axis=0))
    raster_shape = (max_y + 1, max_x + 1)

    part_points_px = points_px[part.point_indices]
    other_points_px = np.delete(points_px, part.point_indices, axis=0)
    distance_to_part = _compute_distance_map(part_points_px, raster_shape)
    distance_to_others = _compute_distance_map(other_points_px, raster_shape)
    outline_mask = cv2.fillPoly(np.zeros(raster_shape, np.uint8), [edge_px], 1)
    part_mask = outline_mask & (distance_to_part <= distance_to_others)

    contours_px, _ = cv2.findContours(part_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [origin_mm + RASTER_PIXEL_MM * contour_px[:, 0] for contour_px in contours_px]


def _compute_distance_map(points_px: np.ndarray, raster_shape: tuple[int, int]) -> np.ndarray:
    """Return each pixel's distance to the nearest of the (n, 2) integer `points_px`."""
    image = np.ones(raster_shape, np.uint8)
    image[points_px[:, 1], points_px[:, 0]] = 0
    return cv2.distanceTransform(image, cv2.DIST_L2, 3)
