"""The worklist: its order, filters, attention levels and review state."""

import datetime as dt


def get_worklist_row(store, patient):
    return next(row for row in store.patients() if row.patient == patient)


def list_patient_ids(store, **filters):
    return [row.patient for row in store.patients(**filters)]


def test_urgent_patient_is_listed_first_until_signed_off(
    store, healthy_photo, right_eye_photo, ungradable_photo
):
    store.ingest("well", healthy_photo, date="2026-06-01")
    store.ingest("sick", right_eye_photo, date="2020-01-01")
    urgent_row, routine_row = store.patients()
    assert urgent_row.patient == "sick"
    assert urgent_row.attention == "urgent"
    assert urgent_row.first_visit is True
    assert routine_row.attention == "routine"
    assert routine_row.involvement == "none"
    assert routine_row.to_review is True

    store.review().sign_off("sick", "2020-01-01")
    rows = store.patients()
    assert [row.patient for row in rows] == ["well", "sick"]
    assert [row.to_review for row in rows] == [True, False]

    assert store.ingest("sick", ungradable_photo, date="2026-06-01").status == "held"
    assert list_patient_ids(store, to_review=True, attention="urgent") == ["sick"]


def test_progression_and_held_photos_sort_first_and_filters_select_rows(
    store, first_photo, last_photo, ungradable_photo, other_patient_photo
):
    store.ingest("a 100%", other_patient_photo, date=dt.date.today())
    store.ingest("held", ungradable_photo)
    store.ingest_many("worse", [first_photo, last_photo])

    assert list_patient_ids(store) == ["worse", "held", "a 100%"]
    assert list_patient_ids(store, sort="patient", limit=1, offset=1) == ["held"]
    assert list_patient_ids(store, held=True) == ["held"]
    assert list_patient_ids(store, verdict="progressed") == ["worse"]
    assert list_patient_ids(store, near_fovea=True) == ["worse"]
    assert list_patient_ids(store, unseen_days=1) == ["worse"]
    assert list_patient_ids(store, search="%") == ["a 100%"]


def test_held_photo_sets_attention_to_retake(store, healthy_photo, ungradable_photo):
    store.ingest("ann", healthy_photo, date="2026-01-01")
    store.ingest("ann", ungradable_photo, date="2026-06-01")

    assert get_worklist_row(store, "ann").attention == "retake"


def test_first_visit_of_one_eye_does_not_hide_verdict_of_fellow_eye(
    store, first_photo, last_photo, right_eye_photo
):
    store.ingest("ann", last_photo, date="2025-01-01")
    store.ingest_many("ann", [first_photo, right_eye_photo], date="2026-01-01")

    row = get_worklist_row(store, "ann")
    assert row.verdict == "regressed"
    assert row.first_visit is False


def test_revised_signed_visit_requires_review_again(populated_store):
    populated_store.review().sign_off("ann", "2026-06-01")
    assert not get_worklist_row(populated_store, "ann").to_review

    largest_lesion = populated_store.lesions("ann", sort="area")[0]
    populated_store.review().reject(largest_lesion.lesion)
    assert get_worklist_row(populated_store, "ann").to_review
