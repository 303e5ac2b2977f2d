"""Which ingested photographs are held, and how a hold is released."""

import datetime as dt

import pytest
from helpers.image_files import load_image, retake_image, save_image, write_dicom

import tracker
from tracker.cli.remedies import append_remedy

JANUARY_DATE = dt.date(2026, 1, 5)
FEBRUARY_DATE = dt.date(2026, 2, 1)
JUNE_DATE = dt.date(2026, 6, 1)


def list_photo_statuses(store):
    """Return the status of every photograph, in order of id."""
    photos = sorted(store.photos(), key=lambda photo: photo.photo)
    return [photo.status for photo in photos]


def test_other_patients_eye_is_held_until_moved(
    store, first_photo, last_photo, other_patient_photo
):
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    store.ingest("ann", last_photo, date=FEBRUARY_DATE)

    held_photo = store.ingest("ann", other_patient_photo, date=JUNE_DATE)
    assert held_photo.status == "held"
    assert held_photo.area_mm2 is None
    assert "another eye" in held_photo.reason
    assert len(store.history("ann")) == 2
    assert store.patients()[0].verdict == "progressed"

    (progress,) = store.progress("ann")
    assert progress.verdict == "progressed"
    assert progress.to == FEBRUARY_DATE
    (caution,) = progress.cautions
    expected_prefix = f"Photograph 3 of {JUNE_DATE} is held, and enters no figure. It seems to"
    assert caution.startswith(expected_prefix)

    moved_photo = store.amend(held_photo.photo, patient="bob")
    assert moved_photo.status == "stored"
    assert moved_photo.new_patient is True
    assert store.progress("ann")[0].verdict == "progressed"


def test_misassigned_first_photo_is_held_once_two_other_visits_match(
    store, first_photo, last_photo, other_patient_photo, tmp_path
):
    store.ingest("ann", other_patient_photo, date=JANUARY_DATE)
    assert store.ingest("ann", first_photo, date=FEBRUARY_DATE).status == "held"

    result = store.ingest("ann", last_photo, date=JUNE_DATE)
    assert "Photograph 1" in result.warnings[0]
    assert list_photo_statuses(store) == ["held", "stored", "stored"]

    copy_path = save_image(tmp_path / "copy.png", load_image(other_patient_photo))
    store.ingest("ann", copy_path, date=JANUARY_DATE)
    assert list_photo_statuses(store) == ["held", "stored", "stored", "held"]


def test_two_photos_of_other_patient_in_one_visit_are_both_held(
    store, first_photo, other_patient_photo, tmp_path
):
    """The majority is counted in visits, and not in photographs."""
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    retake_pixels = retake_image(load_image(other_patient_photo), seed=0)
    retake_path = save_image(tmp_path / "retake.jpg", retake_pixels)

    store.ingest_many("ann", [other_patient_photo, retake_path], date=JUNE_DATE)

    assert list_photo_statuses(store) == ["stored", "held", "held"]


def test_photo_of_signed_visit_is_not_held_by_later_majority(
    store, first_photo, last_photo, other_patient_photo
):
    store.ingest("ann", other_patient_photo, date=JANUARY_DATE)
    store.review().sign_off("ann", JANUARY_DATE)

    assert store.ingest("ann", first_photo).status == "held"
    assert store.ingest("ann", last_photo).status == "held"


def test_unverified_photo_in_batch_of_other_patient_stays_held_until_amended(
    store, first_photo, other_patient_photo, right_eye_photo
):
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    mismatched_photo, unverified_photo = store.ingest_many(
        "ann", [other_patient_photo, right_eye_photo], date=JUNE_DATE
    )
    assert mismatched_photo.hold == "other_eye"
    assert unverified_photo.hold == "with_stranger"

    store.amend(mismatched_photo.photo, patient="bob")
    assert list_photo_statuses(store) == ["stored", "stored", "held"]
    assert store.amend(unverified_photo.photo, patient="bob").status == "stored"


def test_matching_photo_in_batch_of_other_patient_is_stored(
    store, first_photo, other_patient_photo, right_eye_photo, tmp_path
):
    store.ingest_many("ann", [first_photo, right_eye_photo], date=JANUARY_DATE)
    retake_pixels = retake_image(load_image(right_eye_photo), seed=0)
    retake_path = save_image(tmp_path / "retake.jpg", retake_pixels)

    store.ingest_many("ann", [other_patient_photo, retake_path], date=JUNE_DATE)

    assert list_photo_statuses(store) == ["stored", "stored", "held", "stored"]


def test_fellow_eye_is_tracked_separately_and_mirrored_image_is_held(
    store, first_photo, last_photo, right_eye_photo, tmp_path
):
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    mirrored_path = save_image(tmp_path / "mirror.jpg", load_image(last_photo)[:, ::-1])

    mirrored_photo = store.ingest("ann", mirrored_path, date=JANUARY_DATE)
    assert mirrored_photo.status == "held"
    assert "mirrored" in mirrored_photo.reason

    assert store.ingest("ann", right_eye_photo, date=JANUARY_DATE).status == "stored"
    history = store.history("ann")
    assert [visit.eye for visit in history] == ["right", "left"]
    assert [visit.verdict for visit in history] == [None, None]
    assert store.patients()[0].visits == 1


def test_photo_whose_anatomy_contradicts_stated_side_is_held(store, first_photo):
    held_photo = store.ingest("ann", first_photo, eye="OD")
    assert held_photo.status == "held"
    assert "tracker amend 1 --eye left" in append_remedy(held_photo.reason)

    assert store.amend(1, eye="L").status == "stored"
    assert [progress.eye for progress in store.progress("ann")] == ["left"]


def test_ungradable_photo_is_held_and_adds_no_measurement_when_accepted(
    store, first_photo, ungradable_photo
):
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    held_photo = store.ingest("ann", ungradable_photo, date=JUNE_DATE, eye="left")
    assert held_photo.status == "held"
    assert "not gradable" in held_photo.reason

    assert store.amend(held_photo.photo, accept=True).status == "stored"
    assert store.progress("ann")[0].verdict == "not_comparable"
    gradable_visit, ungradable_visit = store.history("ann")
    assert ungradable_visit.area_observed_mm2 is None
    assert ungradable_visit.area_mm2 == gradable_visit.area_mm2
    assert ungradable_visit.dme_grade == 2
    assert not store.lesions("ann", status="resolved")


def test_reencoded_image_is_held_as_copy_only_with_different_date(store, first_photo, tmp_path):
    store.ingest("ann", first_photo, date=FEBRUARY_DATE)
    pixels = load_image(first_photo)

    png_path = save_image(tmp_path / "a.png", pixels)
    assert store.ingest("ann", png_path, date=FEBRUARY_DATE).status == "stored"

    jpeg_path = save_image(tmp_path / "b.jpg", pixels, quality=80)
    held_photo = store.ingest("ann", jpeg_path, date=JANUARY_DATE)
    assert held_photo.status == "held"
    assert "copy" in held_photo.reason
    assert len(store.history("ann")) == 1


def test_dicom_file_with_different_patient_id_is_held(store, first_photo, last_photo, tmp_path):
    first_path = write_dicom(
        tmp_path / "a", load_image(first_photo), PatientID="A1", StudyDate="20260105"
    )
    second_path = write_dicom(
        tmp_path / "b", load_image(last_photo), PatientID="B2", StudyDate="20260601"
    )

    stored_photo = store.ingest("ann", first_path)
    held_photo = store.ingest("ann", second_path)

    assert stored_photo.date == JANUARY_DATE
    assert stored_photo.date_source == "dicom"
    assert held_photo.status == "held"
    assert "PatientID" in held_photo.reason
    assert store.amend(held_photo.photo, accept=True).status == "stored"


@pytest.mark.parametrize(
    ("changed_tags", "expected_status"),
    [
        ({"IssuerOfPatientID": "SOUTH"}, "held"),
        ({"PatientBirthDate": "19750101"}, "held"),
        ({"IssuerOfPatientID": "", "PatientBirthDate": "19000101"}, "stored"),
    ],
)
def test_same_patient_id_is_held_if_issuer_or_birth_date_conflicts(
    changed_tags, expected_status, first_photo, right_eye_photo, tmp_path
):
    first_tags = {"PatientID": "7", "IssuerOfPatientID": "NORTH", "PatientBirthDate": "19610514"}
    second_tags = first_tags | changed_tags
    first_path = write_dicom(
        tmp_path / "a", load_image(first_photo), PatientName="Ann", **first_tags
    )
    second_path = write_dicom(
        tmp_path / "b", load_image(right_eye_photo), PatientName="Bob", **second_tags
    )

    with tracker.Store() as store:
        store.ingest("7", first_path, date=JANUARY_DATE)
        assert store.ingest("7", second_path, date="2026-06-01").status == expected_status
        if expected_status == "held":
            assert store.details("7").name == "Ann"


def test_dicom_identity_of_signed_visit_overrides_later_majority(
    first_photo, right_eye_photo, tmp_path
):
    signed_path = write_dicom(tmp_path / "a", load_image(first_photo), IssuerOfPatientID="N")
    with tracker.Store() as store:
        store.ingest("7", signed_path, date=JANUARY_DATE)
        store.review().sign_off("7", JANUARY_DATE)

        for month in (2, 3):
            pixels = retake_image(load_image(right_eye_photo), seed=month)
            conflicting_path = write_dicom(tmp_path / str(month), pixels, IssuerOfPatientID="S")
            store.ingest("7", conflicting_path, date=f"2026-0{month}-01")

        assert [photo.status for photo in store.photos()] == ["stored", "held", "held"]
