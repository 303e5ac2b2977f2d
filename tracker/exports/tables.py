"""The tidy tables of an export: the columns of each level, and its rows as JSON values."""

import dataclasses
import datetime as dt
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from tracker.database.photos import PhotoAttributes
from tracker.exports.context import Export
from tracker.records import ClinicalValue, FieldArea, Interval, Lesion, Observation, Visit, as_json
from tracker.services import export_rows
from tracker.services.export import load_table_page
from tracker.services.export_rows import REGION_COLUMNS, Row, RowReader


class Level(NamedTuple):
    """The definition of one table."""

    read_rows: RowReader
    columns: Sequence[str]
    # These may contain a person's name, so they are null in a pseudonymized export.
    free_text_columns: Sequence[str] = ()


def _list_field_names(record_type: Any, exclude: Sequence[str] = ()) -> list[str]:
    return [field.name for field in dataclasses.fields(record_type) if field.name not in exclude]


ENDPOINTS = ("area_observed_mm2", *REGION_COLUMNS, "lesion_count", "fovea_distance_mm")
_VISIT_KEY_COLUMNS = ("eye", "visit", "date")
LEVELS = {
    "visit": Level(
        export_rows.read_visit_rows,
        [
            *_VISIT_KEY_COLUMNS,
            *_list_field_names(Visit, exclude=(*_VISIT_KEY_COLUMNS, "sign_offs", "revisions")),
        ],
    ),
    "interval": Level(
        export_rows.read_interval_rows,
        ["eye", "since", "from", "to", "order_assumed", *_list_field_names(Interval)],
        free_text_columns=["reason"],
    ),
    "field": Level(
        export_rows.read_field_rows, [*_VISIT_KEY_COLUMNS, *_list_field_names(FieldArea)]
    ),
    "lesion": Level(export_rows.read_lesion_rows, _list_field_names(Lesion)),
    "observation": Level(
        export_rows.read_observation_rows,
        _list_field_names(Observation, exclude=("x", "y", "outline")),
    ),
    "endpoint": Level(
        export_rows.read_endpoint_rows,
        [
            *_VISIT_KEY_COLUMNS,
            "date_assumed",
            "study_day",
            *ENDPOINTS,
            "change_from_baseline_mm2",
            "involvement",
            "coverage",
            "missing_reason",
            "signed_by",
            "revised",
            "method",
            "version",
            "rules",
        ],
    ),
    "value": Level(
        export_rows.read_value_rows,
        ["eye", "date", *_list_field_names(ClinicalValue, exclude=("eye", "date", "id"))],
    ),
    "treatment": Level(
        export_rows.read_treatment_rows, ["eye", "date", "kind", "text"], free_text_columns=["text"]
    ),
}


def list_columns(export: Export, level: Level) -> list[str]:
    """List the keys of the rows of `iter_rows`, in order."""
    return ["patient", *level.columns, *_get_manifest_titles(export, level).values()]


def iter_rows(export: Export, level: Level) -> Iterator[Row]:
    """Yield each row as JSON values: the patient's id, the level's columns, then the manifests'."""
    manifest_titles = _get_manifest_titles(export, level)
    redacted = dict.fromkeys(level.free_text_columns) if export.pseudonymize else {}
    for page in export.iter_patient_pages():
        rows, photo_attributes = load_table_page(
            export.database, page, level.read_rows, include_attributes=bool(manifest_titles)
        )
        identities = {row_id: export.get_identity(name) for row_id, name in page.items()}
        get_visit_values = cache(partial(_get_visit_manifest_values, photo_attributes))
        get_constant_values = cache(partial(_get_constant_manifest_values, photo_attributes))

        for patient_row_id, row in rows:
            identity = identities[patient_row_id]
            values = _select_columns(row, level.columns, identity.date_shift)
            exported_row = {"patient": identity.patient_id} | as_json(values | redacted)

            if "visit" in row:
                manifest_values = get_visit_values(patient_row_id, row["eye"], row["date"])
            elif "to" in row:  # An interval has the values of its later visit.
                manifest_values = get_visit_values(patient_row_id, row["eye"], row["to"])
            else:
                manifest_values = get_constant_values(patient_row_id, row["eye"])
            for column, title in manifest_titles.items():
                exported_row[title] = manifest_values.get(column)
            yield exported_row


def _get_manifest_titles(export: Export, level: Level) -> dict[str, str]:
    """Return each manifest column's title, which has a prefix if the level has the same column."""
    reserved_names = {"patient", *level.columns}
    return {
        column: f"manifest_{column}" if column in reserved_names else column
        for column in export.manifest_columns
    }


def _select_columns(row: Row, columns: Sequence[str], date_shift: dt.timedelta) -> Row:
    """Return the `columns` of a row, with its dates shifted."""
    values = {}
    for column in columns:
        value = row.get(column)
        values[column] = value + date_shift if isinstance(value, dt.date) else value
    return values


def _filter_photos(
    photos: list[PhotoAttributes], patient_row_id: int, side: str | None
) -> list[PhotoAttributes]:
    """Return a patient's photographs of one eye, or all of them if `side` is None."""
    return [
        photo
        for photo in photos
        if photo.patient_id == patient_row_id and side in (None, photo.eye)
    ]


def _get_visit_manifest_values(
    photos: list[PhotoAttributes], patient_row_id: int, side: str | None, date: dt.date
) -> dict[str, str]:
    """Return the manifest values of an eye's photographs of one date."""
    eye_photos = _filter_photos(photos, patient_row_id, side)
    visit_photos = [photo for photo in eye_photos if photo.visit_key.date == date]
    values: dict[str, str] = {}
    # Held photographs sort first, so that an accepted photograph's values override theirs.
    for photo in sorted(visit_photos, key=lambda photo: not photo.hold):
        values.update(photo.manifest)
    return values


def _get_constant_manifest_values(
    photos: list[PhotoAttributes], patient_row_id: int, side: str | None
) -> dict[str, str]:
    """Return the manifest values on which an eye's photographs, or else the patient's, agree."""
    selected_photos = _filter_photos(photos, patient_row_id, side)
    if not selected_photos:
        selected_photos = _filter_photos(photos, patient_row_id, None)
    distinct_items = {item for photo in selected_photos for item in photo.manifest.items()}
    value_counts = Counter(column for column, _ in distinct_items)
    return {column: value for column, value in distinct_items if value_counts[column] == 1}
