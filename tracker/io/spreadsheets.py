"""Reading of CSV files and workbooks as rows of the text that a spreadsheet program displays."""

import csv
import datetime as dt
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tracker.errors import InputError
from tracker.io.validation import MAX_BYTES, has_image_suffix, read_file

Row = list[str]

MAX_TITLE_ROWS = 30  # The header must be within this many rows of the top.
MAX_CELLS = 10_000_000

_CSV_DELIMITERS = ",;\t"
_MAX_EXACT_DIGITS = 15  # A spreadsheet program replaces any further digits of a number by 0.
_STYLES_MEMBER = "xl/styles.xml"
_WORKSHEET_MEMBER_PATTERN = re.compile(r"xl/worksheets/[^/]+\.xml$")
# One token of a number format. The three groups are quoted text, an escaped character and a symbol.
_FORMAT_TOKEN_PATTERN = re.compile(
    r'"([^"]*)"'
    r"|\\(.)"
    r"|\[[^\]]*\]|[_*]."  # A colour or padding, which displays no text.
    r"|(.)"
)
# The symbols of decimal, thousands, fraction, percentage and scientific formats.
_NON_INTEGER_FORMAT_PATTERN = re.compile(r"[.,?%/]|[Ee][+-]")


class InexactText(str):
    """A cell's value that may differ from the text the sheet displays, and so cannot be an id."""


@dataclass(frozen=True)
class Sheet:
    """One table, with its cells as text."""

    name: str  # Empty for a CSV file.
    rows: list[Row]
    is_hidden: bool = False


def read_sheets(path: Path, is_header: Callable[[Row], bool]) -> list[Sheet]:
    """Read every sheet of an .xlsx workbook, or the single table of a CSV file.

    Parameters
    ----------
    path : Path
        The file. Its format is detected from its content.
    is_header : callable
        Returns whether a row is the header. A CSV file is split at the first delimiter that
        produces a header. If none does, the result is empty.
    """
    content = read_file(path)
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return _read_csv(path, content, is_header)
    try:
        # openpyxl warns about the workbook features that it discards.
        with warnings.catch_warnings(action="ignore"):
            return list(_iter_workbook_sheets(path, content))
    except InputError:
        raise
    except Exception as error:  # The two readers' exceptions have no narrower common base class.
        raise InputError(
            f"{path} cannot be read as a workbook ({str(error)[:80]}). "
            "Save it as CSV UTF-8 or .xlsx."
        ) from error


def _read_csv(path: Path, content: bytes, is_header: Callable[[Row], bool]) -> list[Sheet]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is neither UTF-8 text nor an .xlsx workbook. Save it as CSV UTF-8 or .xlsx."
        ) from error
    lines = io.StringIO(text, newline="").readlines()
    for delimiter in _CSV_DELIMITERS:
        for line in lines[:MAX_TITLE_ROWS]:
            row = _parse_csv_row([line], delimiter)
            if row and is_header(row):
                return [Sheet("", list(_iter_csv_rows(path, lines, delimiter)))]
    return []


def _parse_csv_row(lines: list[str], delimiter: str, *, strict: bool = False) -> Row | None:
    """Return the first row in `lines`, or None if it is malformed."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict))
    except csv.Error:
        return None


def _iter_csv_rows(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start_index = 0  # Of the current row's first line.
    try:
        for row in reader:
            row_lines = lines[start_index : reader.line_num]
            if _has_unclosed_quote(row, row_lines, delimiter):
                raise csv.Error
            yield [cell.strip() for cell in row]
            start_index = reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {start_index + 1}: a quote is never closed, so the following rows "
            "would be read as one cell. Close or remove it."
        ) from None


def _has_unclosed_quote(row: Row, row_lines: list[str], delimiter: str) -> bool:
    """Return whether `row` spans several lines because of a missing closing quote.

    A quoted cell may span lines, provided that it is well formed and that its continuation lines
    name no image file.
    """
    if len(row_lines) <= 1:
        return False
    if not _parse_csv_row(row_lines, delimiter, strict=True):
        return True
    for cell in row:
        _, _, continuation = cell.partition("\n")
        if has_image_suffix(continuation):
            return True
    return False


def _iter_workbook_sheets(path: Path, content: bytes) -> Iterator[Sheet]:
    """Yield each non-empty worksheet.

    Calamine reads the values and the merged cells. Only openpyxl reads the number formats.
    """
    import openpyxl
    import python_calamine as calamine

    _check_workbook_size(path, content)
    value_workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    format_workbook = openpyxl.load_workbook(_strip_visual_styles(content), read_only=True)
    for metadata in value_workbook.sheets_metadata:
        if metadata.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        value_sheet = value_workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
        if not value_sheet.end:
            continue
        last_row_index, last_column_index = value_sheet.end
        row_count = last_row_index + 1
        column_count = last_column_index + 1
        if row_count * column_count > MAX_CELLS:
            raise _make_workbook_size_error(path)

        format_rows = format_workbook[metadata.name].iter_rows(
            min_row=1, max_row=row_count, min_col=1, max_col=column_count
        )
        value_rows: list[Any] = value_sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [
            _format_row(values, format_cells)
            for values, format_cells in zip(value_rows, format_rows, strict=True)
        ]
        _fill_merged_cells(rows, value_sheet.merged_cell_ranges, column_count)
        is_hidden = metadata.visible != calamine.SheetVisibleEnum.Visible
        yield Sheet(metadata.name, rows, is_hidden)


def _check_workbook_size(path: Path, content: bytes) -> None:
    """Raise `InputError` if a workbook is too large to load, without loading it."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    uncompressed_bytes = sum(member.file_size for member in archive.filelist)
    if uncompressed_bytes > MAX_BYTES:
        raise _make_workbook_size_error(path)
    for member_name in filter(_WORKSHEET_MEMBER_PATTERN.match, archive.namelist()):
        if _count_spanned_cells(archive, member_name) > MAX_CELLS:
            raise _make_workbook_size_error(path)


def _make_workbook_size_error(path: Path) -> InputError:
    return InputError(
        f"{path} is over the limit of 200 MB uncompressed or 10 million cells per sheet. "
        "Clear any stray cell far from the table, or split it."
    )


def _count_spanned_cells(archive: zipfile.ZipFile, member_name: str) -> int:
    """Count the cells from A1 to the last non-empty row and column. Calamine allocates them all."""
    from openpyxl.utils import coordinate_to_tuple

    row_count = 0
    column_count = 0
    with archive.open(member_name) as file:
        for _, element in ElementTree.iterparse(file):
            is_non_empty_cell = element.tag.endswith("}c") and len(element) > 0
            if is_non_empty_cell and (coordinate := element.get("r")):
                row_number, column_number = coordinate_to_tuple(coordinate)
                row_count = max(row_count, row_number)
                column_count = max(column_count, column_number)
            element.clear()
    return row_count * column_count


def _strip_visual_styles(content: bytes) -> io.BytesIO:
    """Return a copy of a workbook without its fonts and fills, some of which openpyxl rejects."""
    workbook_copy = io.BytesIO(content)
    with zipfile.ZipFile(workbook_copy, "a") as archive:
        if _STYLES_MEMBER in archive.namelist():
            styles = ElementTree.fromstring(archive.read(_STYLES_MEMBER))
            styles[:] = [child for child in styles if child.tag.endswith(("numFmts", "cellXfs"))]
            # Of two members with the same name, `zipfile` reads the later one.
            archive.writestr(_STYLES_MEMBER, ElementTree.tostring(styles))
    return workbook_copy


def _fill_merged_cells(rows: list[Row], merged_ranges: Any, column_count: int) -> None:
    """Copy the value of each merged range to all rows of its first column, in place."""
    for (top, left), (bottom, _right) in merged_ranges:
        if left < column_count:
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _format_row(values: list[Any], format_cells: Any) -> Row:
    """Format Calamine's `values` with the number formats of openpyxl's `format_cells`."""
    return [
        _format_cell(value, cell.number_format or "")
        for value, cell in zip(values, format_cells, strict=True)
    ]


def _format_cell(value: Any, number_format: str) -> str:
    """Return a cell's displayed text: 7 in the format "P"000 is P007, and 0.094 in 0.0% is 9.4%."""
    # The first section of a format applies to positive numbers, and the last may apply to text.
    sections = number_format.split(";")
    if isinstance(value, str):
        return _format_text(value, sections[-1])
    if isinstance(value, dt.date):
        return InexactText(f"{value:%Y-%m-%d}")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return InexactText(value)  # A boolean, a time, or an error such as #N/A.
    return _format_number(value, sections[0])


def _format_text(text: str, text_format: str) -> str:
    """Substitute `text` for the "@" placeholder in `text_format`, if it has one."""
    if not text or "@" not in text_format:
        return text.strip()
    template = "".join(
        quoted + escaped + symbol
        for quoted, escaped, symbol in _FORMAT_TOKEN_PATTERN.findall(text_format)
    )
    formatted_text = template.replace("@", text) or text
    return formatted_text.strip()


def _format_number(value: float, number_format: str) -> str:
    general_text = f"{value:.{_MAX_EXACT_DIGITS}g}"
    if number_format.endswith("%"):
        return InexactText(f"{100 * value:g}%")
    if abs(value) >= 10**_MAX_EXACT_DIGITS:
        return InexactText(general_text)
    if number_format.casefold() in ("", "general", "@"):
        return general_text
    return _apply_integer_format(general_text, number_format) or InexactText(general_text)


def _apply_integer_format(digits: str, number_format: str) -> str | None:
    """Format a non-negative integer with a format of literals and the placeholders "0" and "#".

    The result is None for any other number or format.
    """
    tokens = _FORMAT_TOKEN_PATTERN.findall(number_format)
    symbols = "".join(symbol for _, _, symbol in tokens)
    placeholder_count = symbols.count("0") + symbols.count("#")
    if not digits.isdigit() or not placeholder_count or _NON_INTEGER_FORMAT_PATTERN.search(symbols):
        return None

    # Placeholders are filled from the right, and the leftmost takes all the remaining digits.
    text = ""
    for quoted, escaped, symbol in reversed(tokens):
        if symbol not in ("0", "#"):
            text = quoted + escaped + symbol + text
            continue
        placeholder_count -= 1
        split_index = -1 if placeholder_count else 0
        padding = "0" if symbol == "0" else ""
        text = (digits[split_index:] or padding) + text
        digits = digits[:split_index]
    return text.strip()
