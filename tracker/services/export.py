"""Read the data of an export, with one transaction for each page of patients.

Paging keeps memory use independent of the number of patients. No transaction is open while the
caller processes a page.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.database.connection import Database
from tracker.database.eye_records import list_intervals, list_visit_records
from tracker.database.patients import get_details, get_patient, list_patient_page
from tracker.database.photos import PhotoAttributes, list_photo_attributes
from tracker.database.settings import get_setting
from tracker.records import Details, Interval, Side, Visit
from tracker.services.export_rows import Row, RowReader
from tracker.services.history import list_visit_history

PAGE_SIZE = 50

PatientPage = dict[int, str]  # the clinic's patient ids, by row id


class TablePage(NamedTuple):
    """The rows of one export level for a page of patients."""

    rows: list[tuple[int, Row]]  # each with its patient's row id
    photo_attributes: list[PhotoAttributes]


@dataclass
class PatientHistory:
    """A patient's visits and identifiers, as a FHIR export needs them."""

    row_id: int
    name: str  # the clinic's patient id
    visits: list[Visit] = field(default_factory=list)
    # The interval since the previous visit, by visit id and side.
    intervals: dict[tuple[int, Side], Interval] = field(default_factory=dict)
    details: Details = field(default_factory=Details)
    # The DICOM photographs whose identifiers are this patient's.
    dicom_photos: list[PhotoAttributes] = field(default_factory=list)


def iter_patient_pages(database: Database, patient: str | None) -> Iterator[PatientPage]:
    """Yield all patients in pages of `PAGE_SIZE`, or only `patient` if that is given."""
    if patient:
        with database.transaction("read") as connection:
            patient_row = get_patient(connection, patient)
        yield {patient_row.id: patient_row.name}
        return

    last_row_id = 0
    while True:
        with database.transaction("read") as connection:
            page = list_patient_page(connection, last_row_id, PAGE_SIZE)
        if not page:
            return
        yield page
        last_row_id = max(page)


def load_table_page(
    database: Database, page: PatientPage, read_rows: RowReader, *, include_attributes: bool
) -> TablePage:
    """Load the rows of one export level.

    Parameters
    ----------
    database
        The database to read.
    page
        The patients, from `iter_patient_pages`.
    read_rows
        The level's reader, from `tracker.services.export_rows`.
    include_attributes
        Also load the attributes of the patients' photographs, which contain their manifest values.
    """
    patient_ids = list(page)
    with database.transaction("read") as connection:
        rows = list(read_rows(connection, patient_ids))
        attributes = list_photo_attributes(connection, patient_ids) if include_attributes else []
    return TablePage(rows, attributes)


def load_patient_histories(
    database: Database, page: PatientPage, *, include_identifiers: bool
) -> list[PatientHistory]:
    """Load each patient's history. Only `include_identifiers` adds details and DICOM attributes."""
    patient_ids = list(page)
    histories = {row_id: PatientHistory(row_id, name) for row_id, name in page.items()}
    with database.transaction("read") as connection:
        for patient_id, visit in list_visit_history(connection, patient_ids):
            histories[patient_id].visits.append(visit)

        visit_ids = {
            (patient_id, record.key): record.visit.visit
            for patient_id, record in list_visit_records(connection, patient_ids)
        }
        for patient_id, record in list_intervals(connection, patient_ids):
            if record.since == "previous":
                visit_id = visit_ids[patient_id, record.after]
                histories[patient_id].intervals[visit_id, record.eye] = record.interval

        if include_identifiers:
            for patient_id, details in get_details(connection, patient_ids).items():
                histories[patient_id].details = details
            for photo in list_photo_attributes(connection, patient_ids):
                # A held or manually accepted file may contain another patient's identifiers.
                if photo.dicom and not photo.hold and not photo.accepted:
                    histories[photo.patient_id].dicom_photos.append(photo)
    return list(histories.values())


def collect_manifest_columns(database: Database, patient: str | None) -> set[str]:
    """Return the names of the imported manifest columns, of all patients or only of `patient`."""
    columns: set[str] = set()
    for page in iter_patient_pages(database, patient):
        with database.transaction("read") as connection:
            for photo in list_photo_attributes(connection, list(page)):
                columns.update(photo.manifest)
    return columns


def load_pseudonym_secret(database: Database) -> str:
    """Load the database's key for pseudonyms and stable UUIDs."""
    with database.transaction("read") as connection:
        return get_setting(connection, "pseudonym_secret")
