"""Reading of .xlsx manifests: no row is silently dropped or altered."""

import datetime as dt
import re
import zipfile

import openpyxl
import pytest

import tracker
from tracker.io.manifest import read_manifest

HEADER = ["patient", "file", "date"]
JANUARY_5 = dt.date(2026, 1, 5)
MARCH_4 = dt.date(2026, 3, 4)


def create_workbook(*sheets):
    """Create a workbook. Each of `sheets` is a list of rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for rows in sheets:
        worksheet = workbook.create_sheet()
        for row in rows:
            worksheet.append(row)
    return workbook


def read_workbook(workbook, directory, xml_edit=None):
    """Save `workbook` to a file without a suffix, and read that as a manifest.

    `xml_edit` is (ZIP member name, pattern, replacement). It replaces the first match, to
    reproduce the XML that another program writes.
    """
    original_path = directory / "original.xlsx"
    manifest_path = directory / "manifest"
    workbook.save(original_path)
    with zipfile.ZipFile(original_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if xml_edit:
        member_name, pattern, replacement = xml_edit
        members[member_name] = re.sub(pattern, replacement, members[member_name].decode(), count=1)
    with zipfile.ZipFile(manifest_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return read_manifest(manifest_path, {}, None)


def read_formatted_id_entry(value, number_format, directory):
    """Return the entry of a row whose patient cell has `value` and `number_format`."""
    workbook = create_workbook([HEADER, [value, "1.jpg"]])
    workbook.active["A2"].number_format = number_format
    (entry,) = read_workbook(workbook, directory).entries
    return entry


def test_visible_sheets_are_read_and_skipped_sheets_are_reported(tmp_path):
    workbook = create_workbook(
        [["Export"], HEADER, ["a", "1.jpg", JANUARY_5]],
        [HEADER[::-1], [dt.datetime(2026, 3, 4, 9), "2.jpg", "b"]],
        [HEADER, ["old", "3.jpg", JANUARY_5]],
        [["How to fill this in"]],
        [["c", "4.jpg", JANUARY_5]],
        [],
    )
    workbook.worksheets[2].sheet_state = "hidden"

    source = read_workbook(workbook, tmp_path)
    visits = [(entry.patient, entry.date) for entry in source.entries[:2]]
    assert visits == [("a", JANUARY_5), ("b", MARCH_4)]
    assert "'Sheet4' lists photographs, but has no header" in source.entries[2].error
    assert re.search(r"'Sheet2' is hidden.*'Sheet3' has no", " ".join(source.warnings))


def test_merged_cell_applies_to_all_its_rows(tmp_path):
    workbook = create_workbook(
        [[], [None, *HEADER], [None, "a", "1.jpg", JANUARY_5], [None, None, "2.jpg"]]
    )
    workbook.active.merge_cells("B3:B4")
    workbook.active.merge_cells("D3:D4")
    entries = read_workbook(workbook, tmp_path).entries
    assert [(entry.patient, entry.date) for entry in entries] == [("a", JANUARY_5)] * 2


@pytest.mark.parametrize(
    ("value", "number_format", "expected_id"),
    [
        (7, "General", "7"),
        (7, "000", "007"),
        (1234, "000", "1234"),
        (7, '"P"000', "P007"),
        (7, r"\P000;[Red]0", "P007"),
        (4321, "000-000", "004-321"),
        (123456789012, "General", "123456789012"),
        ("7", '"P"@', "P7"),
        ("007", "@", "007"),
    ],
)
def test_patient_id_is_displayed_text_of_cell(value, number_format, expected_id, tmp_path):
    entry = read_formatted_id_entry(value, number_format, tmp_path)
    assert entry.patient == expected_id


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (1234, "#,##0"),
        (7, "0.00"),
        (123456789012, "0.00E+00"),
        (12345678901234567, "0"),
        (dt.date(2026, 1, 2), "d-mmm"),
        ("#N/A", "General"),
    ],
)
def test_patient_id_with_inexact_displayed_text_is_rejected(value, number_format, tmp_path):
    entry = read_formatted_id_entry(value, number_format, tmp_path)
    assert "spreadsheet has altered" in entry.error


# XFD is the last column of a worksheet.
LAST_COLUMN_ROWS_XML = "".join(
    f'<row r="{row_number}"><c r="XFD{row_number}" s="1"/></row>' for row_number in range(3, 20_000)
)
XML_EDITS = {
    "empty fill": ("xl/styles.xml", r"<fill>.*?</fill>", "<fill/>"),
    "styled last column": (
        "xl/worksheets/sheet1.xml",
        "</sheetData>",
        f"{LAST_COLUMN_ROWS_XML}</sheetData>",
    ),
    "wrong dimension": ("xl/worksheets/sheet1.xml", r'ref="A1:\w+"', 'ref="A1"'),
}


@pytest.mark.parametrize("edit_name", XML_EDITS)
def test_number_formats_are_applied_in_workbook_from_another_program(edit_name, tmp_path):
    workbook = create_workbook([[*HEADER, "HbA1c"], [7, "a", MARCH_4, 0.094]])
    workbook.active["A2"].number_format = "000"
    workbook.active["D2"].number_format = "0.0%"
    (entry,) = read_workbook(workbook, tmp_path, XML_EDITS[edit_name]).entries
    assert entry.patient == "007"
    assert entry.date == MARCH_4
    assert entry.extra == {"HbA1c": "9.4%"}


@pytest.mark.parametrize("cell_reference", ["XFD1000", "XFD5000", "XFD1048576"])
def test_sheet_over_cell_limit_is_rejected(cell_reference, tmp_path):
    workbook = create_workbook([HEADER, ["a", "1.jpg"]])
    workbook.active[cell_reference] = "stray"
    with pytest.raises(tracker.InputError, match="limit"):
        read_workbook(workbook, tmp_path)


def test_cell_limit_is_checked_before_sheet_is_allocated(tmp_path, monkeypatch):
    monkeypatch.delattr("python_calamine.CalamineWorkbook")
    workbook = create_workbook([HEADER, ["a", "1.jpg"]])
    workbook.active["XFD5000"] = "stray"
    with pytest.raises(tracker.InputError, match="10 million cells"):
        read_workbook(workbook, tmp_path)


def test_empty_formatted_cell_does_not_count_towards_cell_limit(tmp_path):
    workbook = create_workbook([HEADER, ["a", "1.jpg"]])
    workbook.active["XFD5000"].number_format = "0.0"
    entries = read_workbook(workbook, tmp_path).entries
    assert [entry.patient for entry in entries] == ["a"]
