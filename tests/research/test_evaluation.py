"""`tracker evaluate`: ground-truth masks, metrics, and each layout of a dataset directory."""

import shutil

import numpy as np
import pytest
from helpers.cli import run_cli_json
from PIL import Image

import tracker
from tracker.io.masks import read_mask
from tracker.research.evaluation import segmentation
from tracker.research.evaluation.metrics import compute_auc, compute_bootstrap_score
from tracker.research.evaluation.runner import evaluate_dataset

MASK = np.eye(8, dtype=np.uint8)


def create_mask_image(foreground, background):
    """Create an image of `MASK` from two grey levels, or two RGB or RGBA colours."""
    colours = np.uint8([background, foreground])
    return Image.fromarray(colours[MASK])


def create_palette_mask_image():
    image = Image.fromarray(MASK)
    image.putpalette([0, 0, 0, 255, 0, 0])
    return image


MASK_IMAGES = {
    "0/1": create_mask_image(1, 0),
    "0/255": create_mask_image(255, 0),
    "palette": create_palette_mask_image(),
    "red on black": create_mask_image((255, 0, 0), (0, 0, 0)),
    "opaque RGBA": create_mask_image((255, 0, 0, 255), (0, 0, 0, 255)),
    "transparent background": create_mask_image((255, 255, 255, 255), (255, 255, 255, 0)),
}


def copy_images(dataset_directory, **paths_by_stem):
    image_directory = dataset_directory / "images"
    image_directory.mkdir()
    for stem, path in paths_by_stem.items():
        shutil.copy(path, image_directory / f"{stem}.jpg")


def index_scores(scores):
    """Return (value, sample count) by the name of the measure."""
    return {score.measure: (score.value, score.n) for score in scores}


@pytest.mark.parametrize("mask_format", MASK_IMAGES)
def test_ground_truth_mask_is_read_identically_in_every_format(mask_format, tmp_path):
    path = tmp_path / "mask.png"
    MASK_IMAGES[mask_format].save(path)

    assert np.array_equal(read_mask(path, (8, 8)), MASK)


def test_average_precision_and_aupr_match_worked_example():
    # In descending order of score, the four pixels are exudate, retina, exudate, retina.
    histogram = np.zeros((1, 2, segmentation.HISTOGRAM_BINS))
    histogram[0, 0, [1900, 900]] = 1  # the exudate pixels
    histogram[0, 1, [1900, 1500, 900, 100]] = 1  # all pixels

    precision = compute_bootstrap_score("", histogram, segmentation.compute_average_precision)
    aupr = compute_bootstrap_score("", histogram, segmentation.compute_challenge_aupr)

    assert precision.value == pytest.approx((1 + 2 / 3) / 2)
    assert aupr.value == pytest.approx(0.5 + 0.5 * (1 / 2 + 2 / 3) / 2)


def test_auc_matches_worked_example():
    scores_and_labels = np.array([(4, 1), (3, 0), (2, 1), (1, 0)])

    assert compute_auc(scores_and_labels) == 0.75


def test_simulated_dataset_is_scored_with_confidence_intervals(first_photo):
    rows = run_cli_json("evaluate", first_photo.parents[1])

    rows_by_measure = {row["measure"]: row for row in rows}
    dice = rows_by_measure["Dice"]
    assert 0.8 < dice["low"] <= dice["value"] <= dice["high"] < 1
    assert rows_by_measure["sick eyes with a lesion"]["value"] == 1
    assert rows_by_measure["average precision"]["n"] == 4


def test_photo_without_mask_is_rejected_instead_of_scored_as_healthy(first_photo, tmp_path):
    dataset_directory = shutil.copytree(first_photo.parents[1], tmp_path / "dataset")
    mask_path = next((dataset_directory / "exudates").iterdir())
    mask_path.unlink()

    with pytest.raises(tracker.InputError, match="has no mask"):
        evaluate_dataset(dataset_directory)


def test_verdicts_are_scored_from_pairs_csv(first_photo, last_photo, tmp_path):
    (tmp_path / "pairs.csv").write_text(
        f"first,second,exudates\n{first_photo},{last_photo},more\n{first_photo},{last_photo},same\n"
    )

    scores = evaluate_dataset(tmp_path)

    assert [score.value for score in scores if "verdict" in score.measure] == [1, 1]


def test_registration_is_scored_from_control_points(first_photo, other_patient_photo, tmp_path):
    copy_images(tmp_path, a=first_photo, b=other_patient_photo)
    (tmp_path / "pairs.csv").write_text("pair,first,second\n1,a,a\n2,a,b\n")
    (tmp_path / "points.csv").write_text("pair,x1,y1,x2,y2\n1,700,700,700,700\n2,700,700,700,700\n")

    scores = evaluate_dataset(tmp_path)

    assert [score.value for score in scores] == [0.5, 1]


def test_image_level_labels_and_repeats_are_scored_within_split(
    first_photo, last_photo, healthy_photo, ungradable_photo, tmp_path
):
    copy_images(
        tmp_path, a=first_photo, b=last_photo, c=healthy_photo, d=ungradable_photo, e=last_photo
    )
    (tmp_path / "labels.csv").write_text(
        "image,side,retinopathy,quality,exudates,seen,split\n"
        "a,left,,good,yes,,test\n"
        "b,right,,usable,no,laser artefact,test\n"
        "c,left,none,good,no,,test\n"
        "d,left,,reject,unsure,,test\n"
        "e,left,,reject,unsure,,train\n"
    )
    (tmp_path / "repeats.csv").write_text("first,second\na,b\nb,e\n")

    scores = index_scores(evaluate_dataset(tmp_path, split="test"))

    assert scores["good or usable, exudates: lesions found"] == (1, 1)
    assert scores["look-alike eyes: no lesion"] == (0, 1)
    assert scores["no retinopathy: no lesion"] == (1, 1)
    assert scores["reject: gradable"] == (0, 1)
    assert scores["partial or reject: grade 0 or 1"] == (0, 1)
    assert scores["good or usable: right side"] == (pytest.approx(2 / 3), 3)
    assert scores["repeats with a verdict of change"] == (1, 1)


def test_follow_ups_are_compared_in_numeric_visit_order(healthy_photo, last_photo, tmp_path):
    copy_images(tmp_path, a=healthy_photo, b=last_photo, c=healthy_photo)
    (tmp_path / "labels.csv").write_text(
        "image,person,side,visit\na,ann,left,1\nb,ann,left,10\nc,ann,left,2\n"
    )

    scores = index_scores(evaluate_dataset(tmp_path))

    assert scores["photographs with no lesion"] == (pytest.approx(2 / 3), 3)
    assert scores["follow-ups with a verdict of change"] == (1, 2)
