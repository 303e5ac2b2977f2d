"""Warp photographs into eye coordinates, so that the images of all visits are aligned."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from tracker.features import GRADABLE_REDUCTION, ImageFeatures
from tracker.imaging.field_of_view import mask_outside_field
from tracker.io.images import DecodedImage
from tracker.progression.coordinates import Projection
from tracker.records import (
    ENDED_STATUSES,
    EXCLUDED_STATUSES,
    EyeRecord,
    Observation,
    Point,
    Polygon,
    RegisteredPhoto,
    VisitRecord,
)
from tracker.registration.transform import build_remap_grid
from tracker.services.patient_record import PatientRecord

MAX_EXTENT_MM = 14.0  # from the fovea, along either axis
CANVAS_MARGIN_MM = 0.3
# Exposure is normalized, or else it would dominate a flicker between two visits.
TARGET_MEAN_INTENSITY = 105
MAX_HIGHLIGHT_INTENSITY = 250  # of the 99th percentile
MIN_EXPOSURE_GAIN = 0.8
MAX_EXPOSURE_GAIN = 2.5
_BLACK_LEVEL = 12  # A pixel whose red channel is below this shows no retina.
_MASK_STRIDE = 4
_EXPOSURE_STRIDE_PX = 16
_MICROMETRES_PER_MM = 1000


@dataclass(frozen=True)
class Canvas:
    """A rectangle in eye coordinates (mm from the fovea), and the resolution of its image."""

    left_mm: float
    top_mm: float
    width_mm: float
    height_mm: float
    px_per_mm: float

    @classmethod
    def from_eye(cls, record: PatientRecord, eye: EyeRecord, longest_side_px: int) -> "Canvas":
        """Create a canvas that covers the gradable area of all of an eye's photographs."""
        photos = [photo for visit in eye.visits for photo in visit.photographs]
        points_mm = np.vstack([_sample_gradable_points(record, photo) for photo in photos])
        points_mm = points_mm.clip(-MAX_EXTENT_MM, MAX_EXTENT_MM)
        left_mm, top_mm = (points_mm.min(axis=0) - CANVAS_MARGIN_MM).tolist()
        width_mm, height_mm = (np.ptp(points_mm, axis=0) + 2 * CANVAS_MARGIN_MM).tolist()
        px_per_mm = longest_side_px / max(width_mm, height_mm)
        return cls(left_mm, top_mm, width_mm, height_mm, px_per_mm)

    @classmethod
    def from_centre(cls, centre_mm: Point, side_mm: float, side_px: int) -> "Canvas":
        """Create a square canvas around a point in eye coordinates."""
        x_mm, y_mm = centre_mm
        return cls(x_mm - side_mm / 2, y_mm - side_mm / 2, side_mm, side_mm, side_px / side_mm)

    @classmethod
    def compute_full_resolution_px(
        cls, record: PatientRecord, eye: EyeRecord, visit_index: int
    ) -> int:
        """Compute the `longest_side_px` at which `from_eye` retains a visit's full resolution."""
        resolutions_px_per_mm = []
        for photo in eye.visits[visit_index].photographs:
            metadata = record.features[photo.photo].metadata
            resolutions_px_per_mm.append(metadata.px_per_mm / metadata.crop.scale)
        unit_canvas = cls.from_eye(record, eye, longest_side_px=1)
        return round(max(resolutions_px_per_mm) / unit_canvas.px_per_mm)

    @property
    def shape(self) -> tuple[int, int]:
        """The (rows, columns) of the canvas's image."""
        return round(self.height_mm * self.px_per_mm), round(self.width_mm * self.px_per_mm)

    def to_px(self, points_mm: np.ndarray) -> np.ndarray:
        """Convert (n, 2) points from eye coordinates to canvas pixels."""
        return (points_mm - (self.left_mm, self.top_mm)) * self.px_per_mm - 0.5

    def to_mm(self, points_px: np.ndarray) -> np.ndarray:
        """Convert (n, 2) points from canvas pixels to eye coordinates."""
        return (points_px + 0.5) / self.px_per_mm + (self.left_mm, self.top_mm)


class _SourceImage(NamedTuple):
    """A decoded photograph with what is needed to warp it."""

    projection: Projection
    features: ImageFeatures
    decoded: DecodedImage
    masked_pixels: np.ndarray  # black outside the field of view


def convert_polygon_to_mm(polygon: Polygon) -> np.ndarray:
    """Convert a stored polygon to (n, 2) vertices in mm from the fovea."""
    return np.reshape(polygon, (-1, 2)) / _MICROMETRES_PER_MM


def compute_radius_mm(observation: Observation) -> float:
    """Compute the radius of the circle that has the observation's area."""
    return float(np.sqrt((observation.area_mm2 or 0) / np.pi))


def list_included_observations(visit: VisitRecord) -> list[Observation]:
    """List the observations that contribute to a visit's measurements."""
    omitted_statuses = (*ENDED_STATUSES, *EXCLUDED_STATUSES)
    return [
        observation
        for observation in visit.observations
        if observation.status not in omitted_statuses
    ]


def draw_visit(
    record: PatientRecord, visit: VisitRecord, canvases: list[Canvas], min_side_px: int
) -> list[np.ndarray]:
    """Draw the mosaic of a visit's photographs on each canvas, decoding them only once.

    Parameters
    ----------
    record
        The patient.
    visit
        One eye at one visit.
    canvases
        The regions to draw.
    min_side_px
        A photograph may be decoded at a reduced size, but not below this.

    Returns
    -------
    list of numpy.ndarray
        A (rows, columns, 3) uint8 RGB image for each canvas.
    """
    sources = []
    for photo in visit.photographs:
        decoded = record.load_image(photo.photo, min_side_px)
        source = _SourceImage(
            projection=Projection.from_json(photo.projection),
            features=record.features[photo.photo],
            decoded=decoded,
            masked_pixels=mask_outside_field(decoded.pixels),
        )
        sources.append(source)
    return [_compose_mosaic(canvas, sources) for canvas in canvases]


def encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    """Encode a (rows, columns, 3) uint8 RGB image as JPEG."""
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


def _sample_gradable_points(record: PatientRecord, photo: RegisteredPhoto) -> np.ndarray:
    """Return (n, 2) eye coordinates over the gradable area, or over the frame if there is none."""
    mask = record.features[photo.photo].gradable[::_MASK_STRIDE, ::_MASK_STRIDE]
    if not mask.any():
        mask = np.ones_like(mask)
    mask_points = np.argwhere(mask)[:, ::-1]  # (row, column) to (x, y)
    frame_points = mask_points * float(_MASK_STRIDE) * GRADABLE_REDUCTION
    return Projection.from_json(photo.projection).map_frame_to_eye(frame_points)


def _compose_mosaic(canvas: Canvas, sources: list[_SourceImage]) -> np.ndarray:
    """Blend `sources`, ordered best first. A better one covers the others where it is gradable."""
    *better_sources, worst_source = sources
    mosaic = _warp_source(worst_source, _build_frame_grid(canvas, worst_source.projection))
    for source in reversed(better_sources):
        frame_grid = _build_frame_grid(canvas, source.projection)
        layer = _warp_source(source, frame_grid)
        frame_mask = source.features.get_gradable_mask().view(np.uint8)
        gradable_mask = cv2.remap(frame_mask, frame_grid, None, cv2.INTER_NEAREST)
        empty_mask = (mosaic[..., 0] < _BLACK_LEVEL).view(np.uint8)
        cv2.copyTo(layer, gradable_mask | empty_mask, mosaic)
    return mosaic


def _build_frame_grid(canvas: Canvas, projection: Projection) -> np.ndarray:
    """Return the (rows, columns, 2) working-frame coordinates of each canvas pixel."""
    return build_remap_grid(
        lambda points_px: projection.map_eye_to_frame(canvas.to_mm(points_px)), canvas.shape
    )


def _warp_source(source: _SourceImage, frame_grid: np.ndarray) -> np.ndarray:
    """Resample a photograph at the coordinates of `frame_grid`, and normalize its exposure."""
    crop = source.projection.crop
    reduction = source.decoded.downsample_factor
    offset_x, offset_y = (crop.to_photo(np.zeros(2)) + 0.5) / reduction - 0.5
    scale = 1 / (crop.scale * reduction)
    frame_to_decoded = np.array([[scale, 0, offset_x], [0, scale, offset_y]])
    decoded_grid = cv2.transform(frame_grid, frame_to_decoded)
    warped = cv2.remap(source.masked_pixels, decoded_grid, None, cv2.INTER_LINEAR)
    return cv2.convertScaleAbs(warped, alpha=_compute_exposure_gain(source.decoded.pixels))


def _compute_exposure_gain(pixels: np.ndarray) -> float:
    """Compute the gain that brings the image's centre to the target mean without clipping it."""
    height, width = pixels.shape[:2]
    rows = slice(height // 4, -height // 4, _EXPOSURE_STRIDE_PX)
    columns = slice(width // 4, -width // 4, _EXPOSURE_STRIDE_PX)
    centre = pixels[rows, columns]
    mean_gain = TARGET_MEAN_INTENSITY / (centre.mean() + 1)
    highlight_gain = MAX_HIGHLIGHT_INTENSITY / (np.percentile(centre, 99) + 1)
    return float(np.clip(min(mean_gain, highlight_gain), MIN_EXPOSURE_GAIN, MAX_EXPOSURE_GAIN))
