"""Which of a patient's photographs `find_holds` excludes from measurement, and with which hold."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import pytest
from helpers.synthetic_analyses import (
    DEFAULT_METADATA,
    NOW,
    FakePairCache,
    X,
    make_features,
    make_stored_photo,
    make_translation,
)

from tracker.services.identity_check import find_holds

BASE_FEATURES = make_features()

# Stored values of `Hold`.
OTHER_EYE = "other_eye"
OTHER_DICOM_ID = "other_dicom_id"
MIRRORED = "mirrored"
MIXED_BATCH = "with_stranger"

# Overrides for `PhotoSpec`.
ACCEPTED = {"accepted": True}
HELD = {"status": "held"}
SAME_BATCH = {"ingested_at": NOW}
LOW_QUALITY = {"metadata": {"quality": 0.3}}
UNGRADABLE = {"metadata": {"ungradable_reason": "fog"}}


class PhotoSpec(NamedTuple):
    """A photograph, which the tests write as a tuple of two or three values."""

    # Photographs with the same letter, in either case, align. Upper case denotes the left side.
    eye: str
    day: int
    # Fields of `StoredPhotograph`. The keys "metadata" and "gradable" apply to `ImageFeatures`.
    overrides: dict | None = None


def build_photo(photo_id, spec):
    """Return the `ImageFeatures` and the `StoredPhotograph` for a `PhotoSpec`."""
    overrides = dict(spec.overrides or {})
    side = "left" if spec.eye.isupper() else "right"
    metadata_overrides = {"side": side} | overrides.pop("metadata", {})
    features = replace(
        BASE_FEATURES,
        key=str(photo_id),
        metadata=replace(DEFAULT_METADATA, **metadata_overrides),
        gradable=overrides.pop("gradable", BASE_FEATURES.gradable),
    )
    return features, make_stored_photo(photo_id, spec.day, features, **overrides)


def list_holds(*rows, signed_ids=(), mirrored_eyes=(), duplicate_ids=()):
    """Return the hold of each of `rows`, or None. A row's index is its id and order of arrival.

    `mirrored_eyes` contains pairs of letters, and `duplicate_ids` pairs of ids.
    """
    specs = [PhotoSpec(*row) for row in rows]
    photos = dict(build_photo(photo_id, spec) for photo_id, spec in enumerate(specs))

    alignments = {}
    mirrored_pairs = []
    duplicate_pairs = []
    for first, second in combinations(photos, 2):
        first_id = photos[first].id
        second_id = photos[second].id
        first_eye = specs[first_id].eye
        second_eye = specs[second_id].eye
        if first_eye.lower() == second_eye.lower():
            alignments[first, second] = make_translation()
        if (first_eye, second_eye) in mirrored_eyes:
            mirrored_pairs.append({first, second})
        if (first_id, second_id) in duplicate_ids:
            duplicate_pairs.append({first, second})

    pair_cache = FakePairCache(alignments, mirrored_pairs, duplicate_pairs)
    holds = find_holds(photos, signed_ids, pair_cache)
    return [holds.get(features) for features in photos]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", 1), ("B", 1), ("a", 2), ("B", 2)], [None] * 4),
        ([("a", 2), ("b", 1)], [None, OTHER_EYE]),
        ([("a", 1), ("b", 2), ("b", 2)], [None, OTHER_EYE, OTHER_EYE]),
        ([("a", 1), ("b", 2), ("b", 3)], [OTHER_EYE, None, None]),
        ([("a", 1), ("b", 2), ("b", 3), ("a", 4)], [OTHER_EYE, None, None, OTHER_EYE]),
        ([("a", 1, HELD), ("b", 2)], [OTHER_EYE, None]),
        ([("a", 1, HELD), ("a", 2), ("b", 3), ("b", 4)], [OTHER_EYE, OTHER_EYE, None, None]),
        ([("a", 1), ("a", 2), ("b", 3, ACCEPTED), ("b", 3)], [None] * 4),
        ([("a", 1), ("b", 2, LOW_QUALITY)], [None, "unmatched"]),
        ([("a", 1), ("A", 2)], [None, MIRRORED]),
        ([("A", 1), ("a", 2), ("a", 3)], [MIRRORED, None, None]),
        ([("a", 1), ("A", 2, ACCEPTED)], [None, None]),
    ],
)
def test_matching_group_with_most_visits_is_selected_as_patient_eye(rows, expected):
    assert list_holds(*rows) == expected


def test_mismatch_is_other_eye_if_match_was_expected_with_any_group_member():
    holds = list_holds(("a", 1, LOW_QUALITY), ("a", 2), ("b", 3))
    assert holds[2] == OTHER_EYE


def test_match_with_one_group_member_is_sufficient():
    first = make_features()
    second = make_features()
    third = make_features()
    photos = {
        features: make_stored_photo(index, index, features)
        for index, features in enumerate([first, second, third])
    }
    alignments = {(first, second): make_translation(), (second, third): make_translation()}
    assert find_holds(photos, (), FakePairCache(alignments)) == {}

    left_eye = make_features(side="left")
    photos[left_eye] = make_stored_photo(3, 3, left_eye)
    pair_cache = FakePairCache(alignments, mirrored_pairs=[{left_eye, second}])
    assert find_holds(photos, (), pair_cache) == {left_eye: MIRRORED}


def test_group_with_signed_visit_is_never_held():
    rows = [("a", 1), ("a", 1), ("b", 2), ("b", 3)]
    assert list_holds(*rows, signed_ids=[0]) == [None, None, OTHER_EYE, OTHER_EYE]
    assert list_holds(*rows, signed_ids=[0, 2]) == [None] * 4


def test_mirror_image_of_fellow_eye_is_held():
    holds = list_holds(("a", 1), ("a", 2), ("B", 3), mirrored_eyes=[("a", "B")])
    assert holds == [None, None, MIRRORED]


def test_only_later_upload_of_duplicate_with_different_date_is_held():
    cases = [(("a", 1), "copy"), (("a", 2), None), (("a", 1, ACCEPTED), None)]
    for second_row, expected_hold in cases:
        assert list_holds(("a", 2), second_row, duplicate_ids=[(0, 1)]) == [None, expected_hold]
    assert list_holds(("a", 1), ("a", 2), ("a", 3), duplicate_ids=[(1, 2)]) == [None, None, "copy"]


@pytest.mark.parametrize(
    ("left_eye_rows", "expected"),
    [
        ([("C", 2, SAME_BATCH)], [MIXED_BATCH]),
        ([("C", 2, SAME_BATCH | ACCEPTED)], [None]),
        ([("C", 2)], [None]),
        ([("C", 2, SAME_BATCH), ("C", 3)], [None, None]),
        ([("C", 2, {"hold": MIXED_BATCH})], [MIXED_BATCH]),
        ([("C", 2, {"hold": MIXED_BATCH}), ("C", 3)], [None, None]),
    ],
)
def test_unmatched_photograph_in_batch_with_other_patient_is_held(left_eye_rows, expected):
    patient_row = ("a", 1, {"ingested_at": NOW.replace(year=2020)})
    other_patient_row = ("b", 2, SAME_BATCH)
    holds = list_holds(patient_row, other_patient_row, *left_eye_rows)
    assert holds == [None, OTHER_EYE, *expected]


@pytest.mark.parametrize(
    ("overrides", "expected_hold", "expected_hold_if_accepted"),
    [
        (UNGRADABLE, "ungradable", None),
        (UNGRADABLE | {"gradable": BASE_FEATURES.gradable & (X[::4, ::4] < 9)}, "ungradable", None),
        (UNGRADABLE | {"gradable": ~BASE_FEATURES.gradable}, "unmeasurable", None),
        ({"gradable": ~BASE_FEATURES.gradable}, None, None),  # Its measurements are null.
        ({"side": None}, "no_side", "no_side"),
        ({"side": "left"}, "wrong_side", None),
        ({"side": "left", "metadata": {"side_is_clear": False}}, None, None),
        ({"needs_date": True}, "undated", None),
    ],
)
def test_individual_holds_apply_to_single_photograph(
    overrides, expected_hold, expected_hold_if_accepted
):
    assert list_holds(("a", 1, overrides)) == [expected_hold]
    assert list_holds(("a", 1, overrides | ACCEPTED)) == [expected_hold_if_accepted]


def test_patient_dicom_id_is_that_of_signed_visit_or_else_of_most_visits():
    id_7 = {"dicom": {"PatientID": "7"}}
    id_8 = {"dicom": {"PatientID": "8"}}
    assert list_holds(("a", 1, id_7), ("a", 2, id_8), ("a", 3)) == [None, OTHER_DICOM_ID, None]

    rows = [("a", 1, id_7), ("a", 2, id_8), ("a", 3, id_8)]
    assert list_holds(*rows) == [OTHER_DICOM_ID, None, None]
    assert list_holds(*rows, signed_ids=[0]) == [None, OTHER_DICOM_ID, OTHER_DICOM_ID]
    assert list_holds(("a", 1, id_7 | UNGRADABLE), ("a", 2, id_8)) == ["ungradable", None]

    # The id of a manually accepted photograph is also valid, whether or not its visit is signed.
    rows = [("a", 1, id_7), ("a", 2, id_7), ("a", 3, id_8 | ACCEPTED), ("a", 3, id_8)]
    assert list_holds(*rows) == [None] * 4
    assert list_holds(*rows, signed_ids=[2]) == [None] * 4


def test_file_with_other_dicom_id_does_not_determine_birth_date():
    holds = list_holds(
        ("a", 1, {"dicom": {"PatientID": "7"}}),
        ("a", 2, {"dicom": {"PatientID": "8", "PatientBirthDate": "19600101"}}),
        ("a", 3, {"dicom": {"PatientID": "7", "PatientBirthDate": "19500101"}}),
    )
    assert holds == [None, OTHER_DICOM_ID, None]
