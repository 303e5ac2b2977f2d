"""Detect and remove annotations drawn on a photograph: lines, grids, arrows and captions."""

import cv2
import numpy as np

from tracker.imaging.frame import CropTransform, Frame
from tracker.imaging.inference import WEIGHTS_DIRECTORY, Network, load_network
from tracker.io.images import DecodedImage

INPUT_OFFSET = 100  # Subtracted from each 8-bit level to centre the network's input.
# Hysteresis thresholding: a component above the low threshold is an annotation if enough of its
# pixels exceed the high threshold. The low threshold is permissive because a fragment that is not
# removed would look like a lesion.
HIGH_THRESHOLD_LOGIT = 2.2
LOW_THRESHOLD_LOGIT = -2.5
MIN_CONFIDENT_AREA_PX = 40
MIN_OCCLUDING_WIDTH_PX = 11  # A thicker annotation could cover an entire exudate of 100 µm.


def load_annotation_network() -> Network:
    """Load the bundled network that segments annotations from `compute_annotation_features`."""
    return load_network(WEIGHTS_DIRECTORY / "marks.onnx")


def compute_annotation_features(pixels: np.ndarray) -> np.ndarray:
    """Convert (rows, columns, 3) uint8 RGB to the network's float32 input, of the same shape.

    The result is planar in memory, so that the network reads it without a copy.
    """
    planes = np.empty((3, *pixels.shape[:2]), np.float32)
    for plane, channel in zip(planes, cv2.split(pixels), strict=True):
        np.subtract(channel, INPUT_OFFSET, out=plane, dtype=np.float32)
    return np.moveaxis(planes, 0, -1)


def detect_annotations(frame: Frame) -> np.ndarray:
    """Return the (rows, columns) bool mask of the annotated pixels of `frame`."""
    network = load_annotation_network()
    logits = network(compute_annotation_features(frame.pixels))[0]
    confident_mask = (logits > HIGH_THRESHOLD_LOGIT) & frame.field_mask
    if np.count_nonzero(confident_mask) < MIN_CONFIDENT_AREA_PX:
        return np.zeros_like(confident_mask)

    candidate_mask = (logits > LOW_THRESHOLD_LOGIT) & frame.field_mask
    # Dilation joins the letters of a caption, or the dashes of a line, into one component.
    joined_mask = cv2.dilate(candidate_mask.view(np.uint8), np.ones((9, 9), np.uint8))
    label_count, labels = cv2.connectedComponents(joined_mask)
    confident_areas_px = np.bincount(labels[confident_mask], minlength=label_count)
    is_annotation = confident_areas_px >= MIN_CONFIDENT_AREA_PX
    return is_annotation[labels] & candidate_mask


def inpaint_annotations(
    image: DecodedImage, crop: CropTransform, annotation_mask: np.ndarray
) -> DecodedImage:
    """Return a copy of `image` with its annotations inpainted from the adjacent retina.

    Parameters
    ----------
    image : DecodedImage
        The annotated photograph.
    crop : CropTransform
        The position in the photograph of the frame that `annotation_mask` belongs to.
    annotation_mask : (rows, columns) bool
        The result of `detect_annotations`.
    """
    kernel = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    dilated_mask = cv2.dilate(annotation_mask * np.uint8(255), kernel)
    decoded_crop = CropTransform(0, 0, 1 / image.downsample_factor, image.size)
    inpaint_mask = crop.warp_image(decoded_crop, dilated_mask, image.pixels.shape) > 100
    pixels = cv2.inpaint(image.pixels, inpaint_mask.view(np.uint8), 3, cv2.INPAINT_TELEA)
    return DecodedImage(pixels, image.size, image.metadata)


def compute_occlusion_mask(annotation_mask: np.ndarray) -> np.ndarray:
    """Return the bool mask of the annotations that are too thick for reliable inpainting."""
    kernel = np.ones((MIN_OCCLUDING_WIDTH_PX, MIN_OCCLUDING_WIDTH_PX))
    thick_mask = cv2.morphologyEx(annotation_mask.view(np.uint8), cv2.MORPH_OPEN, kernel)
    return cv2.dilate(thick_mask, np.ones((5, 5))).view(bool)
