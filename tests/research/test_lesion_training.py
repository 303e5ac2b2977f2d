"""Labels for some lesion types only, and the training of the lesion network on them."""

import shutil

import numpy as np
import pytest
from helpers.cli import run_cli

import tracker
from tracker.anatomy.preprocess import preprocess_image
from tracker.imaging.contrast import normalize_colour
from tracker.io.images import read_image
from tracker.research.datasets import list_cases
from tracker.research.evaluation.runner import evaluate_dataset

STEM = "IDRiD_22"


def create_dataset(directory, data_directory, mask_directories):
    """Copy one photograph of IDRiD, with the masks of some types."""
    for name in ("images", *mask_directories):
        (directory / name).mkdir(parents=True)
        for path in (data_directory / "idrid" / name).glob(f"{STEM}.*"):
            shutil.copy(path, directory / name)
    return directory


def list_type_names(lesion_types):
    return sorted(lesion_type.name for lesion_type in lesion_types)


def test_type_without_mask_directory_is_unlabelled_not_absent(data_directory, tmp_path):
    create_dataset(tmp_path, data_directory, ["haemorrhages"])
    (tmp_path / "cotton_wool").mkdir()

    (case,) = list_cases(tmp_path)

    assert list_type_names(case.masks) == ["haemorrhage"]
    assert list_type_names(case.absent_types) == ["cotton_wool_spot"]
    assert case.has_exudates is None


@pytest.mark.parametrize(
    ("columns", "values", "absent_type_count", "grade_range"),
    [
        ("dr_grade", "0", 4, (0, 0)),
        ("dr_grade", "1", 3, (1, 1)),
        ("dr_grade,dme_grade", "3,0", 1, (3, 3)),
        ("exudates,retinopathy", "no,none", 4, (0, 0)),
        ("exudates,retinopathy", "yes,npdr", 0, (2, 3)),
        ("exudates,seen", "no,laser", 1, (2, 4)),
        ("exudates", "unsure", 0, (0, 4)),
    ],
)
def test_grades_rule_out_lesion_types(columns, values, absent_type_count, grade_range, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.jpg").touch()
    (tmp_path / "labels.csv").write_text(f"image,{columns}\na,{values}\n")

    (case,) = list_cases(tmp_path)

    assert len(case.absent_types) == absent_type_count
    assert case.grade_range == grade_range


def test_evaluation_scores_only_masked_types(data_directory, tmp_path):
    create_dataset(tmp_path, data_directory, ["haemorrhages"])

    scores = {score.measure: score.value for score in evaluate_dataset(tmp_path)}

    assert scores["haemorrhage: average precision"] > 0.4
    assert all(measure.startswith("haemorrhage: ") for measure in scores)


def test_training_inputs_equal_inference_inputs(torch, last_photo):
    from tracker.research.training.lesions.dataset import LesionDataset
    from tracker.research.training.lesions.samples import LesionSample
    from tracker.research.training.lesions.transforms import convert_frames

    preprocessed = preprocess_image(read_image(last_photo), "")
    frame = preprocessed.frame
    sample = LesionSample("", frame.pixels, frame.field_mask, preprocessed.illuminated)
    colour = normalize_colour(frame.pixels, frame.field_mask, preprocessed.illuminated)

    batch = convert_frames(LesionDataset([sample], "cpu").get_frames([0]))

    for tensor, expected in ((batch.contrast, preprocessed.contrast), (batch.colour, colour)):
        height, width, _ = expected.shape
        actual = tensor[0, :, :height, :width].permute(1, 2, 0).numpy()
        assert np.abs(actual - expected).mean() < 0.01


def test_fine_tuning_on_one_type_keeps_other_types(torch, data_directory, tmp_path):
    directory = create_dataset(tmp_path / "dataset", data_directory, ["haemorrhages"])
    photo_path = directory / f"images/{STEM}.jpg"
    weights_path = tmp_path / "custom.onnx"

    run_cli("train", directory, "--preset", "lesions", "-o", weights_path, "--steps", 3)

    shipped = tracker.analyze(photo_path)
    custom = tracker.analyze(photo_path, weights=weights_path)
    assert custom.referable_score != shipped.referable_score
    assert custom.lesions == shipped.lesions
    expected_count = len(shipped.get_lesions("microaneurysm"))
    assert len(custom.get_lesions("microaneurysm")) == pytest.approx(expected_count, rel=0.5)


def test_teacher_has_pretrained_encoder_and_reloads_from_onnx(torch, tmp_path):
    from tracker.research.training.models import create_model, save_onnx

    teacher = create_model("teacher", None).eval()
    inputs = (torch.randn(1, 3, 64, 96), torch.randn(1, 4, 8, 12))
    save_onnx(teacher, "teacher", tmp_path / "teacher.onnx")

    reloaded = create_model("teacher", tmp_path / "teacher.onnx").eval()

    assert teacher.encoder.stages[0].blocks[0].gamma.std() > 0  # It is initialized to ones.
    assert teacher(*inputs).pixels.shape == (1, 4, 64, 96)
    assert torch.equal(reloaded(*inputs).pixels, teacher(*inputs).pixels)
