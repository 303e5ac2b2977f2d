"""The digest of a report's content, which decides whether an archive needs a new instance.

Digests are stored in `sent_reports.digest`. If the digest of an unchanged report differs from the
stored one, the report is sent again as a revision. The serialization here is therefore a storage
format: its labels, their order and its Python-like syntax are frozen. The labels are string
literals, so renaming a class or an attribute, or adding a field, does not affect it.

To cover new content, append a label only when that content is present.
"""

import datetime as dt
import hashlib
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset

from tracker import formatting
from tracker.records import (
    ClinicalValue,
    Interval,
    IntervalRecord,
    Note,
    Visit,
    VisitKey,
    VisitRecord,
)
from tracker.reports.summary import EyeSummary, VerdictSummary, build_summaries
from tracker.services.patient_record import PatientRecord


@dataclass(frozen=True)
class _Node:
    """A structure that is serialized as `label(name=value, ...)`, in the order of `fields`."""

    label: str
    fields: dict[str, Any]


def compute_report_digest(record: PatientRecord, header: Dataset) -> str:
    """Compute a digest that changes with a report's content, but not with its creation date.

    Parameters
    ----------
    record
        The patient whom the report describes.
    header
        The report's patient and study tags, from `tracker.reports.dicom.build_header`. They are
        hashed in pydicom's text form.

    Returns
    -------
    str
        A SHA-256 digest, in hexadecimal.
    """
    text = f"{header} {serialize_report_content(record)}"
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def serialize_report_content(record: PatientRecord) -> str:
    """Serialize a patient's details, values, notes, summaries, visits and intervals."""
    timeline = record.timeline
    patient = (
        record.name,
        formatting.format_demographics(record.worklist_row),
        [_encode_clinical_value(value) for value in record.values],
        [_encode_note(note) for note in timeline.notes],
    )
    summaries = [_encode_summary(summary) for summary in build_summaries(record)]
    visits = [_encode_visit_record(visit_record) for visit_record in timeline.visits]
    intervals = [_encode_interval_record(interval_record) for interval_record in timeline.intervals]
    return _serialize_value((patient, summaries, visits, intervals))


def _serialize_value(value: Any) -> str:
    if isinstance(value, _Node):
        fields = [f"{name}={_serialize_value(item)}" for name, item in value.fields.items()]
        return f"{value.label}({', '.join(fields)})"
    if isinstance(value, list):
        return f"[{', '.join(map(_serialize_value, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_serialize_value, value))})"
    if isinstance(value, str):
        # A subclass, such as a `StrEnum` or `Reason`, is serialized as the text that it equals.
        return str.__repr__(value)
    if isinstance(value, dt.date):
        return f"datetime.date({value.year}, {value.month}, {value.day})"
    if isinstance(value, float):
        return float.__repr__(value)
    if value is None or isinstance(value, int):
        return str(value)
    raise TypeError(f"The report digest has no serialization for type {type(value).__name__}.")


def _encode_clinical_value(value: ClinicalValue) -> _Node:
    fields = {
        "name": value.name,
        "value": value.value,
        "unit": value.unit,
        "text": value.text,
        "date": value.date,
        "eye": value.eye,
        "id": value.id,
    }
    return _Node("ClinicalValue", fields)


def _encode_note(note: Note) -> _Node:
    fields = {
        "note": note.note,
        "date": note.date,
        "eye": note.eye,
        "text": note.text,
        "treatment": note.treatment,
        "kind": note.kind,
    }
    return _Node("Note", fields)


def _encode_summary(summary: EyeSummary) -> _Node:
    fields = {
        "side": summary.side,
        "involvement": summary.involvement,
        "state": summary.headline,
        "figures": summary.metrics,
        "verdicts": [_encode_verdict(verdict) for verdict in summary.verdicts],
        "ledger": summary.ledger,
        "flags": [(flag.flag, flag.text) for flag in summary.flags],
        "cautions": list(summary.cautions),
        "signature": summary.signature,
    }
    return _Node("Summary", fields)


def _encode_verdict(verdict: VerdictSummary) -> _Node:
    fields = {"verdict": verdict.verdict, "title": verdict.title, "reason": verdict.reason}
    return _Node("Verdict", fields)


def _encode_visit_key(key: VisitKey) -> _Node:
    return _Node("VisitKey", {"date": key.date, "batch": key.batch})


def _encode_visit_record(visit_record: VisitRecord) -> _Node:
    fields = {
        "key": _encode_visit_key(visit_record.key),
        "visit": _encode_visit(visit_record.visit),
        "is_baseline": visit_record.is_baseline,
        # Constants of the format: a timeline does not load these.
        "fields": (),
        "observations": (),
        "photographs": [],
    }
    return _Node("VisitRecord", fields)


def _encode_visit(visit: Visit) -> _Node:
    fields = {
        "lesion_count": visit.lesion_count,
        "questionable_count": visit.questionable_count,
        "area_mm2": visit.area_mm2,
        "area_low_mm2": visit.area_low_mm2,
        "area_high_mm2": visit.area_high_mm2,
        "area_carried_mm2": visit.area_carried_mm2,
        "area_observed_mm2": visit.area_observed_mm2,
        "involvement": visit.involvement,
        "dme_grade": visit.dme_grade,
        "fovea_distance_mm": visit.fovea_distance_mm,
        "coverage": visit.coverage,
        "macula_seen": visit.macula_seen,
        "quality": visit.quality,
        "camera": visit.camera,
        "method": visit.method,
        "version": visit.version,
        "visit": visit.visit,
        "eye": visit.eye,
        "date": visit.date,
        "date_assumed": visit.date_assumed,
        "machine_lesion_count": visit.machine_lesion_count,
        "machine_area_mm2": visit.machine_area_mm2,
        "machine_verdict": visit.machine_verdict,
        "verdict": visit.verdict,
        # Constants of the format: sign-offs and revisions enter through the summaries.
        "signed": None,
        "revised": False,
        "sign_offs": (),
        "revisions": (),
    }
    return _Node("Visit", fields)


def _encode_interval_record(interval_record: IntervalRecord) -> _Node:
    fields = {
        "eye": interval_record.eye,
        "since": interval_record.since,
        "before": _encode_visit_key(interval_record.before),
        "after": _encode_visit_key(interval_record.after),
        "interval": _encode_interval(interval_record.interval),
        # A constant of the format: a timeline does not load change maps.
        "change_map": None,
    }
    return _Node("IntervalRecord", fields)


def _encode_interval(interval: Interval) -> _Node:
    fields = {
        "verdict": interval.verdict,
        "reason": interval.reason,
        "flag": interval.flag,
        "area_before_mm2": interval.area_before_mm2,
        "area_after_mm2": interval.area_after_mm2,
        "count_before": interval.count_before,
        "count_after": interval.count_after,
        "new": interval.new,
        "resolved": interval.resolved,
        "grown": interval.grown,
        "shrunk": interval.shrunk,
        "not_assessable": interval.not_assessable,
        "split": interval.split,
        "merged": interval.merged,
        "remeasured_count": interval.remeasured_count,
        "gained_mm2": interval.gained_mm2,
        "lost_mm2": interval.lost_mm2,
        "remeasured_mm2": interval.remeasured_mm2,
        "smallest_change_mm2": interval.smallest_change_mm2,
        "rate_mm2_per_year": interval.rate_mm2_per_year,
        "macula_compared": interval.macula_compared,
    }
    return _Node("Interval", fields)
