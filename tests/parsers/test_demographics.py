"""Parsing of a patient's name, birth date and sex."""

import datetime as dt

import pytest

from tracker.parsers.demographics import parse_detail


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("name", "Lopez^Maria^Elena^^", "Lopez, Maria Elena"),
        ("born", "19610514", dt.date(1961, 5, 14)),
        ("sex", "F", "female"),
        ("sex", "male", "male"),
        ("sex", "U", None),
    ],
)
def test_detail_is_parsed_from_dicom_or_free_text(name, text, expected):
    assert parse_detail(name, text) == expected
