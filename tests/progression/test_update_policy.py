"""An unchanged eye's measurements stay constant, and a changed eye's are updated."""

import pytest
from helpers.synthetic_eyes import (
    CONFIRMED,
    Disc,
    SyntheticImage,
    SyntheticLesion,
    get_metric_series,
    get_status_histories,
    list_intervals,
    list_verdicts,
    make_streak,
    track_visits,
)

PLAQUE = SyntheticLesion(2, radius_mm=0.3)
SPECK = SyntheticLesion(2.6, radius_mm=0.03)
SPECK_REGION = Disc(2.6, radius_mm=0.1)
OTHER_SPECK = SyntheticLesion(2, 1, radius_mm=0.03)
OTHER_SPECK_REGION = Disc(2, 1, radius_mm=0.1)


@pytest.mark.parametrize(
    "repeat_image",
    [
        SyntheticImage([SyntheticLesion(2, radius_mm=0.312)], visible=[SPECK]),
        SyntheticImage(
            [SyntheticLesion(2.01, radius_mm=0.29), SyntheticLesion(2.6, radius_mm=0.04)]
        ),
        SyntheticImage([PLAQUE, SPECK, OTHER_SPECK], uncertain=[OTHER_SPECK_REGION]),
        SyntheticImage([PLAQUE], uncertain=[SPECK_REGION]),
    ],
    ids=["wider outline", "narrower outline", "extra speck", "missed speck"],
)
def test_unchanged_lesion_keeps_its_shape(repeat_image):
    history = track_visits([PLAQUE, SPECK], repeat_image)
    assert get_metric_series(history, "area_mm2") == [PLAQUE.area_mm2 + SPECK.area_mm2] * 2
    assert get_metric_series(history, "lesion_count") == [2, 2]
    assert list_verdicts(history) == ["stable"]
    assert list_intervals(history)[0].remeasured_mm2 == 0


@pytest.mark.parametrize("area_ratio_per_visit", [1.03, 0.97])
def test_slow_growth_or_fading_changes_recorded_area(area_ratio_per_visit):
    radii_mm = [0.12 * area_ratio_per_visit ** (index / 2) for index in range(8)]
    visits = [[SyntheticLesion(2, radius_mm=radius_mm)] for radius_mm in radii_mm]
    areas_mm2 = get_metric_series(track_visits(*visits), "area_mm2")

    recorded_change = areas_mm2[-1] / areas_mm2[0] - 1
    true_change = area_ratio_per_visit**7 - 1
    assert recorded_change / true_change > 0.5


def test_gradual_growth_is_measured_against_source_image_of_shape():
    stable_plaque = SyntheticLesion(-3, radius_mm=0.6)
    visits = [
        [stable_plaque, SyntheticLesion(2, radius_mm=0.1 + 0.011 * index)] for index in range(4)
    ]
    statuses = get_status_histories(track_visits(*visits))[1].split()
    assert statuses[:3] == ["baseline", "stable", "grown"]


def test_visit_with_confirmed_change_replaces_shapes_where_gradable():
    shadowed_lesion = SyntheticLesion(-3)
    second_image = SyntheticImage(
        [SyntheticLesion(2, radius_mm=0.31), OTHER_SPECK, SyntheticLesion(0, 3, radius_mm=0.2)],
        uncertain=[SPECK_REGION, OTHER_SPECK_REGION],
        ungradable=[Disc(-3, radius_mm=0.3)],
    )
    history = track_visits([PLAQUE, SPECK, shadowed_lesion], second_image)

    assert get_status_histories(history) == [
        "baseline stable",
        "baseline dropped",
        "baseline not_assessable",
        "not_assessable",
        "new",
    ]
    measurements = history.steps[1].measurements
    expected_area_mm2 = measurements.area_observed_mm2 + shadowed_lesion.area_mm2
    assert measurements.area_mm2 == pytest.approx(expected_area_mm2)


@pytest.mark.parametrize(
    ("first_image", "is_replaced"),
    [
        (SyntheticImage([PLAQUE], quality=0.7), True),
        (SyntheticImage([PLAQUE], blur_px=3), True),
        (SyntheticImage([PLAQUE], quality=0.8), False),
    ],
)
def test_image_of_clearly_higher_quality_replaces_shapes(first_image, is_replaced):
    narrower = SyntheticLesion(2, radius_mm=0.29)
    history = track_visits(first_image, [narrower])
    expected_area_mm2 = narrower.area_mm2 if is_replaced else PLAQUE.area_mm2
    assert get_metric_series(history, "area_mm2")[1] == expected_area_mm2


@pytest.mark.parametrize(
    ("detection", "expected_added_count"),
    [
        (SyntheticLesion(3, 1, radius_mm=0.04), 1),
        (SyntheticLesion(3, 1, radius_mm=0.03), 0),
        (SyntheticLesion(3, 1, radius_mm=0.1, is_included=False), 0),
        (SyntheticLesion(1, 0, radius_mm=0.03), 0),
        (SyntheticLesion(0.4, 0, radius_mm=0.03), 1),
    ],
    ids=["definite", "speck", "questionable", "same involvement", "worse involvement"],
)
def test_detection_is_added_if_definite_or_if_it_worsens_involvement(
    detection, expected_added_count
):
    history = track_visits(SyntheticImage([PLAQUE], visible=[detection]), [PLAQUE, detection])
    assert get_metric_series(history, "lesion_count") == [1, 1 + expected_added_count]
    assert list_intervals(history)[0].remeasured_count == expected_added_count


def test_first_speck_in_eye_without_lesions_is_added():
    history = track_visits(SyntheticImage(visible=[SPECK]), [SPECK])
    assert get_metric_series(history, "involvement") == ["none", "elsewhere"]


def test_drift_includes_only_tracks_outlined_again_at_similar_quality():
    wider = SyntheticLesion(2, radius_mm=0.31)
    other = SyntheticLesion(-3)
    expected_drift = pytest.approx(wider.area_mm2 / PLAQUE.area_mm2 - 1)

    history = track_visits([PLAQUE], [wider])
    assert history.steps[1].drift == expected_drift

    history = track_visits(SyntheticImage([PLAQUE], visible=[other]), [wider, other])
    assert history.steps[1].drift == expected_drift

    history = track_visits([PLAQUE, other], SyntheticImage([wider], visible=[other]))
    assert history.steps[1].drift == expected_drift

    history = track_visits([PLAQUE], SyntheticImage([wider], quality=0.7))
    assert history.steps[1].drift == 0


def test_drift_not_sustained_at_next_visit_leaves_area_constant():
    history = track_visits(
        [PLAQUE], [SyntheticLesion(2, radius_mm=0.31)], [SyntheticLesion(2, radius_mm=0.302)]
    )
    assert get_metric_series(history, "area_mm2") == [PLAQUE.area_mm2] * 3


def test_drift_replaces_only_shapes_of_tracks_outlined_again():
    wider = SyntheticLesion(2, radius_mm=0.308)
    widest = SyntheticLesion(2, radius_mm=0.313)
    history = track_visits(
        SyntheticImage([PLAQUE, SPECK], visible=[OTHER_SPECK]),
        SyntheticImage([wider, SPECK], visible=[OTHER_SPECK]),
        SyntheticImage([widest, OTHER_SPECK], uncertain=[SPECK_REGION]),
    )
    expected_area_mm2 = widest.area_mm2 + SPECK.area_mm2
    assert get_metric_series(history, "area_mm2")[2] == pytest.approx(expected_area_mm2)


def test_unaligned_visit_replaces_shapes():
    wider = SyntheticLesion(2, radius_mm=0.31)
    history = track_visits([PLAQUE], SyntheticImage([wider], is_alignable=False))
    assert get_metric_series(history, "area_mm2")[1] == wider.area_mm2


def test_changed_lesion_takes_new_shape_despite_stable_verdict():
    large_plaque = SyntheticLesion(-3, radius_mm=1)
    before = SyntheticLesion(2, radius_mm=0.05)
    after = SyntheticLesion(2, radius_mm=0.08)
    history = track_visits([large_plaque, before], [large_plaque, after])
    assert list_verdicts(history) == ["stable"]
    assert history.steps[1].active_tracks[1].shape.area_mm2 == after.area_mm2


def test_manual_mask_replaces_shapes_except_in_ungradable_regions():
    narrower = SyntheticLesion(2, radius_mm=0.29)
    shadowed_lesion = SyntheticLesion(-3)
    resolved_lesion = SyntheticLesion(-2)
    masked_image = SyntheticImage(
        [narrower],
        visible=[SPECK],
        ungradable=[Disc(-3, radius_mm=0.3)],
        quality=0.7,
        has_manual_mask=True,
    )
    history = track_visits([PLAQUE, SPECK, shadowed_lesion, resolved_lesion], masked_image)

    second_statuses = [statuses.split()[1] for statuses in get_status_histories(history)]
    assert second_statuses == ["stable", "dropped", "not_assessable", "resolved"]
    expected_area_mm2 = narrower.area_mm2 + shadowed_lesion.area_mm2
    assert get_metric_series(history, "area_mm2")[1] == pytest.approx(expected_area_mm2)


def test_involvement_uses_most_central_outline_of_lesion():
    streak = make_streak(0.63, 0.75, 0.87, 0.99, radius_mm=0.1)
    fragmented_image = SyntheticImage(
        [SyntheticLesion(0.59), SyntheticLesion(0.99)],
        visible=[streak],
        uncertain=[Disc(0, radius_mm=2)],
    )
    history = track_visits([streak], fragmented_image)
    assert get_metric_series(history, "involvement") == ["within_1dd", "within_500um"]


def test_confirmed_speck_is_added_and_then_keeps_its_shape():
    speck = SyntheticLesion(3, 1, radius_mm=0.03, review_state=CONFIRMED)
    wider_speck = SyntheticLesion(3, 1, radius_mm=0.033, review_state=CONFIRMED)
    history = track_visits(
        SyntheticImage([PLAQUE], visible=[speck]), [PLAQUE, speck], [PLAQUE, wider_speck]
    )
    assert get_metric_series(history, "area_mm2")[1:] == [PLAQUE.area_mm2 + speck.area_mm2] * 2


def test_joined_tracks_keep_shapes_unless_quality_improves_for_largest():
    small_lesion = SyntheticLesion(2.37, radius_mm=0.05)
    joined = SyntheticLesion(2, radius_mm=0.31, extra_discs=(Disc(2.37, radius_mm=0.06),))
    history = track_visits(
        SyntheticImage([PLAQUE], visible=[small_lesion]),
        SyntheticImage([PLAQUE, small_lesion], quality=0.7),
        [joined],
    )
    expected_area_mm2 = PLAQUE.area_mm2 + small_lesion.area_mm2
    assert get_metric_series(history, "area_mm2")[1:] == [expected_area_mm2] * 2
