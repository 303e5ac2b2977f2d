"""How a visit drops, reshapes, merges, splits and reactivates tracks."""

import pytest
from helpers.synthetic_eyes import (
    REJECTED,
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
STREAK = make_streak(2, 2.15, 2.3, 2.45, radius_mm=0.1)
STREAK_END = Disc(2.6, radius_mm=0.4)

# Images that outline PLAQUE but not SPECK.
SPECK_UNCERTAIN = SyntheticImage([PLAQUE], uncertain=[Disc(2.6, radius_mm=0.1)])
SPECK_OCCLUDED = SyntheticImage([PLAQUE], occluded=[Disc(2.6, radius_mm=0.1)])
SPECK_VISIBLE = SyntheticImage([PLAQUE], visible=[SPECK])
LOW_QUALITY = SyntheticImage([PLAQUE], quality=0.5)


@pytest.mark.parametrize(
    ("later_visits", "expected_counts"),
    [
        ([SPECK_UNCERTAIN, SPECK_UNCERTAIN], [2, 1]),
        ([SPECK_UNCERTAIN, [PLAQUE, SPECK], SPECK_UNCERTAIN], [2, 2, 2]),
        ([SPECK_UNCERTAIN, LOW_QUALITY, LOW_QUALITY, SPECK_UNCERTAIN], [2, 2, 2, 1]),
        ([SPECK_VISIBLE, SPECK_VISIBLE, SPECK_VISIBLE], [2, 2, 2]),
        ([SPECK_OCCLUDED, SPECK_OCCLUDED], [2, 1]),
    ],
)
def test_track_missed_in_two_consecutive_clear_images_is_dropped(later_visits, expected_counts):
    history = track_visits([PLAQUE, SPECK], *later_visits)
    assert get_metric_series(history, "lesion_count") == [2, *expected_counts]
    assert {interval.resolved for interval in list_intervals(history)} == {0}


def test_visible_false_positive_is_dropped_in_eye_without_other_exudate():
    false_positive = SyntheticLesion(2)
    undetected = SyntheticImage(visible=[false_positive])
    history = track_visits([false_positive], undetected, undetected)
    assert get_status_histories(history) == ["baseline stable dropped"]
    assert list_verdicts(history) == ["stable", "stable"]
    assert list_intervals(history)[1].lost_mm2 == 0


def test_newly_occluded_lesion_is_retained_when_visit_confirms_change_elsewhere():
    occluded_image = SyntheticImage([PLAQUE], occluded=[Disc(0.3, radius_mm=0.2)])
    history = track_visits([SyntheticLesion(0.3)], occluded_image)
    assert get_metric_series(history, "involvement") == ["within_500um"] * 2


@pytest.mark.parametrize(
    ("image_options", "is_end_retained"),
    [
        ({"ungradable": [STREAK_END]}, True),
        ({"ungradable": [STREAK_END], "has_manual_mask": True}, True),
        ({"occluded": [STREAK_END]}, True),
        ({"visible": [STREAK_END]}, True),
        ({"visible": [STREAK_END], "has_manual_mask": True}, False),
        ({"uncertain": [STREAK_END]}, False),
        ({"uncertain": [STREAK_END], "visible": [Disc(2.55, radius_mm=0.05)]}, False),
    ],
)
def test_replaced_shape_retains_ungradable_occluded_or_visible_part(image_options, is_end_retained):
    outlined_part = make_streak(2, 2.1, radius_mm=0.1)
    new_lesion = SyntheticLesion(-3, radius_mm=0.2)  # Its gain triggers a shape update.
    history = track_visits([STREAK], SyntheticImage([outlined_part, new_lesion], **image_options))

    track = history.steps[1].active_tracks[0]
    expected_area_mm2 = STREAK.area_mm2 if is_end_retained else outlined_part.area_mm2
    assert track.shape.area_mm2 == pytest.approx(expected_area_mm2, rel=0.1)


def test_lower_quality_image_removes_only_part_confirmed_absent():
    lower_quality_image = SyntheticImage(
        [SyntheticLesion(2)], uncertain=[Disc(2.1, radius_mm=0.2)], quality=0.7
    )
    track = track_visits([STREAK], lower_quality_image).steps[1].active_tracks[0]
    max_x_mm = track.shape.points["xy_mm"][:, 0].max()
    assert max_x_mm == pytest.approx(2.3, abs=0.03)


def test_track_without_outline_retains_visible_part_and_peak_area():
    history = track_visits([STREAK], SyntheticImage(visible=[Disc(2, radius_mm=0.12)]))
    track = history.steps[1].active_tracks[0]
    assert track.shape.centre_mm[0] < 2.05
    assert track.peak_area_mm2 == pytest.approx(STREAK.area_mm2)


def test_reinstated_lesion_needs_review_until_grader_decides():
    rejected = SyntheticLesion(2, review_state=REJECTED)
    history = track_visits(
        [rejected, SyntheticLesion(-3, radius_mm=0.2)],
        [SyntheticLesion(2, radius_mm=0.2), SyntheticLesion(-3, radius_mm=0.4)],
        [SyntheticLesion(2, radius_mm=0.3), SyntheticLesion(-3, radius_mm=0.4)],
    )
    needs_review = [[track.needs_review for track in step.active_tracks] for step in history.steps]
    assert needs_review == [[False, False], [True, False], [True, False]]

    history = track_visits([rejected], [SyntheticLesion(2, radius_mm=0.2, review_state=REJECTED)])
    assert not history.steps[1].active_tracks[0].needs_review


def test_included_track_keeps_its_id_when_merged_with_larger_questionable_track():
    questionable = SyntheticLesion(2, radius_mm=0.2, is_included=False)
    included = SyntheticLesion(2.3, radius_mm=0.05)
    history = track_visits([questionable, included], [SyntheticLesion(2.1, radius_mm=0.35)])
    assert get_status_histories(history) == ["questionable", "baseline grown"]


def test_merge_target_is_selected_by_largest_overlap():
    first_lesions = [
        make_streak(2, 2.15, 2.3, 2.45, 2.6, radius_mm=0.1),
        SyntheticLesion(2.85, radius_mm=0.06),
        SyntheticLesion(3.2, radius_mm=0.2),
    ]
    second_lesions = [
        make_streak(2, 2.15, 2.3, radius_mm=0.1),
        make_streak(2.6, 2.7, 2.8, 2.9, 3, 3.2, radius_mm=0.2),
    ]
    tracks = track_visits(first_lesions, second_lesions).steps[1].active_tracks
    assert [track.merged_into for track in tracks] == [None, 2, None]


def test_split_parent_is_selected_by_largest_overlap():
    first_lesions = [
        make_streak(2, 2.15, 2.3, 2.45, 2.6, radius_mm=0.1),
        make_streak(2.85, 3, 3.15, 3.3, 3.45, radius_mm=0.1),
    ]
    second_lesions = [
        make_streak(2, 2.15, radius_mm=0.1),
        make_streak(2.5, 2.6, 2.7, 2.8, radius_mm=0.1),
        make_streak(3.3, 3.45, radius_mm=0.1),
    ]
    tracks = track_visits(first_lesions, second_lesions).steps[1].active_tracks
    assert [track.split_from for track in tracks] == [None, None, 0]


def test_grown_status_is_assigned_to_part_that_grew():
    split_image = SyntheticImage(
        [SyntheticLesion(1.95, radius_mm=0.2), SyntheticLesion(2.45)], visible=[STREAK]
    )
    tracks = track_visits([STREAK], split_image).steps[1].active_tracks
    x_mm_by_status = {track.status: round(track.outline.centre_mm[0], 2) for track in tracks}
    assert x_mm_by_status == {"grown": 1.95, "stable": 2.45}


@pytest.mark.parametrize(
    ("original", "recurrence"),
    [
        (SyntheticLesion(2), SyntheticLesion(2.12, radius_mm=0.05)),
        (SyntheticLesion(2, radius_mm=0.05), SyntheticLesion(2.12)),
    ],
)
def test_lesion_near_resolved_track_reuses_its_id(original, recurrence):
    history = track_visits([original], [], [recurrence])
    assert get_status_histories(history) == ["baseline resolved recurred"]


def test_questionable_detection_reuses_id_of_inactive_questionable_track():
    questionable = SyntheticLesion(2, is_included=False)
    history = track_visits([questionable], [], [questionable])
    assert get_status_histories(history) == ["questionable questionable"]
