"""Reading of CSV manifests: no row or column is silently dropped or altered."""

import csv
import datetime as dt
import random

import pytest

import tracker
from tracker.io.manifest import read_manifest

MARCH_4 = dt.date(2026, 3, 4)
EQUIVALENT_MANIFESTS = {
    "default": "patient,file,date,eye\n007,a/b.jpg,2026-03-04,left\n",
    "excel": "\ufeffPatient ; FILE;Date;Eye\r\n007;a\\b.jpg;04.03.2026;OS\r\n;;;\r\n",
    "tabs": "patient\tfile\tdate\teye\n007 \t a/b.jpg\t4 Mar 2026\tl\n",
    "title row": 'Export, March\n\n"eye","date",file,patient\n\n"L",20260304,a/b.jpg,"007" \n',
    "aliases": "Patient ID,File Name,Visit Date,Side\n007,a/b.jpg,2026/3/4,LEFT\n",
}


def read_entries(directory, text, date_order=None):
    """Write `text` to a CSV file in `directory`, and return the entries of that manifest."""
    path = directory / "manifest.csv"
    path.write_text(text, encoding="utf-8", newline="")
    return read_manifest(path, {}, date_order).entries


@pytest.mark.parametrize("dialect", EQUIVALENT_MANIFESTS)
def test_all_dialects_give_same_entry(dialect, tmp_path):
    (entry,) = read_entries(tmp_path, EQUIVALENT_MANIFESTS[dialect])
    assert entry.patient == "007"
    assert entry.path == tmp_path / "a/b.jpg"
    assert entry.date == MARCH_4
    assert entry.side == "left"
    assert entry.error is None


def test_ambiguous_date_is_resolved_by_date_order_or_other_rows(tmp_path):
    text = "patient,file,date\na,x,03/04/2026\n"
    assert "row 2 (x): '03/04/2026' is ambiguous" in read_entries(tmp_path, text)[0].error
    assert read_entries(tmp_path, text, date_order="mdy")[0].date == MARCH_4

    day_first_text = text + "a,y,25/04/2026"
    assert read_entries(tmp_path, day_first_text)[0].date == dt.date(2026, 4, 3)

    mixed_order_text = day_first_text + "\na,z,04/25/2026"
    assert read_entries(tmp_path, mixed_order_text)[0].error


def test_dotted_date_is_day_first_in_month_first_column(tmp_path):
    text = "patient,file,date,dob\np,a,04.03.2026,04.03.1960\np,b,06/25/2026,06/25/1960"
    entries = read_entries(tmp_path, text)
    assert [entry.date for entry in entries] == [MARCH_4, dt.date(2026, 6, 25)]
    assert entries[0].extra == {"dob": "1960-03-04"}


def test_dotted_date_does_not_determine_order_of_other_dates(tmp_path):
    entries = read_entries(tmp_path, "patient,file,date\np,a,25.03.2026\np,b,03/04/2026")
    assert "ambiguous" in entries[1].error


# The text and the expected error pattern of each case.
INVALID_MANIFESTS = {
    "no patient column": ("MRN,file\n1,x", "no header"),
    "duplicate role": ("patient,file,File\n1,x,y", "two columns"),
    "quote open at end of file": (
        'patient,file,note\na,IM1,"hazy\nb,IM2,fine\n',
        "line 2: a quote is never closed",
    ),
    "quote open before quoted cell": (
        'patient,file,note\na,1,"hazy\nb,2,"fine"\nc,3,\n',
        "line 2: a quote is never closed",
    ),
    "quote closed in next row": (
        'patient,file,note\n\na,1.jpg,"hazy\nb,2.jpg,5"\n',
        "line 3: a quote is never closed",
    ),
    "quote open in large file": (
        'patient,file,note\na,1,"hazy\n' + "b,2,fine\n" * 20_000,
        "line 2: a quote",
    ),
}


@pytest.mark.parametrize("case", INVALID_MANIFESTS)
def test_manifest_that_would_lose_rows_is_rejected(case, tmp_path):
    text, expected_message = INVALID_MANIFESTS[case]
    with pytest.raises(tracker.InputError, match=expected_message):
        read_entries(tmp_path, text)


@pytest.mark.parametrize("seed", range(10))
def test_cells_quoted_by_csv_writer_round_trip(seed, tmp_path):
    rng = random.Random(seed)
    # The "x" at both ends prevents whitespace from being stripped.
    notes = ["x" + "".join(rng.choices('ab ,;\t"\n', k=8)) + "x" for _ in range(20)]
    path = tmp_path / "manifest.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=rng.choice(",;\t"))
        writer.writerow(["patient", "file", "note"])
        writer.writerows(["p", "a.jpg", note] for note in notes)

    entries = read_manifest(path, {}, None).entries
    assert [entry.extra["note"] for entry in entries] == notes


@pytest.mark.parametrize("cell", ["1.23457E+11", "1E+15", "#N/A", "#REF!", "#####", "02-Jan"])
def test_patient_id_altered_by_spreadsheet_is_rejected(cell, tmp_path):
    invalid_entry, valid_entry = read_entries(tmp_path, f"patient,file\n{cell},a.jpg\n12E45,b.jpg")
    assert "a spreadsheet has altered the id" in invalid_entry.error
    assert valid_entry.patient == "12E45"
    assert valid_entry.error is None


def test_nul_byte_in_file_or_patient_invalidates_only_its_row(tmp_path):
    entries = read_entries(tmp_path, "patient,file,note\na,x\0.jpg,\nb\0,y.jpg,\nc,z.jpg,so\0so")
    assert ["NUL" in (entry.error or "") for entry in entries] == [True, True, False]


def test_duplicate_column_name_gets_numeric_suffix(tmp_path):
    (entry,) = read_entries(tmp_path, "patient,file,note,note\na,x,1,2")
    assert entry.extra == {"note": "1", "note_2": "2"}


@pytest.mark.parametrize(
    ("headers", "expected_names"),
    [
        ("note,note,note_2", ["note", "note_3", "note_2"]),
        ("note,note_2,note", ["note", "note_2", "note_3"]),
        ("note,note,note,note_3", ["note", "note_2", "note_4", "note_3"]),
        ("note,note,note_2,note_2", ["note", "note_3", "note_2", "note_2_2"]),
    ],
)
def test_numeric_suffix_skips_names_of_other_columns(headers, expected_names, tmp_path):
    cells = [f"cell {index}" for index in range(len(expected_names))]
    (entry,) = read_entries(tmp_path, f"patient,file,{headers}\na,x,{','.join(cells)}")
    assert entry.extra == dict(zip(expected_names, cells, strict=True))
