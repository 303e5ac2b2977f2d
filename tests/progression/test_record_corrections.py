"""The effect of additions, masks, rejections and confirmations on an eye's record."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_analyses import NOW, X, make_disc_mask, make_features
from helpers.synthetic_records import (
    BAR_MASK,
    LESION_AREA_MM2,
    NASAL_XY,
    SPLIT_BAR_MASK,
    SUPERIOR_XY,
    TEMPORAL_XY,
    build_eye_record,
    make_addition,
    make_decision,
    make_mask_decision,
    make_photo,
    make_region,
)

from tracker.progression.corrections import apply_manual_outlines


def make_questionable_photo(*centres):
    """Return the features of a photograph whose detections are all questionable."""
    features = make_photo(*centres)
    is_included = np.zeros(len(features.outlines), bool)
    return replace(features, outlines=replace(features.outlines, is_included=is_included))


def list_lesion_counts(photos, *decisions, days=None):
    record = build_eye_record(photos, *decisions, days=days)
    return [visit.lesion_count for visit in record.history]


def test_addition_is_included_in_its_photograph_until_undone():
    photos = [make_photo(TEMPORAL_XY), make_photo(TEMPORAL_XY)]
    addition = make_addition(2, NASAL_XY)
    record = build_eye_record(photos, addition)
    assert [visit.lesion_count for visit in record.history] == [1, 2]
    assert [visit.machine_lesion_count for visit in record.history] == [1, 1]
    assert [photo.included_outlines for photo in record.visits[1].photographs] == [[0, 1]]

    undone_addition = make_addition(2, NASAL_XY, undone_at=NOW)
    assert list_lesion_counts(photos, undone_addition) == [1, 1]
    assert apply_manual_outlines(photos[1], 2, [undone_addition]) is photos[1]

    unknown_photo_addition = make_addition(9, NASAL_XY)
    assert list_lesion_counts(photos, unknown_photo_addition) == [1, 1]


def test_addition_confirms_only_itself_and_mask_confirms_all_its_outlines():
    photos = [make_questionable_photo(TEMPORAL_XY, SUPERIOR_XY)]
    addition = make_addition(1, NASAL_XY)
    mask = make_mask_decision(1, TEMPORAL_XY)
    rejection = make_decision("reject", make_region(1, TEMPORAL_XY))
    assert list_lesion_counts(photos, addition) == [1]
    assert list_lesion_counts(photos, mask) == [1]
    assert list_lesion_counts(photos, rejection, mask, addition) == [2]

    record = build_eye_record(photos, make_decision("confirm", make_region(1, TEMPORAL_XY)))
    assert record.history[0].area_observed_mm2 == pytest.approx(LESION_AREA_MM2)
    assert record.visits[0].photographs[0].included_outlines == [1]


def test_addition_to_second_photograph_of_visit_is_included_although_first_has_mask():
    photos = [make_photo(TEMPORAL_XY), make_photo(TEMPORAL_XY, SUPERIOR_XY, quality=0.9)]
    first_mask = make_mask_decision(1, TEMPORAL_XY)
    assert list_lesion_counts(photos, first_mask, days=[0, 0]) == [1]
    assert list_lesion_counts(photos, first_mask, make_addition(2, NASAL_XY), days=[0, 0]) == [2]
    assert list_lesion_counts(photos, make_mask_decision(2, NASAL_XY), days=[0, 0]) == [1]


def test_addition_is_not_replaced_by_detection_in_other_photograph():
    photos = [make_photo(), make_photo(NASAL_XY, quality=0.9)]
    record = build_eye_record(photos, make_addition(1, NASAL_XY), days=[0, 0])
    assert [observation.photo for observation in record.visits[0].observations] == [1]


def test_mask_replaces_lesions_only_where_its_photograph_is_gradable():
    first = make_photo(TEMPORAL_XY, NASAL_XY)
    nasal_undetected = make_photo(TEMPORAL_XY, added_contrast=1.0 * make_disc_mask(*NASAL_XY))
    nasal_ungradable = make_photo(TEMPORAL_XY, gradable_mask=X < 220)
    mask = make_mask_decision(2, TEMPORAL_XY)
    assert list_lesion_counts([first, nasal_undetected]) == [2, 2]
    assert list_lesion_counts([first, nasal_undetected], mask) == [2, 1]
    assert list_lesion_counts([first, nasal_ungradable], mask) == [2, 2]


@pytest.mark.parametrize(
    ("centre", "radius_px", "expected_indices"),
    [(TEMPORAL_XY, 0, [1]), ((134, 192), 0, [1]), ((140, 192), 0, []), (TEMPORAL_XY, 95, [0, 1])],
)
def test_rejection_selects_outline_at_point_or_outlines_within_circle(
    centre, radius_px, expected_indices
):
    rejection = make_decision("reject", make_region(1, centre, radius_px))
    record = build_eye_record([make_photo(SUPERIOR_XY, TEMPORAL_XY, NASAL_XY)], rejection)
    rejected_indices = [
        index for index, lesion in enumerate(record.lesions) if lesion.status == "rejected"
    ]
    assert rejected_indices == expected_indices


def test_rejection_does_not_propagate_to_other_part_of_split_lesion():
    photos = [make_features(BAR_MASK), make_features(SPLIT_BAR_MASK)]
    rejection = make_decision("reject", make_region(2, (203, 128)))
    assert list_lesion_counts(photos, rejection) == [0, 1]


def test_rejection_propagates_to_same_and_earlier_visits_but_not_to_later_growth():
    photos = [
        make_photo(TEMPORAL_XY, NASAL_XY),
        make_photo(TEMPORAL_XY, NASAL_XY),
        make_photo(TEMPORAL_XY, NASAL_XY, quality=0.9),
        make_photo(TEMPORAL_XY, NASAL_XY, radius_px=10),
    ]
    rejection = make_decision("reject", make_region(3, TEMPORAL_XY))
    record = build_eye_record(photos, rejection, days=[0, 100, 100, 200])
    assert [visit.lesion_count for visit in record.history] == [1, 1, 2]
    assert [lesion.needs_review for lesion in record.lesions] == [True, False]

    # A rejection also overrides a confirmation at an earlier visit.
    confirmation = make_decision("confirm", make_region(1, TEMPORAL_XY))
    rejection = make_decision("reject", make_region(2, TEMPORAL_XY))
    assert list_lesion_counts(photos[:2], confirmation, rejection) == [1, 1]


def test_rejection_does_not_propagate_to_photograph_in_which_it_has_other_regions():
    photos = [make_photo(TEMPORAL_XY, NASAL_XY), make_photo(TEMPORAL_XY, NASAL_XY)]
    rejected_region = make_region(2, TEMPORAL_XY)
    rejection = make_decision("reject", rejected_region, make_region(1, SUPERIOR_XY))
    assert list_lesion_counts(photos, rejection)[0] == 2

    unknown_photo_rejection = make_decision("reject", rejected_region, make_region(9, TEMPORAL_XY))
    assert list_lesion_counts(photos, unknown_photo_rejection) == [1, 1]

    same_visit_photos = [
        make_photo(TEMPORAL_XY, NASAL_XY),
        make_photo(TEMPORAL_XY, NASAL_XY, quality=0.9),
    ]
    assert list_lesion_counts(same_visit_photos, rejection, days=[0, 0]) == [2]


def test_confirmation_does_not_propagate_to_earlier_visits():
    photos = [make_questionable_photo(TEMPORAL_XY), make_questionable_photo(TEMPORAL_XY)]
    confirmation = make_decision("confirm", make_region(2, TEMPORAL_XY))
    assert list_lesion_counts(photos, confirmation) == [0, 1]
