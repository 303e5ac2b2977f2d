"""Terminal output. Results go to stdout as a table or JSON; everything else goes to stderr."""

import json
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tracker import formatting, runtime
from tracker.cli.remedies import append_remedy
from tracker.records import as_json

ERROR_EXIT_STATUS = 1
HELD_EXIT_STATUS = 3

_MAX_WRAPPED_ROWS = 300  # Rich takes about a second per thousand rows.
_MAX_UNBROKEN_WORD_LENGTH = 24
_COLUMN_SEPARATOR = "  "
_COLUMN_HEADINGS = {
    "area_mm2": "area mm²",
    "area_before_mm2": "before mm²",
    "area_after_mm2": "after mm²",
    "lesion_count": "lesions",
    "questionable_count": "questionable",
    "fovea_distance_mm": "to fovea mm",
    "dme_grade": "oedema grade",
    "verdict_since_baseline": "since baseline",
    "coverage": "macula seen",
    "flag": "near fovea",
}
_CELL_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "status": formatting.format_label,
    "verdict": formatting.format_label,
    "verdict_since_baseline": formatting.format_label,
    "field": formatting.format_label,
    "flag": formatting.format_label,
    "kind": formatting.format_label,
    "involvement": formatting.format_label,
    "area_mm2": formatting.format_area,
    "area_observed_mm2": formatting.format_area,
    "area_before_mm2": formatting.format_area,
    "area_after_mm2": formatting.format_area,
    "x": formatting.format_number,
    "y": formatting.format_number,
    "value": lambda value: formatting.format_number(value, 3),
    "low": lambda value: formatting.format_number(value, 3),
    "high": lambda value: formatting.format_number(value, 3),
    "fovea_distance_mm": formatting.format_distance,
    "to_review": lambda value: "yes" if value else "no",
    "coverage": formatting.format_percent,
}


def print_result(text: str = "") -> None:
    """Print a line to stdout, with its remedy appended and control characters escaped."""
    print(formatting.escape_control_characters(append_remedy(text)), flush=True)


def print_warning(text: str) -> None:
    """Print a line to stderr, with its remedy appended and control characters escaped."""
    print(formatting.escape_control_characters(append_remedy(text)), file=sys.stderr)


def print_json(records: Sequence[Any]) -> None:
    """Print `records` as a JSON array."""
    print(json.dumps(_append_remedies(as_json(records)), indent=2))


def print_records(records: Sequence[Any], columns: str, to_json: bool) -> None:
    """Print `records` as a table or as JSON.

    Parameters
    ----------
    records
        Dataclass instances or dictionaries.
    columns
        Space-separated names of the fields in the table. JSON output has every field.
    to_json
        Whether to print JSON.
    """
    if to_json:
        print_json(records)
    elif records:
        rows = _append_remedies(as_json(records))
        _print_table(rows, columns.split())
    else:
        print_warning("Nothing to list.")


@contextmanager
def suppress_shutdown_signals() -> Iterator[None]:
    """Run a service until SIGINT or SIGTERM, either of which ends the block without an error.

    A service is long-running, so this also restores the default garbage collection thresholds.
    """
    runtime.restore_gc()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def _append_remedies(value: Any) -> Any:
    """Apply `append_remedy` to every string in a nested JSON value."""
    if isinstance(value, dict):
        return {key: _append_remedies(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_append_remedies(item) for item in value]
    if isinstance(value, str):
        return append_remedy(value)
    return value


def _print_table(records: list[dict[str, Any]], columns: list[str]) -> None:
    header = [_COLUMN_HEADINGS.get(name, formatting.format_label(name)) for name in columns]
    rows = [_format_row(record, columns) for record in records]
    if sys.stdout.isatty() and len(rows) <= _MAX_WRAPPED_ROWS:
        min_widths = _compute_min_widths(header, rows)
        separators_width = len(_COLUMN_SEPARATOR) * (len(columns) - 1)
        if sum(min_widths) + separators_width <= shutil.get_terminal_size().columns:
            _print_wrapped_table(header, rows, min_widths)
            return
    _print_unwrapped_table(header, rows)


def _format_row(record: dict[str, Any], columns: list[str]) -> list[str]:
    cells = []
    for name in columns:
        format_cell = _CELL_FORMATTERS.get(name, formatting.format_optional)
        cells.append(formatting.escape_control_characters(format_cell(record[name])))
    return cells


def _compute_min_widths(header: list[str], rows: list[list[str]]) -> list[int]:
    """Return each column's longest word length. A narrower column would split an id or number."""
    min_widths = []
    for cells in zip(header, *rows, strict=True):
        words = " ".join(cells).split()
        max_word_length = max(len(word) for word in words)
        min_widths.append(min(max_word_length, _MAX_UNBROKEN_WORD_LENGTH))
    return min_widths


def _print_wrapped_table(header: list[str], rows: list[list[str]], min_widths: list[int]) -> None:
    """Wrap cells to the terminal's width, without truncating them or interpreting markup."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(heading, overflow="fold", min_width=min_width)
        for heading, min_width in zip(header, min_widths, strict=True)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table, crop=False)


def _print_unwrapped_table(header: list[str], rows: list[list[str]]) -> None:
    """Print one line per row, as a file or a pipe requires."""
    from rich.cells import cell_len, set_cell_size

    widths = [max(map(cell_len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = []
    for row in (header, *rows):
        padded_cells = map(set_cell_size, row, widths)
        lines.append(_COLUMN_SEPARATOR.join(padded_cells).rstrip())
    print("\n".join(lines))
