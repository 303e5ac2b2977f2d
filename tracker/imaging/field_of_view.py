"""Find the circular field of view of a fundus camera in an image."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from tracker.imaging.foreground import fill_contours, find_foreground_contours

SEARCH_SIZE_PX = 360  # At this size, the rim is located to a fraction of a percent.
MIN_FOREGROUND_FRACTION = 0.04
MIN_BOX_SIZE_PX = 17
MIN_RIM_POINTS = 15
RANSAC_TRIALS = 160
RANSAC_TOLERANCE_PX = 1.5
# The fraction of the foreground's contour that must lie on the fitted rim.
MIN_CIRCLE_INLIER_FRACTION = 0.25
MIN_ELLIPSE_INLIER_FRACTION = 0.55
MIN_ELLIPSE_TO_CIRCLE_INLIER_RATIO = 1.3
# Some cameras have a slightly elliptical field. This axis ratio changes an area by less than 15%.
MAX_AXIS_RATIO = 1.15
# As a fraction of the largest region's area. A smaller region is a thumbnail in an image viewer.
MIN_SECOND_PHOTO_FRACTION = 0.15


@dataclass(frozen=True)
class FieldOfView:
    """The intersection of a circle and a box, in image pixels."""

    x: float
    y: float
    radius: float
    box: tuple[int, int, int, int]  # left, top, right, bottom
    unsupported_reason: str | None = None  # why the image cannot be measured

    def scale_by(self, factor: float) -> "FieldOfView":
        """Return the same field in an image that is resized by `factor`."""
        left, top, right, bottom = self.box
        box = (
            round(left * factor),
            round(top * factor),
            round(right * factor),
            round(bottom * factor),
        )
        return FieldOfView(
            self.x * factor, self.y * factor, self.radius * factor, box, self.unsupported_reason
        )

    def crop_around(self, x: float, y: float, radius: float) -> "FieldOfView":
        """Return a smaller field centred on (x, y), shifted if necessary to fit inside this one."""
        distance_px = np.hypot(x - self.x, y - self.y)
        offset_fraction = min(1.0, float((self.radius - radius) / (distance_px + 1e-9)))
        centre_x = self.x + offset_fraction * (x - self.x)
        centre_y = self.y + offset_fraction * (y - self.y)
        left, top, right, bottom = self.box
        box = (
            max(left, round(centre_x - radius)),
            max(top, round(centre_y - radius)),
            min(right, round(centre_x + radius)),
            min(bottom, round(centre_y + radius)),
        )
        return FieldOfView(centre_x, centre_y, radius, box, self.unsupported_reason)


class _RimFit(NamedTuple):
    """An axis-aligned ellipse fitted to the rim, in pixels of the downsampled image."""

    centre: np.ndarray  # x, y
    semi_axes: np.ndarray  # horizontal, vertical
    inlier_fraction: float


def find_field_of_view(pixels: np.ndarray) -> FieldOfView:
    """Return the field of view of an RGB image, or the entire image if it has no rim."""
    height, width = pixels.shape[:2]
    full_image = _create_enclosing_field((0, 0, width, height))
    stride = max(1, round(max(width, height) / SEARCH_SIZE_PX))
    small_image = cv2.blur(np.ascontiguousarray(pixels[::stride, ::stride]), (3, 3))
    contours = _remove_thumbnails(find_foreground_contours(small_image))
    foreground_mask = fill_contours(contours, small_image.shape)
    if foreground_mask.mean() < MIN_FOREGROUND_FRACTION:
        return full_image

    rim = _fit_rim(_sample_rim_points(contours, foreground_mask.shape))
    if (
        rim is None
        or rim.inlier_fraction < MIN_CIRCLE_INLIER_FRACTION
        or rim.semi_axes.max() > np.hypot(*foreground_mask.shape)
    ):
        field = _create_enclosing_field(_clip_box(full_image, foreground_mask, stride).box)
    else:
        x, y = (stride * rim.centre).tolist()
        # The blur above moves the edge of the foreground outward by about one pixel.
        radius = stride * float(rim.semi_axes.min() - 0.5)
        field = _clip_box(FieldOfView(x, y, radius, full_image.box), foreground_mask, stride)

    left, top, right, bottom = field.box
    if min(right - left, bottom - top) < MIN_BOX_SIZE_PX:
        field = full_image
    if rim is None:
        return field
    return replace(field, unsupported_reason=_get_unsupported_reason(foreground_mask, rim))


def mask_outside_field(pixels: np.ndarray) -> np.ndarray:
    """Return a copy that is black outside the field of view, where cameras print patient names."""
    field = find_field_of_view(pixels)
    left, top, right, bottom = field.box
    field_mask = np.zeros(pixels.shape[:2], np.uint8)
    centre = (round(field.x), round(field.y))
    cv2.circle(field_mask, centre, int(0.995 * field.radius), 1, cv2.FILLED)
    field_mask[:top] = 0
    field_mask[bottom:] = 0
    field_mask[:, :left] = 0
    field_mask[:, right:] = 0
    return cv2.bitwise_and(pixels, pixels, mask=field_mask)


def _create_enclosing_field(box: tuple[int, int, int, int]) -> FieldOfView:
    """Return the field that covers all of `box`."""
    left, top, right, bottom = box
    radius = float(np.hypot(right - left, bottom - top)) / 2
    return FieldOfView((left + right) / 2, (top + bottom) / 2, radius, box)


def _remove_thumbnails(contours: list[np.ndarray]) -> list[np.ndarray]:
    largest_area_px = max(map(cv2.contourArea, contours), default=0)
    min_area_px = MIN_SECOND_PHOTO_FRACTION * largest_area_px
    return [contour for contour in contours if cv2.contourArea(contour) > min_area_px]


def _sample_rim_points(contours: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return every third contour point, (n, 2), except those on the border of the image."""
    points = np.vstack(contours)[::3]
    image_size = np.array(shape[::-1])
    is_interior = ((points > 1) & (points < image_size - 2)).all(axis=1)
    return points[is_interior]


def _clip_box(field: FieldOfView, foreground_mask: np.ndarray, stride: int) -> FieldOfView:
    """Clip a full-image box to the field's circle and to a mask downsampled by `stride`."""
    _, _, image_width, image_height = field.box
    left, top, width, height = cv2.boundingRect(foreground_mask)
    right = (left + width) * stride
    bottom = (top + height) * stride
    left *= stride
    top *= stride
    # Each side moves inward by one mask pixel, unless it lies on the border of the image.
    left = left + stride if left > 0 else 0
    top = top + stride if top > 0 else 0
    right = right - stride if right < image_width else image_width
    bottom = bottom - stride if bottom < image_height else image_height
    box = (
        max(left, round(field.x - field.radius)),
        max(top, round(field.y - field.radius)),
        min(right, round(field.x + field.radius)),
        min(bottom, round(field.y + field.radius)),
    )
    return replace(field, box=box)


def _get_unsupported_reason(foreground_mask: np.ndarray, rim: _RimFit) -> str | None:
    """Return why the geometry of the image prevents measurement, or None. The text is stored."""
    centre = rim.centre.round().astype(int).tolist()
    semi_axes = (rim.semi_axes + 2).astype(int).tolist()
    ellipse_mask = cv2.ellipse(np.zeros_like(foreground_mask), centre, semi_axes, 0, 0, 360, 1, -1)
    enclosed_area_px = np.count_nonzero(foreground_mask & ellipse_mask)
    is_camera_field = (
        rim.inlier_fraction > MIN_CIRCLE_INLIER_FRACTION / 3
        and enclosed_area_px > 0.65 * np.pi * rim.semi_axes.prod()
    )
    max_foreground_area_px = (1 + 2 * MIN_SECOND_PHOTO_FRACTION) * enclosed_area_px
    if is_camera_field and np.count_nonzero(foreground_mask) > max_foreground_area_px:
        return "it holds several photographs, each of which needs a file of its own"
    if rim.semi_axes.max() > MAX_AXIS_RATIO * rim.semi_axes.min():
        return "its round field is squashed to an oval, as when it is resized out of proportion"
    return None


def _fit_rim(points: np.ndarray) -> _RimFit | None:
    """Fit a circle to (n, 2) points, or an ellipse if that has many more inliers."""
    if len(points) < MIN_RIM_POINTS:
        return None
    circle = _fit_ellipse_ransac(points, is_circle=True)
    ellipse = _fit_ellipse_ransac(points, is_circle=False)
    circle_fraction = 0.0 if circle is None else circle.inlier_fraction
    min_ellipse_fraction = max(
        MIN_ELLIPSE_INLIER_FRACTION, MIN_ELLIPSE_TO_CIRCLE_INLIER_RATIO * circle_fraction
    )
    if ellipse is not None and ellipse.inlier_fraction > min_ellipse_fraction:
        return ellipse
    return circle


def _fit_ellipse_ransac(points: np.ndarray, *, is_circle: bool) -> _RimFit | None:
    """Fit with RANSAC, so that a notch, a straight edge or a shadow does not bias the rim."""
    x, y = points.T.astype(np.float64)
    # The model is x² + y² = 2ax + 2by + c + dy², where d is 0 for a circle.
    terms = [2 * x, 2 * y, np.ones(len(x))]
    if not is_circle:
        terms.append(y * y)
    design_matrix = np.column_stack(terms)
    targets = x * x + y * y

    trial_indices = np.random.default_rng(0).integers(len(x), size=(RANSAC_TRIALS, len(terms)))
    is_solvable = np.abs(np.linalg.det(design_matrix[trial_indices])) > 1
    trial_indices = trial_indices[is_solvable]
    with np.errstate(all="ignore"):  # Some trials give an open curve, which has no inliers.
        solutions = np.linalg.solve(design_matrix[trial_indices], targets[trial_indices, None])
        inlier_masks = _find_inliers(x, y, _convert_to_ellipses(solutions[..., 0]))
        if not inlier_masks.any():
            return None
        is_inlier = inlier_masks[inlier_masks.sum(axis=1).argmax()]
        coefficients = np.linalg.lstsq(design_matrix[is_inlier], targets[is_inlier])[0]
        ellipse = _convert_to_ellipses(coefficients[None])[0]
    if not np.isfinite(ellipse).all():
        return None
    return _RimFit(ellipse[:2], ellipse[2:], float(is_inlier.mean()))


def _convert_to_ellipses(coefficients: np.ndarray) -> np.ndarray:
    """Convert rows of (a, b, c[, d]) to rows of (x, y, horizontal and vertical semi-axes)."""
    a, b, c = coefficients.T[:3]
    squared_axis_ratio = 1 - coefficients[:, 3] if coefficients.shape[1] == 4 else 1
    semi_axis_x = np.sqrt(c + a * a + b * b / squared_axis_ratio)
    semi_axis_y = semi_axis_x / np.sqrt(squared_axis_ratio)
    return np.column_stack([a, b / squared_axis_ratio, semi_axis_x, semi_axis_y])


def _find_inliers(x: np.ndarray, y: np.ndarray, ellipses: np.ndarray) -> np.ndarray:
    """Return an (ellipses, points) bool array of the points that lie on each ellipse."""
    centre_x, centre_y, semi_axis_x, semi_axis_y = ellipses.T[..., None]
    semi_major_axis = np.maximum(semi_axis_x, semi_axis_y)
    normalized_radius = np.hypot((x - centre_x) / semi_axis_x, (y - centre_y) / semi_axis_y)
    distance_px = (normalized_radius - 1) * semi_major_axis
    return (np.abs(distance_px) < RANSAC_TOLERANCE_PX) & (semi_major_axis < 2 * SEARCH_SIZE_PX)
