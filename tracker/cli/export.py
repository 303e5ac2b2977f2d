"""Commands that write reports and exports."""

from typing import Annotated, Literal

import typer
from typer import Context, Option

from tracker import runtime
from tracker.cli.options import Db, OptionalPatientId, OutputPath, PatientId, open_store
from tracker.cli.output import print_warning

app = typer.Typer()

_FORMATS_BY_SUFFIX = {".json": "json", ".zip": "masks"}


@app.command("report")
def write_report(
    context: Context,
    patient: PatientId,
    output_path: OutputPath,
    paper: Annotated[str, Option(help="Paper size: a4 or letter.")] = "a4",
    full: Annotated[
        bool, Option("--full", help="Add tables of every visit, note and lesion.")
    ] = False,
    comment: Annotated[
        str | None, Option(help="Comment to print instead of any stored comment.")
    ] = None,
    db: Db = None,
) -> None:
    """Write a report with one page per eye. The suffix selects .html, .pdf or .dcm."""
    store = open_store(context, db)
    store.report(patient, output_path, paper=paper, full=full, comment=comment)
    print_warning(f"Wrote {output_path}.")


@app.command("export")
def write_export(
    context: Context,
    output_path: OutputPath,
    patient: OptionalPatientId = None,
    export_format: Annotated[
        Literal["csv", "json", "fhir", "masks", "training"] | None,
        Option("--format", help="Default: json for the suffix .json, masks for .zip, else csv."),
    ] = None,
    level: Literal[
        "visit", "interval", "field", "lesion", "observation", "endpoint", "value", "treatment"
    ] = "visit",
    pseudonymize: Annotated[
        bool, Option("--pseudonymize", help="Replace ids and shift dates.")
    ] = False,
    retained_columns: Annotated[
        list[str] | None,
        Option("--keep", metavar="COLUMN", help="Manifest column to retain when pseudonymizing."),
    ] = None,
    identifier_system: Annotated[
        str | None, Option(metavar="URI", help="FHIR: identifier system of the patient ids.")
    ] = None,
    pdf: Annotated[bool, Option(help="FHIR: attach each eye's report.")] = True,
    db: Db = None,
) -> None:
    """Export a table, a FHIR bundle, or a ZIP file of masks or training data."""
    runtime.restore_gc()
    default_format = _FORMATS_BY_SUFFIX.get(output_path.suffix.lower(), "csv")
    store = open_store(context, db)
    store.export(
        output_path,
        patient,
        format=export_format or default_format,
        level=level,
        pseudonymize=pseudonymize,
        keep=retained_columns or (),
        identifier_system=identifier_system,
        pdf=pdf,
    )
    print_warning(f"Wrote {output_path}.")
