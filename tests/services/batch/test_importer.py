"""The result of each file in an import of a directory or a manifest."""

import os
import re
import shutil

import pytest
from helpers.cli import run_cli, run_cli_json
from helpers.image_files import load_image, replace_dicom_tags, write_dicom


def run_import(*args, status=0):
    """Run `tracker import`, and return each file's (patient, status) by file name."""
    rows = run_cli_json("import", *args, status=status)
    return {os.path.basename(row["file"]): (row["patient"], row["status"]) for row in rows}


def test_directory_import_reports_every_file_except_system_files(
    tmp_path, first_photo, last_photo, other_patient_photo, right_eye_photo
):
    archive = tmp_path / "archive"
    (archive / "007/deep").mkdir(parents=True)
    (archive / "7").mkdir()
    shutil.copy(first_photo, archive / "007")
    shutil.copy(last_photo, archive / "007/deep/undated.jpg")
    shutil.copy(right_eye_photo, archive / "top_level.jpg")
    write_dicom(
        archive / "IM1", load_image(other_patient_photo), PatientID="MRN9", StudyDate="20260105"
    )
    for relative_path in ("7/notes.txt", "7/Thumbs.db", "7/._x.jpg", ".DS_Store"):
        (archive / relative_path).write_text("x")

    dry_run_result = run_cli("import", archive, "--dry-run", status=1)
    assert "'007', '7'" in dry_run_result.stderr
    assert not (tmp_path / "default.db").exists()

    rows = run_cli_json("import", archive, status=1)
    statuses_by_file_name = {os.path.basename(row["file"]): row["status"] for row in rows}
    assert statuses_by_file_name == {
        first_photo.name: "stored",
        "undated.jpg": "held",
        "top_level.jpg": "refused",
        "IM1": "stored",
        "notes.txt": "refused",
    }
    assert {row["patient"] for row in run_cli_json("patients")} == {"007", "MRN9"}

    held_row = run_cli_json("photos", "--status", "held")[0]
    amended_row = run_cli_json("amend", held_row["photo"], "--date", "2026-06-01")[0]
    assert amended_row["status"] == "stored"


def test_reported_statuses_are_those_at_end_of_import(
    first_photo, last_photo, other_patient_photo, tmp_path
):
    manifest_lines = [
        "patient,file,date",
        f"ann,{last_photo},",
        f"ann,{other_patient_photo},2020-01-01",
        f"ann,{first_photo},",
    ]
    manifest_path = tmp_path / "manifest.csv"
    manifest_path.write_text("\n".join(manifest_lines))

    rows = run_cli_json("import", manifest_path, status=3)

    assert [row["status"] for row in rows] == ["stored", "held", "stored"]


def test_directory_names_on_dicom_media_are_not_patient_ids(
    first_photo, last_photo, other_patient_photo, tmp_path
):
    media = tmp_path / "media"
    write_dicom(media / "IMAGES/a", load_image(first_photo), PatientID="MRN1", StudyDate="20260105")
    write_dicom(
        media / "PT000001/ST1/b", load_image(last_photo), PatientID="MRN1", StudyDate="20260601"
    )
    write_dicom(media / "PT000002/c", load_image(other_patient_photo), StudyDate="20260601")
    (media / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    shutil.copy(other_patient_photo, media / "PT000001/preview.jpg")

    assert run_import(media, status=1) == {
        "a": ("MRN1", "stored"),
        "b": ("MRN1", "stored"),
        "c": (None, "refused"),
        "preview.jpg": (None, "refused"),
    }


def test_dicom_file_is_assigned_to_patient_with_same_dicom_identity(
    first_photo, last_photo, tmp_path
):
    identity_tags = {"PatientID": "MRN1", "PatientName": "Lopez^Maria"}
    first_path = write_dicom(
        tmp_path / "a", load_image(first_photo), StudyDate="20260105", **identity_tags
    )
    run_cli("ingest", "ann", first_path)
    same_identity_path = write_dicom(
        tmp_path / "in/b", load_image(last_photo), StudyDate="20260601", **identity_tags
    )
    other_name_path = replace_dicom_tags(
        same_identity_path, tmp_path / "other/c", PatientName="Doe^Jo", SOPInstanceUID="1.2.3"
    )

    assert run_import(other_name_path.parent, "--dry-run") == {"c": ("MRN1", "ready")}
    assert run_import(same_identity_path.parent) == {"b": ("ann", "stored")}


@pytest.mark.parametrize("options", [["--dry-run"], []])
def test_same_file_or_instance_is_refused_for_second_patient(
    options, first_photo, last_photo, tmp_path
):
    dicom_path = write_dicom(tmp_path / "original", load_image(last_photo), StudyDate="20260105")
    replace_dicom_tags(dicom_path, tmp_path / "retagged", InstitutionName="Elsewhere")
    copy_path = shutil.copy(first_photo, tmp_path / "copy.jpg")
    manifest_lines = [
        "patient,file,date",
        f"a,{first_photo},",
        f"b,{copy_path},2026-01-05",
        "c,original,",
        "d,retagged,",
    ]
    manifest_path = tmp_path / "manifest.csv"
    manifest_path.write_text("\n".join(manifest_lines))

    rows = run_cli_json("import", manifest_path, *options, status=1)

    for duplicate_rows in (rows[:2], rows[2:]):
        (refused_row,) = [row for row in duplicate_rows if row["status"] == "refused"]
        assert re.search(r"(also listed|already stored) under", refused_row["reason"])
