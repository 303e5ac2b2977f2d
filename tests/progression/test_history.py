"""Invariants of `TrackingHistory` over random series of visits and decisions.

Each interval's ledger balances, and a later visit does not alter an earlier one.
"""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from helpers.synthetic_eyes import (
    CONFIRMED,
    REJECTED,
    Disc,
    SyntheticImage,
    SyntheticLesion,
    get_metric_series,
    track_visits,
)

from tracker import etdrs
from tracker.progression.history import TrackingHistory
from tracker.progression.state import deserialize_state, serialize_state
from tracker.records import ENDED_STATUSES

LESION_COUNT = 12
VISIT_COUNT = 6
MIN_RADIUS_MM = 0.02  # A lesion with a smaller radius is absent at that visit.


def generate_visits(seed):
    """Return visits whose lesions appear, resolve, grow and merge, in images with defects."""
    rng = np.random.default_rng(seed)
    centres_mm = rng.normal(0, 0.9, (LESION_COUNT, 2))
    radii_mm = rng.uniform(0.025, 0.2, LESION_COUNT)
    is_initially_present = rng.random(LESION_COUNT) < 0.7
    radii_mm = np.where(is_initially_present, radii_mm, 0)
    review_states = rng.choice([None, None, None, None, REJECTED, CONFIRMED], LESION_COUNT)
    last_reviewed_indices = rng.integers(0, VISIT_COUNT - 1, LESION_COUNT)

    visits = []
    for visit_index in range(VISIT_COUNT):
        if rng.random() < 0.5:
            is_resized = rng.random(LESION_COUNT) < 0.3
            radii_mm = np.where(is_resized, rng.uniform(-0.1, 0.25, LESION_COUNT), radii_mm)
        visit_states = np.where(visit_index <= last_reviewed_indices, review_states, None)
        image_count = 2 if rng.random() < 0.2 else 1
        images = [
            generate_image(rng, centres_mm, radii_mm, visit_states) for _ in range(image_count)
        ]
        visits.append(tuple(images))
    return visits


def generate_image(rng, centres_mm, radii_mm, review_states):
    """Return an image of the given lesions, with random defects and segmentation errors."""
    defects = {}
    for region_field in ("ungradable", "occluded", "uncertain", "likely_absent"):
        region = Disc(*rng.normal(0, 1, 2), radius_mm=rng.uniform(0.2, 1.2))
        defects[region_field] = [region] if rng.random() < 0.25 else []
    quality = rng.choice([1, 1, 0.7, 0.5])
    is_alignable = rng.random() < 0.95
    image = SyntheticImage(**defects, quality=quality, is_alignable=is_alignable)

    for centre_mm, radius_mm, review_state in zip(centres_mm, radii_mm, review_states, strict=True):
        measured_radius_mm = radius_mm * rng.uniform(0.95, 1.05)
        is_included = rng.random() < 0.85
        if radius_mm < MIN_RADIUS_MM:
            continue
        lesion = SyntheticLesion(*centre_mm, measured_radius_mm, is_included=is_included)
        if not image.sample_quality(lesion.sample_points()).all():
            continue
        is_missed = rng.random() < 0.15
        if is_missed:
            image.visible.append(lesion)
        else:
            add_outline(image, lesion, review_state)
    return image


def add_outline(image, lesion, review_state):
    """Add `lesion` to `image.outlined`. Overlapping outlines merge into one unreviewed outline."""
    points_mm = lesion.sample_points()
    overlapping = [other for other in image.outlined if other.contains_points(points_mm).any()]
    if not overlapping:
        image.outlined.append(replace(lesion, review_state=review_state))
        return
    extra_discs = []
    for other in overlapping:
        image.outlined.remove(other)
        extra_discs.append(Disc(other.x, other.y, other.radius_mm))
        extra_discs.extend(other.extra_discs)
    image.outlined.append(replace(lesion, extra_discs=tuple(extra_discs)))


def assert_measurements_match_tracks(step):
    tracks = step.active_tracks
    measurements = step.measurements
    assert len({track.number for track in tracks}) == len(tracks)

    excluded_statuses = (*ENDED_STATUSES, "rejected", "questionable")
    included_tracks = [track for track in tracks if track.status not in excluded_statuses]
    assert measurements.lesion_count == len(included_tracks)
    total_area_mm2 = sum(track.shape.area_mm2 for track in included_tracks)
    assert measurements.area_mm2 == pytest.approx(total_area_mm2)

    # Without a rejection, the recorded involvement is never milder than the visit's outlines.
    outline_distances_mm = [
        outline.fovea_distance_mm
        for outline in step.changes.visit.outlines
        if outline not in step.excluded_outlines
    ]
    has_rejection = any(track.review_state == REJECTED for track in tracks)
    if outline_distances_mm and not has_rejection:
        nearest_distance_mm = min(outline_distances_mm)
        assert not etdrs.is_worse_involvement(nearest_distance_mm, measurements.fovea_distance_mm)


def assert_ledger_balances(interval, before, after):
    assert interval.area_before_mm2 == before.area_mm2
    assert interval.count_before == before.lesion_count
    assert interval.area_after_mm2 == after.area_mm2
    assert interval.count_after == after.lesion_count

    area_change_mm2 = interval.gained_mm2 - interval.lost_mm2 + interval.remeasured_mm2
    assert after.area_mm2 == pytest.approx(before.area_mm2 + area_change_mm2)
    added_count = interval.new + interval.split
    removed_count = interval.resolved + interval.merged
    count_change = added_count - removed_count + interval.remeasured_count
    assert after.lesion_count == before.lesion_count + count_change
    assert interval.lost_mm2 <= before.area_mm2 + 1e-9


def assert_status_counts_match_tracks(interval, tracks):
    statuses = [track.status.replace("recurred", "new") for track in tracks]
    for status in ("new", "resolved", "grown", "shrunk", "merged", "not_assessable"):
        assert getattr(interval, status) == statuses.count(status), status


def summarize_visit(history, visit_index):
    """Return a visit's measurements, its tracks, and its intervals since earlier visits."""
    step = history.steps[visit_index]
    tracks = [(track.number, track.status, track.shape.area_mm2) for track in step.active_tracks]
    summary = {"measurements": step.measurements, "tracks": tracks}
    if visit_index > 0:
        summary["since_baseline"] = history.compare_visits(0, visit_index).interval
        summary["since_previous"] = history.compare_visits(visit_index - 1, visit_index).interval
    return summary


@pytest.mark.parametrize("seed", range(40))
def test_ledger_balances_and_matches_tracks(seed):
    history = track_visits(*generate_visits(seed))
    for step in history.steps:
        assert_measurements_match_tracks(step)
    for before_index, after_index in combinations(range(len(history.steps)), 2):
        interval = history.compare_visits(before_index, after_index).interval
        before = history.steps[before_index]
        after = history.steps[after_index]
        assert_ledger_balances(interval, before.measurements, after.measurements)
        if after_index == before_index + 1:
            assert_status_counts_match_tracks(interval, after.active_tracks)
            assert interval.gained_mm2 <= after.measurements.area_mm2 + 1e-9


@pytest.mark.parametrize("seed", range(40))
def test_included_track_has_status_at_next_visit_and_recurs_only_after_resolving(seed):
    history = track_visits(*generate_visits(seed))
    resolved_numbers = set()
    for before, after in pairwise(history.steps):
        included_numbers = {track.number for track in before.active_tracks if track.is_included}
        assert included_numbers <= {track.number for track in after.active_tracks}

        resolved_numbers |= {
            track.number for track in before.active_tracks if track.status == "resolved"
        }
        recurred_numbers = {
            track.number for track in after.active_tracks if track.status == "recurred"
        }
        assert recurred_numbers <= resolved_numbers
        assert all(track.shape.area_mm2 > 0 for track in after.active_tracks)


@pytest.mark.parametrize("seed", range(15))
def test_later_visits_do_not_alter_earlier_results(seed):
    visits = generate_visits(seed)
    truncated_history = track_visits(*visits[:3])
    full_history = track_visits(*visits)
    for visit_index in range(3):
        expected = summarize_visit(truncated_history, visit_index)
        assert summarize_visit(full_history, visit_index) == expected


@pytest.mark.parametrize("seed", range(15))
def test_repeated_image_gives_constant_measurements(seed):
    first_visit = generate_visits(seed)[0]
    image = replace(first_visit[0], is_alignable=True)
    history = track_visits(image, image, image, image)
    assert len(set(get_metric_series(history, "area_mm2"))) == 1
    assert len(set(get_metric_series(history, "lesion_count"))) == 1


@pytest.mark.parametrize("seed", range(15))
def test_status_since_baseline_is_consistent_with_final_track_state(seed):
    history = track_visits(*generate_visits(seed))
    final_tracks = history.steps[-1].active_tracks
    included_numbers = {track.number for track in final_tracks if track.is_included}
    for number, status in history.compare_visits(0, 5).statuses.items():
        assert (number in included_numbers) == (status not in ENDED_STATUSES)


@pytest.mark.parametrize("seed", range(10))
def test_history_resumed_from_serialized_states_equals_uninterrupted_history(seed):
    original = track_visits(*generate_visits(seed))
    images = [image for visit in original.visits for image in visit.images]
    images.sort(key=lambda image: image.image_index)
    serialized_states = [serialize_state(original.states[index]) for index in (0, 3)]
    restored_states = [deserialize_state(values, images) for values in serialized_states]

    resumed = TrackingHistory(
        original.visits,
        original.compare_images,
        original.review_states,
        original.thresholds,
        restored_states,
    )

    expected_measurements = [step.measurements for step in original.steps[4:]]
    assert [step.measurements for step in resumed.steps] == expected_measurements
    assert resumed.compare_visits(0, 5).interval == original.compare_visits(0, 5).interval
