"""Receive photographs by C-STORE, and ingest them without user input."""

import os
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
import trustme
from helpers.cli import run_cli, run_cli_json, wait_until
from helpers.image_files import load_image, replace_dicom_tags, write_dicom
from pydicom import uid

import tracker
from tracker.io.dicom_pixels import DECODERS_BY_TRANSFER_SYNTAX
from tracker.pacs.receiver import STORAGE_SOP_CLASSES

# The DCMTK command that encodes a transfer syntax, by the storescu option that proposes it.
ENCODER_COMMANDS = {
    "-xi": "dcmconv +ti",
    "-xb": "dcmconv +tb",
    "-xd": "dcmconv +td",
    "-xr": "dcmcrle",
    "-xs": "dcmcjpeg +e1",
    "-xt": "dcmcjpls +el",
    "-xu": "dcmcjpls +en",
    "-xy": "dcmcjpeg +eb",
    "-xx": "dcmcjpeg +ee",
    "-xv": None,  # DCMTK has no JPEG 2000 encoder.
}


@pytest.fixture
def visit_paths(simulated_series, tmp_path):
    """One DICOM file for each visit of patient MRN1."""
    return [
        write_dicom(
            tmp_path / f"IM{index}",
            load_image(visit.photograph),
            PatientID="MRN1",
            PatientName="Zebedee^Ann",
            StudyDate=f"{visit.date:%Y%m%d}",
            ImageLaterality="L",
        )
        for index, visit in enumerate(simulated_series)
    ]


def list_inbox_files(directory):
    return [path for inbox in directory.rglob("*.inbox") for path in inbox.iterdir()]


def send_sigstop_to_workers(listener):
    """Suspend the listener's worker processes, so that received files remain in the inbox."""
    for worker in psutil.Process(listener.process.pid).children():
        worker.suspend()


def test_acknowledged_files_are_ingested_exactly_once_after_sigkill(
    listener_factory, store, database_url, visit_paths, populated_store, tmp_path
):
    listener = listener_factory("--db", database_url)
    send_sigstop_to_workers(listener)
    assert listener.run_client("echoscu").returncode == 0
    listener.send_files(*visit_paths, visit_paths[0])
    inbox_paths = list_inbox_files(tmp_path)
    assert len(inbox_paths) == 5
    assert {path.stat().st_mode & 0o777 for path in inbox_paths} == {0o600}
    assert inbox_paths[0].parent.stat().st_mode & 0o777 == 0o700
    assert store.photos() == []

    listener.send_sigkill()
    listener = listener_factory("--db", database_url)
    wait_until(store.photos)
    listener.send_sigkill()
    listener = listener_factory("--db", database_url)
    wait_until(lambda: not list_inbox_files(tmp_path))
    actual = [(photo.eye, photo.date_source, photo.status) for photo in store.photos()]
    assert actual == [("left", "dicom", "stored")] * 4
    assert store.progress("MRN1") == populated_store.progress("ann")
    assert [entry["by"] for entry in store.upkeep.log()] == ["DICOM caller CAMERA"] * 4

    listener.process.terminate()
    assert listener.process.wait(timeout=60) == 0
    assert "MRN1" not in listener.read_log()


def test_transfer_syntaxes_are_accepted_without_transcoding(listener_factory, last_photo, tmp_path):
    listener = listener_factory()
    pixels = load_image(last_photo)[::3, ::3]
    for index, (option, encoder_command) in enumerate(ENCODER_COMMANDS.items()):
        sop_class = STORAGE_SOP_CLASSES[index % len(STORAGE_SOP_CLASSES)]
        tags = {"PatientID": option, "SOPClassUID": sop_class}
        encoded_path = tmp_path / f"{index}.dcm"
        if encoder_command:
            uncompressed_path = write_dicom(tmp_path / str(index), pixels, "rgb", **tags)
            subprocess.run([*encoder_command.split(), uncompressed_path, encoded_path], check=True)
        else:
            write_dicom(encoded_path, pixels, "jpeg2000", **tags)
        listener.send_files(encoded_path, options=("-R", "+C", option))

    file_count = len(ENCODER_COMMANDS)
    with tracker.Store() as store:
        wait_until(lambda: len(store.photos()) + store.count_refusals() == file_count)
        actual = [(photo.eye, photo.hold) for photo in store.photos()]
    assert actual == [("left", "undated")] * file_count


def test_manual_lists_every_sop_class_and_transfer_syntax():
    manual = (Path(__file__).parents[2] / "docs/pacs.md").read_text(encoding="utf-8")
    supported_uids = (*STORAGE_SOP_CLASSES, *DECODERS_BY_TRANSFER_SYNTAX)
    undocumented_uids = [value for value in supported_uids if f"`{value}`" not in manual]
    assert undocumented_uids == []


def test_refused_file_is_listed_until_dismissed(listener_factory, last_photo, tmp_path):
    pixels = load_image(last_photo)
    red_free_path = write_dicom(tmp_path / "red_free", pixels[..., 1], PatientID="MRN1")
    anonymous_path = write_dicom(tmp_path / "anonymous", pixels[::3, ::3])
    listener_factory().send_files(red_free_path, red_free_path, anonymous_path)
    wait_until(lambda: not list_inbox_files(tmp_path))
    (red_free_row,) = run_cli_json("photos", "mrn1")
    assert red_free_row["status"] == "refused"
    assert "greyscale, like a red-free" in red_free_row["reason"]
    assert "2 received files could not be ingested" in run_cli("patients").stderr

    refusal_id = red_free_row["refusal"]
    saved_path = tmp_path / "saved"
    run_cli("refused", "--save", refusal_id, "-o", saved_path, "--dismiss", refusal_id)
    assert saved_path.read_bytes()[-9000:] == red_free_path.read_bytes()[-9000:]
    (remaining_refusal,) = run_cli_json("refused")
    assert "no PatientID" in remaining_refusal["reason"]


def test_erase_deletes_inbox_files_and_refusals(
    listener_factory, store, database_url, visit_paths, last_photo, other_patient_photo, tmp_path
):
    listener = listener_factory("--db", database_url)
    red_free_pixels = load_image(last_photo)[..., 1]
    listener.send_files(write_dicom(tmp_path / "red_free", red_free_pixels, PatientID="MRN1"))
    wait_until(lambda: store.refusals() and not list_inbox_files(tmp_path))
    other_patient_path = write_dicom(
        tmp_path / "other", load_image(other_patient_photo), PatientID="MRN2", StudyDate="20260101"
    )
    send_sigstop_to_workers(listener)
    listener.send_files(*visit_paths[:2], other_patient_path)

    run_cli("erase", "mrn1", "--db", database_url, input="y\n")
    (remaining_path,) = list_inbox_files(tmp_path)
    assert b"Zebedee" not in remaining_path.read_bytes()

    os.killpg(listener.process.pid, signal.SIGCONT)
    wait_until(lambda: not list_inbox_files(tmp_path))
    assert [photo.patient for photo in store.photos()] == ["MRN2"]
    assert store.refusals() == []


def test_full_disk_or_oversized_file_returns_out_of_resources(
    listener_factory, visit_paths, last_photo, tmp_path
):
    def limit_file_size():
        max_size_bytes = 3_000_000
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_size_bytes, max_size_bytes))

    tracker.Store().close()
    listener = listener_factory(preexec_fn=limit_file_size)
    small_path = write_dicom(tmp_path / "small", load_image(last_photo), "jpeg", PatientID="MRN1")
    over_pixel_limit_path = replace_dicom_tags(
        small_path, tmp_path / "over_pixel_limit", Rows=12_000, Columns=12_000
    )
    over_byte_limit_path = write_dicom(
        tmp_path / "over_byte_limit", np.zeros((8200, 8200, 3), np.uint8)
    )
    cases = [
        (visit_paths[0], ("-R",), "cannot be saved"),
        (over_pixel_limit_path, ("-R", "-xy"), "100 mega"),
        (over_byte_limit_path, ("-R",), "200 MB"),
    ]
    for path, options, expected_message in cases:
        result = listener.run_client("storescu", path, options=options)
        assert "Refused: OutOfResources" in result.stdout
        assert expected_message in listener.read_log().splitlines()[-1]
    over_byte_limit_path.unlink()
    assert not list_inbox_files(tmp_path)
    listener.send_files(small_path, options=("-R", "-xy"))


def test_other_sop_class_called_title_and_local_address_are_rejected(
    listener_factory, visit_paths, tmp_path
):
    listener = listener_factory()
    ct_path = replace_dicom_tags(visit_paths[0], tmp_path / "ct", SOPClassUID=uid.CTImageStorage)
    assert listener.run_client("storescu", ct_path, options=["-R"]).returncode != 0
    result = listener.run_client("echoscu", options=["-aec", "X"])
    assert "Called AE Title Not Recognized" in result.stdout

    # The listener binds only 127.0.0.1. Reserve its port on a second loopback address, so that the
    # connection cannot reach an unrelated process.
    second_address = ("127.0.0.2", listener.port)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(second_address)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(second_address, timeout=5)


def test_only_allowed_callers_are_accepted(listener_factory):
    listen_args = ["pacs", "listen", "--port", "0"]
    assert "--allow" in run_cli(*listen_args, "--host", "0.0.0.0", status=1).stderr
    assert "Invalid caller" in run_cli(*listen_args, "--allow", "CAMERA", status=1).stderr

    listener = listener_factory("--allow", "CAMERA@127.0.0.1", "--allow", "127.0.0.2")
    assert listener.run_client("echoscu").returncode == 0
    result = listener.run_client("echoscu", title="OTHER")
    assert "Calling AE Title Not Recognized" in result.stdout
    with socket.create_connection(
        ("127.0.0.1", listener.port), timeout=30, source_address=("127.0.0.3", 0)
    ) as unlisted_connection:
        assert unlisted_connection.recv(1) == b""


def test_tls_requires_client_certificate_and_idle_connection_does_not_block(
    listener_factory, visit_paths, tmp_path
):
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    ca_path = tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca_path)
    certificate = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    cert_path = tmp_path / "cert.pem"
    certificate.private_key_and_cert_chain_pem.write_to_path(cert_path)
    key_path = shutil.copy(cert_path, tmp_path / "key.pem")

    listener = listener_factory("--cert", cert_path, "--ca", ca_path)
    with socket.create_connection(("127.0.0.1", listener.port)):
        tls_options = ["-R", "+tls", key_path, cert_path, "+cf", ca_path, "-ta", "8"]
        listener.send_files(visit_paths[0], options=tls_options)
    anonymous_options = ["-R", "+tla", "+cf", ca_path]
    result = listener.run_client("storescu", visit_paths[1], options=anonymous_options)
    assert result.returncode != 0
    assert listener.run_client("echoscu").returncode != 0
