"""Commands that analyse photographs without a database."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

import tracker
from tracker import formatting, runtime
from tracker.cli.options import Json, Method, Weights
from tracker.cli.output import print_json, print_records, print_result
from tracker.cli.summaries import print_interval
from tracker.records import LesionStatus

if TYPE_CHECKING:
    from tracker.analysis import Analysis

app = typer.Typer()

_ANALYSIS_ATTRIBUTES = (
    "gradable",
    "reason",
    "eye",
    "disc",
    "fovea",
    "area_mm2",
    "dme_grade",
    "retinopathy",
    "referable_score",
    "lesions",
    "questionable",
)
_UNCHANGED_STATUSES = (LesionStatus.STABLE, LesionStatus.NOT_ASSESSABLE)


@app.command("analyze")
def analyze_photos(
    photo_paths: Annotated[list[Path], Argument(metavar="PHOTO...", readable=False)],
    method: Method = "hybrid",
    weights: Weights = None,
    to_json: Json = False,
) -> None:
    """Detect the lesions in photographs, without storing them."""
    rows = []
    for photo_path in photo_paths:
        analysis = tracker.analyze(photo_path, method, weights=weights)
        rows.append(_build_analysis_row(photo_path, analysis))
        if len(photo_paths) > 1:
            # The first analysis has completed the late imports. Further calls have no effect.
            runtime.restore_gc()
    columns = "file eye gradable lesion_count questionable_count area_mm2 dme_grade retinopathy"
    if any(row["reason"] for row in rows):
        columns += " reason"
    print_records(rows, columns, to_json)


@app.command("compare")
def compare_photos(
    first_path: Annotated[Path, Argument(metavar="FIRST", readable=False)],
    second_path: Annotated[Path, Argument(metavar="SECOND", readable=False)],
    method: Method = "hybrid",
    weights: Weights = None,
    to_json: Json = False,
) -> None:
    """Measure the change between two photographs of an eye."""
    comparison = tracker.compare(first_path, second_path, method, weights=weights)
    if to_json:
        print_json([comparison])
        return
    print_result(formatting.format_label(comparison.verdict))
    print_interval(comparison)
    changes = [change for change in comparison.changes if change.status not in _UNCHANGED_STATUSES]
    if changes:
        changes.sort(key=lambda change: change.status)
        print_result()
        columns = "status x y area_before_mm2 area_after_mm2 fovea_distance_mm"
        print_records(changes, columns, to_json=False)


def _build_analysis_row(photo_path: Path, analysis: "Analysis") -> dict[str, Any]:
    row: dict[str, Any] = {
        "file": str(photo_path),
        "lesion_count": len(analysis.lesions) if analysis.gradable else None,
        "questionable_count": len(analysis.questionable) if analysis.gradable else None,
    }
    for name in _ANALYSIS_ATTRIBUTES:
        row[name] = getattr(analysis, name)
    row["lesions_by_type"] = {
        lesion_type.name: analysis.get_lesions(lesion_type.name)
        for lesion_type in analysis.method.lesion_types
    }
    return row
