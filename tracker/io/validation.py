"""Size limits and format checks for image files, and the errors that report a violation.

In every function, `file_name` is used only to identify the file in an error message.
"""

import re
from pathlib import Path

from tracker.errors import InputError, Remedy, TooLargeError

MAX_BYTES = 200_000_000
MAX_PIXELS = 100_000_000
MIN_SIDE_PX = 200  # In a smaller image, an exudate is less than one pixel wide.
MAX_ASPECT_RATIO = 8
HEADER_BYTES = 512  # Enough to identify the format of a file.

# A regular expression for the first bytes of each unsupported format. The first match wins.
_UNSUPPORTED_FORMAT_SIGNATURES = {
    "AVIF": rb".{4}ftypavi[fs]",
    "HEIC": rb".{4}ftyp(he[iv][cxms]|m[is]f1)",
    "camera RAW": rb".{4}ftypcrx |II\*\0.{4}CR|FUJIFILMCCD|II(RO|U\0)",
    "video": rb".{4}ftyp|RIFF.{4}AVI ",
    "PDF": rb"%PDF-",
    "GIF": rb"GIF8[79]a",
    "JPEG XL": rb"\xff\x0a|.{4}JXL ",
    "Photoshop": rb"8BPS",
    "ZIP or Office": rb"PK\x03\x04",
}
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", ".ds_store", "dicomdir")
_IMAGE_SUFFIX_PATTERN = re.compile(r"\.(jpe?g|png|tiff?|bmp|dcm|jp2|webp)\b", re.IGNORECASE)
_MAX_DECODER_MESSAGE_LENGTH = 120


def read_file(path: Path, max_bytes: int = -1) -> bytes:
    """Return the content of a file, or only its first `max_bytes` bytes.

    Raises `InputError` if `path` is unreadable, is not a regular file, or fails `check_file_size`.
    """
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory. Name a photograph.", Remedy.IMPORT)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Save the photograph as one.")
        check_file_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}. Check the path and its permissions.",
            is_incomplete_file=True,
        ) from error


def check_file_size(size_bytes: int, file_name: str) -> None:
    """Raise `InputError` if a file is empty or larger than `MAX_BYTES`."""
    if size_bytes > MAX_BYTES:
        raise TooLargeError(
            f"{file_name} is over the limit of 200 MB, at {size_bytes:,} bytes. "
            "Export it as JPEG or at a lower resolution."
        )
    if size_bytes == 0:
        raise InputError(f"{file_name} is empty. Export or copy it again.", is_incomplete_file=True)


def check_image_size(width: int, height: int, file_name: str) -> None:
    """Raise `InputError` if an image is too large, too elongated or too small.

    Call this with the dimensions from the file's header, before decoding the pixels.
    """
    if width * height > MAX_PIXELS:
        raise make_pixel_limit_error(file_name)
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(
            f"{file_name} is a strip of {width}×{height} pixels; the limit on the aspect ratio is "
            f"{MAX_ASPECT_RATIO}:1. Export the photograph as a separate file."
        )
    if min(width, height) < MIN_SIDE_PX:
        raise InputError(
            f"{file_name} is {width}×{height} pixels, too small to show exudates; the minimum is "
            f"{MIN_SIDE_PX} on each side. Use the original, not a thumbnail."
        )


def check_format(content: bytes, file_name: str) -> None:
    """Raise an `InputError` that names the format, if it is recognized but unsupported."""
    for format_name, signature in _UNSUPPORTED_FORMAT_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            raise InputError(
                f"{file_name} is in {format_name} format, which is not supported. "
                "Export the photograph as JPEG, PNG, TIFF or DICOM."
            )


def is_dicom(content: bytes) -> bool:
    """Return whether `content` is the start of a DICOM file, with or without a preamble."""
    has_preamble = content[128:132] == b"DICM"
    # A file without the preamble starts with an element of group 2 or 8, and has a UID soon after.
    has_dicom_group = content[:2] in (b"\x02\0", b"\x08\0")
    return has_preamble or (has_dicom_group and b"1.2.840." in content[:HEADER_BYTES])


def is_system_file(name: str) -> bool:
    """Return whether `name` is that of an operating system's metadata file, or of a DICOMDIR."""
    return name.lower() in _SYSTEM_FILE_NAMES or name.startswith("._")


def has_image_suffix(text: str) -> bool:
    """Return whether `text` contains the suffix of an image file, such as ".jpg"."""
    return _IMAGE_SUFFIX_PATTERN.search(text) is not None


def make_pixel_limit_error(file_name: str) -> InputError:
    """Create the error for an image with more than `MAX_PIXELS` pixels."""
    return TooLargeError(
        f"{file_name} is over the limit of 100 megapixels. Export it at a lower resolution."
    )


def make_grayscale_error(file_name: str) -> InputError:
    """Create the error for a greyscale image."""
    return InputError(
        f"{file_name} is greyscale, like a red-free image, an angiogram or a scan. "
        "Use a colour photograph."
    )


def make_multiframe_error(file_name: str) -> InputError:
    """Create the error for a file that contains more than one image."""
    return InputError(
        f"{file_name} contains multiple frames. Export each colour photograph as a separate file."
    )


def make_decode_error(file_name: str, error: Exception) -> InputError:
    """Create the error for a file on which a decoder raised `error`."""
    decoder_message = " ".join(str(error).split())[:_MAX_DECODER_MESSAGE_LENGTH]
    return InputError(
        f"{file_name} is truncated or corrupt ({decoder_message}). Export or copy it again.",
        is_incomplete_file=True,
    )
