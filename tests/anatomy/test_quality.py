"""Gradability, the quality score, and wide-field photographs."""

import cv2
import numpy as np
import pytest
from helpers.image_files import add_shadow, load_image, save_image

import tracker
from tracker.anatomy.quality import QUALITY_REDUCTION, get_low_quality_reason
from tracker.io.images import read_image

HAZE_COLOUR = np.array([200, 130, 90])


def blur_image(pixels, severity):
    return cv2.GaussianBlur(pixels, (0, 0), 2.5 * severity)


def add_haze(pixels, severity):
    opacity = 1 - 0.5**severity
    field_mask = pixels[..., :1] > 20
    return np.where(field_mask, (1 - opacity) * pixels + opacity * HAZE_COLOUR, 0)


@pytest.mark.parametrize("degrade_image", [blur_image, add_haze], ids=["blur", "haze"])
def test_quality_decreases_strictly_with_degradation(
    degrade_image, last_photo, last_analysis, tmp_path
):
    pixels = load_image(last_photo)
    scores = [last_analysis.features.metadata.quality]
    for severity in (1, 2, 3):
        path = save_image(tmp_path / "degraded.png", degrade_image(pixels, severity))
        scores.append(tracker.analyze(path).features.metadata.quality)

    assert scores == sorted(set(scores), reverse=True)
    assert scores[0] > 0.8
    assert scores[-1] < 0.4


def test_quality_map_is_low_only_in_shadow(healthy_photo, tmp_path):
    shadow_xy = (900, 400)
    illuminated_xy = (600, 1000)
    pixels = add_shadow(load_image(healthy_photo), shadow_xy, 150)

    features = tracker.analyze(save_image(tmp_path / "shadow.jpg", pixels)).features

    frame_points = features.metadata.crop.to_frame(np.array([shadow_xy, illuminated_xy]))
    columns, rows = (frame_points // QUALITY_REDUCTION).astype(int).T
    shadow_quality, illuminated_quality = features.quality[rows, columns] / 255
    assert shadow_quality < 0.2
    assert illuminated_quality > 0.8


def test_real_shadow_on_fovea_gives_no_dme_grade(data_directory):
    analysis = tracker.analyze(data_directory / "deepdrid/images/21_l2.jpg")

    assert analysis.gradable
    assert analysis.dme_grade is None


@pytest.mark.parametrize(
    ("gradable_fraction", "has_exudate", "expected_gradable"),
    [(0.6, False, True), (0.3, False, False), (0.3, True, True), (0.1, True, False)],
)
def test_min_gradable_fraction_is_lower_with_exudate(
    gradable_fraction, has_exudate, expected_gradable
):
    """A poor image can prove that exudate is present, but not that it is absent."""
    reason = get_low_quality_reason(gradable_fraction, has_exudate=has_exudate)

    assert (reason is None) == expected_gradable


@pytest.mark.parametrize("name", ["ultrawide_a", "ultrawide_b"])
def test_false_colour_scan_is_not_measured(name, data_directory):
    analysis = tracker.analyze(data_directory.parent / f"cases/{name}.jpg")

    assert not analysis.gradable
    assert analysis.area_mm2 is None
    assert "false-colour" in analysis.reason


def test_yellow_white_balance_is_measured(data_directory):
    analysis = tracker.analyze(data_directory.parent / "cases/yellow_white_balance.jpg")

    assert analysis.gradable
    assert analysis.area_mm2 is not None


@pytest.mark.parametrize(
    ("name", "expected_side", "expected_fovea", "expected_grade"),
    [("1990_OI_f_2", "left", (565, 520), 0), ("1979_OD_f_1", "right", (480, 505), 2)],
)
def test_wide_field_is_measured_at_posterior_pole(
    name, expected_side, expected_fovea, expected_grade, data_directory
):
    analysis = tracker.analyze(data_directory / f"clinic/images/{name}.jpg")

    assert analysis.eye == expected_side
    assert analysis.dme_grade == expected_grade
    assert analysis.fovea == pytest.approx(expected_fovea, abs=25)
    assert analysis.features.metadata.px_per_mm > 80


def test_large_wide_field_is_decoded_again_at_higher_resolution(data_directory, tmp_path):
    original_path = data_directory / "clinic/images/1979_OD_f_1.jpg"
    pixels = cv2.resize(load_image(original_path), None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    upscaled_path = save_image(tmp_path / "upscaled.jpg", pixels)

    image = read_image(upscaled_path)
    assert image.downsample_factor == 2
    assert image.decode_at_higher_resolution(2.2).downsample_factor == 1

    expected = tracker.analyze(original_path)
    actual = tracker.analyze(upscaled_path)
    assert actual.fovea == pytest.approx(4 * np.array(expected.fovea), abs=25)
    assert actual.area_mm2 == pytest.approx(expected.area_mm2, rel=0.15)
