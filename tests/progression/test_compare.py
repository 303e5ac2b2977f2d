"""The comparison of two photographs without a database."""

import csv
from collections import Counter
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers.image_files import add_shadow, load_image, retake_image, save_image, warp_vessels
from helpers.synthetic_analyses import PX_PER_MM, FakePairCache, X, make_disc_mask, make_features
from helpers.synthetic_records import (
    BAR_MASK,
    LESION_AREA_MM2,
    NASAL_XY,
    SPLIT_BAR_MASK,
    SUPERIOR_XY,
    TEMPORAL_XY,
    make_region,
)

import tracker
from tracker.progression.compare import compare_analyses, is_match_expected

OPPOSITE_STATUSES = {"new": "resolved", "resolved": "new", "grown": "shrunk", "shrunk": "grown"}
CHANGE_STATUSES = set(OPPOSITE_STATUSES)
DEGRADATIONS = {
    "blurred": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 3),
    "unevenly lit": lambda pixels: pixels * np.linspace(0.15, 1, pixels.shape[1])[:, None],
    "shadowed": lambda pixels: add_shadow(pixels, (780, 720), 170),
    "cropped": lambda pixels: pixels[:, :740],
    "darkened": lambda pixels: pixels * 0.25,
    "downsampled": lambda pixels: cv2.resize(
        pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
    ),
}


def count_statuses(comparison):
    return Counter(change.status for change in comparison.changes)


def count_large_changes(comparison, status):
    """Count the changes with `status` whose areas before and after sum to over 0.005 mm²."""
    large_changes = [
        change
        for change in comparison.changes
        if change.status == status and change.area_before_mm2 + change.area_after_mm2 > 0.005
    ]
    return len(large_changes)


def compute_nasal_area_mm2(analysis):
    return sum(lesion.area_mm2 for lesion in analysis.lesions if "nasal" in lesion.field)


def analyze_mirror_image(photo, output_path):
    return tracker.analyze(save_image(output_path, load_image(photo)[:, ::-1]))


def compare_features(first, second):
    return compare_analyses(
        SimpleNamespace(gradable=True, features=first),
        SimpleNamespace(gradable=True, features=second),
        FakePairCache(),
    )


def test_cleared_lesions_are_reported_at_their_true_positions(
    first_analysis, last_analysis, first_photo
):
    with (first_photo.parents[1] / "fates.csv").open() as file:
        expected_xy = [
            (float(row["x"]), float(row["y"]))
            for row in csv.DictReader(file)
            if row["fate"] == "clears" and row["status"] == "baseline"
        ]
    comparison = tracker.compare(first_analysis, last_analysis)
    losses = [change for change in comparison.changes if change.status in ("resolved", "shrunk")]
    actual_xy = np.array([(change.x, change.y) for change in losses])
    assert comparison.verdict == "progressed"
    assert len(actual_xy) == len(expected_xy)
    distances_px = np.linalg.norm(actual_xy[:, None] - expected_xy, axis=2)
    assert distances_px.min(axis=0).max() < 5
    assert comparison.flag is not None


def test_swapping_photographs_reverses_verdict_and_statuses(first_analysis, last_analysis):
    forward = tracker.compare(first_analysis, last_analysis)
    backward = tracker.compare(last_analysis, first_analysis)
    assert forward.verdict == "progressed"
    assert backward.verdict == "regressed"
    expected_counts = {
        OPPOSITE_STATUSES.get(status, status): count
        for status, count in count_statuses(forward).items()
    }
    assert count_statuses(backward) == expected_counts
    assert forward.area_after_mm2 == pytest.approx(backward.area_before_mm2, rel=0.03)


def test_mirroring_both_photographs_changes_only_side(
    first_analysis, last_analysis, first_photo, last_photo, tmp_path
):
    first_mirrored = analyze_mirror_image(first_photo, tmp_path / "first.png")
    last_mirrored = analyze_mirror_image(last_photo, tmp_path / "last.png")
    original = tracker.compare(first_analysis, last_analysis)
    mirrored = tracker.compare(first_mirrored, last_mirrored)
    assert first_analysis.eye == "left"
    assert first_mirrored.eye == "right"
    assert mirrored.verdict == "progressed"
    # The network is not exactly symmetric, so lesions at the detection threshold may differ.
    for status in ("new", "resolved"):
        original_count = count_large_changes(original, status)
        mirrored_count = count_large_changes(mirrored, status)
        assert abs(original_count - mirrored_count) <= 1
    assert mirrored.area_after_mm2 == pytest.approx(original.area_after_mm2, rel=0.03)
    mirrored_nasal_area_mm2 = compute_nasal_area_mm2(last_mirrored)
    assert compute_nasal_area_mm2(last_analysis) == pytest.approx(mirrored_nasal_area_mm2, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_retake_of_unchanged_eye_is_stable(seed, last_analysis, last_photo, tmp_path):
    retake = save_image(tmp_path / "retake.jpg", retake_image(load_image(last_photo), seed))
    comparison = tracker.compare(last_analysis, retake)
    assert comparison.verdict == "stable"
    assert CHANGE_STATUSES.isdisjoint(count_statuses(comparison))


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_copy_is_never_reported_as_change(
    degradation, last_analysis, last_photo, tmp_path
):
    pixels = DEGRADATIONS[degradation](load_image(last_photo))
    comparison = tracker.compare(last_analysis, save_image(tmp_path / "degraded.jpg", pixels))
    is_macula_occluded = degradation in ("shadowed", "cropped")
    assert comparison.verdict == ("not_comparable" if is_macula_occluded else "stable")
    assert CHANGE_STATUSES.isdisjoint(count_statuses(comparison))


def test_shadowed_lesions_are_not_assessable_and_verdict_is_not_comparable(
    last_analysis, last_photo, tmp_path
):
    pixels = add_shadow(load_image(last_photo), last_analysis.fovea, 170)
    comparison = tracker.compare(last_analysis, save_image(tmp_path / "shadow.jpg", pixels))
    fovea_x, fovea_y = last_analysis.fovea
    shadowed_changes = [
        change
        for change in comparison.changes
        if np.hypot(change.x - fovea_x, change.y - fovea_y) < 120
    ]
    assert {change.status for change in shadowed_changes} == {"not_assessable"}
    assert {change.area_after_mm2 for change in shadowed_changes} == {None}
    assert comparison.verdict == "not_comparable"


@pytest.mark.parametrize("radius_px", [25, 45, 70])
def test_large_new_plaque_is_progression(radius_px, first_analysis, first_photo, tmp_path):
    opacity = cv2.circle(np.zeros((1411, 1411), np.float32), (900, 800), radius_px, 1, -1)
    opacity = warp_vessels(cv2.GaussianBlur(opacity, (0, 0), 1.5), seed=0)
    pixels = np.minimum(load_image(first_photo) + opacity[..., None] * (30, 90, 5), 255)
    comparison = tracker.compare(first_analysis, save_image(tmp_path / "plaque.jpg", pixels))
    assert comparison.verdict == "progressed"


def test_analyses_by_different_methods_are_not_comparable(first_analysis, last_photo):
    fcm_analysis = tracker.analyze(last_photo, method="fcm")
    assert tracker.compare(first_analysis, fcm_analysis).verdict == "not_comparable"


@pytest.mark.parametrize(
    ("first_name", "second_name", "expected_verdict"),
    [
        ("pairs/images/train_339", "pairs/images/train_354", "progressed"),
        ("idrid/images/IDRiD_55", "pairs/images/train_339", "regressed"),
        ("idrid/images/IDRiD_66", "pairs/images/train_326", "stable"),
        ("fire/images/A10_1", "fire/images/A10_2", "stable"),
    ],
)
def test_real_pair_has_expected_verdict(first_name, second_name, expected_verdict, data_directory):
    comparison = tracker.compare(
        data_directory / f"{first_name}.jpg", data_directory / f"{second_name}.jpg"
    )
    assert comparison.verdict == expected_verdict


def test_comparison_lists_each_change_and_totals_only_assessed_lesions():
    undetected_mask = make_disc_mask(*TEMPORAL_XY)
    ungradable_lesion_mask = make_disc_mask(*NASAL_XY)
    resolved_mask = make_disc_mask(192, 256) | make_disc_mask(128, 256)
    first = make_features(BAR_MASK | undetected_mask | ungradable_lesion_mask | resolved_mask)
    second = make_features(
        SPLIT_BAR_MASK, added_contrast=1.0 * undetected_mask, gradable_mask=X < 240
    )
    forward = compare_features(first, second)
    backward = compare_features(second, first)

    expected_area = pytest.approx(LESION_AREA_MM2)
    circular_changes = [
        (change.status, change.area_before_mm2, change.area_after_mm2)
        for change in forward.changes[1:]
    ]
    assert circular_changes == [
        ("stable", expected_area, expected_area),
        ("not_assessable", expected_area, None),
        ("resolved", expected_area, 0),
        ("resolved", expected_area, 0),
    ]
    unassessed = next(change for change in backward.changes if change.status == "not_assessable")
    assert unassessed.area_before_mm2 is None
    assert unassessed.area_after_mm2 == expected_area
    all_changes = [*forward.changes, *backward.changes]
    assert len(all_changes) == 10
    assert all(change.fovea_distance_mm < 3 for change in all_changes)
    assert backward.changes[0].x > make_region(1, SUPERIOR_XY).x

    bar_area_mm2 = BAR_MASK.sum() / PX_PER_MM**2
    assert forward.area_before_mm2 == pytest.approx(3 * LESION_AREA_MM2 + bar_area_mm2)
    assert (forward.count_before, forward.count_after) == (4, 3)
    assert (forward.split, forward.merged) == (1, 0)
    assert (backward.count_before, backward.count_after) == (3, 4)
    assert (backward.split, backward.merged) == (0, 1)
    assert forward.not_assessable == 1
    assert forward.remeasured_count == 0
    assert backward.remeasured_count == 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"disc": None}, False),
        ({"fovea": None}, False),
        ({"quality": 0.4}, False),
        ({"gradable_mask": X < 200}, False),
        ({"gradable_mask": X < 200, "side": "left"}, True),
        ({"disc": (283, 192), "fovea": (112, 192)}, True),
        ({"disc": (113, 192), "fovea": (-58, 192), "gradable_mask": X < 200}, True),
    ],
)
def test_match_is_expected_only_with_landmarks_quality_and_overlap(overrides, expected):
    reference = make_features()
    other = make_features(**overrides)
    assert is_match_expected(reference, other) is expected
    assert is_match_expected(other, reference) is expected
