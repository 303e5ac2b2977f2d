"""Convert between dataclasses and table rows, matching fields to columns by name."""

import dataclasses
import datetime as dt
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa

Record = TypeVar("Record")
Row = dict[str, Any]


def from_row(record_type: type[Record], row: Mapping[Any, Any], **overrides: Any) -> Record:
    """Build a dataclass from the columns that match its fields, and from `overrides`."""
    field_names = _list_field_names(record_type)  # type: ignore[arg-type]
    values = {name: row[name] for name in field_names if name in row}
    return record_type(**(values | overrides))


def to_row(record: Any, table: sa.Table, **overrides: Any) -> Row:
    """Build a row from the fields that match a column other than `id`, and from `overrides`."""
    field_names = _list_mapped_field_names(type(record), table)  # type: ignore[arg-type]
    values = {name: getattr(record, name) for name in field_names}
    return values | overrides


def save_row(connection: sa.Connection, table: sa.Table, row_id: int | None, values: Row) -> int:
    """Update the row `row_id` if that is positive, otherwise insert a row. Return its id."""
    if row_id is not None and row_id > 0:
        connection.execute(table.update().where(table.c.id == row_id), values)
        return row_id
    return connection.execute(table.insert().returning(table.c.id), values).scalar_one()


def to_utc(timestamp: dt.datetime) -> dt.datetime:
    """Convert a stored timestamp to UTC.

    Timestamps are written in UTC, but may be returned without a time zone or in the server's.
    """
    if timestamp.tzinfo is None:
        return timestamp.replace(tzinfo=dt.UTC)
    return timestamp.astimezone(dt.UTC)


def to_optional_utc(timestamp: dt.datetime | None) -> dt.datetime | None:
    """Convert the value of a nullable timestamp column to UTC."""
    return None if timestamp is None else to_utc(timestamp)


@cache
def _list_field_names(record_type: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(record_type)]


@cache
def _list_mapped_field_names(record_type: Any, table: sa.Table) -> list[str]:
    return [name for name in _list_field_names(record_type) if name in table.c and name != "id"]
