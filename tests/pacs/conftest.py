"""Fixtures for DICOM networking on loopback: a listener, DCMTK as camera, Orthanc as archive."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pydicom
import pytest
from helpers.cli import TRACKER_COMMAND, skip_or_fail, wait_until

CLIENT_TIMEOUT_SECONDS = 100


def find_executable(name, sibling_name):
    """Return the path of `name` in the directory of the executable `sibling_name`.

    pynetdicom installs scripts with the names of DCMTK's, so a PATH lookup of `name` is ambiguous.
    """
    search_path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    sibling_path = shutil.which(sibling_name, path=search_path)
    if not sibling_path:
        skip_or_fail(f"{name} is not installed: install dcmtk and orthanc")
    return Path(sibling_path).with_name(name)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Listener:
    """A `tracker pacs listen` subprocess whose stdout and stderr are written to `log_path`."""

    def __init__(self, log_path, *options, command=TRACKER_COMMAND, **popen_options):
        self.log_path = log_path
        args = ["pacs", "listen", "--port", "0", "--workers", "1", *map(str, options)]
        with log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [*command, *args],
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                **popen_options,
            )
        wait_until(lambda: "Listening" in self.read_log() or self.process.poll() is not None)
        first_line = self.read_log().splitlines()[0]
        self.port = int(first_line.rpartition(":")[2])

    def read_log(self):
        return self.log_path.read_text()

    def run_client(self, name, *paths, options=(), title="CAMERA"):
        """Run the DCMTK client `name` against the listener, with `title` as calling AE title."""
        args = ["-v", "-aet", title, "-aec", "TRACKER", *options, "127.0.0.1", str(self.port)]
        return subprocess.run(
            [find_executable(name, "dcmdump"), *args, *paths],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=CLIENT_TIMEOUT_SECONDS,
        )

    def send_files(self, *paths, options=("-R",)):
        """Send files by C-STORE, and assert that all are acknowledged."""
        result = self.run_client("storescu", *paths, options=options)
        assert result.stdout.count("Store Response (Success)") == len(paths), result.stdout

    def send_sigkill(self):
        """Kill the listener and its workers, and wait for the listener to exit."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def listener_factory(tmp_path):
    """A function that starts a `Listener`. Teardown fails if any listener logged a traceback."""
    listeners = []

    def start_listener(*options, **keyword_options):
        listener = Listener(tmp_path / f"{len(listeners)}.log", *options, **keyword_options)
        listeners.append(listener)
        exit_stack.callback(listener.send_sigkill)
        return listener

    with ExitStack() as exit_stack:
        yield start_listener
    for listener in listeners:
        assert "Traceback" not in listener.read_log()


class Orthanc:
    """An Orthanc server with the AE title ARCHIVE."""

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.address = f"ARCHIVE@127.0.0.1:{self.port}"
        self.process = None
        self.http_client = None

    def start_server(self, **settings):
        http_port = find_free_port()
        self.http_client = httpx.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False)
        settings |= {
            "DicomAet": "ARCHIVE",
            "DicomPort": self.port,
            "DicomCheckCalledAet": True,
            "HttpPort": http_port,
            "StorageDirectory": str(self.directory / "orthanc_storage"),
        }
        config_path = self.directory / "orthanc.json"
        config_path.write_text(json.dumps(settings))
        self.process = subprocess.Popen(
            [find_executable("Orthanc", "Orthanc"), config_path], stderr=subprocess.DEVNULL
        )
        wait_until(self._is_ready)

    def _is_ready(self):
        assert self.process.poll() is None, f"Orthanc exited with status {self.process.returncode}."
        try:
            return self.http_client.get("/system").is_success
        except httpx.TransportError:
            return False

    def stop_server(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.http_client.close()

    def fetch_reports(self):
        """Return the Encapsulated PDF instances, oldest first."""
        changes = self.http_client.get("/changes").json()["Changes"]
        instance_ids = [change["ID"] for change in changes if change["ChangeType"] == "NewInstance"]
        reports = []
        for instance_id in dict.fromkeys(instance_ids):
            response = self.http_client.get(f"/instances/{instance_id}/file")
            dataset = pydicom.dcmread(io.BytesIO(response.content))
            if "EncapsulatedDocument" in dataset:
                reports.append(dataset)
        return reports


@pytest.fixture
def orthanc(tmp_path):
    """An archive that does not run until `start_server` is called."""
    archive = Orthanc(tmp_path)
    yield archive
    archive.stop_server()
