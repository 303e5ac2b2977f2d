"""Parsing of dates, and selection of a photograph's date from its possible sources."""

import contextlib
import datetime as dt
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from tracker.errors import InputError, Remedy
from tracker.records import ASSUMED_DATE_SOURCE, FileMetadata

MIN_YEAR = 1900
MIN_CLOCK_YEAR = 2001  # A camera clock that loses power restarts in 1970, 1980 or 2000.
DATE_ORDERS = ("dmy", "mdy")

_SOURCE_DESCRIPTIONS = {
    "option": "the date given",
    "dicom": "its DICOM date",
    "exif": "its EXIF date",
    "filename": "the date in its name",
}
_MONTH_NAMES = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_TIME_SUFFIX_PATTERN = re.compile(
    r"(?:T|,?\s+)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[AP]M|Z|[+-]\d\d:?\d\d)?$", re.IGNORECASE
)
# 2026-03-04, 2026/3/4 or 20260304.
_YEAR_FIRST_PATTERN = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
# 04/03/2026 or 4. 3. 2026. Either `first` or `second` may be the day.
_YEAR_LAST_PATTERN = re.compile(
    r"(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)(?P=separator) ?(?P<year>\d{4})"
)
# A year-first date within a file name, optionally followed by a time as HHMMSS or HHMM.
_FILENAME_DATE_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_. ]?)(\d\d)\2(\d\d)(?:\d{6}|\d{4})?(?!\d)"
)


class _DateParts(NamedTuple):
    """The components of a date, which have not been validated."""

    year: int
    month: int
    day: int


def parse_date(value: str | dt.date, date_order: str | None = None) -> dt.date:
    """Parse a numeric date or a date with an English month name, ignoring any time of day.

    `date_order` is "dmy" or "mdy", and resolves a date such as 03/04/2026. Raises `InputError` if
    the date is invalid or ambiguous.
    """
    if isinstance(value, dt.date):
        return dt.date(value.year, value.month, value.day)
    if date_order not in (None, *DATE_ORDERS):
        raise InputError(f"Unknown date order {date_order!r}. Use dmy or mdy.")
    normalized_text = " ".join(value.split())
    date_text = _TIME_SUFFIX_PATTERN.sub("", normalized_text)
    parts = _parse_date_parts(date_text, date_order)
    if parts and parts.year >= MIN_YEAR:
        with contextlib.suppress(ValueError):
            return dt.date(parts.year, parts.month, parts.day)
    raise InputError(f"{value!r} is not a date. Write it as year-month-day, such as 2026-03-04.")


def parse_past_date(value: str | dt.date, date_order: str | None = None) -> dt.date:
    """Parse a date as `parse_date` does, and raise `InputError` if it is after today."""
    date = parse_date(value, date_order)
    if date > dt.date.today():
        raise InputError(f"{date} is in the future. Give the actual date.")
    return date


def parse_filename_date(file_name: str) -> dt.date | None:
    """Return the year-first date in `file_name`, or None unless it contains exactly one."""
    dates = set()
    for year, _separator, month, day in _FILENAME_DATE_PATTERN.findall(file_name):
        with contextlib.suppress(ValueError):
            dates.add(dt.date(int(year), int(month), int(day)))
    return dates.pop() if len(dates) == 1 else None


def is_dotted_date(text: str) -> bool:
    """Return whether `text` has the form 04.03.2026, which is day-first by convention."""
    match = _YEAR_LAST_PATTERN.match(text.strip())
    return match is not None and match["separator"] == "."


def infer_date_order(column: Iterable[str]) -> str | None:
    """Return the order, "dmy" or "mdy", on which all unambiguous dates in `column` agree.

    Dotted dates are ignored. The result is None if the dates disagree or are all ambiguous.
    """
    orders = {_detect_date_order(text) for text in column if not is_dotted_date(text)}
    orders.discard(None)
    return orders.pop() if len(orders) == 1 else None


def select_photo_date(
    file_name: str, stated_date: dt.date | None, metadata: FileMetadata
) -> tuple[dt.date, str, list[str]]:
    """Select a photograph's date: the stated date, else the header's, the file name's or today.

    Parameters
    ----------
    file_name : str
        The name or path of the file.
    stated_date : datetime.date or None
        The date from the user or from a manifest.
    metadata : FileMetadata
        The file's header. Its date is ignored if the camera's clock appears to have been reset.

    Returns
    -------
    date : datetime.date
        The selected date. If that is in the future, `InputError` is raised instead.
    source : str
        "option", "dicom", "exif", "filename" or `ASSUMED_DATE_SOURCE`.
    warnings : list of str
        One for a reset clock, and one for each source that disagrees with `date`.
    """
    warnings = []
    candidates = {"option": stated_date}  # In order of precedence.
    if metadata.date and (metadata.clock_was_reset or metadata.date.year < MIN_CLOCK_YEAR):
        warnings.append(
            f"{file_name}: its date of {metadata.date} appears to come from a reset clock, "
            "and was not used."
        )
    elif metadata.date_source:
        candidates[metadata.date_source] = metadata.date
    candidates["filename"] = parse_filename_date(PurePath(file_name).name)

    dates_by_source = {source: date for source, date in candidates.items() if date}
    if not dates_by_source:
        return dt.date.today(), ASSUMED_DATE_SOURCE, warnings
    source, date = next(iter(dates_by_source.items()))
    description = _SOURCE_DESCRIPTIONS[source]
    if date > dt.date.today():
        raise InputError(f"{file_name}: {description}, {date}, is in the future.", Remedy.GIVE_DATE)
    for other_source, other_date in dates_by_source.items():
        if other_date != date:
            warnings.append(
                f"{file_name}: used {description}, {date}, "
                f"but {_SOURCE_DESCRIPTIONS[other_source]} is {other_date}."
            )
    return date, source, warnings


def _parse_date_parts(text: str, date_order: str | None) -> _DateParts | None:
    if match := _YEAR_FIRST_PATTERN.fullmatch(text):
        numbers = [int(group) for group in match.groups() if group]
        return _DateParts(*numbers)
    if match := _YEAR_LAST_PATTERN.fullmatch(text):
        return _parse_year_last_date(match, date_order)
    return _parse_month_name_date(text)


def _parse_year_last_date(match: re.Match[str], date_order: str | None) -> _DateParts:
    text = match.group()
    first = int(match["first"])
    second = int(match["second"])
    year = int(match["year"])
    if date_order is None:
        date_order = "dmy" if is_dotted_date(text) or first == second else _detect_date_order(text)
    if date_order is None:
        raise InputError(
            f"{text!r} is ambiguous: day first or month first? Write it as year-month-day.",
            Remedy.GIVE_DATE_ORDER,
        )
    if date_order == "dmy":
        return _DateParts(year, month=second, day=first)
    return _DateParts(year, month=first, day=second)


def _parse_month_name_date(text: str) -> _DateParts | None:
    """Parse one month name or abbreviation, a day and a four-digit year, in any order."""
    months = []
    for word in re.findall(r"[a-z]{3,}", text.lower()):
        for month, month_name in enumerate(_MONTH_NAMES, start=1):
            if month_name.startswith(word):
                months.append(month)
    numbers = re.findall(r"\d+", text)
    if len(months) != 1 or len(numbers) != 2:
        return None
    day_digits, year_digits = sorted(numbers, key=len)
    if len(year_digits) != 4:
        return None
    return _DateParts(int(year_digits), months[0], int(day_digits[:3]))


def _detect_date_order(text: str) -> str | None:
    """Return the order of a year-last date in which a number exceeds 12, else None."""
    match = _YEAR_LAST_PATTERN.match(text.strip())
    if not match:
        return None
    if int(match["first"]) > 12:
        return "dmy"
    if int(match["second"]) > 12:
        return "mdy"
    return None
