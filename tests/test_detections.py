"""The lesion types other than the exudate, and the retinopathy estimate."""

import numpy as np
import pytest
from helpers.cli import run_cli_json

import tracker
from tracker.imaging.inference import WEIGHTS_DIRECTORY
from tracker.io.masks import read_mask
from tracker.records import LESION_TYPES, get_lesion_type
from tracker.retinopathy import MIN_REFERABLE_SCORE, classify_retinopathy

OTHER_TYPES = ["microaneurysm", "haemorrhage", "cotton_wool_spot"]
# A training image with many lesions of every type.
ALL_TYPES_IMAGE = "IDRiD_22"


@pytest.fixture(scope="module")
def analysis(data_directory):
    return tracker.analyze(data_directory / f"idrid/images/{ALL_TYPES_IMAGE}.jpg")


@pytest.mark.parametrize("lesion_type", LESION_TYPES, ids=lambda lesion_type: lesion_type.name)
def test_mask_of_each_type_overlaps_its_ground_truth(lesion_type, analysis, data_directory):
    mask = analysis.get_mask(lesion_type.name)
    mask_path = data_directory / f"idrid/{lesion_type.mask_directory}/{ALL_TYPES_IMAGE}.png"
    true_mask = read_mask(mask_path, mask.shape[::-1])

    dice = 2 * np.sum(mask & true_mask) / (mask.sum() + true_mask.sum())

    assert dice > 0.3


@pytest.mark.parametrize("lesion_type", OTHER_TYPES)
def test_lesions_agree_with_mask_and_score(lesion_type, analysis):
    lesions = analysis.get_lesions(lesion_type)
    mask = analysis.get_mask(lesion_type)
    score = analysis.get_score(lesion_type)
    metadata = analysis.features.metadata
    photo_px_per_mm = metadata.px_per_mm / metadata.crop.scale

    area_mm2 = sum(lesion.area_mm2 for lesion in lesions)

    assert area_mm2 == pytest.approx(mask.sum() / photo_px_per_mm**2, rel=0.1)
    assert score.shape == mask.shape
    assert score[mask].mean() > 20 * score.mean()
    assert {lesion.lesion_type for lesion in lesions} == {lesion_type}
    assert all(0.2 < lesion.probability <= 1 for lesion in lesions)


def test_default_type_is_exudate(analysis):
    assert analysis.get_lesions() == analysis.lesions
    assert np.array_equal(analysis.get_mask("exudate"), analysis.mask)


def test_unknown_type_error_lists_valid_types():
    with pytest.raises(tracker.InputError, match=r"'hemorrhage'.*haemorrhage"):
        get_lesion_type("hemorrhage")


def test_fcm_reports_other_types_as_not_measured(last_photo):
    analysis = tracker.analyze(last_photo, "fcm")

    assert analysis.retinopathy == "unknown"
    assert analysis.referable_score is None
    with pytest.raises(tracker.InputError, match="fcm method does not segment"):
        analysis.get_lesions("haemorrhage")


def test_exudate_analysis_does_not_run_lesion_network(last_photo, monkeypatch):
    monkeypatch.delattr("tracker.detections.predict_lesions")

    assert tracker.analyze(last_photo).lesions


def test_released_exudate_weights_replace_only_exudate_network(last_photo, last_analysis):
    analysis = tracker.analyze(last_photo, weights=WEIGHTS_DIRECTORY / "exudates.onnx")

    assert analysis.lesions == last_analysis.lesions
    assert analysis.referable_score == last_analysis.referable_score


@pytest.mark.parametrize("stem", ["train_005", "train_007", "train_070"])
def test_advanced_retinopathy_without_exudates_is_referable(stem, data_directory):
    analysis = tracker.analyze(data_directory / f"idrid_grading/images/{stem}.jpg")

    assert analysis.retinopathy == "referable"
    assert analysis.get_lesions("haemorrhage")


def test_healthy_eye_has_no_retinopathy(healthy_photo):
    analysis = tracker.analyze(healthy_photo)

    assert analysis.retinopathy == "none"
    assert 0 <= analysis.referable_score < MIN_REFERABLE_SCORE


def test_ungradable_photograph_is_not_cleared(ungradable_photo):
    assert tracker.analyze(ungradable_photo).retinopathy == "unknown"


@pytest.mark.parametrize(
    ("score", "type_names", "is_gradable", "expected"),
    [
        (0.0, [], True, "none"),
        (0.0, ["microaneurysm"], True, "mild"),
        (MIN_REFERABLE_SCORE, [], True, "referable"),
        (0.0, ["microaneurysm", "exudate"], True, "unknown"),
        (0.0, ["haemorrhage"], True, "unknown"),
        (0.0, [], False, "unknown"),
        (0.0, ["microaneurysm"], False, "unknown"),
        (1.0, ["haemorrhage"], False, "referable"),
        (1.0, [], False, "unknown"),
        (None, ["exudate"], True, "unknown"),
    ],
)
def test_retinopathy_is_ruled_out_only_in_gradable_view(score, type_names, is_gradable, expected):
    detected_types = [get_lesion_type(name) for name in type_names]

    assert classify_retinopathy(score, detected_types, is_gradable=is_gradable) == expected


def test_analyze_command_lists_every_type(data_directory):
    (row,) = run_cli_json("analyze", data_directory / "idrid_grading/images/train_005.jpg")

    assert row["retinopathy"] == "referable"
    assert list(row["lesions_by_type"]) == ["exudate", *OTHER_TYPES]
    assert row["lesions_by_type"]["haemorrhage"][0]["lesion_type"] == "haemorrhage"
