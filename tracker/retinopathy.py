"""Estimate the retinopathy of one photograph from its grade logit and its detections."""

from collections.abc import Collection

from tracker.records import LesionType, Retinopathy

REFERABLE_GRADE = 2  # on the ICDR scale: moderate
# Chosen on photographs held out of the training splits, by `benchmarks/calibration.py`.
MIN_REFERABLE_SCORE = 0.3


def classify_retinopathy(
    referable_score: float | None, detected_types: Collection[LesionType], *, is_gradable: bool
) -> Retinopathy:
    """Classify a photograph. An ungradable one can show disease, but cannot rule it out.

    A low score is not trusted if there is a detection that occurs only in referable retinopathy.

    Parameters
    ----------
    referable_score : float or None
        The network's probability of a referable grade, or None if the network was not run.
    detected_types : collection of LesionType
        The types that have an included detection.
    is_gradable : bool
        Whether enough of the retina, including the macula, is gradable.
    """
    if referable_score is None:
        return Retinopathy.UNKNOWN
    if referable_score >= MIN_REFERABLE_SCORE and (is_gradable or detected_types):
        return Retinopathy.REFERABLE
    contradicts_score = any(lesion.min_grade >= REFERABLE_GRADE for lesion in detected_types)
    if not is_gradable or contradicts_score:
        return Retinopathy.UNKNOWN
    return Retinopathy.MILD if detected_types else Retinopathy.NONE
