"""Decoding of DICOM pixel data to RGB with square pixels.

A `size` is (width, height) in pixels, and a `colour_space` is a DICOM PhotometricInterpretation.
A `ValueError` means a corrupt file, and `tracker.io.dicom.open_dataset` reports it as one.
"""

import io
import struct
from collections.abc import Callable, Iterator

import cv2
import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, convert_color_space

from tracker.errors import InputError
from tracker.io.validation import check_image_size, make_grayscale_error, make_multiframe_error

# Takes a compressed frame, and the size and colour space in the DICOM header. Returns the pixels
# and their actual colour space.
Decoder = Callable[[bytes, tuple[int, int], str], tuple[np.ndarray, str]]

MAX_PIXEL_ASPECT_RATIO = 4

# The EXIF orientation for each PatientOrientation, which is the row and the column direction.
# A fundus is displayed as the examiner faces it: rows run to the patient's left, and columns to
# the feet ("LF", which is EXIF orientation 1).
_EXIF_ORIENTATIONS = {"RF": 2, "RH": 3, "LH": 4, "FL": 5, "HL": 8, "HR": 7, "FR": 6}

# JPEG markers.
_FILL_BYTE = 0xFF
_JFIF_MARKER = 0xE0
_ADOBE_MARKER = 0xEE
_START_OF_SCAN_MARKER = 0xDA
_LOSSLESS_FRAME_MARKER = 0xC3
_JPEG_LS_FRAME_MARKER = 0xF7
_START_OF_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, _LOSSLESS_FRAME_MARKER, _JPEG_LS_FRAME_MARKER}
_END_OF_IMAGE = b"\xff\xd9"
_END_OF_IMAGE_SEARCH_BYTES = 64
_ADOBE_TRANSFORM_OFFSET = 11  # This byte of an Adobe segment is 0 for RGB.


def decode_rgb(dataset: pydicom.Dataset, file_name: str) -> np.ndarray:
    """Decode the image in `dataset` to (rows, columns, 3) RGB, at the file's bit depth.

    Non-square pixels are resampled to square ones. The orientation is not applied: see
    `get_orientation`. `file_name` identifies the file in error messages.
    """
    _check_is_colour_image(dataset, file_name)
    stored_size = (dataset.Columns, dataset.Rows)
    aspect_ratio = _get_pixel_aspect_ratio(dataset)
    width = round(dataset.Columns / min(aspect_ratio, 1))
    height = round(dataset.Rows * max(aspect_ratio, 1))
    check_image_size(width, height, file_name)

    pixels = _decode_pixel_data(dataset, stored_size, file_name)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3]
    if pixels.shape[2:] != (3,) or pixels.dtype.itemsize > 2:
        raise ValueError(
            f"its pixels have shape {pixels.shape} and type {pixels.dtype}, "
            "not 3 channels of 8 or 16 bits"
        )
    native_dtype = pixels.dtype.newbyteorder("=")
    pixels = pixels.astype(native_dtype, copy=False)
    if (width, height) == stored_size:
        return pixels
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)


def get_orientation(dataset: pydicom.Dataset) -> int:
    """Return the PatientOrientation of `dataset` as an EXIF orientation, from 1 to 8."""
    directions = dataset.get("PatientOrientation") or ()
    principal_directions = "".join(direction[:1] for direction in directions)
    return _EXIF_ORIENTATIONS.get(principal_directions.upper(), 1)


def _check_is_colour_image(dataset: pydicom.Dataset, file_name: str) -> None:
    if "Rows" not in dataset:
        sop_class_name = getattr(dataset.get("SOPClassUID"), "name", "Image")
        if "Image" in sop_class_name:
            raise ValueError("it contains no image")
        raise InputError(
            f"{file_name} is DICOM {sop_class_name}, not an image. Export the colour photograph."
        )
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise make_multiframe_error(file_name)
    if str(dataset.PhotometricInterpretation).startswith("MONOCHROME"):
        raise make_grayscale_error(file_name)


def _get_pixel_aspect_ratio(dataset: pydicom.Dataset) -> float:
    """Return the height of a pixel divided by its width."""
    for tag in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        if tag not in dataset or dataset[tag].VM != 2:
            continue
        pixel_height, pixel_width = dataset[tag].value
        if not pixel_height or not pixel_width:
            continue
        aspect_ratio = pixel_height / pixel_width
        if not 1 / MAX_PIXEL_ASPECT_RATIO <= aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
            raise ValueError(
                f"its {tag} of {pixel_height}:{pixel_width} is implausible; "
                f"the limit is {MAX_PIXEL_ASPECT_RATIO}:1"
            )
        return float(aspect_ratio)
    return 1.0


def _decode_pixel_data(
    dataset: pydicom.Dataset, size: tuple[int, int], file_name: str
) -> np.ndarray:
    """Decode the single frame of `dataset`, and convert YCbCr to RGB."""
    if not dataset.file_meta.get("TransferSyntaxUID"):
        # A dataset without file meta information is never compressed.
        _, is_little_endian = dataset.original_encoding  # type: ignore[attr-defined]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        )
    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if transfer_syntax not in DECODERS_BY_TRANSFER_SYNTAX:
        raise InputError(
            f"{file_name} has the DICOM transfer syntax {transfer_syntax.name}, which is not "
            "supported. Export it uncompressed, or as JPEG."
        )
    decoder = DECODERS_BY_TRANSFER_SYNTAX[transfer_syntax]
    if decoder is None:
        return dataset.pixel_array

    frame = next(generate_frames(dataset.PixelData, number_of_frames=1))
    # The decoders silently fill in the missing part of a truncated frame.
    frame_end = frame.rstrip(b"\0")[-_END_OF_IMAGE_SEARCH_BYTES:]
    if _END_OF_IMAGE not in frame_end:
        raise ValueError("its pixel data has no end-of-image marker")
    pixels, colour_space = decoder(frame, size, str(dataset.PhotometricInterpretation))
    if colour_space.startswith("YBR_FULL"):
        return convert_color_space(pixels, "YBR_FULL", "RGB")
    return pixels


def _iter_jpeg_segments(frame: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and the payload of each header segment of a JPEG or JPEG-LS frame."""
    offset = 2  # After the start-of-image marker.
    while (marker := frame[offset + 1]) != _START_OF_SCAN_MARKER:
        if marker == _FILL_BYTE:
            offset += 1
            continue
        # The length includes its own two bytes, but not the two of the marker.
        length = int.from_bytes(frame[offset + 2 : offset + 4])
        end_offset = offset + 2 + length
        yield marker, frame[offset + 4 : end_offset]
        offset = end_offset


def _read_frame_header(frame: bytes, expected_size: tuple[int, int]) -> bytes:
    """Return the payload of the start-of-frame segment, after checking the size that it gives."""
    for marker, payload in _iter_jpeg_segments(frame):
        if marker in _START_OF_FRAME_MARKERS:
            height, width = struct.unpack(">HH", payload[1:5])
            _check_frame_size((width, height), expected_size)
            return payload
    raise ValueError("its pixel data has no start-of-frame segment")


def _check_frame_size(actual_size: tuple[int, int], expected_size: tuple[int, int]) -> None:
    if actual_size != expected_size:
        expected_width, expected_height = expected_size
        actual_width, actual_height = actual_size
        raise ValueError(
            f"its header declares {expected_width}×{expected_height} pixels, "
            f"but its frame has {actual_width}×{actual_height}"
        )


def _infer_jpeg_colour_space(
    segments: dict[int, bytes], components: bytes, header_colour_space: str
) -> str:
    """Return the colour space that a JPEG frame indicates, else `header_colour_space`.

    `components` has three bytes for each component: its id, sampling factors and table number.
    """
    adobe_segment = segments.get(_ADOBE_MARKER, b"")
    if adobe_segment.startswith(b"Adobe"):
        return "YBR_FULL" if adobe_segment[_ADOBE_TRANSFORM_OFFSET] else "RGB"
    component_ids = components[0::3]
    if component_ids == b"RGB":
        return "RGB"
    sampling_factors = components[1::3]
    is_subsampled = len(set(sampling_factors)) > 1
    is_lossy = _LOSSLESS_FRAME_MARKER not in segments
    # A lossy frame is always YCbCr if it is JFIF or has chroma subsampling.
    if is_lossy and (_JFIF_MARKER in segments or is_subsampled):
        return "YBR_FULL"
    return header_colour_space


def _decode_jpeg(frame: bytes, size: tuple[int, int], colour_space: str) -> tuple[np.ndarray, str]:
    # The precision, the size and the number of components take the first 6 bytes.
    components = _read_frame_header(frame, size)[6:]
    segments = dict(_iter_jpeg_segments(frame))
    colour_space = _infer_jpeg_colour_space(segments, components, colour_space)
    has_one_component = len(components) == 3
    if has_one_component:
        return imagecodecs.jpeg_decode(frame), colour_space
    if colour_space.startswith("YBR") and _LOSSLESS_FRAME_MARKER not in segments:
        return imagecodecs.jpeg_decode(frame, colorspace="YCbCr", outcolorspace="RGB"), "RGB"
    # Equal input and output colour spaces disable the decoder's colour conversion.
    return imagecodecs.jpeg_decode(frame, colorspace="RGB", outcolorspace="RGB"), colour_space


def _decode_jpeg_ls(
    frame: bytes, size: tuple[int, int], colour_space: str
) -> tuple[np.ndarray, str]:
    _read_frame_header(frame, size)
    pixels = imagecodecs.jpegls_decode(frame)
    width, height = size
    is_planar = pixels.shape[:2] != (height, width)
    if is_planar:
        pixels = np.moveaxis(pixels, 0, -1)
    return pixels, colour_space


def _decode_jpeg_2000(
    frame: bytes, size: tuple[int, int], colour_space: str
) -> tuple[np.ndarray, str]:
    frame_size = Image.open(io.BytesIO(frame), formats=["JPEG2000"]).size
    _check_frame_size(frame_size, size)
    return imagecodecs.jpeg2k_decode(frame), colour_space


# The supported transfer syntaxes, lossless ones first. None selects pydicom's decoder.
DECODERS_BY_TRANSFER_SYNTAX: dict[uid.UID, Decoder | None] = {
    uid.ExplicitVRLittleEndian: None,
    uid.ImplicitVRLittleEndian: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.ExplicitVRBigEndian: None,
    uid.RLELossless: None,
    uid.JPEGLosslessSV1: _decode_jpeg,
    uid.JPEGLossless: _decode_jpeg,
    uid.JPEGLSLossless: _decode_jpeg_ls,
    uid.JPEG2000Lossless: _decode_jpeg_2000,
    uid.JPEGBaseline8Bit: _decode_jpeg,
    uid.JPEGExtended12Bit: _decode_jpeg,
    uid.JPEGLSNearLossless: _decode_jpeg_ls,
    uid.JPEG2000: _decode_jpeg_2000,
}
