"""Graders' decisions are applied to tracks before measurements and verdicts are computed."""

from dataclasses import replace

import pytest
from helpers.synthetic_eyes import (
    CONFIRMED,
    INCLUDED,
    REJECTED,
    Disc,
    SyntheticImage,
    SyntheticLesion,
    compute_interval,
    get_metric_series,
    get_status_histories,
    list_intervals,
    make_streak,
    track_visits,
)

STABLE_LESION = SyntheticLesion(-4)
REJECTED_LESION = SyntheticLesion(2, review_state=REJECTED)
CENTRAL_REGION = Disc(0, radius_mm=1)


def test_rejected_lesion_is_excluded_from_measurements_verdicts_and_flags():
    history = track_visits(
        [STABLE_LESION, SyntheticLesion(0.4, radius_mm=0.1, review_state=REJECTED)],
        [STABLE_LESION, SyntheticLesion(0.4, radius_mm=0.3, review_state=REJECTED)],
        [STABLE_LESION, SyntheticLesion(0.4, radius_mm=0.3)],
        [STABLE_LESION],
    )
    assert get_metric_series(history, "area_mm2") == [STABLE_LESION.area_mm2] * 4
    assert get_metric_series(history, "area_observed_mm2") == [STABLE_LESION.area_mm2] * 4
    assert get_metric_series(history, "dme_grade") == [1] * 4
    for interval in [*list_intervals(history), history.compare_visits(0, 2).interval]:
        assert interval.verdict == "stable"
        assert interval.flag is None
        assert interval.gained_mm2 == 0
        assert interval.lost_mm2 == 0


@pytest.mark.parametrize(
    ("radius_mm", "uncertain_regions", "is_reinstated"),
    [
        (0.11, [], False),
        (0.15, [], True),
        (0.14, [CENTRAL_REGION], False),
        (0.2, [CENTRAL_REGION], True),
    ],
)
def test_rejected_lesion_is_included_and_needs_review_after_growth(
    radius_mm, uncertain_regions, is_reinstated
):
    history = track_visits(
        [SyntheticLesion(0.4, review_state=REJECTED)],
        SyntheticImage([SyntheticLesion(0.4, radius_mm=radius_mm)], uncertain=uncertain_regions),
    )
    (track,) = history.steps[1].active_tracks
    assert track.is_included == is_reinstated
    assert track.needs_review == is_reinstated
    expected_counts = [0, 1] if is_reinstated else [0, 0]
    assert get_metric_series(history, "lesion_count") == expected_counts


def test_gradual_growth_is_measured_against_rejected_shape():
    later_visits = [[SyntheticLesion(2, radius_mm=0.1 + 0.011 * index)] for index in (1, 2, 3)]
    history = track_visits([REJECTED_LESION], *later_visits)
    assert get_metric_series(history, "lesion_count") == [0, 0, 1, 1]


def test_rejected_area_stays_excluded_when_outline_joins_it_to_included_lesion():
    included = SyntheticLesion(2, radius_mm=0.2)
    rejected = SyntheticLesion(2.3, review_state=REJECTED)
    joined = SyntheticLesion(2, radius_mm=0.2, extra_discs=(Disc(2.3),))
    history = track_visits([included, rejected], [joined, SyntheticLesion(-3, radius_mm=0.3)])

    included_track = history.steps[1].active_tracks[0]
    assert included_track.shape.area_mm2 == pytest.approx(included.area_mm2, rel=0.1)
    assert get_status_histories(history)[:2] == ["baseline stable", "rejected rejected"]


@pytest.mark.parametrize(
    ("region_field", "expected_automatic_verdict"),
    [("uncertain", "not_comparable"), ("likely_absent", "stable")],
)
def test_manually_added_lesion_is_confirmed_gain_in_noisy_region(
    region_field, expected_automatic_verdict
):
    regions = {region_field: [CENTRAL_REGION]}
    detected_speck = SyntheticLesion(0.3, radius_mm=0.03)
    added_speck = replace(detected_speck, review_state=CONFIRMED)

    manual_image = SyntheticImage([STABLE_LESION, added_speck], **regions)
    manual_interval = compute_interval([STABLE_LESION], manual_image)
    assert manual_interval.verdict == "progressed"
    assert manual_interval.flag == "within_500um"

    automatic_image = SyntheticImage([STABLE_LESION, detected_speck], **regions)
    automatic_interval = compute_interval([STABLE_LESION], automatic_image)
    assert automatic_interval.verdict == expected_automatic_verdict


def test_added_lesion_visible_in_earlier_image_is_remeasured_and_not_dropped():
    undetected = SyntheticImage(visible=[SyntheticLesion(2, radius_mm=0.03)])
    added_speck = SyntheticLesion(2, radius_mm=0.03, review_state=CONFIRMED)
    history = track_visits(undetected, [added_speck], undetected, undetected, undetected)
    assert get_metric_series(history, "lesion_count") == [0, 1, 1, 1, 1]
    assert list_intervals(history)[0].gained_mm2 == 0


def test_confirmed_questionable_detection_is_included():
    confirmed = SyntheticLesion(2, is_included=False, review_state=CONFIRMED)
    history = track_visits([confirmed, SyntheticLesion(3, is_included=False)])
    assert get_metric_series(history, "lesion_count") == [1]
    assert get_metric_series(history, "questionable_count") == [1]


def test_rejected_outline_does_not_reject_included_track():
    history = track_visits([SyntheticLesion(2)], [REJECTED_LESION])
    assert get_status_histories(history) == ["baseline stable", "rejected"]


@pytest.mark.parametrize(
    ("review_state", "expected_status"), [(REJECTED, "rejected"), (CONFIRMED, "stable")]
)
def test_reinstated_lesion_can_be_rejected_again_or_confirmed(review_state, expected_status):
    grown = SyntheticLesion(2, radius_mm=0.2)
    history = track_visits([REJECTED_LESION], [grown], [replace(grown, review_state=review_state)])
    assert get_status_histories(history) == [f"rejected grown {expected_status}"]
    assert [step.active_tracks[0].needs_review for step in history.steps] == [False, True, False]


def test_explicitly_included_outline_continues_included_track_but_not_rejected_track():
    included = SyntheticLesion(2, review_state=INCLUDED)

    history = track_visits([REJECTED_LESION], [included])
    assert get_metric_series(history, "lesion_count") == [0, 1]

    history = track_visits([SyntheticLesion(2)], [included])
    assert get_status_histories(history) == ["baseline stable"]


def test_rejected_lesion_is_not_reinstated_by_questionable_detection():
    questionable = SyntheticLesion(2, radius_mm=0.2, is_included=False)
    history = track_visits([REJECTED_LESION], [questionable])
    assert get_status_histories(history) == ["rejected rejected"]


def test_rejected_lesion_is_not_reinstated_by_merging_with_questionable_neighbour():
    history = track_visits(
        [REJECTED_LESION, SyntheticLesion(2.22, is_included=False)],
        [make_streak(2, 2.11, 2.22, radius_mm=0.1)],
    )
    assert get_metric_series(history, "lesion_count") == [0, 0]


def test_confirming_tracked_lesion_adds_no_gain():
    confirmed = SyntheticLesion(2, radius_mm=0.2, review_state=CONFIRMED)
    noisy_image = SyntheticImage([confirmed], uncertain=[Disc(2, radius_mm=1)])
    assert compute_interval([SyntheticLesion(2)], noisy_image).gained_mm2 == 0


def test_confirmed_outline_takes_precedence_over_rejected_outline_of_same_lesion():
    history = track_visits(
        [SyntheticLesion(2.15, radius_mm=0.25, is_included=False)],
        [REJECTED_LESION, SyntheticLesion(2.3, review_state=CONFIRMED)],
    )
    assert get_metric_series(history, "lesion_count")[1] > 0


def test_regrowth_is_measured_against_latest_rejection_even_if_it_covers_one_part():
    streak = make_streak(2, 2.15, 2.3, 2.45, radius_mm=0.1)
    large_part = SyntheticLesion(1.9, radius_mm=0.25)
    small_part = SyntheticLesion(2.45)
    history = track_visits(
        [replace(streak, review_state=REJECTED)],
        [replace(large_part, review_state=REJECTED), small_part],
        [large_part, small_part],
    )
    assert get_metric_series(history, "lesion_count") == [0, 0, 0]
