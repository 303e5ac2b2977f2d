"""Exports for clinical trials: endpoints, manifest columns and graders' masks."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers.cli import run_cli
from helpers.image_files import load_image, save_image

import tracker
from tracker.exports.tables import LEVELS
from tracker.research.datasets import list_cases

COMPARE_ARMS_SCRIPT = Path(__file__).parents[2] / "examples/compare_arms.py"


def export_json(store, output_directory, format="json", **options):
    output_path = output_directory / "export.json"
    store.export(output_path, format=format, **options)
    return json.loads(output_path.read_text(encoding="utf-8"))


def import_manifest(store, directory, photo_paths, arm):
    """Import `photo_paths` for patient ann, with a trial arm, details and a clinical value."""
    lines = ["patient,file,arm,Name,DOB,sex,HbA1c\n"]
    lines += [f"ann,{path},{arm},Zebedee,1961-05-14,M,9.4\n" for path in photo_paths]
    manifest_path = directory / "manifest.csv"
    manifest_path.write_text("".join(lines))
    return list(store.plan_import(manifest_path).run(workers=1))


def test_each_visit_has_endpoints_or_missing_reason(populated_store, ungradable_photo, tmp_path):
    populated_store.ingest("ann", ungradable_photo, date="2026-09-01", eye="left")
    populated_store.review(by="A. Okafor").sign_off("ann", "2026-06-01")
    rows = export_json(populated_store, tmp_path, level="endpoint")
    *measured_rows, held_row = rows
    assert [row["study_day"] for row in rows] == [0, 91, 182, 273, 365]
    assert [row["signed_by"] for row in measured_rows] == [None, None, None, "A. Okafor"]

    areas_mm2 = [visit.area_observed_mm2 for visit in populated_store.history("ann")]
    for row, area_mm2 in zip(measured_rows, areas_mm2, strict=True):
        assert row["area_observed_mm2"] == pytest.approx(area_mm2, abs=1e-5)
        assert row["change_from_baseline_mm2"] == pytest.approx(area_mm2 - areas_mm2[0], abs=1e-5)
        assert 0 < row["area_centre_mm2"] + row["area_inner_mm2"] <= row["area_grid_mm2"]
        assert row["area_grid_mm2"] <= area_mm2 + 1e-5
    assert held_row["area_observed_mm2"] is None
    assert held_row["missing_reason"] == "held_unmeasurable"


def test_corrected_manifest_updates_every_export_level(store, first_photo, last_photo, tmp_path):
    photo_paths = [first_photo, last_photo]
    import_manifest(store, tmp_path, photo_paths, arm="A")
    store.note("ann", "focal laser")
    results = import_manifest(store, tmp_path, photo_paths, arm="B")
    assert {result.reason for result in results} == {"Updated arm from 'A' to 'B'."}
    for level in LEVELS:
        rows = export_json(store, tmp_path, level=level)
        assert {row["arm"] for row in rows} == {"B"}, level
    assert [value.value for value in store.values("ann")] == [9.4, 9.4]


def test_patient_details_are_in_fhir_but_not_in_pseudonymized_exports(
    populated_store, first_photo, tmp_path
):
    import_manifest(populated_store, tmp_path, [first_photo], arm="A")
    populated_store.note("ann", "laser for Zebedee")
    bundle = export_json(populated_store, tmp_path, format="fhir")
    patient = bundle["entry"][0]["resource"]
    assert patient["name"][0]["text"] == "Zebedee"
    assert patient["birthDate"] == "1961-05-14"
    assert patient["gender"] == "male"

    option_sets = [{"level": level} for level in LEVELS]
    option_sets.append({"format": "fhir"})
    for options in option_sets:
        content = export_json(populated_store, tmp_path, pseudonymize=True, **options)
        for detail in ("Zebedee", "1961-", "male"):
            assert detail not in json.dumps(content), options
    with pytest.raises(tracker.InputError, match="identifies people"):
        populated_store.export(tmp_path / "export.csv", pseudonymize=True, keep=["DOB"])


def test_grader_mask_is_measured_and_exported_for_training_after_sign_off(
    store, simulated_series, database_url, tmp_path
):
    photo = store.ingest("ann", simulated_series[-1].photograph, date="2026-06-01")
    store.ingest("ann", simulated_series[0].photograph, date="2025-06-01")
    grader_mask = load_image(simulated_series[-1].labels) > 0
    grader_mask[:, 700:] = False
    mask_path = save_image(tmp_path / "mask.png", grader_mask * np.uint8(255))
    run_cli("review", "mask", photo.photo, mask_path, "--db", database_url)
    assert 0 < store.history("ann")[-1].area_observed_mm2 < 0.9 * photo.area_mm2

    store.review().sign_off("ann", "2026-06-01")
    store.export(tmp_path / "training.zip", format="training")
    dataset_directory = tmp_path / "dataset"
    with zipfile.ZipFile(tmp_path / "training.zip") as archive:
        archive.extractall(dataset_directory)
    (case,) = list_cases(dataset_directory)
    exported_mask = load_image(case.mask) > 0
    intersection_px = (exported_mask & grader_mask).sum()
    union_px = (exported_mask | grader_mask).sum()
    assert intersection_px / union_px > 0.9

    store.review().undo(store.corrections("ann")[0].correction)
    assert store.history("ann")[-1].area_observed_mm2 == pytest.approx(photo.area_mm2, rel=0.02)


@pytest.mark.parametrize(
    ("size_px", "expected_message"),
    [(100, "Save the mask at the photograph's size"), (1411, "inverted")],
)
def test_invalid_mask_is_rejected(size_px, expected_message, populated_store, tmp_path):
    mask_path = save_image(tmp_path / "mask.png", np.full((size_px, size_px), 255, np.uint8))
    with pytest.raises(tracker.InputError, match=expected_message):
        populated_store.review().mask(4, mask_path)


def test_compare_arms_example_gives_duplicate_eye_no_weight(tmp_path):
    changes_mm2 = np.random.default_rng(0).normal([[0], [-1]], 0.5, (2, 20))  # [arm, patient]

    def run_example(eyes):
        """Return the output line that has the difference and its confidence interval."""
        lines = ["patient,eye,study_day,change_from_baseline_mm2,arm\n"]
        for arm, arm_changes_mm2 in zip("AB", changes_mm2, strict=True):
            for patient_index, change_mm2 in enumerate(arm_changes_mm2):
                lines += [f"{arm}{patient_index},{eye},360,{change_mm2},{arm}\n" for eye in eyes]
        endpoints_path = tmp_path / "endpoints.csv"
        endpoints_path.write_text("".join(lines))
        command = [sys.executable, COMPARE_ARMS_SCRIPT, endpoints_path, "arm", "365"]
        return subprocess.check_output(command, text=True).splitlines()[-1]

    one_eye_result = run_example(["left"])
    assert run_example(["left", "right"]) == one_eye_result
    expected_difference_mm2 = changes_mm2[1].mean() - changes_mm2[0].mean()
    assert f"B less A: {expected_difference_mm2:+.3f}" in one_eye_result
