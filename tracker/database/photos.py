"""Queries about photographs. `aggregate_writer` writes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.row_mapping import from_row
from tracker.database.tables import analyses, eyes, instances, measurements, photographs, visits
from tracker.records import Photo, PhotoStatus, Side, VisitKey, normalize_patient_id

# Each photograph with its visit, its analysis and, if its side is known, its eye.
PHOTOS_JOIN = (
    photographs.join(visits).join(analyses).outerjoin(eyes, photographs.c.eye_id == eyes.c.id)
)
_PHOTOS_WITH_PATIENTS_JOIN = PHOTOS_JOIN.join(
    tables.patients, visits.c.patient_id == tables.patients.c.id
)


class PhotoAttributes(NamedTuple):
    """The DICOM attributes and manifest columns of a photograph that is not withdrawn."""

    patient_id: int
    visit_id: int
    visit_key: VisitKey
    eye: Side | None
    hold: str | None
    accepted: bool  # Whether it was accepted manually.
    dicom: dict[str, str]
    manifest: dict[str, str]
    accession: str | None


class PhotoRow(NamedTuple):
    """A `Photo` without its `reason`, and the reason why its analysis is ungradable."""

    photo: Photo
    ungradable_reason: str | None


def list_photo_attributes(
    connection: sa.Connection, patient_ids: Sequence[int]
) -> list[PhotoAttributes]:
    """List the attributes of the photographs that have any, oldest visit first."""
    query = (
        sa.select(
            *visits.c["patient_id", "id", "date", "batch"],
            eyes.c.side,
            *photographs.c["hold", "accepted", "dicom", "extra"],
            instances.c.accession,
        )
        .select_from(
            photographs.join(visits)
            .outerjoin(eyes, photographs.c.eye_id == eyes.c.id)
            .outerjoin(instances)
        )
        .where(
            visits.c.patient_id.in_(patient_ids),
            photographs.c.status != PhotoStatus.REMOVED,
            photographs.c.extra.is_not(None) | photographs.c.dicom.is_not(None),
        )
        .order_by(visits.c.date, visits.c.batch, photographs.c.id)
    )
    return [
        PhotoAttributes(
            patient_id=row.patient_id,
            visit_id=row.id,
            visit_key=VisitKey(row.date, row.batch),
            eye=row.side,
            hold=row.hold,
            accepted=row.accepted,
            dicom=row.dicom or {},
            manifest=row.extra or {},
            accession=row.accession,
        )
        for row in connection.execute(query)
    ]


def list_photo_rows(
    connection: sa.Connection, *, patient_ids: Sequence[int] | None = None, **column_values: Any
) -> list[PhotoRow]:
    """List photographs, by patient and then by date.

    Parameters
    ----------
    connection
        A connection with an open transaction.
    patient_ids
        The row ids of the patients to include, or None for all patients.
    **column_values
        The values that columns of the table `photographs` must have.
    """
    is_measurement_of_photo = sa.and_(
        photographs.c.status == PhotoStatus.STORED,
        measurements.c.eye_id == photographs.c.eye_id,
        measurements.c.visit_id == photographs.c.visit_id,
    )
    query = (
        sa.select(
            photographs.c.id.label("photo"),
            photographs.c.visit_id.label("visit"),
            eyes.c.side.label("eye"),
            tables.patients.c.name.label("patient"),
            *photographs.c["file", "date_source", "status", "hold"],
            *visits.c["date", "batch"],
            *measurements.c["lesion_count", "questionable_count", "area_mm2"],
            *instances.c["issuer", "accession", "study_uid", "instance_uid"],
            analyses.c.problem,
        )
        .select_from(
            _PHOTOS_WITH_PATIENTS_JOIN.outerjoin(measurements, is_measurement_of_photo).outerjoin(
                instances, instances.c.photograph_id == photographs.c.id
            )
        )
        .order_by(tables.patients.c.key, visits.c.date, visits.c.batch, photographs.c.id)
    )
    if patient_ids is not None:
        query = query.where(visits.c.patient_id.in_(patient_ids))
    for column_name, value in column_values.items():
        query = query.where(photographs.c[column_name] == value)
    return [
        PhotoRow(from_row(Photo, row, reason=None), row["problem"])
        for row in connection.execute(query).mappings()
    ]


def get_manifest_columns(connection: sa.Connection, photo_id: int) -> dict[str, str]:
    """Return the additional manifest columns that were imported with a photograph."""
    query = sa.select(photographs.c.extra).where(photographs.c.id == photo_id)
    return connection.scalar(query) or {}


def get_latest_method(connection: sa.Connection, patient_name: str) -> str | None:
    """Return the analysis method of a patient's most recently ingested accepted photograph."""
    query = (
        sa.select(analyses.c.method)
        .select_from(_PHOTOS_WITH_PATIENTS_JOIN)
        .where(
            tables.patients.c.key == normalize_patient_id(patient_name),
            photographs.c.status == PhotoStatus.STORED,
        )
        .order_by(photographs.c.id.desc())
        .limit(1)
    )
    return connection.scalar(query)


def get_original(connection: sa.Connection, photo_id: int) -> tuple[bytes, str]:
    """Return the content of a photograph's original file, and its expected SHA-256."""
    query = (
        sa.select(tables.originals.c.content, photographs.c.sha256)
        .join_from(photographs, tables.originals)
        .where(photographs.c.id == photo_id)
    )
    content, sha256 = connection.execute(query).one()
    return content, sha256
