"""The text summary of each eye, shared by the reports and the review page.

Every sentence of an `EyeSummary` enters the report digest (`tracker.reports.digest`). Rewording
one causes reports that an archive already has to be sent again as revisions.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tracker import formatting
from tracker.messages import format_revision
from tracker.records import Interval, Involvement, Note, Progress, Side, Verdict, Visit
from tracker.services.patient_record import PatientRecord

MAX_CAUTIONS = 4
_NOT_REVIEWED = "Not reviewed."


@dataclass(frozen=True)
class VerdictSummary:
    """A verdict with its display text."""

    verdict: str  # a `Verdict`, or "first_visit"
    title: str  # such as "Progressed since 2026-01-05"
    reason: str


class FlagSummary(NamedTuple):
    """A flag for exudate gained near the fovea, with its display text."""

    flag: str
    text: str


@dataclass(frozen=True, kw_only=True)
class EyeSummary:
    """The current findings of one eye and their change, as display text."""

    side: Side | None
    involvement: str
    headline: str  # the involvement, as a phrase
    metrics: str  # the latest visit's date and measurements, as a sentence
    verdicts: list[VerdictSummary]  # since the previous visit, then since the baseline if different
    ledger: str | None  # of the interval of `verdicts[0]`
    flags: list[FlagSummary]
    cautions: list[str]
    signature: str


class LatestValue(NamedTuple):
    """The most recent measurement of a clinical quantity, as display text."""

    name: str
    text: str
    date: str


def build_summaries(record: PatientRecord) -> list[EyeSummary]:
    """Return a summary for each of a patient's eyes, the right eye first."""
    summaries = []
    for progress in record.timeline.compute_progress():
        history = record.eyes[progress.eye].history if progress.eye in record.eyes else []
        summaries.append(_build_eye_summary(progress, history))
    return summaries


def format_metrics(visit: Visit) -> str:
    """Format a visit's date, area, lesion count and distance to the fovea as a sentence."""
    sentence = f"Photographed on {visit.date}"
    if visit.date_assumed:
        sentence += " (assumed)"
    if not visit.lesion_count:
        return f"{sentence}."

    area = formatting.format_area(visit.area_mm2)
    lesions = formatting.pluralize(visit.lesion_count, "lesion")
    sentence += f": {area} mm² in {lesions}"
    if visit.fovea_distance_mm is not None:
        distance = formatting.format_distance(visit.fovea_distance_mm)
        sentence += f", the nearest {distance} mm from the fovea"
    if visit.is_partly_unobserved and visit.area_carried_mm2:
        carried_area = formatting.format_area(visit.area_carried_mm2)
        sentence += f"; {carried_area} mm² of it as last seen"
    return f"{sentence}."


def format_ledger_sentence(interval: Interval) -> str | None:
    """Format an interval's ledger. Return None if it has none, or neither visit has a lesion."""
    ledger = formatting.format_ledger(interval)
    if not ledger or not (interval.count_before or interval.count_after):
        return None
    area_ledger, count_ledger = ledger
    area_change = area_ledger.replace(" → ", " to ")
    count_change = count_ledger.replace(" → ", " to ")
    sentence = f"The area went from {area_change}, and the lesions from {count_change}."
    if "remeasured" in sentence:
        sentence += " Remeasured means seen differently, not confirmed change."
    return sentence


def list_latest_values(record: PatientRecord, side: Side | None) -> list[LatestValue]:
    """List the latest value of each clinical quantity: the eye's first, then the patient's."""
    latest_by_name = {value.name: value for value in record.values if value.eye in (side, None)}
    values = sorted(latest_by_name.values(), key=lambda value: (not value.eye, value.name))
    return [
        LatestValue(formatting.format_value_name(value.name), value.text, str(value.date))
        for value in values
    ]


def list_treatments(record: PatientRecord, side: Side | None) -> list[Note]:
    """List the treatments that apply to an eye, including those without a side, oldest first."""
    return [note for note in record.timeline.notes if note.treatment and note.eye in (side, None)]


def get_latest_comment(record: PatientRecord, side: Side | None) -> str | None:
    """Return the latest comment on an eye, or None if it predates the eye's latest visit."""
    comments = [
        note
        for note in record.timeline.notes
        if note.kind == "comment" and note.eye in (side, None)
    ]
    if side in record.eyes:
        latest_visit_date = record.eyes[side].history[-1].date
        comments = [note for note in comments if note.date >= latest_visit_date]
    return comments[-1].text if comments else None


def _build_eye_summary(progress: Progress, history: list[Visit]) -> EyeSummary:
    cautions = _list_cautions(progress, history)
    if not history:
        return EyeSummary(
            side=progress.eye,
            involvement=Involvement.UNKNOWN,
            headline="Nothing measured: every photograph is held",
            metrics="",
            verdicts=[],
            ledger=None,
            flags=[],
            cautions=cautions,
            signature=_NOT_REVIEWED,
        )
    latest_visit = history[-1]
    return EyeSummary(
        side=progress.eye,
        involvement=latest_visit.involvement,
        headline=formatting.format_involvement(
            latest_visit.involvement, latest_visit.questionable_count
        ),
        metrics=format_metrics(latest_visit),
        verdicts=_list_verdicts(progress),
        ledger=format_ledger_sentence(progress),
        flags=_list_flags(progress),
        cautions=cautions,
        signature=_format_signature(latest_visit),
    )


def _list_cautions(progress: Progress, history: list[Visit]) -> list[str]:
    cautions = list(reversed(progress.cautions))
    for visit in history[:-1]:
        if visit.revised and visit.signed:
            grader = visit.signed["by"]
            cautions.append(f"The visit of {visit.date} was revised after {grader} signed it off.")
    omitted_count = len(cautions) - MAX_CAUTIONS
    # Replacing a single caution by the count would not save a line.
    if omitted_count > 1:
        return [*cautions[:MAX_CAUTIONS], f"And {omitted_count} more, in the full report."]
    return cautions


def _has_separate_baseline_verdict(progress: Progress) -> bool:
    """Return whether the verdict since the baseline adds to that since the previous visit."""
    if progress.baseline == progress.from_:
        return progress.reason_since_baseline != progress.reason
    return progress.baseline != progress.to


def _list_verdicts(progress: Progress) -> list[VerdictSummary]:
    if progress.first_visit:
        reason = "Later visits will be compared with it."
        verdicts = [VerdictSummary("first_visit", "First visit", reason)]
    else:
        reference = str(progress.from_)
        if progress.baseline == progress.from_:
            reference += ", the baseline"
        verdicts = [_summarize_verdict(progress.verdict, reference, progress.reason)]

    if _has_separate_baseline_verdict(progress):
        baseline_verdict = _summarize_verdict(
            progress.verdict_since_baseline,
            f"the baseline, {progress.baseline}",
            progress.reason_since_baseline,
        )
        verdicts.append(baseline_verdict)
    return verdicts


def _summarize_verdict(verdict: str, reference: str, reason: str) -> VerdictSummary:
    """Add a title to a verdict. `reference` describes the earlier visit of its interval."""
    label = formatting.format_label(verdict).capitalize()
    preposition = "with" if verdict == Verdict.NOT_COMPARABLE else "since"
    return VerdictSummary(verdict, f"{label} {preposition} {reference}", reason)


def _list_flags(progress: Progress) -> list[FlagSummary]:
    flags = []
    if progress.flag:
        flags.append(FlagSummary(progress.flag, formatting.FLAG_LABELS[progress.flag]))
    baseline_flag = progress.flag_since_baseline
    if (
        baseline_flag
        and baseline_flag != progress.flag
        and _has_separate_baseline_verdict(progress)
    ):
        text = f"{formatting.FLAG_LABELS[baseline_flag]} since the baseline"
        flags.append(FlagSummary(baseline_flag, text))
    return flags


def _format_signature(visit: Visit) -> str:
    signers = [
        f"{sign_off.by} on {sign_off.at.date()}"
        for sign_off in visit.sign_offs
        if not sign_off.undone
    ]
    if not signers:
        return _NOT_REVIEWED
    signature = f"Signed by {' and by '.join(signers)}."
    if not visit.revised:
        return signature
    revision = format_revision(visit.revisions[-1]) if visit.revisions else "Since revised."
    return f"{signature} {revision}"
