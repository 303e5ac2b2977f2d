"""An eye's record as a function of its photographs: measurements, intervals and lesion ids."""

from dataclasses import replace

import pytest
from helpers.synthetic_analyses import NOW, FakePairCache, X, make_stored_photo, make_visit_key
from helpers.synthetic_records import (
    LESION_AREA_MM2,
    NASAL_XY,
    SUPERIOR_XY,
    TEMPORAL_XY,
    build_eye_record,
    make_decision,
    make_photo,
    make_region,
    make_stored_pairs,
)

from tracker.progression.legacy_outlines import add_missing_outlines
from tracker.progression.record_builder import build_record


def get_fields_by_name(visit):
    return {field.field: field for field in visit.fields}


def strip_outlines(record):
    """Return `record` as the first release stored it: without outlines or change maps."""
    visits = []
    for visit in record.visits:
        observations = [replace(observation, outline=()) for observation in visit.observations]
        visits.append(replace(visit, observations=observations))
    intervals = [replace(interval, change_map=None) for interval in record.intervals]
    return replace(record, visits=visits, intervals=intervals)


def test_record_contains_verdicts_lesions_and_change_maps():
    record = build_eye_record(
        [
            make_photo(TEMPORAL_XY),
            make_photo(TEMPORAL_XY, NASAL_XY),
            make_photo(NASAL_XY),
            make_photo(NASAL_XY),
        ]
    )
    expected_verdicts = [None, "progressed", "regressed", "stable"]
    assert [visit.verdict for visit in record.history] == expected_verdicts
    assert [visit.machine_verdict for visit in record.history] == expected_verdicts
    assert [visit.visit for visit in record.history] == [-1, -2, -3, -4]
    assert [visit.is_baseline for visit in record.visits] == [True, False, False, False]
    assert len(record.intervals) == 6
    assert [photo.included_outlines for photo in record.visits[1].photographs] == [[0, 1]]

    resolved_lesion, new_lesion = record.lesions
    second_date = make_visit_key(100).date
    assert resolved_lesion.lesion == -1
    assert resolved_lesion.status_since_baseline == "resolved"
    assert resolved_lesion.field == "outer_temporal"
    assert resolved_lesion.area_mm2 == pytest.approx(0)
    assert resolved_lesion.peak_area_mm2 == pytest.approx(LESION_AREA_MM2)
    assert resolved_lesion.last_seen == second_date
    assert new_lesion.lesion == -2
    assert new_lesion.status_since_baseline == "new"
    assert new_lesion.field == "outer_nasal"
    assert new_lesion.area_mm2 == pytest.approx(LESION_AREA_MM2)
    assert new_lesion.first_seen == second_date
    assert new_lesion.split_from is None
    assert new_lesion.merged_into is None

    first_change_map = record.find_interval(0, 1).change_map
    assert first_change_map.statuses == {-2: "new"}
    net_changes_mm2 = record.find_interval(0, 2).change_map.field_changes
    assert min(net_changes_mm2) == pytest.approx(-LESION_AREA_MM2)
    assert sum(net_changes_mm2) == pytest.approx(0)
    assert max(net_changes_mm2) == pytest.approx(LESION_AREA_MM2)
    gain_field_index = first_change_map.field_changes.index(pytest.approx(LESION_AREA_MM2))
    assert net_changes_mm2.index(max(net_changes_mm2)) == gain_field_index


def test_fields_inside_and_outside_grid_sum_to_total_area_and_total_change():
    outside_grid_xy = (320, 256)
    record = build_eye_record(
        [make_photo(TEMPORAL_XY), make_photo(TEMPORAL_XY, NASAL_XY, outside_grid_xy)]
    )
    areas_mm2 = [field.area_mm2 for field in record.visits[1].fields]
    changes_mm2 = record.find_interval(0, 1).change_map.field_changes
    assert areas_mm2[-1] == pytest.approx(LESION_AREA_MM2)
    assert changes_mm2[-1] == pytest.approx(LESION_AREA_MM2)
    assert sum(areas_mm2) == pytest.approx(record.history[1].area_mm2)
    assert sum(changes_mm2) == pytest.approx(record.intervals[0].interval.gained_mm2)


def test_legacy_record_gets_change_maps_for_intervals_with_stored_statuses():
    photos = [
        make_photo(TEMPORAL_XY),
        make_photo(TEMPORAL_XY, NASAL_XY),
        make_photo(NASAL_XY),
        make_photo(NASAL_XY, SUPERIOR_XY),
    ]
    stored_pairs = make_stored_pairs(photos)
    original_record = build_eye_record(photos)
    legacy_record = strip_outlines(original_record)

    restored_record = add_missing_outlines(legacy_record, stored_pairs, [], FakePairCache())
    for visit_indices in [(0, 1), (1, 2), (2, 3), (0, 3)]:
        actual = restored_record.find_interval(*visit_indices).change_map
        expected = original_record.find_interval(*visit_indices).change_map
        assert sorted(actual.gained) == sorted(expected.gained)
        assert actual.lost == expected.lost
        assert actual.field_changes == pytest.approx(expected.field_changes)
    assert restored_record.find_interval(0, 2).change_map is None

    # The first release stored no field without a fovea, and no area for a lesion without outline.
    visits = list(legacy_record.visits)
    existing_observation, new_observation = visits[1].observations
    incomplete_observations = [
        replace(existing_observation, status="shrunk", area_mm2=None),
        replace(new_observation, field=None),
    ]
    visits[1] = replace(visits[1], observations=incomplete_observations)
    incomplete_record = replace(legacy_record, visits=visits)
    restored_record = add_missing_outlines(incomplete_record, stored_pairs, [], FakePairCache())
    changes_mm2 = restored_record.find_interval(0, 1).change_map.field_changes
    assert changes_mm2[-1] == pytest.approx(LESION_AREA_MM2)


def test_mostly_ungradable_field_has_no_area_unless_it_contains_tracked_lesion():
    record = build_eye_record(
        [
            make_photo(TEMPORAL_XY),
            make_photo(gradable_mask=X > 170),
            make_photo(TEMPORAL_XY, gradable_mask=X < 200),
        ]
    )
    full_view, nasal_view, temporal_view = record.visits
    full_fields = get_fields_by_name(full_view)
    nasal_view_fields = get_fields_by_name(nasal_view)
    temporal_view_fields = get_fields_by_name(temporal_view)
    assert full_fields["outer_nasal"].area_mm2 == 0
    assert temporal_view_fields["outer_nasal"].area_mm2 is None
    assert nasal_view_fields["outer_temporal"].area_mm2 == pytest.approx(LESION_AREA_MM2)
    assert nasal_view_fields["outer_temporal"].area_observed_mm2 is None
    observed_area_mm2 = temporal_view_fields["outer_temporal"].area_observed_mm2
    assert observed_area_mm2 == pytest.approx(LESION_AREA_MM2)
    carried_areas_mm2 = [visit.area_carried_mm2 for visit in record.history]
    assert carried_areas_mm2 == pytest.approx([0, LESION_AREA_MM2, 0])


def test_record_without_fovea_has_no_fovea_relative_measurements():
    record = build_eye_record([make_photo(fovea=None), make_photo((192, 192), fovea=None)])
    interval_record, _ = record.intervals
    assert interval_record.interval.verdict == "progressed"
    assert interval_record.interval.flag is None
    assert set(interval_record.change_map.field_changes) == {None}
    latest_visit = record.history[1]
    assert latest_visit.involvement == "unknown"
    assert latest_visit.fovea_distance_mm is None
    assert latest_visit.coverage is None
    assert not latest_visit.macula_seen
    assert {field.area_mm2 for field in record.visits[1].fields} == {None}


@pytest.mark.parametrize("undated_index", [0, 1])
def test_interval_with_undated_visit_has_no_rate(undated_index):
    stored_pairs = [
        (make_stored_photo(index, 100 * index, features), features)
        for index, features in enumerate([make_photo(), make_photo(TEMPORAL_XY)])
    ]
    photo, features = stored_pairs[undated_index]
    undated_photo = replace(photo, visit=photo.visit._replace(batch="noon"))
    stored_pairs[undated_index] = (undated_photo, features)
    record = build_record("right", stored_pairs, [], list, FakePairCache()).record
    interval = record.intervals[0].interval
    assert interval.verdict == "progressed"
    assert interval.rate_mm2_per_year is None


def test_baseline_is_last_active_decision_for_same_eye_with_existing_visit():
    photos = [make_photo(), make_photo(TEMPORAL_XY), make_photo(TEMPORAL_XY)]
    second_visit_baseline = make_decision("baseline", day=100)
    third_visit_baseline = make_decision("baseline", day=200)
    ignored_decisions = [
        replace(third_visit_baseline, eye="left"),
        replace(third_visit_baseline, undone_at=NOW),
        make_decision("baseline", day=7),
    ]
    record = build_eye_record(
        photos, third_visit_baseline, second_visit_baseline, *ignored_decisions
    )
    assert record.baseline == 1
    assert record.lesions[0].status_since_baseline == "stable"


def test_rebuild_preserves_stored_lesion_ids_and_assigns_no_id_twice():
    photos = [make_photo(TEMPORAL_XY, NASAL_XY), make_photo(TEMPORAL_XY, NASAL_XY, SUPERIOR_XY)]

    def list_lesion_ids(*rows):
        """Rebuild the record from stored rows of (lesion id, photo id, centre)."""
        positions = [
            (lesion_id, make_region(photo_id, centre)) for lesion_id, photo_id, centre in rows
        ]
        record = build_eye_record(photos, lesion_positions=positions)
        return [lesion.lesion for lesion in record.lesions]

    assert list_lesion_ids((7, 1, NASAL_XY), (8, 2, SUPERIOR_XY)) == [-1, 7, 8]
    conflicting_rows = [(7, 1, TEMPORAL_XY), (7, 2, TEMPORAL_XY), (7, 2, NASAL_XY)]
    assert list_lesion_ids(*conflicting_rows) == [7, -2, -3]
    assert list_lesion_ids((7, 1, (131, 192)), (8, 1, TEMPORAL_XY)) == [8, -2, -3]
    assert list_lesion_ids((7, 1, (134, 192)), (8, 1, (200, 250))) == [7, -2, -3]

    # The stored position is in a photograph that precedes the lesion's first detection.
    record = build_eye_record(
        [make_photo(), make_photo(TEMPORAL_XY)], lesion_positions=[(7, make_region(1, TEMPORAL_XY))]
    )
    assert record.lesions[0].lesion == -1
