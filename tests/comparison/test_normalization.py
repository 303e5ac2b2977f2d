"""Normalization and comparison of two synthetic frames whose differences are known exactly."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest
from helpers.synthetic_analyses import (
    FOVEA_XY,
    FULL_MASK,
    VESSEL_CROSSINGS,
    X,
    Y,
    make_disc_mask,
    make_features,
    make_translation,
)

from tracker.comparison.normalization import COARSE_REDUCTION, normalize_image_pair
from tracker.comparison.presence import PresenceLabel, compare_outlines
from tracker.comparison.thresholds import Thresholds
from tracker.comparison.unmatched_regions import find_unmatched_regions

IDENTITY = make_translation()


class LabelSets(NamedTuple):
    """The distinct `PresenceLabel` values of each image's outlines."""

    first: set[int]
    second: set[int]


def normalize_pair(first, second, alignment=IDENTITY):
    return normalize_image_pair(first, second, alignment, VESSEL_CROSSINGS)


def compute_label_sets(first, second, alignment=IDENTITY):
    labels = compare_outlines(first, second, alignment, VESSEL_CROSSINGS, Thresholds())
    return LabelSets(set(labels.first.tolist()), set(labels.second.tolist()))


def measure_unmatched_regions(first, second, alignment=IDENTITY):
    """Measure the unmatched regions of `first`, whose only outline is centred on the fovea."""
    pair = normalize_pair(first, second, alignment)
    centres = np.array([FOVEA_XY])
    return find_unmatched_regions(pair, alignment, centres, is_second_image=False).regions


def sample_coarse_map(coarse_map, x=FOVEA_XY[0]):
    """Return the value of a coarse map at frame column `x`, in the row of the fovea."""
    return coarse_map[FOVEA_XY[1] // COARSE_REDUCTION, x // COARSE_REDUCTION]


def compute_gain_ratio(pair, x=FOVEA_XY[0]):
    return sample_coarse_map(pair.second.gain, x) / sample_coarse_map(pair.first.gain, x)


def test_exudate_in_only_one_image_is_absent_in_either_order():
    with_exudate = make_features(make_disc_mask())
    without_exudate = make_features()
    assert compute_label_sets(with_exudate, without_exudate) == ({PresenceLabel.ABSENT}, set())
    assert compute_label_sets(without_exudate, with_exudate) == (set(), {PresenceLabel.ABSENT})


def test_position_ungradable_in_either_image_is_not_gradable():
    for first_gradable, second_gradable in [(X < 150, FULL_MASK), (FULL_MASK, X < 150)]:
        first = make_features(make_disc_mask(), gradable_mask=first_gradable)
        second = make_features(gradable_mask=second_gradable)
        assert compute_label_sets(first, second).first == {PresenceLabel.NOT_GRADABLE}
        assert len(measure_unmatched_regions(first, second).area_px) == 0


def test_outline_is_not_gradable_if_alignment_error_exceeds_max_tolerance():
    labels = compute_label_sets(
        make_features(make_disc_mask()), make_features(), make_translation(error_px=5)
    )
    assert labels.first == {PresenceLabel.NOT_GRADABLE}


def test_displaced_outline_is_matched_within_alignment_error():
    first = make_features(make_disc_mask(radius_px=8))
    second = make_features(make_disc_mask(x=197, radius_px=8))
    labels = compute_label_sets(first, second, make_translation(error_px=3.5))
    assert labels.first == {PresenceLabel.OUTLINED}
    assert labels.second == {PresenceLabel.OUTLINED}
    # With an exact alignment, part of the outline is unmatched and has another label.
    assert compute_label_sets(first, second).first > {PresenceLabel.OUTLINED}


def test_displaced_undetected_exudate_is_visible_within_alignment_error():
    first = make_features(make_disc_mask(radius_px=4))
    second = make_features(added_contrast=1.0 * make_disc_mask(x=195, radius_px=4))
    labels = compute_label_sets(first, second, make_translation(error_px=3))
    assert labels.first == {PresenceLabel.VISIBLE}


@pytest.mark.parametrize("blur_px", [1.2, 3.0, 5.5])
def test_sharper_image_is_blurred_to_match_other(blur_px):
    sharp = make_features()
    blurred = make_features(blur_px=blur_px)
    for first, second, expected_blur_px in [(sharp, blurred, blur_px), (blurred, sharp, -blur_px)]:
        pair = normalize_pair(first, second)
        assert pair.blur_px == pytest.approx(expected_blur_px, rel=0.3)
        differences = np.abs(pair.first.green - pair.second.green)
        assert differences[pair.overlap_mask].max() < 0.12


def test_blur_estimate_ignores_exudate_and_brightness():
    spot_masks = [make_disc_mask(x + 7, y + 7, radius_px=4) for x, y in VESSEL_CROSSINGS]
    spot_contrast = cv2.GaussianBlur(4.0 * np.any(spot_masks, axis=0), (0, 0), 1)
    off_vessel_mask = (X % 64 > 35) & (Y % 64 > 35)
    with_spots = make_features(added_contrast=spot_contrast * off_vessel_mask)
    darkened = make_features(added_contrast=-0.5, vessel_contrast=0.4)
    assert normalize_pair(with_spots, make_features()).blur_px == 0
    assert normalize_pair(make_features(), darkened).blur_px == 0


def test_contrast_is_relative_to_local_background_without_vessels():
    regions = measure_unmatched_regions(
        make_features(make_disc_mask(radius_px=9), added_contrast=0.3),
        make_features(added_contrast=-0.1),
    )
    assert regions.contrast == pytest.approx([0.92], abs=0.06)
    assert regions.other_contrast == pytest.approx([0], abs=0.06)
    assert regions.background_difference == pytest.approx([0.4], abs=0.02)

    vessel_x = 160
    pair = normalize_pair(make_features(), make_features())
    assert sample_coarse_map(pair.first.background, vessel_x) > -0.03


def test_gain_compensates_for_haze_that_attenuates_vessels_and_exudate_equally():
    clear = make_features(make_disc_mask(), added_contrast=0.2)
    hazy = make_features(added_contrast=0.2 + 0.4 * make_disc_mask(), vessel_contrast=0.4)
    assert compute_gain_ratio(normalize_pair(clear, hazy)) == pytest.approx(2.5, rel=0.05)
    assert compute_label_sets(clear, hazy).first == {PresenceLabel.VISIBLE}
    assert compute_label_sets(hazy, clear).second == {PresenceLabel.VISIBLE}


def test_gain_ignores_vessels_in_ungradable_shadow():
    shadowed = make_features(vessel_contrast=np.where(X < 192, 1, 0.3), gradable_mask=X < 192)
    pair = normalize_pair(make_features(), shadowed)
    assert sample_coarse_map(pair.first.gain, x=170) == pytest.approx(1, abs=0.02)


def test_gain_far_from_vessels_is_global_gain():
    vessel_contrast = 1.0 * (X < 60)
    pair = normalize_pair(
        make_features(vessel_contrast=vessel_contrast),
        make_features(vessel_contrast=0.5 * vessel_contrast),
    )
    assert compute_gain_ratio(pair, x=300) == pytest.approx(2, rel=0.1)


def test_gain_ignores_haemorrhage_in_one_image():
    haemorrhage_mask = make_disc_mask(radius_px=20)
    pair = normalize_pair(
        make_features(added_contrast=0.1 * haemorrhage_mask),
        make_features(added_contrast=-1.0 * haemorrhage_mask),
    )
    assert sample_coarse_map(pair.first.gain) < 1.05


def test_darker_vessels_in_other_image_do_not_reduce_its_relative_contrast():
    regions = measure_unmatched_regions(
        make_features(make_disc_mask(), vessel_contrast=0.4),
        make_features(added_contrast=0.5 * make_disc_mask()),
    )
    assert regions.other_contrast / regions.contrast == pytest.approx([0.5], abs=0.05)


def test_noise_is_brightness_difference_outside_lesions():
    def estimate_noise(first_contrast, second_contrast):
        first = make_features(added_contrast=first_contrast)
        second = make_features(added_contrast=second_contrast)
        return sample_coarse_map(normalize_pair(first, second).noise)

    reflections = 0.8 * ((X % 16 < 6) & (Y % 16 < 6) & (X % 64 < 16) & (Y % 64 < 16))
    noise_floor = estimate_noise(0, 0)
    assert noise_floor > 0
    assert noise_floor == pytest.approx(estimate_noise(reflections, reflections))

    reflection_noise = estimate_noise(reflections, 0)
    assert reflection_noise == pytest.approx(estimate_noise(0, reflections), rel=0.01)
    assert reflection_noise > 0.1

    lesion_pair = normalize_pair(make_features(make_disc_mask(radius_px=12)), make_features())
    assert sample_coarse_map(lesion_pair.noise) < 0.03


def test_quality_is_minimum_of_both_images_and_decreases_towards_rim():
    degraded = make_features(local_quality=np.where(X < 192, 0.4, 0.8))
    for first, second in [(make_features(), degraded), (degraded, make_features())]:
        quality = normalize_pair(first, second).quality
        assert sample_coarse_map(quality, x=170) == pytest.approx(0.4, abs=0.01)
        assert sample_coarse_map(quality, x=190) == pytest.approx(0.55, abs=0.04)  # at the step
        assert sample_coarse_map(quality, x=210) == pytest.approx(0.8, abs=0.01)
        assert sample_coarse_map(quality, x=368) == pytest.approx(0.3, abs=0.04)  # at the rim


def test_dust_requires_network_response_at_same_sensor_position():
    spot_mask = make_disc_mask()
    alignment = make_translation(64)
    outlined = make_features(spot_mask)
    with_response = make_features(added_contrast=1.0 * spot_mask, min_score=99 * spot_mask)
    labels = compute_label_sets(outlined, with_response, alignment)
    assert labels.first == {PresenceLabel.UNCERTAIN}

    without_response = make_features(added_contrast=1.0 * spot_mask)
    labels = compute_label_sets(outlined, without_response, alignment)
    assert labels.first == {PresenceLabel.LIKELY_ABSENT}

    # A neighbouring lesion, which both images show, has moved to that sensor position.
    with_neighbour = make_features(spot_mask | make_disc_mask(x=128))
    labels = compute_label_sets(with_neighbour, make_features(spot_mask), alignment)
    assert labels.first == {PresenceLabel.ABSENT, PresenceLabel.OUTLINED}


def test_sensor_contrast_is_zero_for_small_gaze_shift():
    """After a small shift, dust cannot be distinguished from a neighbouring lesion."""
    spot_mask = make_disc_mask(radius_px=4)
    first = make_features(spot_mask)
    second = make_features(added_contrast=1.0 * spot_mask, min_score=99 * spot_mask)
    regions = measure_unmatched_regions(first, second, make_translation(12))
    assert regions.sensor_contrast.tolist() == [0]


def test_sensor_position_may_be_outside_common_frame():
    near_right_edge = make_features(make_disc_mask(320, 192))
    labels = compute_label_sets(near_right_edge, make_features(), make_translation(x_px=-128))
    assert labels.first == {PresenceLabel.ABSENT}

    near_bottom_edge = make_features(make_disc_mask(192, 320))
    labels = compute_label_sets(near_bottom_edge, make_features(), make_translation(y_px=-128))
    assert labels.first == {PresenceLabel.ABSENT}
