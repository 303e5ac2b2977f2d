"""Load a patient's aggregate and original files, each in its own read transaction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tracker.database.aggregate import PatientAggregate
from tracker.database.aggregate_reader import get_original_content, read_aggregate
from tracker.database.connection import Connection, Database
from tracker.database.patients import get_owning_patient, get_patient
from tracker.records import StoredPhotograph


@contextmanager
def read_patient(database: Database, patient: str) -> Iterator[tuple[Connection, int]]:
    """Open a read transaction, and yield its connection and the patient's row id.

    An unknown patient raises `NotFoundError`.
    """
    with database.transaction("read") as connection:
        yield connection, get_patient(connection, patient).id


def fetch_owning_patient(database: Database, entity: str, row_id: int) -> str:
    """Return the patient of a row, where `entity` is photograph, lesion or correction."""
    return _run_query(database, get_owning_patient, entity, row_id)


def load_aggregate(database: Database, patient: str) -> PatientAggregate:
    """Load a patient's aggregate. Its large blobs are loaded on first use."""

    def defer_query(query: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        return partial(_run_query, database, query, *arguments)

    with database.transaction("read") as connection:
        return read_aggregate(connection, patient, defer_query)


def load_original(database: Database, photo: StoredPhotograph) -> bytes:
    """Return a photograph's file, whether or not it has been saved yet."""
    return photo.content or fetch_original(database, photo.id)


def fetch_original(database: Database, photo_id: int) -> bytes:
    """Return the file of a saved photograph."""
    return _run_query(database, get_original_content, photo_id)


def _run_query(database: Database, query: Callable[..., Any], *arguments: Any) -> Any:
    with database.transaction("read") as connection:
        return query(connection, *arguments)
