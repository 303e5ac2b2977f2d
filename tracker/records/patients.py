"""A patient's demographics, worklist row, notes and clinical values."""

import datetime as dt
from dataclasses import dataclass

from tracker.records.constants import Attention, Side

ATTENTIONS = tuple(Attention)
EYE_TREATMENTS = ("injection", "laser", "surgery")
NOTE_KINDS = (*EYE_TREATMENTS, "systemic", "comment")


@dataclass(frozen=True, kw_only=True)
class Details:
    """A patient's demographics. A field is None if it is unknown.

    Attributes
    ----------
    name : str or None
        The full name.
    born : datetime.date or None
        The birth date.
    sex : str or None
        female, male or other.
    """

    name: str | None = None
    born: dt.date | None = None
    sex: str | None = None


@dataclass(frozen=True, kw_only=True)
class Patient(Details):
    """A patient's worklist row. The findings are those of the worse eye, as last measured.

    Attributes
    ----------
    patient : str
        The patient id.
    attention : str
        urgent, soon, retake or routine. It orders the worklist, and is not referral advice.
    to_review : bool
        Whether the newest visit is unsigned, a photograph is held, or a signed visit was revised.
    involvement : str
        within_500um, within_1dd, elsewhere, none or unknown.
    visits, held : int
        The number of visits, and the number of held photographs.
    verdict, verdict_since_baseline : str
        The verdicts since the previous visit and since the baseline.
    first_visit : bool
        Whether `verdict` is not_comparable only because there is no earlier visit.
    flag : str or None
        within_500um or within_1dd, if exudate was gained that near the fovea.
    """

    patient: str
    attention: str
    to_review: bool
    involvement: str
    visits: int
    last_visit: dt.date | None
    verdict: str
    first_visit: bool
    verdict_since_baseline: str
    flag: str | None
    held: int


@dataclass(frozen=True, kw_only=True)
class Note:
    """A dated treatment, remark or comment.

    Attributes
    ----------
    note : int
        The id of the note.
    eye : str or None
        left or right, or None for both eyes.
    treatment : bool
        Whether the note records a treatment.
    kind : str or None
        injection, laser, surgery, systemic or comment. None if it is unknown.
    """

    note: int
    date: dt.date
    eye: Side | None
    text: str
    treatment: bool
    kind: str | None = None

    @property
    def is_eye_treatment(self) -> bool:
        """Whether the note records a treatment of the eye, after which exudates may increase."""
        if not self.treatment:
            return False
        if self.kind:
            return self.kind in EYE_TREATMENTS
        return bool(self.eye)


@dataclass(frozen=True, kw_only=True)
class ClinicalValue:
    """A dated measurement of an eye or of the patient, such as visual acuity or HbA1c.

    Attributes
    ----------
    value, unit
        The number and its unit. All values of a standard `name` have the same unit.
    text : str
        The value as it was entered, with its original unit.
    eye : str or None
        left or right, or None for a measurement of the patient.
    id : int or None
        None for a value from a manifest, which is stored with its photograph.
    """

    name: str
    value: float
    unit: str
    text: str
    date: dt.date
    eye: Side | None
    id: int | None = None
