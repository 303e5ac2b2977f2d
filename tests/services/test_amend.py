"""Moving, withdrawing and restoring stored photographs."""

import datetime as dt

JANUARY_DATE = dt.date(2026, 1, 5)
JUNE_DATE = dt.date(2026, 6, 1)


def get_lesion_ids(store, **filters):
    return {lesion.lesion for lesion in store.lesions("ann", **filters)}


def test_removing_first_photo_preserves_lesion_ids_and_never_reuses_them(
    store, first_photo, last_photo
):
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    store.ingest("ann", last_photo, date=JUNE_DATE)
    all_ids = get_lesion_ids(store)
    last_visit_ids = get_lesion_ids(store, since=JUNE_DATE)

    store.remove(1)
    assert get_lesion_ids(store) == last_visit_ids
    assert [visit.date for visit in store.history("ann")] == [JUNE_DATE]

    store.amend(1, restore=True)
    new_ids = get_lesion_ids(store) - last_visit_ids
    assert min(new_ids) > max(all_ids)


def test_withdrawn_file_can_be_ingested_for_another_patient(store, first_photo):
    photo_id = store.ingest("typo", first_photo).photo
    store.remove(photo_id)

    assert store.ingest("ann", first_photo).status == "stored"
    assert store.upkeep.status()["patients"] == 1


def test_accept_does_not_bypass_identity_check_of_target_patient(
    populated_store, other_patient_photo
):
    photo_id = populated_store.ingest("bob", other_patient_photo).photo

    assert populated_store.amend(photo_id, patient="ann", accept=True).hold == "other_eye"
    assert populated_store.amend(photo_id, accept=True).status == "stored"


def test_restore_assignment_reverts_every_field(store, healthy_photo):
    photo_id = store.ingest("ann", healthy_photo).photo
    original_assignment = store.get_assignment(photo_id)
    original_visit = store.history("ann")[0]
    store.amend(photo_id, date="2020-01-01", eye="left")
    store.remove(photo_id)

    store.restore_assignment(photo_id, original_assignment)

    assert store.get_assignment(photo_id) == original_assignment
    restored_visit = store.history("ann")[0]
    assert restored_visit.date_assumed is True
    assert restored_visit.date == original_visit.date
