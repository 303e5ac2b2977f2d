"""Opening of a database: unsupported databases, schema upgrades and error handling."""

import shutil
import socket
import sqlite3
from contextlib import closing

import psycopg
import pytest
import sqlalchemy as sa
from helpers.database import execute_statement

import tracker
from tracker.database import connection

TABLE_REBUILD_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision = "next"
down_revision = "{down_revision}"

def upgrade():
    with op.batch_alter_table("patients", recreate="always") as table:
        table.add_column(sa.Column("new_column", sa.Text))
"""


def test_newer_schema_is_rejected(database_url):
    execute_statement(database_url, sa.text("UPDATE tracker_version SET version_num = '9999'"))
    with pytest.raises(tracker.DatabaseError, match="newer"):
        tracker.Store(database_url)


@pytest.mark.parametrize("file_type", ["sqlite", "text"])
def test_file_of_another_program_is_rejected_and_unmodified(file_type, tmp_path):
    path = tmp_path / "other.db"
    if file_type == "text":
        path.write_text("not a database at all" * 20)
    else:
        with closing(sqlite3.connect(path)) as sqlite_connection:
            sqlite_connection.execute("CREATE TABLE patients (name)")
    original_content = path.read_bytes()

    with pytest.raises(tracker.DatabaseError, match=r"another program|not a database"):
        tracker.Store(path)
    assert path.read_bytes() == original_content
    assert list(tmp_path.iterdir()) == [path]


def test_upgrade_creates_backup_and_preserves_child_rows_of_rebuilt_table(
    populated_store, tmp_path, monkeypatch
):
    expected_history = populated_store.history("ann")
    migrations_directory = tmp_path / "future_migrations"
    shutil.copytree(connection.MIGRATIONS_DIRECTORY, migrations_directory)
    migration_source = TABLE_REBUILD_MIGRATION.format(down_revision=connection.SCHEMA_VERSION)
    (migrations_directory / "versions/next_rebuild.py").write_text(migration_source)

    with monkeypatch.context() as patch:
        patch.setattr(connection, "MIGRATIONS_DIRECTORY", migrations_directory)
        patch.setattr(connection, "SCHEMA_VERSION", "next")
        with tracker.Store(tmp_path / "default.db") as upgraded_store:
            assert upgraded_store.history("ann") == expected_history
            assert upgraded_store.upkeep.check() == []

    (backup_path,) = tmp_path.glob("*.backup")
    assert backup_path.stat().st_mode & 0o077 == 0
    with tracker.Store(backup_path) as backup_store:
        assert backup_store.history("ann") == expected_history


@pytest.mark.parametrize(
    "url_template",
    [
        "postgresql://u:{password}@127.0.0.1:{port}/x",
        "postgresql://u:a@{password}@127.0.0.1:{port}/x",
        "postgresql://u@127.0.0.1:{port}/x?password={password}",
        "postgresql:/u:{password}@127.0.0.1:{port}",
        "mysql://u:{password}@127.0.0.1:{port}/x",
    ],
)
def test_error_message_omits_password(url_template):
    # The socket reserves a port and does not listen, so a connection to it is refused.
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        with pytest.raises(tracker.DatabaseError) as error_info:
            tracker.Store(url_template.format(password="hunter2", port=port))
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_non_utf8_postgres_database_raises_error_with_encoding(encoding, postgres_url):
    url = sa.make_url(postgres_url)
    database_name = f"{url.database}x"
    with psycopg.connect(postgres_url, autocommit=True) as admin_connection:
        admin_connection.execute(
            f"CREATE DATABASE {database_name} ENCODING {encoding} TEMPLATE template0"
        )
        try:
            with pytest.raises(tracker.DatabaseError, match=f"{encoding}.*createdb -E UTF8"):
                tracker.Store(url.set(database=database_name))
        finally:
            admin_connection.execute(f"DROP DATABASE {database_name} WITH (FORCE)")


def test_old_sqlite_raises_error_with_minimum_version(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(tracker.DatabaseError, match=r"3\.35 or newer"):
        tracker.Store(tmp_path / "clinic.db")
    assert not list(tmp_path.iterdir())


def test_persistent_constraint_violation_is_retried_only_once(store, database_url, first_photo):
    """A violation that recurs without a concurrent writer is not a race condition."""
    store.ingest("ann", first_photo)
    create_index = sa.text("CREATE UNIQUE INDEX one_entry_per_patient ON audit_log (patient_id)")
    execute_statement(database_url, create_index)
    audit_inserts = []

    def record_audit_insert(_connection, _cursor, sql, *_args):
        if sql.startswith("INSERT INTO audit_log"):
            audit_inserts.append(sql)

    sa.event.listen(store._database.backend.engine, "before_cursor_execute", record_audit_insert)
    with pytest.raises(tracker.DatabaseError, match="refused a change"):
        store.remove(1)
    assert len(audit_inserts) == 2
