"""Constants, enumerations and small types that all layers share."""

import datetime as dt
import os
import unicodedata
from enum import StrEnum
from typing import Literal, NamedTuple

Side = Literal["left", "right"]
Point = tuple[float, float]
PathLike = str | os.PathLike[str]

SIDES: tuple[Side, ...] = ("right", "left")
METHODS = ("hybrid", "rtcnet", "fcm")
DEFAULT_METHOD = "hybrid"
# Increment this whenever the same analyses would produce a different `EyeRecord`.
TRACKING_VERSION = 2
# Diameter of the field of view in the working frame. That is about 10 µm per pixel for a 45° to 50°
# camera, so the smallest exudates span three pixels.
FIELD_PX = 1280
DISC_TO_FOVEA_MM = 4.76
DISC_DIAMETER_MM = 1.8
# The nine fields of the ETDRS grid, then the retina outside it.
FIELDS = (
    "centre",
    "inner_superior",
    "inner_nasal",
    "inner_inferior",
    "inner_temporal",
    "outer_superior",
    "outer_nasal",
    "outer_inferior",
    "outer_temporal",
    "outside",
)


class StringEnum(StrEnum):
    """A `StrEnum` whose members have the `repr` of their string value."""

    __repr__ = str.__repr__


class Verdict(StringEnum):
    """The change of an eye between two visits, from the most to the least concerning."""

    PROGRESSED = "progressed"
    MIXED = "mixed"
    NOT_COMPARABLE = "not_comparable"
    STABLE = "stable"
    REGRESSED = "regressed"


class Involvement(StringEnum):
    """The distance class of the exudate that is nearest to the fovea."""

    WITHIN_500UM = "within_500um"
    WITHIN_1DD = "within_1dd"
    ELSEWHERE = "elsewhere"
    NONE = "none"
    UNKNOWN = "unknown"


class Retinopathy(StringEnum):
    """The retinopathy that one photograph shows. Referable is moderate or worse, or treated."""

    NONE = "none"
    MILD = "mild"
    REFERABLE = "referable"
    UNKNOWN = "unknown"


class LesionStatus(StringEnum):
    """The status of a lesion at one visit."""

    RECURRED = "recurred"
    NEW = "new"
    GROWN = "grown"
    SHRUNK = "shrunk"
    RESOLVED = "resolved"
    STABLE = "stable"
    BASELINE = "baseline"
    NOT_ASSESSABLE = "not_assessable"
    MERGED = "merged"
    DROPPED = "dropped"
    QUESTIONABLE = "questionable"
    REJECTED = "rejected"


class PhotoStatus(StringEnum):
    """The state of a photograph. Only ingest and import results have the last three."""

    STORED = "stored"
    HELD = "held"
    REMOVED = "removed"
    DUPLICATE = "duplicate"
    REFUSED = "refused"
    READY = "ready"


class Attention(StringEnum):
    """A patient's priority in the worklist, from the highest to the lowest."""

    URGENT = "urgent"
    SOON = "soon"
    RETAKE = "retake"
    ROUTINE = "routine"


VERDICTS = tuple(Verdict)
CHANGE_VERDICTS = (Verdict.PROGRESSED, Verdict.MIXED, Verdict.REGRESSED)
# The values of an interval's `flag`: how near the fovea exudate was gained.
FLAGS = (Involvement.WITHIN_500UM, Involvement.WITHIN_1DD)
INVOLVEMENTS = (*FLAGS, Involvement.ELSEWHERE, Involvement.NONE)
LESION_STATUSES = tuple(LesionStatus)
INCREASE_STATUSES = (LesionStatus.RECURRED, LesionStatus.NEW, LesionStatus.GROWN)
# A lesion with one of these statuses has no area.
ENDED_STATUSES = (LesionStatus.RESOLVED, LesionStatus.MERGED, LesionStatus.DROPPED)
# A lesion with one of these statuses is excluded from all measurements.
EXCLUDED_STATUSES = (LesionStatus.QUESTIONABLE, LesionStatus.REJECTED)
# The `date_source` of an undated photograph, which is given the date of its ingest.
ASSUMED_DATE_SOURCE = "assumed"
DISCLAIMER = (
    "Not a certified medical device. Verdicts describe exudates, not the disease: retinopathy is "
    "not graded, and a photograph cannot show thickening. Sizes are estimates."
)


class VisitKey(NamedTuple):
    """The key that identifies and orders a patient's visits.

    `batch` is empty for dated photographs. For undated ones it is the timestamp of their `ingest`
    command, which distinguishes several undated visits on one day.
    """

    date: dt.date
    batch: str = ""


def normalize_patient_id(patient_id: str) -> str:
    """Return the lookup key of `patient_id`: stripped, case-folded and in Unicode form NFC."""
    return unicodedata.normalize("NFC", patient_id.strip().casefold())
