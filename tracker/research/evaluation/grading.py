"""Evaluate photographs that have no masks: against image-level labels, or as follow-up series."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from pathlib import Path

from tracker import api
from tracker.analysis import Analysis
from tracker.records import CHANGE_VERDICTS, Retinopathy, Verdict
from tracker.research.datasets import (
    QUALITY_GRADES,
    Row,
    has_look_alikes,
    is_wide_field,
    list_files_by_stem,
    read_rows,
)
from tracker.research.evaluation.metrics import (
    ProgressCallback,
    Score,
    compute_bootstrap_score,
    compute_total_score,
)
from tracker.retinopathy import REFERABLE_GRADE

REPORTED_WIDTH_PX = 4288  # IDRiD's image width, at which disc and fovea errors are published

AnalyzeFunction = Callable[[Path], Analysis]


def evaluate_grades(
    directory: Path, rows: list[Row], analyze: AnalyzeFunction, progress: ProgressCallback
) -> list[Score]:
    """Score photographs against the `quality` and `exudates` columns of `rows`.

    The pairs of an optional repeats.csv show an unchanged eye, and are scored for false change.
    """
    image_paths = list_files_by_stem(directory / "images")
    repeat_pairs = _read_repeat_pairs(directory / "repeats.csv", {row["image"] for row in rows})
    outcomes: dict[str, list[bool]] = defaultdict(list)
    repeat_analyses: dict[str, Analysis] = {}
    for row in progress(rows):
        stem = row["image"]
        analysis = analyze(image_paths[stem])
        for measure, outcome in _iter_grade_outcomes(row, analysis):
            outcomes[measure].append(outcome)
        if any(stem in pair for pair in repeat_pairs):
            repeat_analyses[stem] = analysis
    verdicts = [
        api.compare(repeat_analyses[first], repeat_analyses[second]).verdict
        for first, second in repeat_pairs
    ]
    scores = [
        compute_bootstrap_score(measure, values) for measure, values in sorted(outcomes.items())
    ]
    return scores + _count_verdicts("repeats", verdicts)


def evaluate_follow_ups(
    directory: Path, rows: list[Row], analyze: AnalyzeFunction, progress: ProgressCallback
) -> list[Score]:
    """Score series of eyes without exudates; `rows` have `person`, `side` and `visit` columns."""
    image_paths = list_files_by_stem(directory / "images")
    rows = sorted(rows, key=lambda row: (row["person"], row["side"], int(row["visit"])))
    outcomes: dict[str, list[bool]] = defaultdict(list)
    verdicts = []
    for (_, side), eye_rows in groupby(progress(rows), lambda row: (row["person"], row["side"])):
        analyses = [analyze(image_paths[row["image"]]) for row in eye_rows]
        for analysis in analyses:
            outcomes["photographs with no lesion"].append(not analysis.lesions)
            outcomes["gradable"].append(analysis.gradable)
            outcomes["side"].append(analysis.eye == side)
        verdicts += [api.compare(before, after).verdict for before, after in pairwise(analyses)]
    scores = [compute_bootstrap_score(measure, values) for measure, values in outcomes.items()]
    return scores + _count_verdicts("follow-ups", verdicts)


def evaluate_anatomy(
    directory: Path, rows: list[Row], analyze: AnalyzeFunction, progress: ProgressCallback
) -> list[Score]:
    """Score the landmarks, side, grades and gradability that `rows` have columns for."""
    image_paths = list_files_by_stem(directory / "images")
    held_out_rows = [row for row in rows if row.get("seen_in_training") != "1"]
    outcomes: dict[str, list[float]] = defaultdict(list)
    for row in progress(held_out_rows):
        analysis = analyze(image_paths[row["image"]])
        for measure, outcome in _iter_anatomy_outcomes(row, analysis):
            outcomes[measure].append(outcome)
    return [
        compute_bootstrap_score(measure, values) for measure, values in sorted(outcomes.items())
    ]


def _read_repeat_pairs(csv_path: Path, stems: set[str]) -> list[tuple[str, str]]:
    """Return the pairs of `csv_path`, if it exists, whose photographs are both in `stems`."""
    if not csv_path.exists():
        return []
    pairs = [(row["first"], row["second"]) for row in read_rows(csv_path)]
    return [pair for pair in pairs if stems.issuperset(pair)]


def _iter_grade_outcomes(row: Row, analysis: Analysis) -> Iterator[tuple[str, bool]]:
    """Yield (measure, outcome) for each measure that applies to a photograph with these grades."""
    quality = row["quality"]
    exudate_label = row["exudates"]
    if quality not in QUALITY_GRADES:
        raise ValueError(f"quality is {quality!r}; it must be one of {', '.join(QUALITY_GRADES)}")
    is_wide = is_wide_field(row)
    is_side_correct = analysis.eye == row.get("side")
    has_grade = analysis.dme_grade is not None

    if exudate_label == "yes":
        yield "exudates, any quality: grade 0", analysis.dme_grade == 0
    if row.get("retinopathy") == "none":
        yield "no retinopathy: no lesion", not analysis.lesions
    if quality == "reject":
        yield "reject: gradable", analysis.gradable
    if quality in ("partial", "reject"):
        yield "partial or reject: grade 0 or 1", analysis.dme_grade in (0, 1)
        return
    yield "good or usable: gradable", analysis.gradable
    yield "good or usable: has a grade", has_grade
    if exudate_label == "yes":
        yield "good or usable, exudates: lesions found", bool(analysis.lesions)
    if exudate_label == "no" and has_look_alikes(row) and not is_wide:
        yield "look-alike eyes: no lesion", not analysis.lesions
    if row.get("side"):
        yield "good or usable: right side", is_side_correct
        if is_wide:
            is_correct = has_grade and is_side_correct
            yield "good or usable wide fields: a grade and the right side", is_correct


def _iter_anatomy_outcomes(row: Row, analysis: Analysis) -> Iterator[tuple[str, float]]:
    """Yield (measure, outcome) for each measure that `row` has the ground truth for."""
    width, height = analysis.features.metadata.crop.photo_size
    is_good_quality = row.get("good_quality", "1") == "1"
    if is_good_quality:
        yield "good photographs gradable", analysis.gradable
    else:
        yield "other photographs gradable", analysis.gradable
    if row.get("clarity") == "1":
        yield "photographs with no vessels to see, gradable", analysis.gradable

    image_centre = (width / 2, height / 2)
    for landmark, predicted_xy in (("disc", analysis.disc), ("fovea", analysis.fovea)):
        if row.get(f"{landmark}_x"):
            true_xy = (float(row[f"{landmark}_x"]), float(row[f"{landmark}_y"]))
            # An undetected landmark is scored as a prediction of the image centre.
            error_px = math.dist(predicted_xy or image_centre, true_xy)
            measure = f"{landmark} error, px at {REPORTED_WIDTH_PX} wide"
            yield measure, error_px * REPORTED_WIDTH_PX / width

    if row.get("side") and is_good_quality:
        yield "side", analysis.eye == row["side"]
    if row.get("dme_grade"):
        yield "oedema grade", analysis.dme_grade == int(row["dme_grade"])
    if row.get("dr_grade") and analysis.method.name != "fcm":
        yield from _iter_retinopathy_outcomes(int(row["dr_grade"]), analysis)


def _iter_retinopathy_outcomes(grade: int, analysis: Analysis) -> Iterator[tuple[str, bool]]:
    """Yield (measure, outcome) for an eye of this ICDR grade. `unknown` counts as not referable."""
    is_referable = analysis.retinopathy == Retinopathy.REFERABLE
    yield "retinopathy: unknown", analysis.retinopathy == Retinopathy.UNKNOWN
    if grade >= REFERABLE_GRADE:
        yield "referable: sensitivity", is_referable
    else:
        yield "referable: specificity", not is_referable
    if grade > REFERABLE_GRADE:
        is_cleared = analysis.retinopathy in (Retinopathy.NONE, Retinopathy.MILD)
        yield "grade 3 or 4: called none or mild", is_cleared
    if grade == 0:
        for lesion_type in analysis.method.lesion_types:
            yield f"grade 0: any {lesion_type.name}", bool(analysis.get_lesions(lesion_type.name))


def _count_verdicts(pair_name: str, verdicts: list[str]) -> list[Score]:
    if not verdicts:
        return []
    is_change = [verdict in CHANGE_VERDICTS for verdict in verdicts]
    is_not_comparable = [verdict == Verdict.NOT_COMPARABLE for verdict in verdicts]
    return [
        compute_total_score(f"{pair_name} with a verdict of change", is_change),
        compute_total_score(f"{pair_name} not comparable", is_not_comparable),
    ]
