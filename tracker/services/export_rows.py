"""Read the rows of each export level, for a page of patients.

Each reader yields (the patient's row id, row) pairs. A row may have more keys than its level has
columns, and a column that is absent from a row is exported as null.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracker.database.connection import Connection
from tracker.database.eye_records import (
    get_tracking_versions,
    list_field_areas,
    list_intervals,
    list_observations,
    list_visit_records,
)
from tracker.database.lesions import LesionFilter, search_lesions
from tracker.database.patients import get_patient_names
from tracker.records import FieldArea, PhotoStatus, Visit
from tracker.services.clinical_data import list_clinical_values
from tracker.services.history import list_visit_history
from tracker.services.notes import list_notes
from tracker.services.photos import list_photos

Row = dict[str, Any]
PatientRows = Iterator[tuple[int, Row]]
RowReader = Callable[[Connection, list[int]], PatientRows]

# The columns that sum ETDRS fields, each with its slice of `FIELDS`.
REGION_COLUMNS = {
    "area_centre_mm2": slice(0, 1),
    "area_inner_mm2": slice(1, 5),
    "area_grid_mm2": slice(0, 9),
}


def read_visit_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each eye at each visit."""
    for patient_id, visit in list_visit_history(connection, patient_ids):
        yield patient_id, vars(visit) | {"signed": bool(visit.signed)}


def read_interval_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each stored interval."""
    for patient_id, record in list_intervals(connection, patient_ids):
        key_columns = {
            "eye": record.eye,
            "since": record.since,
            "from": record.before.date,
            "to": record.after.date,
            "order_assumed": bool(record.before.batch or record.after.batch),
        }
        yield patient_id, vars(record.interval) | key_columns


def read_field_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each ETDRS field of each eye at each visit."""
    field_areas = list_field_areas(connection, patient_ids)
    for patient_id, record in list_visit_records(connection, patient_ids):
        visit = record.visit
        key_columns = {"eye": visit.eye, "visit": visit.visit, "date": visit.date}
        for field_area in field_areas[visit.visit, visit.eye]:
            yield patient_id, vars(field_area) | key_columns


def read_lesion_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each lesion."""
    for patient_id, lesion in search_lesions(connection, patient_ids, LesionFilter(sort="id")):
        yield patient_id, vars(lesion)


def read_observation_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each lesion at each visit."""
    for patient_id, observation in list_observations(connection, patient_ids):
        yield patient_id, vars(observation)


def read_value_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each clinical value."""
    for patient_id, value in list_clinical_values(connection, patient_ids):
        yield patient_id, vars(value)


def read_treatment_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each treatment."""
    for patient_id, note in list_notes(connection, patient_ids):
        if note.treatment:
            yield patient_id, vars(note)


def read_endpoint_rows(connection: Connection, patient_ids: list[int]) -> PatientRows:
    """Yield a row for each photographed eye at each visit, with endpoints or a `missing_reason`."""
    field_areas = list_field_areas(connection, patient_ids)
    tracking_versions = get_tracking_versions(connection, patient_ids)
    visits = {
        (visit.visit, visit.eye): visit for _, visit in list_visit_history(connection, patient_ids)
    }
    baselines = {
        (patient_id, record.visit.eye): record.visit
        for patient_id, record in list_visit_records(connection, patient_ids)
        if record.is_baseline
    }
    patient_names = get_patient_names(connection, patient_ids)
    patient_ids_by_name = {name: patient_id for patient_id, name in patient_names.items()}
    # The last photograph of each eye at each visit.
    photos = {
        (photo.visit, photo.eye): photo
        for photo in list_photos(connection, patients=patient_ids)
        if photo.status != PhotoStatus.REMOVED
    }

    for photo in photos.values():
        patient_id = patient_ids_by_name[photo.patient]
        visit = visits.get((photo.visit, photo.eye)) if photo.eye else None
        baseline = baselines.get((patient_id, photo.eye)) if photo.eye else None
        is_date_assumed = bool(photo.batch)
        row: Row = {
            "eye": photo.eye,
            "visit": photo.visit,
            "date": photo.date,
            "date_assumed": is_date_assumed,
        }
        if baseline and not baseline.date_assumed and not is_date_assumed:
            row["study_day"] = (photo.date - baseline.date).days
        if visit and baseline:
            row["rules"] = tracking_versions[patient_id, visit.eye]
            row |= _build_endpoint_columns(visit, baseline, field_areas[visit.visit, visit.eye])
        else:
            row["missing_reason"] = f"held_{photo.hold}"
        yield patient_id, row


def _build_endpoint_columns(visit: Visit, baseline: Visit, field_areas: Sequence[FieldArea]) -> Row:
    columns: Row = {
        "involvement": visit.involvement,
        "coverage": visit.coverage,
        "signed_by": visit.signed["by"] if visit.signed else None,
        "revised": visit.revised,
        "method": visit.method,
        "version": visit.version,
    }
    if not visit.macula_seen:
        columns["missing_reason"] = "macula_not_seen"
        return columns

    columns["area_observed_mm2"] = visit.area_observed_mm2
    columns["lesion_count"] = visit.lesion_count
    columns["fovea_distance_mm"] = visit.fovea_distance_mm
    for column, field_slice in REGION_COLUMNS.items():
        columns[column] = _compute_observed_area_mm2(field_areas[field_slice])
    if baseline.macula_seen:
        baseline_area_mm2 = baseline.area_observed_mm2 or 0
        columns["change_from_baseline_mm2"] = (visit.area_observed_mm2 or 0) - baseline_area_mm2
    return columns


def _compute_observed_area_mm2(field_areas: Sequence[FieldArea]) -> float | None:
    """Sum the observed areas of some fields. Return None if any field was not observed."""
    areas_mm2 = [field_area.area_observed_mm2 for field_area in field_areas]
    if None in areas_mm2:
        return None
    return sum(filter(None, areas_mm2), 0.0)
