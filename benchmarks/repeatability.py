"""Fit the thresholds that tracker/comparison/thresholds.py marks as fitted.

    python benchmarks/repeatability.py DATA SPLITS

The unchanged pairs are those marked `fit`, DeepDRiD's first 50 eyes, the repeats in the clinic's
training split, and retakes of validation photographs through another simulated camera. Exudates
inpainted in the `fit` pairs measure the recall at each threshold.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import analyze_pixels
from inpaint_lesions import find_overlapping_labels, inpaint_lesions

import tracker
from tracker.comparison.pair_cache import PairCache
from tracker.comparison.thresholds import Thresholds
from tracker.imaging.field_of_view import find_field_of_view
from tracker.io.images import read_image
from tracker.progression.compare import compare_analyses
from tracker.records import CHANGE_VERDICTS
from tracker.research.datasets import list_cases, read_rows
from tracker.research.simulation import camera

MAX_FALSE_CHANGE_RATE = 0.005  # of the assessable lesions in unchanged pairs
DEEPDRID_EYE_COUNT = 50
RETAKES_PER_PHOTO = 2
INPAINTINGS_PER_PHOTO = 3
SMALL_AREA_MM2 = 0.5  # With less exudate than this, the noise floor decides an eye's verdict.
SAFETY_FACTOR = 1.25  # over the noisiest unchanged pair


def simulate_other_camera(rng, pixels):
    """Simulate a retake with a different colour response and different optics."""
    retake_pixels = camera.simulate_retake(rng, pixels, find_field_of_view(pixels)).pixels
    field_mask = retake_pixels.any(axis=2)
    median_colour = np.median(retake_pixels[field_mask][::50], axis=0)
    transform_colours = camera.sample_colour_transform(rng, median_colour, strength=0.6)
    recoloured_pixels = transform_colours(retake_pixels.astype(np.float32))
    return camera.degrade_optics(rng, recoloured_pixels) * field_mask[..., None]


def list_unchanged_path_pairs(data_directory):
    path_pairs = [
        (data_directory / row["first"], data_directory / row["second"])
        for row in read_rows(data_directory / "pairs/pairs.csv", "fit")
        if row["exudates"] == "same"
    ]

    training_rows = read_rows(data_directory / "clinic/labels.csv", "train")
    training_images = {row["image"] for row in training_rows}
    for row in read_rows(data_directory / "clinic/repeats.csv"):
        if row["first"] in training_images and row["second"] in training_images:
            first_path = data_directory / f"clinic/images/{row['first']}.jpg"
            second_path = data_directory / f"clinic/images/{row['second']}.jpg"
            path_pairs.append((first_path, second_path))

    # The two views of each eye are consecutive rows.
    deepdrid_rows = read_rows(data_directory / "deepdrid/labels.csv")[: 2 * DEEPDRID_EYE_COUNT]
    paths = [data_directory / f"deepdrid/images/{row['image']}.jpg" for row in deepdrid_rows]
    path_pairs += zip(paths[::2], paths[1::2], strict=True)
    return path_pairs


def analyze_unchanged_pairs(rng, data_directory, splits_directory):
    analysis_pairs = [
        (tracker.analyze(first_path), tracker.analyze(second_path))
        for first_path, second_path in list_unchanged_path_pairs(data_directory)
    ]
    masked_paths = [case.path for case in list_cases(splits_directory / "validation") if case.mask]
    for path in masked_paths * RETAKES_PER_PHOTO:
        pixels = read_image(path).pixels
        retake_pixels = simulate_other_camera(rng, pixels)
        analysis_pairs.append((analyze_pixels(pixels), analyze_pixels(retake_pixels)))
    return analysis_pairs


def analyze_changed_pairs(rng, data_directory):
    """Inpaint exudates in the first photograph of each `fit` pair that has a mask.

    Return (first analysis, second analysis, label image, lesion count) for each inpainting.
    """
    changed_pairs = []
    for row in read_rows(data_directory / "pairs/pairs.csv", "fit"):
        first_path = data_directory / row["first"]
        mask_path = data_directory / f"idrid/exudates/{first_path.stem}.png"
        if not mask_path.exists() or "blurred" in row["note"]:
            continue
        second = tracker.analyze(data_directory / row["second"])
        for _ in range(INPAINTINGS_PER_PHOTO):
            pair = inpaint_lesions(rng, first_path, mask_path)
            if pair is not None:
                first = analyze_pixels(pair.inpainted_pixels)
                changed_pairs.append((first, second, pair.labels, pair.lesion_count))
    return changed_pairs


class ThresholdFitter:
    """Fits one threshold at a time, and prints the result for each candidate value."""

    def __init__(self, unchanged_pairs, changed_pairs):
        self._unchanged_pairs = unchanged_pairs
        self._changed_pairs = changed_pairs
        self._cached_results = {}  # Alignments are reused across thresholds.

    def fit_min_contrast(self, thresholds):
        """Select the lowest candidate that meets `MAX_FALSE_CHANGE_RATE`."""
        for candidate in (2.5, 3.0, 3.5, 4.0):
            thresholds = replace(thresholds, min_contrast_to_noise=candidate)
            false_change_rate = self._compute_false_change_rate(thresholds)
            recall = self._compute_recall(thresholds)
            print(
                f"min_contrast_to_noise {candidate}: {false_change_rate:.2%} false changes, "
                f"{recall:.0%} recall"
            )
            if false_change_rate <= MAX_FALSE_CHANGE_RATE:
                break
        return thresholds

    def fit_definite_contrast(self, thresholds):
        """Select the lowest candidate that gives no false verdict below `SMALL_AREA_MM2`."""
        for candidate in (4.0, 5.0, 6.0, 7.0):
            thresholds = replace(thresholds, definite_contrast_to_noise=candidate)
            false_verdicts = [
                comparison.verdict
                for comparison in self._compare_unchanged_pairs(thresholds)
                if comparison.area_before_mm2 < SMALL_AREA_MM2
                and comparison.verdict in CHANGE_VERDICTS
            ]
            print(
                f"definite_contrast_to_noise {candidate}: {len(false_verdicts)} false verdicts",
                flush=True,
            )
            if not false_verdicts:
                break
        return thresholds

    def fit_noise_area_fraction(self, thresholds):
        """Print the lowest candidate that gives no false verdict, times `SAFETY_FACTOR`."""
        for candidate in np.geomspace(0.001, 0.032, 11):
            candidate_thresholds = replace(thresholds, noise_area_fraction=candidate)
            comparisons = self._compare_unchanged_pairs(candidate_thresholds)
            if not any(comparison.verdict in CHANGE_VERDICTS for comparison in comparisons):
                break
        print(f"noise_area_fraction {SAFETY_FACTOR * candidate:.4f} or more")

    def fit_max_area_drift(self, thresholds):
        """Print the typical relative change in the area of an unchanged eye."""
        min_area_mm2 = thresholds.noise_floor_mm2 / thresholds.max_area_drift
        drifts = [
            abs(comparison.area_after_mm2 / comparison.area_before_mm2 - 1)
            for comparison in self._compare_unchanged_pairs(thresholds)
            if comparison.area_before_mm2 > min_area_mm2
        ]
        print(f"max_area_drift {np.percentile(drifts, 75) / 2:.3f}, half the upper quartile")

    def _compare_pair(self, first, second, thresholds):
        return compare_analyses(first, second, PairCache(thresholds, self._cached_results))

    def _compare_unchanged_pairs(self, thresholds):
        """Return the comparisons of the unchanged pairs that have a noise threshold."""
        comparisons = [
            self._compare_pair(first, second, thresholds) for first, second in self._unchanged_pairs
        ]
        return [comparison for comparison in comparisons if comparison.smallest_change_mm2]

    def _compute_false_change_rate(self, thresholds):
        comparisons = self._compare_unchanged_pairs(thresholds)
        statuses = [change.status for comparison in comparisons for change in comparison.changes]
        assessable_count = len(statuses) - statuses.count("not_assessable")
        return 1 - statuses.count("stable") / assessable_count

    def _compute_recall(self, thresholds):
        detected_count = 0
        total_count = 0
        for first, second, labels, lesion_count in self._changed_pairs:
            detected_labels = set()
            for change in self._compare_pair(first, second, thresholds).changes:
                if change.status in ("new", "grown"):
                    detected_labels |= find_overlapping_labels(labels, change)
            detected_count += len(detected_labels)
            total_count += lesion_count
        return detected_count / total_count


def main(data_directory, splits_directory):
    rng = np.random.default_rng(1)
    unchanged_pairs = analyze_unchanged_pairs(rng, data_directory, splits_directory)
    changed_pairs = analyze_changed_pairs(rng, data_directory)
    fitter = ThresholdFitter(unchanged_pairs, changed_pairs)
    thresholds = fitter.fit_min_contrast(Thresholds())
    thresholds = fitter.fit_definite_contrast(thresholds)
    fitter.fit_noise_area_fraction(thresholds)
    fitter.fit_max_area_drift(thresholds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
