"""The sentences that explain an interval's verdict. They are stored as `Interval.reason`."""

import datetime as dt
from collections import Counter
from enum import Enum

from tracker import formatting
from tracker.records import Involvement, LesionStatus, Verdict


class InconclusiveReason(Enum):
    """Why an interval without confirmed change is `not_comparable` instead of `stable`."""

    UNALIGNED = "The photographs of the two visits could not be aligned, so nothing was compared."
    MACULA_NOT_GRADABLE = "No change was confirmed, but the macula was not gradable at both visits."
    BLUR = "No change was confirmed, but one photograph is too blurred to be sure."
    UNVERIFIED_AREA = (
        "No change was confirmed, but much exudate shows at only one visit, "
        "and could not be checked."
    )
    # The sentence of `format_remeasurement_reason` follows this one.
    WORSE_INVOLVEMENT = "No change was confirmed."


def format_change_reason(
    direction: Verdict,
    gained_mm2: float,
    lost_mm2: float,
    noise_threshold_mm2: float,
    status_counts: Counter[str],
) -> str:
    """Describe an interval's gain and loss relative to its noise threshold.

    Parameters
    ----------
    direction, gained_mm2, lost_mm2, noise_threshold_mm2
        The fields of the interval's `NetChange`.
    status_counts : Counter
        The number of lesions with each `LesionStatus`.
    """
    gain_statuses = (LesionStatus.NEW, LesionStatus.GROWN)
    loss_statuses = (LesionStatus.RESOLVED, LesionStatus.SHRUNK)
    gain = _format_area_change(gained_mm2, "gained", gain_statuses, status_counts)
    loss = _format_area_change(lost_mm2, "lost", loss_statuses, status_counts)
    threshold = formatting.format_area(noise_threshold_mm2)
    noise = f"the {threshold} mm² by which these two photographs could differ by chance"
    if direction == Verdict.PROGRESSED:
        return f"Exudate increased beyond {noise}: {gain}, {loss}."
    if direction == Verdict.REGRESSED:
        return f"Exudate decreased beyond {noise}: {loss}, {gain}."
    if direction == Verdict.MIXED:
        return f"Exudate both came and went, with no net direction: {gain}, {loss}."
    if gained_mm2 or lost_mm2:
        return f"Change is within {noise}: {gain}, {loss}."
    if status_counts.total():
        return "The two visits confirm no change in any exudate."
    return "No exudate was found in the retina compared."


def format_remeasurement_reason(involvement: str, is_visible_in_reference: bool) -> str:
    """State that remeasurement alone, without confirmed gain, worsened the involvement."""
    location = ""
    if involvement != Involvement.ELSEWHERE:
        location = f" {formatting.format_label(involvement)} of the fovea"
    if is_visible_in_reference:
        reference_clause = "shows it there already"
    else:
        reference_clause = "cannot tell whether it was there"
    return f"Remeasuring now counts exudate{location}; the earlier photograph {reference_clause}."


def format_reference_reason(date: dt.date) -> str:
    """State that the macula's reference image is from `date`, before the interval's start."""
    return f"The middle of the macula was judged against {date}, its last clear view."


def _format_area_change(
    area_mm2: float, verb: str, statuses: tuple[LesionStatus, ...], status_counts: Counter[str]
) -> str:
    """Return a phrase of the form "AREA mm² gained (2 new, 1 grown)", or "none gained"."""
    if not area_mm2:
        return f"none {verb}"
    phrase = f"{formatting.format_area(area_mm2)} mm² {verb}"
    counts = [f"{status_counts[status]} {status}" for status in statuses if status_counts[status]]
    if counts:
        phrase += f" ({', '.join(counts)})"
    return phrase
