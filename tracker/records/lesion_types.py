"""The four diabetic lesion types, with all that differs between them."""

import math
from dataclasses import dataclass
from enum import IntEnum

from tracker.errors import InputError


class Polarity(IntEnum):
    """The sign of a lesion's contrast against the retina around it."""

    BRIGHT = 1
    DARK = -1


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """A logistic model of the probability that a detection is a lesion, and its thresholds.

    Attributes
    ----------
    intercept, peak_weight, area_weight, grade_weight : float
        The coefficients of 1, of the detection's highest pixel logit, of the logarithm of its area
        in frame pixels, and of the image's logit of any retinopathy.
    definite_logit : float
        A detection that reaches it is included in the measurements.
    probable_logit : float
        One that reaches it is included near a definite detection, since lesions occur in clusters.
    possible_logit : float
        One that reaches it, and is not included, is questionable. The rest are discarded.
    """

    intercept: float
    peak_weight: float
    area_weight: float
    grade_weight: float
    definite_logit: float
    probable_logit: float
    possible_logit: float


@dataclass(frozen=True, kw_only=True)
class LesionType:
    """One type of lesion.

    Attributes
    ----------
    name : str
        Its name in the interfaces.
    polarity : Polarity
        Whether it is brighter or darker than the retina in the green channel.
    mask_directory : str
        The subdirectory of a dataset that holds its masks.
    min_grade : int
        The lowest ICDR grade of an eye that has it.
    calibration : Calibration
        For the shipped lesion network. `benchmarks/calibration.py` fits it.
    """

    name: str
    polarity: Polarity
    mask_directory: str
    min_grade: int
    calibration: Calibration


EXUDATE = LesionType(
    name="exudate",
    polarity=Polarity.BRIGHT,
    mask_directory="exudates",
    min_grade=2,
    # Chosen on photographs held out of the training splits, and not fitted as probabilities.
    calibration=Calibration(
        intercept=-0.5 * math.log(30),
        peak_weight=1,
        area_weight=0.5,
        grade_weight=0,
        definite_logit=3.7,
        probable_logit=-1,
        possible_logit=0,
    ),
)
MICROANEURYSM = LesionType(
    name="microaneurysm",
    polarity=Polarity.DARK,
    mask_directory="microaneurysms",
    min_grade=1,
    calibration=Calibration(
        intercept=-0.47,
        peak_weight=0.97,
        area_weight=-0.1,
        grade_weight=0.02,
        definite_logit=0.5,
        probable_logit=-0.5,
        possible_logit=0,
    ),
)
HAEMORRHAGE = LesionType(
    name="haemorrhage",
    polarity=Polarity.DARK,
    mask_directory="haemorrhages",
    min_grade=2,
    calibration=Calibration(
        intercept=-2.57,
        peak_weight=0.86,
        area_weight=0.07,
        grade_weight=0.28,
        definite_logit=0.5,
        probable_logit=-0.5,
        possible_logit=0,
    ),
)
COTTON_WOOL_SPOT = LesionType(
    name="cotton_wool_spot",
    polarity=Polarity.BRIGHT,
    mask_directory="cotton_wool",
    min_grade=2,
    calibration=Calibration(
        intercept=-0.97,
        peak_weight=0.71,
        area_weight=-0.13,
        grade_weight=0.17,
        definite_logit=0.5,
        probable_logit=-0.5,
        possible_logit=0,
    ),
)
# In the order of the lesion network's output channels.
LESION_TYPES = (EXUDATE, MICROANEURYSM, HAEMORRHAGE, COTTON_WOOL_SPOT)


def get_lesion_type(name: str) -> LesionType:
    """Return the lesion type with this name, or raise `InputError`."""
    for lesion_type in LESION_TYPES:
        if lesion_type.name == name:
            return lesion_type
    names = ", ".join(lesion_type.name for lesion_type in LESION_TYPES)
    raise InputError(f"There is no lesion type {name!r}. Use one of: {names}.")
