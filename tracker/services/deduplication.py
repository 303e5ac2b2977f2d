"""Detect a photograph that is already stored: the same file, or the same DICOM instance."""

import hashlib

import cv2

from tracker.database.connection import Database
from tracker.database.dicom_instances import list_photos_by_uid
from tracker.errors import InputError, Remedy
from tracker.io.images import decode_image
from tracker.io.validation import is_dicom
from tracker.records import Photo, PhotoStatus, normalize_patient_id
from tracker.services.loading import fetch_original
from tracker.services.photos import list_photos

THUMBNAIL_PX = 256
# In grey levels. At thumbnail size, recompression changes no pixel by more than this, and one new
# exudate does.
MAX_SAME_IMAGE_DIFFERENCE = 12


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal hash that identifies a file."""
    return hashlib.sha256(content).hexdigest()


def read_instance_uid(content: bytes, file_name: str) -> str | None:
    """Return a DICOM file's SOP Instance UID, or None for any other file."""
    if not is_dicom(content):
        return None
    from tracker.io.dicom import read_metadata  # pydicom is slow to import

    instance = read_metadata(content, file_name).instance
    return instance.instance_uid if instance else None


def find_duplicate(database: Database, content: bytes, file_name: str) -> Photo | None:
    """Return the stored photograph with the same bytes, or with the same instance UID and image.

    The second test finds a DICOM file whose other tags have been edited.
    """
    instance_uid = read_instance_uid(content, file_name)
    same_uid_photos: list[Photo] = []
    with database.transaction("read") as connection:
        identical_photos = list_photos(connection, sha256=compute_sha256(content))
        if identical_photos:
            return identical_photos[0]
        if instance_uid:
            for photo_id in list_photos_by_uid(connection, instance_uid):
                same_uid_photos += list_photos(connection, id=photo_id)
    for photo in same_uid_photos:
        if photo.status == PhotoStatus.REMOVED:
            continue
        if is_same_image(content, fetch_original(database, photo.photo), file_name):
            return photo
    return None


def is_same_image(first_content: bytes, second_content: bytes, file_name: str) -> bool:
    """Return whether two files contain the same image, apart from compression.

    An equal instance UID does not prove it, because faulty devices reuse UIDs.
    """
    first_image = decode_image(first_content, file_name, THUMBNAIL_PX).pixels
    second_image = decode_image(second_content, file_name, THUMBNAIL_PX).pixels
    if first_image.shape != second_image.shape:
        return False
    return cv2.absdiff(first_image, second_image).max() <= MAX_SAME_IMAGE_DIFFERENCE


def check_same_patient(file_name: str, existing_photo: Photo, patient: str) -> None:
    """Raise `InputError` if `existing_photo`, a file's duplicate, belongs to another patient."""
    if normalize_patient_id(existing_photo.patient) == normalize_patient_id(patient):
        return
    is_removed = existing_photo.status == PhotoStatus.REMOVED
    raise InputError(
        f"{file_name} is already stored under {existing_photo.patient!r} as photograph "
        f"{existing_photo.photo}.",
        Remedy.RESTORE_ELSEWHERE if is_removed else Remedy.MOVE,
        photo=existing_photo.photo,
    )
