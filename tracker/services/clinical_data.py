"""A patient's details and clinical values. Manual entries override those from photographs.

Data from a photograph's manifest row or DICOM tags is read from the photograph on every query, so
it moves with a photograph that is reassigned to another patient.
"""

import datetime as dt
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tracker.database.audit_log import write_audit_entry
from tracker.database.clinical_values import (
    delete_clinical_value,
    list_manual_values,
    save_clinical_value,
)
from tracker.database.connection import Connection, Database
from tracker.database.eye_records import list_visit_records
from tracker.database.patients import get_manual_details, get_patient
from tracker.database.photos import PhotoAttributes, list_photo_attributes
from tracker.database.tables import MAX_ROW_ID
from tracker.errors import InputError, NotFoundError, Remedy
from tracker.parsers.clinical import QUANTITIES, parse_value, parse_value_header
from tracker.parsers.demographics import extract_details
from tracker.records import ClinicalValue, Details, Hold, Side
from tracker.services.loading import read_patient

# A photograph with one of these holds may belong to another patient.
_IDENTITY_HOLDS = (Hold.OTHER_EYE, Hold.OTHER_DICOM_ID, Hold.WITH_STRANGER, Hold.UNMATCHED)


def resolve_details(connection: Connection, patient_id: int) -> Details:
    """Return each detail from a manual entry, else the newest manifest, else the newest DICOM."""
    photos = [
        photo
        for photo in list_photo_attributes(connection, [patient_id])
        if photo.hold not in _IDENTITY_HOLDS
    ]
    # A held DICOM file was never matched, so it is ignored. A manually accepted one may carry
    # another patient's name, so it has the lowest precedence.
    dicom_photos = [photo for photo in photos if not photo.hold]
    dicom_photos.sort(key=lambda photo: not photo.accepted)
    dicom_sources = [photo.dicom for photo in dicom_photos]
    manifest_sources = [photo.manifest for photo in photos]
    manual_source = get_manual_details(connection, patient_id)
    details: dict[str, Any] = {}
    for source in (*dicom_sources, *manifest_sources, manual_source):
        details |= extract_details(source)
    return Details(**details)


def list_clinical_values(
    connection: Connection, patient_ids: Sequence[int]
) -> list[tuple[int, ClinicalValue]]:
    """List (patient row id, value) pairs, by patient and then oldest first."""
    candidates: list[tuple[int, ClinicalValue]] = []
    for photo in list_photo_attributes(connection, patient_ids):
        candidates += [(photo.patient_id, value) for value in _iter_manifest_values(photo)]
    candidates += list_manual_values(connection, patient_ids)
    # Of the candidates that have the same key, the last one is used.
    candidates_by_key = {
        (patient_id, value.date, value.name, value.eye or ""): (patient_id, value)
        for patient_id, value in candidates
    }
    return [candidates_by_key[key] for key in sorted(candidates_by_key)]


def fetch_clinical_values(
    database: Database, patient: str, date: dt.date | None, side: Side | None
) -> list[ClinicalValue]:
    """Return a patient's values, optionally only those of one date or that apply to one eye."""
    with read_patient(database, patient) as (connection, patient_id):
        values = [value for _, value in list_clinical_values(connection, [patient_id])]
    if side:
        values = [value for value in values if value.eye in (side, None)]
    if date:
        values = [value for value in values if value.date == date]
    return values


def add_values(
    database: Database,
    user: str,
    patient: str,
    texts_by_name: Mapping[str, str],
    date: dt.date,
    side: Side | None,
) -> list[ClinicalValue]:
    """Parse and store clinical values. If any is invalid, none is stored.

    Parameters
    ----------
    texts_by_name : mapping
        The unparsed values, such as `{"hba1c": "9.4%"}`.
    side : str or None
        The eye of any per-eye quantity. It may be None if the patient has only one eye on record.
    """
    parsed_values = [parse_value(name, text) for name, text in texts_by_name.items()]
    distinct_names = {parsed.name for parsed in parsed_values}
    if len(distinct_names) < len(parsed_values):
        raise InputError(
            f"Two of {', '.join(texts_by_name)} name the same value. Specify each value once."
        )
    with database.transaction("write") as connection:
        patient_id = get_patient(connection, patient).id
        visit_records = list_visit_records(connection, [patient_id])
        recorded_sides = {record.visit.eye for _, record in visit_records}
        saved_values = []
        for parsed in parsed_values:
            eye = _resolve_value_side(parsed.name, side, recorded_sides)
            value = ClinicalValue(**parsed._asdict(), date=date, eye=eye)
            value_id = save_clinical_value(connection, patient_id, value)
            saved_values.append(replace(value, id=value_id))
        write_audit_entry(connection, user, "values", patient_id=patient_id)
        return saved_values


def remove_value(database: Database, user: str, patient: str, value_id: int) -> None:
    """Delete a manually entered value, or raise `NotFoundError`."""
    with database.transaction("write") as connection:
        patient_id = get_patient(connection, patient).id
        is_valid_id = 0 < value_id <= MAX_ROW_ID
        if not is_valid_id or not delete_clinical_value(connection, patient_id, value_id):
            raise NotFoundError(f"{patient!r} has no value {value_id}.", Remedy.LIST_VALUES)
        write_audit_entry(connection, user, "delete value", patient_id=patient_id)


def _iter_manifest_values(photo: PhotoAttributes) -> Iterator[ClinicalValue]:
    """Yield the values in a photograph's manifest row, if its patient and date are certain."""
    is_undated = bool(photo.visit_key.batch)
    if photo.hold in _IDENTITY_HOLDS or is_undated:
        return
    for header, text in photo.manifest.items():
        try:
            column = parse_value_header(header)
            if not column:
                continue
            name, unit = column
            parsed = parse_value(name, text, unit)
        except InputError:
            # An import refuses a row with an invalid value, so this cell means "no value".
            continue
        is_per_eye = parsed.name in QUANTITIES and QUANTITIES[parsed.name].is_per_eye
        if is_per_eye and not photo.eye:
            continue
        eye = photo.eye if is_per_eye else None
        yield ClinicalValue(**parsed._asdict(), date=photo.visit_key.date, eye=eye)


def _resolve_value_side(
    value_name: str, requested_side: Side | None, recorded_sides: Collection[Side]
) -> Side | None:
    """Return the eye that a value is stored under, or None for a value of the whole patient."""
    quantity = QUANTITIES.get(value_name)
    if quantity is None:
        return requested_side
    if not quantity.is_per_eye:
        return None
    if requested_side:
        return requested_side
    if len(recorded_sides) != 1:
        raise InputError(f"{value_name} is a value of one eye.", Remedy.CHOOSE_EYE)
    (only_side,) = recorded_sides
    return only_side
