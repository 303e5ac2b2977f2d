"""The registration of two photographs through `tracker.register`."""

import cv2
import numpy as np
import pytest
from helpers.image_files import load_image, save_image

import tracker


@pytest.mark.parametrize(
    ("rotation_degrees", "scale", "shift_px"),
    [(4, 1, 60), (-15, 0.5, 0), (0, 1.6, 0), (70, 1, 0), (0, 1, 520)],
)
def test_registration_inverts_similarity_transform(
    rotation_degrees, scale, shift_px, first_photo, tmp_path
):
    matrix = scale * cv2.getRotationMatrix2D((705, 705), rotation_degrees, 1)
    matrix[0, 2] += shift_px
    size_px = round(1411 * scale)
    warped_pixels = cv2.warpAffine(
        load_image(first_photo), matrix, (size_px, size_px), flags=cv2.INTER_CUBIC
    )
    warped_photo = save_image(tmp_path / "warped.jpg", warped_pixels)
    expected_xy = np.random.default_rng(0).uniform(300, 800, (30, 2))
    warped_xy = expected_xy @ matrix[:, :2].T + matrix[:, 2]

    actual_xy = tracker.register(first_photo, warped_photo).map_points(warped_xy)
    assert np.linalg.norm(actual_xy - expected_xy, axis=1).max() < 1.5


def test_estimated_error_increases_with_distance_from_matches(first_analysis, last_analysis):
    registration = tracker.register(first_analysis, last_analysis)
    central_error_px, distant_error_px = registration.error_px([(700, 700), (2000, 2000)])
    assert 0 < central_error_px < 1.5
    assert distant_error_px > 1.5


def test_other_eye_and_mirror_image_cannot_be_registered(
    first_photo, other_patient_photo, tmp_path
):
    mirrored_photo = save_image(tmp_path / "mirror.jpg", load_image(first_photo)[:, ::-1])
    for second_photo in (other_patient_photo, mirrored_photo):
        with pytest.raises(tracker.RegistrationError, match="cannot be aligned"):
            tracker.register(first_photo, second_photo)
        comparison = tracker.compare(first_photo, second_photo)
        assert comparison.verdict == "not_comparable"
        assert comparison.changes == []
        assert comparison.area_before_mm2 is None
        assert "different eyes" in comparison.reason


def test_real_follow_up_pair_aligns_at_control_points(data_directory):
    fire_directory = data_directory / "fire"
    lines = (fire_directory / "points.csv").read_text().splitlines()
    pair_lines = [line for line in lines if line.startswith("A01")]
    control_points = np.loadtxt(pair_lines, delimiter=",", usecols=(1, 2, 3, 4))
    first_xy = control_points[:, :2]
    second_xy = control_points[:, 2:]

    registration = tracker.register(
        fire_directory / "images/A01_1.jpg", fire_directory / "images/A01_2.jpg"
    )
    errors_px = np.linalg.norm(registration.map_points(second_xy) - first_xy, axis=1)
    assert errors_px.mean() < 8
