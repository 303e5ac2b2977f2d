"""Map DICOM patient identifiers to patients, and decide which identifiers are reliable."""

from dataclasses import replace

from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import Database
from tracker.database.dicom_instances import list_dicom_identities
from tracker.io.import_sources import ImportEntry
from tracker.records import PhotoStatus, StoredPhotograph, normalize_patient_id
from tracker.records.photographs import get_identifier, has_identifier_conflict


def resolve_patient(database: Database, entry: ImportEntry) -> ImportEntry:
    """Assign a DICOM entry to the patient whose stored files have the same identifiers.

    That patient's id may differ from the DICOM PatientID. The entry is returned unchanged unless
    exactly one patient matches.
    """
    if not entry.dicom:
        return entry
    with database.transaction("read") as connection:
        identities = list_dicom_identities(connection, entry.dicom["PatientID"])
    matching_patients = {
        patient
        for patient, identifiers in identities
        if not has_identifier_conflict(identifiers, entry.dicom, "PatientName")
    }
    if len(matching_patients) != 1:
        return entry
    return replace(entry, patient=matching_patients.pop())


def strip_source_identifiers(photo: StoredPhotograph, source: PatientAggregate) -> StoredPhotograph:
    """Remove a photograph's DICOM identifiers if they are those of the patient that it leaves.

    In that case the wrong patient was selected at the camera, and a report with those identifiers
    would be sent to the wrong chart.
    """
    dicom_id = get_identifier(photo.dicom, "PatientID")
    if not photo.dicom or not dicom_id:
        return photo
    source_identifiers = [
        other.dicom
        for other in source.photos.values()
        if other.dicom and other.status == PhotoStatus.STORED and other.id != photo.id
    ]
    source_ids = {get_identifier(identifiers, "PatientID") for identifiers in source_identifiers}
    source_ids.add(normalize_patient_id(source.name))
    if dicom_id not in source_ids:
        return photo
    if any(has_identifier_conflict(photo.dicom, identifiers) for identifiers in source_identifiers):
        return photo
    return replace(photo, dicom=None)


def find_identity_photo(aggregate: PatientAggregate) -> StoredPhotograph | None:
    """Return the newest photograph that provides the patient's DICOM identity.

    A held photograph may be another patient's, and is never used. A manually accepted one may be
    too, and is used only if there is no other.
    """
    candidates = [
        photo
        for photo in aggregate.photos.values()
        if photo.status == PhotoStatus.STORED and get_identifier(photo.dicom, "PatientID")
    ]
    return max(
        candidates, key=lambda photo: (not photo.accepted, photo.visit, photo.id), default=None
    )
