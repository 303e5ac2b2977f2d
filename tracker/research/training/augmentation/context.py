"""Augmentations of the context classifier's crops, which are normalized contrast and not RGB."""

from typing import NamedTuple

import cv2
import numpy as np

from tracker.imaging import contrast
from tracker.imaging.frame import find_nonzero
from tracker.research.simulation.camera import blur_image, sharpen_image
from tracker.research.simulation.exudates import generate_exudate_cluster
from tracker.research.training.points import (
    CROP_SIZE_PX,
    HAS_FEATURES,
    LABEL,
    WEIGHT,
    XY,
    compute_sampling_weights,
    create_points,
)
from tracker.segmentation.context_classifier import CONTEXT_REDUCTION

REFLEX_EXCLUSION_RADIUS_PX = 22  # No reflex is added this near to an exudate.
PASTE_EXCLUSION_RADIUS_PX = 16  # A host's points this near to a pasted exudate are dropped.
SEAM_MARGIN_PX = 8  # Points this near to the seam between two blended crops are dropped.


class ContextCrop(NamedTuple):
    """A square of contrast, and the labelled points in it."""

    image: np.ndarray  # float32 (CROP_SIZE_PX, CROP_SIZE_PX, 3); 0 outside the field of view
    points: np.ndarray  # as `create_points` lays them out


def add_reflexes(rng: np.random.Generator, crop: ContextCrop, reflexes: np.ndarray) -> ContextCrop:
    """Add the contrast `reflexes` away from a crop's exudates, and label its peaks as negatives."""
    image, points = crop
    allowed_mask = image.any(axis=2).astype(np.float32)
    is_exudate = compute_sampling_weights(points, is_exudate=True) > 0.05
    for x, y in points[is_exudate, XY].astype(int).tolist():
        cv2.circle(allowed_mask, (x, y), REFLEX_EXCLUSION_RADIUS_PX, 0, cv2.FILLED)
    reflexes = reflexes * cv2.blur(allowed_mask, (9, 9))[..., None] * rng.uniform(0.7, 1.5)

    green = reflexes[..., 1].copy()
    is_bright = green > max(0.2, 0.5 * green.max())
    is_local_maximum = green == cv2.dilate(green, np.ones((7, 7)))
    rows, columns = find_nonzero(is_bright & is_local_maximum)
    negatives = create_points(np.column_stack([columns, rows]))
    negatives[:, WEIGHT] = 1
    points = np.vstack([points, negatives])
    points[:, HAS_FEATURES] = 0  # The teacher's features are of the image without the reflexes.
    return ContextCrop(image + reflexes, points)


def extract_specks(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Return the brightest specks of a healthy eye's crop, amplified for use as reflexes."""
    green = np.maximum(image[..., 1], 0)
    specks = np.maximum(green - blur_image(green, 4) - rng.uniform(0.03, 0.12), 0)
    target_peak = rng.uniform(0.6, 1.6)
    specks *= min(4, target_peak / (np.percentile(specks, 99.9) + 1e-3))
    colour = rng.uniform((0.2, 1, 0.5), (0.8, 1, 1.5)).astype(np.float32)
    return specks[..., None] * colour


def extract_exudates(rng: np.random.Generator, crop: ContextCrop) -> ContextCrop:
    """Return one cluster of a crop's exudates, without the retina around them."""
    points = crop.points[compute_sampling_weights(crop.points, is_exudate=True) > 0.1]
    if len(points):
        cluster_centre = rng.choice(points[:, XY])
        distances_px = np.hypot(*(points[:, XY] - cluster_centre).T)
        points = points[distances_px < rng.uniform(25, 120)]
    cluster_mask = np.zeros(crop.image.shape[:2], np.float32)
    for x, y in points[:, XY].astype(int).tolist():
        cv2.circle(cluster_mask, (x, y), 10, 1, cv2.FILLED)
    brightness = np.clip(4 * blur_image(crop.image[..., 1].copy(), 0.8), 0, 1)
    alpha = blur_image(cluster_mask, 2) * brightness
    points[:, HAS_FEATURES] = 0
    return ContextCrop(crop.image * alpha[..., None], points)


def generate_synthetic_exudates(rng: np.random.Generator) -> ContextCrop:
    """Return a cluster of the simulator's exudates on a zero background."""
    intensity, labels = generate_exudate_cluster(
        rng, CONTEXT_REDUCTION * CROP_SIZE_PX, count=int(rng.integers(3, 25)), median_radius_px=5.5
    )
    _, _, _, centres = cv2.connectedComponentsWithStats(labels)
    points = create_points(centres[1:] / CONTEXT_REDUCTION)
    points[:, [LABEL, WEIGHT]] = 1
    colour = rng.uniform((0.1, 1, 0), (0.5, 1, 0.9)) * rng.uniform(1.3, 4)
    intensity = contrast.downsample_image(intensity, CONTEXT_REDUCTION)
    return ContextCrop(intensity[..., None] * colour.astype(np.float32), points)


def paste_exudates(exudates: ContextCrop, host: ContextCrop) -> ContextCrop:
    """Add exudates on a zero background to the crop of a healthy eye."""
    offsets = host.points[:, None, XY] - exudates.points[:, XY]
    distances_px = np.linalg.norm(offsets, axis=-1).min(1, initial=np.inf)
    host_points = host.points[distances_px > PASTE_EXCLUSION_RADIUS_PX]
    return ContextCrop(host.image + exudates.image, np.vstack([exudates.points, host_points]))


def blend_crops(rng: np.random.Generator, inner: ContextCrop, outer: ContextCrop) -> ContextCrop:
    """Combine `inner` within a random central circle with `outer` around it, as in CutMix."""
    centre = CROP_SIZE_PX / 2 + rng.uniform(-30, 30, 2)
    radius_px = rng.uniform(55, 105)
    alpha = np.zeros((CROP_SIZE_PX, CROP_SIZE_PX), np.float32)
    cv2.circle(alpha, centre.astype(int).tolist(), int(radius_px), 1, cv2.FILLED)
    alpha = cv2.blur(alpha, (15, 15))
    image = cv2.blendLinear(inner.image, outer.image, alpha, 1 - alpha)

    # The signed distances to the seam are negative inside the circle.
    inner_distances_px = np.hypot(*(inner.points[:, XY] - centre).T) - radius_px
    outer_distances_px = np.hypot(*(outer.points[:, XY] - centre).T) - radius_px
    inner_points = inner.points[inner_distances_px < -SEAM_MARGIN_PX]
    outer_points = outer.points[outer_distances_px > SEAM_MARGIN_PX]
    return ContextCrop(image, np.vstack([inner_points, outer_points]))


def adjust_highlight_colour(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Whiten the bright regions: on a dark retina, exudates are as white as reflexes."""
    green = blur_image(image[..., 1].copy(), 0.5)
    highlights = np.maximum(green - rng.uniform(0, 0.2), 0)
    colour = np.array([rng.uniform(0, 0.6), 0, rng.uniform(0.3, 1.3)]) + rng.uniform(0, 0.6)
    return image + highlights[..., None] * colour.astype(np.float32)


def simulate_camera(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Apply a random colour response, focus and noise to normalized contrast."""
    mixing = np.diag(np.exp(rng.normal(0, (0.3, 0.05, 0.3))))
    mixing[[0, 2], 1] = rng.normal(0.03, 0.13, 2)
    if rng.random() < 0.1:  # The red channel is often saturated.
        mixing[0] *= rng.uniform(0, 0.4)
    noise_mask = image.any(axis=2, keepdims=True) if rng.random() < 0.35 else None
    gain = np.exp(rng.normal(0, 0.22))
    image = cv2.transform(image, mixing * gain)

    focus_choice = rng.random()
    if focus_choice < 0.25:
        image = blur_image(image, rng.uniform(0.4, 1.1))
    elif focus_choice < 0.5:
        image = sharpen_image(image, amount=rng.uniform(0.3, 1.2), sigma_px=rng.uniform(0.7, 1.5))
    if noise_mask is not None:
        noise = rng.standard_normal(image.shape, np.float32) * rng.exponential(0.035)
        image = image + blur_image(noise, rng.uniform(0, 0.7)) * noise_mask
    return image.clip(*contrast.CONTRAST_RANGE)
