"""Retina that several images of one visit cover is measured once."""

import numpy as np
import pytest
from helpers.synthetic_eyes import (
    Disc,
    SyntheticImage,
    SyntheticLesion,
    get_metric_series,
    track_visits,
)

from tracker.progression.shapes import Shape

SMALL_LESION = SyntheticLesion(4)
LARGE_LESION = SyntheticLesion(4, radius_mm=0.2)
QUESTIONABLE_LESION = SyntheticLesion(4, is_included=False)
SHADOW = Disc(5.1, radius_mm=1)  # touches SMALL_LESION, and covers part of LARGE_LESION
SMALL_LESION_IMAGE = SyntheticImage([SMALL_LESION])
LARGE_LESION_IMAGE = SyntheticImage([LARGE_LESION])


@pytest.mark.parametrize(
    ("first_image", "second_image", "expected_lesions"),
    [
        (SMALL_LESION_IMAGE, LARGE_LESION_IMAGE, [SMALL_LESION]),
        (SyntheticImage([SMALL_LESION], ungradable=[SHADOW]), LARGE_LESION_IMAGE, [LARGE_LESION]),
        (SyntheticImage([LARGE_LESION], ungradable=[SHADOW]), SMALL_LESION_IMAGE, [LARGE_LESION]),
        (SyntheticImage([QUESTIONABLE_LESION]), LARGE_LESION_IMAGE, [LARGE_LESION]),
        (
            SyntheticImage([SMALL_LESION], ungradable=[Disc(0, radius_mm=1)]),
            LARGE_LESION_IMAGE,
            [LARGE_LESION],
        ),
        (SMALL_LESION_IMAGE, SyntheticImage([LARGE_LESION], has_manual_mask=True), [LARGE_LESION]),
        (SyntheticImage(has_manual_mask=True), SMALL_LESION_IMAGE, []),
        (
            SyntheticImage(has_manual_mask=True),
            SyntheticImage([SMALL_LESION], has_manual_mask=True),
            [SMALL_LESION],
        ),
        (
            SyntheticImage(has_manual_mask=True, ungradable=[SHADOW]),
            SMALL_LESION_IMAGE,
            [SMALL_LESION],
        ),
        (SyntheticImage(), SyntheticImage([QUESTIONABLE_LESION]), []),
    ],
)
def test_secondary_image_supplies_only_outlines_missed_or_truncated_in_primary_image(
    first_image, second_image, expected_lesions
):
    (step,) = track_visits((first_image, second_image)).steps
    areas_mm2 = [outline.areas_mm2[0] for outline in step.changes.visit.outlines]
    assert areas_mm2 == [lesion.area_mm2 for lesion in expected_lesions]


def test_third_image_adds_nothing_where_any_preferred_image_is_gradable():
    visit = (SyntheticImage(ungradable=[SHADOW]), SMALL_LESION_IMAGE, LARGE_LESION_IMAGE)
    assert get_metric_series(track_visits(visit), "area_mm2") == [SMALL_LESION.area_mm2]


def test_speck_in_secondary_image_is_added_only_if_more_central_than_included_outlines():
    speck = SyntheticLesion(1, radius_mm=0.03)

    included = SyntheticLesion(0.3)
    visit = ([included, SMALL_LESION], [included, SMALL_LESION, speck])
    assert get_metric_series(track_visits(visit), "lesion_count") == [2]

    questionable = SyntheticLesion(0.3, is_included=False)
    visit = ([questionable, SMALL_LESION], [SMALL_LESION, speck])
    assert get_metric_series(track_visits(visit), "lesion_count") == [2]


def test_visit_coverage_is_union_of_image_coverage():
    right_half = SyntheticImage([SMALL_LESION], ungradable=[Disc(-9.1, radius_mm=9)])
    left_half = SyntheticImage([SMALL_LESION], ungradable=[Disc(9.1, radius_mm=9)])
    history = track_visits([SMALL_LESION], (right_half, left_half))
    assert get_metric_series(history, "coverage") == [1, 1]
    assert get_metric_series(history, "area_carried_mm2") == [0, 0]


def test_shape_centre_and_fovea_distance_are_computed_from_its_parts():
    outlines = track_visits([SyntheticLesion(2), SyntheticLesion(3)]).visits[0].outlines
    inner_outline, outer_outline = outlines
    inner_shape = inner_outline.shape

    merged_shape = Shape.merge_shapes([inner_shape, outer_outline.shape])
    assert merged_shape.centre_mm == pytest.approx((2.5, 0), abs=0.01)
    assert merged_shape.fovea_distance_mm == inner_shape.fovea_distance_mm

    half_shape = inner_shape.select_points(inner_shape.points["xy_mm"][:, 0] > 2.01)
    assert half_shape.centre_mm[0] == pytest.approx(2.05, abs=0.01)
    assert half_shape.fovea_distance_mm == pytest.approx(2.02, abs=0.01)

    empty_shape = inner_shape.select_points(np.zeros(len(inner_shape.points), bool))
    assert np.isinf(empty_shape.fovea_distance_mm)


def test_definite_detection_replaces_questionable_one_where_manual_mask_is_ungradable():
    questionable = SyntheticLesion(4, radius_mm=0.2, is_included=False)
    visit = (
        SyntheticImage(has_manual_mask=True, ungradable=[SHADOW]),
        SyntheticImage([questionable], ungradable=[SHADOW]),
        SMALL_LESION_IMAGE,
    )
    assert get_metric_series(track_visits(visit), "area_mm2") == [SMALL_LESION.area_mm2]


def test_outline_in_ungradable_image_is_in_observed_area():
    history = track_visits(SyntheticImage([SMALL_LESION], quality=0))
    assert get_metric_series(history, "area_observed_mm2") == [SMALL_LESION.area_mm2]
