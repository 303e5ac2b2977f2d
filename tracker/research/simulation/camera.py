"""Simulate another camera or another exposure: colour, focus, noise, compression and pose.

An `image` is (rows, columns, 3) float32 RGB from 0 to 255; `pixels` are the same as uint8.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from tracker.imaging.field_of_view import FieldOfView

MIN_BLUR_SIGMA_PX = 0.2  # A smaller blur has no visible effect.
# A retake's field is narrower than its source's, so that a shift does not expose the source's rim.
RETAKE_FIELD_FRACTION = 0.92
REFERENCE_RADIUS_PX = 640  # A retake's blur and shading are specified for a field of this radius.

ColourTransform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Retake:
    """A simulated second photograph of the same retina."""

    pixels: np.ndarray  # uint8 RGB
    source_xy: np.ndarray  # (rows, columns, 2): coordinates in the source; -1 outside the field

    def warp_labels(self, labels: np.ndarray) -> np.ndarray:
        """Warp a mask or label image from the source's frame to this photograph's."""
        return cv2.remap(labels, self.source_xy, None, cv2.INTER_NEAREST)


def generate_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], cell_px: float
) -> np.ndarray:
    """Generate a float32 random field of about unit variance that varies over `cell_px`."""
    height, width = shape[:2]
    coarse_shape = (int(height / cell_px) + 2, int(width / cell_px) + 2)
    coarse_noise = rng.standard_normal(coarse_shape, np.float32)
    return cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC)


def blur_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
    """Apply a Gaussian blur. Up to `MIN_BLUR_SIGMA_PX`, return `image` itself."""
    if sigma_px > MIN_BLUR_SIGMA_PX:
        return cv2.GaussianBlur(image, (0, 0), sigma_px)
    return image


def sharpen_image(image: np.ndarray, amount: float, sigma_px: float) -> np.ndarray:
    """Apply an unsharp mask: add `amount` times the detail that a blur of `sigma_px` removes."""
    return image + amount * (image - blur_image(image, sigma_px))


def sample_colour_transform(
    rng: np.random.Generator, mean_colour: np.ndarray, strength: float = 1.0
) -> ColourTransform:
    """Sample a change of white balance, saturation, haze, exposure and gamma.

    Parameters
    ----------
    rng
        The random generator. The returned transform draws nothing from it.
    mean_colour
        (3,) the typical RGB of the retina to be transformed.
    strength
        From 0, which changes almost nothing, to 1.
    """
    red = np.exp(rng.uniform(np.log(45), np.log(270)))
    green = red * rng.uniform(0.25, 0.95)
    blue = green * rng.uniform(0.1, 0.9)
    target_colour = np.array([red, green, blue])

    crosstalk = rng.uniform(0, 0.6) * strength
    green_to_red = crosstalk * rng.uniform(0, 2)
    mixing = np.array([[1, green_to_red, 0], [crosstalk * 0.15, 1, 0], [0, crosstalk, 1]])
    mixed_colour = mixing @ mean_colour + 1
    max_gain = 3 * target_colour[1] / mixed_colour[1]
    gain = np.minimum(target_colour / mixed_colour, max_gain) ** strength

    haze = rng.uniform(-0.15, 0.35) * strength * mixed_colour * rng.uniform(0.7, 1.3, 3)
    channel_scale = gain * mixed_colour / (mixed_colour + haze)
    matrix = np.column_stack([mixing, haze]) * channel_scale[:, None]
    gamma = float(np.exp(rng.normal(0, 0.2 * strength)))
    output_colour = np.maximum(gain * mixed_colour, 1)

    def transform_colours(image: np.ndarray) -> np.ndarray:
        # Gamma is applied relative to `output_colour`, which it therefore preserves.
        relative = np.maximum(cv2.transform(image, matrix / output_colour[:, None]), 1e-3)
        transformed = cv2.transform(cv2.pow(relative, gamma), np.diag(output_colour))
        return np.minimum(transformed, 255)

    return transform_colours


def simulate_exposure(
    rng: np.random.Generator, image: np.ndarray, noise_sigma: float, jpeg_quality: int | None
) -> np.ndarray:
    """Add sensor noise, round to uint8 and compress.

    Parameters
    ----------
    rng
        The random generator.
    image
        (rows, columns, 3) RGB.
    noise_sigma
        The amplitude of the noise in grey levels; 0 for none.
    jpeg_quality
        The quality of a JPEG round trip; None for no compression.
    """
    if noise_sigma:
        noise = rng.standard_normal(image.shape, np.float32)
        correlation = rng.random()  # between the channels
        noise = cv2.transform(noise, np.eye(3) * (1 - correlation) + correlation * 0.58)
        image = image + noise_sigma * blur_image(noise, rng.uniform(0, 0.8))
    pixels = cv2.convertScaleAbs(np.maximum(image, 0))
    if jpeg_quality is None:
        return pixels
    _, encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def degrade_optics(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Randomly defocus, downsample, sharpen, add noise and compress; return uint8 pixels."""
    height, width = image.shape[:2]
    if rng.random() < 0.3:
        image = blur_image(image, rng.uniform(0.4, 2.0))
    if rng.random() < 0.3:
        scale = rng.uniform(0.35, 0.9)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    if rng.random() < 0.25:
        image = sharpen_image(image, amount=rng.uniform(0.3, 1.5), sigma_px=rng.uniform(0.8, 2.0))
    noise_sigma = min(rng.exponential(1.6), 0.1 * float(image[..., 1].mean()))
    if rng.random() >= 0.6:
        noise_sigma = 0.0
    jpeg_quality = int(rng.integers(55, 98)) if rng.random() < 0.6 else None
    pixels = simulate_exposure(rng, image, noise_sigma, jpeg_quality)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)


def simulate_retake(rng: np.random.Generator, pixels: np.ndarray, field: FieldOfView) -> Retake:
    """Simulate a second photograph, with another pose, illumination, focus and noise.

    Parameters
    ----------
    rng
        The random generator.
    pixels
        (rows, columns, 3) uint8 RGB: the source photograph.
    field
        The field of view of `pixels`.
    """
    shape = pixels.shape[:2]
    scale = field.radius / REFERENCE_RADIUS_PX
    source_xy, field_mask = _sample_warp(rng, shape, field)
    image = cv2.remap(pixels, source_xy, None, cv2.INTER_CUBIC).astype(np.float32)

    log_exposure = rng.uniform(-0.25, 0.05)
    log_shading = 0.07 * generate_smooth_noise(rng, shape, 600 * scale)
    illumination = np.exp(log_exposure + log_shading)
    white_balance = rng.uniform(0.95, 1.05, 3).astype(np.float32)
    image *= illumination[..., None] * white_balance

    image = blur_image(image, rng.uniform(0.2, 1.2) * scale)
    exposed = simulate_exposure(rng, image, noise_sigma=rng.uniform(0.5, 1.5), jpeg_quality=None)
    return Retake(exposed * field_mask[..., None], source_xy)


def _sample_warp(
    rng: np.random.Generator, shape: tuple[int, ...], field: FieldOfView
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a small change of pose; return `Retake.source_xy` and the retake's field mask."""
    rows, columns = np.indices(shape, np.float32)
    x = (columns - field.x) / field.radius
    y = (rows - field.y) / field.radius

    angle = rng.uniform(-0.07, 0.07)
    zoom = RETAKE_FIELD_FRACTION * rng.uniform(0.98, 1.02)
    cos = zoom * float(np.cos(angle))
    sin = zoom * float(np.sin(angle))
    shift_x, shift_y = (rng.uniform(-1, 1, 2) * 0.035).tolist()
    curvature_x, curvature_y = (rng.uniform(-1, 1, 2) * 0.008).tolist()
    # The retina is curved, so a rotation of the eye is not an affine transform of the image.
    distortion = 1 + curvature_x * x + curvature_y * y
    source_x = field.x + field.radius * (shift_x + (cos * x - sin * y) * distortion)
    source_y = field.y + field.radius * (shift_y + (sin * x + cos * y) * distortion)
    source_xy = np.dstack([source_x, source_y])

    left, top, right, bottom = field.box
    field_mask = np.hypot(x, y) < 1
    field_mask &= (columns >= left) & (columns < right) & (rows >= top) & (rows < bottom)
    source_xy[~field_mask] = -1
    return source_xy, field_mask
