"""Convert visits to the entries of a FHIR R4B bundle.

No standard codes exist for these measurements, so they have local ones. Each resource id is
derived from the database's secret and a key, so it is the same in every export.
"""

import base64
import datetime as dt
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from tracker import formatting
from tracker.exports.context import Export
from tracker.records import Interval, Involvement, Side, Verdict, Visit
from tracker.records.photographs import get_identifier
from tracker.services.export import PatientHistory, load_patient_histories

JsonObject = dict[str, Any]


class _ObservationType(NamedTuple):
    code: str
    display: str
    ucum_unit: str | None = None  # only for a quantity


LOCAL_CODE_SYSTEM = "urn:exudate-tracker:codes"
IDENTIFIER_TYPE_SYSTEM = "http://terminology.hl7.org/CodeSystem/v2-0203"
ABSENT_REASON_SYSTEM = "http://terminology.hl7.org/CodeSystem/data-absent-reason"
SNOMED_SYSTEM = "http://snomed.info/sct"
UCUM_SYSTEM = "http://unitsofmeasure.org"
URI_PREFIXES_BY_ENTITY_ID_TYPE = {"ISO": "urn:oid:", "UUID": "urn:uuid:", "URI": ""}
# The SNOMED CT code and its display text.
BODY_SITES = {
    "right": ("18944008", "Right eye structure"),
    "left": ("8966001", "Left eye structure"),
}
# A key is an attribute of `Visit`, except "flag". It is also part of the observation's id.
OBSERVATION_TYPES = {
    "area_mm2": _ObservationType("exudate-area", "Hard exudate area", "mm2"),
    "lesion_count": _ObservationType("exudate-count", "Number of hard exudates"),
    "questionable_count": _ObservationType("questionable-count", "Number of questionable finds"),
    "fovea_distance_mm": _ObservationType(
        "exudate-fovea-distance", "Distance from the fovea to the nearest hard exudate", "mm"
    ),
    "dme_grade": _ObservationType("oedema-risk-grade", "Macular oedema risk grade"),
    "involvement": _ObservationType("exudate-involvement", "Where the nearest hard exudate lies"),
    "flag": _ObservationType("exudate-flag", "New or grown hard exudate near the fovea"),
}
_EMPTY_VALUES: tuple[Any, ...] = (None, [], "")  # FHIR forbids these.


def iter_bundle_entries(export: Export) -> Iterator[JsonObject]:
    """Yield each patient, followed by the observations and the report of each eye at each visit."""
    for page in export.iter_patient_pages():
        histories = load_patient_histories(
            export.database, page, include_identifiers=not export.pseudonymize
        )
        for history in histories:
            if history.visits:
                yield from _iter_patient_entries(export, history)


def _iter_patient_entries(export: Export, history: PatientHistory) -> Iterator[JsonObject]:
    patient = _build_patient(export, history)
    patient_entry = _build_entry(export, f"patient {history.row_id}", patient)
    yield patient_entry

    date_shift = export.get_identity(history.name).date_shift
    pdfs_by_side = _render_pdfs(export, history)
    latest_visits_by_side = {visit.eye: visit for visit in history.visits}
    for visit in history.visits:
        visit_key = f"{visit.visit} {visit.eye}"
        interval = history.intervals.get((visit.visit, visit.eye))
        common_elements = _build_common_elements(visit, patient_entry["fullUrl"], date_shift)

        observation_entries = []
        for metric in OBSERVATION_TYPES:
            observation = common_elements | _build_observation(visit, interval, metric)
            observation_entries.append(_build_entry(export, f"{metric} {visit_key}", observation))
        yield from observation_entries

        is_latest_visit = visit is latest_visits_by_side[visit.eye]
        pdf = pdfs_by_side.get(visit.eye) if is_latest_visit else None
        report = common_elements | _build_report(visit, interval, observation_entries, pdf)
        report["basedOn"] = _build_order_references(export, history, visit)
        yield _build_entry(export, f"report {visit_key}", report)


def _build_entry(export: Export, key: str, resource: JsonObject) -> JsonObject:
    """Wrap a resource in a bundle entry whose id derives from `key`, and omit empty elements."""
    resource_id = export.derive_uuid(key)
    elements = {
        "resourceType": resource["resourceType"],
        "id": str(resource_id),
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": resource_id.urn}],
        **resource,
    }
    return {
        "fullUrl": resource_id.urn,
        "resource": {name: value for name, value in elements.items() if value not in _EMPTY_VALUES},
    }


def _build_patient(export: Export, history: PatientHistory) -> JsonObject:
    if export.identifier_system and not export.pseudonymize:
        system = export.identifier_system
    else:
        system = export.derive_uuid("patients").urn
    identifiers = [{"system": system, "value": export.get_identity(history.name).patient_id}]
    for photo in reversed(history.dicom_photos):
        if get_identifier(photo.dicom, "PatientID"):
            identifiers.append(_build_dicom_identifier(export, photo.dicom))
            break

    details = history.details
    return {
        "resourceType": "Patient",
        "identifier": identifiers,
        "name": [{"text": details.name}] if details.name else None,
        "birthDate": details.born.isoformat() if details.born else None,
        "gender": details.sex,
    }


def _build_dicom_identifier(export: Export, tags: dict[str, str]) -> JsonObject:
    """Convert a DICOM PatientID and its issuer to a FHIR Identifier."""
    issuer = tags.get("IssuerOfPatientID", "")
    entity_id = tags.get("UniversalEntityID", "")
    uri_prefix = URI_PREFIXES_BY_ENTITY_ID_TYPE.get(tags.get("UniversalEntityIDType", ""))
    if entity_id and uri_prefix is not None:
        system = uri_prefix + quote(entity_id, safe=":/?#@&=%")
    elif issuer or entity_id:
        system = f"urn:exudate-tracker:issuer:{quote(issuer or entity_id, safe='')}"
    else:
        system = export.derive_uuid("DICOM patients").urn

    identifier = {
        "type": _build_concept("MR", "Medical record number", IDENTIFIER_TYPE_SYSTEM),
        "system": system,
        "value": tags["PatientID"],
    }
    if issuer:
        identifier["assigner"] = {"display": issuer}
    return identifier


def _render_pdfs(export: Export, history: PatientHistory) -> dict[Side | None, bytes]:
    # A page shows the patient's name and retina, so a pseudonymized export has none.
    if export.pseudonymize or not export.pdf:
        return {}
    from tracker.reports.render import render_eye_pages
    from tracker.services.patient_record import PatientRecord

    return render_eye_pages(PatientRecord(export.database, history.name))


def _build_common_elements(visit: Visit, patient_url: str, date_shift: dt.timedelta) -> JsonObject:
    """Return the elements that a visit's observations and its report have in common."""
    if visit.revised:
        status = "amended"
    elif visit.signed:
        status = "final"
    else:
        status = "preliminary"
    elements: JsonObject = {"status": status, "subject": {"reference": patient_url}}
    # An assumed date is the date of ingest, which has no clinical meaning.
    if not visit.date_assumed:
        elements["effectiveDateTime"] = (visit.date + date_shift).isoformat()
    return elements


def _build_observation(visit: Visit, interval: Interval | None, metric: str) -> JsonObject:
    """Build the Observation of one metric. `interval` is that since the previous visit."""
    code, display, ucum_unit = OBSERVATION_TYPES[metric]
    if metric == "flag":
        value = _get_flag_code(interval)
        is_applicable = interval is not None
    else:
        value = getattr(visit, metric)
        is_applicable = ucum_unit is None or visit.lesion_count != 0

    body_site_code, body_site_display = BODY_SITES[visit.eye]
    return {
        **_build_value_element(value, ucum_unit, is_applicable=is_applicable),
        "resourceType": "Observation",
        "code": _build_concept(code, display),
        "bodySite": _build_concept(body_site_code, body_site_display, SNOMED_SYSTEM),
        "method": {"text": f"{visit.method} {visit.version}"},
    }


def _get_flag_code(interval: Interval | None) -> str | None:
    """Return an interval's flag. Its absence is "none" only if the visits were comparable."""
    if interval is None:
        return None
    if interval.flag:
        return interval.flag
    return None if interval.verdict == Verdict.NOT_COMPARABLE else "none"


def _build_value_element(value: Any, ucum_unit: str | None, *, is_applicable: bool) -> JsonObject:
    """Return an Observation's `value[x]`, or the reason for its absence."""
    if value is None or value == Involvement.UNKNOWN:
        reason = "unknown" if is_applicable else "not-applicable"
        return {"dataAbsentReason": {"coding": [{"system": ABSENT_REASON_SYSTEM, "code": reason}]}}
    if ucum_unit:
        quantity = {
            "value": round(value, 6),
            "unit": ucum_unit,
            "system": UCUM_SYSTEM,
            "code": ucum_unit,
        }
        return {"valueQuantity": quantity}
    if isinstance(value, str):
        return {"valueCodeableConcept": _build_concept(value, formatting.format_label(value))}
    return {"valueInteger": value}


def _build_report(
    visit: Visit,
    interval: Interval | None,
    observation_entries: list[JsonObject],
    pdf: bytes | None,
) -> JsonObject:
    report: JsonObject = {
        "resourceType": "DiagnosticReport",
        "code": _build_concept("exudate-report", "Hard exudate follow-up"),
        "result": [{"reference": entry["fullUrl"]} for entry in observation_entries],
        "conclusion": _format_conclusion(visit, interval),
    }
    if visit.verdict:
        verdict_label = formatting.format_label(visit.verdict)
        report["conclusionCode"] = [_build_concept(visit.verdict, verdict_label)]
    if pdf:
        attachment = {
            "contentType": "application/pdf",
            "title": "Exudate report",
            "data": base64.b64encode(pdf).decode(),
        }
        report["presentedForm"] = [attachment]
    return report


def _format_conclusion(visit: Visit, interval: Interval | None) -> str:
    if visit.verdict:
        change = f"{formatting.format_label(visit.verdict)} since the visit before"
    else:
        change = "first visit"
    sentences = [
        f"{formatting.format_eye_name(visit.eye)}: {change}",
        formatting.format_involvement(visit.involvement, visit.questionable_count),
    ]
    if interval and interval.flag:
        sentences.append(formatting.FLAG_LABELS[interval.flag])
    return f"{'. '.join(sentences)}."


def _build_order_references(
    export: Export, history: PatientHistory, visit: Visit
) -> list[JsonObject]:
    """Return a ServiceRequest reference for each accession number of one eye at one visit."""
    accession_numbers = {
        photo.accession
        for photo in history.dicom_photos
        if photo.accession and photo.visit_id == visit.visit and photo.eye == visit.eye
    }
    identifier_type = _build_concept("ACSN", "Accession ID", IDENTIFIER_TYPE_SYSTEM)
    system = export.derive_uuid("accession numbers").urn
    return [
        {
            "type": "ServiceRequest",
            "identifier": {"type": identifier_type, "system": system, "value": accession_number},
        }
        for accession_number in sorted(accession_numbers)
    ]


def _build_concept(code: str, display: str, system: str = LOCAL_CODE_SYSTEM) -> JsonObject:
    return {"coding": [{"system": system, "code": code, "display": display}]}
