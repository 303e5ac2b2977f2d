"""Parsing of clinical values, their column headers, and treatment notes."""

import pytest

from tracker import InputError
from tracker.parsers.clinical import infer_treatment_kind, parse_value, parse_value_header


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("HbA1c", "9,4 %", ("hba1c", 9.4, "%")),
        ("a1c", "53 mmol/mol", ("hba1c", 7.0, "%")),
        ("hba1c", "53", ("hba1c", 7.0, "%")),
        ("CST", "412µm", ("thickness", 412, "µm")),
        ("thickness", "0.412 mm", ("thickness", 412, "µm")),
        ("acuity", "6/12", ("acuity", 0.30, "logMAR")),
        ("VA", "20/40-2", ("acuity", 0.34, "logMAR")),
        ("bcva", "70 letters", ("acuity", 0.30, "logMAR")),
        ("acuity", "CF", ("acuity", 1.9, "logMAR")),
        ("ldl", "116mg/dl", ("ldl", 3.0, "mmol/L")),
        ("Blood pressure", "140 / 90 mm Hg", ("bp", 140, "mmHg")),
        ("Weight", "82kg", ("weight", 82, "kg")),
    ],
)
def test_value_is_converted_to_canonical_name_and_unit(name, text, expected):
    assert parse_value(name, text)[:3] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("hba1c", "94%", "implausible"),
        ("thickness", "412mm", "implausible"),
        ("acuity", "6/0", "implausible"),
        ("hba1c", "9.4kg", "not its unit"),
        ("weight", "12 stone", "unknown unit 'stone'"),
        ("bp", "90/140", "systolic over diastolic"),
        ("bp", "14/10", "implausible"),
        ("iop", "14/16", "not a number"),
        ("weight", "82", "needs a unit"),
        ("acuity", "0.5", "logMAR or letters or decimal"),
        ("thickness", "1,200um", "ambiguous"),
        ("hba1c", "nan", "not a number"),
    ],
)
def test_invalid_value_raises_error_with_name_and_cause(name, text, expected_message):
    with pytest.raises(InputError, match=f"^{name}: .*{expected_message}"):
        parse_value(name, text)


@pytest.mark.parametrize(
    ("header", "expected_unit"), [("HbA1c", ""), ("weight (kg)", "kg"), ("cst_um", "_um")]
)
def test_unit_is_extracted_from_value_header(header, expected_unit):
    _, unit = parse_value_header(header)
    assert unit == expected_unit


@pytest.mark.parametrize("header", ["arm", "site (city)"])
def test_unrelated_header_is_not_value_header(header):
    assert parse_value_header(header) is None


@pytest.mark.parametrize(
    ("text", "expected_kind"),
    [
        ("Eylea OD", "injection"),
        ("insulin injections", "systemic"),
        ("PRP", "laser"),
        ("vitrectomy", "surgery"),
        ("seen in clinic", None),
    ],
)
def test_treatment_kind_is_inferred_from_note_text(text, expected_kind):
    assert infer_treatment_kind(text) == expected_kind
