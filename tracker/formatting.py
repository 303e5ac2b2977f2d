"""Display formatting of values, shared by the command line, the reports and the review page.

Text that appears in a report's summary enters the report's digest. Rewording it sends every
unchanged report to the archive again.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from tracker.parsers.clinical import QUANTITIES
from tracker.records import Details, Interval, Involvement, Note, Patient

NOT_MEASURED = "–"
_DISTANCE_LABELS: dict[str, str] = {
    Involvement.WITHIN_500UM: "within 500 µm",
    Involvement.WITHIN_1DD: "within one disc diameter",
}
FLAG_LABELS = {
    flag: f"New or grown exudate {distance} of the fovea"
    for flag, distance in _DISTANCE_LABELS.items()
}
_INVOLVEMENT_LABELS: dict[str, str] = {
    Involvement.WITHIN_500UM: "Exudate within 500 µm of the fovea",
    Involvement.WITHIN_1DD: "Exudate within one disc diameter of the fovea",
    Involvement.ELSEWHERE: "Exudate, but none within one disc diameter of the fovea",
    Involvement.NONE: "No exudate found",
    Involvement.UNKNOWN: "Macula not seen",
}
_EYE_NAMES = {"right": "Right eye (OD)", "left": "Left eye (OS)", None: "Side unknown"}
_AREA_DECIMALS = 3


def format_label(value: str | None) -> str:
    """Format a status, a verdict, a flag or the name of an ETDRS field."""
    if not value:
        return NOT_MEASURED
    return _DISTANCE_LABELS.get(value, value.replace("_", " "))


def format_involvement(involvement: str, questionable_count: int | None = None) -> str:
    """Format an eye's involvement.

    If it is `none`, any questionable detections are mentioned, to prevent a false all-clear.
    """
    if involvement == Involvement.NONE and questionable_count:
        return f"No definite exudate; {pluralize(questionable_count, 'questionable find')}"
    return _INVOLVEMENT_LABELS[involvement]


def format_demographics(details: Details) -> str:
    """Format a patient's name, birth date and sex on one line, omitting unknown values."""
    birth_date = f"born {details.born}" if details.born else None
    parts = (details.name, birth_date, details.sex)
    return " · ".join(part for part in parts if part)


def format_note_kind(note: Note) -> str:
    """Return the note's kind or, if it has none, "treatment" or "remark"."""
    if note.kind:
        return note.kind
    return "treatment" if note.treatment else "remark"


def format_value_name(name: str) -> str:
    """Return the display name of a clinical value."""
    return QUANTITIES[name].label if name in QUANTITIES else name.capitalize()


def format_verdict(verdict: str | None, *, first_visit: bool = False) -> str:
    """Format a verdict. A first visit is labelled as such, and not as a failed comparison."""
    if first_visit or verdict is None:
        return "first visit"
    return format_label(verdict)


def format_worklist_verdicts(patient: Patient) -> dict[str, str | None]:
    """Return the `verdict` and `verdict_since_baseline` to display in a patient's worklist row."""
    if not patient.visits:
        verdict = "all held" if patient.held else "all withdrawn"
        return {"verdict": verdict, "verdict_since_baseline": None}
    return {
        "verdict": format_verdict(patient.verdict, first_visit=patient.first_visit),
        "verdict_since_baseline": None if patient.first_visit else patient.verdict_since_baseline,
    }


def format_number(value: float | None, decimals: int = 0) -> str:
    """Format `value` with `decimals` decimal digits, or as a dash if it is None."""
    return NOT_MEASURED if value is None else f"{value:.{decimals}f}"


def format_area(area_mm2: float | None) -> str:
    """Format an area in mm², with one more decimal digit if it could otherwise appear as zero."""
    if area_mm2 and abs(area_mm2) < 0.001:
        return format_number(area_mm2, _AREA_DECIMALS + 1)
    return format_number(area_mm2, _AREA_DECIMALS)


def format_distance(distance_mm: float | None) -> str:
    """Format a distance in mm."""
    return format_number(distance_mm, 2)


def format_percent(fraction: float | None) -> str:
    """Format a fraction from 0 to 1 as an integer percentage."""
    return NOT_MEASURED if fraction is None else f"{fraction:.0%}"


def format_optional(value: Any) -> str:
    """Return `str(value)`, or a dash if `value` is None."""
    return NOT_MEASURED if value is None else str(value)


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 lesion" and "2 lesions"."""
    suffix = "" if count == 1 else "s"
    return f"{count} {noun}{suffix}"


def format_ledger(interval: Interval) -> tuple[str, str] | None:
    """Format the ledger equations of an interval, such as "3 → 4 (+2 new, −1 resolved)".

    Returns the area equation and the count equation, or None if the interval has no ledger.
    """
    if interval.remeasured_mm2 is None or interval.remeasured_count is None:
        return None
    return _format_area_ledger(interval), _format_count_ledger(interval)


def format_eye_name(side: str | None) -> str:
    """Return the heading for the eye on `side`."""
    return _EYE_NAMES[side]


def escape_control_characters(
    text: str, is_displayable: Callable[[str], bool] = lambda character: True
) -> str:
    """Replace control characters, and those that fail `is_displayable`, by escapes like \\u674e."""
    if text.isascii() and text.isprintable():
        return text
    parts = []
    for character in text:
        is_control_or_surrogate = unicodedata.category(character) in ("Cc", "Cs")
        if is_control_or_surrogate or not is_displayable(character):
            parts.append(character.encode("unicode_escape").decode())
        else:
            parts.append(character)
    return "".join(parts)


def quote_filename(text: str) -> str:
    """Percent-encode `text` as one safe path component. Distinct inputs give distinct results."""
    parts = []
    for character in text:
        if character.isalnum() or character in "-_":
            parts.append(character)
        else:
            parts.extend(f"%{byte:02X}" for byte in character.encode())
    return "".join(parts)


def _format_area_ledger(interval: Interval) -> str:
    before_mm2 = round(interval.area_before_mm2 or 0, _AREA_DECIMALS)
    after_mm2 = round(interval.area_after_mm2 or 0, _AREA_DECIMALS)
    gained_mm2 = round(interval.gained_mm2 or 0, _AREA_DECIMALS)
    lost_mm2 = round(interval.lost_mm2 or 0, _AREA_DECIMALS)
    # The residual is computed from the rounded values, so that the printed equation is exact.
    remeasured_mm2 = round(after_mm2 - before_mm2 - gained_mm2 + lost_mm2, _AREA_DECIMALS)
    terms = [(gained_mm2, "gained"), (-lost_mm2, "lost"), (remeasured_mm2, "remeasured")]
    before_text = format_number(before_mm2, _AREA_DECIMALS)
    after_text = format_number(after_mm2, _AREA_DECIMALS)
    return f"{before_text} → {after_text} mm²{_format_ledger_terms(terms, _AREA_DECIMALS)}"


def _format_count_ledger(interval: Interval) -> str:
    terms = [
        (interval.new or 0, "new"),
        (-(interval.resolved or 0), "resolved"),
        (interval.split or 0, "split off"),
        (-(interval.merged or 0), "merged"),
        (interval.remeasured_count or 0, "remeasured"),
    ]
    return f"{interval.count_before} → {interval.count_after}{_format_ledger_terms(terms, 0)}"


def _format_ledger_terms(terms: Sequence[tuple[float, str]], decimals: int) -> str:
    """Format the non-zero (amount, label) pairs as " (+2 new, −1 resolved)", or return ""."""
    parts = []
    for amount, label in terms:
        if amount:
            sign = "+" if amount > 0 else "−"
            parts.append(f"{sign}{abs(amount):.{decimals}f} {label}")
    return f" ({', '.join(parts)})" if parts else ""
