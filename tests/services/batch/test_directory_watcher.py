"""Watching a directory that a camera exports to."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
from helpers.cli import TRACKER_COMMAND
from helpers.image_files import load_image, save_image

import tracker
from tracker.services.batch import directory_watcher
from tracker.services.batch.directory_watcher import DirectoryWatcher


class FakeClock:
    """A replacement for the `time` module, whose time only the test advances."""

    def __init__(self):
        self.elapsed_seconds = 0.0

    def monotonic(self):
        return self.elapsed_seconds


@pytest.fixture
def clock(monkeypatch):
    fake_clock = FakeClock()
    monkeypatch.setattr(directory_watcher, "time", fake_clock)
    return fake_clock


@pytest.fixture
def patient_directory(tmp_path):
    """The subdirectory of patient ann. Its parent is the watched directory."""
    directory = tmp_path / "export/ann"
    directory.mkdir(parents=True)
    return directory


def poll_after_delay(watcher, clock, delay_seconds):
    """Poll, advance the clock, and return the statuses of the files that a second poll ingests."""
    assert not list(watcher.poll_directory())
    clock.elapsed_seconds += delay_seconds
    return [result.status for result in watcher.poll_directory()]


def test_file_is_ingested_once_and_only_when_complete(
    store, patient_directory, first_photo, last_photo, clock
):
    content = first_photo.read_bytes()
    truncated_content = content[:90_000]
    preallocated_content = truncated_content.ljust(len(content), b"\0")
    photo_path = patient_directory / first_photo.name

    with closing(store.start_ingest_pool(1)) as ingest_pool:
        watcher = DirectoryWatcher(ingest_pool, patient_directory.parent)
        for incomplete_content in (b"", truncated_content, preallocated_content):
            photo_path.write_bytes(incomplete_content)
            assert poll_after_delay(watcher, clock, delay_seconds=10) == []
            assert store.refusals() == []

        photo_path.write_bytes(content)
        shutil.copy(last_photo, patient_directory / f"{last_photo.name}.tmp")
        original_ctime_ns = photo_path.stat().st_ctime_ns
        assert poll_after_delay(watcher, clock, delay_seconds=1) == []
        assert poll_after_delay(watcher, clock, delay_seconds=3) == ["stored"]
        assert store.original(1) == content
        assert photo_path.stat().st_ctime_ns == original_ctime_ns

        store.erase("ann")
        restarted_watcher = DirectoryWatcher(ingest_pool, patient_directory.parent)
        assert poll_after_delay(restarted_watcher, clock, delay_seconds=60) == []


def test_invalid_file_is_listed_as_refused_until_replaced(
    patient_directory, first_photo, last_photo, clock
):
    with tracker.Store() as store, closing(store.start_ingest_pool(1)) as ingest_pool:
        watcher = DirectoryWatcher(ingest_pool, patient_directory.parent)
        green_channel = load_image(last_photo)[..., 1]
        save_image(patient_directory / "red-free.png", green_channel)
        truncated_content = first_photo.read_bytes()[:90_000]
        (patient_directory / first_photo.name).write_bytes(truncated_content)

        # The truncated file may still be incomplete, so it is refused only after a timeout.
        assert poll_after_delay(watcher, clock, delay_seconds=3) == ["refused"]
        assert poll_after_delay(watcher, clock, delay_seconds=30) == ["refused"]
        truncated_refusal, greyscale_refusal = store.refusals("ann")
        assert "truncated" in truncated_refusal.reason
        assert "truncated" not in greyscale_refusal.reason

        shutil.copy(first_photo, patient_directory)
        assert poll_after_delay(watcher, clock, delay_seconds=3) == ["stored"]

        store.rename("ann", "anne")
        (remaining_refusal,) = store.refusals("anne")
        assert "greyscale" in remaining_refusal.reason


def test_watch_command_runs_until_terminated(patient_directory, first_photo):
    args = ["import", "--watch", patient_directory.parent, "--json", "--workers", "1"]
    with subprocess.Popen(
        [*TRACKER_COMMAND, *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            assert b"Watching" in process.stderr.readline()
            shutil.copy(first_photo, patient_directory)
            result = json.loads(process.stdout.readline())
            assert result["status"] == "stored"
        finally:
            process.terminate()
        assert process.wait(timeout=60) == 0
        assert process.stderr.read() == b""
