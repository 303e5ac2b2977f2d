"""`tracker.analyze`: segmentation, landmarks and gradability of one photograph."""

import numpy as np
import pytest
from helpers.image_files import add_shadow, load_image, save_image

import tracker

HEALTHY_DISC_XY = (230, 645)
HEALTHY_FOVEA_XY = (705, 700)


@pytest.mark.parametrize(("method", "min_dice"), [("hybrid", 0.8), ("rtcnet", 0.8), ("fcm", 0.6)])
def test_method_segments_simulated_exudates(method, min_dice, simulated_series):
    visit = simulated_series[-1]
    expected_mask = load_image(visit.labels) > 0

    analysis = tracker.analyze(visit.photograph, method=method)

    assert analysis.mask.dtype == bool
    assert analysis.mask.shape == expected_mask.shape
    assert analysis.score.shape == expected_mask.shape
    assert 0 <= analysis.score.min() < analysis.score.max() <= 1
    intersection_px = (analysis.mask & expected_mask).sum()
    dice = 2 * intersection_px / (analysis.mask.sum() + expected_mask.sum())
    assert dice > min_dice


def test_hybrid_has_same_score_as_rtcnet_but_different_mask(last_photo, last_analysis):
    rtcnet_analysis = tracker.analyze(last_photo, method="rtcnet")

    assert np.array_equal(rtcnet_analysis.score, last_analysis.score)
    assert not np.array_equal(rtcnet_analysis.mask, last_analysis.mask)
    for lesion in last_analysis.lesions:
        assert lesion.area_low_mm2 <= lesion.area_mm2 <= lesion.area_high_mm2


def test_healthy_eye_has_landmarks_and_no_lesions(healthy_photo):
    analysis = tracker.analyze(healthy_photo)

    assert analysis.eye == "left"
    assert analysis.lesions == []
    assert analysis.area_mm2 == 0
    assert analysis.dme_grade == 0
    assert analysis.disc == pytest.approx(HEALTHY_DISC_XY, abs=25)
    assert analysis.fovea == pytest.approx(HEALTHY_FOVEA_XY, abs=25)


def test_blurred_photo_has_unknown_area_instead_of_zero(ungradable_photo):
    analysis = tracker.analyze(ungradable_photo)

    assert not analysis.gradable
    assert analysis.area_mm2 is None


@pytest.mark.parametrize(("gain", "offset"), [(0.03, 0), (0.04, 215)])
def test_nearly_black_or_white_photo_is_ungradable_instead_of_refused_as_greyscale(
    gain, offset, last_photo, tmp_path
):
    pixels = load_image(last_photo)
    field_mask = pixels[..., :1] > 20
    path = save_image(tmp_path / "low_contrast.png", (offset + gain * pixels) * field_mask)

    assert not tracker.analyze(path).gradable


def test_macula_in_shadow_gives_no_dme_grade(healthy_photo, tmp_path):
    pixels = add_shadow(load_image(healthy_photo), HEALTHY_FOVEA_XY, 200)

    analysis = tracker.analyze(save_image(tmp_path / "shadow.jpg", pixels))

    assert analysis.gradable
    assert analysis.dme_grade is None


def test_analysis_is_deterministic_and_preserves_global_random_state(last_photo, last_analysis):
    state_before = np.random.get_state()[1].copy()  # noqa: NPY002

    analysis = tracker.analyze(last_photo)

    state_after = np.random.get_state()[1]  # noqa: NPY002
    assert analysis.lesions == last_analysis.lesions
    assert np.array_equal(state_after, state_before)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"method": "best"}, "no method"), ({"weights": __file__}, "no usable weights")],
)
def test_invalid_method_or_weights_raises_input_error(options, expected_message, last_photo):
    with pytest.raises(tracker.InputError, match=expected_message):
        tracker.analyze(last_photo, **options)
