"""Evaluate a dataset directory by the ground truth that it contains, and score image pairs."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from tracker import api
from tracker.errors import InputError, RegistrationError
from tracker.records import (
    CHANGE_VERDICTS,
    DEFAULT_METHOD,
    EXUDATE,
    Comparison,
    LesionStatus,
    Verdict,
)
from tracker.research.datasets import (
    list_cases,
    list_files_by_stem,
    list_masked_types,
    read_rows,
)
from tracker.research.evaluation.grading import (
    AnalyzeFunction,
    evaluate_anatomy,
    evaluate_follow_ups,
    evaluate_grades,
)
from tracker.research.evaluation.metrics import (
    ProgressCallback,
    Score,
    compute_bootstrap_score,
    compute_pooled_ratio,
    compute_total_score,
)
from tracker.research.evaluation.segmentation import compute_segmentation_scores, count_matches

MAX_REGISTRATION_ERROR_PX = 25
REGISTRATION_THRESHOLDS_PX = np.arange(1, MAX_REGISTRATION_ERROR_PX + 1)
ALL_CATEGORIES = ""  # the key of the errors of every pair, beside those of each category
ANALYSIS_CACHE_SIZE = 4
# The correct verdicts for each kind of change in the `exudates` column of pairs.csv.
EXPECTED_VERDICTS = {
    "more": (Verdict.PROGRESSED,),
    "less": (Verdict.REGRESSED,),
    "turnover": CHANGE_VERDICTS,
}


def evaluate_dataset(
    directory: Path,
    *,
    split: str | None = None,
    method: str = DEFAULT_METHOD,
    weights: Path | None = None,
    progress: ProgressCallback = iter,
) -> list[Score]:
    """Evaluate registration, change, segmentation, grading or anatomy on a dataset.

    Parameters
    ----------
    directory
        The dataset. Its files select the metrics; docs/models.md lists the layouts.
    split
        If given, only the rows of labels.csv or pairs.csv in this split are used.
    method, weights
        As for `tracker.analyze`.
    progress
        Wraps the sequence of photographs or pairs, to report progress.
    """
    analyze = partial(api.analyze, method=method, weights=weights)
    try:
        if (directory / "points.csv").exists():
            return _evaluate_registration(directory, progress)
        if (directory / "pairs.csv").exists():
            cached_analyze = lru_cache(ANALYSIS_CACHE_SIZE)(analyze)
            return evaluate_change(directory, split, cached_analyze, progress)
        if list_masked_types(directory) or (directory / "healthy").is_dir():
            return _evaluate_segmentation(directory, split, analyze, progress)
        if (directory / "labels.csv").exists():
            rows = read_rows(directory / "labels.csv", split)
            columns = set(rows[0])
            if {"quality", "exudates"} <= columns:
                return evaluate_grades(directory, rows, analyze, progress)
            if "visit" in columns:
                return evaluate_follow_ups(directory, rows, analyze, progress)
            return evaluate_anatomy(directory, rows, analyze, progress)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"A CSV file in {directory} has a missing column, an invalid value or the name of a "
            f"missing photograph ({error}). See docs/models.md."
        ) from error
    raise InputError(
        f"{directory} contains no ground truth: no exudates/, healthy/, labels.csv or pairs.csv. "
        "See docs/models.md."
    )


def evaluate_change(
    directory: Path, split: str | None, analyze: AnalyzeFunction, progress: ProgressCallback
) -> list[Score]:
    """Score the comparison of each pair in pairs.csv against its `exudates` column."""
    unchanged_comparisons = []
    is_verdict_correct = []
    for row in progress(read_rows(directory / "pairs.csv", split)):
        first = analyze(_resolve_photo_path(directory, row["first"]))
        second = analyze(_resolve_photo_path(directory, row["second"]))
        comparison = api.compare(first, second)
        if row["exudates"] == "same":
            unchanged_comparisons.append(comparison)
        else:
            is_verdict_correct.append(comparison.verdict in EXPECTED_VERDICTS[row["exudates"]])
    return [
        *evaluate_unchanged_pairs(unchanged_comparisons),
        compute_total_score("changed pairs with the right verdict", is_verdict_correct),
    ]


def evaluate_unchanged_pairs(comparisons: list[Comparison]) -> list[Score]:
    """Score the false changes, by pair and by lesion, in comparisons of unchanged eyes."""
    changed_ratios = []
    assessable_ratios = []
    for comparison in comparisons:
        statuses = [change.status for change in comparison.changes]
        assessable_count = len(statuses) - statuses.count(LesionStatus.NOT_ASSESSABLE)
        changed_count = assessable_count - statuses.count(LesionStatus.STABLE)
        changed_ratios.append((changed_count, assessable_count))
        assessable_ratios.append((assessable_count, len(statuses)))
    is_change = [comparison.verdict in CHANGE_VERDICTS for comparison in comparisons]
    is_not_comparable = [comparison.verdict == Verdict.NOT_COMPARABLE for comparison in comparisons]
    return [
        compute_total_score("unchanged pairs with a verdict of change", is_change),
        compute_total_score("unchanged pairs not comparable", is_not_comparable),
        compute_bootstrap_score(
            "their assessable lesions given a change", changed_ratios, compute_pooled_ratio
        ),
        compute_bootstrap_score(
            "their lesions that are assessable", assessable_ratios, compute_pooled_ratio
        ),
    ]


def _evaluate_segmentation(
    directory: Path, split: str | None, analyze: AnalyzeFunction, progress: ProgressCallback
) -> list[Score]:
    """Score each lesion type that has masks, and that the method segments.

    The measures of a type other than the exudate start with its name.
    """
    cases = [
        case for case in list_cases(directory, split) if case.masks or not case.is_weakly_labelled
    ]
    counts_by_type = defaultdict(list)
    for case in progress(cases):
        analysis = analyze(case.path)
        for lesion_type in analysis.method.lesion_types:
            if lesion_type in case.masks or lesion_type in case.absent_types:
                counts = count_matches(analysis, case.masks.get(lesion_type), lesion_type.name)
                counts_by_type[lesion_type].append(counts)
    scores = []
    for lesion_type, type_counts in counts_by_type.items():
        prefix = "" if lesion_type == EXUDATE else f"{lesion_type.name}: "
        for score in compute_segmentation_scores(type_counts):
            scores.append(replace(score, measure=prefix + score.measure))
    return scores


def _resolve_photo_path(directory: Path, relative_path: str) -> Path:
    """Resolve a path of pairs.csv against `directory` or, as in the research data, its parent."""
    path = directory / relative_path
    return path if path.exists() else directory.resolve().parent / relative_path


def _evaluate_registration(directory: Path, progress: ProgressCallback) -> list[Score]:
    """Score the registration of each pair in pairs.csv against the control points of points.csv."""
    image_paths = list_files_by_stem(directory / "images")
    control_points = defaultdict(list)
    for row in read_rows(directory / "points.csv"):
        coordinates = [float(row[column]) for column in ("x1", "y1", "x2", "y2")]
        control_points[row["pair"]].append(coordinates)

    errors_px = defaultdict(list)
    for row in progress(read_rows(directory / "pairs.csv")):
        first_xy, second_xy = np.hsplit(np.array(control_points[row["pair"]]), 2)
        try:
            registration = api.register(image_paths[row["first"]], image_paths[row["second"]])
            error_px = np.linalg.norm(registration.map_points(second_xy) - first_xy, axis=1).mean()
        except RegistrationError:
            error_px = np.inf
        for category in {ALL_CATEGORIES, row.get("category", ALL_CATEGORIES)}:
            errors_px[category].append(error_px)

    scores = []
    for category in sorted(errors_px):
        is_within_threshold = np.array(errors_px[category])[:, None] < REGISTRATION_THRESHOLDS_PX
        measure = f"registration AUC {category}".strip()
        scores.append(compute_bootstrap_score(measure, is_within_threshold.mean(axis=1)))
    is_failure = [error_px >= MAX_REGISTRATION_ERROR_PX for error_px in errors_px[ALL_CATEGORIES]]
    scores.append(
        compute_total_score(f"pairs over {MAX_REGISTRATION_ERROR_PX} px, or refused", is_failure)
    )
    return scores
