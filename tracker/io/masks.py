"""Reading of exudate masks, in the formats that graders and research datasets use."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tracker.errors import InputError

# JPEG compression adds noise to the background, so a non-zero value is not always foreground.
_JPEG_THRESHOLD = 127


def read_mask(path: Path | None, size: tuple[int, int]) -> np.ndarray:
    """Read a ground-truth mask as a (height, width) bool array.

    Parameters
    ----------
    path : Path or None
        The mask file. None gives an empty mask, for a photograph without exudates.
    size : (int, int)
        The width and height of the photograph, which the mask must match.
    """
    width, height = size
    if path is None:
        return np.zeros((height, width), bool)
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            threshold = _JPEG_THRESHOLD if file.format == "JPEG" else 0
    except OSError as error:
        raise InputError(f"{path} cannot be read as a mask: {error}. Save it as PNG.") from error
    if image.size != size:
        raise InputError(
            f"{path} is {image.size} pixels but its photograph is {size}. "
            "Save the mask at the photograph's size."
        )
    return _convert_to_single_channel(image) > threshold


def _convert_to_single_channel(image: Image.Image) -> np.ndarray:
    """Return a (height, width) array in which the background of the mask is 0."""
    is_palette = image.mode == "P"
    if len(image.getbands()) == 1 and not is_palette:
        return np.asarray(image)

    rgba = np.asarray(image.convert("RGBA"))
    brightness = np.maximum.reduce([rgba[..., channel] for channel in range(3)])
    is_opaque = rgba[..., 3] > 0
    if not is_opaque.all():
        # The mask was drawn on a transparent layer. If it was drawn in black, only alpha marks it.
        return brightness * is_opaque if brightness[is_opaque].any() else is_opaque
    if is_palette and not brightness.any():
        return np.asarray(image)  # All the colours are black, so the palette indices are the mask.
    return brightness
