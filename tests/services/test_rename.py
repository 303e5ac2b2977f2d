"""Renaming a patient, and merging two patients."""

import pytest
from helpers.cli import run_cli

from tracker import InputError


def test_rename_preserves_history(populated_store):
    history = populated_store.history("ann")

    run_cli("rename", "ann", "H-1042")

    assert populated_store.history("h-1042") == history
    assert [row.patient for row in populated_store.patients()] == ["H-1042"]


def test_rename_to_existing_id_merges_photos_of_same_eye(store, first_photo, last_photo):
    store.ingest("ann", first_photo)
    store.ingest("anm", last_photo)
    store.note("anm", "focal laser")
    store.values("anm", {"hba1c": "9%"})

    moved_photos = store.rename("anm", "ann")

    assert [photo.status for photo in moved_photos] == ["stored"]
    (worklist_row,) = store.patients()
    assert worklist_row.patient == "ann"
    assert worklist_row.verdict == "progressed"
    assert len(store.notes("ann")) == 1
    assert len(store.values("ann")) == 1


def test_merge_holds_other_patients_eye_and_does_not_move_notes(
    store, first_photo, other_patient_photo
):
    store.ingest("bob", other_patient_photo, date="2020-01-01")
    store.note("bob", "focal laser")
    store.ingest("ann", first_photo)
    history = store.history("ann")

    moved_photos = store.rename("bob", "ann")

    assert [photo.status for photo in moved_photos] == ["held"]
    assert store.history("ann") == history
    assert store.notes("ann") == []
    assert len(store.notes("bob")) == 1


def test_patients_with_different_birth_dates_are_not_merged(populated_store, right_eye_photo):
    populated_store.ingest("bob", right_eye_photo)
    populated_store.details("ann", born="1961-05-14")
    populated_store.details("bob", born="1970-01-02")

    with pytest.raises(InputError, match="not merged"):
        populated_store.rename("bob", "ann")
