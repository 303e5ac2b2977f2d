"""Look up photographs and patients by their DICOM identifiers."""

import sqlalchemy as sa

from tracker.database.tables import instances, patients, photographs, visits
from tracker.records import PhotoStatus


def list_photos_by_uid(connection: sa.Connection, instance_uid: str) -> list[int]:
    """List the ids of the photographs with this SOP Instance UID, in ascending order."""
    query = (
        sa.select(instances.c.photograph_id)
        .where(instances.c.instance_uid == instance_uid)
        .order_by(instances.c.photograph_id)
    )
    return list(connection.scalars(query))


def get_next_duplicate_index(connection: sa.Connection, instance_uid: str) -> int:
    """Return the value of `instances.repeat` for the next file with this SOP Instance UID.

    Concurrent writers of one UID get the same index, so a unique constraint makes one retry.
    """
    next_index = sa.func.max(instances.c.repeat) + 1
    query = sa.select(next_index).where(instances.c.instance_uid == instance_uid)
    return connection.scalar(query) or 0


def list_dicom_identities(
    connection: sa.Connection, dicom_id: str
) -> list[tuple[str, dict[str, str]]]:
    """List (patient id, DICOM identifiers) for the accepted photographs with this PatientID."""
    query = (
        sa.select(patients.c.name, photographs.c.dicom)
        .select_from(instances.join(photographs).join(visits).join(patients))
        .where(
            instances.c.dicom_id == dicom_id,
            photographs.c.status == PhotoStatus.STORED,
            photographs.c.dicom.is_not(None),
            # A manually accepted photograph may carry another patient's identifiers.
            ~photographs.c.accepted,
        )
    )
    return [(patient_name, identifiers) for patient_name, identifiers in connection.execute(query)]
