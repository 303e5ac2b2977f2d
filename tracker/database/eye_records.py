"""Read an `EyeRecord`, or parts of it, from its tables. `eye_record_writer` writes them.

A function that lists items of several patients returns (patient row id, item) pairs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from tracker.database import tables
from tracker.database.lesions import LesionFilter, search_lesions
from tracker.database.row_mapping import from_row
from tracker.database.tables import eyes, visits
from tracker.records import (
    FIELDS,
    LESION_STATUSES,
    ChangeMap,
    EyeRecord,
    FieldArea,
    Interval,
    IntervalRecord,
    Observation,
    Polygon,
    RegisteredPhoto,
    Side,
    Visit,
    VisitKey,
    VisitRecord,
)

_EYE_COLUMN = eyes.c.side.label("eye")
# These columns are large, and are needed only to render images.
_GEOMETRY_COLUMN_NAMES = ("photographs", "change_map", "outline")


def load_records(connection: sa.Connection, patient_id: int) -> dict[Side, EyeRecord]:
    """Load the complete record of each of a patient's eyes that has a visit, right eye first."""
    visit_records = _load_complete_visit_records(connection, patient_id)
    interval_pairs = list_intervals(connection, [patient_id], include_geometry=True)
    lesion_pairs = search_lesions(connection, [patient_id], LesionFilter(status=LESION_STATUSES))
    eye_query = (
        sa.select(eyes.c.side, eyes.c.rules)
        .where(eyes.c.patient_id == patient_id, eyes.c.rules > 0)
        .order_by(eyes.c.side.desc())
    )
    return {
        side: EyeRecord(
            side=side,
            rules=tracking_version,
            visits=[record for record in visit_records if record.visit.eye == side],
            intervals=[interval for _, interval in interval_pairs if interval.eye == side],
            lesions=[lesion for _, lesion in lesion_pairs if lesion.eye == side],
        )
        for side, tracking_version in connection.execute(eye_query)
    }


def get_tracking_versions(
    connection: sa.Connection, patient_ids: Sequence[int]
) -> dict[tuple[int, Side], int]:
    """Return the tracking version of each eye's record, by patient row id and side."""
    query = sa.select(eyes.c.patient_id, eyes.c.side, eyes.c.rules).where(
        eyes.c.patient_id.in_(patient_ids)
    )
    return {(patient_id, side): version for patient_id, side, version in connection.execute(query)}


def list_visit_records(
    connection: sa.Connection, patient_ids: Sequence[int], *, include_geometry: bool = False
) -> list[tuple[int, VisitRecord]]:
    """List the record of each eye at each visit, oldest first.

    The records have no field areas or observations. With `include_geometry`, they have the
    projections of their photographs.
    """
    rows = _fetch_eye_visit_rows(
        connection, tables.measurements, patient_ids, include_geometry=include_geometry
    )
    return [(row["patient_id"], _build_visit_record(row)) for row in rows]


def list_field_areas(
    connection: sa.Connection, patient_ids: Sequence[int]
) -> dict[tuple[int, Side], list[FieldArea]]:
    """Return the areas of the ETDRS fields by visit id and side, in the order of `FIELDS`."""
    rows = _fetch_eye_visit_rows(connection, tables.field_areas, patient_ids)
    field_areas: dict[tuple[int, Side], list[FieldArea]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: FIELDS.index(row["field"])):
        field_areas[row["visit_id"], row["eye"]].append(from_row(FieldArea, row))
    return field_areas


def list_intervals(
    connection: sa.Connection, patient_ids: Sequence[int], *, include_geometry: bool = False
) -> list[tuple[int, IntervalRecord]]:
    """List the intervals, oldest first. With `include_geometry`, each has its change map."""
    from_visit = visits.alias()
    is_from_visit = from_visit.c.id == tables.intervals.c.from_visit_id
    from_date = sa.select(from_visit.c.date).where(is_from_visit).label("from_date")
    from_batch = sa.select(from_visit.c.batch).where(is_from_visit).label("from_batch")
    rows = _fetch_eye_visit_rows(
        connection,
        tables.intervals,
        patient_ids,
        include_geometry=include_geometry,
        extra_columns=[from_date, from_batch],
    )
    return [(row["patient_id"], _build_interval_record(row)) for row in rows]


def list_observations(
    connection: sa.Connection,
    patient_ids: Sequence[int],
    lesion_ids: Collection[int] | None = None,
    *,
    include_geometry: bool = False,
) -> Iterator[tuple[int, Observation]]:
    """Yield observations by patient, then by lesion, then oldest first.

    Parameters
    ----------
    connection
        A connection whose transaction stays open during the iteration.
    patient_ids
        The row ids of the patients.
    lesion_ids
        The lesions to include, or None for all lesions.
    include_geometry
        Whether to read the outlines.
    """
    observations = tables.observations
    columns = _select_columns(observations, include_geometry)
    query = (
        sa.select(eyes.c.patient_id, _EYE_COLUMN, visits.c.date, *columns)
        .select_from(
            eyes.join(tables.lesions)
            .join(observations)
            .join(visits, observations.c.visit_id == visits.c.id)
        )
        .where(eyes.c.patient_id.in_(patient_ids))
        .order_by(eyes.c.patient_id, observations.c.lesion_id, visits.c.date, visits.c.batch)
    )
    if lesion_ids is not None:
        query = query.where(observations.c.lesion_id.in_(lesion_ids))

    latest_outlines: dict[int, Sequence[Polygon]] = {}
    for row in connection.execute(query).mappings():
        lesion_id = row["lesion_id"]
        # An outline is stored only at the visit at which it changed.
        outline = row.get("outline") or latest_outlines.get(lesion_id, ())
        latest_outlines[lesion_id] = outline
        observation = from_row(
            Observation,
            row,
            lesion=lesion_id,
            visit=row["visit_id"],
            photo=row["photograph_id"],
            outline=outline,
        )
        yield row["patient_id"], observation


def _load_complete_visit_records(connection: sa.Connection, patient_id: int) -> list[VisitRecord]:
    """Load a patient's visit records with their geometry, field areas and observations."""
    field_areas = list_field_areas(connection, [patient_id])
    observations: dict[tuple[int, Side], list[Observation]] = defaultdict(list)
    for _, observation in list_observations(connection, [patient_id], include_geometry=True):
        observations[observation.visit, observation.eye].append(observation)

    visit_records = []
    for _, record in list_visit_records(connection, [patient_id], include_geometry=True):
        key = (record.visit.visit, record.visit.eye)
        visit_records.append(
            replace(record, fields=field_areas[key], observations=observations[key])
        )
    return visit_records


def _build_visit_record(row: sa.RowMapping) -> VisitRecord:
    serialized_photos = row.get("photographs") or ()
    return VisitRecord(
        key=VisitKey(row["date"], row["batch"]),
        visit=from_row(Visit, row, visit=row["visit_id"], date_assumed=bool(row["batch"])),
        is_baseline=row["is_baseline"],
        photographs=[RegisteredPhoto(*fields) for fields in serialized_photos],
    )


def _build_interval_record(row: sa.RowMapping) -> IntervalRecord:
    change_map = None
    if serialized_change_map := row.get("change_map"):
        statuses, gained, lost, field_changes = serialized_change_map
        change_map = ChangeMap(dict(statuses), gained, lost, field_changes)
    return IntervalRecord(
        eye=row["eye"],
        since=row["since"],
        before=VisitKey(row["from_date"], row["from_batch"]),
        after=VisitKey(row["date"], row["batch"]),
        interval=from_row(Interval, row),
        change_map=change_map,
    )


def _select_columns(table: sa.Table, include_geometry: bool) -> list[sa.Column[Any]]:
    if include_geometry:
        return list(table.c)
    return [column for column in table.c if column.name not in _GEOMETRY_COLUMN_NAMES]


def _fetch_eye_visit_rows(
    connection: sa.Connection,
    table: sa.Table,
    patient_ids: Sequence[int],
    *,
    include_geometry: bool = False,
    extra_columns: Sequence[sa.ColumnElement[Any]] = (),
) -> sa.MappingResult:
    """Query a table that is keyed by eye and visit, by patient, then date, right eye first."""
    query = (
        sa.select(
            *_select_columns(table, include_geometry),
            eyes.c.patient_id,
            _EYE_COLUMN,
            visits.c.date,
            visits.c.batch,
            *extra_columns,
        )
        .select_from(eyes.join(table).join(visits, table.c.visit_id == visits.c.id))
        .where(eyes.c.patient_id.in_(patient_ids))
        .order_by(eyes.c.patient_id, visits.c.date, visits.c.batch, eyes.c.side.desc())
    )
    return connection.execute(query).mappings()
