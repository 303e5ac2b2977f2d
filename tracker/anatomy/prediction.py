"""Run the anatomy network on a downsampled image of the field of view."""

from dataclasses import dataclass

import cv2
import numpy as np

from tracker.imaging.contrast import blur_masked_image, downsample_image
from tracker.imaging.field_of_view import FieldOfView
from tracker.imaging.frame import CropTransform, Frame, make_frame
from tracker.imaging.inference import WEIGHTS_DIRECTORY, Network, load_network
from tracker.io.images import DecodedImage

INPUT_SIZE_PX = 288
CELL_PX = 8  # The output stride: the network predicts once for each square of this size.
OFFSET_UNIT_PX = 32  # The unit of the predicted offsets and of the disc radius.

# Output channels. Each cell votes for a landmark with a logit, an x offset and a y offset.
DISC_CHANNELS = slice(0, 3)
FOVEA_CHANNELS = slice(3, 6)
DISC_RADIUS_CHANNEL = 6  # the logarithm of the radius
GRADABLE_CHANNEL = 7  # the retina in the cell is gradable
CLEAR_CHANNEL = 8  # the retina in the cell is sharp and well illuminated
ROTATED_CHANNEL = 9  # the entire image is rotated onto its side
ENHANCED_CHANNEL = 10  # software has increased the local contrast of the entire image


@dataclass(frozen=True, eq=False)
class AnatomyPrediction:
    """The anatomy network's input frame, and its output for each cell."""

    frame: Frame  # `INPUT_SIZE_PX` square, with the field of view centred
    cell_mask: np.ndarray  # (rows, columns) bool: the cells inside the field of view
    outputs: np.ndarray  # (2, channels, rows, columns): for the image and for its mirror image


def load_anatomy_network() -> Network:
    """Load the bundled network whose input is `compute_anatomy_features`."""
    return load_network(WEIGHTS_DIRECTORY / "anatomy.onnx")


def predict_anatomy(image: DecodedImage, field: FieldOfView) -> AnatomyPrediction:
    """Resize the field of view to `INPUT_SIZE_PX`, and run the anatomy network on it."""
    frame = make_frame(image.pixels, field, field_px=INPUT_SIZE_PX, photo_size=image.size)
    frame = _make_centred_frame(frame)
    features = compute_anatomy_features(frame.pixels, frame.field_mask)
    network = load_anatomy_network()
    # Test-time mirroring reduces variance, and treats left and right eyes symmetrically.
    mirrored_outputs = network(features[:, ::-1])[:, :, ::-1].copy()
    for vote_channels in (DISC_CHANNELS, FOVEA_CHANNELS):
        _, x_offsets, _ = mirrored_outputs[vote_channels]
        x_offsets *= -1
    outputs = np.stack([network(features), mirrored_outputs])
    cell_mask = downsample_image(frame.field_mask.astype(np.float32), CELL_PX) > 0.5
    return AnatomyPrediction(frame, cell_mask, outputs)


def compute_anatomy_features(pixels: np.ndarray, field_mask: np.ndarray) -> np.ndarray:
    """Compute the network's (rows, columns, 5) input, which is 0 outside `field_mask`.

    The channels are log RGB relative to the field's mean, fine green contrast, and log green.
    """
    log_pixels = cv2.log(pixels.astype(np.float32) + 4)
    mask = field_mask.view(np.uint8)
    log_green = np.ascontiguousarray(log_pixels[..., 1])
    relative_colour = cv2.subtract(log_pixels, cv2.mean(log_pixels, mask))
    high_pass = log_green - blur_masked_image(log_green, field_mask, 3)
    fine_contrast = np.clip(12 * high_pass, -3, 3)
    features = cv2.merge([*cv2.split(2 * relative_colour), fine_contrast, log_green / 4])
    return cv2.copyTo(features, mask)


def compute_cell_centres(shape: tuple[int, ...]) -> np.ndarray:
    """Return (2, rows, columns): x and y, in input pixels, of each cell of an output of `shape`."""
    return (np.indices(shape, np.float32)[::-1] + 0.5) * CELL_PX - 0.5


def _make_centred_frame(frame: Frame) -> Frame:
    """Centre the field of view in a square frame, as in the network's training data."""
    field_mask = frame.field_mask.view(np.uint8)
    left, top, width, height = cv2.boundingRect(field_mask)
    shift_x = (INPUT_SIZE_PX - width) // 2 - left
    shift_y = (INPUT_SIZE_PX - height) // 2 - top
    translation = np.array([[1.0, 0, shift_x], [0, 1, shift_y]])
    size = (INPUT_SIZE_PX, INPUT_SIZE_PX)
    crop = frame.crop
    centred_crop = CropTransform(
        left=crop.left - shift_x / crop.scale,
        top=crop.top - shift_y / crop.scale,
        scale=crop.scale,
        photo_size=crop.photo_size,
    )
    return Frame(
        cv2.warpAffine(frame.pixels, translation, size),
        cv2.warpAffine(field_mask, translation, size).view(bool),
        centred_crop,
    )
