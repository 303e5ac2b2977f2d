"""End-to-end tracking of lesions across several visits, through `Store`."""

import numpy as np
import pytest
from helpers.image_files import add_shadow, load_image, retake_image, save_image

import tracker
from tracker.research.evaluation.tracking import compute_id_retention


@pytest.fixture
def store(tmp_path):
    """An empty SQLite store. Tracking does not depend on the database backend."""
    with tracker.Store(tmp_path / "clinic.db") as sqlite_store:
        yield sqlite_store


@pytest.fixture
def shadowed_photo(last_photo, last_analysis, tmp_path):
    """`last_photo` with a shadow over the fovea."""
    pixels = add_shadow(load_image(last_photo), last_analysis.fovea, 170)
    return save_image(tmp_path / "shadow.jpg", pixels)


def ingest_monthly_visits(store, *photos):
    for month, photo in enumerate(photos, start=1):
        assert store.ingest("ann", photo, date=f"2026-{month:02}-01").status == "stored"


def list_status_histories(store, **filters):
    """Return the sequence of statuses of each lesion of at least 0.006 mm²."""
    return [
        [observation.status for observation in store.observations("ann", lesion.lesion)]
        for lesion in store.lesions("ann", min_area_mm2=0.006, **filters)
    ]


def get_lesion_ids_by_position(store):
    """Map the (date, x, y) of each outlined observation to its lesion id."""
    lesion_ids = {}
    for lesion in store.lesions("ann"):
        for observation in store.observations("ann", lesion.lesion):
            if observation.photo:
                position = (observation.date, round(observation.x), round(observation.y))
                lesion_ids[position] = lesion.lesion
    return lesion_ids


def list_visit_areas(store):
    return [visit.area_mm2 for visit in store.history("ann")]


def save_retake(photo, output_directory):
    return save_image(output_directory / "retake.png", retake_image(load_image(photo), 0))


def test_simulated_lesions_retain_their_ids(populated_store, simulated_series):
    retained_count, total_count = compute_id_retention(populated_store, "ann", simulated_series)
    assert total_count >= 30
    assert retained_count / total_count >= 0.95


def test_merged_lesions_reference_present_merge_target(populated_store):
    merged_lesions = populated_store.lesions("ann", status="merged")
    present_ids = {lesion.lesion for lesion in populated_store.lesions("ann") if lesion.area_mm2}
    assert merged_lesions
    assert {lesion.merged_into for lesion in merged_lesions} <= present_ids


def test_parts_of_split_lesion_are_not_new(store, first_photo, last_photo):
    ingest_monthly_visits(store, last_photo, first_photo)
    parts = [lesion for lesion in store.lesions("ann") if lesion.split_from]
    assert parts
    assert "new" not in {part.status for part in parts}


def test_slow_growth_is_detected_against_baseline(populated_store):
    status_pairs = {
        (lesion.status, lesion.status_since_baseline) for lesion in populated_store.lesions("ann")
    }
    assert ("stable", "grown") in status_pairs


def test_resolved_lesion_recurs_under_its_original_id(store, first_photo, last_photo, tmp_path):
    ingest_monthly_visits(store, first_photo, last_photo, save_retake(first_photo, tmp_path))
    histories = list_status_histories(store, status="recurred")
    assert histories.count(["baseline", "resolved", "recurred"]) >= 4
    assert store.progress("ann")[0].verdict_since_baseline == "stable"


def test_temporary_occlusion_preserves_lesion_ids_and_total_area(
    store, last_photo, shadowed_photo, tmp_path
):
    ingest_monthly_visits(store, last_photo, shadowed_photo, save_retake(last_photo, tmp_path))
    areas_mm2 = list_visit_areas(store)
    assert areas_mm2 == pytest.approx([areas_mm2[0]] * 3, rel=0.08)
    shadowed_visit = store.history("ann")[1]
    assert shadowed_visit.area_carried_mm2 > 0.1
    assert shadowed_visit.coverage < 0.8
    assert {statuses[0] for statuses in list_status_histories(store)} == {"baseline"}


def test_lesion_that_cleared_while_occluded_is_resolved_at_next_clear_view(
    store, healthy_photo, last_photo, shadowed_photo, tmp_path
):
    healthy_retake = save_retake(healthy_photo, tmp_path)
    ingest_monthly_visits(store, healthy_photo, last_photo, shadowed_photo, healthy_retake)
    macular_lesions = store.lesions("ann", within_mm=3)
    statuses = {lesion.status for lesion in macular_lesions if lesion.peak_area_mm2 > 0.007}
    assert statuses == {"resolved"}
    assert store.history("ann")[-1].area_mm2 == 0


def test_overlap_of_two_photographs_at_one_visit_is_measured_once(
    store, first_photo, last_photo, last_analysis, tmp_path
):
    pixels = load_image(last_photo)
    fovea_x, fovea_y = last_analysis.fovea
    partial_photos = [
        save_image(tmp_path / f"{x}.jpg", add_shadow(pixels, (x, fovea_y), 150))
        for x in (fovea_x - 230, fovea_x + 230)
    ]
    store.ingest("ann", first_photo)
    results = store.ingest_many("ann", partial_photos, date="2026-06-01")
    assert [photo.status for photo in results] == ["stored"] * 2
    assert store.history("ann")[-1].area_mm2 == pytest.approx(last_analysis.area_mm2, rel=0.1)
    (eye_progress,) = store.progress("ann")
    assert eye_progress.verdict == "progressed"
    assert eye_progress.macula_compared > 0.95


def test_photograph_with_too_little_overlap_is_registered_through_intermediate(
    store, last_photo, tmp_path
):
    pixels = load_image(last_photo)
    left_crop = save_image(tmp_path / "left.jpg", pixels[:, :640])
    right_crop = save_image(tmp_path / "right.jpg", pixels[:, 600:])
    store.ingest("ann", left_crop, date="2026-01-01", eye="left")
    held_photo = store.ingest("ann", right_crop, date="2026-02-01", eye="left")
    assert held_photo.status == "held"
    assert "too little overlap" in held_photo.reason

    store.ingest("ann", last_photo, date="2026-03-01")
    assert {photo.status for photo in store.photos("ann")} == {"stored"}
    assert not store.lesions("ann", status=["new", "resolved"])


@pytest.mark.parametrize("seed", range(2))
def test_results_are_independent_of_ingest_order(seed, store, populated_store, simulated_series):
    previous_ids = {}
    for visit_index in np.random.default_rng(seed).permutation(len(simulated_series)):
        store.ingest("ann", simulated_series[visit_index].photograph)
        current_ids = get_lesion_ids_by_position(store)
        is_id_retained = [
            current_ids[position] == previous_ids[position]
            for position in previous_ids.keys() & current_ids.keys()
        ]
        if is_id_retained:
            assert np.mean(is_id_retained) > 0.9
        previous_ids = current_ids
    assert store.progress("ann") == populated_store.progress("ann")
    assert list_visit_areas(store) == list_visit_areas(populated_store)
