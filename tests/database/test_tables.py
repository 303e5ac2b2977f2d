"""The table definitions, and the constraints that the database enforces."""

from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from helpers.database import execute_statement

import tracker
from tracker.database import tables
from tracker.database.connection import (
    MIGRATIONS_DIRECTORY,
    SCHEMA_VERSION,
    VERSION_TABLE,
    Database,
)


def test_migrated_schema_matches_table_definitions(database_url):
    with closing(Database(database_url)) as database, database.transaction("read") as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == SCHEMA_VERSION
        assert ScriptDirectory(str(MIGRATIONS_DIRECTORY)).get_current_head() == SCHEMA_VERSION

        inspector = sa.inspect(connection)
        for table_name in tables.metadata.tables:
            foreign_keys = inspector.get_foreign_keys(table_name)
            unique_constraints = inspector.get_unique_constraints(table_name)
            for constraint in foreign_keys + unique_constraints:
                assert constraint["name"], f"Table {table_name} has an unnamed constraint."


def test_foreign_keys_are_enforced(database_url):
    insert_orphan_row = tables.eyes.insert().values(patient_id=99, side="left")
    with pytest.raises(tracker.DatabaseError, match=r"(?i)foreign key"):
        execute_statement(database_url, insert_orphan_row)


def test_audit_log_omits_patient_name_and_is_append_only(store, database_url, first_photo):
    ingested = store.ingest("Zebedee", first_photo)
    amended = store.amend(ingested.photo, date="2026-01-01")
    store.remove(amended.photo)
    store.erase("zebedee")

    audit_log = store.upkeep.log()
    actual = [(entry["action"], entry["by"], entry["patient_id"]) for entry in audit_log]
    assert actual == [(action, "tester", 1) for action in ("ingest", "amend", "remove", "erase")]
    assert "zebedee" not in repr(audit_log).lower()

    for statement in (tables.audit_log.delete(), tables.audit_log.update().values(by="other")):
        with pytest.raises(tracker.DatabaseError, match="append-only"):
            execute_statement(database_url, statement)
