"""Build a database of many patients by copying one patient's rows."""

import sqlite3
from contextlib import closing

from tracker.database import tables

ID_STRIDE = 1000  # Each copy's ids are offset by its index times this.
ID_COLUMNS = ("id", "photo", "split_from", "merged_into")  # and any that ends in "_id"
UNIQUE_TEXT_COLUMNS = ("key", "sha256")

# Original files and image features are omitted: no measured query reads them, and they would fill
# the disk.
SKIPPED_TABLES = (
    "originals",
    "landmarks",
    "registrations",
    "comparisons",
    "audit_log",
    "backups",
    "settings",
)
NULLED_COLUMNS = ("checkpoint", "photographs", "change_map", "outline")
EMPTIED_BLOB_COLUMNS = ("maps", "outlines")


def clone_patient(database_path, patient_count):
    """Copy the only patient of a SQLite database until it has `patient_count` patients.

    Each table must have fewer than `ID_STRIDE` rows. Patient "x" is copied as "x1", "x2" and so on.
    """
    copy_indices = [(index,) for index in range(1, patient_count)]
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.execute("CREATE TEMP TABLE copies (copy_index)")
        connection.executemany("INSERT INTO copies VALUES (?)", copy_indices)
        for table in tables.metadata.sorted_tables:
            if table.name not in SKIPPED_TABLES:
                _copy_rows(connection, table)


def _copy_rows(connection, table):
    source_table = f"source_{table.name}"
    column_names = ", ".join(f'"{column.name}"' for column in table.c)
    expressions = ", ".join(_build_copy_expression(column) for column in table.c)
    connection.execute(f"CREATE TEMP TABLE {source_table} AS SELECT * FROM {table.name}")
    connection.execute(
        f"INSERT INTO {table.name} ({column_names}) "
        f"SELECT {expressions} FROM copies CROSS JOIN {source_table}"
    )


def _build_copy_expression(column):
    """Return the SQL expression for the value of `column` in the copy `copy_index`."""
    if column.name in ID_COLUMNS or column.name.endswith("_id"):
        return f"{column.name} + copy_index * {ID_STRIDE}"
    if column.name in UNIQUE_TEXT_COLUMNS or column is tables.patients.c.name:
        return f"{column.name} || copy_index"
    if column.name in NULLED_COLUMNS:
        return "NULL"
    if column.name in EMPTIED_BLOB_COLUMNS:
        return "x''"
    return f'"{column.name}"'
