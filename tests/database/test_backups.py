"""Creation and restoration of backups."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from helpers.cli import run_cli, run_cli_json

import tracker

# Argument: a SQLite file. The one-page cache forces the uncommitted update to disk, so the
# process leaves a hot journal.
KILL_DURING_TRANSACTION_SCRIPT = """
import os, signal, sqlite3, sys

connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE originals SET content = x'00'")
os.kill(os.getpid(), signal.SIGKILL)
"""


def list_patient_ids(store):
    return [row.patient for row in store.patients()]


def test_restore_recovers_backup_and_preserves_replaced_database(
    store, database_url, first_photo, other_patient_photo, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    store.ingest("ann", first_photo)
    expected_history = store.history("ann")
    backup_path = store.upkeep.backup(tmp_path / "monday")
    later_backup_path = store.upkeep.backup(tmp_path / "tuesday")
    store.ingest("bob", other_patient_photo)
    store.erase("ann")

    result = run_cli("db", "restore", backup_path, "--db", database_url)
    assert "'ann' was erased after this backup was made, and has been restored" in result.stderr
    assert list_patient_ids(store) == ["ann"]
    assert store.history("ann") == expected_history
    assert store.upkeep.check() == []
    assert store.upkeep.log()[-1]["action"] == "restore"

    replaced_path = Path(result.stdout.split()[-1])
    assert replaced_path.stat().st_mode & 0o077 == 0
    assert {str(backup_path), str(later_backup_path)} <= set(store.erase("ann"))
    run_cli("db", "restore", replaced_path, "--db", database_url)
    assert list_patient_ids(store) == ["bob"]


@pytest.mark.parametrize("state", ["hot journal", "journal only", "corrupt", "missing"])
def test_restore_succeeds_in_any_state_of_database_file(
    state, populated_store, other_patient_photo, tmp_path
):
    database_path = tmp_path / "default.db"
    journal_path = tmp_path / "default.db-journal"
    expected_history = populated_store.history("ann")
    backup_path = populated_store.upkeep.backup()
    populated_store.ingest("bob", other_patient_photo)
    populated_store.erase("ann")
    populated_store.close()

    subprocess.run([sys.executable, "-c", KILL_DURING_TRANSACTION_SCRIPT, database_path])
    assert journal_path.stat().st_size > 0
    if state in ("corrupt", "missing"):
        journal_path.unlink()
    if state in ("journal only", "missing"):
        database_path.unlink()
    if state == "corrupt":
        database_path.write_bytes(b"bad" * 5000)

    run_cli("db", "restore", backup_path)
    assert database_path.stat().st_mode & 0o077 == 0
    with tracker.Store() as restored_store:
        assert restored_store.history("ann") == expected_history
        assert restored_store.upkeep.check() == []


@pytest.mark.parametrize(
    "defect", ["truncated", "corrupt photograph", "text", "empty", "missing", "same file"]
)
def test_invalid_backup_is_rejected_and_database_is_unmodified(
    defect, populated_store, first_photo, tmp_path
):
    database_path = tmp_path / "default.db"
    backup_path = populated_store.upkeep.backup()
    original_content = database_path.read_bytes()
    backup_content = backup_path.read_bytes()
    photo_fragment = first_photo.read_bytes()[50_000:50_016]
    contents_by_defect = {
        "truncated": backup_content[:-9000],
        "corrupt photograph": backup_content.replace(photo_fragment, bytes(16)),
        "text": b"hello" * 99,
        "empty": b"",
    }
    if defect == "missing":
        backup_path = tmp_path / "missing"
    elif defect == "same file":
        backup_path = database_path
    else:
        backup_path.write_bytes(contents_by_defect[defect])

    result = run_cli("db", "restore", backup_path, status=1)
    assert str(backup_path) in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert database_path.read_bytes() == original_content


def test_postgres_backup_is_dump_with_owner_only_permissions(postgres_url, tmp_path):
    with tracker.Store(postgres_url) as store:
        backup_path = store.upkeep.backup(tmp_path / "clinic.dump")
    assert backup_path.read_bytes().startswith(b"PGDMP")
    assert backup_path.stat().st_mode & 0o777 == 0o600


def test_backup_and_restore_use_options_of_postgres_url(postgres_url, first_photo, tmp_path):
    schema_url = f"{postgres_url}?options=-c%20search_path%3Dclinic"
    with psycopg.connect(postgres_url, autocommit=True) as admin_connection:
        admin_connection.execute("CREATE SCHEMA clinic")
        with tracker.Store(schema_url) as store:
            store.ingest("ann", first_photo)
            backup_path = store.upkeep.backup(tmp_path / "clinic.dump")
        admin_connection.execute("DROP SCHEMA clinic CASCADE; CREATE SCHEMA clinic")

    default_schema_result = run_cli("db", "restore", backup_path, "--db", postgres_url, status=1)
    assert "not a backup" in default_schema_result.stderr
    assert tracker.Store.restore(backup_path, schema_url).replaced is None
    assert run_cli_json("patients", "--db", schema_url)[0]["patient"] == "ann"


def test_backup_is_not_written_if_read_only_postgres_cannot_record_it(postgres_url, tmp_path):
    tracker.Store(postgres_url).close()
    environment = os.environ | {"PGOPTIONS": "-c default_transaction_read_only=on"}
    result = run_cli(
        "db", "backup", tmp_path / "backup", "--db", postgres_url, status=1, env=environment
    )
    assert "No backup was made" in result.stderr
    assert not list(tmp_path.iterdir())


def test_backups_within_one_second_get_distinct_paths(populated_store):
    backup_paths = {populated_store.upkeep.backup() for _ in range(3)}
    assert len(backup_paths) == 3
