"""Read a `PatientAggregate`, and the large values that it loads on demand."""

from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.aggregate import PairKey, PatientAggregate
from tracker.database.connection import ConflictError
from tracker.database.decisions import load_decisions
from tracker.database.patients import find_patient
from tracker.database.photos import PHOTOS_JOIN
from tracker.database.row_mapping import to_utc
from tracker.records import ImageRegion, Side, StoredAnalysis, StoredPhotograph, VisitKey

# Binds arguments to a query function, and returns a function that runs it in a later transaction.
DeferQuery = Callable[..., Callable[..., Any]]

_PHOTO_COLUMNS = [
    column for column in tables.photographs.c if column.name not in ("visit_id", "eye_id")
]


def read_aggregate(
    connection: sa.Connection, patient_name: str, defer_query: DeferQuery
) -> PatientAggregate:
    """Read a patient's aggregate. An unknown patient's aggregate is empty and has no id.

    Parameters
    ----------
    connection
        A connection with an open transaction.
    patient_name
        The patient id, in any spelling that normalizes to the stored one.
    defer_query
        Creates the loaders of the values that are read on demand: analysis maps, keypoints and
        lesion positions.
    """
    patient = find_patient(connection, patient_name)
    if patient is None:
        return PatientAggregate(patient_name)

    aggregate = PatientAggregate(patient.name, patient.id, patient.revision)
    aggregate.photos = _read_photos(connection, patient.id, defer_query)
    aggregate.pair_results = _read_pair_results(connection, aggregate.photos.values())

    eye_query = sa.select(tables.eyes).where(
        tables.eyes.c.patient_id == patient.id, tables.eyes.c.rules > 0
    )
    for eye in connection.execute(eye_query):
        aggregate.tracking_versions[eye.side] = eye.rules
        aggregate.checkpoints[eye.side] = eye.checkpoint

    aggregate.load_lesion_positions = defer_query(list_lesion_positions, patient.id)
    aggregate.decisions = [decision for _, decision in load_decisions(connection, [patient.id])]
    return aggregate


def list_lesion_positions(
    connection: sa.Connection, patient_id: int, side: Side
) -> list[tuple[int, ImageRegion]]:
    """List the lesion id and the position of each of an eye's observations in a photograph."""
    observations = tables.observations
    query = (
        sa.select(*observations.c["lesion_id", "photograph_id", "x", "y"])
        .select_from(tables.eyes.join(tables.lesions).join(observations))
        .where(
            tables.eyes.c.patient_id == patient_id,
            tables.eyes.c.side == side,
            observations.c.photograph_id > 0,
        )
    )
    return [
        (lesion_id, ImageRegion(photo_id, x, y))
        for lesion_id, photo_id, x, y in connection.execute(query)
    ]


def get_analysis_maps(connection: sa.Connection, analysis_id: int) -> bytes:
    """Return the serialized maps of an analysis."""
    return _get_blob(connection, tables.analyses.c.maps, tables.analyses.c.id == analysis_id)


def get_analysis_keypoints(connection: sa.Connection, analysis_id: int) -> bytes:
    """Return the serialized vessel keypoints of an analysis."""
    landmarks = tables.landmarks
    return _get_blob(connection, landmarks.c.vessels, landmarks.c.analysis_id == analysis_id)


def get_original_content(connection: sa.Connection, photo_id: int) -> bytes:
    """Return the content of a photograph's original file."""
    originals = tables.originals
    return _get_blob(connection, originals.c.content, originals.c.photograph_id == photo_id)


def _read_photos(
    connection: sa.Connection, patient_id: int, defer_query: DeferQuery
) -> dict[str, StoredPhotograph]:
    """Read a patient's photographs by SHA-256, in order of ingest."""
    query = (
        sa.select(
            *_PHOTO_COLUMNS,
            *tables.visits.c["date", "batch"],
            tables.eyes.c.side,
            tables.analyses.c.id.label("analysis_id"),
            *tables.analyses.c["facts", "outlines"],
        )
        .select_from(PHOTOS_JOIN)
        .where(tables.visits.c.patient_id == patient_id)
        .order_by(tables.photographs.c.id)
    )
    photos = {}
    for row in connection.execute(query).mappings():
        fields = dict(row)
        analysis_id = fields.pop("analysis_id")
        fields["visit"] = VisitKey(fields.pop("date"), fields.pop("batch"))
        fields["ingested_at"] = to_utc(fields["ingested_at"])
        fields["analysis"] = StoredAnalysis(
            fields.pop("facts"),
            fields.pop("outlines"),
            load_maps=defer_query(get_analysis_maps, analysis_id),
            load_keypoints=defer_query(get_analysis_keypoints, analysis_id),
        )
        photos[fields["sha256"]] = StoredPhotograph(**fields)
    return photos


def _read_pair_results(
    connection: sa.Connection, photos: Iterable[StoredPhotograph]
) -> dict[PairKey, Any]:
    """Read the cached registrations and comparisons between any two of `photos`."""
    sha256_by_id = {photo.id: photo.sha256 for photo in photos}
    results = {}
    for table in (tables.registrations, tables.comparisons):
        query = sa.select(table).where(
            table.c.first_id.in_(sha256_by_id), table.c.second_id.in_(sha256_by_id)
        )
        for row in connection.execute(query):
            key = (row.kind, sha256_by_id[row.first_id], sha256_by_id[row.second_id], row.stamp)
            results[key] = row.result
    return results


def _get_blob(
    connection: sa.Connection, column: sa.Column[bytes], condition: sa.ColumnElement[bool]
) -> bytes:
    """Return one binary value, or raise `ConflictError` if another writer has deleted its row."""
    blob = connection.scalar(sa.select(column).where(condition))
    if blob is None:
        raise ConflictError(
            "The patient's photographs changed while they were being read. Try again."
        )
    return blob
