"""Write an export as CSV, JSON, a FHIR bundle or a ZIP archive. The output is streamed."""

import csv
import io
import json
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from tracker.errors import InputError
from tracker.exports import fhir
from tracker.exports.context import Export
from tracker.exports.tables import LEVELS, Level, iter_rows, list_columns
from tracker.io.atomic_write import open_atomic

ARCHIVE_FORMATS = ("masks", "training")
FORMATS = ("csv", "json", "fhir", *ARCHIVE_FORMATS)
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(\.\d+)?")
_URI_PATTERN = re.compile(r"[a-z]+:\S+")


def write_export(export: Export, file_format: str, level_name: str, output_path: Path) -> None:
    """Write an export atomically.

    Parameters
    ----------
    export
        The source and options.
    file_format
        One of `FORMATS`.
    level_name
        A key of `LEVELS`, which selects the table for CSV and JSON.
    output_path
        The file to write.
    """
    if file_format not in FORMATS:
        raise InputError(f"Unknown format {file_format!r}. Use one of: {', '.join(FORMATS)}.")
    if level_name not in LEVELS:
        raise InputError(f"Unknown level {level_name!r}. Use one of: {', '.join(LEVELS)}.")
    if export.identifier_system and not _URI_PATTERN.fullmatch(export.identifier_system):
        raise InputError(
            f"The identifier system {export.identifier_system!r} is not a URI, "
            "such as https://clinic.example/mrn."
        )

    with open_atomic(output_path) as file:
        if file_format in ARCHIVE_FORMATS:
            from tracker.exports import masks  # Only these formats need the imaging libraries.

            if file_format == "masks":
                masks.write_masks(export, file)
            else:
                masks.write_training_set(export, file)
            return

        text_file = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            if file_format == "csv":
                _write_csv(export, LEVELS[level_name], text_file)
            elif file_format == "json":
                _write_json_array(iter_rows(export, LEVELS[level_name]), text_file)
            else:
                _write_fhir_bundle(export, text_file)
        finally:
            text_file.detach()  # `open_atomic` closes the underlying file.


def _write_csv(export: Export, level: Level, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_escape_formula, list_columns(export, level)))
    for row in iter_rows(export, level):
        writer.writerow(map(_escape_formula, row.values()))


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str) or not value.startswith(FORMULA_PREFIXES):
        return value
    return value if _NUMBER_PATTERN.fullmatch(value) else f"'{value}"


def _write_json_array(items: Iterable[dict[str, Any]], file: TextIO) -> None:
    """Write a JSON array with one item on each line."""
    file.write("[")
    separator = "\n"
    for item in items:
        file.write(separator + json.dumps(item, ensure_ascii=False))
        separator = ",\n"
    file.write("\n]\n")


def _write_fhir_bundle(export: Export, file: TextIO) -> None:
    file.write('{"resourceType": "Bundle", "type": "collection"')
    entries = fhir.iter_bundle_entries(export)
    first_entry = next(entries, None)
    if first_entry is not None:  # FHIR forbids an empty array.
        file.write(', "entry": ')
        _write_json_array(chain([first_entry], entries), file)
    file.write("}\n")
