import numpy as np
import pytest

from tracker.records import EXUDATE
from tracker.segmentation.candidate_filter import (
    CLUSTER_RADIUS_MM,
    compute_candidate_logits,
    filter_candidates,
)
from tracker.segmentation.outlines import find_outlines, label_components
from tracker.segmentation.result import Segmentation

CALIBRATION = EXUDATE.calibration
DEFINITE_LOGIT = CALIBRATION.definite_logit
PROBABLE_LOGIT = CALIBRATION.probable_logit
POSSIBLE_LOGIT = CALIBRATION.possible_logit


def classify_candidates(candidates, is_gradable=True):
    """Return "included", "questionable" or "discarded" for each row of (logit, x in mm)."""
    logits, x = np.array(candidates, float).reshape(-1, 2).T
    centres_mm = np.column_stack([x, np.zeros_like(x)])
    selection = filter_candidates(logits, centres_mm, np.full(len(x), is_gradable), CALIBRATION)
    conditions = [selection.is_included, selection.is_retained]
    return np.select(conditions, ["included", "questionable"], default="discarded").tolist()


def sample_candidates(rng, count):
    logits = rng.normal(0, 4, count)
    x = rng.uniform(0, 13, count)
    return np.column_stack([logits, x])


def extract_outlines(membership):
    return find_outlines(membership, label_components(membership), membership)


@pytest.fixture
def membership():
    """A membership map with three squares: one of side 3 px, then two of side 10 px."""
    membership = np.zeros((40, 60), np.uint8)
    membership[2:5, 2:5] = 255
    membership[10:20, 10:20] = 255
    membership[25:35, 40:50] = 255
    return membership


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [
        ([], []),
        ([(DEFINITE_LOGIT, 0)], ["included"]),
        ([(DEFINITE_LOGIT - 0.1, 0)], ["questionable"]),
        ([(POSSIBLE_LOGIT - 0.1, 0)], ["discarded"]),
        (
            [(DEFINITE_LOGIT, 0), (PROBABLE_LOGIT, CLUSTER_RADIUS_MM - 0.1)],
            ["included", "included"],
        ),
        (
            [(DEFINITE_LOGIT, 0), (POSSIBLE_LOGIT, CLUSTER_RADIUS_MM + 0.1)],
            ["included", "questionable"],
        ),
        ([(DEFINITE_LOGIT, 0), (PROBABLE_LOGIT - 0.1, 0.1)], ["included", "discarded"]),
    ],
)
def test_candidate_is_included_if_definite_or_near_definite(candidates, expected):
    assert classify_candidates(candidates) == expected


def test_ungradable_region_retains_only_included_candidates():
    candidates = [(DEFINITE_LOGIT, 0), (DEFINITE_LOGIT - 0.1, 9)]

    assert classify_candidates(candidates, is_gradable=False) == ["included", "discarded"]


@pytest.mark.parametrize("seed", range(20))
def test_additional_candidates_never_exclude_included_candidate(seed):
    rng = np.random.default_rng(seed)
    candidates = sample_candidates(rng, 9)
    additional_candidates = sample_candidates(rng, 300)

    classes_before = classify_candidates(candidates)
    classes_after = classify_candidates(np.vstack([candidates, additional_candidates]))

    for index, class_before in enumerate(classes_before):
        if class_before == "included":
            assert classes_after[index] == "included"


def test_small_candidate_has_lower_logit_than_large_candidate(membership):
    ones = np.ones(membership.shape)
    segmentation = Segmentation(score=ones, membership=ones, logits=ones, calibration=CALIBRATION)

    small_logit, large_logit, _ = compute_candidate_logits(
        extract_outlines(membership), segmentation
    )

    assert small_logit < 1 < large_logit


def test_candidate_with_higher_logits_of_competing_type_is_rejected(membership):
    ones = np.ones(membership.shape)
    competing_logits = np.zeros(membership.shape)
    competing_logits[10:20] = 2
    segmentation = Segmentation(ones, ones, ones, CALIBRATION, competing_logits=[competing_logits])

    logits = compute_candidate_logits(extract_outlines(membership), segmentation)

    assert np.isfinite(logits).tolist() == [True, False, True]


def test_selected_outlines_equal_outlines_of_edited_map(membership):
    actual = extract_outlines(membership).select_outlines(np.array([True, False, True]))

    membership[10:20] = 0
    expected = extract_outlines(membership)

    for name, values in vars(actual).items():
        assert np.array_equal(values, getattr(expected, name)), name
