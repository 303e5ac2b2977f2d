"""`tracker train`: the networks, losses, checkpoints and pseudo-labels.

Every test that needs PyTorch is in this file, which CI omits at the lowest dependency versions.
The training modules are imported inside the tests, after the `torch` fixture has found PyTorch.
"""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers.cli import run_cli

import tracker
from tracker.anatomy import prediction
from tracker.imaging.inference import WEIGHTS_DIRECTORY, Network
from tracker.research.datasets import QUALITY_GRADES, list_cases

# The binary cross-entropy of a logit of 0, for any target.
ZERO_LOGIT_LOSS = math.log(2)


@pytest.fixture(scope="module")
def weakly_labelled_dataset(data_directory, simulated_series, tmp_path_factory):
    """A dataset with one photograph that has a mask, and five that have image-level labels."""
    directory = tmp_path_factory.mktemp("weakly_labelled")
    (directory / "images").mkdir()
    (directory / "exudates").mkdir()
    shutil.copy(simulated_series[0].photograph, directory / "images")
    shutil.copy(simulated_series[0].labels, directory / "exudates")
    source_paths = {
        "yes": "clinic/images/0001_OD_f_1.jpg",
        "no": "drusen/images/person4_left_1.jpg",
        "unsure": "idrid/images/IDRiD_10.jpg",
        "drusen": "drusen/images/person6_left_1.jpg",
        "dark": "clinic/images/0002_OD_f_1.jpg",
    }
    for stem, source_path in source_paths.items():
        shutil.copy(data_directory / source_path, directory / f"images/{stem}.jpg")
    (directory / "labels.csv").write_text(
        "image,quality,exudates\n"
        "yes,good,yes\n"
        "no,good,no\n"
        "unsure,good,unsure\n"
        "drusen,good,unsure\n"
        "dark,reject,unsure\n"
    )
    return directory


def test_paper_preset_has_published_parameter_count_and_reduces_loss(torch):
    from tracker.research.training.network import RTCNet

    torch.manual_seed(0)
    model = RTCNet("paper")
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_263_170

    inputs = torch.randn(1, 3, 32, 48)
    targets = torch.zeros(1, 1, 32, 48)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    losses = []
    for _ in range(2):
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[1] < losses[0]


def test_interrupted_run_resumes_to_same_weights_only_with_same_config(
    torch, first_photo, tmp_path, monkeypatch
):
    from tracker.research.training import trainer

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_STEPS", 2)
    config = trainer.TrainingConfig(first_photo.parents[1], steps=5, seed=3)
    uninterrupted_path = tmp_path / "uninterrupted.onnx"
    resumed_path = tmp_path / "resumed.onnx"

    def raise_at_third_step(step, loss):
        if step == 3:
            raise KeyboardInterrupt

    trainer.train_network(config, uninterrupted_path, lambda step, loss: None)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_network(config, resumed_path, raise_at_third_step)
    with pytest.raises(tracker.InputError, match="was saved with different settings"):
        trainer.train_network(replace(config, seed=4), resumed_path, lambda step, loss: None)
    resumed_steps = []
    trainer.train_network(config, resumed_path, lambda step, loss: resumed_steps.append(step))

    assert resumed_steps == [3, 4, 5]
    inputs = np.random.default_rng(0).standard_normal((64, 64, 3), np.float32)
    expected_logits = Network(uninterrupted_path)(inputs)
    actual_logits = Network(resumed_path)(inputs)
    assert np.allclose(expected_logits, actual_logits, atol=1e-4)


def test_fine_tuned_weights_are_usable_and_change_analysis_version(
    torch, last_photo, last_analysis, tmp_path
):
    weights_path = tmp_path / "custom.onnx"
    run_cli("train", last_photo.parents[1], "-o", weights_path, "--steps", 4)

    analysis = tracker.analyze(last_photo, weights=weights_path)

    # `compare` analyses a path with the weights of the other argument.
    assert tracker.compare(analysis, last_photo).verdict == "stable"
    assert analysis.features.metadata.version != last_analysis.features.metadata.version
    assert analysis.area_mm2 == pytest.approx(last_analysis.area_mm2, rel=0.3)


def test_anatomy_network_trains_from_landmarks_and_quality_grades(
    torch, first_photo, last_photo, last_analysis, tmp_path
):
    (tmp_path / "images").symlink_to(last_photo.parent)
    coordinates = ",".join(str(value) for value in (*last_analysis.disc, *last_analysis.fovea))
    csv_lines = ["image,quality,disc_x,disc_y,fovea_x,fovea_y"]
    csv_lines += [f"{first_photo.stem},{grade},,,," for grade in QUALITY_GRADES]
    csv_lines.append(f"{last_photo.stem},,{coordinates}")
    (tmp_path / "labels.csv").write_text("\n".join(csv_lines))
    weights_path = tmp_path / "custom.onnx"

    run_cli("train", tmp_path, "--preset", "anatomy", "-o", weights_path, "--steps", 2)

    logits = Network(weights_path)(np.zeros((288, 288, 5), np.float32))
    assert logits.shape == (11, 36, 36)


def test_pseudo_labels_rank_candidates_of_unlabelled_photos(
    torch, weakly_labelled_dataset, tmp_path
):
    from tracker.research.training.pseudo_labels import generate_pseudo_labels

    photos = generate_pseudo_labels(list_cases(weakly_labelled_dataset), tmp_path / "cache")

    probabilities_by_stem = {photo.case.path.stem: photo.probabilities for photo in photos}
    assert "dark" not in probabilities_by_stem
    assert not probabilities_by_stem["no"].any()
    # Neither photograph has a label. Three labelled ones suffice for a ranking, not for certainty.
    drusen_probability = np.median(probabilities_by_stem["drusen"])
    exudate_probability = np.median(probabilities_by_stem["unsure"])
    assert 0 < drusen_probability < exudate_probability < 1


@pytest.mark.parametrize(
    ("preset", "expected_shape"),
    [("slim", (1, 64, 64)), ("judge", (25, 8, 8)), ("marks", (1, 64, 64))],
)
def test_preset_trains_from_weak_labels_and_leaves_only_weights_file(
    preset, expected_shape, torch, weakly_labelled_dataset, tmp_path
):
    weights_path = tmp_path / "custom.onnx"

    run_cli("train", weakly_labelled_dataset, "--preset", preset, "-o", weights_path, "--steps", 6)

    logits = Network(weights_path)(np.zeros((64, 64, 3), np.float32))
    assert logits.shape == expected_shape
    assert np.isfinite(logits).all()
    assert list(tmp_path.iterdir()) == [weights_path]


def test_shipped_weights_total_under_10_mb():
    total_bytes = sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.glob("*.onnx"))

    assert 0 < total_bytes < 10_000_000


def test_mining_records_false_positives_but_not_exudates(torch, first_photo, tmp_path):
    from tracker.research.training.tasks.exudates import MINING_INTERVAL_STEPS, ExudateDataset

    dataset = ExudateDataset(first_photo.parents[1], split=None, cache_directory=tmp_path)
    mask = dataset.examples[0].mask  # The first round mines the first example.
    logits = torch.full((1, 1, *mask.shape), -20.0)
    logits[0, 0, torch.from_numpy(mask > 0)] = 20
    logits[0, 0, 20, 30] = 0  # A false positive with a score of 0.5, at x = 30, y = 20.
    rng = np.random.default_rng(0)

    dataset.update_hard_negatives(lambda inputs: logits, rng, step=MINING_INTERVAL_STEPS - 2)
    assert dataset.hard_negatives == {}

    dataset.update_hard_negatives(lambda inputs: logits, rng, step=MINING_INTERVAL_STEPS - 1)
    assert dataset.hard_negatives == {0: [[30, 20, 0.5**2]]}


def test_exudate_loss_matches_worked_example_and_ignores_zero_weights(torch):
    from tracker.research.training.losses import ExudateTargets, compute_exudate_loss

    logits = torch.tensor([[[[0.0, 0, -9, 9]]]])
    targets = ExudateTargets(
        masks=np.float32([[[1, 0, 1, 0]]]), pixel_weights=np.float32([[[1, 1, 0, 0]]])
    )

    loss = compute_exudate_loss(logits, targets)

    cross_entropy = 2 * ZERO_LOGIT_LOSS / 4
    smoothed_dice = (2 * 0.5 + 50) / (1 + 1 + 50)
    assert loss.item() == pytest.approx(4 * cross_entropy + 0.6 * (1 - smoothed_dice))


@pytest.mark.parametrize(("has_annotation", "expected_factor"), [(True, 10), (False, 10.3)])
def test_annotation_loss_adds_hard_negatives_only_for_unannotated_patch(
    has_annotation, expected_factor, torch
):
    from tracker.research.training.losses import compute_annotation_loss

    masks = np.zeros((1, 8, 8), bool)
    masks[0, 0, 0] = has_annotation

    loss = compute_annotation_loss(torch.zeros(1, 1, 8, 8), masks)

    assert loss.item() == pytest.approx(expected_factor * ZERO_LOGIT_LOSS)


@pytest.mark.parametrize(("label", "expected_weight"), [(1, 1), (0, 1 + 2 * ZERO_LOGIT_LOSS)])
def test_context_loss_matches_worked_example(label, expected_weight, torch):
    from tracker.research.training import points
    from tracker.research.training.losses import compute_context_loss

    point_array = points.create_points(np.array([(100, 100)]))
    point_array[:, points.LABEL] = label
    point_array[:, points.WEIGHT] = 1
    point_array[:, points.HAS_FEATURES] = 1
    point_array[:, points.FEATURES] = 2

    loss = compute_context_loss(torch.zeros(1, 25, 8, 8), [point_array])

    classification_loss = ZERO_LOGIT_LOSS * expected_weight / (expected_weight + 0.3)
    distillation_loss = 0.5 * 2**2 * 1.3 / (1.3 + 1)
    assert loss.item() == pytest.approx(classification_loss + distillation_loss)


@pytest.mark.parametrize(("quality_grade", "expected_sign"), [("good", 1), ("reject", -1)])
def test_anatomy_loss_gradient_points_towards_labels(quality_grade, expected_sign, torch):
    from tracker.research.training.losses import AnatomyLabels, AnatomyTargets, compute_anatomy_loss

    cell_centres = prediction.compute_cell_centres((36, 36))
    disc_cell = (18, 8)  # (row, column)
    fovea_cell = (20, 21)
    labels = AnatomyLabels(
        landmarks=np.array([cell_centres[:, *disc_cell], cell_centres[:, *fovea_cell]]),
        landmark_weight=1,
        is_legible=True,
        quality_grade=quality_grade,
        is_rotated=True,
    )
    targets = AnatomyTargets([labels], cell_masks=np.ones((1, 36 * 36), bool))
    logits = torch.zeros(1, 11, 36, 36, requires_grad=True)

    compute_anatomy_loss(logits, targets).backward()

    descent_direction = -logits.grad[0].numpy()
    disc_votes = descent_direction[prediction.DISC_CHANNELS.start]
    fovea_votes = descent_direction[prediction.FOVEA_CHANNELS.start]
    assert np.unravel_index(disc_votes.argmax(), disc_votes.shape) == disc_cell
    assert np.unravel_index(fovea_votes.argmax(), fovea_votes.shape) == fovea_cell
    assert np.sign(descent_direction[prediction.GRADABLE_CHANNEL][fovea_cell]) == expected_sign
    assert (descent_direction[prediction.ROTATED_CHANNEL] > 0).all()
    assert (descent_direction[prediction.ENHANCED_CHANNEL] < 0).all()
