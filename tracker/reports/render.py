"""Render reports and lesion strips, and write them to files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from tracker.errors import InputError
from tracker.io.atomic_write import SOFTWARE_SIGNATURE, open_atomic
from tracker.records import Side
from tracker.reports.content import IMAGE_SIZE_PX, build_report
from tracker.reports.images import draw_visit
from tracker.reports.strips import LesionStrip, select_visit_indices
from tracker.services.notes import validate_note_text
from tracker.services.patient_record import PatientRecord

REPORT_SUFFIXES = (".html", ".pdf", ".dcm")
PAPER_SIZES = ("a4", "letter")
DEFAULT_PAPER_SIZE = "a4"


def render_report(
    record: PatientRecord,
    suffix: str,
    paper: str = DEFAULT_PAPER_SIZE,
    *,
    full: bool = False,
    comment: str | None = None,
) -> bytes:
    """Render a patient's report as the content of a file.

    Parameters
    ----------
    record
        The patient.
    suffix
        The file format, one of `REPORT_SUFFIXES`.
    paper
        The page size of a PDF or DICOM report, one of `PAPER_SIZES`.
    full
        Append all tables.
    comment
        Text that replaces each eye's latest stored comment.
    """
    if suffix not in REPORT_SUFFIXES:
        raise InputError(
            f"Unsupported report suffix {suffix!r}. Use one of: {', '.join(REPORT_SUFFIXES)}."
        )
    if paper.lower() not in PAPER_SIZES:
        raise InputError(f"Unknown paper size {paper!r}. Use one of: {', '.join(PAPER_SIZES)}.")
    if comment:
        comment = validate_note_text(comment)
    report = build_report(record, is_interactive=suffix == ".html", full=full, comment=comment)

    # Each format's library is slow to import, so only the requested one is imported.
    if suffix == ".html":
        from tracker.reports.html import render_html

        return render_html(report)

    from tracker.reports.pdf import render_pdf

    pdf = render_pdf(report, paper.lower())
    if suffix == ".pdf":
        return pdf

    from tracker.reports import dicom

    dataset = dicom.encapsulate_pdf(pdf, dicom.build_header(record), is_signed=record.is_signed)
    return dicom.serialize_dataset(dataset)


def render_eye_pages(record: PatientRecord) -> dict[Side | None, bytes]:
    """Render each eye's page as a separate PDF."""
    from tracker.reports.pdf import render_pdf

    report = build_report(record, is_interactive=False)
    return {
        page.summary.side: render_pdf(replace(report, pages=[page]), DEFAULT_PAPER_SIZE)
        for page in report.pages
    }


def write_report(
    record: PatientRecord, output_path: Path, paper: str, *, full: bool, comment: str | None
) -> None:
    """Write a report atomically, in the format of the path's suffix. See `render_report`."""
    data = render_report(record, output_path.suffix.lower(), paper, full=full, comment=comment)
    with open_atomic(output_path) as file:
        file.write(data)


def draw_strip(record: PatientRecord, side: Side, lesion_id: int) -> np.ndarray:
    """Draw a lesion's captioned close-ups side by side, as (rows, columns, 3) uint8 RGB."""
    eye = record.eye(side)
    strip = LesionStrip(eye, lesion_id)
    tiles = []
    for visit_index in select_visit_indices(len(eye.visits)):
        (image,) = draw_visit(record, eye.visits[visit_index], [strip.canvas], IMAGE_SIZE_PX)
        tiles.append(strip.draw_tile(image, visit_index))
    return np.hstack(tiles)


def write_strip(record: PatientRecord, side: Side, lesion_id: int, output_path: Path) -> None:
    """Write the result of `draw_strip` atomically, as a PNG file."""
    if output_path.suffix.lower() != ".png":
        raise InputError(f"A strip is a PNG image, so the output {output_path} must end in .png.")
    image = Image.fromarray(draw_strip(record, side, lesion_id))
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", SOFTWARE_SIGNATURE)
    with open_atomic(output_path) as file:
        image.save(file, "PNG", pnginfo=metadata)
