"""Decoding of image files to upright 8-bit sRGB, the format that the networks were trained on."""

import contextlib
import datetime as dt
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence, UnidentifiedImageError

from tracker.errors import InputError
from tracker.io.validation import (
    check_file_size,
    check_format,
    check_image_size,
    is_dicom,
    make_decode_error,
    make_grayscale_error,
    make_multiframe_error,
    make_pixel_limit_error,
    read_file,
)
from tracker.records import FIELD_PX, FileMetadata

_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "JPEG2000", "WEBP")
# The EXIF orientations that need each step of `_apply_orientation`.
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_VERTICALLY_FLIPPED_ORIENTATIONS = (3, 4, 7, 8)
_HORIZONTALLY_FLIPPED_ORIENTATIONS = (2, 3, 6, 7)


@dataclass(frozen=True, eq=False)
class DecodedImage:
    """The upright sRGB pixels of a photograph, with its file's metadata.

    Attributes
    ----------
    pixels : (rows, columns, 3) uint8 array
        The RGB image, at `size` or downsampled by an integer factor.
    size : (int, int)
        The width and height of the upright photograph at full resolution.
    decoder : callable or None
        Decodes the file again, given the minimum length in pixels of the shorter side.
    """

    pixels: np.ndarray
    size: tuple[int, int]
    metadata: FileMetadata
    decoder: Callable[[int], "DecodedImage"] | None = None

    @property
    def downsample_factor(self) -> int:
        """The factor by which `pixels` is downsampled from `size`."""
        full_width, _ = self.size
        return round(full_width / self.pixels.shape[1])

    def decode_at_higher_resolution(self, min_scale: float) -> "DecodedImage":
        """Return the image at `min_scale` times this resolution or more, up to full resolution."""
        if min_scale <= 1 or not self.decoder or self.downsample_factor == 1:
            return self
        shorter_side_px = min(self.pixels.shape[:2])
        return self.decoder(round(min_scale * shorter_side_px))


def read_image(path: Path) -> DecodedImage:
    """Read and decode an image file, at a resolution that suffices for the working frame."""
    return decode_image(read_file(path), str(path))


def decode_image(content: bytes, file_name: str, min_side_px: int = FIELD_PX) -> DecodedImage:
    """Decode a colour image, or raise `InputError` if the file is unsupported or corrupt.

    Parameters
    ----------
    content : bytes
        The content of a JPEG, PNG, TIFF, BMP, JPEG 2000, WebP or DICOM file.
    file_name : str
        The name of the file in error messages.
    min_side_px : int, optional
        The image is downsampled by the largest integer factor that leaves at least this many
        pixels on its shorter side.
    """
    image = _decode_content(content, file_name, min_side_px)
    return replace(image, decoder=partial(decode_image, content, file_name))


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale a (rows, columns, 3) integer array to uint8, according to its effective bit depth."""
    if pixels.dtype == np.uint8:
        return pixels
    # The median filter removes burned-in text, which may be brighter than the sensor's range.
    subsample = pixels[::8, ::8].astype(np.uint16)
    max_value = int(cv2.medianBlur(subsample, 5).max())
    bit_depth = max(8, max_value.bit_length())
    bit_depth += bit_depth % 2  # Sensors have 8, 10, 12, 14 or 16 bits.
    return cv2.convertScaleAbs(pixels, alpha=255 / (2**bit_depth - 1))


def convert_to_srgb(pixels: np.ndarray, icc_profile: bytes | None) -> np.ndarray:
    """Convert a (rows, columns, 3) uint8 array from the colour space of `icc_profile` to sRGB."""
    transform = _build_icc_transform(icc_profile) if icc_profile else None
    if transform is None:
        return pixels
    return np.asarray(transform.apply(Image.fromarray(pixels)))


@lru_cache(maxsize=4)
def _build_icc_transform(icc_profile: bytes) -> Any:
    """Build the transform to sRGB, or return None if the profile is sRGB or is unreadable."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), "RGB", "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # Image viewers also ignore an unreadable profile.
    # An 8×8 image of the 64 colours with channel values 40, 100, 160 and 220.
    level_indices = np.indices((4, 4, 4)).reshape(3, 8, 8).T
    test_colours = (level_indices * 60 + 40).astype(np.uint8, order="C")
    converted_colours = np.asarray(transform.apply(Image.fromarray(test_colours)))
    max_difference = cv2.absdiff(converted_colours, test_colours).max()
    return transform if max_difference > 1 else None


def _decode_content(content: bytes, file_name: str, min_side_px: int) -> DecodedImage:
    """Select the decoder for `content`, and convert its exceptions to `InputError`."""
    check_file_size(len(content), file_name)
    if is_dicom(content):
        return _decode_dicom(content, file_name, min_side_px)
    check_format(content, file_name)
    try:
        # Pillow warns about malformed EXIF, and about sizes that `check_image_size` handles.
        with warnings.catch_warnings(action="ignore"):
            return _decode_with_pillow(content, file_name, min_side_px)
    except Image.DecompressionBombError as error:
        raise make_pixel_limit_error(file_name) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file_name} is not an image, or is truncated. "
            "Use a JPEG, PNG, TIFF, BMP or DICOM file.",
            is_incomplete_file=True,
        ) from error
    except InputError:
        raise
    except Exception as error:  # The decoders' exceptions have no narrower common base class.
        raise make_decode_error(file_name, error) from error


def _decode_dicom(content: bytes, file_name: str, min_side_px: int) -> DecodedImage:
    from tracker.io import dicom, dicom_pixels  # pydicom is slow to import.

    with dicom.open_dataset(content, file_name, include_pixels=True) as dataset:
        pixels = dicom_pixels.decode_rgb(dataset, file_name)
        pixels = _apply_orientation(pixels, dicom_pixels.get_orientation(dataset))
        icc_profile = dataset.get("ICCProfile")
        metadata = dicom.extract_metadata(dataset)
        return _create_decoded_image(pixels, metadata, icc_profile, min_side_px)


def _decode_with_pillow(content: bytes, file_name: str, min_side_px: int) -> DecodedImage:
    file = Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS)
    width, height = file.size
    _check_image_header(file, file_name)
    high_depth_pixels = _decode_high_bit_depth(file, content)
    exif = file.getexif()
    icc_profile = file.info.get("icc_profile")
    metadata = _extract_exif_metadata(exif)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    if high_depth_pixels is not None:
        upright_pixels = _apply_orientation(high_depth_pixels, orientation)
        return _create_decoded_image(upright_pixels, metadata, icc_profile, min_side_px)

    # Pillow has already applied the orientation to the size of a TIFF.
    is_transposed = orientation in _TRANSPOSED_ORIENTATIONS and file.format != "TIFF"
    upright_size = (height, width) if is_transposed else (width, height)
    # The JPEG decoder can downsample while it decodes. Other formats ignore `draft`.
    draft_factor = max(1, min(width, height) // min_side_px)
    file.draft("RGB", (width // draft_factor, height // draft_factor))

    image: Image.Image = file
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    ImageOps.exif_transpose(image, in_place=True)
    remaining_factor = min(image.size) // min_side_px
    if remaining_factor > 1:
        image = image.reduce(remaining_factor)
    pixels = np.asarray(image)
    if image.mode == "RGBA":
        pixels = _clear_transparent_pixels(pixels)
    return DecodedImage(convert_to_srgb(pixels, icc_profile), upright_size, metadata)


def _check_image_header(file: ImageFile.ImageFile, file_name: str) -> None:
    """Raise `InputError` unless `file` is a single colour image of an acceptable size."""
    width, height = file.size
    check_image_size(width, height, file_name)
    if Image.getmodebase(file.mode) == "L":
        raise make_grayscale_error(file_name)
    if file.format == "TIFF":
        # Pages of another size, such as thumbnails, are not additional frames.
        page_sizes = [page.size for page in ImageSequence.Iterator(file)]
        if page_sizes.count((width, height)) > 1:
            raise make_multiframe_error(file_name)
        file.seek(0)


def _decode_high_bit_depth(file: ImageFile.ImageFile, content: bytes) -> np.ndarray | None:
    """Return the RGB pixels of a 16-bit PNG or TIFF as stored, or None for any other file.

    Pillow would keep only the upper 8 bits, of which a 12-bit camera uses 4.
    """
    if file.format == "PNG" and ";16" in str(file.tile[0].args):
        import imagecodecs

        return imagecodecs.png_decode(content)[..., :3]
    if file.format == "TIFF" and np.max(file.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8:
        import tifffile

        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            page = tiff.pages.first
            channel_axis = page.axes.index("S")
            return np.moveaxis(page.asarray(), channel_axis, -1)[..., :3]
    return None


def _clear_transparent_pixels(rgba: np.ndarray) -> np.ndarray:
    """Return the RGB channels of `rgba`, with fully transparent pixels set to black."""
    rgb = np.ascontiguousarray(rgba[..., :3])
    alpha = rgba[..., 3].copy()
    return cv2.copyTo(rgb, alpha)


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Transpose and flip `pixels` so that an image with this EXIF orientation is upright."""
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _VERTICALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[::-1]
    if orientation in _HORIZONTALLY_FLIPPED_ORIENTATIONS:
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)


def _create_decoded_image(
    pixels: np.ndarray, metadata: FileMetadata, icc_profile: bytes | None, min_side_px: int
) -> DecodedImage:
    """Downsample upright RGB `pixels` of any bit depth, and convert them to 8-bit sRGB."""
    height, width = pixels.shape[:2]
    factor = min(width, height) // min_side_px
    if factor > 1:
        pixels = cv2.resize(
            pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA
        )
    pixels = convert_to_uint8(pixels)
    return DecodedImage(convert_to_srgb(pixels, icc_profile), (width, height), metadata)


def _extract_exif_metadata(exif: Image.Exif) -> FileMetadata:
    tag = ExifTags.Base.DateTimeOriginal
    exif_directory = exif.get_ifd(ExifTags.IFD.Exif)
    timestamp = str(exif_directory.get(tag) or exif.get(tag))  # "YYYY:MM:DD HH:MM:SS"
    date = None
    with contextlib.suppress(ValueError):
        date = dt.date.fromisoformat(timestamp[:10].replace(":", "-"))
    # A clock that has lost power restarts at midnight on 1 January.
    month_day_hour = timestamp[5:13]
    is_clock_reset = month_day_hour == "01:01 00"

    make = exif.get(ExifTags.Base.Make, "")
    model = exif.get(ExifTags.Base.Model, "")
    camera_words = f"{make} {model}".replace("\0", " ").split()
    return FileMetadata(
        date=date,
        date_source="exif" if date else None,
        clock_was_reset=is_clock_reset,
        camera=" ".join(camera_words) or None,
    )
