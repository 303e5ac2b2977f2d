"""Routes that render the images and charts of a patient's page."""

from fastapi import APIRouter, Response

from tracker.errors import NotFoundError
from tracker.io.images import decode_image
from tracker.records import PhotoStatus, Side
from tracker.reports import content
from tracker.reports.images import Canvas, draw_visit, encode_jpeg
from tracker.reports.render import draw_strip
from tracker.services.patient_record import get_visit_index
from tracker.web.dependencies import AuditedPatientId, PatientRecordDep, StoreDep

PREVIEW_SIZE_PX = 1200
MAX_IMAGE_SIZE_PX = 8192  # the largest size that every browser can draw
THUMBNAIL_SIZE_PX = 350
REVIEW_JPEG_QUALITY = 93

router = APIRouter()


@router.get("/visit.jpg")
def render_visit_image(
    record: PatientRecordDep, eye: Side, visit: int, full: bool = False
) -> Response:
    """Render a visit in eye coordinates; with `full`, at the resolution of its photographs."""
    eye_record = record.eye(eye)
    visit_index = get_visit_index(eye_record, visit)
    if full:
        full_size_px = Canvas.compute_full_resolution_px(record, eye_record, visit_index)
        canvas_size_px = min(full_size_px, MAX_IMAGE_SIZE_PX)
        min_decoded_side_px = MAX_IMAGE_SIZE_PX
    else:
        canvas_size_px = PREVIEW_SIZE_PX
        min_decoded_side_px = content.IMAGE_SIZE_PX
    canvas = Canvas.from_eye(record, eye_record, canvas_size_px)
    (image,) = draw_visit(record, eye_record.visits[visit_index], [canvas], min_decoded_side_px)
    return Response(encode_jpeg(image, REVIEW_JPEG_QUALITY), media_type="image/jpeg")


@router.get("/photo.jpg")
def render_thumbnail(store: StoreDep, patient: AuditedPatientId, photo: int) -> Response:
    """Render a thumbnail of one of the patient's original photographs."""
    patient_photos = store.photos(patient) + store.photos(patient, status=PhotoStatus.REMOVED)
    filenames_by_id = {row.photo: row.file for row in patient_photos}
    filename = filenames_by_id.get(photo)
    if not filename:
        raise NotFoundError(f"{patient!r} has no photograph {photo}.")
    image = decode_image(store.original(photo), filename, THUMBNAIL_SIZE_PX)
    return Response(encode_jpeg(image.pixels), media_type="image/jpeg")


@router.get("/strip.jpg")
def render_lesion_strip(record: PatientRecordDep, eye: Side, lesion: int) -> Response:
    """Render a lesion's close-up at each visit."""
    image = draw_strip(record, eye, lesion)
    return Response(encode_jpeg(image, REVIEW_JPEG_QUALITY), media_type="image/jpeg")


@router.get("/chart.png")
def render_grid_chart(record: PatientRecordDep, eye: Side, before: int, after: int) -> Response:
    """Render the ETDRS grid of the later of two visits, with the change between them."""
    eye_record = record.eye(eye)
    before_index = get_visit_index(eye_record, before)
    after_index = get_visit_index(eye_record, after)
    earlier_index, later_index = sorted((before_index, after_index))
    interval_record = None
    if earlier_index < later_index:
        interval_record = record.get_interval(eye_record, earlier_index, later_index)
    chart = content.render_grid_chart(eye_record, later_index, interval_record)
    return Response(chart.data, media_type="image/png")


@router.get("/trend.png")
def render_trend_chart(record: PatientRecordDep, eye: Side) -> Response:
    """Render an eye's exudate area and clinical values over time."""
    chart = content.render_trend_chart(record, eye)
    if not chart:
        raise NotFoundError(f"A trend of the {eye} eye requires measurements on two dates.")
    return Response(chart.data, media_type="image/png")
