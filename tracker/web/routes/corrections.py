"""Routes for a grader's corrections and sign-offs.

Each request carries the patient revision that the page displayed, so a stale request is refused.
"""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, FiniteFloat

from tracker import formatting
from tracker.records import Decision, LesionStatus, Side, VisitRecord, normalize_patient_id
from tracker.services.patient_record import PatientRecord, get_visit_index
from tracker.store import Store
from tracker.web.dependencies import StoreDep
from tracker.web.responses import ActionResponse, Link, UndoRequest, build_patient_url

router = APIRouter()


class IdTarget(BaseModel):
    """The lesion or correction that an action applies to."""

    revision: int
    number: int  # a lesion id or, for an undo, a correction id


class VisitTarget(BaseModel):
    """The visit that an action applies to."""

    revision: int
    patient: str
    eye: Side
    visit: int

    def get_visit(self, record: PatientRecord) -> VisitRecord:
        """Return this visit from the patient's `record`."""
        eye_record = record.eye(self.eye)
        return eye_record.visits[get_visit_index(eye_record, self.visit)]


class PointTarget(VisitTarget):
    """The point or circle, in eye coordinates, that an action applies to."""

    x_mm: FiniteFloat
    y_mm: FiniteFloat
    radius_mm: FiniteFloat = 0


@router.post("/number/{action}")
def correct_by_id(
    store: StoreDep, action: Literal["reject", "confirm", "undo"], target: IdTarget
) -> ActionResponse:
    """Reject or confirm a lesion, or undo a correction."""
    review = store.review(revision=target.revision)
    if action == "reject":
        decision = review.reject(target.number)
        return _build_undoable_response(f"Lesion {target.number} is rejected.", decision)
    if action == "confirm":
        decision = review.confirm(target.number)
        return _build_undoable_response(f"Lesion {target.number} is confirmed.", decision)
    review.undo(target.number)
    return ActionResponse(messages=[f"Correction {target.number} is undone."])


@router.post("/visit/{action}")
def update_visit(
    store: StoreDep, action: Literal["reset_baseline", "sign_off"], target: VisitTarget
) -> ActionResponse:
    """Set a visit as the baseline, or sign it off."""
    visit_record = target.get_visit(store.record(target.patient))
    date = visit_record.visit.date
    visit_label = f"The {target.eye} eye's visit of {date}"
    review = store.review(revision=target.revision)
    if action == "reset_baseline":
        (decision,) = review.reset_baseline(target.patient, date, target.eye, visit=target.visit)
        return _build_undoable_response(f"{visit_label} is now the baseline.", decision)

    (decision,) = review.sign_off(target.patient, date, target.eye, visit=target.visit)
    response = _build_undoable_response(f"{visit_label} is signed off by {store.user}.", decision)
    response.link = _find_next_review_link(store, target)
    if response.link is None:
        response.messages.append("No other patient needs review.")
    return response


@router.post("/point/{action}")
def correct_at_point(
    store: StoreDep, action: Literal["add", "move_fovea", "reject_region"], target: PointTarget
) -> ActionResponse:
    """Add a lesion, move the fovea or reject a region, at a point in eye coordinates."""
    record = store.record(target.patient)
    visit_before = target.get_visit(record)
    point_mm = (target.x_mm, target.y_mm)
    photo_id, x, y, radius_px = record.to_photo_region(visit_before, point_mm, target.radius_mm)
    review = store.review(revision=target.revision)
    if action == "move_fovea":
        decision = review.move_fovea(photo_id, x, y)
        message = f"The fovea of the {target.eye} eye is moved, at every visit."
    elif action == "add":
        decision = review.add(photo_id, x, y)
        visit_after = target.get_visit(store.record(target.patient))
        message = _format_added_area(visit_before, visit_after)
    else:
        decision = review.reject_region(photo_id, x, y, radius_px)
        visit_after = target.get_visit(store.record(target.patient))
        message = _format_rejected_count(visit_before, visit_after)
    return _build_undoable_response(message, decision)


def _build_undoable_response(message: str, decision: Decision) -> ActionResponse:
    return ActionResponse(messages=[message], undo=UndoRequest("/number/undo", decision.correction))


def _find_next_review_link(store: Store, signed_visit: VisitTarget) -> Link | None:
    """Return a link to the fellow eye if its latest visit is unsigned, else to the next patient."""
    history = store.history(signed_visit.patient)
    for visit in history:
        is_latest = visit.visit == history[-1].visit
        if is_latest and visit.eye != signed_visit.eye and not visit.signed:
            url = build_patient_url(signed_visit.patient, visit.eye)
            return Link(f"Next: their {visit.eye} eye", url)
    signed_patient_key = normalize_patient_id(signed_visit.patient)
    # The signed patient may still be in the worklist, so two rows are needed.
    for row in store.patients(to_review=True, limit=2):
        if normalize_patient_id(row.patient) != signed_patient_key:
            return Link(f"Next to review: {row.patient}", build_patient_url(row.patient))
    return None


def _format_added_area(visit_before: VisitRecord, visit_after: VisitRecord) -> str:
    """Describe the area that a correction added, given the visit before and after it."""
    area_before_mm2 = visit_before.visit.area_observed_mm2 or 0
    area_after_mm2 = visit_after.visit.area_observed_mm2 or 0
    added_area_mm2 = area_after_mm2 - area_before_mm2
    if added_area_mm2 > 0:
        added_area = formatting.format_area(added_area_mm2)
        return f"Added {added_area} mm² to the visit of {visit_after.visit.date}."
    return "That region is already outlined: no area was added."


def _format_rejected_count(visit_before: VisitRecord, visit_after: VisitRecord) -> str:
    """Describe how many lesions a correction rejected, given the visit before and after it."""
    rejected_ids = _get_rejected_lesion_ids(visit_after) - _get_rejected_lesion_ids(visit_before)
    if rejected_ids:
        return f"The region rejected {formatting.pluralize(len(rejected_ids), 'lesion')}."
    return "The region rejected no lesion: none is centred in it."


def _get_rejected_lesion_ids(visit: VisitRecord) -> set[int]:
    return {
        observation.lesion
        for observation in visit.observations
        if observation.status == LesionStatus.REJECTED
    }
