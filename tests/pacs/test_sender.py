"""Send reports to a DICOM archive."""

import pytest
import trustme
from helpers.cli import run_cli, run_cli_json, wait_until
from helpers.image_files import load_image, write_dicom
from pydicom import Dataset

import tracker
from tracker.pacs.reporting import prepare_report


def build_issuer_tags():
    qualifiers = Dataset()
    qualifiers.UniversalEntityID = "1.2.3.4"
    qualifiers.UniversalEntityIDType = "ISO"
    return {"IssuerOfPatientID": "NORTH", "IssuerOfPatientIDQualifiersSequence": [qualifiers]}


@pytest.fixture
def study_paths(first_photo, last_photo, tmp_path):
    """Two DICOM files of patient MRN1, in different studies."""
    studies = [(1, first_photo, "20260105"), (2, last_photo, "20260601")]
    return [
        write_dicom(
            tmp_path / f"IM{study_number}",
            load_image(photo_path),
            PatientID="MRN1",
            PatientName="Zoë^李",
            StudyInstanceUID=f"1.2.3.{study_number}",
            SeriesInstanceUID=f"1.2.3.{study_number}.1",
            StudyDate=study_date,
            AccessionNumber=f"A-{study_number}",
            **build_issuer_tags(),
        )
        for study_number, photo_path, study_date in studies
    ]


def list_predecessor_uids(report):
    return [
        study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for study in report.get("PredecessorDocumentsSequence", [])
    ]


def test_report_is_stored_in_source_study_and_revision_references_predecessor(
    orthanc, store, database_url, study_paths
):
    def send_report():
        return run_cli_json("pacs", "send", "ann", "--to", orthanc.address, "--db", database_url)[0]

    orthanc.start_server()
    for path in reversed(study_paths):
        store.ingest("ann", path)
        orthanc.http_client.post("/instances", content=path.read_bytes())
    first_result = send_report()
    repeated_result = send_report()
    assert repeated_result["instance_uid"] == first_result["instance_uid"]

    store.review().reject(store.lesions("ann")[0].lesion)
    store.review().sign_off("ann", "2026-06-01")
    send_report()
    draft_report, signed_report = orthanc.fetch_reports()
    assert len(orthanc.http_client.get("/patients").json()) == 1
    assert len(orthanc.http_client.get("/studies").json()) == 2
    assert draft_report.PatientID == "MRN1"
    assert draft_report.PatientName == "Zoë^李"
    assert draft_report.IssuerOfPatientID == "NORTH"
    assert draft_report.IssuerOfPatientIDQualifiersSequence[0].UniversalEntityID == "1.2.3.4"
    assert draft_report.VerificationFlag == "UNVERIFIED"
    assert list_predecessor_uids(draft_report) == []
    assert signed_report.StudyInstanceUID == "1.2.3.2"
    assert signed_report.AccessionNumber == "A-2"
    assert signed_report.VerificationFlag == "VERIFIED"
    assert list_predecessor_uids(signed_report) == [draft_report.SOPInstanceUID]

    store.remove(store.photos("ann")[-1].photo)
    send_report()
    earlier_visit_report = orthanc.fetch_reports()[-1]
    assert earlier_visit_report.AccessionNumber == "A-1"
    assert list_predecessor_uids(earlier_visit_report) == [signed_report.SOPInstanceUID]


def test_visit_without_study_gets_stable_study_uid(orthanc, study_paths, last_photo):
    orthanc.start_server()
    with tracker.Store() as store:
        store.ingest("ann", study_paths[0])
        store.ingest("ann", last_photo)
        run_cli("pacs", "send", "ann", "--to", orthanc.address)
        store.note("ann", "Review soon.", kind="comment")
        run_cli("pacs", "send", "ann", "--to", orthanc.address)
    first_report, second_report = orthanc.fetch_reports()
    assert first_report.StudyInstanceUID == second_report.StudyInstanceUID
    assert first_report.StudyInstanceUID != "1.2.3.1"
    assert first_report.PatientID == "MRN1"
    assert first_report.StudyDate == "20260601"
    assert first_report.AccessionNumber == ""


def test_report_of_reassigned_photo_omits_original_identifiers(orthanc, study_paths):
    with tracker.Store() as store:
        photo = store.ingest("MRN1", study_paths[0])
        store.amend(photo.photo, patient="MRN2")
        assert store.details("MRN2").name is None
    orthanc.start_server()
    run_cli("pacs", "send", "MRN2", "--to", orthanc.address)
    (report,) = orthanc.fetch_reports()
    assert report.PatientID == "MRN2"
    assert report.PatientName == ""
    assert report.AccessionNumber == ""
    assert report.StudyInstanceUID != "1.2.3.1"


def test_listener_sends_signed_reports_when_archive_becomes_available(
    listener_factory, orthanc, study_paths
):
    listener = listener_factory("--send-to", orthanc.address)
    with tracker.Store() as store:
        store.ingest("MRN1", study_paths[0])
        store.review().sign_off("MRN1", "2026-01-05")
        wait_until(lambda: "does not answer" in listener.read_log())
        assert "1 report not yet in the archive" in run_cli("patients").stderr
        listener.send_sigkill()

        store.ingest("MRN1", study_paths[1])
        orthanc.start_server()
        listener = listener_factory("--send-to", orthanc.address)
        wait_until(lambda: "is in ARCHIVE" in listener.read_log())
        assert [report.AccessionNumber for report in orthanc.fetch_reports()] == ["A-1"]
        listener.send_sigkill()

        store.review().sign_off("MRN1", "2026-06-01")
        listener = listener_factory("--send-to", orthanc.address)
        wait_until(lambda: "is in ARCHIVE" in listener.read_log())
    reports = orthanc.fetch_reports()
    assert [report.AccessionNumber for report in reports] == ["A-1", "A-2"]
    assert [list_predecessor_uids(report) for report in reports] == [[], []]
    assert [bool(row["sent_at"]) for row in run_cli_json("pacs", "reports")] == [True, True]


def test_report_is_queued_only_while_every_eye_is_signed(populated_store, right_eye_photo):
    outbox = populated_store.get_outbox("ARCHIVE")
    review = populated_store.review()
    review.sign_off("ann", "2026-06-01")
    outbox.register_archive()
    populated_store.ingest("ann", right_eye_photo, date="2026-06-01")
    assert outbox.list_pending_sign_offs() == []
    assert prepare_report(outbox, "ann", only_signed=True) is None

    (sign_off,) = review.sign_off("ann", "2026-06-01", "right")
    assert outbox.list_pending_sign_offs() == [(sign_off.correction, "ann")]
    report = prepare_report(outbox, "ann", only_signed=True)
    assert outbox.list_unsent_reports() == [report]

    review.undo(sign_off.correction)
    assert outbox.list_unsent_reports() == []
    assert populated_store.sent_reports() == []


def test_send_failure_prints_one_line_with_cause(orthanc, populated_store):
    def get_send_error(address):
        result = run_cli("pacs", "send", "ann", "--to", address, status=1)
        (error_line,) = result.stderr.splitlines()
        return error_line

    assert "Write TITLE@HOST:PORT" in get_send_error("ARCHIVE:104")
    assert "does not answer" in get_send_error(orthanc.address)
    orthanc.start_server()
    wrong_title_address = orthanc.address.replace("ARCHIVE", "OTHER")
    assert "rejected the association from TRACKER" in get_send_error(wrong_title_address)


def test_report_is_sent_by_tls_only_to_trusted_archive(orthanc, populated_store, tmp_path):
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    certificate = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    pem_blobs = {
        "ca": authority.cert_pem,
        "other_ca": trustme.CA().cert_pem,
        "key": certificate.private_key_pem,
        "cert": certificate.cert_chain_pems[0],
    }
    pem_paths = {name: str(tmp_path / name) for name in pem_blobs}
    for name, blob in pem_blobs.items():
        blob.write_to_path(pem_paths[name])
    orthanc.start_server(
        DicomTlsEnabled=True,
        DicomTlsCertificate=pem_paths["cert"],
        DicomTlsPrivateKey=pem_paths["key"],
        DicomTlsTrustedCertificates=pem_paths["ca"],
    )

    args = ["pacs", "send", "ann", "--to", orthanc.address]
    args += ["--cert", pem_paths["cert"], "--key", pem_paths["key"]]
    run_cli(*args, "--archive-ca", pem_paths["other_ca"], status=1)
    assert orthanc.fetch_reports() == []
    run_cli(*args, "--archive-ca", pem_paths["ca"])
    assert len(orthanc.fetch_reports()) == 1
