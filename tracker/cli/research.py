"""Commands for the demo, simulation, evaluation and training."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tracker import runtime
from tracker.cli.options import Json, Method, OutputPath, Weights
from tracker.cli.output import print_records, print_result, print_warning
from tracker.cli.progress_bar import show_progress_bar, track_progress
from tracker.cli.summaries import print_eye_progress, print_worklist
from tracker.errors import InputError

app = typer.Typer()

OutputDirectory = Annotated[Path, Option("--output", "-o", help="Output directory.")]
Split = Annotated[
    str | None,
    Option("--split", help="Use only the rows of labels.csv or pairs.csv with this split."),
]
Seed = Annotated[int, Option("--seed", min=0, help="Random seed.")]


@app.command("demo")
def run_demo(output_directory: OutputDirectory = Path("tracker-demo")) -> None:
    """Simulate a small clinic in a separate database, and show its worklist."""
    from tracker.research.demo import DEMO_PATIENT, SIMULATION_NOTICE, create_demo
    from tracker.store import Store

    print_result(SIMULATION_NOTICE)
    database_path, report_path = create_demo(output_directory)
    with Store(database_path) as store:
        print_result()
        print_worklist(store.patients(), to_json=False, brief=True)
        print_result()
        print_result(DEMO_PATIENT)
        for progress in store.progress(DEMO_PATIENT):
            print_eye_progress(progress)
    print_result()
    print_result(f"Report:   {report_path}")
    print_result(f"Database: {database_path}")
    command = f"tracker serve --db {_quote_shell_path(database_path)}"
    print_result(f"To open it in the browser, with the web extra: {command}")


@app.command("simulate")
def simulate_visits(
    output_directory: OutputDirectory,
    photo: Annotated[
        Path | None,
        Argument(
            readable=False, help="Photograph of a healthy eye. Default: scikit-image's retina."
        ),
    ] = None,
    visit_count: Annotated[int, Option("--visits", help="Number of visits.")] = 4,
    seed: Seed = 0,
) -> None:
    """Simulate visits whose exudates appear, grow, merge and resolve, with ground truth."""
    from tracker.research.simulate import simulate

    visits = simulate(output_directory, photo, visits=visit_count, seed=seed)
    print_records(visits, "date photograph labels", to_json=False)
    print_warning(f"Each lesion's ground-truth history is in {output_directory / 'fates.csv'}.")


@app.command("evaluate")
def run_evaluation(
    directory: Annotated[Path, Argument(help="Dataset directory.")],
    split: Split = None,
    method: Method = "hybrid",
    weights: Weights = None,
    to_json: Json = False,
) -> None:
    """Evaluate segmentation, anatomy, registration or change against ground truth."""
    from tracker.research.evaluation.runner import evaluate_dataset

    runtime.restore_gc()
    scores = evaluate_dataset(
        directory,
        split=split,
        method=method,
        weights=weights,
        progress=lambda items: track_progress("Evaluating", items, len(items)),
    )
    print_records(scores, "measure value low high n", to_json)


@app.command("train")
def run_training(
    directory: Annotated[
        Path,
        Argument(
            help="Dataset directory with images/, masks by lesion type, and optional labels.csv."
        ),
    ],
    output_path: OutputPath,
    step_count: Annotated[int, Option("--steps", min=1, help="Number of training steps.")] = 3000,
    preset: Literal["slim", "paper", "judge", "lesions", "teacher", "anatomy", "marks"] = "slim",
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Do not initialize from the shipped weights.")
    ] = False,
    initial_weights: Annotated[
        Path | None, Option("--from", help="Initialize from these weights.")
    ] = None,
    teacher_weights: Annotated[
        Path | None,
        Option("--teacher", help="Weights of the teacher preset, to label unmasked images."),
    ] = None,
    split: Split = None,
    seed: Seed = 0,
) -> None:
    """Train a network, or fine-tune the shipped network for a camera.

    Run the same command again to resume an interrupted run.
    """
    try:
        from tracker.research.training.models import get_shipped_weights
        from tracker.research.training.trainer import (
            TrainingConfig,
            train_network,
        )
    except ImportError as error:
        raise InputError(
            f'Training needs {error.name}. Install the extra: pip install ".[train]".'
        ) from error
    if from_scratch:
        initial_weights = None
    elif initial_weights is None:
        initial_weights = get_shipped_weights(preset)
    config = TrainingConfig(
        directory, step_count, preset, split, initial_weights, seed, teacher_weights
    )
    runtime.restore_gc()
    with show_progress_bar("Training", step_count) as set_completed_count:
        train_network(config, output_path, lambda step, loss: set_completed_count(step))
    print_warning(f"Wrote {output_path}.")


def _quote_shell_path(path: Path) -> str:
    if sys.platform == "win32":
        return f'"{path}"'
    return shlex.quote(str(path))
