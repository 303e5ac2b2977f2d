"""Export FHIR bundles."""

import base64
import json
import re

import pytest
from fhir.resources.R4B.bundle import Bundle
from helpers.image_files import load_image, write_dicom

import tracker


def export_resources(store, output_directory, **options):
    """Export a bundle, validate it, and return its resources as dictionaries."""
    output_path = output_directory / "bundle"
    store.export(output_path, format="fhir", **options)
    bundle_json = output_path.read_text(encoding="utf-8")
    Bundle.model_validate_json(bundle_json)
    return [entry["resource"] for entry in json.loads(bundle_json)["entry"]]


def get_value_code(observation):
    return observation["valueCodeableConcept"]["coding"][0]["code"]


def test_bundle_is_valid_and_references_resolve(populated_store, healthy_photo, tmp_path):
    populated_store.ingest("bob", healthy_photo)
    populated_store.export(tmp_path / "bundle.json", format="fhir")
    bundle_json = (tmp_path / "bundle.json").read_text(encoding="utf-8")
    bundle = Bundle.model_validate_json(bundle_json)
    resource_types = [type(entry.resource).__name__ for entry in bundle.entry]
    assert resource_types.count("Patient") == 2
    assert resource_types.count("Observation") == 35
    assert resource_types.count("DiagnosticReport") == 5

    referenced_urls = set(re.findall(r'"reference": "(.*?)"', bundle_json))
    assert referenced_urls <= {entry.fullUrl for entry in bundle.entry}
    area_quantity = bundle.entry[1].resource.valueQuantity
    expected_area_mm2 = populated_store.history("ann")[0].area_mm2
    assert area_quantity.code == "mm2"
    assert float(area_quantity.value) == pytest.approx(expected_area_mm2, abs=1e-6)


def test_resource_ids_are_stable_and_differ_when_pseudonymized(populated_store, tmp_path):
    def export_ids(**options):
        resources = export_resources(populated_store, tmp_path, pdf=False, **options)
        return [resource["id"] for resource in resources]

    original_ids = export_ids()
    assert len(set(original_ids)) == len(original_ids)
    populated_store.review().reject(populated_store.lesions("ann")[0].lesion)
    populated_store.rename("ann", "anne")
    assert export_ids() == original_ids
    assert export_ids(patient="anne") == original_ids

    pseudonymized_ids = export_ids(pseudonymize=True)
    assert export_ids(pseudonymize=True) == pseudonymized_ids
    assert set(pseudonymized_ids).isdisjoint(original_ids)


def test_bundle_contains_identifiers_codes_and_pdf(first_photo, last_photo, tmp_path):
    dicom_path = write_dicom(
        tmp_path / "photo",
        load_image(last_photo),
        AccessionNumber="A-77",
        PatientID="MRN1",
        IssuerOfPatientID="NORTH SITE",
    )
    with tracker.Store() as store:
        store.ingest("ann", first_photo)
        store.ingest("ann", dicom_path)
        patient, *resources = export_resources(store, tmp_path, identifier_system="urn:clinic:ids")
        (progress,) = store.progress("ann")
        pseudonymized_resources = export_resources(store, tmp_path, pseudonymize=True)

    identifiers = [(entry["system"], entry["value"]) for entry in patient["identifier"]]
    assert identifiers == [
        ("urn:clinic:ids", "ann"),
        ("urn:exudate-tracker:issuer:NORTH%20SITE", "MRN1"),
    ]
    involvement_observation, flag_observation, latest_report = resources[-3:]
    assert get_value_code(involvement_observation) == progress.involvement
    assert get_value_code(flag_observation) == progress.flag
    assert progress.flag == "within_500um"
    assert latest_report["basedOn"][0]["identifier"]["value"] == "A-77"
    assert base64.b64decode(latest_report["presentedForm"][0]["data"]).startswith(b"%PDF")

    first_flag_observation, first_report = resources[6:8]
    assert first_flag_observation["dataAbsentReason"]["coding"][0]["code"] == "not-applicable"
    assert "presentedForm" not in first_report  # The PDF describes only the latest visit.
    assert not re.search("presentedForm|MRN1|A-77|NORTH", json.dumps(pseudonymized_resources))
