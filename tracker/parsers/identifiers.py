"""Parsing of patient ids and eye sides, and sanitizing of text for storage."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from tracker.errors import InputError
from tracker.records import Side, normalize_patient_id

MAX_ID_LENGTH = 200
_SIDES_BY_ALIAS: dict[str, Side] = {
    "l": "left",
    "left": "left",
    "os": "left",
    "r": "right",
    "right": "right",
    "od": "right",
}
# Zero-width and text-direction characters, which text copied from a web page may contain.
_INVISIBLE_CHARACTERS = "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"


def parse_patient_id(value: str) -> str:
    """Return `value` without surrounding whitespace or invisible characters.

    Raises `InputError` if the result is empty, is too long or contains a control character.
    """
    patient_id = str(value).strip().strip(_INVISIBLE_CHARACTERS).strip()
    has_valid_length = 1 <= len(patient_id) <= MAX_ID_LENGTH
    if not has_valid_length or _has_control_character(patient_id):
        raise InputError(
            f"{patient_id[:40]!r} is not a patient id. "
            f"Use 1 to {MAX_ID_LENGTH} characters on one line."
        )
    return patient_id


def normalize_id_loosely(patient_key: str) -> str:
    """Remove punctuation, leading zeros and a ".0" suffix from a normalized patient id."""
    digit_or_letter_runs = re.findall(r"\d+|[^\W\d_]+", patient_key.removesuffix(".0"))
    return "".join(run.lstrip("0") or "0" for run in digit_or_letter_runs)


def group_similar_ids(patient_ids: Iterable[str]) -> list[list[str]]:
    """Return the groups of distinct ids that differ only in punctuation and leading zeros."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for patient_id in patient_ids:
        patient_key = normalize_patient_id(patient_id)
        ids_by_key = groups[normalize_id_loosely(patient_key)]
        ids_by_key.setdefault(patient_key, patient_id)
    return [sorted(group.values()) for group in groups.values() if len(group) > 1]


def parse_side(value: str | None) -> Side | None:
    """Parse left, right, L, R, OS or OD, ignoring case. Return None if `value` is None."""
    if value is None:
        return None
    if side := _SIDES_BY_ALIAS.get(value.strip().lower()):
        return side
    raise InputError(f"{value!r} is not a side. Use left or right (also L, R, OS or OD).")


def sanitize_text(text: str) -> str:
    """Escape the characters that a database may reject.

    These are NUL, and the surrogates that represent undecodable bytes in a file name.
    """
    valid_text = text.encode("utf-8", "backslashreplace").decode()
    return valid_text.replace("\0", "\\x00")


def _has_control_character(text: str) -> bool:
    """Return whether `text` contains a control character or a surrogate."""
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in text)
