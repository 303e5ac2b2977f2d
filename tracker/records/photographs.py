"""Records of one photograph: its file metadata, its analysis and its state in the database."""

import datetime as dt
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tracker.records.constants import PhotoStatus, Side, VisitKey

DicomIdentifiers = Mapping[str, str]  # A patient's identifiers, by DICOM keyword.
# Two files that have different values for any of these keywords are of different patients.
DISTINGUISHING_KEYWORDS = (
    "PatientID",
    "IssuerOfPatientID",
    "UniversalEntityID",
    "PatientBirthDate",
)
# Devices write this date, or an earlier one, if no birth date was entered.
_PLACEHOLDER_BIRTH_DATE = "19010101"


@dataclass(frozen=True)
class DicomInstance:
    """The identifiers of a DICOM file in an image archive (PACS)."""

    dicom_id: str | None  # The PatientID.
    issuer: str | None
    accession: str | None
    study_uid: str | None
    series_uid: str | None
    instance_uid: str | None
    # The number of photographs stored earlier with this `instance_uid`. Faulty devices give one UID
    # to several images.
    repeat: int = 0


@dataclass(frozen=True)
class FileMetadata:
    """The metadata in the EXIF or DICOM header of a photograph's file."""

    date: dt.date | None = None
    date_source: str | None = None  # "exif" or "dicom".
    clock_was_reset: bool = False
    side: Side | None = None
    camera: str | None = None
    dicom: dict[str, str] | None = None  # The patient's identifiers, by DICOM keyword.
    instance: DicomInstance | None = None


@dataclass(frozen=True)
class Detection:
    """One lesion detected in one photograph.

    Attributes
    ----------
    x, y : float
        Its position in the photograph's pixels.
    area_mm2, area_low_mm2, area_high_mm2 : float
        Its area, and the uncertainty interval of the area.
    field : str or None
        Its ETDRS field.
    score : float
        Its highest pixel score, from 0 to 1.
    questionable : bool
        Whether it is too uncertain to be included in the measurements.
    lesion_type : str
        exudate, microaneurysm, haemorrhage or cotton_wool_spot.
    probability : float or None
        The calibrated probability that it is a lesion of this type. None for an exudate.
    """

    x: float
    y: float
    area_mm2: float
    area_low_mm2: float
    area_high_mm2: float
    field: str | None
    fovea_distance_mm: float | None
    score: float
    questionable: bool
    lesion_type: str
    probability: float | None


class Hold(StrEnum):
    """The reason that a photograph is excluded from all measurements until it is reviewed."""

    UNMEASURABLE = "unmeasurable"  # Ungradable, and no part of it can be measured.
    UNGRADABLE = "ungradable"
    UNDATED = "undated"
    NO_SIDE = "no_side"
    WRONG_SIDE = "wrong_side"  # The anatomy contradicts the stated side.
    OTHER_DICOM_ID = "other_dicom_id"  # The identifiers conflict with the patient's other files.
    OTHER_EYE = "other_eye"  # The vessels are those of a different eye.
    WITH_STRANGER = "with_stranger"  # Unmatched, in a batch with another patient's photograph.
    UNMATCHED = "unmatched"  # The quality or the overlap is too low to match the eye.
    MIRRORED = "mirrored"
    COPY = "copy"  # The same image is already stored under another date.


@dataclass(frozen=True, eq=False)
class StoredAnalysis:
    """An analysis serialized for the database. `tracker.features` deserializes it."""

    metadata: dict[str, Any]
    outlines: bytes
    # The maps and the keypoints are large, so they are loaded on demand.
    load_maps: Callable[[], bytes]
    load_keypoints: Callable[[], bytes]
    # The disc and the fovea in the photograph's pixels. Set only until the analysis is saved.
    landmark_coordinates: dict[str, Any] | None = None

    @property
    def method(self) -> str:
        """The name of the segmentation method."""
        return self.metadata["method"]

    @property
    def version(self) -> str:
        """The version of the code and weights. Only analyses of equal version are compared."""
        return self.metadata["version"]

    @property
    def digest(self) -> str:
        """A hash of the maps, which is the cache key of the analysis."""
        return self.metadata["digest"]


@dataclass(frozen=True, kw_only=True)
class StoredPhotograph:
    """A photograph in the database, with its analysis.

    Attributes
    ----------
    id : int
        Negative until the photograph is saved.
    status : str
        stored, held or removed.
    hold : str or None
        The value of a `Hold`.
    accepted : bool
        Whether a user has manually accepted the photograph with its patient, side and date.
    dicom : dict or None
        The patient's identifiers, by DICOM keyword.
    extra : dict or None
        The additional columns of the photograph's manifest row.
    ingested_at : datetime.datetime
        Equal for all photographs of one batch, which is one ingest or one import.
    content, instance
        The original file and its DICOM identifiers. Set only until the photograph is saved.
    """

    id: int
    sha256: str
    file: str
    visit: VisitKey
    side: Side | None
    date_source: str
    status: str = PhotoStatus.STORED
    hold: str | None = None
    accepted: bool = False
    needs_date: bool = False
    dicom: dict[str, str] | None = None
    extra: dict[str, str] | None = None
    ingested_at: dt.datetime
    analysis: StoredAnalysis
    content: bytes | None = None
    instance: DicomInstance | None = None


@dataclass(frozen=True, kw_only=True)
class Photo:
    """A photograph, as `Store.photos` returns it.

    Attributes
    ----------
    photo, visit : int
        The ids of the photograph and of its visit.
    batch : str
        Distinguishes undated visits on one day. See `VisitKey`.
    date_source : str
        The origin of `date`, such as option, dicom, exif, filename, amended or assumed.
    status : str
        stored, held or removed. In the result of an ingest, also duplicate.
    hold, reason : str or None
        The value of a `Hold`, and the message that explains why the photograph is excluded.
    lesion_count, questionable_count, area_mm2
        The measurements of the photograph's eye at its visit.
    issuer, accession, study_uid, instance_uid : str or None
        Set only for a DICOM file.
    """

    photo: int
    patient: str
    file: str
    eye: Side | None
    visit: int
    date: dt.date
    batch: str
    date_source: str
    status: str
    hold: str | None
    reason: str | None
    lesion_count: int | None
    questionable_count: int | None
    area_mm2: float | None
    issuer: str | None
    accession: str | None
    study_uid: str | None
    instance_uid: str | None

    @property
    def visit_key(self) -> VisitKey:
        """The key that identifies and orders the photograph's visit."""
        return VisitKey(self.date, self.batch)


@dataclass(frozen=True, kw_only=True)
class Ingested(Photo):
    """The `Photo` that an ingest or an amendment returns.

    Attributes
    ----------
    new_patient : bool
        Whether the operation created the patient.
    warnings : tuple of str
        Messages for the user, such as a conflict between two dates.
    """

    new_patient: bool = False
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Imported:
    """The result of one entry of an import.

    Attributes
    ----------
    status : str
        stored, duplicate, held or refused. In a dry run, ready.
    reason : str or None
        The reason that the entry was refused or held.
    photo : int or None
        The id of the photograph.
    updated : bool
        Whether the entry is a duplicate whose manifest columns have changed.
    """

    file: str
    status: str
    reason: str | None = None
    patient: str | None = None
    photo: int | None = None
    updated: bool = False


def get_identifier(identifiers: DicomIdentifiers | None, keyword: str) -> str | None:
    """Return the value of `keyword`, normalized for comparison.

    The result is None if the value is missing, or is a placeholder birth date.
    """
    value = (identifiers or {}).get(keyword, "").casefold()
    if keyword == "PatientBirthDate":
        digits = "".join(filter(str.isdigit, value))
        return digits if digits > _PLACEHOLDER_BIRTH_DATE else None
    return value or None


def has_identifier_conflict(
    first: DicomIdentifiers, second: DicomIdentifiers, *extra_keywords: str
) -> bool:
    """Return whether two files differ in any of `DISTINGUISHING_KEYWORDS` or `extra_keywords`.

    A value that is missing from either file is not a conflict.
    """
    for keyword in (*DISTINGUISHING_KEYWORDS, *extra_keywords):
        first_value = get_identifier(first, keyword)
        second_value = get_identifier(second, keyword)
        if first_value and second_value and first_value != second_value:
            return True
    return False
