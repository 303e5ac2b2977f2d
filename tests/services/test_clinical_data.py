"""A patient's details and clinical values."""

import datetime as dt

import pytest
from helpers.cli import run_cli, run_cli_json
from helpers.image_files import load_image, write_dicom

from tracker import InputError, NotFoundError


def test_dicom_details_are_searchable_and_overridden_by_manual_entry(store, first_photo, tmp_path):
    tags = {"PatientName": "Lopez^María", "PatientBirthDate": "19610514", "PatientSex": "F"}
    dicom_path = write_dicom(tmp_path / "a", load_image(first_photo), **tags)
    store.ingest("p1", dicom_path)

    details = store.details("p1")
    assert details.name == "Lopez, María"
    assert details.born == dt.date(1961, 5, 14)
    assert details.sex == "female"
    assert [row.patient for row in store.patients(search="MARÍA")] == ["p1"]

    assert store.details("p1", name="Ruiz, María").name == "Ruiz, María"
    assert store.details("p1", name="").name == "Lopez, María"


def test_dicom_patient_name_moves_with_photo(store, first_photo, right_eye_photo, tmp_path):
    store.ingest("p1", right_eye_photo, date="2026-01-01")
    dicom_path = write_dicom(tmp_path / "a", load_image(first_photo), PatientName="Lopez")
    photo_id = store.ingest("p1", dicom_path).photo

    store.amend(photo_id, patient="p2")

    assert store.details("p1").name is None
    assert store.details("p2").name == "Lopez"


def test_erase_leaves_no_details_or_values_in_database_files(populated_store, tmp_path):
    populated_store.details("ann", name="Zebedee Quince")
    populated_store.values("ann", {"xanthine": "3mg"})

    populated_store.erase("ann")

    database_paths = tmp_path.glob("default.db*")
    content = b"".join(path.read_bytes() for path in database_paths).lower()
    assert b"zebedee" not in content
    assert b"xanthine" not in content


def test_values_are_stored_atomically_and_once_per_date(store, first_photo):
    store.ingest("ann", first_photo)
    with pytest.raises(InputError, match="hba1c"):
        store.values("ann", {"acuity": "6/6", "hba1c": "94%"})

    store.values("ann", {"hba1c": "4.9%", "thickness": "412um"}, date="2026-01-01")
    (corrected_value,) = store.values("ann", {"hba1c": "9.4%"}, date="2026-01-01")
    actual_values = [(value.name, value.value, value.eye) for value in store.values("ann")]
    assert actual_values == [("hba1c", 9.4, None), ("thickness", 412, "left")]

    store.delete_value("ann", corrected_value.id)
    with pytest.raises(NotFoundError):
        store.delete_value("ann", corrected_value.id)


def test_listing_values_with_invalid_date_raises_even_if_there_are_none(populated_store):
    assert populated_store.values("ann") == []
    with pytest.raises(InputError, match="not a date"):
        populated_store.values("ann", date="2026-02-30")


def test_per_eye_value_requires_side_if_patient_has_two_eyes(populated_store, right_eye_photo):
    populated_store.ingest("ann", right_eye_photo)

    result = run_cli("values", "ann", "acuity=6/12", status=1)
    assert "--eye" in result.stderr

    rows = run_cli_json("values", "ann", "acuity=6/12", "--eye", "right")
    assert rows[0]["text"] == "6/12"
