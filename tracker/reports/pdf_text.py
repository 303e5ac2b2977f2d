"""Typeset arbitrary text in a PDF: escape missing glyphs, and reorder right-to-left scripts."""

import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import simpleSplit
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Flowable, Paragraph

from tracker import formatting
from tracker.reports.charts import TEXT_COLOUR

REGULAR_FONT = "DejaVuSans"
BOLD_FONT = "DejaVuSans-Bold"
LINE_SPACING = 1.28  # as a multiple of the font size
_RIGHT_TO_LEFT_CLASSES = ("R", "AL")  # Unicode bidirectional classes


class _DeferredParagraph(Flowable):
    """A paragraph that is built when ReportLab provides the available width."""

    def __init__(
        self, build_paragraph: Callable[[float], Paragraph], style: ParagraphStyle
    ) -> None:
        super().__init__()
        self._build_paragraph = build_paragraph
        self.style = style

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        self._paragraph = self._build_paragraph(width)
        self.width, self.height = self._paragraph.wrap(width, height)
        return self.width, self.height

    def split(self, width: float, height: float) -> list[Flowable]:
        return self._build_paragraph(width).split(width, height)

    def draw(self) -> None:
        self._paragraph.drawOn(self.canv, 0, 0)


@cache
def register_fonts() -> set[int]:
    """Register Matplotlib's fonts with ReportLab, and return the code points that both cover."""
    font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    regular_font = TTFont(REGULAR_FONT, font_directory / f"{REGULAR_FONT}.ttf")
    bold_font = TTFont(BOLD_FONT, font_directory / f"{BOLD_FONT}.ttf")
    pdfmetrics.registerFont(regular_font)
    pdfmetrics.registerFont(bold_font)
    return set(regular_font.face.charToGlyph) & set(bold_font.face.charToGlyph)


def to_visual_order(line: str) -> str:
    """Return the shaped characters of one line in drawing order, from left to right."""
    shaped_line = _convert_to_glyphs(line)
    return _apply_bidi_algorithm(shaped_line, paragraph=shaped_line)


def create_paragraph(
    text: str,
    font_size: float = 8,
    *,
    bold_prefix: str = "",
    prefix_font_size: float | None = None,
    **style_options: Any,
) -> Flowable:
    """Create a paragraph from text without markup.

    Parameters
    ----------
    text
        The text. Its line breaks are preserved.
    font_size
        In points.
    bold_prefix
        Text that precedes `text`, in bold.
    prefix_font_size
        In points. The default is `font_size`.
    **style_options
        Attributes of a ReportLab `ParagraphStyle`.
    """
    prefix_size = prefix_font_size or font_size
    style_options.setdefault("leading", LINE_SPACING * prefix_size)
    style_options.setdefault("textColor", TEXT_COLOUR)
    style = ParagraphStyle("", fontName=REGULAR_FONT, fontSize=font_size, **style_options)
    visual_prefix = to_visual_order(bold_prefix)
    prefix_markup = ""
    if bold_prefix:
        prefix_markup = (
            f'<font name="{BOLD_FONT}" size="{prefix_size}">{escape(visual_prefix)}</font> '
        )
    shaped_lines = [_convert_to_glyphs(line) for line in text.splitlines()]

    def join_lines(lines: list[str]) -> Paragraph:
        return Paragraph(prefix_markup + "<br/>".join(map(escape, lines)), style)

    if not _has_right_to_left_text(text):
        return join_lines(shaped_lines)

    # Lines must be wrapped before they are reordered, or the end of a sentence would come first.
    prefix_width = pdfmetrics.stringWidth(f"{visual_prefix}  ", BOLD_FONT, prefix_size)

    def wrap_and_reorder(available_width: float) -> Paragraph:
        text_width = max(available_width - prefix_width, available_width / 2)
        visual_lines = []
        for shaped_line in shaped_lines:
            for wrapped_line in simpleSplit(shaped_line, REGULAR_FONT, font_size, text_width):
                visual_lines.append(_apply_bidi_algorithm(wrapped_line, paragraph=shaped_line))
        return join_lines(visual_lines)

    return _DeferredParagraph(wrap_and_reorder, style)


def _has_right_to_left_text(text: str) -> bool:
    if text.isascii():
        return False
    return any(unicodedata.bidirectional(character) in _RIGHT_TO_LEFT_CLASSES for character in text)


def _convert_to_glyphs(text: str) -> str:
    """Convert Arabic letters to their contextual forms, and escape characters without a glyph."""
    if _has_right_to_left_text(text):
        from arabic_reshaper import ArabicReshaper

        options = {"delete_harakat": False, "ARABIC LIGATURE ALLAH": False}
        text = ArabicReshaper(options).reshape(text)
    return formatting.escape_control_characters(
        text, lambda character: ord(character) in register_fonts()
    )


def _apply_bidi_algorithm(line: str, paragraph: str) -> str:
    """Reorder `line` for display, in the base direction of the `paragraph` that contains it."""
    if not _has_right_to_left_text(paragraph):
        return line
    from bidi import algorithm

    base_direction = "R" if algorithm.get_base_level(paragraph) else "L"
    return str(algorithm.get_display(line, base_dir=base_direction))
