"""Exudate mimics (drusen, scars, oil) are rejected, and sparse real exudates are detected."""

import csv
from itertools import groupby

import numpy as np
import pytest

import tracker
from tracker.records import CHANGE_VERDICTS
from tracker.segmentation.context_classifier import compute_image_logit_penalty


@pytest.mark.parametrize(
    ("retina_logit", "detection_logit", "expected_penalty"),
    [(-2.5, -0.5, 0), (1, 4, 0), (-3.5, -3.5, -2.5), (-3.5, 6, 0)],
)
def test_image_is_penalized_only_if_its_context_logits_are_low(
    retina_logit, detection_logit, expected_penalty
):
    context_logits = np.full((400, 400), float(retina_logit))
    context_logits[:8, :8] = detection_logit
    score = np.zeros((400, 400))
    score[:8, :8] = 1
    gradable_mask = np.ones((400, 400), bool)

    penalty = compute_image_logit_penalty(context_logits, score, gradable_mask)

    assert penalty == pytest.approx(expected_penalty, abs=0.01)


def test_drusen_series_have_no_lesions_and_no_change(data_directory, tmp_path):
    with (data_directory / "drusen/labels.csv").open() as file:
        rows = list(csv.DictReader(file))

    follow_up_verdicts = []
    with tracker.Store(tmp_path / "clinic.db") as store:
        for patient, patient_rows in groupby(rows, lambda row: row["person"]):
            for row in patient_rows:
                path = data_directory / f"drusen/images/{row['image']}.jpg"
                store.ingest(patient, path, date=f"202{row['visit']}-01-01")
            visits = store.history(patient)
            verdicts = [visit.verdict for visit in visits]
            assert {visit.lesion_count for visit in visits} == {0}, patient
            assert set(verdicts).isdisjoint(CHANGE_VERDICTS), patient
            follow_up_verdicts += verdicts[1:]

    assert follow_up_verdicts.count("stable") > len(follow_up_verdicts) / 2


@pytest.mark.parametrize("name", ["0646_OD_f_1", "0953_OI_f_1", "1238_OD_f_1"])
def test_oil_and_laser_scars_are_not_detected_as_exudate(name, data_directory):
    analysis = tracker.analyze(data_directory / f"clinic/images/{name}.jpg")

    assert analysis.gradable
    assert analysis.lesions == []


def test_exudates_are_detected_in_eye_with_laser_scars(data_directory):
    analysis = tracker.analyze(data_directory / "pairs/images/train_299.jpg")

    # IDRiD's experts mark 0.031 mm² in this eye's other photograph, IDRiD_26.
    assert 0.02 < analysis.area_mm2 < 0.07


def test_sparse_small_exudates_are_detected(data_directory):
    analysis = tracker.analyze(data_directory / "idrid/images/IDRiD_70.jpg")

    assert analysis.lesions


def test_white_exudates_on_dark_retina_are_not_rejected_as_reflexes(data_directory):
    analysis = tracker.analyze(data_directory / "heimed/images/hei_00000274.jpg")

    assert analysis.dme_grade == 2
