"""Write an `EyeRecord` to tables that SQL can query."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.row_mapping import Row, save_row, to_row
from tracker.records import IntervalRecord, Polygon, RecordUpdate, VisitKey, VisitRecord


def save_record(
    connection: sa.Connection,
    eye_id: int,
    update: RecordUpdate | None,
    visit_ids: Mapping[VisitKey, int],
    photo_ids: Mapping[Any, int],
) -> None:
    """Replace, extend or delete the stored record of an eye.

    Parameters
    ----------
    connection
        A connection with an open write transaction.
    eye_id
        The row id of the eye.
    update
        The record to write, or None to delete the stored record. A full rebuild replaces the
        stored record, and any other update is appended to it.
    visit_ids
        The row id of each visit.
    photo_ids
        The row id for each photograph id in the record, which may be provisional.
    """
    if update is None or update.is_full_rebuild:
        for table in (tables.measurements, tables.field_areas, tables.intervals, tables.lesions):
            connection.execute(table.delete().where(table.c.eye_id == eye_id))
    if update is None:
        save_row(connection, tables.eyes, eye_id, {"rules": None, "checkpoint": None})
        return

    record = update.record
    lesion_ids = _save_lesions(connection, eye_id, update)
    saved_lesion_ids = [lesion_ids[lesion.lesion] for lesion in record.lesions]
    checkpoint = update.checkpoint | {"lesions": saved_lesion_ids}
    save_row(connection, tables.eyes, eye_id, {"rules": record.rules, "checkpoint": checkpoint})

    rows_by_table: dict[sa.Table, list[Row]] = defaultdict(list)
    for visit_record in record.visits:
        visit_id = visit_ids[visit_record.key]
        measurement_row = _build_measurement_row(visit_record, eye_id, visit_id, photo_ids)
        rows_by_table[tables.measurements].append(measurement_row)
        rows_by_table[tables.field_areas] += [
            to_row(field_area, tables.field_areas, eye_id=eye_id, visit_id=visit_id)
            for field_area in visit_record.fields
        ]
    rows_by_table[tables.observations] = _build_observation_rows(
        record.visits, visit_ids, lesion_ids, photo_ids
    )
    rows_by_table[tables.intervals] = [
        _build_interval_row(interval_record, eye_id, visit_ids, lesion_ids)
        for interval_record in record.intervals
    ]
    for table, rows in rows_by_table.items():
        if rows:
            connection.execute(table.insert(), rows)


def _save_lesions(connection: sa.Connection, eye_id: int, update: RecordUpdate) -> dict[Any, int]:
    """Save a record's lesions, and return the row id for each lesion id in the record.

    A lesion that has been stored before has a positive id, which it keeps. A new lesion has a
    negative provisional id. Lineage is written last, when every lesion has its row id.
    """
    lesions = update.record.lesions
    rows = {
        lesion.lesion: to_row(
            lesion, tables.lesions, eye_id=eye_id, split_from=None, merged_into=None
        )
        for lesion in lesions
    }
    existing_ids = [lesion_id for lesion_id in rows if lesion_id > 0]
    provisional_ids = [lesion_id for lesion_id in rows if lesion_id < 0]
    row_ids: dict[Any, int] = {lesion_id: lesion_id for lesion_id in existing_ids}

    if existing_ids and update.is_full_rebuild:
        existing_rows = [rows[lesion_id] | {"id": lesion_id} for lesion_id in existing_ids]
        connection.execute(tables.lesions.insert(), existing_rows)
    if provisional_ids:
        new_rows = [rows[lesion_id] for lesion_id in provisional_ids]
        insert_statement = tables.lesions.insert().returning(
            tables.lesions.c.id, sort_by_parameter_order=True
        )
        new_ids = connection.scalars(insert_statement, new_rows)
        row_ids.update(zip(provisional_ids, new_ids, strict=True))

    updated_rows = []
    for lesion in lesions:
        has_lineage = bool(lesion.split_from or lesion.merged_into)
        has_stale_row = lesion.lesion > 0 and not update.is_full_rebuild
        if has_lineage or has_stale_row:
            references = {
                "lesion": row_ids[lesion.lesion],
                "split_from": row_ids.get(lesion.split_from),
                "merged_into": row_ids.get(lesion.merged_into),
            }
            updated_rows.append(rows[lesion.lesion] | references)
    if updated_rows:
        has_bound_id = tables.lesions.c.id == sa.bindparam("lesion")
        connection.execute(tables.lesions.update().where(has_bound_id), updated_rows)
    return row_ids


def _build_measurement_row(
    visit_record: VisitRecord, eye_id: int, visit_id: int, photo_ids: Mapping[Any, int]
) -> Row:
    serialized_photos = [
        [photo_ids[photo.photo], photo.projection, photo.included_outlines]
        for photo in visit_record.photographs
    ]
    return to_row(
        visit_record.visit,
        tables.measurements,
        eye_id=eye_id,
        visit_id=visit_id,
        photographs=serialized_photos,
        is_baseline=visit_record.is_baseline,
    )


def _build_observation_rows(
    visit_records: Sequence[VisitRecord],
    visit_ids: Mapping[VisitKey, int],
    lesion_ids: Mapping[Any, int],
    photo_ids: Mapping[Any, int],
) -> list[Row]:
    rows = []
    latest_outlines: dict[int, Sequence[Polygon]] = {}
    for visit_record in visit_records:
        visit_id = visit_ids[visit_record.key]
        for observation in visit_record.observations:
            # An outline is stored only at the visit at which it changed.
            is_outline_unchanged = latest_outlines.get(observation.lesion) == observation.outline
            latest_outlines[observation.lesion] = observation.outline
            row = to_row(
                observation,
                tables.observations,
                lesion_id=lesion_ids[observation.lesion],
                photograph_id=photo_ids.get(observation.photo),
                visit_id=visit_id,
                outline=None if is_outline_unchanged else observation.outline,
            )
            rows.append(row)
    return rows


def _build_interval_row(
    interval_record: IntervalRecord,
    eye_id: int,
    visit_ids: Mapping[VisitKey, int],
    lesion_ids: Mapping[Any, int],
) -> Row:
    change_map = interval_record.change_map
    assert change_map, "An interval must be saved with its change map."
    statuses = [
        [lesion_ids[lesion_id], status] for lesion_id, status in change_map.statuses.items()
    ]
    return to_row(
        interval_record.interval,
        tables.intervals,
        eye_id=eye_id,
        since=interval_record.since,
        from_visit_id=visit_ids[interval_record.before],
        visit_id=visit_ids[interval_record.after],
        change_map=[statuses, change_map.gained, change_map.lost, change_map.field_changes],
    )
