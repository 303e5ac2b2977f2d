"""Preview the date and side that a file would be ingested with, without storing it."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from tracker.anatomy.preprocess import preprocess_image
from tracker.database.connection import Database
from tracker.errors import InputError
from tracker.imaging.threads import limit_threads
from tracker.io.images import decode_image
from tracker.parsers.dates import select_photo_date
from tracker.records import ASSUMED_DATE_SOURCE, FIELD_PX, FileMetadata, Side
from tracker.services.deduplication import find_duplicate


@dataclass(frozen=True, eq=False)
class Preview:
    """A file's image, cropped to its field, and the date and side that an ingest would assign."""

    pixels: np.ndarray
    date: dt.date | None  # None if the file has no usable date
    side: Side | None  # None if neither the metadata nor the anatomy determines it
    warnings: list[str]  # warnings for the user to check


def preview_file(database: Database, file_name: str, content: bytes) -> Preview:
    """Decode and preprocess a file, and return what an ingest would assign to it."""
    image = decode_image(content, file_name, min_side_px=FIELD_PX)
    with limit_threads():
        preprocessed = preprocess_image(image, file_name)
    date, warnings = _select_date(file_name, image.metadata)

    dicom = image.metadata.dicom or {}
    identifiers = [dicom[keyword] for keyword in ("PatientID", "PatientName") if dicom.get(keyword)]
    if identifiers:
        warnings.append(f"The camera recorded {', '.join(identifiers)}.")
    ungradable_reason = preprocessed.get_ungradable_reason(has_exudate=True)
    if ungradable_reason:
        warnings.append(f"It will be held, since {ungradable_reason}.")
    existing_photo = find_duplicate(database, content, file_name)
    if existing_photo:
        warnings.append(
            f"It is already stored under {existing_photo.patient}, on {existing_photo.date}."
        )

    side = image.metadata.side
    if not side and preprocessed.anatomy.side_is_clear:
        side = preprocessed.anatomy.side
    return Preview(preprocessed.frame.pixels, date, side, warnings)


def _select_date(file_name: str, metadata: FileMetadata) -> tuple[dt.date | None, list[str]]:
    """Return the file's date, or None if it has no usable one, and the warnings about it."""
    try:
        date, date_source, warnings = select_photo_date(file_name, None, metadata)
    except InputError as error:
        return None, [str(error)]
    if date_source == ASSUMED_DATE_SOURCE:
        return None, warnings
    return date, warnings
