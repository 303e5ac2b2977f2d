"""Integrity checks, erasure of a patient, and commands that require an existing database."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.cli import run_cli
from helpers.database import execute_statement

import tracker
from tracker.database import tables

# Arguments: the database URL and the backup path. The process dies before the atomic rename.
KILL_DURING_BACKUP_SCRIPT = """
import os, signal, sys
import tracker

database_url, backup_path = sys.argv[1:]
os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
tracker.Store(database_url).upkeep.backup(backup_path)
"""


@pytest.mark.parametrize(
    "command",
    ["db", "db check", "db log", "db backup", "patients", "history ann", "export -o x.csv"],
)
def test_read_only_command_does_not_create_database(command, tmp_path):
    result = run_cli(*command.split(), status=1, cwd=tmp_path)
    assert result.stderr.startswith(f"There is no database at {tmp_path / 'default.db'}")
    assert not list(tmp_path.iterdir())


def test_check_fails_on_empty_database(database_url):
    if not database_url.startswith("postgresql"):
        Path(database_url).touch()
    # The second run verifies that the first did not create the schema.
    for _ in range(2):
        result = run_cli("db", "check", "--db", database_url, status=1)
        assert "missing or empty" in result.stderr


def test_check_detects_corrupt_original(store, database_url, first_photo):
    store.ingest("ann", first_photo)
    assert store.upkeep.check() == []
    execute_statement(database_url, tables.originals.update().values(content=b"corrupt"))
    assert store.upkeep.check() == ["photograph 1: the stored file does not match its hash"]


def test_erase_removes_patient_bytes_and_lists_backups_that_contain_them(
    tmp_path, first_photo, last_photo, other_patient_photo
):
    database_path = tmp_path / "clinic.db"
    with tracker.Store(database_path) as store:
        store.ingest("bob", other_patient_photo)
        store.upkeep.backup(tmp_path / "earlier.db")
        store.ingest_many("Zebedee", [first_photo, last_photo])
        store.note("zebedee", "quixotic remark")
        backup_path = store.upkeep.backup()
        assert store.erase("zebedee") == [str(backup_path)]
        assert [row.patient for row in store.patients()] == ["bob"]
        assert store.upkeep.check() == []

    photo_content = last_photo.read_bytes()
    photo_fragments = [
        photo_content[offset : offset + 32] for offset in range(20_000, 200_000, 9_000)
    ]
    patient_fragments = [b"ebedee", b"quixotic", first_photo.name.encode(), *photo_fragments]
    database_content = b"".join(path.read_bytes() for path in tmp_path.glob("clinic.db*"))
    other_patient_content = other_patient_photo.read_bytes()
    remaining_fragments = [
        fragment
        for fragment in patient_fragments
        if fragment in database_content and fragment not in other_patient_content
    ]
    assert remaining_fragments == []

    assert database_path.stat().st_mode & 0o777 == 0o600
    assert backup_path.stat().st_mode & 0o777 == 0o600
    with tracker.Store(backup_path) as backup_store:
        assert len(backup_store.history("zebedee")) == 2


def test_erase_lists_partial_file_of_killed_backup(store, database_url, first_photo, tmp_path):
    store.ingest("ann", first_photo)
    backup_directory = tmp_path / "external"
    backup_directory.mkdir()
    backup_path = backup_directory / "monday"
    subprocess.run([sys.executable, "-c", KILL_DURING_BACKUP_SCRIPT, database_url, backup_path])

    (partial_path,) = backup_directory.iterdir()
    assert partial_path.name.startswith("monday.")
    assert store.erase("ann") == [str(partial_path)]


def test_erase_lists_backup_of_failed_upgrade(populated_store, tmp_path):
    backup_path = tmp_path / "default.db.0001-20260101T000000.backup"
    shutil.copy(tmp_path / "default.db", backup_path)
    assert populated_store.erase("ann") == [str(backup_path)]


def test_erase_does_not_list_failed_backup(populated_store, tmp_path):
    with pytest.raises(tracker.InputError, match="cannot be written"):
        populated_store.upkeep.backup(tmp_path / "missing_directory/backup")
    assert populated_store.erase("ann") == []
