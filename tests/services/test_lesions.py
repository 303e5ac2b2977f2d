"""Filtering and sorting a patient's lesions."""

import datetime as dt

import pytest

import tracker


def test_lesions_are_filtered_and_sorted(populated_store):
    all_lesions = populated_store.lesions("ann")
    assert all_lesions[0].status in ("new", "grown")
    assert populated_store.lesions("ann", eye="right") == []

    filter_cases = [
        ({"status": ["Resolved"]}, lambda lesion: lesion.status == "resolved"),
        ({"field": "inner-nasal"}, lambda lesion: lesion.field == "inner_nasal"),
        ({"within_mm": 1}, lambda lesion: lesion.fovea_distance_mm <= 1),
        (
            {"min_area_mm2": 0.01, "max_area_mm2": 0.02},
            lambda lesion: 0.01 <= (lesion.area_mm2 or 0) <= 0.02,
        ),
        ({"until": "2025-09-01"}, lambda lesion: lesion.first_seen == dt.date(2025, 9, 1)),
    ]
    for filters, predicate in filter_cases:
        expected = [lesion for lesion in all_lesions if predicate(lesion)]
        assert expected != []
        assert populated_store.lesions("ann", **filters) == expected

    areas_mm2 = [lesion.area_mm2 or 0 for lesion in populated_store.lesions("ann", sort="area")]
    assert areas_mm2 == sorted(areas_mm2, reverse=True)

    with pytest.raises(tracker.InputError, match="no status 'gone'"):
        populated_store.lesions("ann", status="gone")


def test_present_lesions_are_listed_before_absent_lesions(populated_store):
    absence_flags = [not lesion.area_mm2 for lesion in populated_store.lesions("ann")]

    assert set(absence_flags) == {False, True}
    assert absence_flags == sorted(absence_flags)
