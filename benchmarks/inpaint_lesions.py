"""Create a change with exact ground truth by inpainting real exudates in a photograph."""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.landmarks import locate_landmarks
from tracker.anatomy.prediction import predict_anatomy
from tracker.imaging.field_of_view import find_field_of_view
from tracker.io.images import read_image
from tracker.io.masks import read_mask

MIN_DIAMETER_MM = 0.1
MAX_LESION_COUNT = 6
MARGIN_MM = 0.03  # around a lesion, both for inpainting it and for matching it to a change
NOMINAL_IMAGE_WIDTH_MM = 13


class InpaintedPair(NamedTuple):
    """A photograph with and without some of its exudates."""

    original_pixels: np.ndarray
    inpainted_pixels: np.ndarray
    labels: np.ndarray  # a label image of the removed lesions
    lesion_count: int


def inpaint_lesions(rng, photo_path, mask_path):
    """Remove randomly selected exudates. Return an `InpaintedPair`, or None if none is eligible."""
    photo = read_image(photo_path)
    field = find_field_of_view(photo.pixels)
    landmarks = locate_landmarks(predict_anatomy(photo, field))
    px_per_mm = landmarks.px_per_mm / photo.downsample_factor
    exudate_mask = _read_resized_mask(mask_path, photo)
    _, all_labels, stats, centroids = cv2.connectedComponentsWithStats(exudate_mask.view(np.uint8))

    min_area_px = np.pi * (MIN_DIAMETER_MM * px_per_mm / 2) ** 2
    is_large = stats[:, cv2.CC_STAT_AREA] >= min_area_px
    is_eligible = is_large & _is_inside_retake(centroids, field)
    is_eligible[0] = False  # the background
    selected_labels = rng.permutation(np.flatnonzero(is_eligible))[:MAX_LESION_COUNT]
    if len(selected_labels) == 0:
        return None
    labels = np.where(np.isin(all_labels, selected_labels), all_labels, 0).astype(np.uint16)

    kernel_size_px = round(MARGIN_MM * px_per_mm) * 2 + 1
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size_px, kernel_size_px))
    retained_mask = exudate_mask & (labels == 0)
    removal_mask = cv2.dilate((labels > 0).view(np.uint8), kernel).view(bool) & ~retained_mask
    # All exudates are inpainted, so that the fill is never copied from a neighbouring exudate.
    inpainting_mask = cv2.dilate(exudate_mask.view(np.uint8), kernel)
    background = cv2.inpaint(photo.pixels, inpainting_mask, 3, cv2.INPAINT_TELEA)
    inpainted_pixels = np.where(removal_mask[..., None], background, photo.pixels)
    return InpaintedPair(photo.pixels, inpainted_pixels, labels, len(selected_labels))


def find_overlapping_labels(labels, change):
    """Return the labels within the equivalent radius of `change`, plus `MARGIN_MM`."""
    area_mm2 = max(change.area_before_mm2, change.area_after_mm2)
    radius_mm = np.sqrt(area_mm2 / np.pi) + MARGIN_MM
    radius_px = round(radius_mm * max(labels.shape) / NOMINAL_IMAGE_WIDTH_MM)
    circle_mask = np.zeros(labels.shape, np.uint8)
    cv2.circle(circle_mask, (round(change.x), round(change.y)), radius_px, 1, cv2.FILLED)
    return set(np.unique(labels[circle_mask > 0]).tolist()) - {0}


def _read_resized_mask(mask_path, photo):
    """Read a mask, and resize it to the decoded size of `photo`."""
    height, width = photo.pixels.shape[:2]
    full_size_mask = read_mask(mask_path, photo.size) * np.uint8(255)
    return cv2.resize(full_size_mask, (width, height), interpolation=cv2.INTER_AREA) > 127


def _is_inside_retake(points_px, field):
    """Return which points stay visible in a simulated retake, whose field of view is narrower."""
    offsets_px = np.abs(points_px - (field.x, field.y))
    field_height_px = field.box[3] - field.box[1]
    is_within_radius = np.hypot(*offsets_px.T) < 0.82 * field.radius
    is_within_height = offsets_px[:, 1] < 0.4 * field_height_px
    return is_within_radius & is_within_height
