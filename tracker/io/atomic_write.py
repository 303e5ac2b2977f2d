"""Atomic writing of files that only their owner can read, and protection against overwriting."""

import glob
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tracker.errors import InputError
from tracker.io.validation import HEADER_BYTES, is_dicom

# Every image and DICOM file that tracker writes has this string in its first `HEADER_BYTES`.
SOFTWARE_SIGNATURE = "exudate-tracker"

# The target's name is truncated so that the temporary file's name is valid on any file system.
_MAX_PREFIX_LENGTH = 50
_PARTIAL_SUFFIX = ".part"
_DATABASE_SIGNATURES = (b"SQLite format 3", b"PGDMP")
_IMAGE_SIGNATURES = (
    b"\xff\xd8\xff",  # JPEG
    b"\x89PNG",
    b"II*\0",  # Little-endian TIFF
    b"MM\0*",  # Big-endian TIFF
    b"II+\0",  # BigTIFF
    b"BM",  # BMP
    b"RIFF",  # WebP
    b"\0\0\0\x0cjP",  # JPEG 2000 container
    b"\xff\x4f\xff\x51",  # JPEG 2000 codestream
)


@contextmanager
def create_atomic_path(path: Path) -> Iterator[Path]:
    """Yield the path of a temporary file, and rename it to `path` if the block succeeds.

    The temporary file is `NAME.RANDOM.part` in the same directory, and only its owner can read it.
    It is deleted if the block raises. An `OSError` is converted to `InputError`.
    """
    try:
        descriptor, temporary_name = tempfile.mkstemp(
            suffix=_PARTIAL_SUFFIX, prefix=_get_partial_prefix(path), dir=path.parent
        )
        os.close(descriptor)
        temporary_path = Path(temporary_name)
        try:
            yield temporary_path
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Check the directory and its free space."
        ) from error


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that is synced to disk and renamed to `path` if the block succeeds."""
    with create_atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def list_partial_files(path: Path) -> list[Path]:
    """List the temporary files for `path`: those being written, and those of killed processes."""
    prefix = glob.escape(_get_partial_prefix(path))
    return sorted(path.parent.glob(f"{prefix}*{_PARTIAL_SUFFIX}"))


def sync_directory(directory: Path) -> None:
    """Sync the entries of `directory` to disk, so that they survive a power failure.

    This does nothing on Windows, which cannot sync a directory.
    """
    if sys.platform == "win32":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_overwrite(path: Path) -> Path:
    """Return `path` if output may be written to it, else raise `InputError`.

    A directory, a device, a database, and an image that tracker did not write are all protected.
    """
    try:
        if not path.exists():
            return path
        if not path.is_file():
            raise InputError(f"{path} is a directory or a device. Name a file for the output.")
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another output path."
        ) from error

    is_database = header.startswith(_DATABASE_SIGNATURES)
    is_image = header.startswith(_IMAGE_SIGNATURES) or is_dicom(header)
    is_tracker_output = SOFTWARE_SIGNATURE.encode() in header
    if is_database or (is_image and not is_tracker_output):
        raise InputError(
            f"{path} is a database or a photograph. Choose another name for the output."
        )
    return path


def _get_partial_prefix(path: Path) -> str:
    return f"{path.name[:_MAX_PREFIX_LENGTH]}."
