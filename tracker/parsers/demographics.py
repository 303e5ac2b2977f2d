"""Parsing of a patient's name, birth date and sex from user input, manifests and DICOM files."""

import datetime as dt
import re
from collections.abc import Mapping
from typing import Any

from tracker.errors import InputError
from tracker.parsers.dates import parse_past_date
from tracker.parsers.identifiers import MAX_ID_LENGTH, sanitize_text

# The field of `tracker.records.Details` for each normalized column header or DICOM keyword.
_DETAIL_NAMES_BY_HEADER = {
    **dict.fromkeys(("name", "patientname", "fullname"), "name"),
    **dict.fromkeys(("born", "dob", "birthdate", "dateofbirth", "patientbirthdate"), "born"),
    **dict.fromkeys(("sex", "gender", "patientsex"), "sex"),
}
_SEXES_BY_ALIAS = {
    **dict.fromkeys(("f", "female", "w", "woman"), "female"),
    **dict.fromkeys(("m", "male", "man"), "male"),
    **dict.fromkeys(("o", "other", "x"), "other"),
    **dict.fromkeys(("u", "unknown"), None),
}


def get_detail_name(header: str) -> str | None:
    """Return "name", "born" or "sex" if a column header or DICOM keyword denotes it, else None."""
    normalized_header = re.sub(r"[\s_.-]", "", header.casefold())
    return _DETAIL_NAMES_BY_HEADER.get(normalized_header)


def parse_detail(detail_name: str, value: str | dt.date, date_order: str | None = None) -> Any:
    """Parse the value of one field of `tracker.records.Details`.

    Parameters
    ----------
    detail_name : str
        "name", "born" or "sex".
    value : str or datetime.date
        The value to parse. An empty string gives None.
    date_order : str, optional
        "dmy" or "mdy", to resolve an ambiguous birth date.
    """
    if value == "":
        return None
    if detail_name == "born":
        return parse_past_date(value, date_order)
    text = " ".join(str(value).split())
    if detail_name == "sex":
        return _parse_sex(text)
    return _parse_name(text)


def extract_details(columns: Mapping[str, str]) -> dict[str, Any]:
    """Return the demographics in a manifest row or DICOM identifiers, skipping invalid values."""
    details = {}
    for header, text in columns.items():
        detail_name = get_detail_name(header)
        if not detail_name:
            continue
        try:
            value = parse_detail(detail_name, text)
        except InputError:
            continue
        if value:
            details[detail_name] = value
    return details


def _parse_sex(text: str) -> str | None:
    alias = text.casefold()
    if alias not in _SEXES_BY_ALIAS:
        raise InputError(f"{text[:40]!r} is not a sex. Use female, male or other.")
    return _SEXES_BY_ALIAS[alias]


def _parse_name(text: str) -> str | None:
    if len(text) > MAX_ID_LENGTH:
        raise InputError(f"The name has {len(text)} characters; the limit is {MAX_ID_LENGTH}.")
    if "^" in text:
        text = _format_dicom_name(text)
    return sanitize_text(text) or None


def _format_dicom_name(dicom_name: str) -> str:
    """Convert DICOM's "family^given^middle" to "family, given middle"."""
    # An "=" separates representations of the same name in different scripts.
    first_representation, _, _ = dicom_name.strip("=").partition("=")
    family_name, *other_components = first_representation.split("^")
    given_names = " ".join(other_components[:2]).strip()
    return ", ".join(part for part in (family_name, given_names) if part)
