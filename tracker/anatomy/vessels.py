"""Enhance the vessels of a frame.

Only structures that are darker than the background contribute, because exudates change over time.
"""

import cv2
import numpy as np

from tracker.imaging.contrast import (
    MAX_QUANTIZED_BACKGROUND,
    blur_masked_image,
    downsample_image,
    upsample_image,
)

MAX_VESSEL_WIDTH_PX = 21  # The largest veins are about 150 µm, or 15 px, wide.
VESSEL_LEVEL = 70  # The approximate value of the vessel map at the wall of a small vessel.


def compute_vessel_map(quantized_contrast: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute a uint8 map that is bright on vessels, whatever the local illumination.

    `quantized_contrast` is the uint8 contrast of the green channel. The map is 0 outside the bool
    `mask`.
    """
    # Without clipping, the gaps between exudates would look like vessels.
    clipped = cv2.min(quantized_contrast, MAX_QUANTIZED_BACKGROUND)
    smoothed = cv2.GaussianBlur(clipped, (0, 0), 1.3)
    small_background = cv2.medianBlur(downsample_image(smoothed, 4), MAX_VESSEL_WIDTH_PX // 4 + 4)
    background = upsample_image(small_background, smoothed.shape)
    response = cv2.copyTo(cv2.subtract(background, smoothed), mask.view(np.uint8))

    small_response = downsample_image(response, 8).astype(np.float32)
    local_rms = np.sqrt(blur_masked_image(small_response * small_response, mask[4::8, 4::8], 6))
    gain = 30 / (local_rms + 0.5 * float(small_response.mean()) + 0.1)
    return cv2.multiply(response, upsample_image(gain, response.shape), dtype=cv2.CV_8U)
