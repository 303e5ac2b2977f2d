"""The format-independent content of a report, from which HTML, PDF and DICOM are rendered."""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tracker import formatting
from tracker.records import CHANGE_VERDICTS, EyeRecord, IntervalRecord, Side
from tracker.reports import charts, summary, tables
from tracker.reports.drawing import (
    GAIN_RGB,
    LOSS_RGB,
    draw_grid,
    draw_outlines,
    draw_scale_bar,
    fill_polygons,
)
from tracker.reports.images import Canvas, draw_visit, encode_jpeg, list_included_observations
from tracker.reports.summary import EyeSummary, LatestValue
from tracker.reports.tables import Table
from tracker.services.patient_record import PatientRecord

IMAGE_SIZE_PX = 900
MIN_DECODED_SIDE_PX = 2 * IMAGE_SIZE_PX  # for the annotated images, which magnify the macula
ANNOTATED_JPEG_QUALITY = 90
MACULA_SIDE_MM = 7.0  # the 6 mm ETDRS grid plus a margin
# With more visits than this, the flicker images are reduced to keep the HTML file under 10 MB.
MAX_FULL_SIZE_IMAGES = 40
MAX_TREATMENTS = 3


@dataclass(frozen=True)
class EncodedImage:
    """An encoded image and its caption."""

    caption: str
    data: bytes  # JPEG for a photograph, PNG for a chart


@dataclass(frozen=True)
class EyePage:
    """The content of one eye's page."""

    summary: EyeSummary
    latest_values: list[LatestValue]
    treatments: list[str]  # the latest `MAX_TREATMENTS`
    comment: str | None
    large_images: list[EncodedImage] = field(default_factory=list)  # two, side by side
    small_images: list[EncodedImage] = field(default_factory=list)
    grid_chart: EncodedImage | None = None
    trend_chart: EncodedImage | None = None
    flicker_images: list[EncodedImage] = field(default_factory=list)  # one per visit, registered
    provenance: str = ""  # method, versions and camera


class TitledTable(NamedTuple):
    """A table of a report's appendix."""

    title: str
    table: Table


@dataclass(frozen=True)
class Report:
    """The content of a patient's report."""

    patient_id: str
    demographics: str  # name, birth date and sex, where known
    created_on: dt.date
    pages: list[EyePage]
    tables: list[TitledTable]


class _AnnotatedImages(NamedTuple):
    macula_images: list[EncodedImage]  # the earlier visit's, if any, then the latest visit's
    full_field_image: EncodedImage  # of the latest visit


def build_report(
    record: PatientRecord, *, is_interactive: bool, full: bool = False, comment: str | None = None
) -> Report:
    """Assemble the content of a patient's report.

    Parameters
    ----------
    record
        The patient.
    is_interactive
        Include the flicker images and the tables of held photographs, notes and visits.
    full
        Include those tables, and the table of each eye's lesions.
    comment
        Text that replaces each eye's latest stored comment.
    """
    flicker_size_px = _compute_flicker_size_px(record) if is_interactive else None
    pages = [
        _build_eye_page(record, eye_summary, comment, flicker_size_px)
        for eye_summary in summary.build_summaries(record)
    ]
    has_appendix = full or is_interactive
    return Report(
        patient_id=record.name,
        demographics=formatting.format_demographics(record.worklist_row),
        created_on=dt.date.today(),
        pages=pages,
        tables=_build_appendix(record, include_lesions=full) if has_appendix else [],
    )


def render_trend_chart(record: PatientRecord, side: Side | None) -> EncodedImage | None:
    """Plot an eye's area and clinical values over time. Return None if no series has two dates."""
    history = record.eyes[side].history if side in record.eyes else []
    values = [value for value in record.values if value.eye in (side, None)]
    chart = charts.plot_trend(history, values, summary.list_treatments(record, side))
    return EncodedImage(chart.legend, chart.png) if chart else None


def render_grid_chart(
    eye: EyeRecord, visit_index: int, interval: IntervalRecord | None
) -> EncodedImage:
    """Plot each ETDRS field's area at `eye.visits[visit_index]`, and its change in `interval`."""
    areas_mm2 = [field_area.area_mm2 for field_area in eye.visits[visit_index].fields]
    caption = "Exudate in each ETDRS field, mm²"
    changes_mm2 = None
    if interval and interval.change_map:
        changes_mm2 = interval.change_map.field_changes
        if any(changes_mm2):
            caption += f", over its change since {interval.before.date}"
    return EncodedImage(caption, charts.plot_etdrs_grid(eye.side, areas_mm2, changes_mm2))


def _compute_flicker_size_px(record: PatientRecord) -> int:
    image_count = sum(len(eye.visits) for eye in record.eyes.values())
    area_fraction = MAX_FULL_SIZE_IMAGES / max(image_count, 1)
    return round(IMAGE_SIZE_PX * min(1, area_fraction**0.5))


def _build_appendix(record: PatientRecord, *, include_lesions: bool) -> list[TitledTable]:
    """Return the tables that follow the eye pages, without the empty ones."""
    appendix = [
        TitledTable("Held photographs", tables.build_held_table(record)),
        TitledTable("Notes", tables.build_notes_table(record)),
    ]
    for side, eye in record.eyes.items():
        eye_name = formatting.format_eye_name(side)
        visits_table = tables.build_visits_table(eye.history)
        appendix.append(TitledTable(f"{eye_name}: visits", visits_table))
        if include_lesions:
            lesions_table = tables.build_lesions_table(eye.lesions)
            appendix.append(TitledTable(f"{eye_name}: lesions", lesions_table))
    return [entry for entry in appendix if entry.table.rows]


def _build_eye_page(
    record: PatientRecord, eye_summary: EyeSummary, comment: str | None, flicker_size_px: int | None
) -> EyePage:
    side = eye_summary.side
    treatments = summary.list_treatments(record, side)[-MAX_TREATMENTS:]
    page = EyePage(
        summary=eye_summary,
        latest_values=summary.list_latest_values(record, side),
        treatments=[f"{note.date} {note.text}" for note in treatments],
        comment=comment or summary.get_latest_comment(record, side),
        trend_chart=render_trend_chart(record, side),
    )
    if side not in record.eyes:
        return page

    eye = record.eyes[side]
    interval = _select_interval(record, eye)
    images = _render_annotated_images(record, eye, interval)
    if interval:
        large_images = images.macula_images
        small_images = [images.full_field_image]
    else:
        large_images = [*images.macula_images, images.full_field_image]
        small_images = []
    flicker_images = []
    if interval and flicker_size_px:
        flicker_images = _render_flicker_images(record, eye, flicker_size_px)
    visit = eye.history[-1]
    provenance = (
        f"Method {visit.method} {visit.version}, rules {eye.rules}. Camera: {visit.camera}."
    )
    return replace(
        page,
        large_images=large_images,
        small_images=small_images,
        grid_chart=render_grid_chart(eye, -1, interval) if eye.has_fovea else None,
        flicker_images=flicker_images,
        provenance=provenance,
    )


def _select_interval(record: PatientRecord, eye: EyeRecord) -> IntervalRecord | None:
    """Return the last interval, unless only the interval since the baseline shows change."""
    last_index = len(eye.visits) - 1
    if last_index == 0:
        return None
    previous_index = last_index - 1
    since_previous = record.get_interval(eye, previous_index, last_index)
    if since_previous.interval.verdict in CHANGE_VERDICTS or eye.baseline >= previous_index:
        return since_previous
    since_baseline = record.get_interval(eye, eye.baseline, last_index)
    return since_baseline if since_baseline.interval.verdict in CHANGE_VERDICTS else since_previous


def _render_annotated_images(
    record: PatientRecord, eye: EyeRecord, interval: IntervalRecord | None
) -> _AnnotatedImages:
    """Render the macula and the full field with the change in `interval`, or else with outlines."""
    latest_visit = eye.visits[-1]
    full_canvas = Canvas.from_eye(record, eye, IMAGE_SIZE_PX)
    macula_side_mm = MACULA_SIDE_MM if eye.has_fovea else 2 * MACULA_SIDE_MM
    macula_canvas = Canvas.from_centre((0, 0), macula_side_mm, IMAGE_SIZE_PX)
    macula_image, full_image = draw_visit(
        record, latest_visit, [macula_canvas, full_canvas], MIN_DECODED_SIDE_PX
    )

    def finalize_image(image: np.ndarray, canvas: Canvas, caption: str) -> EncodedImage:
        if eye.has_fovea:
            image = draw_grid(image, canvas)
        draw_scale_bar(image, canvas)
        return EncodedImage(caption, encode_jpeg(image, ANNOTATED_JPEG_QUALITY))

    if interval is None or interval.change_map is None:
        observations = list_included_observations(latest_visit)
        outlines = [polygon for observation in observations for polygon in observation.outline]
        caption = f"The macula on {latest_visit.key.date}"
        if outlines:
            caption += ", exudate outlined"
        macula_image = draw_outlines(macula_image, macula_canvas, outlines)
        full_image = draw_outlines(full_image, full_canvas, outlines)
        return _AnnotatedImages(
            [finalize_image(macula_image, macula_canvas, caption)],
            finalize_image(full_image, full_canvas, "The whole photograph"),
        )

    change_map = interval.change_map
    earlier_visit = next(visit for visit in eye.visits if visit.key == interval.before)
    (earlier_image,) = draw_visit(record, earlier_visit, [macula_canvas], MIN_DECODED_SIDE_PX)
    earlier_image = fill_polygons(earlier_image, macula_canvas, change_map.lost, LOSS_RGB)
    macula_image = fill_polygons(macula_image, macula_canvas, change_map.gained, GAIN_RGB)
    full_image = fill_polygons(full_image, full_canvas, change_map.lost, LOSS_RGB)
    full_image = fill_polygons(full_image, full_canvas, change_map.gained, GAIN_RGB)

    earlier_label = "Baseline" if earlier_visit.is_baseline else "Before"
    earlier_caption = f"{earlier_label}, {interval.before.date}"
    if change_map.lost:
        earlier_caption += ". Pale blue: exudate since lost"
    latest_caption = f"Now, {interval.after.date}"
    if change_map.gained:
        latest_caption += ". Purple: exudate gained"
    return _AnnotatedImages(
        [
            finalize_image(earlier_image, macula_canvas, earlier_caption),
            finalize_image(macula_image, macula_canvas, latest_caption),
        ],
        finalize_image(full_image, full_canvas, "The whole photograph now"),
    )


def _render_flicker_images(
    record: PatientRecord, eye: EyeRecord, size_px: int
) -> list[EncodedImage]:
    canvas = Canvas.from_eye(record, eye, size_px)
    images = []
    for visit in eye.visits:
        (image,) = draw_visit(record, visit, [canvas], IMAGE_SIZE_PX)
        images.append(EncodedImage(str(visit.key.date), encode_jpeg(image)))
    return images
