"""The worklist: a stored summary of each patient, which can be filtered and sorted."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tracker.database.filters import validate_choices
from tracker.database.row_mapping import from_row, save_row, to_row
from tracker.database.tables import instances, patients, photographs, visits
from tracker.records import ATTENTIONS, VERDICTS, Patient, normalize_patient_id

_MAX_UNSEEN_DAYS = 100_000  # Keeps the cut-off date within the range of `datetime.date`.

_VERDICT_RANK = sa.case(
    {verdict: rank for rank, verdict in enumerate(VERDICTS)},
    value=patients.c.verdict,
    else_=len(VERDICTS),
)

# The ORDER BY terms for each value of `PatientFilter.sort`.
PATIENT_SORTS: dict[str, tuple[sa.ColumnElement[Any], ...]] = {
    "urgency": (patients.c.urgency,),
    "verdict": (_VERDICT_RANK,),
    "flag": (patients.c.flag.desc().nulls_last(),),
    "last_visit": (patients.c.last_visit.asc().nulls_first(),),
    "held": (patients.c.held.desc(),),
    "patient": (),
}


@dataclass(frozen=True, kw_only=True)
class PatientFilter:
    """The criteria and the order of a patient search. `Store.patients` documents the fields."""

    search: str = ""
    verdict: Sequence[str] = ()
    attention: Sequence[str] = ()
    to_review: bool = False
    near_fovea: bool = False
    held: bool = False
    unseen_days: int | None = None
    sort: str = "urgency"
    limit: int | None = None
    offset: int = 0


def save_worklist_row(
    connection: sa.Connection, patient_id: int, worklist_row: Patient, urgency: int
) -> None:
    """Store a patient's worklist row. A lower `urgency` sorts first."""
    full_name = worklist_row.name
    row = to_row(
        worklist_row,
        patients,
        name=worklist_row.patient,  # The column `name` holds the displayed patient id.
        full_name=full_name,
        name_key=None if full_name is None else normalize_patient_id(full_name),
        urgency=urgency,
    )
    save_row(connection, patients, patient_id, row)


def get_worklist_row(connection: sa.Connection, patient_id: int) -> Patient:
    """Return one patient's worklist row."""
    query = sa.select(patients).where(patients.c.id == patient_id)
    return _fetch_worklist_rows(connection, query)[0]


def search_patients(connection: sa.Connection, filters: PatientFilter) -> list[Patient]:
    """List the worklist rows of the patients who match `filters`."""
    sort_name = validate_choices(filters.sort, PATIENT_SORTS, "sort")[0]
    query = (
        _build_patient_query(filters)
        .order_by(*PATIENT_SORTS[sort_name], patients.c.key)
        .limit(filters.limit)
        .offset(filters.offset)
    )
    return _fetch_worklist_rows(connection, query)


def count_patients(connection: sa.Connection, filters: PatientFilter) -> int:
    """Return the number of patients who match `filters`, ignoring its limit and offset."""
    query = _build_patient_query(filters).with_only_columns(sa.func.count(patients.c.id))
    return connection.execute(query).scalar_one()


def list_patient_ids(connection: sa.Connection) -> dict[str, str]:
    """Return every displayed patient id, keyed by its normalized form."""
    query = sa.select(patients.c.key, patients.c.name)
    return dict(connection.execute(query).tuples().all())


def _build_patient_query(filters: PatientFilter) -> sa.Select[Any]:
    # Postgres rejects NUL characters in text.
    normalized_search = normalize_patient_id(filters.search).replace("\0", "")
    exact_search = filters.search.strip().replace("\0", "")

    # A patient whose photographs are all withdrawn is found only by the complete patient id.
    has_photos = patients.c.visits + patients.c.held > 0
    query = sa.select(patients).where(has_photos | (patients.c.key == normalized_search))
    if normalized_search:
        query = query.where(_build_search_condition(normalized_search, exact_search))
    if filters.attention:
        attention_levels = validate_choices(filters.attention, ATTENTIONS, "attention")
        query = query.where(patients.c.attention.in_(attention_levels))
    if filters.to_review:
        query = query.where(patients.c.to_review)
    if filters.verdict:
        verdicts = validate_choices(filters.verdict, VERDICTS, "verdict")
        query = query.where(patients.c.verdict.in_(verdicts))
    if filters.near_fovea:
        query = query.where(patients.c.flag.is_not(None))
    if filters.held:
        query = query.where(patients.c.held > 0)
    if filters.unseen_days is not None:
        unseen_days = min(filters.unseen_days, _MAX_UNSEEN_DAYS)
        cutoff_date = dt.date.today() - dt.timedelta(days=unseen_days)
        query = query.where(patients.c.last_visit <= cutoff_date)
    return query


def _build_search_condition(normalized_search: str, exact_search: str) -> sa.ColumnElement[bool]:
    """Build the condition of a free-text search.

    The text matches a substring of the patient id, a name that contains each of its words, a
    prefix of the birth date, or a complete accession number or DICOM PatientID.
    """
    matches_id = patients.c.key.contains(normalized_search, autoescape=True)

    word_conditions = [
        patients.c.name_key.contains(word, autoescape=True) for word in normalized_search.split()
    ]
    matches_name = sa.and_(*word_conditions)

    matches_birth_date: sa.ColumnElement[bool] = sa.false()
    if "-" in normalized_search:
        birth_date_text = sa.cast(patients.c.born, sa.Text)
        matches_birth_date = birth_date_text.startswith(normalized_search, autoescape=True)

    matches_dicom_identifier = patients.c.id.in_(
        sa.select(visits.c.patient_id)
        .select_from(instances.join(photographs).join(visits))
        .where((instances.c.accession == exact_search) | (instances.c.dicom_id == exact_search))
    )
    return matches_id | matches_name | matches_birth_date | matches_dicom_identifier


def _fetch_worklist_rows(connection: sa.Connection, query: sa.Select[Any]) -> list[Patient]:
    rows = connection.execute(query).mappings()
    return [from_row(Patient, row, patient=row["name"], name=row["full_name"]) for row in rows]
