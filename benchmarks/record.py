"""Check that an eye's record is consistent, is stable without change, and tracks slow growth.

python benchmarks/record.py DATA
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import tracker
from tracker.records import Progress
from tracker.research import simulate
from tracker.research.datasets import read_rows

AREA_GROWTH_PER_VISIT = 0.03
VISIT_COUNT = 8


class SeriesResult(NamedTuple):
    """The record of one eye after a series of photographs was ingested."""

    initial_history: list  # after the first photograph only
    history: list
    progress: Progress
    lesion_id_count: int


def ingest_series(photo_paths):
    """Ingest `photo_paths` into a temporary database, as yearly visits."""
    with (
        tempfile.TemporaryDirectory() as directory,
        tracker.Store(Path(directory, "tracker.db")) as store,
    ):
        histories = []
        for year, path in enumerate(photo_paths, 2010):
            store.ingest("x", path, date=f"{year}-01-01")
            histories.append(store.history("x"))
        return SeriesResult(
            initial_history=histories[0],
            history=histories[-1],
            progress=store.progress("x")[0],
            lesion_id_count=len(store.lesions("x")),
        )


def is_ledger_balanced(result):
    """Return whether the reported changes account for the difference between two visits."""
    before, after = result.history
    progress = result.progress
    area_change_mm2 = progress.gained_mm2 - progress.lost_mm2 + progress.remeasured_mm2
    added_count = progress.new + progress.split
    removed_count = progress.resolved + progress.merged
    count_change = added_count - removed_count + progress.remeasured_count
    return (
        progress.area_before_mm2 == before.area_mm2
        and progress.area_after_mm2 == after.area_mm2
        and abs(before.area_mm2 + area_change_mm2 - after.area_mm2) < 1e-9
        and before.lesion_count + count_change == after.lesion_count
    )


def print_consistency(results):
    balanced_count = sum(1 for result in results if is_ledger_balanced(result))
    unaltered_count = sum(1 for result in results if result.initial_history == result.history[:1])
    print(
        f"Of {len(results)}: ledger balanced in {balanced_count}; "
        f"first visit unaltered in {unaltered_count}"
    )


def print_unchanged_eyes(results):
    visit_pairs = [result.history for result in results]
    area_change = np.median(
        [abs(after.area_mm2 / before.area_mm2 - 1) for before, after in visit_pairs]
    )
    count_change = np.median(
        [abs(after.lesion_count / before.lesion_count - 1) for before, after in visit_pairs]
    )
    lower_fraction = np.mean([after.dme_grade < before.dme_grade for before, after in visit_pairs])
    equal_fraction = np.mean([after.dme_grade == before.dme_grade for before, after in visit_pairs])
    id_count = sum(result.lesion_id_count for result in results)
    lesion_count = sum(after.lesion_count for _, after in visit_pairs)
    print(f"Unchanged eyes with exudate, {len(results)}:")
    print(f"  median change in area {area_change:.1%}; in count {count_change:.1%}")
    print(f"  oedema grade is lower in {lower_fraction:.0%}; equal in {equal_fraction:.0%}")
    print(f"  ids per lesion {id_count / lesion_count:.3f}")


def print_changed_eyes(results):
    remeasured_fractions = []
    area_errors = []
    for result in results:
        progress = result.progress
        total_change_mm2 = progress.gained_mm2 + progress.lost_mm2
        remeasured_fractions.append(abs(progress.remeasured_mm2) / total_change_mm2)
        last_visit = result.history[-1]
        area_errors.append(abs(last_visit.area_mm2 / last_visit.area_observed_mm2 - 1))
    print(f"Changed eyes, {len(results)}:")
    print(f"  median remeasured fraction of the change {np.median(remeasured_fractions):.0%}")
    print(f"  median difference from the observed area {np.median(area_errors):.1%}")


def evaluate_pairs(data_directory):
    """Ingest every labelled pair in both orders."""
    all_results = []
    unchanged_results = []
    changed_results = []
    for row in read_rows(data_directory / "pairs/pairs.csv"):
        paths = [data_directory / row["first"], data_directory / row["second"]]
        for ordered_paths in (paths, paths[::-1]):
            result = ingest_series(ordered_paths)
            all_results.append(result)
            if row["exudates"] != "same":
                changed_results.append(result)
            elif result.history[0].lesion_count:
                unchanged_results.append(result)
    print_consistency(all_results)
    print_unchanged_eyes(unchanged_results)
    print_changed_eyes(changed_results)


def simulate_slow_growth(output_directory, source_path, seed):
    """Simulate a series in which the area of every lesion grows by `AREA_GROWTH_PER_VISIT`."""
    plan_deposits = simulate.plan_deposits
    radius_factors = 0.8 * (1 + AREA_GROWTH_PER_VISIT) ** (np.arange(VISIT_COUNT) / 2)

    def plan_growing_deposits(*args):
        return [
            replace(deposit, radii_px=deposit.radii_px.max() * radius_factors)
            for deposit in plan_deposits(*args)
        ]

    with mock.patch.object(simulate, "plan_deposits", plan_growing_deposits):
        return simulate.simulate(output_directory, source_path, visits=VISIT_COUNT, seed=seed)


def evaluate_slow_growth(data_directory):
    """Print the fraction of a simulated growth that appears in the recorded area."""
    source_paths = [
        None,  # scikit-image's retina
        None,
        data_directory / "hrf/images/14_h.jpg",
        data_directory / "ridb/images/person08_1.jpg",
    ]
    expected_growth = (1 + AREA_GROWTH_PER_VISIT) ** (VISIT_COUNT - 1) - 1
    fractions = []
    for seed, source_path in enumerate(source_paths, 10):
        with tempfile.TemporaryDirectory() as directory:
            visits = simulate_slow_growth(Path(directory, "visits"), source_path, seed)
            history = ingest_series([visit.photograph for visit in visits]).history
        recorded_growth = history[-1].area_mm2 / history[0].area_mm2 - 1
        fractions.append(recorded_growth / expected_growth)
    print(
        f"Fraction of slow growth recorded: mean {np.mean(fractions):.0%}, "
        f"minimum {min(fractions):.0%}"
    )


if __name__ == "__main__":
    evaluate_pairs(Path(sys.argv[1]))
    evaluate_slow_growth(Path(sys.argv[1]))
