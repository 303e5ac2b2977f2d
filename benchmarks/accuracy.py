"""Measure the accuracy metrics for which `tracker evaluate` has no ground-truth table.

    python benchmarks/accuracy.py DATA [BENCHMARK...]

The benchmarks are identity, views, inpainted, series, degraded, edited and quality. By default, all
of them run.
"""

import itertools
import runpy
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from inpaint_lesions import find_overlapping_labels, inpaint_lesions

import tracker
from tracker.analysis import analyze_image
from tracker.imaging.field_of_view import find_field_of_view
from tracker.io.images import DecodedImage, read_image
from tracker.records import CHANGE_VERDICTS, FileMetadata
from tracker.registration.result import RegistrationInput, register_images
from tracker.research.datasets import list_files_by_stem, list_masked_photos, read_rows
from tracker.research.evaluation.metrics import (
    Score,
    compute_bootstrap_score,
    compute_pooled_ratio,
    compute_total_score,
)
from tracker.research.evaluation.runner import evaluate_unchanged_pairs
from tracker.research.evaluation.tracking import compute_id_retention
from tracker.research.simulate import simulate
from tracker.research.simulation import camera
from tracker.segmentation.methods import Method

IMAGE_EDITS_PATH = Path(__file__).parents[1] / "tests/helpers/image_edits.py"
# The number of pairs of different people that are sampled from each dataset.
IMPOSTOR_PAIR_COUNTS = {"RIDB": 400, "DeepDRiD": 1200, "FIRE": 400}
FIRE_SHEEN_PAIRS = ("A10", "A11", "A12")
QUALITY_BIN_EDGES = (0, 0.5, 0.7, 0.85, 1.01)


class DatasetPhoto(NamedTuple):
    person: str
    side: str  # empty if the dataset has one eye for each person
    path: Path
    is_good_quality: bool = True

    @property
    def eye(self):
        return self.person, self.side


class InpaintingResult(NamedTuple):
    detected_lesion_count: int
    lesion_count: int
    correct_change_count: int
    change_count: int
    is_verdict_correct: bool


def analyze_pixels(pixels):
    """Analyse an RGB array with the default method."""
    pixels = np.ascontiguousarray(pixels, np.uint8)
    height, width = pixels.shape[:2]
    image = DecodedImage(pixels, (width, height), FileMetadata())
    return analyze_image(image, "synthetic", Method())


def has_change_verdict(first, second):
    return tracker.compare(first, second).verdict in CHANGE_VERDICTS


def list_photos_by_dataset(data_directory):
    """List the photographs of the datasets that have several photographs of each eye."""
    ridb_photos = []
    for stem, path in list_files_by_stem(data_directory / "ridb/images").items():
        person = stem.split("_")[0]
        ridb_photos.append(DatasetPhoto(person, "", path))

    deepdrid_photos = []
    for row in read_rows(data_directory / "deepdrid/labels.csv"):
        path = data_directory / f"deepdrid/images/{row['image']}.jpg"
        is_good_quality = row["good_quality"] == "1"
        deepdrid_photos.append(DatasetPhoto(row["patient"], row["side"], path, is_good_quality))

    fire_eye_ids = {}
    for row in read_rows(data_directory / "fire/pairs.csv"):
        fire_eye_ids[row["first"]] = row["eye_id"]
        fire_eye_ids[row["second"]] = row["eye_id"]
    fire_photos = [
        DatasetPhoto(eye_id, "", data_directory / f"fire/images/{stem}.jpg")
        for stem, eye_id in fire_eye_ids.items()
    ]
    return {"RIDB": ridb_photos, "DeepDRiD": deepdrid_photos, "FIRE": fire_photos}


def list_exudate_photos(data_directory, count_per_dataset):
    """List photographs with exudates, from three cameras, that no network was trained on."""
    idrid_paths = [path for path, _ in list_masked_photos(data_directory / "idrid", "test")]
    heimed_paths = [
        data_directory / f"heimed/images/{row['image']}.jpg"
        for row in read_rows(data_directory / "heimed/labels.csv")
        if int(row["exudates"]) > 20
    ]
    clinic_paths = [
        data_directory / f"clinic/images/{row['image']}.jpg"
        for row in read_rows(data_directory / "clinic/labels.csv", "test")
        if row["quality"] == "good" and row["exudates"] == "yes"
    ]
    return [
        *idrid_paths[:count_per_dataset],
        *heimed_paths[:count_per_dataset],
        *clinic_paths[:count_per_dataset],
    ]


def can_register(first, second):
    try:
        register_images(first, second)
    except tracker.RegistrationError:
        return False
    return True


def infer_side(keypoints):
    """Return the side of the eye, or None if the disc or the fovea was not located."""
    if not keypoints.disc or not keypoints.fovea:
        return None
    return "right" if keypoints.disc[0] > keypoints.fovea[0] else "left"


def evaluate_identity(data_directory):
    """Score how often registration accepts pairs of different people, and pairs of one eye."""
    genuine_results = []
    impostor_results = []
    for dataset, photos in list_photos_by_dataset(data_directory).items():
        inputs = [RegistrationInput.from_image(read_image(photo.path), "") for photo in photos]
        sides = [infer_side(registration_input.keypoints) for registration_input in inputs]
        index_pairs = list(itertools.combinations(range(len(photos)), 2))
        if dataset != "FIRE":  # `tracker evaluate` measures FIRE's genuine pairs.
            for i, j in index_pairs:
                are_good_quality = photos[i].is_good_quality and photos[j].is_good_quality
                if photos[i].eye == photos[j].eye and are_good_quality:
                    genuine_results.append(can_register(inputs[i], inputs[j]))

        # Eyes of opposite sides are too easy: the position of the disc alone distinguishes them.
        impostor_pairs = [
            (i, j)
            for i, j in index_pairs
            if photos[i].person != photos[j].person and sides[i] == sides[j]
        ]
        shuffled_pairs = np.random.default_rng(0).permutation(impostor_pairs)
        for i, j in shuffled_pairs[: IMPOSTOR_PAIR_COUNTS[dataset]]:
            is_accepted = can_register(inputs[i], inputs[j])
            impostor_results.append(is_accepted)
            if is_accepted:
                print("accepted:", photos[i].path.name, photos[j].path.name)
    return [
        compute_total_score("different people accepted", impostor_results),
        compute_bootstrap_score("the same eye accepted", genuine_results),
    ]


def compare_photos_of_each_eye(photos):
    paths_by_eye = defaultdict(list)
    for photo in photos:
        paths_by_eye[photo.eye].append(photo.path)
    comparisons = []
    for paths in paths_by_eye.values():
        analyses = [tracker.analyze(path) for path in paths]
        for first, second in itertools.combinations(analyses, 2):
            comparisons.append(tracker.compare(first, second))
    return comparisons


def evaluate_views(data_directory):
    """Count the false verdicts of change between different views of an unchanged eye."""
    scores = []
    photos_by_dataset = list_photos_by_dataset(data_directory)
    for dataset in ("RIDB", "DeepDRiD"):
        comparisons = compare_photos_of_each_eye(photos_by_dataset[dataset])
        verdict_scores = evaluate_unchanged_pairs(comparisons)[:2]
        for score in verdict_scores:
            scores.append(Score(f"{dataset}: {score.measure}", score.value, None, None, score.n))

    fire_rows = read_rows(data_directory / "fire/pairs.csv")
    rows_by_subset = {
        "FIRE's other poses": [row for row in fire_rows if row["pair"].startswith("P")],
        "FIRE's sheen": [row for row in fire_rows if row["pair"] in FIRE_SHEEN_PAIRS],
    }
    for subset, rows in rows_by_subset.items():
        change_verdicts = []
        for row in rows:
            first_path = data_directory / f"fire/images/{row['first']}.jpg"
            second_path = data_directory / f"fire/images/{row['second']}.jpg"
            change_verdicts.append(has_change_verdict(first_path, second_path))
        scores.append(compute_total_score(f"{subset}: verdicts of change", change_verdicts))
    return scores


def evaluate_inpainted_pair(rng, pair):
    """Compare simulated retakes of `pair`, in a random order so that lesions appear or resolve."""
    original, inpainted = [
        camera.simulate_retake(rng, pixels, find_field_of_view(pixels))
        for pixels in (pair.original_pixels, pair.inpainted_pixels)
    ]
    is_regression = rng.random() < 0.5
    first = original if is_regression else inpainted
    second = inpainted if is_regression else original
    comparison = tracker.compare(analyze_pixels(first.pixels), analyze_pixels(second.pixels))

    # The positions of changes are in the first photograph.
    labels = first.warp_labels(pair.labels)
    changes = [
        change for change in comparison.changes if change.status not in ("stable", "not_assessable")
    ]
    detected_labels = set()
    correct_change_count = 0
    for change in changes:
        is_loss = change.status in ("resolved", "shrunk")
        if is_loss != is_regression:
            continue
        overlapping_labels = find_overlapping_labels(labels, change)
        if overlapping_labels:
            detected_labels |= overlapping_labels
            correct_change_count += 1
    expected_verdict = "regressed" if is_regression else "progressed"
    return InpaintingResult(
        detected_lesion_count=len(detected_labels),
        lesion_count=pair.lesion_count,
        correct_change_count=correct_change_count,
        change_count=len(changes),
        is_verdict_correct=comparison.verdict == expected_verdict,
    )


def evaluate_inpainted_lesions(data_directory):
    """Score the detection of changes that were created by inpainting real exudates."""
    scores = []
    for dataset, split in (("idrid", "test"), ("heimed", None)):
        rng = np.random.default_rng(0)
        results = []
        for photo_path, mask_path in list_masked_photos(data_directory / dataset, split):
            pair = inpaint_lesions(rng, photo_path, mask_path)
            if pair is not None:
                results.append(evaluate_inpainted_pair(rng, pair))
        recalls = [(result.detected_lesion_count, result.lesion_count) for result in results]
        precisions = [(result.correct_change_count, result.change_count) for result in results]
        correct_verdicts = [result.is_verdict_correct for result in results]
        scores += [
            compute_bootstrap_score(f"{dataset}: recall", recalls, compute_pooled_ratio),
            compute_bootstrap_score(f"{dataset}: precision", precisions, compute_pooled_ratio),
            compute_bootstrap_score(f"{dataset}: verdict accuracy", correct_verdicts),
        ]
    return scores


def evaluate_series(data_directory):
    """Score the retention of lesion ids in simulated series."""
    source_paths = [
        None,  # scikit-image's retina
        data_directory / "hrf/images/10_h.jpg",
        data_directory / "hrf/images/14_h.jpg",
        data_directory / "ridb/images/person08_1.jpg",
        data_directory / "ridb/images/person09_1.jpg",
    ]
    retention_ratios = []
    for seed, source_path in enumerate(source_paths, 1):
        with (
            tempfile.TemporaryDirectory() as directory,
            tracker.Store(Path(directory, "tracker.db")) as store,
        ):
            visits = simulate(Path(directory, "visits"), source_path, visits=8, seed=seed)
            for visit in visits:
                store.ingest("x", visit.photograph)
            retention_ratios.append(compute_id_retention(store, "x", visits))
    measure = "lesions that keep their id through 8 visits"
    return [compute_bootstrap_score(measure, retention_ratios, compute_pooled_ratio)]


def iter_mild_degradations(pixels):
    """Yield blurred, shaded, cropped, darkened and downsampled copies."""
    width = pixels.shape[1]
    yield cv2.GaussianBlur(pixels, (0, 0), width / 450)
    yield pixels * np.linspace(0.1, 1, width)[:, None]
    yield pixels[:, width // 3 :]
    yield pixels * 0.3
    yield cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def iter_severe_degradations(pixels):
    """Yield blurred, darkened and overexposed copies that should be ungradable."""
    width = pixels.shape[1]
    yield cv2.GaussianBlur(pixels, (0, 0), width / 130)
    yield pixels * 0.04
    field_mask = pixels.max(axis=2, keepdims=True) > 20
    yield np.where(field_mask, 205 + 0.1 * pixels, 0)


def evaluate_degraded_copies(data_directory):
    """Check that a mild degradation is not a change, and that a severe one is ungradable."""
    idrid_photos = list_masked_photos(data_directory / "idrid", "test")[::2]
    heimed_photos = list_masked_photos(data_directory / "heimed")[::8]
    change_verdicts = []
    gradable_results = []
    for path, _ in idrid_photos + heimed_photos:
        pixels = read_image(path).pixels
        original = analyze_pixels(pixels)
        for degraded_pixels in iter_mild_degradations(pixels):
            change_verdicts.append(has_change_verdict(original, analyze_pixels(degraded_pixels)))
        for degraded_pixels in iter_severe_degradations(pixels):
            gradable_results.append(analyze_pixels(degraded_pixels).gradable)
    return [
        compute_total_score("mildly degraded copies: verdicts of change", change_verdicts),
        compute_bootstrap_score("severely degraded copies: gradable", gradable_results),
    ]


def evaluate_edited_copies(data_directory):
    """Apply the test suite's image edits to real photographs."""
    image_edits = runpy.run_path(str(IMAGE_EDITS_PATH))
    consistent_results = []
    change_verdicts = []
    expected_reason_results = []
    for path in list_exudate_photos(data_directory, 3):
        pixels = read_image(path).pixels
        original = analyze_pixels(pixels)
        for edit_name, apply_edit in image_edits["HARMLESS_EDITS"].items():
            edited = analyze_pixels(apply_edit(pixels))
            area_error = abs((edited.area_mm2 or 0) / original.area_mm2 - 1)
            is_consistent = edited.eye == original.eye and area_error < 0.05
            is_change = has_change_verdict(original, edited)
            consistent_results.append(is_consistent)
            change_verdicts.append(is_change)
            if is_change or not is_consistent:
                print(f"{path.stem}, {edit_name}: area error {area_error:.0%}, change {is_change}")
        for edit_name, (apply_edit, expected_reason) in image_edits["UNSUPPORTED_EDITS"].items():
            reason = analyze_pixels(apply_edit(pixels)).reason or ""
            has_expected_reason = expected_reason in reason
            expected_reason_results.append(has_expected_reason)
            if not has_expected_reason:
                print(f"{path.stem}, {edit_name}: {reason or 'measured'}")
    return [
        compute_bootstrap_score(
            "overlays, margins and panels: the same side, and area within 5%", consistent_results
        ),
        compute_total_score("overlays, margins and panels: verdicts of change", change_verdicts),
        compute_bootstrap_score(
            "rotated, rescaled, tiled or enhanced: held with the expected reason",
            expected_reason_results,
        ),
    ]


def degrade_randomly(rng, pixels):
    """Apply blur, haze and dimming, each with probability 0.6 and a random strength."""
    strengths = rng.random(3)
    is_applied = rng.random(3) < 0.6
    blur_strength, haze_strength, dimming_strength = strengths * is_applied
    field_mask = pixels.max(axis=2, keepdims=True) > 12
    degraded = camera.blur_image(pixels.astype(np.float32), blur_strength * pixels.shape[1] / 300)
    median_colour = np.median(degraded[field_mask[..., 0]][::99], axis=0)
    degraded += 0.8 * haze_strength * (median_colour - degraded) * field_mask
    dimmed = degraded * (1 - 0.8 * dimming_strength)
    return camera.simulate_exposure(rng, dimmed, noise_sigma=1.0, jpeg_quality=90)


def evaluate_area_error_by_quality(data_directory):
    """Score the relative error in a degraded copy's area, in bins of the copy's quality."""
    rng = np.random.default_rng(0)
    samples = []
    for path in list_exudate_photos(data_directory, 6):
        pixels = read_image(path).pixels
        original = analyze_pixels(pixels)
        for _ in range(8):
            degraded = analyze_pixels(degrade_randomly(rng, pixels))
            if degraded.gradable:
                area_error = abs(degraded.area_mm2 / original.area_mm2 - 1)
                samples.append((degraded.features.metadata.quality, area_error))
    qualities, area_errors = np.array(samples).T

    scores = []
    for lower_edge, upper_edge in itertools.pairwise(QUALITY_BIN_EDGES):
        in_bin = (lower_edge <= qualities) & (qualities < upper_edge)
        measure = f"quality {lower_edge} to {min(upper_edge, 1)}: median area error"
        scores.append(compute_bootstrap_score(measure, area_errors[in_bin], np.median))
    return scores


BENCHMARKS = {
    "identity": evaluate_identity,
    "views": evaluate_views,
    "inpainted": evaluate_inpainted_lesions,
    "series": evaluate_series,
    "degraded": evaluate_degraded_copies,
    "edited": evaluate_edited_copies,
    "quality": evaluate_area_error_by_quality,
}


def main(data_directory, benchmark_names):
    for name in benchmark_names or BENCHMARKS:
        for score in BENCHMARKS[name](data_directory):
            print(f"{score.measure}: {score.value:.3f} (n = {score.n})", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
