"""Reading of manifests: CSV files or workbooks with one row for each photograph.

A column either has one of `COLUMN_ROLES`, or is an extra column that is stored with the photograph.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tracker.errors import InputError
from tracker.io.import_sources import ImportEntry, ImportSource
from tracker.io.spreadsheets import MAX_TITLE_ROWS, InexactText, Row, Sheet, read_sheets
from tracker.io.validation import has_image_suffix
from tracker.parsers.clinical import parse_value, parse_value_header
from tracker.parsers.dates import infer_date_order, is_dotted_date, parse_past_date
from tracker.parsers.demographics import get_detail_name, parse_detail
from tracker.parsers.identifiers import parse_patient_id, parse_side, sanitize_text

COLUMN_ROLES = ("patient", "file", "date", "eye")

# These normalized headers are unambiguous. As extra columns, their dates and sides would be
# silently ignored.
_ROLES_BY_ALIAS = {
    "patientid": "patient",
    "filename": "file",
    "visitdate": "date",
    "side": "eye",
    "laterality": "eye",
}
_MISSING_VALUES = ("", "-", "–", ".", "na", "n/a", "nan", "none", "null", "missing", "unknown")
_MONTH_REGEX = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# The forms into which a spreadsheet program corrupts an id.
_ALTERED_ID_PATTERN = re.compile(
    r"\d(E|[.,]\d+[Ee])\+\d+"  # Scientific notation
    r"|#N/A|#[A-Z/0]+[!?]"  # An error value
    r"|###+"  # A column that is too narrow
    rf"|\d\d?-{_MONTH_REGEX}|{_MONTH_REGEX}-\d\d"  # A date
)


class _Header(NamedTuple):
    """The header row of a sheet. Each list has one item for each column."""

    row_index: int
    cells: Row
    unique_names: list[str]  # The keys under which extra columns are stored.
    roles: list[str | None]  # None for an extra column.


class _DataRow(NamedTuple):
    """A non-empty row below the header."""

    number: int  # One-based, as a spreadsheet program displays it.
    cells: Row
    cells_by_role: dict[str, str]


class _DateOrder(NamedTuple):
    """The day and month order of a date column: "dmy", "mdy" or None."""

    requested: str | None  # Given by the user.
    inferred: str | None  # From the column's unambiguous dates.

    def select_for_date(self, text: str) -> str | None:
        """Return the order for `text`. The inferred order does not apply to a dotted date."""
        if self.requested:
            return self.requested
        return None if is_dotted_date(text) else self.inferred


def read_manifest(
    path: Path, headers_by_role: Mapping[str, str], date_order: str | None
) -> ImportSource:
    """Read the entries of every visible sheet of a manifest.

    An invalid row becomes an entry with an `error`. An invalid manifest raises `InputError`.

    Parameters
    ----------
    path : Path
        A CSV file or an .xlsx workbook. The paths in it are relative to its directory.
    headers_by_role : mapping of str to str
        The header that the manifest uses for any of `COLUMN_ROLES`, such as `{"patient": "MRN"}`.
    date_order : str or None
        "dmy" or "mdy". If None, the order is inferred from the unambiguous dates.
    """
    if unknown_roles := headers_by_role.keys() - COLUMN_ROLES:
        raise InputError(
            f"Unknown column role {unknown_roles.pop()!r}. Use {', '.join(COLUMN_ROLES)}."
        )

    source = ImportSource()
    has_header = False
    for sheet in read_sheets(path, partial(_is_header_row, headers_by_role=headers_by_role)):
        location = f"{path.name}, sheet {sheet.name!r}" if sheet.name else path.name
        if sheet.is_hidden:
            source.warnings.append(f"{location} is hidden, and was not read.")
        elif header := _find_header(sheet, headers_by_role):
            has_header = True
            _check_header(header, headers_by_role, location)
            source.entries.extend(_iter_entries(path, location, sheet, header, date_order))
        elif _has_image_names(sheet):
            error = (
                f"{location} lists photographs, but has no header with patient and file. Add one."
            )
            source.entries.append(ImportEntry(location, path, error=error))
        else:
            source.warnings.append(f"{location} has no patient and file columns, and was not read.")
    if not has_header:
        raise InputError(
            f"{path} has no header with patient and file columns. Add one, "
            "or map its existing columns with --column patient=NAME."
        )
    return source


def _normalize_header(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.casefold())


def _assign_column_roles(row: Row, headers_by_role: Mapping[str, str]) -> list[str | None]:
    """Return the role of each column if `row` is the header, with None for an extra column.

    A header in `headers_by_role` takes precedence over the role's name, and that over an alias.
    """
    names = [_normalize_header(cell) for cell in row]
    default_roles = {alias: role for alias, role in _ROLES_BY_ALIAS.items() if role not in names}
    default_roles |= {role: role for role in COLUMN_ROLES}
    roles_by_name = {
        name: role for name, role in default_roles.items() if role not in headers_by_role
    }
    roles_by_name |= {_normalize_header(name): role for role, name in headers_by_role.items()}
    return [roles_by_name.get(name) for name in names]


def _is_header_row(row: Row, headers_by_role: Mapping[str, str]) -> bool:
    roles = _assign_column_roles(row, headers_by_role)
    return "patient" in roles and "file" in roles


def _find_header(sheet: Sheet, headers_by_role: Mapping[str, str]) -> _Header | None:
    """Return the first of the top `MAX_TITLE_ROWS` rows that has patient and file columns."""
    for row_index, row in enumerate(sheet.rows[:MAX_TITLE_ROWS]):
        if _is_header_row(row, headers_by_role):
            roles = _assign_column_roles(row, headers_by_role)
            return _Header(row_index, row, _make_unique_names(row), roles)
    return None


def _make_unique_names(header_cells: Row) -> list[str]:
    """Sanitize the column names and number any repeats: a second "note" becomes "note_2".

    A number is skipped if another column has the resulting name, so "note,note,note_2" becomes
    "note,note_3,note_2".
    """
    names = [sanitize_text(cell) for cell in header_cells]
    reserved_names = set(names)
    last_numbers: Counter[str] = Counter()
    unique_names = []
    for name in names:
        last_numbers[name] += 1
        if not name or last_numbers[name] == 1:
            unique_names.append(name)
            continue
        while f"{name}_{last_numbers[name]}" in reserved_names:
            last_numbers[name] += 1
        unique_names.append(f"{name}_{last_numbers[name]}")
    return unique_names


def _check_header(header: _Header, headers_by_role: Mapping[str, str], location: str) -> None:
    if missing_roles := headers_by_role.keys() - set(header.roles):
        missing_name = headers_by_role[missing_roles.pop()]
        raise InputError(f"{location} has no column {missing_name!r}. Check --column.")
    for role in COLUMN_ROLES:
        if header.roles.count(role) > 1:
            raise InputError(f"{location} has two columns for {role}. Rename one.")


def _has_image_names(sheet: Sheet) -> bool:
    return any(has_image_suffix(cell) for row in sheet.rows for cell in row)


def _iter_entries(
    manifest_path: Path, location: str, sheet: Sheet, header: _Header, date_order: str | None
) -> Iterator[ImportEntry]:
    """Yield an entry for each data row. `location` names the sheet in error messages."""
    rows = _list_data_rows(sheet, header)
    inferred_visit_order = infer_date_order(row.cells_by_role.get("date", "") for row in rows)
    inferred_birth_order = infer_date_order(_iter_birth_dates(rows, header))
    visit_date_order = _DateOrder(date_order, inferred_visit_order)
    birth_date_order = _DateOrder(date_order, inferred_birth_order or inferred_visit_order)
    manifest_directory = manifest_path.absolute().parent

    for row in rows:
        file_name = row.cells_by_role.get("file", "")
        image_path = manifest_directory / file_name.replace("\\", "/")
        entry = ImportEntry(file_name or f"row {row.number}", image_path)
        try:
            _check_row(row, header)
            extra_columns = _parse_extra_columns(row, header, birth_date_order)
            patient_id = _parse_patient_cell(row.cells_by_role.get("patient", ""))
            date = None
            if date_text := row.cells_by_role.get("date"):
                date = parse_past_date(date_text, visit_date_order.select_for_date(date_text))
            side = parse_side(row.cells_by_role.get("eye") or None)
        except InputError as error:
            yield replace(entry, error=f"{location}, row {row.number} ({file_name}): {error}")
        else:
            yield replace(
                entry, patient=patient_id, date=date, side=side, extra=extra_columns or None
            )


def _list_data_rows(sheet: Sheet, header: _Header) -> list[_DataRow]:
    """List the rows below the header, except empty rows and repetitions of the header."""
    rows = []
    for row_index in range(header.row_index + 1, len(sheet.rows)):
        cells = sheet.rows[row_index]
        if not any(cells) or cells == header.cells:
            continue
        cells_by_role = {
            role: cell for role, cell in zip(header.roles, cells, strict=False) if role
        }
        rows.append(_DataRow(row_index + 1, cells, cells_by_role))
    return rows


def _iter_birth_dates(rows: list[_DataRow], header: _Header) -> Iterator[str]:
    for column_index, name in enumerate(header.cells):
        if get_detail_name(name) == "born":
            yield from (row.cells[column_index] for row in rows if column_index < len(row.cells))


def _check_row(row: _DataRow, header: _Header) -> None:
    if not row.cells_by_role.get("file"):
        raise InputError("it names no file.")
    if any("\0" in cell for cell in row.cells_by_role.values()):
        raise InputError("it contains a NUL byte. Type it again.")
    surplus_cells = row.cells[len(header.cells) :]
    if any(surplus_cells):
        raise InputError("it has more cells than the header. Quote any cell that contains a comma.")


def _parse_patient_cell(cell: str) -> str:
    if isinstance(cell, InexactText) or _ALTERED_ID_PATTERN.fullmatch(cell):
        raise InputError(
            f"a spreadsheet has altered the id {cell[:40]!r}, or displays it differently. "
            "Format the column as text, and enter the ids again."
        )
    return parse_patient_id(cell)


def _parse_extra_columns(
    row: _DataRow, header: _Header, birth_date_order: _DateOrder
) -> dict[str, str]:
    """Return the cells of the named columns that have no role, by column name."""
    extra_columns = {}
    for name, role, cell in zip(header.unique_names, header.roles, row.cells, strict=False):
        if name and not role:
            extra_columns[name] = _validate_extra_cell(name, sanitize_text(cell), birth_date_order)
    return extra_columns


def _validate_extra_cell(column_name: str, cell: str, birth_date_order: _DateOrder) -> str:
    """Return the text to store for `cell`, which is unchanged except for a birth date.

    Raises `InputError` if the column has demographics or clinical values, and `cell` is invalid.
    """
    if cell.casefold() in _MISSING_VALUES:
        return cell
    if detail_name := get_detail_name(column_name):
        value = parse_detail(detail_name, cell, birth_date_order.select_for_date(cell))
        return str(value) if detail_name == "born" else cell
    if name_and_unit := parse_value_header(column_name):
        value_name, unit = name_and_unit
        parse_value(value_name, cell, unit)
    return cell
