"""Detect and describe the keypoints of a frame: the bends and bifurcations of its vessels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from cachetools import cached

from tracker.anatomy.vessels import compute_vessel_map
from tracker.features import ImageFeatures, deserialize_arrays, serialize_arrays
from tracker.imaging.contrast import downsample_image
from tracker.imaging.threads import SCOPED_CACHE_LOCK, create_scoped_cache
from tracker.records import Point

MAX_CORNERS = 900
MAX_ROTATION_INVARIANT_KEYPOINTS = 800
MIN_CORNER_DISTANCE_PX = 14
KEYPOINT_SIZE_MM = 0.19  # SIFT describes a square six times as wide, which spans a few branches.
DESCRIPTOR_LENGTH = 128
# The frame's estimated scale is clipped to this range before it sets the keypoint size.
DESCRIPTOR_PX_PER_MM_RANGE = (65, 115)
BORDER_KERNEL_PX = 17
VESSEL_NOISE_LEVEL = np.array([20.0])

_keypoint_cache = create_scoped_cache(max_size=5)


@dataclass(frozen=True, eq=False)
class Keypoints:
    """The input of registration. Maps are (rows, columns), and points are in frame pixels."""

    vessel_map: np.ndarray  # uint8
    trackable_mask: np.ndarray  # bool: far enough inside the gradable region to match a patch
    corners: np.ndarray  # (n, 2) float32, strongest first
    descriptors: np.ndarray  # (n, 128) uint8
    disc: Point | None
    fovea: Point | None

    @cached_property
    def rotation_invariant_keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """SIFT points and descriptors, which match at any rotation and scale but are slower."""
        small_vessel_map = downsample_image(self.vessel_map, 4)
        small_mask = self.trackable_mask[2::4, 2::4].astype(np.uint8)
        sift = cv2.SIFT.create(MAX_ROTATION_INVARIANT_KEYPOINTS)
        keypoints, descriptors = sift.detectAndCompute(small_vessel_map, small_mask)
        if descriptors is None:
            descriptors = np.zeros((0, DESCRIPTOR_LENGTH))
        small_xy = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
        return 4 * small_xy + 0.5, descriptors

    def serialize_corners(self) -> bytes:
        """Serialize the corners and descriptors, which are stored because they are slow to find."""
        return serialize_arrays(corners=self.corners, descriptors=self.descriptors)


def detect_keypoints(
    quantized_contrast: np.ndarray,
    gradable_mask: np.ndarray,
    disc: Point | None,
    fovea: Point | None,
    px_per_mm: float,
    *,
    stored_corners: bytes | None = None,
) -> Keypoints:
    """Detect the corners of a frame's vessel map, and compute their descriptors.

    Parameters
    ----------
    quantized_contrast : (rows, columns) uint8
        The contrast of the frame's green channel.
    gradable_mask : (rows, columns) bool
        The region to search.
    disc, fovea : (x, y) or None
        In frame pixels.
    px_per_mm : float
        The scale of the frame.
    stored_corners : bytes, optional
        The result of `Keypoints.serialize_corners`, to use instead of detecting the corners again.
    """
    vessel_map = compute_vessel_map(quantized_contrast, gradable_mask)
    border_kernel = np.ones((BORDER_KERNEL_PX, BORDER_KERNEL_PX), np.uint8)
    trackable_mask = cv2.erode(gradable_mask.view(np.uint8), border_kernel, borderValue=0)
    if stored_corners:
        arrays = deserialize_arrays(stored_corners)
        corners = arrays["corners"]
        descriptors = arrays["descriptors"]
    else:
        clipped_px_per_mm = float(np.clip(px_per_mm, *DESCRIPTOR_PX_PER_MM_RANGE))
        corners, descriptors = _detect_corners(vessel_map, trackable_mask, clipped_px_per_mm)
    return Keypoints(vessel_map, trackable_mask.view(bool), corners, descriptors, disc, fovea)


@cached(_keypoint_cache, key=lambda features: features.metadata.digest, lock=SCOPED_CACHE_LOCK)
def get_keypoints(features: ImageFeatures) -> Keypoints:
    """Return the keypoints of an analysed photograph, using its stored corners if there are any."""
    metadata = features.metadata
    return detect_keypoints(
        features.get_map("contrast"),
        features.get_gradable_mask(),
        metadata.disc,
        metadata.fovea,
        metadata.px_per_mm,
        stored_corners=features.load_keypoints() if features.load_keypoints else None,
    )


def compute_mirrored_keypoints(features: ImageFeatures) -> Keypoints:
    """Compute the keypoints of the horizontally flipped frame, in its coordinates."""
    quantized_contrast = np.ascontiguousarray(features.get_map("contrast")[:, ::-1])
    gradable_mask = np.ascontiguousarray(features.get_gradable_mask()[:, ::-1])
    width = quantized_contrast.shape[1]
    metadata = features.metadata
    disc = _flip_point(metadata.disc, width)
    fovea = _flip_point(metadata.fovea, width)
    return detect_keypoints(quantized_contrast, gradable_mask, disc, fovea, metadata.px_per_mm)


def _flip_point(point: Point | None, width: int) -> Point | None:
    if point is None:
        return None
    x, y = point
    return width - 1 - x, y


def _detect_corners(
    vessel_map: np.ndarray, trackable_mask: np.ndarray, px_per_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 2) corners in frame pixels, and their (n, 128) descriptors."""
    half_size_map = downsample_image(vessel_map, 2)
    # Noise has more corners than vessels do, so responses too faint for a vessel are removed.
    half_size_corners = cv2.goodFeaturesToTrack(
        cv2.subtract(half_size_map, VESSEL_NOISE_LEVEL),
        maxCorners=MAX_CORNERS,
        qualityLevel=0.01,
        minDistance=MIN_CORNER_DISTANCE_PX / 2,
        mask=np.ascontiguousarray(trackable_mask[::2, ::2]),
        blockSize=7,
    )
    if half_size_corners is None:
        return np.zeros((0, 2), np.float32), np.zeros((0, DESCRIPTOR_LENGTH), np.uint8)
    corners = 2 * half_size_corners.reshape(-1, 2) + 0.5

    # The patient's head is upright and the scale is known, so orientation and size are fixed.
    quarter_size_map = downsample_image(half_size_map, 2)
    keypoint_size_px = KEYPOINT_SIZE_MM * px_per_mm / 4
    keypoints = [cv2.KeyPoint(x / 4, y / 4, keypoint_size_px, 0) for x, y in corners.tolist()]
    _, descriptors = cv2.SIFT.create(sigma=1.0).compute(quarter_size_map, keypoints)
    return corners, descriptors.astype(np.uint8)
