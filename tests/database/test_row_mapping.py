"""Each record dataclass agrees with the table that stores it.

`from_row` and `to_row` pair fields with columns by name, and silently skip any without a match.
Renaming only one of a pair would therefore drop data, so every unmatched name is listed here.
"""

import ast
import dataclasses
from pathlib import Path
from typing import NamedTuple

import pytest
import sqlalchemy as sa

import tracker
from tracker import records
from tracker.database import tables


class RecordMapping(NamedTuple):
    """A dataclass and its table, with the names that deliberately occur in only one of them."""

    record_type: type
    table: sa.Table
    unmatched_fields: set[str]
    unmatched_columns: set[str]


RECORD_MAPPINGS = [
    RecordMapping(
        records.Account,
        tables.accounts,
        unmatched_fields=set(),
        unmatched_columns={"id", "key", "password_hash"},  # Not exposed to callers.
    ),
    RecordMapping(
        records.ClinicalValue,
        tables.clinical_values,
        unmatched_fields=set(),
        unmatched_columns={"patient_id"},
    ),
    RecordMapping(
        records.Decision,
        tables.corrections,
        unmatched_fields={
            "correction",  # Column `id`.
            "regions",  # Column `places`.
            *("metrics", "lesion", "outline"),  # Serialized in column `detail`.
            *("undone_by", "undone_at"),  # Table `undoings`.
        },
        unmatched_columns={
            *("id", "patient_id", "places"),
            *("photo", "detail"),  # Properties of `Decision`.
        },
    ),
    RecordMapping(
        records.DicomInstance,
        tables.instances,
        unmatched_fields=set(),
        unmatched_columns={"photograph_id"},
    ),
    RecordMapping(
        records.FieldArea,
        tables.field_areas,
        unmatched_fields=set(),
        unmatched_columns={"eye_id", "visit_id"},
    ),
    RecordMapping(
        records.Interval,
        tables.intervals,
        unmatched_fields=set(),
        # These belong to the enclosing `IntervalRecord`.
        unmatched_columns={"eye_id", "visit_id", "from_visit_id", "since", "change_map"},
    ),
    RecordMapping(
        records.Lesion,
        tables.lesions,
        unmatched_fields={"lesion", "eye"},  # Columns `id` and `eye_id`.
        unmatched_columns={"id", "eye_id"},
    ),
    RecordMapping(
        records.Note,
        tables.notes,
        unmatched_fields={"note"},  # Column `id`.
        unmatched_columns={"id", "patient_id"},
    ),
    RecordMapping(
        records.Observation,
        tables.observations,
        unmatched_fields={
            *("lesion", "visit", "photo"),  # The three foreign keys.
            *("eye", "date"),  # Tables `eyes` and `visits`.
        },
        unmatched_columns={"lesion_id", "visit_id", "photograph_id"},
    ),
    RecordMapping(
        records.Patient,
        tables.patients,
        unmatched_fields={"patient"},  # Column `name`. The field `name` is column `full_name`.
        unmatched_columns={
            *("id", "full_name"),
            *("key", "name_key", "urgency"),  # For searching and sorting.
            *("revision", "created_at", "entered"),  # Not part of the worklist.
        },
    ),
    RecordMapping(
        records.Photo,
        tables.photographs,
        unmatched_fields={
            *("photo", "visit", "eye"),  # Columns `id`, `visit_id` and `eye_id`.
            *("patient", "date", "batch"),  # Tables `patients` and `visits`.
            *("lesion_count", "questionable_count", "area_mm2"),  # Table `measurements`.
            *("issuer", "accession", "study_uid", "instance_uid"),  # Table `instances`.
            "reason",  # Derived after loading.
        },
        unmatched_columns={
            *("id", "visit_id", "eye_id"),
            # Only in `StoredPhotograph`.
            *("sha256", "accepted", "needs_date", "dicom", "extra", "ingested_at"),
        },
    ),
    RecordMapping(
        records.Refusal,
        tables.refusals,
        unmatched_fields={"refusal"},  # Column `id`.
        # All but `id` are set by `save_refusal`.
        unmatched_columns={"id", "source", "key", "photograph_id", "content"},
    ),
    RecordMapping(
        records.Revision,
        tables.revisions,
        unmatched_fields={"sign_off"},  # Column `correction_id`.
        unmatched_columns={"id", "correction_id"},
    ),
    RecordMapping(
        records.SentReport,
        tables.sent_reports,
        unmatched_fields={"report", "patient"},  # Columns `id` and `patient_id`.
        unmatched_columns={
            *("id", "patient_id"),
            "content",  # Loaded separately, by `get_report_content`.
        },
    ),
    RecordMapping(
        records.StoredPhotograph,
        tables.photographs,
        unmatched_fields={
            *("visit", "side"),  # Columns `visit_id` and `eye_id`.
            *("analysis", "content", "instance"),  # Tables `analyses`, `originals`, `instances`.
        },
        unmatched_columns={"visit_id", "eye_id"},
    ),
    RecordMapping(
        records.Visit,
        tables.measurements,
        unmatched_fields={
            *("visit", "eye"),  # Columns `visit_id` and `eye_id`.
            *("date", "date_assumed"),  # Table `visits`.
            *("signed", "revised", "sign_offs", "revisions"),  # Derived from the sign-offs.
        },
        unmatched_columns={
            *("visit_id", "eye_id"),
            *("is_baseline", "photographs"),  # These belong to the enclosing `VisitRecord`.
        },
    ),
]


def collect_argument_names(function_name, argument_index):
    """Return the unqualified name of one positional argument of each call in `tracker.database`."""
    argument_names = set()
    for path in (Path(tracker.__file__).parent / "database").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == function_name:
                qualified_name = ast.unparse(node.args[argument_index])
                argument_names.add(qualified_name.split(".")[-1])
    return argument_names


@pytest.mark.parametrize(
    "mapping", RECORD_MAPPINGS, ids=lambda mapping: mapping.record_type.__name__
)
def test_record_fields_match_table_columns(mapping):
    field_names = {field.name for field in dataclasses.fields(mapping.record_type)}
    column_names = set(mapping.table.columns.keys())
    assert field_names - column_names == mapping.unmatched_fields
    assert column_names - field_names == mapping.unmatched_columns


def test_every_record_type_passed_to_from_row_has_mapping():
    # A base class, such as `Details`, is covered by the mapping of its subclass.
    mapped_type_names = {
        base_class.__name__
        for mapping in RECORD_MAPPINGS
        for base_class in mapping.record_type.__mro__
    }
    type_names = collect_argument_names("from_row", 0)
    assert type_names
    assert type_names <= mapped_type_names


def test_every_table_passed_to_to_row_has_mapping():
    mapped_table_names = {mapping.table.name for mapping in RECORD_MAPPINGS}
    table_names = collect_argument_names("to_row", 1)
    assert table_names
    assert table_names <= mapped_table_names
