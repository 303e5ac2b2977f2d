"""Routes for the worklist, the patient page, the viewer's data and report downloads."""

import math
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator

from tracker import formatting
from tracker.records import ATTENTIONS, VERDICTS, EyeRecord, Side, as_json
from tracker.reports.content import render_trend_chart
from tracker.reports.render import render_report
from tracker.reports.summary import EyeSummary, build_summaries, format_metrics
from tracker.reports.tables import build_visits_table
from tracker.services.patient_record import PatientRecord, get_visit_index
from tracker.services.worklist import INVOLVEMENTS_BY_SEVERITY
from tracker.web.dependencies import AuditedPatientId, PatientRecordDep, StoreDep
from tracker.web.overlay import build_overlay
from tracker.web.responses import render_page

DEFAULT_SORT_KEY = "urgency"
PAGE_SIZE = 25
MAX_PAGE_NUMBER = 10**6
MAX_WORKLIST_REFUSALS = 3  # More rows would push the worklist off the screen.
REPORT_MEDIA_TYPES = {"html": "text/html", "pdf": "application/pdf", "dcm": "application/dicom"}

# A boolean query parameter for which an empty value means False.
FilterFlag = Annotated[bool, BeforeValidator(lambda value: value or False)]

router = APIRouter()


@router.get("/")
def render_worklist(
    request: Request,
    store: StoreDep,
    search: str = "",
    attention: str = "",
    verdict: str = "",
    to_review: FilterFlag = False,
    held: FilterFlag = False,
    sort: str = "",
    page: Annotated[int, Query(ge=1, le=MAX_PAGE_NUMBER)] = 1,
) -> Response:
    """Render one page of the worklist, below any refused files and unsent reports.

    An empty filter or sort key is equivalent to an omitted one.
    """
    parameters = {
        "search": search,
        "to_review": to_review,
        "held": held,
        "sort": sort or DEFAULT_SORT_KEY,
        "attention": attention,
        "verdict": verdict,
    }
    filters: dict[str, Any] = {name: value for name, value in parameters.items() if value}
    patient_count = store.count_patients(**filters)
    patients = store.patients(**filters, limit=PAGE_SIZE, offset=(page - 1) * PAGE_SIZE)
    failed_reports = [report for report in store.sent_reports(waiting=True) if report.problem]
    return render_page(
        request,
        "worklist.html",
        patients=patients,
        patient_count=patient_count,
        filters=filters,
        page_number=page,
        page_count=math.ceil(patient_count / PAGE_SIZE),
        attention_levels=ATTENTIONS,
        verdicts=VERDICTS,
        refusals=store.refusals(limit=MAX_WORKLIST_REFUSALS),
        refusal_count=store.count_refusals(),
        failed_reports=failed_reports,
    )


@router.get("/patient")
def render_patient_page(
    request: Request, store: StoreDep, record: PatientRecordDep, eye: Side | None = None
) -> Response:
    """Render a patient's page for the requested eye, by default the worse eye."""
    summaries = build_summaries(record)
    eye_record = _select_eye(record, summaries, eye)
    trend_chart = None
    visits_table = None
    if eye_record:
        trend_chart = render_trend_chart(record, eye_record.side)
        visits_table = build_visits_table(eye_record.history)
    refusals = store.refusals(record.name)
    return render_page(
        request,
        "patient.html",
        record=record,
        patient=record.name,
        worklist_row=record.worklist_row,
        eye=eye_record,
        user=store.user,
        summaries=summaries,
        trend_chart=trend_chart,
        visits_table=visits_table,
        refusals=refusals,
        refusal_count=len(refusals),
        format_metrics=format_metrics,
    )


@router.get("/overlay")
def get_overlay(record: PatientRecordDep, eye: Side, before: int, after: int) -> dict[str, Any]:
    """Return the outlines and change of the visits with ids `before` and `after`."""
    eye_record = record.eye(eye)
    before_index = get_visit_index(eye_record, before)
    after_index = get_visit_index(eye_record, after)
    return build_overlay(record, eye_record, before_index, after_index)


@router.get("/lesion")
def get_lesion_history(store: StoreDep, patient: AuditedPatientId, lesion: int) -> list[list[str]]:
    """Return table rows with a lesion's date, status, area and fovea distance at each visit."""
    observations = as_json(store.observations(patient, lesion))
    return [
        [
            observation["date"],
            formatting.format_label(observation["status"]),
            formatting.format_area(observation["area_mm2"]),
            formatting.format_distance(observation["fovea_distance_mm"]),
        ]
        for observation in observations
    ]


@router.get("/report.{extension}")
def download_report(record: PatientRecordDep, extension: str) -> Response:
    """Return the patient's report as an attachment."""
    content = render_report(record, f".{extension}")
    filename = f"exudates-{formatting.quote_filename(record.name)}.{extension}"
    return Response(
        content,
        media_type=REPORT_MEDIA_TYPES[extension],
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename)}"},
    )


def _select_eye(
    record: PatientRecord, summaries: Sequence[EyeSummary], requested_side: Side | None
) -> EyeRecord | None:
    """Return the requested eye if it has a record, else the eye with the worse involvement."""
    if requested_side in record.eyes:
        return record.eyes[requested_side]
    for summary in sorted(
        summaries, key=lambda summary: INVOLVEMENTS_BY_SEVERITY.index(summary.involvement)
    ):
        if summary.side in record.eyes:
            return record.eyes[summary.side]
    return None
