"""Preprocess a photograph for segmentation: anatomy, working frame, contrast and quality masks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.landmarks import Anatomy, locate_landmarks
from tracker.anatomy.prediction import AnatomyPrediction, predict_anatomy
from tracker.anatomy.quality import (
    QUALITY_REDUCTION,
    compute_gradable_fraction,
    compute_quality_masks,
    get_low_quality_reason,
    get_unsupported_reason,
    is_grayscale,
)
from tracker.imaging.annotations import (
    compute_occlusion_mask,
    detect_annotations,
    inpaint_annotations,
)
from tracker.imaging.contrast import downsample_image, normalize_illumination, upsample_image
from tracker.imaging.field_of_view import FieldOfView, find_field_of_view
from tracker.imaging.frame import Frame, make_frame
from tracker.io.images import DecodedImage
from tracker.io.validation import make_grayscale_error
from tracker.records import FIELD_PX, Point

MAX_PX_PER_MM = 112  # A narrow field gets a smaller frame, so that lesions keep their usual size.
# A 45° field covers about 13 mm of retina, a 60° field about 18 mm, and a wide field 30 mm or more.
WIDE_FIELD_THRESHOLD_MM = 21
# The diameter that is measured in a wide field: the macula, the disc and the arcades.
POSTERIOR_POLE_DIAMETER_MM = 14.5
# Landmarks are imprecise in a downsampled wide field, so the first crop is used to refine them.
POSTERIOR_POLE_ITERATIONS = 2

SHADOW_CELL_PX = 8  # The anatomy network's cells are too coarse to follow the edge of a shadow.
MAX_SHADOW_BRIGHTNESS = 0.25  # relative to the brighter part of the field
MAX_PENUMBRA_BRIGHTNESS = 0.85  # relative to the local maximum
PENUMBRA_KERNEL_CELLS = 13
# Next to a shadow, as at the rim, a bright patch is treated as glare.
SHADOW_MARGIN_KERNEL_CELLS = 11


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    """The input of segmentation: a photograph's anatomy, working frame and quality masks."""

    anatomy: Anatomy
    frame: Frame
    illuminated: np.ndarray  # (rows, columns) bool: the field of view, excluding deep shadow
    visible: np.ndarray  # (rows, columns) bool: where a distinct exudate would be visible
    gradable: np.ndarray  # (rows, columns) bool: where a faint exudate would be visible too
    quality: np.ndarray  # uint8, 0 to 255, downsampled by `QUALITY_REDUCTION`
    gradable_fraction: float  # of the field of view
    unsupported_reason: str | None  # why the image cannot be measured, whatever its quality

    @cached_property
    def contrast(self) -> np.ndarray:
        """The (rows, columns, 3) float32 result of `normalize_illumination`."""
        return normalize_illumination(self.frame.pixels, self.illuminated)

    @property
    def mean_quality(self) -> float:
        """The mean of `quality` over the field of view, from 0 to 1."""
        step = QUALITY_REDUCTION
        cell_mask = self.frame.field_mask[step // 2 :: step, step // 2 :: step]
        field_quality = self.quality[cell_mask]
        return round(float(field_quality.sum() / 255 / max(field_quality.size, 1)), 3)

    @property
    def px_per_mm(self) -> float:
        """Frame pixels per millimetre of retina."""
        return self.anatomy.px_per_mm * self.frame.crop.scale

    def get_ungradable_reason(self, *, has_exudate: bool = False) -> str | None:
        """Return why the photograph is ungradable, or None if it is gradable."""
        if self.unsupported_reason:
            return self.unsupported_reason
        return get_low_quality_reason(self.gradable_fraction, has_exudate=has_exudate)

    def to_frame_point(self, photo_point: np.ndarray | None) -> Point | None:
        """Convert an optional landmark from photograph pixels to frame pixels."""
        if photo_point is None:
            return None
        return tuple(self.frame.crop.to_frame(photo_point).tolist())

    def clear_disc(self, image: np.ndarray, radius_factor: float) -> None:
        """Zero a frame-sized `image` in place, within `radius_factor` disc radii of the disc."""
        disc = self.to_frame_point(self.anatomy.disc)
        if disc is None:
            return
        x, y = disc
        radius_px = radius_factor * self.anatomy.disc_radius * self.frame.crop.scale
        cv2.circle(image, (round(x), round(y)), round(radius_px), 0, cv2.FILLED)


class _MeasuredField(NamedTuple):
    """The part of a photograph that is measured."""

    image: DecodedImage  # decoded at a resolution that is sufficient for the working frame
    field: FieldOfView  # in the pixels of `image`
    prediction: AnatomyPrediction
    is_wide_field: bool  # if true, `field` is the posterior pole, provided that the disc was found


def preprocess_image(image: DecodedImage, name: str) -> PreprocessedImage:
    """Locate the field of view and the anatomy, inpaint annotations, and assess the quality.

    Raises `InputError` if `image` is greyscale. `name` identifies it in that error.
    """
    if is_grayscale(image.pixels):
        raise make_grayscale_error(name)
    image, field, prediction, is_wide_field = _select_measured_field(image)
    anatomy = locate_landmarks(prediction)
    frame = _make_working_frame(image, field, anatomy)

    annotation_mask = detect_annotations(frame)
    has_annotations = annotation_mask.any()
    if has_annotations:
        # Inpainting can move the landmarks, and so change the scale of the frame.
        annotated_crop = frame.crop
        image = inpaint_annotations(image, annotated_crop, annotation_mask)
        prediction = predict_anatomy(image, field)
        anatomy = locate_landmarks(prediction)
        frame = _make_working_frame(image, field, anatomy)
        warped_mask = annotated_crop.warp_image(
            frame.crop, annotation_mask * np.uint8(255), frame.field_mask.shape
        )
        annotation_mask = warped_mask > 127

    outside_shadow, outside_shadow_margin = _compute_shadow_masks(frame)
    visible, gradable, quality = compute_quality_masks(prediction, frame)
    visible &= outside_shadow_margin
    if has_annotations:
        # Inpainting can remove or create a small spot, so results there are unreliable.
        visible &= ~compute_occlusion_mask(annotation_mask)
        is_annotated_cell = downsample_image(annotation_mask * np.uint8(255), QUALITY_REDUCTION) > 0
        quality[is_annotated_cell] //= 4
    gradable &= visible
    quality *= downsample_image(gradable * np.uint8(255), QUALITY_REDUCTION) > 127

    gradable_fraction = compute_gradable_fraction(prediction)
    is_low_quality = get_low_quality_reason(gradable_fraction, has_exudate=False) is not None
    unsupported_reason = field.unsupported_reason
    if unsupported_reason is None:
        unsupported_reason = get_unsupported_reason(prediction, is_wide_field=is_wide_field)
    if unsupported_reason is None and is_wide_field and anatomy.disc is None and not is_low_quality:
        unsupported_reason = "its field is wide, and the optic disc cannot be placed in it"

    if unsupported_reason:
        # The network was not trained on such images, so its landmarks are meaningless.
        anatomy = replace(anatomy, disc=None, fovea=None, side=None, side_is_clear=False)
    elif is_low_quality:
        anatomy = replace(anatomy, side_is_clear=False)
    return PreprocessedImage(
        anatomy=anatomy,
        frame=frame,
        # Shadow is excluded like the outside of the field, or it would darken the background.
        illuminated=frame.field_mask & outside_shadow,
        visible=visible,
        gradable=gradable,
        quality=quality,
        gradable_fraction=gradable_fraction,
        unsupported_reason=unsupported_reason,
    )


def _select_measured_field(image: DecodedImage) -> _MeasuredField:
    """Select the entire field of view or, in a wide-field image, the posterior pole."""
    full_field = find_field_of_view(image.pixels)
    field = full_field
    prediction = predict_anatomy(image, field)
    anatomy = locate_landmarks(prediction)
    is_wide_field = _compute_field_width_mm(image, field, anatomy) > WIDE_FIELD_THRESHOLD_MM
    if is_wide_field:
        for _ in range(POSTERIOR_POLE_ITERATIONS):
            if anatomy.disc is None:
                break
            if anatomy.fovea is None:
                centre = anatomy.disc
            else:
                centre = (4 * anatomy.fovea + anatomy.disc) / 5
            x, y = centre / image.downsample_factor
            radius_px = POSTERIOR_POLE_DIAMETER_MM / 2 * anatomy.px_per_mm / image.downsample_factor
            field = full_field.crop_around(x, y, min(radius_px, full_field.radius))
            prediction = predict_anatomy(image, field)
            anatomy = locate_landmarks(prediction)

    min_resolution_factor = 0.9 * FIELD_PX / (2 * field.radius)
    redecoded_image = image.decode_at_higher_resolution(min_resolution_factor)
    field = field.scale_by(image.downsample_factor / redecoded_image.downsample_factor)
    return _MeasuredField(redecoded_image, field, prediction, is_wide_field)


def _compute_field_width_mm(image: DecodedImage, field: FieldOfView, anatomy: Anatomy) -> float:
    left, top, right, bottom = field.box
    return max(right - left, bottom - top) * image.downsample_factor / anatomy.px_per_mm


def _make_working_frame(image: DecodedImage, field: FieldOfView, anatomy: Anatomy) -> Frame:
    field_px = float(FIELD_PX)
    if anatomy.disc is not None:
        field_mm = 2 * field.radius * image.downsample_factor / anatomy.px_per_mm
        field_px = float(np.clip(MAX_PX_PER_MM * field_mm, FIELD_PX / 2, FIELD_PX))
    return make_frame(image.pixels, field, field_px=field_px, photo_size=image.size)


def _compute_shadow_masks(frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Return two frame-sized bool masks: outside deep shadow, and outside its margin too."""
    shadow_cells = _detect_shadow_cells(frame)
    kernel_size = (SHADOW_MARGIN_KERNEL_CELLS, SHADOW_MARGIN_KERNEL_CELLS)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, kernel_size)
    margin_cells = cv2.dilate(shadow_cells, kernel)
    outside_shadow = upsample_image(shadow_cells, frame.field_mask.shape) < 128
    outside_margin = upsample_image(margin_cells, frame.field_mask.shape) < 128
    return outside_shadow, outside_margin


def _detect_shadow_cells(frame: Frame) -> np.ndarray:
    """Return a uint8 mask, downsampled by `SHADOW_CELL_PX`, that is 255 in shadow and penumbra.

    The red channel measures illumination: vessels, the macula and most haemorrhages barely darken
    it.
    """
    cell_mask = downsample_image(frame.field_mask * np.uint8(255), SHADOW_CELL_PX) == 255
    if not cell_mask.any():
        return np.zeros(cell_mask.shape, np.uint8)
    red = downsample_image(cv2.extractChannel(frame.pixels, 0), SHADOW_CELL_PX)
    red = cv2.medianBlur(red, 5)

    reference_brightness = np.percentile(red[cell_mask], 75)
    is_shadow = cell_mask & (red < MAX_SHADOW_BRIGHTNESS * reference_brightness)
    kernel_size = (PENUMBRA_KERNEL_CELLS, PENUMBRA_KERNEL_CELLS)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, kernel_size)
    is_near_shadow = cv2.dilate(is_shadow.view(np.uint8), kernel).view(bool)
    is_penumbra = is_near_shadow & (red < MAX_PENUMBRA_BRIGHTNESS * cv2.dilate(red, kernel))
    return (is_shadow | is_penumbra) * np.uint8(255)
