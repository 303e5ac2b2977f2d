"""Parsing dates from text and file names, and selecting a photograph's date."""

import datetime as dt

import pytest

from tracker import InputError
from tracker.parsers.dates import parse_date, parse_filename_date, select_photo_date
from tracker.records import FileMetadata


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-04",
        "2026/3/4",
        "20260304",
        "4 Mar 2026",
        "04.03.2026",
        "March 4th, 2026",
        "04-Mar-2026",
        " 2026-03-04 10:15:00 ",
        "2026-03-04T10:15:00Z",
    ],
)
def test_common_date_formats_are_parsed(text):
    assert parse_date(text) == dt.date(2026, 3, 4)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("03/04/2026", "ambiguous"),
        ("3-4-2026", "ambiguous"),
        ("2026-02-30", "not a date"),
        ("4/3/26", "not a date"),
        ("46085", "not a date"),
        ("", "not a date"),
    ],
)
def test_ambiguous_or_invalid_date_is_rejected(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_date(text)


@pytest.mark.parametrize(
    ("file_name", "expected_date"),
    [
        ("IMG_20260304_101500.jpg", dt.date(2026, 3, 4)),
        ("p.2024.jpg", None),
        ("120260304.jpg", None),
    ],
)
def test_only_complete_delimited_date_is_parsed_from_file_name(file_name, expected_date):
    assert parse_filename_date(file_name) == expected_date


def test_conflicting_photo_dates_cause_warnings_and_future_date_is_rejected():
    requested_date = dt.date(2026, 1, 5)
    metadata = FileMetadata(dt.date(2026, 2, 1), "exif")
    date, date_source, warnings = select_photo_date("x/2026-06-01.jpg", requested_date, metadata)
    assert date == requested_date
    assert date_source == "option"
    assert len(warnings) == 2

    future_date = dt.date.today() + dt.timedelta(days=2)
    with pytest.raises(InputError, match="future"):
        select_photo_date("a.jpg", None, FileMetadata(future_date, "exif"))
