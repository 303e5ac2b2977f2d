"""The worklist: one row for each patient, with the attention level and the review state."""

import datetime as dt
import difflib
from collections.abc import Iterable, Sequence

from tracker.database.connection import Connection, Database
from tracker.database.worklist import (
    PatientFilter,
    count_patients,
    list_patient_ids,
    save_worklist_row,
    search_patients,
)
from tracker.parsers.identifiers import normalize_id_loosely
from tracker.records import (
    ATTENTIONS,
    FLAGS,
    VERDICTS,
    Attention,
    Details,
    Involvement,
    Patient,
    Progress,
    Verdict,
    Visit,
    normalize_patient_id,
)
from tracker.services.clinical_data import resolve_details
from tracker.services.history import list_visit_history
from tracker.services.progress import INCREASE_VERDICTS, Timeline

# Most severe first. An ungradable macula may hide something worse than an exudate elsewhere.
INVOLVEMENTS_BY_SEVERITY = (*FLAGS, Involvement.UNKNOWN, Involvement.ELSEWHERE, Involvement.NONE)
MAX_SIMILAR_PATIENTS = 6
MIN_ID_SIMILARITY = 0.65  # the ratio of `difflib.SequenceMatcher`


def fetch_patients(database: Database, patient_filter: PatientFilter) -> list[Patient]:
    """Return the worklist rows that match `patient_filter`, in its sort order."""
    with database.transaction("read") as connection:
        return search_patients(connection, patient_filter)


def fetch_patient_count(database: Database, patient_filter: PatientFilter) -> int:
    """Return the number of rows that match `patient_filter`, ignoring its limit."""
    with database.transaction("read") as connection:
        return count_patients(connection, patient_filter)


def find_similar_patients(database: Database, query: str) -> list[str]:
    """Return the patient ids that `query` may refer to, the most likely first.

    The order is: the exact id, ids that differ in punctuation, similarly spelt ids, and the results
    of a worklist search, which includes names.
    """
    search_filter = PatientFilter(search=query, limit=MAX_SIMILAR_PATIENTS)
    with database.transaction("read") as connection:
        patients_by_key = list_patient_ids(connection)
        search_results = search_patients(connection, search_filter)
    query_key = normalize_patient_id(query)
    loose_query_key = normalize_id_loosely(query_key)
    keys = [query_key]
    keys += [key for key in patients_by_key if normalize_id_loosely(key) == loose_query_key]
    keys += difflib.get_close_matches(
        query_key, patients_by_key, MAX_SIMILAR_PATIENTS, cutoff=MIN_ID_SIMILARITY
    )
    matches = [patients_by_key[key] for key in keys if key in patients_by_key]
    matches += [row.patient for row in search_results]
    unique_matches = list(dict.fromkeys(matches))
    return unique_matches[:MAX_SIMILAR_PATIENTS]


def refresh_worklist_row(connection: Connection, patient_id: int, patient: str) -> None:
    """Recompute and save a patient's worklist row."""
    timeline = Timeline.from_database(connection, patient_id)
    visits = [visit for _, visit in list_visit_history(connection, [patient_id])]
    details = resolve_details(connection, patient_id)
    eyes = timeline.compute_progress()
    row = build_worklist_row(patient, details, eyes, visits, held_count=len(timeline.held_photos))
    save_worklist_row(connection, patient_id, row, compute_sort_key(row))


def build_worklist_row(
    patient: str,
    details: Details,
    eyes: Sequence[Progress],
    visits: Sequence[Visit],
    held_count: int,
) -> Patient:
    """Summarize a patient by the worse eye.

    Parameters
    ----------
    eyes : sequence of Progress
        The progress of each eye between its last two visits.
    visits : sequence of Visit
        The visits of both eyes with their sign-offs, oldest first.
    held_count : int
        The number of held photographs.
    """
    measured_eyes = [eye for eye in eyes if eye.baseline]
    compared_eyes = [eye for eye in measured_eyes if not eye.first_visit]
    verdict = _select_worst_verdict(eye.verdict for eye in compared_eyes)
    verdict_since_baseline = _select_worst_verdict(
        eye.verdict_since_baseline for eye in compared_eyes
    )
    involvements = [eye.involvement for eye in eyes]
    involvement = min(involvements, key=INVOLVEMENTS_BY_SEVERITY.index, default=Involvement.UNKNOWN)
    flags = [eye.flag for eye in eyes if eye.flag]

    last_visit_by_eye = {visit.eye: visit for visit in visits}
    is_macula_gradable = all(visit.macula_seen for visit in last_visit_by_eye.values())
    has_held_photos = held_count > 0
    is_retake_needed = has_held_photos or not is_macula_gradable

    newest_visits = [visit for visit in visits if visit.visit == visits[-1].visit]
    is_signed = all(visit.signed for visit in newest_visits)
    is_revised = any(visit.revised for visit in visits)
    return Patient(
        **vars(details),
        patient=patient,
        attention=_classify_attention(involvement, verdict, is_retake_needed),
        to_review=not is_signed or has_held_photos or is_revised,
        involvement=involvement,
        visits=len({visit.visit for visit in visits}),
        last_visit=visits[-1].date if visits else None,
        verdict=verdict,
        first_visit=bool(measured_eyes) and not compared_eyes,
        verdict_since_baseline=verdict_since_baseline,
        flag=min(flags, key=FLAGS.index, default=None),
        held=held_count,
    )


def compute_sort_key(row: Patient) -> int:
    """Compute a row's ascending sort key: by review state, attention, verdict, flag and recency.

    The criteria are the digits of one mixed-radix integer, so that one database index serves every
    page of the worklist.
    """
    flag_order = (*FLAGS, None)
    days_until_max_date = (dt.date.max - (row.last_visit or dt.date.min)).days
    digits_and_radixes = (
        (0 if row.to_review else 1, 2),
        (ATTENTIONS.index(row.attention), len(ATTENTIONS)),
        (VERDICTS.index(row.verdict), len(VERDICTS)),
        (flag_order.index(row.flag), len(flag_order)),
        (days_until_max_date, dt.date.max.toordinal()),
    )
    sort_key = 0
    for digit, radix in digits_and_radixes:
        sort_key = sort_key * radix + digit
    return sort_key


def _select_worst_verdict(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=VERDICTS.index, default=Verdict.NOT_COMPARABLE)


def _classify_attention(involvement: str, verdict: str, is_retake_needed: bool) -> Attention:
    if involvement == Involvement.WITHIN_500UM:
        return Attention.URGENT
    if involvement == Involvement.WITHIN_1DD or verdict in INCREASE_VERDICTS:
        return Attention.SOON
    if is_retake_needed:
        return Attention.RETAKE
    return Attention.ROUTINE
