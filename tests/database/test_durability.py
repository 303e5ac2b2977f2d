"""Consistency of the database under concurrent writers, SIGKILL and a full disk."""

import resource
import signal
import subprocess
import sys

import pytest
from helpers.cli import TRACKER_COMMAND, run_cli

import tracker
from tracker.services import analysis

KILL_DURING_INGEST_SCRIPT = """
import os, signal, sys
import sqlalchemy as sa
import tracker

database_url, photo_path, sql_prefix = sys.argv[1:]

@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def kill_after_statement(connection, cursor, sql, *args):
    if sql.startswith(sql_prefix):
        os.kill(os.getpid(), signal.SIGKILL)

tracker.Store(database_url).ingest("ann", photo_path)
"""


def run_ingest_until_statement(database_url, photo_path, sql_prefix):
    """Ingest in a subprocess, and kill it after the first statement that has `sql_prefix`."""
    result = subprocess.run(
        [sys.executable, "-c", KILL_DURING_INGEST_SCRIPT, database_url, photo_path, sql_prefix]
    )
    assert result.returncode == -signal.SIGKILL


def test_concurrent_ingests_into_new_database_match_sequential_ingests(
    database_url, populated_store, simulated_series
):
    visits_with_duplicate = [*simulated_series, simulated_series[0]]
    processes = [
        subprocess.Popen(
            [*TRACKER_COMMAND, "ingest", "ann", visit.photograph, "--db", database_url],
            stdout=subprocess.DEVNULL,
        )
        for visit in visits_with_duplicate
    ]
    assert [process.wait() for process in processes] == [0] * 5
    with tracker.Store(database_url) as store:
        assert store.progress("ann") == populated_store.progress("ann")
        assert len(store.photos()) == 4
        assert len(store.lesions("ann")) == len(populated_store.lesions("ann"))


@pytest.mark.parametrize("sql_prefix", ["INSERT INTO originals", "INSERT INTO audit_log"])
def test_kill_during_transaction_rolls_back_ingest(
    sql_prefix, store, database_url, first_photo, last_photo
):
    store.ingest("ann", first_photo)
    expected_history = store.history("ann")
    expected_lesions = store.lesions("ann")
    expected_photos = store.photos()

    run_ingest_until_statement(database_url, last_photo, sql_prefix)
    assert store.history("ann") == expected_history
    assert store.lesions("ann") == expected_lesions
    assert store.photos() == expected_photos
    assert store.upkeep.check() == []


def test_database_is_initialized_after_kill_during_schema_creation(database_url, first_photo):
    run_ingest_until_statement(database_url, first_photo, "\nCREATE TABLE lesions")
    with tracker.Store(database_url) as store:
        assert store.patients() == []


def test_full_disk_preserves_existing_data(populated_store, other_patient_photo, tmp_path):
    max_file_bytes = (tmp_path / "default.db").stat().st_size + 50_000

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = run_cli("ingest", "bob", other_patient_photo, status=1, preexec_fn=limit_file_size)
    assert "free space" in result.stderr
    assert [row.patient for row in populated_store.patients()] == ["ann"]
    assert populated_store.upkeep.check() == []


def test_no_lock_is_held_during_image_analysis(store, database_url, first_photo, monkeypatch):
    original_analyze_image = analysis.analyze_image

    def analyze_after_concurrent_write(*args):
        run_cli("note", "ann", "concurrent note", "--db", database_url, timeout=120)
        return original_analyze_image(*args)

    store.ingest("ann", first_photo)
    monkeypatch.setattr(analysis, "analyze_image", analyze_after_concurrent_write)
    assert store.reanalyze("ann", method="fcm") == 1
    assert len(store.notes("ann")) == 1
