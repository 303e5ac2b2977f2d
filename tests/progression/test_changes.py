"""Lesion statuses, gain and loss, and the ids and lineage of lesions that merge or split."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_eyes import (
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

from tracker.comparison.presence import PresenceLabel

LESION = SyntheticLesion(2)
NEIGHBOUR = SyntheticLesion(2.3)
MERGED_LESION = make_streak(2, 2.15, 2.3, radius_mm=0.1)  # covers LESION and NEIGHBOUR
QUESTIONABLE_LESION = SyntheticLesion(2, is_included=False)


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        (([LESION], [LESION]), ["baseline stable"]),
        (([], [LESION]), ["new"]),
        (([LESION], []), ["baseline resolved"]),
        (([LESION], [SyntheticLesion(2, radius_mm=0.15)]), ["baseline grown"]),
        (([LESION], [SyntheticLesion(2, radius_mm=0.05)]), ["baseline shrunk"]),
        (([LESION], [], [LESION]), ["baseline resolved recurred"]),
        (([LESION], [NEIGHBOUR]), ["baseline resolved", "new"]),
        (([LESION], [SyntheticLesion(2.21)]), ["baseline resolved", "new"]),
        ((SyntheticImage(visible=[LESION]), [LESION]), ["stable"]),
        ((SyntheticImage(ungradable=[Disc(2, radius_mm=0.3)]), [LESION]), ["not_assessable"]),
        (([], [QUESTIONABLE_LESION], [QUESTIONABLE_LESION]), ["questionable questionable"]),
        (([QUESTIONABLE_LESION], [LESION]), ["questionable stable"]),
        (([LESION], [QUESTIONABLE_LESION]), ["baseline stable"]),
        (([LESION], [], [QUESTIONABLE_LESION]), ["baseline resolved", "questionable"]),
    ],
)
def test_status_reflects_change_since_previous_visit(visits, expected):
    assert get_status_histories(track_visits(*visits)) == expected


def test_merged_lesions_are_not_resolved_and_split_lesions_are_not_new():
    history = track_visits([LESION, NEIGHBOUR], [MERGED_LESION], [LESION, NEIGHBOUR])
    assert get_metric_series(history, "lesion_count") == [2, 1, 2]

    merge_interval, split_interval = list_intervals(history)
    assert merge_interval.merged == 1
    assert merge_interval.resolved == 0
    assert merge_interval.grown == 1
    assert merge_interval.remeasured_count == 0
    assert split_interval.split == 1
    assert split_interval.new == 0
    assert split_interval.shrunk == 1
    assert split_interval.remeasured_count == 0

    merge_target, merged = sorted(history.steps[1].active_tracks, key=lambda track: track.status)
    assert merged.merged_into == merge_target.number
    parents = {track.number: track.split_from for track in history.steps[2].active_tracks}
    assert parents == {merge_target.number: None, merged.number: merge_target.number}


def test_larger_lesion_keeps_its_id_in_merge():
    speck = SyntheticLesion(1.6, radius_mm=0.04)
    plaque = SyntheticLesion(2, radius_mm=0.3)
    history = track_visits([speck, plaque], [SyntheticLesion(2, radius_mm=0.5)])
    assert get_status_histories(history) == ["baseline merged", "baseline grown"]


def test_undersegmented_plaque_keeps_its_area():
    plaque = SyntheticLesion(2, radius_mm=0.5)
    fragment = SyntheticLesion(2, radius_mm=0.09)
    new_lesion = SyntheticLesion(-3, radius_mm=0.3)
    undersegmented_image = SyntheticImage([fragment, new_lesion], visible=[plaque])
    history = track_visits([plaque], undersegmented_image, [plaque, new_lesion])

    areas_mm2 = [step.active_tracks[0].shape.area_mm2 for step in history.steps]
    assert areas_mm2 == pytest.approx([plaque.area_mm2] * 3, rel=0.06)
    assert get_status_histories(history)[0] == "baseline stable stable"


def test_new_or_resolved_lesion_is_not_grouped_with_adjacent_lesion():
    plaque = SyntheticLesion(2, radius_mm=0.21)
    adjacent_speck = SyntheticLesion(2.25, radius_mm=0.03)
    plaque_only = SyntheticImage([plaque], uncertain=[Disc(2.23, radius_mm=0.005)])

    history = track_visits(plaque_only, [plaque, adjacent_speck])
    assert get_status_histories(history) == ["baseline stable", "new"]

    history = track_visits([plaque, adjacent_speck], plaque_only)
    assert get_status_histories(history) == ["baseline stable", "baseline resolved"]


def test_lesion_without_confirmed_absence_is_matched_by_position():
    speck = SyntheticLesion(2, radius_mm=0.04)
    shifted_image = SyntheticImage(
        [SyntheticLesion(2.09, radius_mm=0.04)], uncertain=[Disc(2, radius_mm=1)], tolerance_mm=0.12
    )
    assert len(get_status_histories(track_visits([speck], shifted_image))) == 1
    assert len(get_status_histories(track_visits(shifted_image, [speck]))) == 1


def test_partly_absent_lesion_is_neither_new_nor_resolved():
    half_visible = SyntheticImage(visible=[Disc(1, radius_mm=1)])
    assert get_status_histories(track_visits(half_visible, [LESION])) == ["grown"]

    history = track_visits([LESION], half_visible)
    assert get_status_histories(history) == ["baseline shrunk"]
    (interval,) = list_intervals(history)
    assert interval.lost_mm2 == pytest.approx(LESION.area_mm2 / 2, rel=0.2)


def test_mostly_absent_lesion_is_resolved_only_if_no_outline_overlaps_it():
    history = track_visits([LESION], SyntheticImage(visible=[Disc(2, radius_mm=0.02)]))
    assert get_status_histories(history) == ["baseline resolved"]

    plaque = SyntheticLesion(2, radius_mm=0.3)
    interval = compute_interval([plaque], [LESION])
    assert interval.lost_mm2 == pytest.approx(plaque.area_mm2 - LESION.area_mm2, rel=0.03)


def test_gain_includes_margin_within_alignment_tolerance():
    before = SyntheticLesion(2, radius_mm=0.2)
    after = SyntheticLesion(2, radius_mm=0.26)
    interval = compute_interval([before], [after])
    assert interval.gained_mm2 == pytest.approx(after.area_mm2 - before.area_mm2, rel=0.05)


def test_lesion_is_included_if_any_of_its_outlines_is_included():
    history = track_visits(
        [SyntheticLesion(2.15, radius_mm=0.25, is_included=False)],
        [LESION, SyntheticLesion(2.3, is_included=False)],
    )
    assert get_metric_series(history, "lesion_count")[1] > 0


def test_nonconsecutive_comparison_assigns_change_only_to_largest_part():
    first_lesions = [MERGED_LESION, SyntheticLesion(-3)]
    parts = [SyntheticLesion(1.95, radius_mm=0.12), SyntheticLesion(2.3, radius_mm=0.06)]
    history = track_visits(first_lesions, first_lesions, parts, parts)

    comparison = history.compare_visits(0, 3)
    assert comparison.statuses == {0: "shrunk", 1: "resolved", 2: "stable"}
    assert comparison.interval.split == 1
    assert history.compare_visits(2, 3).interval.split == 0


def test_nonconsecutive_comparison_reports_no_change_for_ungradable_or_rejected_lesion():
    shadow = Disc(2, radius_mm=0.3)
    history = track_visits(
        [LESION],
        SyntheticImage([SyntheticLesion(-3, review_state=REJECTED)], ungradable=[shadow]),
        SyntheticImage([SyntheticLesion(-3)], ungradable=[shadow]),
    )
    comparison = history.compare_visits(0, 2)
    assert comparison.statuses == {0: "not_assessable"}
    assert comparison.interval.gained_mm2 == 0


def test_lesion_is_assessable_if_its_gradable_part_is_outlined():
    streak = make_streak(2, 2.15, 2.3, 2.45, radius_mm=0.1)
    shadowed_image = SyntheticImage([LESION], ungradable=[Disc(5.05, radius_mm=3)])
    assert get_status_histories(track_visits([streak], shadowed_image)) == ["baseline stable"]


def test_split_parent_is_included_track_that_part_overlaps():
    history = track_visits(
        [
            make_streak(2, 2.15, 2.3, 2.45, 2.6, radius_mm=0.1),
            SyntheticLesion(2.85, radius_mm=0.06),
        ],
        [LESION, make_streak(2.3, 2.45, 2.6, 2.75, 2.85, radius_mm=0.1)],
    )
    assert [track.split_from for track in history.steps[1].active_tracks] == [None, None, 0]

    history = track_visits([replace(MERGED_LESION, is_included=False)], [LESION, NEIGHBOUR])
    assert [track.split_from for track in history.steps[1].active_tracks] == [None, None]


def test_questionable_detection_does_not_link_rejected_and_included_tracks():
    rejected = SyntheticLesion(2, review_state=REJECTED)
    questionable = replace(make_streak(2.2, 2.35, 2.5, radius_mm=0.08), is_included=False)
    included = SyntheticLesion(2.7)
    left_streak = make_streak(2, 2.1, 2.2, 2.25, radius_mm=0.08)
    right_streak = make_streak(2.45, 2.55, 2.7, radius_mm=0.08)
    visible_region = Disc(2.4, radius_mm=1)
    history = track_visits(
        SyntheticImage([rejected, questionable, included], visible=[visible_region]),
        SyntheticImage([left_streak, right_streak], visible=[visible_region]),
    )

    step = history.steps[1]
    assert step.active_tracks[0].status == "rejected"
    assert [len(change.before) for change in step.changes.included] == [2]
    assert not any(track.needs_review for track in step.active_tracks)


def test_overlap_of_track_and_outline_does_not_exceed_smaller_area():
    larger_lesion = SyntheticLesion(2, radius_mm=0.11)
    for visits in [([LESION], [larger_lesion]), ([larger_lesion], [LESION])]:
        (change,) = track_visits(*visits).steps[1].changes.lesions
        assert list(change.overlaps_mm2.values()) == [pytest.approx(LESION.area_mm2)]


def test_lesion_overlapped_by_outline_is_not_resolved():
    class UncertainImage(SyntheticImage):
        def label_points(self, xy_mm, source_image):
            return np.full(len(xy_mm), PresenceLabel.UNCERTAIN, np.uint8)

    history = track_visits(
        UncertainImage([SyntheticLesion(2, radius_mm=0.2)]), [SyntheticLesion(2, radius_mm=0.12)]
    )
    (track,) = history.steps[1].active_tracks
    assert track.status == "shrunk"
    assert track.is_included is True


def test_nonconsecutive_comparison_assigns_status_to_track_without_outline():
    history = track_visits([MERGED_LESION], [MERGED_LESION], SyntheticImage(visible=[LESION]))
    assert history.compare_visits(0, 2).statuses == {0: "shrunk"}


def test_nonconsecutive_comparison_does_not_count_split_of_resolved_part():
    larger_part = SyntheticLesion(2, radius_mm=0.11)
    history = track_visits([MERGED_LESION], [larger_part, NEIGHBOUR], [larger_part])
    assert history.compare_visits(0, 1).interval.split == 1
    assert history.compare_visits(0, 2).interval.split == 0
