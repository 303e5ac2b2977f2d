"""The listener's exception logging and garbage collector settings."""

import json
import logging
import signal
import sys
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pydicom
import pytest
from helpers.cli import wait_until
from helpers.image_files import load_image, write_dicom
from pynetdicom import AE

import tracker
from tracker.errors import DatabaseError
from tracker.pacs import reporting, service
from tracker.pacs.receiver import STATUS_SUCCESS, Receiver, ReceiverConfig

# A traceback quotes source lines, so the id must not be a literal in a `raise` statement.
PATIENT_ID = "MRN-4711"
STATUS_HANDLER_EXCEPTION = 0xC211  # pynetdicom's response if a C-STORE handler raises

# The `tracker` command, with a SIGUSR1 handler that prints the collector's state as a JSON line.
GC_REPORTING_SCRIPT = """
import gc, json, signal

default_thresholds = gc.get_threshold()

def print_gc_state(signal_number, frame):
    state = {
        "is_enabled": gc.isenabled(),
        "thresholds": gc.get_threshold(),
        "default_thresholds": default_thresholds,
    }
    print(json.dumps(state), flush=True)

signal.signal(signal.SIGUSR1, print_gc_state)

from tracker.cli.main import main

main()
"""


class LoopInterrupt(BaseException):
    """Terminates an infinite loop that catches `Exception`."""


def raise_unexpected_error(*args, **kwargs):
    raise RuntimeError(f"Invalid state for patient {PATIENT_ID}.")


def raise_database_error(*args, **kwargs):
    raise DatabaseError(f"Cannot read patient {PATIENT_ID}.")


def list_log_messages(caplog, level):
    return [
        record.getMessage()
        for record in caplog.records
        if record.levelno == level and record.name.startswith("tracker.pacs")
    ]


def assert_one_traceback_without_patient_id(caplog, expected_first_line):
    (message,) = list_log_messages(caplog, logging.ERROR)
    lines = message.splitlines()
    assert lines[0] == expected_first_line
    assert lines[1] == "Traceback (most recent call last):"
    assert "in raise_unexpected_error" in message
    assert lines[-1] == "RuntimeError"
    for record in caplog.records:
        if record.name.startswith("tracker"):
            # Unlike `getMessage`, a formatter also prints `exc_info`.
            assert PATIENT_ID not in logging.Formatter().format(record)


def run_send_loop(monkeypatch, send_functions):
    """Run one iteration of the send loop for each replacement of `send_pending_reports`."""
    remaining_functions = list(send_functions)

    def send_pending_reports(outbox):
        if not remaining_functions:
            raise LoopInterrupt
        send_function = remaining_functions.pop(0)
        return send_function(outbox)

    monkeypatch.setattr(service, "POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(service, "RETRY_INTERVAL_SECONDS", 0)
    sender = SimpleNamespace(send_pending_reports=send_pending_reports)
    with pytest.raises(LoopInterrupt):
        service._run_send_loop(sender, Mock())


def test_unexpected_sign_off_error_is_logged_without_patient_id(monkeypatch, caplog, tmp_path):
    database_path = str(tmp_path / "clinic.db")
    tracker.Store(database_path).close()
    monkeypatch.setattr(reporting, "prepare_report", raise_unexpected_error)
    with pytest.raises(RuntimeError, match=PATIENT_ID):
        reporting.process_sign_off(database_path, "ARCHIVE", 7, PATIENT_ID)
    assert_one_traceback_without_patient_id(caplog, "Unexpected error in processing sign-off 7.")


def test_unexpected_c_store_error_is_logged_without_patient_id(caplog, tmp_path):
    pixels = np.zeros((8, 8, 3), np.uint8)
    dataset = pydicom.dcmread(write_dicom(tmp_path / "photo.dcm", pixels, PatientID=PATIENT_ID))
    inbox = SimpleNamespace(save_file=raise_unexpected_error)
    client = AE("CAMERA")
    client.add_requested_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)

    with closing(Receiver(inbox, ReceiverConfig(host="127.0.0.1", port=0))) as receiver:
        association = client.associate("127.0.0.1", receiver.port, ae_title="TRACKER")
        failed_response = association.send_c_store(dataset)
        inbox.save_file = Mock()
        retried_response = association.send_c_store(dataset)
        association.release()
    assert failed_response.Status == STATUS_HANDLER_EXCEPTION
    assert retried_response.Status == STATUS_SUCCESS
    assert_one_traceback_without_patient_id(
        caplog, "Unexpected error in handling a C-STORE request."
    )


def test_repeated_send_loop_error_is_logged_once_without_patient_id(monkeypatch, caplog):
    run_send_loop(monkeypatch, [raise_unexpected_error] * 3)
    warnings = list_log_messages(caplog, logging.WARNING)
    assert warnings == ["Reports cannot be sent at present: RuntimeError."]
    assert_one_traceback_without_patient_id(caplog, "Unexpected error in sending reports.")


def test_send_loop_error_is_logged_again_after_successful_iteration(monkeypatch, caplog):
    send_no_reports = Mock(return_value=[])
    run_send_loop(monkeypatch, [raise_unexpected_error, send_no_reports, raise_unexpected_error])
    assert len(list_log_messages(caplog, logging.WARNING)) == 2
    assert len(list_log_messages(caplog, logging.ERROR)) == 2


def test_database_error_in_send_loop_is_logged_once_without_traceback(monkeypatch, caplog):
    run_send_loop(monkeypatch, [raise_database_error] * 3)
    warnings = list_log_messages(caplog, logging.WARNING)
    assert warnings == ["Reports cannot be sent at present: DatabaseError."]
    assert list_log_messages(caplog, logging.ERROR) == []


def test_listener_runs_with_gc_enabled_at_default_thresholds(
    listener_factory, last_photo, tmp_path
):
    """The command line raises the threshold at start-up, which in a service would leak memory."""
    listener = listener_factory(command=[sys.executable, "-c", GC_REPORTING_SCRIPT])
    pixels = load_image(last_photo)[::3, ::3]
    listener.send_files(write_dicom(tmp_path / "photo.dcm", pixels, PatientID=PATIENT_ID))
    wait_until(lambda: "Photograph 1 from CAMERA" in listener.read_log())

    listener.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: listener.read_log().endswith("}\n"))
    gc_state = json.loads(listener.read_log().splitlines()[-1])
    assert gc_state["is_enabled"]
    assert gc_state["thresholds"] == gc_state["default_thresholds"]
