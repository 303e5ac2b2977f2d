"""Export tables and masks, with and without pseudonymization."""

import csv
import datetime as dt
import io
import json
import re
import zipfile
from pathlib import Path

import pytest
from fhir.resources.R4B.bundle import Bundle
from helpers.image_files import load_image

import tracker
from tracker.exports.tables import LEVELS


def export_rows(store, output_directory, **options):
    output_path = output_directory / "export.json"
    store.export(output_path, format="json", **options)
    return json.loads(output_path.read_text(encoding="utf-8"))


def to_csv_row(json_row):
    return {column: "" if value is None else str(value) for column, value in json_row.items()}


@pytest.mark.parametrize("level", LEVELS)
def test_csv_matches_json_and_every_column_is_documented(level, populated_store, tmp_path):
    populated_store.values("ann", {"hba1c": "9.4%"})
    populated_store.note("ann", "focal laser")
    json_rows = export_rows(populated_store, tmp_path, level=level)
    populated_store.export(tmp_path / "export.csv", "ann", level=level)
    with (tmp_path / "export.csv").open(encoding="utf-8") as csv_file:
        csv_rows = list(csv.DictReader(csv_file))
    assert json_rows != []
    assert csv_rows == [to_csv_row(row) for row in json_rows]

    data_dictionary = (Path(__file__).parents[2] / "docs/exports.md").read_text(encoding="utf-8")
    documented_columns = set(re.findall(r"`(\w+)`", data_dictionary))
    assert set(json_rows[0]) <= documented_columns


def test_field_and_observation_areas_sum_to_visit_area(populated_store, tmp_path):
    field_rows = export_rows(populated_store, tmp_path, level="field")
    observation_rows = export_rows(populated_store, tmp_path, level="observation")
    included_rows = [row for row in observation_rows if row["status"] != "questionable"]
    for visit in populated_store.history("ann"):
        field_total_mm2 = sum(row["area_mm2"] for row in field_rows if row["visit"] == visit.visit)
        assert field_total_mm2 == pytest.approx(visit.area_mm2, abs=1e-4)
        observation_total_mm2 = sum(
            row["area_mm2"] or 0 for row in included_rows if row["visit"] == visit.visit
        )
        expected_mm2 = visit.area_mm2 - visit.area_carried_mm2
        assert observation_total_mm2 == pytest.approx(expected_mm2, abs=1e-4)


def test_masks_reflect_corrections_and_escape_patient_id_in_path(
    populated_store, last_analysis, tmp_path
):
    populated_store.amend(4, patient="../x")
    rejected_lesion = populated_store.lesions("../x", sort="area")[0]
    populated_store.review().reject(rejected_lesion.lesion)
    populated_store.export(tmp_path / "masks.zip", "../x", format="masks")
    with zipfile.ZipFile(tmp_path / "masks.zip") as archive:
        member_names = archive.namelist()
        assert member_names == ["%2E%2E%2Fx/2026-06-01_left_4.png"]
        mask = load_image(io.BytesIO(archive.read(member_names[0])))
    actual_fraction = mask.sum() / last_analysis.mask.sum()
    expected_fraction = 1 - rejected_lesion.area_mm2 / last_analysis.area_mm2
    assert actual_fraction == pytest.approx(expected_fraction, abs=0.02)


def test_pseudonyms_and_date_shifts_are_stable_and_identifiers_are_removed(
    store, first_photo, last_photo, tmp_path
):
    manifest_path = tmp_path / "manifest.csv"
    manifest_path.write_text(
        f"patient,file,Name,arm\n=1+1,{first_photo},Zebedee,@A\n=1+1,{last_photo},Zebedee,@A\n"
    )
    results = store.plan_import(manifest_path).run(workers=1)
    assert [result.status for result in results] == ["stored"] * 2
    identified_path = tmp_path / "identified.csv"
    store.export(identified_path)
    assert re.search(r"^'=1\+1,.*,Zebedee,'@A$", identified_path.read_text(), re.MULTILINE)

    visit_rows = export_rows(store, tmp_path, pseudonymize=True, keep=["arm"])
    interval_row = export_rows(store, tmp_path, pseudonymize=True, level="interval")[0]
    assert interval_row["patient"] == visit_rows[0]["patient"]
    assert interval_row["from"] == visit_rows[0]["date"]
    assert interval_row["to"] == visit_rows[1]["date"]
    start_date = dt.date.fromisoformat(interval_row["from"])
    end_date = dt.date.fromisoformat(interval_row["to"])
    assert (end_date - start_date).days == 273
    assert visit_rows[0]["arm"] == "@A"
    assert visit_rows[0]["date"] < "2025-09-01"
    assert not re.search(r"Zebedee|1\+1", json.dumps([visit_rows, interval_row]))


def test_empty_database_exports_valid_empty_files(tmp_path):
    bundle_path = tmp_path / "bundle.json"
    with tracker.Store() as store:
        assert export_rows(store, tmp_path) == []
        store.export(bundle_path, format="fhir")
    assert Bundle.model_validate_json(bundle_path.read_text()).entry is None


def test_failed_export_preserves_existing_file_and_leaves_no_temporary_file(
    populated_store, tmp_path
):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    output_path = output_directory / "export.csv"
    output_path.write_text("old")
    with pytest.raises(tracker.NotFoundError):
        populated_store.export(output_path, "nobody")
    assert list(output_directory.iterdir()) == [output_path]
    assert output_path.read_text() == "old"
