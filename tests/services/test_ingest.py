"""Ingesting photographs: patients, dates, duplicates and analysis methods."""

import datetime as dt
import shutil

import pytest
from helpers.image_files import load_image, make_exif, replace_dicom_tags, save_image, write_dicom

import tracker
from tracker.cli.remedies import append_remedy

JANUARY_DATE = dt.date(2026, 1, 5)
FEBRUARY_DATE = dt.date(2026, 2, 1)
JUNE_DATE = dt.date(2026, 6, 1)


def test_two_visits_produce_history_lesions_and_verdict(store, first_photo, last_photo):
    first_result = store.ingest("Ann", first_photo, date=JANUARY_DATE)
    second_result = store.ingest(" ANN ", last_photo, date=JUNE_DATE)
    assert first_result.new_patient is True
    assert second_result.new_patient is False
    assert second_result.patient == "Ann"
    assert second_result.eye == "left"

    history = store.history("ann")
    assert [visit.date for visit in history] == [JANUARY_DATE, JUNE_DATE]
    assert [visit.dme_grade for visit in history] == [2, 2]
    assert history[1].area_mm2 == pytest.approx(second_result.area_mm2)

    (progress,) = store.progress("ann")
    assert progress.from_ == JANUARY_DATE
    assert progress.to == JUNE_DATE
    assert progress.verdict == "progressed"
    assert progress.verdict_since_baseline == "progressed"
    assert progress.order_assumed is False
    net_change_mm2 = progress.gained_mm2 - progress.lost_mm2
    interval_days = 147
    assert progress.rate_mm2_per_year == pytest.approx(net_change_mm2 * 365.25 / interval_days)
    assert len(store.lesions("ann", status="new")) == progress.new
    assert progress.new > 5

    (worklist_row,) = store.patients()
    assert worklist_row.patient == "Ann"
    assert worklist_row.visits == 2
    assert worklist_row.last_visit == JUNE_DATE
    assert worklist_row.verdict == "progressed"

    assert store.original(first_result.photo) == first_photo.read_bytes()


def test_one_invalid_file_aborts_ingest_of_all_files(store, first_photo):
    with pytest.raises(tracker.InputError, match="not an image"):
        store.ingest_many("ann", [first_photo, __file__])
    assert store.upkeep.status()["patients"] == 0


def test_same_file_is_duplicate_and_is_refused_for_another_patient(store, first_photo):
    original = store.ingest("007", first_photo)
    audit_log = store.upkeep.log()

    duplicate = store.ingest("007", first_photo, date=JUNE_DATE)
    assert duplicate.status == "duplicate"
    assert duplicate.photo == original.photo
    assert duplicate.date == original.date
    assert "tracker amend 1 --date 2026-06-01" in append_remedy(duplicate.warnings[0])

    with pytest.raises(tracker.InputError, match="already stored under '007'"):
        store.ingest("7", first_photo)
    assert store.upkeep.log() == audit_log
    assert len(store.patients()) == 1


def test_dicom_instance_is_duplicate_regardless_of_tags_and_encoding(store, first_photo, tmp_path):
    tags = {
        "SOPInstanceUID": "1.2.3",
        "StudyInstanceUID": "1.2",
        "AccessionNumber": "A-77",
        "PatientID": "7",
        "IssuerOfPatientID": "NORTH",
    }
    pixels = load_image(first_photo)
    original_path = write_dicom(tmp_path / "a", pixels, **tags)
    retagged_path = replace_dicom_tags(original_path, tmp_path / "b", PatientID="8")
    reencoded_path = write_dicom(tmp_path / "c", pixels, "jpeg", **tags)

    original, duplicate = store.ingest_many("ann", [original_path, retagged_path])
    assert original.issuer == "NORTH"
    assert original.accession == "A-77"
    assert original.study_uid == "1.2"
    assert duplicate.status == "duplicate"
    assert duplicate.photo == original.photo

    for duplicate_path in (retagged_path, reencoded_path):
        assert store.ingest("ann", duplicate_path).status == "duplicate"
        with pytest.raises(tracker.InputError, match="already stored under 'ann'"):
            store.ingest("bob", duplicate_path)
    assert [row.patient for row in store.patients(search="A-77")] == ["ann"]
    assert len(store.photos()) == 1


def test_different_images_with_same_instance_uid_are_all_stored(store, simulated_series, tmp_path):
    paths = []
    for visit in simulated_series[:3]:
        pixels = load_image(visit.photograph)
        paths.append(write_dicom(tmp_path / str(visit.date), pixels, SOPInstanceUID="1.2.3"))

    batch_results = store.ingest_many("ann", paths[:2])
    single_result = store.ingest("ann", paths[2])

    assert [photo.status for photo in batch_results] == ["stored", "stored"]
    assert single_result.status == "stored"


def test_order_of_undated_visits_is_reported_as_assumed(store, first_photo, last_photo, tmp_path):
    for file_name, source_path in (("a.jpg", first_photo), ("b.jpg", last_photo)):
        undated_path = shutil.copy(source_path, tmp_path / file_name)
        assert store.ingest("ann", undated_path).date_source == "assumed"
    (undated_progress,) = store.progress("ann")
    assert undated_progress.verdict == "progressed"
    assert undated_progress.order_assumed is True
    assert undated_progress.rate_mm2_per_year is None
    assert "tracker amend 2 --date" in append_remedy(undated_progress.cautions[-1])

    store.amend(1, date=JUNE_DATE)
    store.amend(2, date=JANUARY_DATE)
    (dated_progress,) = store.progress("ann")
    assert dated_progress.verdict == "regressed"
    assert dated_progress.order_assumed is False


def test_exif_date_is_used_unless_camera_clock_was_reset(tmp_path, first_photo):
    pixels = load_image(first_photo)
    valid_exif = make_exif("2026:01:05 09:30:00")
    reset_exif = make_exif("2015:01:01 00:02:00")
    valid_clock_path = save_image(tmp_path / "a.jpg", pixels, exif=valid_exif)
    reset_clock_path = save_image(tmp_path / "b_20260201.jpg", pixels, exif=reset_exif)

    with tracker.Store() as store:
        valid_clock_photo = store.ingest("ann", valid_clock_path)
        reset_clock_photo = store.ingest("ann", reset_clock_path)

    assert valid_clock_photo.date == JANUARY_DATE
    assert valid_clock_photo.date_source == "exif"
    assert reset_clock_photo.date == FEBRUARY_DATE
    assert reset_clock_photo.date_source == "filename"


def test_ingest_uses_existing_method_of_eye_and_refuses_another(store, simulated_series):
    store.ingest("ann", simulated_series[0].photograph, method="fcm")
    assert store.ingest("ann", simulated_series[1].photograph).warnings == ()
    history = store.history("ann")

    with pytest.raises(tracker.InputError, match="uses the method fcm"):
        store.ingest("ann", simulated_series[2].photograph, method="hybrid")

    assert store.history("ann") == history
    assert {visit.method for visit in history} == {"fcm"}


def test_ingest_after_upgrade_reanalyzes_only_that_eye_and_warns(
    store, first_photo, last_photo, right_eye_photo, monkeypatch
):
    store.ingest_many("ann", [first_photo, right_eye_photo], date=JANUARY_DATE)
    monkeypatch.setattr("tracker.segmentation.methods.ANALYSIS_VERSION", 99)

    result = store.ingest("ann", last_photo)

    assert "analysed again" in result.warnings[0]
    history = store.history("ann")
    assert [visit.eye for visit in history] == ["right", "left", "left"]
    assert [visit.version.startswith("99") for visit in history] == [False, True, True]
