"""Query visits, decisions, and revisions of signed visits. No imaging library is imported."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tracker.database.connection import Connection, Database
from tracker.database.decisions import load_decisions, load_revisions
from tracker.database.eye_records import list_field_areas, list_intervals, list_visit_records
from tracker.records import (
    Decision,
    FieldArea,
    IntervalRecord,
    Metrics,
    PhotoStatus,
    Revision,
    Side,
    Visit,
    VisitKey,
    as_json,
)
from tracker.services.loading import read_patient
from tracker.services.photos import list_photos

# The fields of a visit, and of its interval since the previous visit, that a sign-off stores.
_SIGNED_VISIT_FIELDS = (
    "date",
    "lesion_count",
    "questionable_count",
    "area_mm2",
    "area_observed_mm2",
    "involvement",
    "fovea_distance_mm",
    "dme_grade",
    "verdict",
    "method",
    "version",
)
_SIGNED_INTERVAL_FIELDS = ("reason", "flag", "gained_mm2", "lost_mm2", "remeasured_mm2")
_DISPLAY_DECIMALS = 3

EyeVisitKey = tuple[int, Side]  # a visit's row id, and a side


class _ResolvedSignOff(NamedTuple):
    """A sign-off, with the visit that it currently applies to."""

    patient_id: int
    decision: Decision
    eye_visit: EyeVisitKey | None  # None if the visit no longer exists


def fetch_history(database: Database, patient: str) -> list[Visit]:
    """Return a patient's visits with their sign-offs, oldest first."""
    with read_patient(database, patient) as (connection, patient_id):
        return [visit for _, visit in list_visit_history(connection, [patient_id])]


def fetch_decisions(database: Database, patient: str) -> list[Decision]:
    """Return a patient's decisions, including the undone ones, oldest first."""
    with read_patient(database, patient) as (connection, patient_id):
        return [decision for _, decision in load_decisions(connection, [patient_id])]


def list_visit_history(
    connection: Connection, patient_ids: Sequence[int]
) -> list[tuple[int, Visit]]:
    """List (patient row id, visit) pairs, oldest first, with sign-offs and revisions attached."""
    visits = [
        (patient_id, record.visit)
        for patient_id, record in list_visit_records(connection, patient_ids)
    ]
    sign_offs_by_visit: dict[EyeVisitKey | None, list[Decision]] = {}
    signed_patient_ids = set()
    for sign_off in _iter_sign_offs(connection, patient_ids):
        sign_offs_by_visit.setdefault(sign_off.eye_visit, []).append(sign_off.decision)
        signed_patient_ids.add(sign_off.patient_id)
    if not sign_offs_by_visit:
        return visits
    metrics_by_visit = get_visit_metrics(connection, list(signed_patient_ids))
    revisions = load_revisions(connection, list(signed_patient_ids))
    history = []
    for patient_id, visit in visits:
        key = (visit.visit, visit.eye)
        if key in sign_offs_by_visit:
            visit = _attach_sign_offs(
                visit, sign_offs_by_visit[key], metrics_by_visit[key], revisions
            )
        history.append((patient_id, visit))
    return history


def get_visit_metrics(
    connection: Connection, patient_ids: Sequence[int]
) -> dict[EyeVisitKey, Metrics]:
    """Return the metrics that a grader would sign for each eye and visit, rounded as displayed."""
    field_areas = list_field_areas(connection, patient_ids)
    intervals = {
        (patient_id, record.eye, record.after, record.since): record
        for patient_id, record in list_intervals(connection, patient_ids)
    }
    metrics_by_visit = {}
    for patient_id, record in list_visit_records(connection, patient_ids):
        visit = record.visit
        key = (visit.visit, visit.eye)
        since_previous = intervals.get((patient_id, visit.eye, record.key, "previous"))
        since_baseline = intervals.get((patient_id, visit.eye, record.key, "baseline"))
        metrics_by_visit[key] = _build_metrics(
            visit, since_previous, since_baseline, field_areas[key]
        )
    return metrics_by_visit


def get_signed_metrics(connection: Connection, patient_ids: Sequence[int]) -> dict[int, Metrics]:
    """Return the current metrics of each active sign-off's visit, by the sign-off's id.

    The metrics are empty if the visit no longer exists.
    """
    active_sign_offs = [
        sign_off
        for sign_off in _iter_sign_offs(connection, patient_ids)
        if not sign_off.decision.undone
    ]
    if not active_sign_offs:
        return {}
    metrics_by_visit = get_visit_metrics(connection, patient_ids)
    return {
        decision.correction: metrics_by_visit[eye_visit] if eye_visit else {}
        for _, decision, eye_visit in active_sign_offs
    }


def _build_metrics(
    visit: Visit,
    since_previous: IntervalRecord | None,
    since_baseline: IntervalRecord | None,
    field_areas: Sequence[FieldArea],
) -> Metrics:
    metrics = {name: getattr(visit, name) for name in _SIGNED_VISIT_FIELDS}
    for name in _SIGNED_INTERVAL_FIELDS:
        metrics[name] = getattr(since_previous.interval, name) if since_previous else None
    metrics["baseline"] = since_baseline.before.date if since_baseline else None
    metrics["verdict_since_baseline"] = since_baseline.interval.verdict if since_baseline else None
    metrics["flag_since_baseline"] = since_baseline.interval.flag if since_baseline else None
    metrics["field_areas_mm2"] = [_round_for_display(field.area_mm2) for field in field_areas]
    return as_json({name: _round_for_display(value) for name, value in metrics.items()})


def _round_for_display(value: object) -> object:
    return round(value, _DISPLAY_DECIMALS) if isinstance(value, float) else value


def _iter_sign_offs(
    connection: Connection, patient_ids: Sequence[int]
) -> Iterator[_ResolvedSignOff]:
    """Yield every sign-off of these patients, including the undone ones."""
    sign_offs_by_patient: dict[int, list[Decision]] = {}
    for patient_id, decision in load_decisions(connection, patient_ids):
        if decision.kind == "sign_off":
            sign_offs_by_patient.setdefault(patient_id, []).append(decision)
    for patient_id, sign_offs in sign_offs_by_patient.items():
        photos = list_photos(connection, patients=[patient_id], status=PhotoStatus.STORED)
        visit_ids: dict[VisitKey, int] = {photo.visit_key: photo.visit for photo in photos}
        for sign_off in sign_offs:
            visit_keys_by_photo = {
                photo.photo: photo.visit_key for photo in photos if photo.eye == sign_off.eye
            }
            visit_key = sign_off.resolve_visit(visit_keys_by_photo)
            eye_visit = (visit_ids[visit_key], sign_off.eye) if visit_key else None
            yield _ResolvedSignOff(patient_id, sign_off, eye_visit)


def _attach_sign_offs(
    visit: Visit, sign_offs: list[Decision], current_metrics: Metrics, revisions: list[Revision]
) -> Visit:
    """Return `visit` with its sign-offs, and whether it differs from the latest active one."""
    visit = replace(visit, sign_offs=tuple(sign_offs))
    active_sign_offs = [sign_off for sign_off in sign_offs if not sign_off.undone]
    if not active_sign_offs:
        return visit
    first_sign_off = active_sign_offs[0]
    last_sign_off = active_sign_offs[-1]
    # A sign-off from the first release stores fewer metrics. The earliest revision of each missing
    # metric has the value that was signed.
    signed_metrics = dict(last_sign_off.detail)
    for revision in revisions:
        if revision.sign_off == last_sign_off.correction:
            for name, (value_before, _) in revision.changes.items():
                signed_metrics.setdefault(name, value_before)
    is_revised = any(current_metrics.get(name) != value for name, value in signed_metrics.items())
    visit_revisions = tuple(
        revision for revision in revisions if revision.sign_off == first_sign_off.correction
    )
    return replace(
        visit,
        signed={"by": last_sign_off.by, "at": last_sign_off.at, **last_sign_off.detail},
        revised=is_revised,
        revisions=visit_revisions,
    )
