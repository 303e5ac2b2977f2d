"""The distinction between one image saved twice and two exposures of the same eye."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers.image_files import add_shadow, load_image, retake_image, save_image, shift_gaze
from helpers.synthetic_analyses import FakePairCache, X, make_features, make_translation

import tracker
from tracker.comparison.duplicates import (
    find_duplicate_candidates,
    is_duplicate_image,
    is_possible_duplicate,
)
from tracker.comparison.pair_cache import PairCache
from tracker.comparison.thresholds import Thresholds
from tracker.registration.transform import Alignment, Polynomial


@pytest.fixture(params=["simulated", "real"])
def original_photo(request, last_photo):
    if request.param == "simulated":
        return last_photo
    return request.getfixturevalue("data_directory") / "pairs/images/train_354.jpg"


def is_duplicate_file(analysis, path):
    """Apply the candidate filter and then the full check, as ingestion does."""
    first = analysis.features
    second = tracker.analyze(path).features
    is_candidate = find_duplicate_candidates([first, second])[0, 1]
    return is_candidate and PairCache(Thresholds()).are_duplicates(first, second, third=first)


def load_resized_image(path, scale):
    return cv2.resize(load_image(path), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    ("file_name", "scale", "save_options"),
    [("copy.png", 1, {}), ("copy.jpg", 1, {"quality": 75}), ("copy.jpg", 0.6, {})],
)
def test_copy_with_other_format_quality_or_size_is_duplicate(
    file_name, scale, save_options, original_photo, tmp_path
):
    pixels = load_resized_image(original_photo, scale)
    copy_path = save_image(tmp_path / file_name, pixels, **save_options)
    assert is_duplicate_file(tracker.analyze(original_photo), copy_path)


@pytest.mark.parametrize(
    "edit_image",
    [
        lambda pixels: retake_image(pixels, 0),
        lambda pixels: cv2.circle(pixels, (900, 560), 6, (255, 190, 90), -1),
        lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 4),
        lambda pixels: add_shadow(pixels, (780, 720), 170),
    ],
    ids=["retaken", "added exudate", "blurred", "shadowed"],
)
def test_image_with_different_content_is_not_duplicate(
    edit_image, last_analysis, last_photo, tmp_path
):
    edited_path = save_image(tmp_path / "edited.png", edit_image(load_image(last_photo)))
    assert not is_duplicate_file(last_analysis, edited_path)


def test_image_with_small_gaze_shift_is_not_duplicate(last_photo, tmp_path):
    unshifted_path = save_image(tmp_path / "unshifted.png", shift_gaze(load_image(last_photo), 0))
    shifted_path = save_image(tmp_path / "shifted.png", shift_gaze(load_image(last_photo), 12))
    assert not is_duplicate_file(tracker.analyze(unshifted_path), shifted_path)


def test_third_image_does_not_exclude_true_duplicate(
    first_analysis, last_analysis, last_photo, tmp_path
):
    copy_path = save_image(tmp_path / "copy.jpg", load_resized_image(last_photo, 0.7), quality=80)
    copy_features = tracker.analyze(copy_path).features
    assert PairCache(Thresholds()).are_duplicates(
        last_analysis.features, copy_features, third=first_analysis.features
    )


def test_third_image_excludes_duplicate_only_if_it_aligns_with_both():
    first = make_features()
    second = make_features()
    third = make_features()

    def are_duplicates(third_alignments):
        pair_cache = FakePairCache({(first, second): make_translation()} | third_alignments)
        # Call the real method, which the fake overrides, with the fake's alignments.
        return PairCache.are_duplicates(pair_cache, first, second, third)

    shift = make_translation(40)
    assert are_duplicates({(third, first): shift}) is True
    assert are_duplicates({(third, second): shift}) is True
    assert are_duplicates({(third, first): shift, (third, second): shift}) is True
    assert are_duplicates({(third, first): shift, (third, second): make_translation()}) is False


def test_possible_duplicate_allows_scaling_but_not_rotation_or_translation(last_analysis):
    features = last_analysis.features
    identity = Polynomial.from_affine(np.eye(2, 3))

    def is_transform_allowed(rotation_degrees=0.0, scale=1.0, shift_px=0.0):
        matrix = scale * cv2.getRotationMatrix2D(features.centre.tolist(), rotation_degrees, 1)
        matrix[0, 2] += shift_px
        third_to_first = Alignment(identity, identity, 0)
        third_to_second = Alignment(identity, Polynomial.from_affine(matrix), 0)
        return is_possible_duplicate(features, third_to_first, third_to_second)

    assert is_transform_allowed() is True
    assert is_transform_allowed(rotation_degrees=1) is False
    assert is_transform_allowed(shift_px=30) is False
    # A scaling about the origin corresponds to a frame of another size.
    assert is_transform_allowed(scale=0.9) is True
    assert is_transform_allowed(scale=1.1) is True


def test_pair_is_candidate_if_either_landmark_has_same_position(last_analysis):
    def replace_landmarks(disc, fovea):
        metadata = replace(last_analysis.features.metadata, disc=disc, fovea=fovea)
        return replace(last_analysis.features, metadata=metadata)

    is_candidate = find_duplicate_candidates(
        [
            replace_landmarks(disc=(300, 600), fovea=(700, 640)),
            replace_landmarks(disc=(300, 600), fovea=None),
            replace_landmarks(disc=None, fovea=(700, 643)),
            replace_landmarks(disc=(320, 600), fovea=None),
        ]
    )
    assert is_candidate[0].tolist() == [True, True, True, False]


def test_image_with_smaller_gradable_area_is_not_duplicate():
    identity = make_translation()
    assert is_duplicate_image(make_features(), make_features(), identity)
    assert not is_duplicate_image(make_features(), make_features(gradable_mask=X < 300), identity)


def test_candidate_landmarks_are_relative_to_frame_centre_at_smallest_frame_resolution():
    taller = make_features(disc=None, fovea=(192, 224))
    taller = replace(taller, gradable=np.pad(taller.gradable, ((8, 8), (0, 0))))
    half_size = make_features(disc=(0, 0), fovea=(104, 96))
    half_size = replace(half_size, gradable=half_size.gradable[::2, ::2])
    is_candidate = find_duplicate_candidates([make_features(), taller, half_size])
    assert is_candidate[0].all()
