"""Write changed `PatientAggregate` objects, within the caller's transaction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import ConflictError
from tracker.database.decisions import save_decision, unlink_moved_decisions
from tracker.database.eye_record_writer import save_record
from tracker.database.patients import insert_patient, merge_patients
from tracker.database.row_mapping import save_row, to_row
from tracker.records import Decision, Side, StoredAnalysis, StoredPhotograph, normalize_patient_id

# Keys of the analysis metadata that also have a column in the table `analyses`.
_ANALYSIS_METADATA_COLUMNS = ("method", "version", "camera", "problem")


def save_aggregates(
    connection: sa.Connection, originals: list[PatientAggregate], edited: list[PatientAggregate]
) -> None:
    """Store the differences between the aggregates as loaded and as edited.

    Parameters
    ----------
    connection
        A connection with an open write transaction.
    originals
        The aggregates as they were loaded.
    edited
        The edited copies, in the same order. They receive their new row ids and revisions.

    Raises
    ------
    ConflictError
        If another writer has changed one of the patients since they were loaded.
    """
    # All writers lock patients in the same order, so that they cannot deadlock.
    for aggregate in sorted(edited, key=lambda aggregate: normalize_patient_id(aggregate.name)):
        _lock_patient_revision(connection, aggregate)

    # These cover all the patients, because an edit may move photographs and decisions among them.
    stored_photos: dict[str, StoredPhotograph] = {}
    stored_decisions: dict[int, Decision] = {}
    for original in originals:
        stored_photos |= original.photos
        stored_decisions |= {decision.correction: decision for decision in original.decisions}

    for original, aggregate in zip(originals, edited, strict=True):
        _save_aggregate(connection, original, aggregate, stored_photos, stored_decisions)

    for aggregate in edited:
        unlink_moved_decisions(connection, aggregate)
        if aggregate.merged_patient_id and aggregate.id:
            merge_patients(connection, aggregate.merged_patient_id, aggregate.id)
        _delete_empty_visits_and_eyes(connection, aggregate)


def _lock_patient_revision(connection: sa.Connection, aggregate: PatientAggregate) -> None:
    """Increment the stored revision if it equals the aggregate's, or raise `ConflictError`."""
    if aggregate.id is None:
        aggregate.id = insert_patient(connection, aggregate.name)
    expected_revision = aggregate.revision
    aggregate.revision += 1
    patients = tables.patients
    statement = (
        patients.update()
        .where(patients.c.id == aggregate.id, patients.c.revision == expected_revision)
        .values(revision=aggregate.revision)
    )
    if connection.execute(statement).rowcount == 0:
        raise ConflictError(
            f"Patient {aggregate.name} was modified concurrently by another writer. Try again."
        )


def _save_aggregate(
    connection: sa.Connection,
    original: PatientAggregate,
    aggregate: PatientAggregate,
    stored_photos: Mapping[str, StoredPhotograph],
    stored_decisions: Mapping[int, Decision],
) -> None:
    """Save one patient's changed photographs, pair results, decisions and eye records."""
    patient_id = aggregate.id
    assert patient_id
    photos = aggregate.photos

    eye_keys = {(photo.side,) for photo in photos.values() if photo.side}
    eye_ids_by_key = _get_or_create_ids(connection, tables.eyes, patient_id, ["side"], eye_keys)
    eye_ids: dict[Side | None, int] = {side: eye_id for (side,), eye_id in eye_ids_by_key.items()}
    visit_keys = {photo.visit for photo in photos.values()}
    visit_ids = _get_or_create_ids(
        connection, tables.visits, patient_id, ["date", "batch"], visit_keys
    )

    # The eye records refer to a new photograph by its provisional id.
    saved_photo_ids = {}
    for sha256, photo in photos.items():
        if photo != original.photos.get(sha256):
            photos[sha256] = _save_photo(
                connection,
                photo,
                stored_photos.get(sha256),
                visit_id=visit_ids[photo.visit],
                eye_id=eye_ids.get(photo.side),
            )
        saved_photo_ids[photo.id] = photos[sha256].id

    _save_pair_results(connection, original, aggregate)

    saved_decisions = []
    for decision in aggregate.decisions:
        if decision in original.decisions:
            saved_decisions.append(decision)
        else:
            stored_decision = stored_decisions.get(decision.correction)
            saved_decisions.append(save_decision(connection, patient_id, decision, stored_decision))
    aggregate.decisions = saved_decisions

    for side, update in aggregate.updates.items():
        if side in eye_ids:
            save_record(connection, eye_ids[side], update, visit_ids, saved_photo_ids)


def _get_or_create_ids(
    connection: sa.Connection,
    table: sa.Table,
    patient_id: int,
    key_columns: list[str],
    required_keys: set[Any],
) -> dict[Any, int]:
    """Return the row ids of a patient's eyes or visits by key, inserting the missing rows.

    A key is a tuple of the values of `key_columns`.
    """
    query = sa.select(table.c.id, *table.c[*key_columns]).where(table.c.patient_id == patient_id)
    row_ids = {tuple(key): row_id for row_id, *key in connection.execute(query)}
    for key in sorted(required_keys - row_ids.keys()):
        values = dict(zip(key_columns, key, strict=True), patient_id=patient_id)
        row_ids[key] = save_row(connection, table, None, values)
    return row_ids


def _save_photo(
    connection: sa.Connection,
    photo: StoredPhotograph,
    stored_photo: StoredPhotograph | None,
    *,
    visit_id: int,
    eye_id: int | None,
) -> StoredPhotograph:
    """Save a photograph, and return it with its row id and without its file content.

    `stored_photo` is its state before the edit, or None if it is new.
    """
    photo_row = to_row(photo, tables.photographs, visit_id=visit_id, eye_id=eye_id)
    photo_id = save_row(connection, tables.photographs, photo.id, photo_row)
    if stored_photo is None:
        original_row = {"photograph_id": photo_id, "content": photo.content}
        connection.execute(tables.originals.insert(), original_row)
        if photo.instance:
            instance_row = to_row(photo.instance, tables.instances, photograph_id=photo_id)
            connection.execute(tables.instances.insert(), instance_row)
    if stored_photo is None or stored_photo.analysis is not photo.analysis:
        _replace_analysis(connection, photo_id, photo.analysis)
    return replace(photo, id=photo_id, content=None, instance=None)


def _replace_analysis(connection: sa.Connection, photo_id: int, analysis: StoredAnalysis) -> None:
    connection.execute(tables.analyses.delete().where(tables.analyses.c.photograph_id == photo_id))
    analysis_row = {name: analysis.metadata[name] for name in _ANALYSIS_METADATA_COLUMNS}
    analysis_row |= {
        "photograph_id": photo_id,
        "facts": analysis.metadata,
        "outlines": analysis.outlines,
        "maps": analysis.load_maps(),
    }
    analysis_id = save_row(connection, tables.analyses, None, analysis_row)
    landmark_row = {
        "analysis_id": analysis_id,
        "vessels": analysis.load_keypoints(),
        **(analysis.landmark_coordinates or {}),
    }
    connection.execute(tables.landmarks.insert(), landmark_row)


def _save_pair_results(
    connection: sa.Connection, original: PatientAggregate, aggregate: PatientAggregate
) -> None:
    """Insert the pair results that the edit added, and delete those that it removed."""
    all_photos = original.photos | aggregate.photos
    for key in original.pair_results.keys() ^ aggregate.pair_results.keys():
        kind, first_sha256, second_sha256, input_key = key
        table = tables.comparisons if kind == "comparison" else tables.registrations
        primary_key = {
            "kind": kind,
            "first_id": all_photos[first_sha256].id,
            "second_id": all_photos[second_sha256].id,
            "stamp": input_key,
        }
        connection.execute(table.delete().filter_by(**primary_key))
        if key in aggregate.pair_results:
            row = primary_key | {"result": aggregate.pair_results[key]}
            connection.execute(table.insert(), row)


def _delete_empty_visits_and_eyes(connection: sa.Connection, aggregate: PatientAggregate) -> None:
    """Delete a patient's visits and eyes to which no photograph refers."""
    for table, foreign_key in (
        (tables.visits, tables.photographs.c.visit_id),
        (tables.eyes, tables.photographs.c.eye_id),
    ):
        has_photos = sa.exists().where(foreign_key == table.c.id)
        connection.execute(table.delete().where(table.c.patient_id == aggregate.id, ~has_photos))
