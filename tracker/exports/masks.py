"""Export the corrected exudate masks as PNG files in a ZIP archive, alone or as a training set."""

import csv
import io
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from tracker import formatting
from tracker.exports.context import Export
from tracker.imaging.field_of_view import mask_outside_field
from tracker.progression.corrections import apply_manual_outlines
from tracker.records import RegisteredPhoto, Visit
from tracker.services.patient_record import PatientRecord

FULL_RESOLUTION_PX = 10**6  # exceeds any photograph's side, so that decoding never reduces it
TRAINING_JPEG_QUALITY = 98


class _ExportedPhoto(NamedTuple):
    """An accepted photograph, with its names in the archive."""

    record: PatientRecord
    visit: Visit
    registration: RegisteredPhoto
    quoted_patient_id: str  # the exported id, safe for use in a path
    file_stem: str


def write_masks(export: Export, file: BinaryIO) -> None:
    """Write each accepted photograph's mask, in one directory for each patient."""
    with zipfile.ZipFile(file, "w") as archive:
        for photo in _iter_photos(export):
            mask_path = f"{photo.quoted_patient_id}/{photo.file_stem}.png"
            archive.writestr(mask_path, _encode_mask(photo))


def write_training_set(export: Export, file: BinaryIO) -> None:
    """Write the images and masks of the visits that have a valid sign-off, and `labels.csv`."""
    labels_csv = io.StringIO()
    labels_writer = csv.writer(labels_csv)
    labels_writer.writerow(["image", "patient", "side"])
    with zipfile.ZipFile(file, "w") as archive:
        for photo in _iter_photos(export):
            if not photo.visit.has_valid_sign_off:
                continue
            archive.writestr(f"images/{photo.file_stem}.jpg", _encode_training_image(photo))
            archive.writestr(f"exudates/{photo.file_stem}.png", _encode_mask(photo))
            patient_label = f"patient_{photo.quoted_patient_id}"
            labels_writer.writerow([photo.file_stem, patient_label, photo.visit.eye])
        archive.writestr("labels.csv", labels_csv.getvalue())


def _iter_photos(export: Export) -> Iterator[_ExportedPhoto]:
    for page in export.iter_patient_pages():
        for patient in page.values():
            yield from _iter_patient_photos(export, patient)


def _iter_patient_photos(export: Export, patient: str) -> Iterator[_ExportedPhoto]:
    identity = export.get_identity(patient)
    quoted_patient_id = formatting.quote_filename(identity.patient_id)
    record = PatientRecord(export.database, patient)
    for eye in record.eyes.values():
        for visit_record in eye.visits:
            visit = visit_record.visit
            date = visit.date + identity.date_shift
            for registration in visit_record.photographs:
                file_stem = f"{date}_{visit.eye}_{registration.photo}"
                yield _ExportedPhoto(record, visit, registration, quoted_patient_id, file_stem)


def _encode_training_image(photo: _ExportedPhoto) -> bytes:
    """Encode a photograph as JPEG, without its metadata or anything outside the field of view."""
    decoded = photo.record.load_image(photo.registration.photo, FULL_RESOLUTION_PX)
    bgr_pixels = mask_outside_field(decoded.pixels)[..., ::-1]
    _, encoded = cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, TRAINING_JPEG_QUALITY])
    return encoded.tobytes()


def _encode_mask(photo: _ExportedPhoto) -> bytes:
    """Encode the outlines that are included in the measurements as a 1-bit PNG."""
    record = photo.record
    photo_id = photo.registration.photo
    features = apply_manual_outlines(
        record.features[photo_id], photo_id, record.aggregate.decisions
    )
    outline_indices = np.arange(len(features.outlines))
    is_included = np.isin(outline_indices, photo.registration.included_outlines)
    mask = features.build_mask(is_included) * np.uint8(255)
    _, encoded = cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])
    return encoded.tobytes()
