"""The cached results for pairs of photographs, their keys and their eviction."""

from dataclasses import replace

import pytest

import tracker
from tracker.comparison.pair_cache import ALIGNMENT_VERSION, InputVersions, PairCache, PairKey
from tracker.comparison.thresholds import Thresholds


def test_different_eyes_have_no_alignment_or_labels_and_are_not_duplicates(
    last_analysis, other_patient_photo
):
    pair_cache = PairCache(Thresholds())
    features = last_analysis.features
    other_features = tracker.analyze(other_patient_photo).features
    for first, second in [(features, other_features), (other_features, features)]:
        assert pair_cache.get_alignment(first, second) is None
        assert pair_cache.get_presence_labels(first, second) is None
        assert pair_cache.are_duplicates(first, second, third=first) is False


def test_eviction_removes_results_of_other_analyses_thresholds_or_versions(
    first_analysis, last_analysis
):
    first = first_analysis.features
    second = last_analysis.features
    pair_cache = PairCache(Thresholds())
    pair_cache.get_presence_labels(first, second)
    analyses = [(first.key, first.metadata.digest), (second.key, second.metadata.digest)]

    def get_retained_kinds(
        current_analyses, thresholds=pair_cache.thresholds, stored_version=ALIGNMENT_VERSION
    ):
        stored_results = {}
        for key in pair_cache.results:
            versions = InputVersions.from_stamp(key.stamp)
            versions = versions._replace(alignment_version=str(stored_version))
            # The database loads keys as tuples, not as `PairKey`.
            stored_key = tuple(key._replace(stamp=versions.to_stamp()))
            stored_results[stored_key] = None
        PairCache(thresholds, stored_results).evict_stale_entries(current_analyses)
        return {PairKey(*stored_key).kind for stored_key in stored_results}

    other_thresholds = replace(pair_cache.thresholds, max_residual_fraction=0.3)
    assert get_retained_kinds(analyses) == {"registration", "comparison"}
    assert get_retained_kinds(analyses, thresholds=other_thresholds) == {"registration"}
    assert get_retained_kinds(analyses, stored_version=ALIGNMENT_VERSION + 1) == set()
    assert get_retained_kinds(analyses[:1]) == set()
    assert get_retained_kinds(analyses[1:]) == set()


@pytest.mark.parametrize(
    ("stamp", "first_manual_digest", "second_manual_digest"),
    [
        ("1-a-b-2.x--", "", ""),
        ("1-a-b-2.x-c-", "c", ""),
        ("1-a-b-2.x--d", "", "d"),
        ("1-a-b-2.x-c-d", "c", "d"),
    ],
)
def test_comparison_stamp_round_trips_with_empty_manual_digests(
    stamp, first_manual_digest, second_manual_digest
):
    versions = InputVersions(
        alignment_version="1",
        first_digest="a",
        second_digest="b",
        comparison_version="2.x",
        first_manual_digest=first_manual_digest,
        second_manual_digest=second_manual_digest,
    )
    assert versions.to_stamp() == stamp
    assert InputVersions.from_stamp(stamp) == versions


def test_alignment_stamp_round_trips_without_comparison_fields():
    versions = InputVersions(alignment_version="1", first_digest="a", second_digest="b")
    assert versions.to_stamp() == "1-a-b"
    assert InputVersions.from_stamp("1-a-b") == versions
