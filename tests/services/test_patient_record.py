"""Every query, export and report presents the same stored record of an eye."""

import json
import re
from dataclasses import replace

import pytest
from helpers.image_files import load_image, retake_image, save_image

import tracker
from tracker import formatting
from tracker.records import ENDED_STATUSES, EXCLUDED_STATUSES

# Three real photographs of one eye, relative to the data directory.
REAL_PHOTO_PATHS = (
    "pairs/images/train_339.jpg",
    "pairs/images/train_354.jpg",
    "idrid/images/IDRiD_55.jpg",
)


def export_rows(store, level, output_directory):
    export_path = output_directory / "export.json"
    store.export(export_path, format="json", level=level)
    return json.loads(export_path.read_text(encoding="utf-8"))


def render_report(store, output_directory):
    report_path = output_directory / "report.html"
    store.report("ann", report_path)
    return report_path.read_text(encoding="utf-8")


def get_first_change_map(store):
    eye_record = store.record("ann").eye(None)
    return eye_record.intervals[0].change_map


def assert_metrics_consistent(store, output_directory):
    """Assert that the queries, exports and report of patient ann agree with the history."""
    history = store.history("ann")
    visits_by_date = {str(visit.date): visit for visit in history}

    photos = store.photos("ann")
    photo_metrics = {(photo.date, photo.lesion_count, photo.area_mm2) for photo in photos}
    visit_metrics = {(visit.date, visit.lesion_count, visit.area_mm2) for visit in history}
    assert photo_metrics == visit_metrics

    total_area_mm2 = sum(lesion.area_mm2 for lesion in store.lesions("ann"))
    assert total_area_mm2 == pytest.approx(history[-1].area_mm2)

    assert_observations_match(export_rows(store, "observation", output_directory), visits_by_date)
    assert_fields_match(export_rows(store, "field", output_directory), visits_by_date)
    assert_intervals_match(export_rows(store, "interval", output_directory), visits_by_date)

    (progress,) = store.progress("ann")
    assert progress.area_before_mm2 == history[-2].area_mm2
    assert progress.area_after_mm2 == history[-1].area_mm2
    assert progress.new == len(store.lesions("ann", status=["new", "recurred"]))

    report_html = render_report(store, output_directory)
    for ledger_line in formatting.format_ledger(progress):
        assert ledger_line.replace("→", "to") in report_html


def assert_observations_match(observation_rows, visits_by_date):
    unmeasured_statuses = (*ENDED_STATUSES, *EXCLUDED_STATUSES)
    measured_rows = [row for row in observation_rows if row["status"] not in unmeasured_statuses]
    for date, visit in visits_by_date.items():
        areas_mm2 = [row["area_mm2"] for row in measured_rows if row["date"] == date]
        assert len(areas_mm2) == visit.lesion_count
        assert sum(areas_mm2) == pytest.approx(visit.area_mm2, abs=1e-3)


def assert_fields_match(field_rows, visits_by_date):
    for date, visit in visits_by_date.items():
        areas_mm2 = [row["area_mm2"] or 0 for row in field_rows if row["date"] == date]
        assert sum(areas_mm2) == pytest.approx(visit.area_mm2, abs=1e-4)


def assert_intervals_match(interval_rows, visits_by_date):
    for row in interval_rows:
        visit_before = visits_by_date[row["from"]]
        visit_after = visits_by_date[row["to"]]
        assert row["count_before"] == visit_before.lesion_count
        assert row["count_after"] == visit_after.lesion_count

        area_change_mm2 = row["gained_mm2"] - row["lost_mm2"] + row["remeasured_mm2"]
        area_after_mm2 = visit_before.area_mm2 + area_change_mm2
        assert area_after_mm2 == pytest.approx(visit_after.area_mm2, abs=1e-5)

        count_change = (
            row["new"] - row["resolved"] + row["split"] - row["merged"] + row["remeasured_count"]
        )
        assert visit_before.lesion_count + count_change == visit_after.lesion_count


def test_real_eye_has_consistent_metrics_and_earlier_visits_do_not_change(
    store, data_directory, tmp_path
):
    history = []
    for year, relative_path in enumerate(REAL_PHOTO_PATHS, start=2020):
        photo = store.ingest("ann", data_directory / relative_path, date=f"{year}-01-01")
        *earlier_visits, latest_visit = store.history("ann")
        assert earlier_visits == history
        assert photo.lesion_count == latest_visit.lesion_count
        store.review().sign_off("ann", photo.date)
        history = store.history("ann")

    assert [visit.verdict for visit in history] == [None, "progressed", "stable"]
    assert [visit.revised for visit in history] == [False, False, False]
    assert history[2].area_mm2 == pytest.approx(history[1].area_mm2, rel=0.02)
    assert history[1].area_mm2 == pytest.approx(history[1].area_observed_mm2, rel=0.1)
    assert_metrics_consistent(store, tmp_path)


def test_rejecting_grown_plaque_removes_it_from_gain_and_change_map(data_directory, tmp_path):
    with tracker.Store() as store:
        for year, relative_path in enumerate(REAL_PHOTO_PATHS[:2], start=2020):
            store.ingest("ann", data_directory / relative_path, date=f"{year}-01-01")
        plaque = store.lesions("ann", status="grown", sort="area")[0]
        progress_before = store.progress("ann")[0]
        change_map_before = get_first_change_map(store)

        store.review().reject(plaque.lesion)

        progress_after = store.progress("ann")[0]
        assert progress_after.gained_mm2 < progress_before.gained_mm2 - 0.05
        expected_area_mm2 = progress_before.area_after_mm2 - plaque.area_mm2
        assert progress_after.area_after_mm2 == pytest.approx(expected_area_mm2, rel=0.02)
        assert progress_after.count_after == progress_before.count_after - 1
        observations = store.observations("ann", plaque.lesion)
        assert {observation.status for observation in observations} == {"rejected"}
        change_map_after = get_first_change_map(store)
        assert len(change_map_after.gained) < len(change_map_before.gained)
        assert_metrics_consistent(store, tmp_path)


def test_simulated_eye_has_consistent_metrics_between_any_two_visits(
    populated_store, simulated_series, tmp_path
):
    assert_metrics_consistent(populated_store, tmp_path)

    history = populated_store.history("ann")
    (progress,) = populated_store.progress("ann", start=simulated_series[1].date)
    assert progress.area_before_mm2 == history[1].area_mm2
    assert progress.area_after_mm2 == history[3].area_mm2
    assert progress.verdict == "progressed"


def test_formatted_ledger_terms_sum_to_formatted_total(populated_store):
    progress = populated_store.progress("ann")[0]
    for ledger_line in formatting.format_ledger(progress):
        normalized_line = ledger_line.replace("−", "-").replace("mm²", "")
        numbers = [float(text) for text in re.findall(r"-?[\d.]+", normalized_line)]
        total_before, total_after, *terms = numbers
        assert len(terms) > 1
        assert total_before + sum(terms) == pytest.approx(total_after)


def test_report_and_export_run_no_tracking_or_registration(populated_store, tmp_path, monkeypatch):
    monkeypatch.delattr("tracker.progression.pipeline.TrackingHistory")
    monkeypatch.delattr("tracker.progression.pipeline.build_eye_map")

    report_html = render_report(populated_store, tmp_path)
    populated_store.export(tmp_path / "masks.zip", format="masks")

    assert "Progressed since the baseline, 2025-09-01" in report_html


def test_recomputed_interval_equals_stored_interval(populated_store):
    patient_record = populated_store.record("ann")
    eye_record = patient_record.eye("left")
    stored = eye_record.find_interval(0, 3)
    record_without_intervals = replace(eye_record, intervals=[])

    recomputed = patient_record.get_interval(record_without_intervals, 0, 3)

    assert eye_record.rules == 2
    assert recomputed.interval == stored.interval
    assert recomputed.change_map == stored.change_map


def test_retakes_of_unchanged_eye_are_stable(store, last_photo, tmp_path):
    for year in range(2020, 2024):
        retake_pixels = retake_image(load_image(last_photo), seed=year)
        retake_path = save_image(tmp_path / f"{year}.jpg", retake_pixels)
        store.ingest("ann", retake_path, date=f"{year}-01-01")

    first_visit, *later_visits = store.history("ann")
    assert {visit.verdict for visit in later_visits} == {"stable"}
    later_areas_mm2 = [visit.area_mm2 for visit in later_visits]
    assert later_areas_mm2 == pytest.approx([first_visit.area_mm2] * 3, rel=0.02)
    assert len(store.lesions("ann")) <= 1.05 * first_visit.lesion_count


@pytest.mark.parametrize("has_corrections", [False, True])
def test_incremental_update_equals_full_rebuild(
    has_corrections, store, simulated_series, monkeypatch
):
    for visit in simulated_series[:2]:
        store.ingest("ann", visit.photograph)
    if has_corrections:
        second_largest_lesion = store.lesions("ann", sort="area")[1]
        store.review().reject(second_largest_lesion.lesion)
        store.review().reset_baseline("ann", simulated_series[1].date)

    # Only a full rebuild calls `assign_lesion_ids`, so these ingests must be incremental.
    with monkeypatch.context() as patch:
        patch.delattr("tracker.progression.record_builder.assign_lesion_ids")
        for visit in simulated_series[2:]:
            store.ingest("ann", visit.photograph)
    incremental_record = store.record("ann").eye(None)

    # Adding and undoing a decision rebuilds the record from the same inputs.
    (decision,) = store.review().reset_baseline("ann", simulated_series[3].date)
    store.review().undo(decision.correction)
    assert store.record("ann").eye(None) == incremental_record
