"""Routes that preview, upload, amend, withdraw and restore photographs."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import cv2
import numpy as np
from fastapi import APIRouter, Body, Form, Request, UploadFile
from pydantic import BaseModel, Field

from tracker import formatting
from tracker.errors import InputError, NotFoundError, Reason, StaleError
from tracker.messages import format_ingest_messages
from tracker.parsers.dates import parse_past_date
from tracker.parsers.identifiers import parse_patient_id, parse_side
from tracker.records import Ingested, PhotoStatus, normalize_patient_id
from tracker.reports.images import encode_jpeg
from tracker.services.amend import PhotoAssignment
from tracker.services.ingest import IncomingFile
from tracker.store import Store
from tracker.web.dependencies import StoreDep, check_role
from tracker.web.remedies import append_remedy
from tracker.web.responses import ActionResponse, UndoRequest, build_patient_url

_DEFAULT_FILENAME = "upload"
_PREVIEW_SCALE = 0.25

router = APIRouter()


class PhotoUpdate(BaseModel):
    """A change to a photograph. An empty string leaves the attribute unchanged."""

    revision: int
    photo_id: int = Field(alias="number")
    date: str = ""
    eye: str = ""
    target_patient: str = Field(default="", alias="to")
    is_new: bool = False  # whether the user chose to create `target_patient`


class _UndoEntry(NamedTuple):
    """The last change to a photograph, which is stored in memory only."""

    user: str
    assignment_before: PhotoAssignment
    assignment_after: PhotoAssignment


@router.get("/matches")
def search_patient_ids(store: StoreDep, patient: str) -> dict[str, Any]:
    """Return whether the id `patient` exists, and the id and demographics of similar patients."""
    demographics_by_id = {
        patient_id: formatting.format_demographics(store.details(patient_id))
        for patient_id in store.find_similar_patients(patient)
    }
    normalized_id = normalize_patient_id(parse_patient_id(patient))
    normalized_candidate_ids = map(normalize_patient_id, demographics_by_id)
    return {
        "exists": normalized_id in normalized_candidate_ids,
        "candidates": list(demographics_by_id.items()),
    }


@router.post("/upload/preview")
def create_previews(store: StoreDep, files: list[UploadFile]) -> list[dict[str, Any]]:
    """Return each file's thumbnail, date, side and remarks, without storing anything."""
    previews = []
    for file in files:
        try:
            preview = store.preview_file(file.filename or _DEFAULT_FILENAME, file.file.read())
        except InputError as error:
            raise _create_upload_error(error, len(files)) from error
        previews.append(
            {
                "image_url": _encode_thumbnail_url(preview.pixels),
                "date": preview.date,
                "eye": preview.side,
                "remarks": preview.warnings,
            }
        )
    return previews


@router.post("/upload")
def upload_photos(
    store: StoreDep,
    files: list[UploadFile],
    patient: Annotated[str, Form()],
    dates: Annotated[list[str] | None, Form()] = None,
    eyes: Annotated[list[str] | None, Form()] = None,
    is_new: Annotated[bool, Form()] = False,
) -> ActionResponse:
    """Ingest all of `files`, or none if any is refused.

    `dates` and `eyes` are in the order of `files`. For an empty or missing item, the value is
    taken from the file. `is_new` permits the creation of `patient`.
    """
    try:
        if not is_new:
            _check_patient_exists(store, patient)
        incoming_files = []
        for index, file in enumerate(files):
            date_text = _get_form_item(dates, index)
            eye_text = _get_form_item(eyes, index)
            incoming_files.append(_read_upload(file, date_text, eye_text))
        results = store.ingest_many(patient, incoming_files)
    except (InputError, NotFoundError) as error:
        raise _create_upload_error(error, len(files)) from error
    return _build_ingest_response(results)


@router.post("/photo/{action}")
def update_photo(
    request: Request,
    store: StoreDep,
    action: Literal["amend", "accept", "remove", "restore", "undo"],
    update: PhotoUpdate,
) -> ActionResponse:
    """Amend, accept, withdraw or restore a photograph, or undo the last of these actions."""
    photo_id = update.photo_id
    assignment = store.get_assignment(photo_id)
    undo_entries: dict[int, _UndoEntry] = request.app.state.photo_undo_entries
    if action == "undo":
        result = _undo_update(store, update, assignment, undo_entries.get(photo_id))
        return _build_ingest_response([result])

    if action == "amend":
        result = _amend_photo(store, update, assignment)
    elif action == "accept":
        check_role(request, "grader")
        result = store.amend(photo_id, accept=True, revision=update.revision)
    elif action == "remove":
        result = store.remove(photo_id, revision=update.revision)
    else:
        result = store.amend(photo_id, restore=True, revision=update.revision)
    undo_entries[photo_id] = _UndoEntry(store.user, assignment, store.get_assignment(photo_id))
    response = _build_ingest_response([result])
    response.undo = UndoRequest("/photo/undo", photo_id)
    return response


@router.post("/delete-refused")
def dismiss_refusal(store: StoreDep, number: Annotated[int, Body(embed=True)]) -> ActionResponse:
    """Delete the refusal with id `number`, and its stored file."""
    store.dismiss(number)
    return ActionResponse(messages=["The refused file is dismissed."])


def _encode_thumbnail_url(image: np.ndarray) -> str:
    """Return a downscaled JPEG of `image` as a data URL."""
    thumbnail = cv2.resize(
        image, None, fx=_PREVIEW_SCALE, fy=_PREVIEW_SCALE, interpolation=cv2.INTER_AREA
    )
    base64_jpeg = base64.b64encode(encode_jpeg(thumbnail)).decode()
    return f"data:image/jpeg;base64,{base64_jpeg}"


def _create_upload_error(cause: InputError | NotFoundError, file_count: int) -> InputError:
    """Return an error that states that nothing was stored, followed by the `cause`."""
    if file_count == 1:
        summary = "The photograph was not stored."
    else:
        summary = f"None of the {file_count} photographs was stored."
    return InputError(Reason.join_messages(summary, cause.reason))


def _check_patient_exists(store: Store, patient: str) -> None:
    """Raise `NotFoundError` for an unknown id, so that no patient is created by accident."""
    store.details(patient)


def _get_form_item(items: list[str] | None, index: int) -> str | None:
    """Return an item of a repeated form field, or None if it is missing or empty."""
    if items is None or index >= len(items):
        return None
    return items[index] or None


def _read_upload(file: UploadFile, date_text: str | None, eye_text: str | None) -> IncomingFile:
    filename = file.filename or _DEFAULT_FILENAME
    content = file.file.read()
    date = parse_past_date(date_text) if date_text else None
    side = parse_side(eye_text)
    return IncomingFile(filename, content, date, side, hold_if_undated=True)


def _amend_photo(store: Store, update: PhotoUpdate, assignment: PhotoAssignment) -> Ingested:
    if not update.is_new:
        _check_patient_exists(store, update.target_patient or assignment.patient)
    return store.amend(
        update.photo_id,
        patient=update.target_patient or None,
        eye=update.eye or None,
        date=update.date or None,
        revision=update.revision,
    )


def _undo_update(
    store: Store, update: PhotoUpdate, assignment: PhotoAssignment, entry: _UndoEntry | None
) -> Ingested:
    """Undo `entry` if this user made it, and its result is still the current `assignment`."""
    if entry is None or entry.user != store.user or entry.assignment_after != assignment:
        raise StaleError(
            f"The change to photograph {update.photo_id} can no longer be undone. "
            "Change its patient, eye or date instead."
        )
    return store.restore_assignment(
        update.photo_id, entry.assignment_before, revision=update.revision
    )


def _build_ingest_response(results: Sequence[Ingested]) -> ActionResponse:
    """Describe ingested or amended photographs, and redirect to the first one's eye."""
    messages = [append_remedy(message) for message in format_ingest_messages(results)]
    for result in results:
        if result.status == PhotoStatus.STORED:
            messages.append(_format_stored_message(result))
    has_hold = any(result.hold and result.status != PhotoStatus.REMOVED for result in results)
    return ActionResponse(
        messages=messages,
        tone="held" if has_hold else "done",
        redirect_url=build_patient_url(results[0].patient, results[0].eye),
    )


def _format_stored_message(result: Ingested) -> str:
    lesion_count = formatting.pluralize(result.lesion_count or 0, "lesion")
    area = formatting.format_area(result.area_mm2)
    return (
        f"{result.file} is stored under {result.patient}: {result.eye} eye, {result.date}. "
        f"Its visit has {lesion_count}, {area} mm²."
    )
