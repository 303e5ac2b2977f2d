"""Render a report as PDF: one page for each eye, followed by any tables.

Lengths and font sizes are in points.
"""

import io
import textwrap
from typing import Any, NamedTuple

from reportlab import rl_config
from reportlab.lib import pagesizes
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    Flowable,
    HRFlowable,
    Image,
    KeepInFrame,
    PageBreak,
    SimpleDocTemplate,
)
from reportlab.platypus import Table as PdfTable

from tracker import formatting
from tracker.records import DISCLAIMER, Involvement, Verdict
from tracker.reports.charts import GAIN_COLOUR, LOSS_COLOUR, MUTED_COLOUR, TEXT_COLOUR
from tracker.reports.content import EncodedImage, EyePage, Report
from tracker.reports.pdf_text import (
    BOLD_FONT,
    REGULAR_FONT,
    create_paragraph,
    register_fonts,
    to_visual_order,
)
from tracker.reports.summary import EyeSummary
from tracker.reports.tables import Table


class _BannerColours(NamedTuple):
    border: str
    background: str


PAGE_SIZES = {"a4": pagesizes.A4, "letter": pagesizes.LETTER}
MARGIN = 13 * mm
HEADER_HEIGHT = 9 * mm
FRAME_PADDING = 6  # ReportLab's default, on each side of the page's frame
COLUMN_GAP = 6

ALERT_COLOUR = "#b3261e"
SHADING_COLOUR = "#f0f2f5"
RULE_COLOUR = "#d5dae0"
BANNER_COLOURS: dict[str, _BannerColours] = {
    Involvement.WITHIN_500UM: _BannerColours(ALERT_COLOUR, "#fbe4e1"),
    Involvement.WITHIN_1DD: _BannerColours("#c77700", "#fff1d6"),
}
DEFAULT_BANNER_COLOURS = _BannerColours(MUTED_COLOUR, SHADING_COLOUR)
VERDICT_COLOURS: dict[str, str] = {
    Verdict.PROGRESSED: GAIN_COLOUR,
    Verdict.MIXED: GAIN_COLOUR,
    Verdict.REGRESSED: LOSS_COLOUR,
}

# Lengths of text, in characters.
MAX_TREATMENT_LENGTH = 90
MAX_COLUMN_LENGTH = 60
COLUMN_PADDING_LENGTH = 3
MAX_UNWRAPPED_COLUMN_LENGTH = 24
# These limit the unwrapped columns of a table that also has wrapped ones.
MAX_CHARACTER_WIDTH = 3.9
MAX_UNWRAPPED_WIDTH_FRACTION = 0.8

# Cell ranges of ReportLab's style commands, as their first and last (column, row).
_ALL_CELLS = ((0, 0), (-1, -1))
_HEADER_ROW = ((0, 0), (-1, 0))
_COMPACT_STYLE = [
    ("VALIGN", *_ALL_CELLS, "TOP"),
    ("LEFTPADDING", *_ALL_CELLS, 1),
    ("RIGHTPADDING", *_ALL_CELLS, 1),
    ("TOPPADDING", *_ALL_CELLS, 1),
    ("BOTTOMPADDING", *_ALL_CELLS, 1),
]


def render_pdf(report: Report, paper: str) -> bytes:
    """Render a report as PDF. `paper` is a key of `PAGE_SIZES`."""
    register_fonts()
    rl_config.useA85 = 0  # ASCII85 encoding of images is slow, and increases their size.
    buffer = io.BytesIO()
    document = SimpleDocTemplate(
        buffer,
        pagesize=PAGE_SIZES[paper],
        title="Exudate report",
        invariant=True,
        topMargin=MARGIN + HEADER_HEIGHT,
        leftMargin=MARGIN,
        rightMargin=MARGIN,
        bottomMargin=MARGIN,
    )
    content_width = document.width - 2 * FRAME_PADDING
    content_height = document.height - 2 * FRAME_PADDING

    flowables: list[Flowable] = []
    for page in report.pages:
        page_flowables = _build_eye_page(page, content_width)
        flowables.append(KeepInFrame(content_width, content_height, page_flowables, mode="shrink"))
        flowables.append(PageBreak())
    for title, table in report.tables:
        flowables.append(_create_heading(title))
        flowables.append(_build_table(table, content_width))
    if not flowables:
        flowables.append(create_paragraph("This patient has no photographs."))

    def draw_page_margins(canvas: Canvas, _document: SimpleDocTemplate) -> None:
        _draw_header_and_footer(canvas, report, PAGE_SIZES[paper], content_width)

    document.build(flowables, onFirstPage=draw_page_margins, onLaterPages=draw_page_margins)
    return buffer.getvalue()


def _draw_header_and_footer(
    canvas: Canvas, report: Report, page_size: tuple[float, float], content_width: float
) -> None:
    """Draw the patient's identity, the report's date and the page number."""
    page_width, page_height = page_size
    top = page_height - MARGIN
    right = page_width - MARGIN - FRAME_PADDING

    identity = create_paragraph(
        report.demographics, 9, bold_prefix=report.patient_id, prefix_font_size=13
    )
    box_width = 0.76 * content_width
    box_height = 11 * mm
    identity_box = KeepInFrame(box_width, box_height, [identity], mode="shrink")
    identity_box.wrapOn(canvas, box_width, box_height)
    identity_box.drawOn(canvas, MARGIN + FRAME_PADDING, top - 7 * mm)

    canvas.setFont(REGULAR_FONT, 7.5)
    canvas.drawRightString(right, top - 5.5 * mm, f"Exudate report of {report.created_on}")
    canvas.drawRightString(right, 8 * mm, f"Page {canvas.getPageNumber()}")


def _build_eye_page(page: EyePage, width: float) -> list[Flowable]:
    flowables = _build_summary(page.summary)

    if page.large_images:
        half_width = (width - 2 * COLUMN_GAP) / 2
        cells = [_build_figure(image, half_width, half_width) for image in page.large_images]
        flowables.append(_build_row(cells, half_width))

    third_width = (width - 3 * COLUMN_GAP) / 3
    small_images = list(page.small_images)
    if page.grid_chart:
        small_images.append(page.grid_chart)
    cells = [_build_figure(image, third_width, 0.85 * third_width) for image in small_images]
    cells.append(_build_clinical_context(page))
    flowables.append(_build_row(cells, third_width))

    if page.trend_chart:
        chart_width = width - COLUMN_GAP
        figure = _build_figure(page.trend_chart, chart_width, max_height=width)
        flowables.append(_build_row([figure], chart_width))

    flowables.append(HRFlowable("100%", 0.5, color=RULE_COLOUR, spaceBefore=4, spaceAfter=4))
    if page.comment:
        flowables.append(create_paragraph(page.comment, 8.5, bold_prefix="Comment:", spaceAfter=3))
    flowables.append(create_paragraph("", 8.5, bold_prefix=page.summary.signature))
    footnote = f"{DISCLAIMER} {page.provenance}"
    flowables.append(create_paragraph(footnote, 6.5, textColor=MUTED_COLOUR, spaceBefore=4))
    return flowables


def _build_summary(summary: EyeSummary) -> list[Flowable]:
    flowables: list[Flowable] = [_build_banner(summary)]
    for index, verdict in enumerate(summary.verdicts):
        is_primary = index == 0
        font_size = 12 if is_primary else 9.5
        colour = VERDICT_COLOURS.get(verdict.verdict, TEXT_COLOUR)
        flowables.append(_create_heading(verdict.title, font_size, textColor=colour))
        if is_primary and summary.ledger:
            flowables.append(create_paragraph(summary.ledger, 8.5))
        flowables.append(create_paragraph(verdict.reason, 7.5, textColor=MUTED_COLOUR))
    for flag in summary.flags:
        flowables.append(
            _create_heading(f"▲ {flag.text}", 9, textColor=ALERT_COLOUR, spaceBefore=3)
        )
    for caution in summary.cautions:
        flowables.append(create_paragraph(caution, 7.5, backColor=SHADING_COLOUR, spaceBefore=3))
    return flowables


def _build_banner(summary: EyeSummary) -> PdfTable:
    colours = BANNER_COLOURS.get(summary.involvement, DEFAULT_BANNER_COLOURS)
    cell = [
        create_paragraph("", 9, bold_prefix=formatting.format_eye_name(summary.side)),
        create_paragraph("", 15, bold_prefix=summary.headline),
        create_paragraph(summary.metrics, 8.5),
    ]
    style = [
        ("LINEBEFORE", *_ALL_CELLS, 4, colours.border, "butt"),
        ("BACKGROUND", *_ALL_CELLS, colours.background),
        ("LEFTPADDING", *_ALL_CELLS, 9),
        ("BOTTOMPADDING", *_ALL_CELLS, 5),
    ]
    return PdfTable([[cell]], ["100%"], style=style)


def _build_clinical_context(page: EyePage) -> list[Flowable]:
    flowables = []
    if page.latest_values:
        flowables.append(_create_heading("Latest values", 8, spaceBefore=0))
    for value in page.latest_values:
        flowables.append(create_paragraph(f"{value.text}, {value.date}", bold_prefix=value.name))
    if page.treatments:
        flowables.append(_create_heading("Latest treatments", 8))
    for treatment in page.treatments:
        shortened = textwrap.shorten(treatment, MAX_TREATMENT_LENGTH, placeholder="…")
        flowables.append(create_paragraph(shortened, 7.5))
    return flowables


def _create_heading(text: str, font_size: float = 10, **style_options: Any) -> Flowable:
    style_options.setdefault("spaceBefore", 6)
    style_options.setdefault("spaceAfter", 2)
    return create_paragraph("", font_size, bold_prefix=text, **style_options)


def _build_figure(image: EncodedImage, max_width: float, max_height: float) -> list[Flowable]:
    """Return an image that is scaled to fit, followed by its caption."""
    width_px, height_px = ImageReader(io.BytesIO(image.data)).getSize()
    scale = min(max_width / width_px, max_height / height_px)
    return [
        Image(io.BytesIO(image.data), scale * width_px, scale * height_px, hAlign="LEFT"),
        create_paragraph(image.caption, 7, textColor=MUTED_COLOUR, spaceBefore=1),
    ]


def _build_row(cells: list[list[Flowable]], cell_width: float) -> PdfTable:
    style = [
        *_COMPACT_STYLE,
        ("LEFTPADDING", *_ALL_CELLS, 0),
        ("RIGHTPADDING", *_ALL_CELLS, COLUMN_GAP),
    ]
    return PdfTable([cells], cell_width + COLUMN_GAP, style=style, spaceBefore=5)


def _build_table(table: Table, width: float) -> PdfTable:
    column_lengths = []
    for column in zip(table.header, *table.rows, strict=True):
        text_length = max(len(to_visual_order(text)) for text in column)
        column_lengths.append(min(text_length, MAX_COLUMN_LENGTH) + COLUMN_PADDING_LENGTH)

    cells = [[to_visual_order(text) for text in table.header]]
    for row in table.rows:
        cells.append(list(map(_create_cell, row, column_lengths)))
    style = [
        *_COMPACT_STYLE,
        ("FONT", *_ALL_CELLS, REGULAR_FONT, 7),
        ("FONT", *_HEADER_ROW, BOLD_FONT, 6.5),
        ("LINEBELOW", *_ALL_CELLS, 0.3, RULE_COLOUR),
    ]
    column_widths = _compute_column_widths(column_lengths, width)
    return PdfTable(cells, column_widths, style=style, repeatRows=1, splitInRow=1)


def _is_wrapped(column_length: int) -> bool:
    # Wrapping needs a paragraph in each cell, which would make a table of 500 lesions slow.
    return column_length > MAX_UNWRAPPED_COLUMN_LENGTH


def _create_cell(text: str, column_length: int) -> Flowable | str:
    return create_paragraph(text, 7) if _is_wrapped(column_length) else to_visual_order(text)


def _compute_column_widths(column_lengths: list[int], table_width: float) -> list[float]:
    """Size the unwrapped columns first, and divide the remaining width among the wrapped ones."""
    wrapped_length = sum(filter(_is_wrapped, column_lengths))
    unwrapped_length = sum(column_lengths) - wrapped_length
    if not wrapped_length:
        character_width = table_width / unwrapped_length
        return [length * character_width for length in column_lengths]

    max_unwrapped_width = MAX_UNWRAPPED_WIDTH_FRACTION * table_width
    character_width = min(MAX_CHARACTER_WIDTH, max_unwrapped_width / unwrapped_length)
    wrapped_character_width = (table_width - character_width * unwrapped_length) / wrapped_length
    return [
        length * (wrapped_character_width if _is_wrapped(length) else character_width)
        for length in column_lengths
    ]
