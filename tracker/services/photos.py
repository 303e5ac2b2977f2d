"""Query photographs, each with the message that explains its hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracker.database.connection import Connection, Database
from tracker.database.patients import get_patient
from tracker.database.photos import list_photo_rows
from tracker.messages import format_hold_reason
from tracker.records import Photo, PhotoStatus


def list_photos(
    connection: Connection, *, patients: Sequence[int] | None = None, **column_values: Any
) -> list[Photo]:
    """List the photographs whose columns equal `column_values`, by patient and then by date."""
    photos = []
    for photo, ungradable_reason in list_photo_rows(
        connection, patient_ids=patients, **column_values
    ):
        reason = format_hold_reason(
            photo.photo, photo.hold or photo.status, photo.eye, ungradable_reason
        )
        photos.append(replace(photo, reason=reason) if reason else photo)
    return photos


def fetch_photo(database: Database, photo_id: int) -> Photo:
    """Return the photograph with this id, which must exist."""
    with database.transaction("read") as connection:
        (photo,) = list_photos(connection, id=photo_id)
    return photo


def fetch_photos(database: Database, patient: str | None, status: str | None) -> list[Photo]:
    """Return the photographs of one patient, or of all patients if `patient` is None.

    Without `status`, all but the withdrawn photographs are returned.
    """
    with database.transaction("read") as connection:
        patient_ids = None if patient is None else [get_patient(connection, patient).id]
        if status:
            return list_photos(connection, patients=patient_ids, status=status)
        photos = list_photos(connection, patients=patient_ids)
    return [photo for photo in photos if photo.status != PhotoStatus.REMOVED]
