"""The classification of an outlined region as present, absent or unassessable in another image."""

import cv2
import numpy as np
import pytest
from helpers.image_files import load_image, save_image, shift_gaze

import tracker
from tracker.comparison.presence import PresenceLabel, PresenceLabels, classify_regions
from tracker.comparison.thresholds import Thresholds
from tracker.comparison.unmatched_regions import UnmatchedRegions

# A bright region of 100 µm, with no contrast in the other photograph and with little noise.
ABSENT_REGION_MEASUREMENTS = {
    "area_px": 60,
    "contrast": 1.0,
    "other_contrast": 0.0,
    "sensor_contrast": 0.0,
    "other_score": 0.0,
    "noise": 0.1,
    "background_difference": 0.0,
    "quality": 0.9,
}
DUST_XY = (900, 560)


def make_single_region(**overrides):
    measurements = ABSENT_REGION_MEASUREMENTS | overrides
    return UnmatchedRegions(**{name: np.array([value]) for name, value in measurements.items()})


def add_sensor_dust(pixels):
    opacity = cv2.circle(np.zeros(pixels.shape[:2], np.float32), DUST_XY, 8, 1, -1)
    opacity = cv2.GaussianBlur(opacity, (0, 0), 1)
    return np.minimum(pixels + opacity[..., None] * (35, 85, 8), 255)


@pytest.mark.parametrize(
    ("overrides", "blur_px", "expected_label"),
    [
        ({}, 0, PresenceLabel.ABSENT),
        ({"other_contrast": 0.4}, 0, PresenceLabel.ABSENT),
        ({"other_contrast": 0.5}, 0, PresenceLabel.FAINT),
        ({"other_contrast": 0.8}, 0, PresenceLabel.VISIBLE),
        ({"other_score": 0.6}, 0, PresenceLabel.FAINT),
        ({"sensor_contrast": 0.7}, 0, PresenceLabel.UNCERTAIN),
        ({"background_difference": 0.6}, 0, PresenceLabel.OCCLUDED),
        ({"other_contrast": -0.6}, 0, PresenceLabel.OCCLUDED),
        ({"background_difference": 0.6, "contrast": 2.0}, 0, PresenceLabel.ABSENT),
        ({"quality": 0.35}, 0, PresenceLabel.OCCLUDED),
        ({"quality": 0.55}, 0, PresenceLabel.LIKELY_ABSENT),
        ({"noise": 0.3}, 0, PresenceLabel.LIKELY_ABSENT),
        ({"noise": 0.3, "area_px": 480}, 0, PresenceLabel.ABSENT),
        ({"noise": 0.3, "other_contrast": 0.4}, 0, PresenceLabel.UNCERTAIN),
        ({"noise": 0.45}, 0, PresenceLabel.UNCERTAIN),
        ({"area_px": 15}, 0, PresenceLabel.UNCERTAIN),
        ({}, -4, PresenceLabel.UNCERTAIN),
    ],
)
def test_region_is_absent_only_if_no_other_rule_matches(overrides, blur_px, expected_label):
    labels = classify_regions(make_single_region(**overrides), blur_px, 0, Thresholds())
    assert labels.tolist() == [expected_label]


def test_large_gaze_shift_reduces_significance_of_absence():
    region = make_single_region()
    labels = [
        classify_regions(region, 0, gaze_shift_mm, Thresholds())[0] for gaze_shift_mm in (1.5, 4.5)
    ]
    assert labels == [PresenceLabel.ABSENT, PresenceLabel.LIKELY_ABSENT]


def test_swapped_labels_survive_json_round_trip():
    labels = PresenceLabels(np.arange(8, dtype=np.uint8), np.zeros(0, np.uint8), 1.5)
    result = PresenceLabels.from_json(labels.swap_images().to_json())
    assert len(result.first) == 0
    assert result.second.tolist() == list(range(8))
    assert result.blur_px == -1.5


def test_dust_at_fixed_sensor_position_is_not_reported_as_change(first_photo, tmp_path):
    dust_x, dust_y = DUST_XY
    analyses = []
    for shift_px in (0, 45):
        pixels = add_sensor_dust(shift_gaze(load_image(first_photo), shift_px))
        analysis = tracker.analyze(save_image(tmp_path / f"{shift_px}.png", pixels))
        # The test is meaningful only if the dust is detected as a lesion in both photographs.
        assert any(
            np.hypot(lesion.x - dust_x, lesion.y - dust_y) < 5 for lesion in analysis.lesions
        )
        analyses.append(analysis)

    comparison = tracker.compare(*analyses)
    assert comparison.verdict == "stable"
    assert comparison.new == 0
    assert comparison.resolved == 0
