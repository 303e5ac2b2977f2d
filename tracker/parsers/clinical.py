"""Parsing of clinical values and their units, and classification of treatment notes."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from tracker.errors import InputError


class ParsedValue(NamedTuple):
    """A clinical value in its standard unit. `text` has the original number and unit."""

    name: str
    value: float
    unit: str
    text: str


class Quantity(NamedTuple):
    """The definition of a standard clinical value."""

    label: str
    unit: str
    plausible_range: tuple[float, float]  # In `unit`, inclusive.
    converters: dict[str, Callable[[float], float]]  # From each other accepted unit to `unit`.
    is_per_eye: bool = False


def _define_lipid(label: str, max_mmol_per_l: float, mg_dl_per_mmol_l: float = 38.67) -> Quantity:
    converters = {"mg/dL": lambda mg_per_dl: mg_per_dl / mg_dl_per_mmol_l}
    return Quantity(label, "mmol/L", (0.1, max_mmol_per_l), converters)


QUANTITIES = {
    # An acuity of 6/6 is 0 logMAR and 85 ETDRS letters.
    "acuity": Quantity(
        "Acuity",
        "logMAR",
        (-0.4, 3),
        {
            "letters": lambda letter_count: 1.7 - letter_count / 50,
            "decimal": lambda decimal_acuity: -math.log10(max(decimal_acuity, 1e-9)),
        },
        is_per_eye=True,
    ),
    "thickness": Quantity(
        "Central thickness", "µm", (80, 1500), {"mm": lambda mm: 1000 * mm}, is_per_eye=True
    ),
    # The conversion is the NGSP's equation.
    "hba1c": Quantity(
        "HbA1c", "%", (3.5, 20), {"mmol/mol": lambda mmol_per_mol: 0.09148 * mmol_per_mol + 2.152}
    ),
    # The numeric value is the systolic pressure.
    "bp": Quantity("Blood pressure", "mmHg", (50, 300), {}),
    "cholesterol": _define_lipid("Cholesterol", 25),
    "ldl": _define_lipid("LDL", 20),
    "hdl": _define_lipid("HDL", 5),
    "triglycerides": _define_lipid("Triglycerides", 60, mg_dl_per_mmol_l=88.57),
    "pressure": Quantity("Eye pressure", "mmHg", (1, 80), {}, is_per_eye=True),
}
_QUANTITY_NAMES_BY_ALIAS = {
    **dict.fromkeys(("va", "bcva", "visualacuity"), "acuity"),
    **dict.fromkeys(("cst", "cmt", "crt", "centralthickness"), "thickness"),
    **dict.fromkeys(("tg", "triglyceride"), "triglycerides"),
    "a1c": "hba1c",
    "bloodpressure": "bp",
    "totalcholesterol": "cholesterol",
    "ldlc": "ldl",
    "hdlc": "hdl",
    "iop": "pressure",
}
UNITS = (
    *("%", "mmol/mol", "mmol/L", "µmol/L", "mg/dL", "mg/L", "g/dL", "g/L", "U/L", "ng/mL"),
    *("mg/g", "mg/mmol", "mL/min", "mL/min/1.73m2", "mmHg", "kg", "kg/m2", "mg", "units"),
    *("µm", "mm", "cm", "mm2", "mm3", "logMAR", "letters", "decimal", "dB", "D", "years"),
)
# The customary logMAR for counting fingers, hand movement, light perception and no perception.
_LOW_VISION_LOGMAR = {"cf": 1.9, "hm": 2.3, "lp": 2.7, "pl": 2.7, "nlp": 3.0, "npl": 3.0}
_LOGMAR_PER_LETTER = 0.02

_NUMBER_REGEX = r"[-+]?\d*[.,]?\d+"
_NAME_PATTERN = re.compile(r"[^\W\d][\w -]{0,39}")
_NUMBER_AND_UNIT_PATTERN = re.compile(rf"(?P<number>{_NUMBER_REGEX}) ?(?P<unit>[^\d.,/].*)?")
# In "1,200" the comma may be a decimal separator or a thousands separator.
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_SNELLEN_PATTERN = re.compile(
    rf"(?P<numerator>{_NUMBER_REGEX}) ?/ ?(?P<denominator>{_NUMBER_REGEX})"
    r"(?: ?(?P<letter_offset>[-+]\d))?"
)
_BLOOD_PRESSURE_PATTERN = re.compile(
    r"(?P<systolic>\d{2,3}) ?/ ?(?P<diastolic>\d{2,3})(?: ?mm ?hg)?", re.IGNORECASE
)
# "name (unit)" or "name [unit]".
_HEADER_WITH_UNIT_PATTERN = re.compile(r"([^\W\d][\w -]*?)\s*[(\[](.+)[)\]]")

# The first match wins. "systemic" precedes "injection", because insulin is also injected.
_TREATMENT_REGEXES_BY_KIND = {
    "systemic": (
        r"statin|fibrate|insulin|metformin|glutide|gliflozin|gliptin|glitazone|pril\b|sartan"
        r"|dialysis|bariatric|tablet|\boral|systemic"
    ),
    "injection": (
        r"vegf|inject|vitreal|\bivt\b|mab\b|aflibercept|eylea|lucentis|avastin|vabysmo"
        r"|ozurdex|iluvien|triamcinolone|implant"
    ),
    "laser": r"laser|photocoag|\bprp\b|micropulse",
    "surgery": r"surgery|vitrectomy|phaco|\bppv\b|\bpeel",
}


def _normalize_term(text: str) -> str:
    """Return the lookup key of a name or unit: lower case, without separators or superscripts."""
    folded_text = text.casefold().translate(str.maketrans("μ²³", "u23"))
    return re.sub(r"[\s_-]", "", folded_text)


_UNITS_BY_ALIAS = {_normalize_term(unit): unit for unit in UNITS}
_UNITS_BY_ALIAS |= {"micron": "µm", "microns": "µm"}


def infer_treatment_kind(text: str) -> str | None:
    """Classify a note by keyword as systemic, injection, laser or surgery, or return None."""
    for kind, regex in _TREATMENT_REGEXES_BY_KIND.items():
        if re.search(regex, text, re.IGNORECASE):
            return kind
    return None


def resolve_quantity_name(name: str) -> str | None:
    """Return the key in `QUANTITIES` for a name or an alias, or None if there is none."""
    normalized_name = _normalize_term(name)
    if normalized_name in QUANTITIES:
        return normalized_name
    return _QUANTITY_NAMES_BY_ALIAS.get(normalized_name)


def parse_value(name: str, text: str, default_unit: str = "") -> ParsedValue:
    """Parse a clinical value, or raise `InputError` if it is invalid or ambiguous.

    Parameters
    ----------
    name : str
        The name of the value. One of `QUANTITIES` is converted to its standard unit and checked
        against its plausible range. Any other requires a unit, and is not converted.
    text : str
        The value as entered, such as "9.4%", "6/12" or "140/90".
    default_unit : str, optional
        The unit to use if `text` has none, such as the unit in a column header.
    """
    name = " ".join(name.split())
    text = " ".join(str(text).replace("−", "-").split())
    if not _NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name[:40]!r} is not a valid name for a value. Use up to 40 letters and digits."
        )

    quantity_name = resolve_quantity_name(name)
    if quantity_name == "acuity":
        logmar = _parse_chart_acuity(text)
        if logmar is not None:
            return _validate_range(ParsedValue(quantity_name, logmar, "logMAR", text), name)
    if quantity_name == "bp":
        return _validate_range(_parse_blood_pressure(name, text), name)

    number_text, unit = _split_number_and_unit(name, text, default_unit)
    if quantity_name:
        return _validate_range(_convert_to_standard_unit(quantity_name, number_text, unit), name)
    number = _parse_number(number_text)
    if unit is None or not math.isfinite(number):
        raise InputError(f"{name}: {text[:40]} needs a unit, as in weight=82kg.")
    return ParsedValue(name.casefold(), number, unit, _format_with_unit(number_text, unit))


def parse_value_header(header: str) -> tuple[str, str] | None:
    """Return the name and unit in a column header such as "HbA1c", "weight (kg)" or "cst_um".

    The unit is empty if the header has none. The result is None if the column is not one of
    clinical values.
    """
    # East Asian input methods produce full-width parentheses.
    header = header.translate(str.maketrans("\uff08\uff09", "()"))
    if resolve_quantity_name(header):
        return header, ""
    if match := _HEADER_WITH_UNIT_PATTERN.fullmatch(header):
        name, unit = match.groups()
        if resolve_quantity_name(name) or _resolve_unit(unit):
            return name, unit
        return None
    for split_index in range(1, len(header)):
        name = header[:split_index]
        unit = header[split_index:]
        if resolve_quantity_name(name) and _resolve_unit(unit):
            return name, unit
    return None


def _resolve_unit(text: str) -> str | None:
    """Return the member of `UNITS` that `text` denotes, or None."""
    return _UNITS_BY_ALIAS.get(_normalize_term(text))


def _parse_number(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma."""
    return float(text.replace(",", "."))


def _split_number_and_unit(name: str, text: str, default_unit: str) -> tuple[str, str | None]:
    """Return the number in `text` as a string, and its member of `UNITS` if it has a unit."""
    match = _NUMBER_AND_UNIT_PATTERN.fullmatch(text)
    if not match:
        raise InputError(f"{name}: {text[:40]!r} is not a number with a unit, such as 412um.")
    number_text = match["number"]
    if _AMBIGUOUS_COMMA_PATTERN.fullmatch(number_text):
        raise InputError(
            f"{name}: the comma in {text} is ambiguous. Use a decimal point, or no separator."
        )
    unit_text = match["unit"] or default_unit
    unit = _resolve_unit(unit_text)
    if unit_text and unit is None:
        raise InputError(f"{name}: unknown unit {unit_text[:40]!r}. Use one of {', '.join(UNITS)}.")
    return number_text, unit


def _parse_chart_acuity(text: str) -> float | None:
    """Return the logMAR of a Snellen fraction or a low-vision code, or None for other text.

    A fraction may be followed by the number of letters missed or gained, as in "20/40-2".
    """
    match = _SNELLEN_PATTERN.fullmatch(text)
    if not match:
        return _LOW_VISION_LOGMAR.get(text.casefold())
    numerator = _parse_number(match["numerator"])
    denominator = _parse_number(match["denominator"])
    if min(numerator, denominator) <= 0:
        return math.inf  # The range check then refuses the value.
    letter_offset = int(match["letter_offset"] or 0)
    return math.log10(denominator / numerator) - _LOGMAR_PER_LETTER * letter_offset


def _parse_blood_pressure(name: str, text: str) -> ParsedValue:
    match = _BLOOD_PRESSURE_PATTERN.fullmatch(text)
    if not match or int(match["systolic"]) <= int(match["diastolic"]):
        raise InputError(f"{name}: {text[:40]!r} is not systolic over diastolic, such as 140/90.")
    display_text = f"{match['systolic']}/{match['diastolic']} mmHg"
    return ParsedValue("bp", int(match["systolic"]), "mmHg", display_text)


def _convert_to_standard_unit(
    quantity_name: str, number_text: str, unit: str | None
) -> ParsedValue:
    """Convert a number from `unit` or, if that is None, from the only plausible unit."""
    quantity = QUANTITIES[quantity_name]
    number = _parse_number(number_text)
    values_by_unit = {quantity.unit: number}
    for source_unit, convert in quantity.converters.items():
        values_by_unit[source_unit] = convert(number)

    if unit is None:
        minimum, maximum = quantity.plausible_range
        plausible_units = [
            source_unit
            for source_unit, value in values_by_unit.items()
            if minimum <= value <= maximum
        ]
        if len(plausible_units) > 1:
            raise InputError(
                f"{quantity_name}: {number_text} could be {' or '.join(plausible_units)}. "
                "Add its unit."
            )
        unit = plausible_units[0] if plausible_units else quantity.unit
    if unit not in values_by_unit:
        raise InputError(
            f"{quantity_name}: {unit} is not its unit. Use {' or '.join(values_by_unit)}."
        )
    display_text = _format_with_unit(number_text, unit)
    return ParsedValue(quantity_name, values_by_unit[unit], quantity.unit, display_text)


def _validate_range(parsed: ParsedValue, entered_name: str) -> ParsedValue:
    """Return `parsed` with its value rounded, or raise `InputError` if it is implausible."""
    minimum, maximum = QUANTITIES[parsed.name].plausible_range
    if not minimum <= parsed.value <= maximum:
        raise InputError(
            f"{entered_name}: {parsed.text[:40]} is implausible. "
            f"The accepted range is {minimum:g} to {maximum:g} {parsed.unit}."
        )
    return parsed._replace(value=round(parsed.value, 4))


def _format_with_unit(number_text: str, unit: str) -> str:
    separator = "" if unit == "%" else " "
    return f"{number_text}{separator}{unit}"
