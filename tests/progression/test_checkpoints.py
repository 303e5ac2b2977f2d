"""The stored format of a checkpoint, and resuming tracking from one."""

import json

import pytest
from helpers.synthetic_analyses import FakePairCache, X
from helpers.synthetic_records import (
    NASAL_XY,
    SUPERIOR_XY,
    TEMPORAL_XY,
    build_eye_record,
    build_record_update,
    make_decision,
    make_mask_decision,
    make_photo,
    make_region,
)

from tracker.progression import state
from tracker.progression.uncorrected import UncorrectedVisit

REJECTION = make_decision("reject", make_region(1, TEMPORAL_XY))


def to_stored_checkpoint(update):
    """Return the checkpoint of a `RecordUpdate` as it is loaded from the database."""
    lesion_ids = [lesion.lesion for lesion in update.record.lesions]
    return json.loads(json.dumps(update.checkpoint | {"lesions": lesion_ids}))


@pytest.mark.parametrize(
    ("old_decisions", "new_decisions", "should_resume"),
    [
        ([], [], True),
        ([REJECTION], [REJECTION], True),
        ([make_mask_decision(2, NASAL_XY)], [make_mask_decision(2, NASAL_XY)], True),
        ([], [REJECTION], False),
        ([REJECTION], [make_decision("reject", make_region(1, NASAL_XY))], False),
        ([REJECTION], [REJECTION, make_decision("reject", make_region(2, NASAL_XY))], False),
        ([make_mask_decision(2, NASAL_XY)], [make_mask_decision(2, TEMPORAL_XY)], False),
        ([], [make_decision("baseline", day=100)], False),
        ([], [make_decision("fovea", make_region(1, SUPERIOR_XY))], False),
    ],
)
def test_checkpoint_skips_unchanged_visits_and_never_changes_result(
    old_decisions, new_decisions, should_resume
):
    photos = [
        make_photo(TEMPORAL_XY, NASAL_XY),
        make_photo(TEMPORAL_XY, NASAL_XY, SUPERIOR_XY, radius_px=8, gradable_mask=X < 256),
        make_photo(TEMPORAL_XY, NASAL_XY, SUPERIOR_XY, radius_px=8),
    ]
    pair_cache = FakePairCache()
    old_update = build_record_update(photos[:2], *old_decisions, pair_cache=pair_cache)
    checkpoint = to_stored_checkpoint(old_update)

    actual = build_record_update(
        photos, *new_decisions, pair_cache=pair_cache, checkpoint=checkpoint
    )
    expected = build_record_update(photos, *new_decisions, pair_cache=pair_cache)
    start_index = 2 if should_resume else 0
    assert actual.is_full_rebuild is not should_resume
    assert actual.record.visits == expected.record.visits[start_index:]
    assert actual.record.lesions == expected.record.lesions
    assert actual.checkpoint["stamps"] == expected.checkpoint["stamps"]

    # With fewer visits, no new visit, or a replaced photograph, the full record is rebuilt.
    for other_photos in (photos[:1], photos[:2], [make_photo(SUPERIOR_XY), *photos[1:]]):
        actual_record = build_eye_record(
            other_photos, *new_decisions, pair_cache=pair_cache, checkpoint=checkpoint
        )
        expected_record = build_eye_record(other_photos, *new_decisions, pair_cache=pair_cache)
        assert actual_record == expected_record


def test_track_field_order_matches_stored_checkpoints():
    """Checkpoints store these fields by position, so reordering them would misread stored rows."""
    assert state._SCALAR_TRACK_FIELDS == [
        "number",
        "status",
        "miss_count",
        "needs_review",
        "split_from",
        "merged_into",
        "peak_area_mm2",
        "visit_index",
        "first_visit_index",
        "last_outlined_visit_index",
        "split_visit_index",
    ]


def test_uncorrected_visit_field_order_matches_stored_checkpoints():
    """Checkpoints store these fields by position, so reordering them would misread stored rows."""
    assert UncorrectedVisit._fields == ("lesion_count", "area_mm2", "verdict", "assignments")
