"""A grader's corrections, and their effect on the record."""

import cv2
import pytest
from helpers.image_files import load_image, retake_image, save_image

import tracker


@pytest.fixture
def two_visit_store(store, first_photo, last_photo):
    """A store with two visits of patient ann."""
    store.ingest("ann", first_photo)
    store.ingest("ann", last_photo)
    return store


def get_largest_lesion(store, status):
    return store.lesions("ann", status=status, sort="area")[0]


def get_latest_status(store, lesion):
    return store.observations("ann", lesion.lesion)[-1].status


def test_rejection_updates_metrics_immediately_and_can_be_undone(two_visit_store):
    lesion = get_largest_lesion(two_visit_store, "new")
    history_before = two_visit_store.history("ann")
    progress_before = two_visit_store.progress("ann")
    area_before_mm2 = history_before[-1].area_mm2

    decision = two_visit_store.review(by="Dr Zoë").reject(lesion.lesion)
    corrected_visit = two_visit_store.history("ann")[-1]
    assert corrected_visit.area_mm2 == pytest.approx(area_before_mm2 - lesion.area_mm2)
    assert corrected_visit.machine_area_mm2 == area_before_mm2
    assert two_visit_store.progress("ann")[0].new == progress_before[0].new - 1
    audit_entry = two_visit_store.upkeep.log()[-1]
    assert audit_entry["by"] == "Dr Zoë"
    assert audit_entry["correction_id"] == decision.correction

    two_visit_store.review().undo(decision.correction)
    assert two_visit_store.history("ann") == history_before
    assert two_visit_store.progress("ann") == progress_before
    assert get_latest_status(two_visit_store, lesion) == "new"


def test_rejected_lesion_stays_rejected_unless_it_grows(
    store, first_photo, last_photo, first_analysis
):
    store.ingest("ann", first_photo)
    store.review().reject_region(1, *first_analysis.fovea, 2000)
    assert store.history("ann")[0].lesion_count == 0

    store.ingest("ann", last_photo)
    assert len(store.lesions("ann", status="rejected", since="2026-06-01")) >= 10
    reactivated_lesions = [
        lesion for lesion in store.lesions("ann") if lesion.needs_review and lesion.area_mm2
    ]
    assert reactivated_lesions
    for lesion in reactivated_lesions:
        first_observation = store.observations("ann", lesion.lesion)[0]
        assert lesion.area_mm2 > first_observation.area_mm2

    confirmed_id = reactivated_lesions[0].lesion
    store.review().confirm(confirmed_id)
    unreviewed_ids = [lesion.lesion for lesion in store.lesions("ann") if lesion.needs_review]
    assert confirmed_id not in unreviewed_ids


def test_reanalysis_preserves_decisions_and_lesion_ids(two_visit_store):
    rejected_lesion = get_largest_lesion(two_visit_store, "new")
    grown_lesion = get_largest_lesion(two_visit_store, "grown")
    two_visit_store.review().reject(rejected_lesion.lesion)

    assert two_visit_store.reanalyze("ann", method="rtcnet") == 2
    assert two_visit_store.reanalyze("ann", method="rtcnet") == 0

    assert get_latest_status(two_visit_store, rejected_lesion) == "rejected"
    assert get_latest_status(two_visit_store, grown_lesion) == "grown"
    assert {visit.method for visit in two_visit_store.history("ann")} == {"rtcnet"}


def test_revision_preserves_signed_values(two_visit_store):
    two_visit_store.review(by="Ada").sign_off("ann", "2026-06-01")
    signed_visit = two_visit_store.history("ann")[-1]
    assert signed_visit.signed["by"] == "Ada"
    assert signed_visit.signed["version"] == signed_visit.version
    assert signed_visit.revised is False

    lesion = get_largest_lesion(two_visit_store, "new")
    two_visit_store.review().reject(lesion.lesion)
    revised_visit = two_visit_store.history("ann")[-1]
    assert revised_visit.revised is True
    assert revised_visit.signed == signed_visit.signed
    assert revised_visit.lesion_count == signed_visit.lesion_count - 1


def test_correction_with_stale_revision_is_refused(two_visit_store):
    revision = two_visit_store.record("ann").revision
    lesion = get_largest_lesion(two_visit_store, "new")
    two_visit_store.review(revision=revision).sign_off("ann", "2026-06-01")

    with pytest.raises(tracker.StaleError):
        two_visit_store.review(revision=revision).reject(lesion.lesion)

    assert get_latest_status(two_visit_store, lesion) == "new"


def test_click_adds_missed_exudate_with_correct_area(store, missed_exudate):
    photo_path, (x, y), expected_area_mm2 = missed_exudate
    assert store.ingest("ann", photo_path).lesion_count == 0

    decision = store.review().add(1, x + 2, y - 1)
    (added_lesion,) = store.lesions("ann")
    assert added_lesion.area_mm2 == pytest.approx(expected_area_mm2, rel=0.35)

    store.reanalyze("ann", method="rtcnet")
    assert [lesion.lesion for lesion in store.lesions("ann")] == [added_lesion.lesion]

    store.review().undo(decision.correction)
    assert store.lesions("ann") == []

    with pytest.raises(tracker.InputError, match="Nothing gradable"):
        store.review().add(1, 5, 5)


def test_click_on_background_or_optic_disc_adds_no_lesion(populated_store, healthy_photo):
    photo_id = populated_store.ingest("bob", healthy_photo).photo
    disc_x, disc_y = tracker.analyze(healthy_photo).disc

    # The points at the last two offsets have the local contrast of an exudate.
    for offset_x, offset_y in ((0, 0), (-28, 28), (0, -56)):
        with pytest.raises(tracker.InputError, match="the disc"):
            populated_store.review().add(photo_id, disc_x + offset_x, disc_y + offset_y)
    for x in range(500, 1100, 100):
        with pytest.raises(tracker.InputError, match="stands out"):
            populated_store.review().add(photo_id, x, 800)

    assert populated_store.corrections("bob") == []


def test_moving_fovea_updates_distances_but_not_resolved_count(populated_store):
    lesion = populated_store.lesions("ann", sort="distance", since="2026-06-01")[3]
    progress_before = populated_store.progress("ann")[0]
    observation = populated_store.observations("ann", lesion.lesion)[-1]

    populated_store.review().move_fovea(observation.photo, observation.x, observation.y)

    assert populated_store.lesions("ann", sort="distance")[0].lesion == lesion.lesion
    assert populated_store.progress("ann")[0].resolved == progress_before.resolved
    with pytest.raises(tracker.InputError, match="too far"):
        populated_store.review().move_fovea(1, 1400, 1400)


def test_baseline_can_be_reset(populated_store, simulated_series):
    baseline_date = simulated_series[2].date

    populated_store.review().reset_baseline("ann", baseline_date)

    (progress,) = populated_store.progress("ann")
    assert progress.baseline == baseline_date
    assert progress.reason_since_baseline == progress.reason


def test_rejection_persists_after_photo_removal_and_applies_to_earlier_visit(
    populated_store, first_photo, tmp_path
):
    lesions = populated_store.lesions("ann", sort="area")
    stable_lesion = next(lesion for lesion in lesions if lesion.status_since_baseline == "stable")
    populated_store.review().reject(stable_lesion.lesion)
    retake_pixels = retake_image(load_image(first_photo), seed=0)
    retake_path = save_image(tmp_path / "retake.jpg", retake_pixels)

    populated_store.remove(4)
    populated_store.ingest("ann", retake_path, date="2025-01-01")

    observations = populated_store.observations("ann", stable_lesion.lesion)
    assert [observation.status for observation in observations] == ["rejected"] * 4


def test_correction_moves_with_photo_to_another_patient(store, first_photo):
    store.ingest("typo", first_photo)
    lesion = store.lesions("typo")[0]
    store.review().reject(lesion.lesion)

    store.amend(1, patient="ann")

    assert len(store.lesions("ann", status="rejected")) == 1
    assert len(store.corrections("ann")) == 1
    assert store.upkeep.status()["patients"] == 1


def test_exudate_added_to_later_visit_is_progression(
    store, healthy_photo, missed_exudate, tmp_path
):
    photo_path, (x, y), _ = missed_exudate
    retake_pixels = retake_image(load_image(healthy_photo), seed=0)
    retake_path = save_image(tmp_path / "retake.jpg", retake_pixels)
    store.ingest("ann", retake_path, date="2026-01-01")
    store.ingest("ann", photo_path, date="2026-06-01")

    store.review().add(2, x, y)

    (progress,) = store.progress("ann")
    assert progress.verdict == "progressed"
    assert progress.new == 1
    assert store.history("ann")[-1].machine_verdict == "stable"


def test_sharper_photo_of_same_visit_does_not_undo_rejection(first_photo, last_photo, tmp_path):
    retake_pixels = retake_image(load_image(last_photo), seed=1)
    blurred_pixels = cv2.GaussianBlur(retake_pixels, (0, 0), 1.5)
    blurred_path = save_image(tmp_path / "blurred.jpg", blurred_pixels)

    with tracker.Store() as store:
        store.ingest("ann", first_photo)
        store.ingest("ann", blurred_path, date="2026-06-01")
        lesion = get_largest_lesion(store, ["grown"])
        store.review().reject(lesion.lesion)
        sharp_photo = store.ingest("ann", last_photo)
        observations = store.observations("ann", lesion.lesion)

    assert [observation.status for observation in observations] == ["rejected"] * 2
    assert observations[-1].photo == sharp_photo.photo
