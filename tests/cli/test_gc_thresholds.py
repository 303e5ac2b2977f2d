"""Long-running commands restore the garbage collector thresholds that start-up raises."""

import gc
import signal

import pytest
import typer
from typer.testing import CliRunner

from tracker import runtime
from tracker.cli.main import app


@pytest.fixture
def default_thresholds(monkeypatch, tmp_path):
    """Apply the start-up settings to this process, and yield the thresholds that they replace."""
    thresholds = gc.get_threshold()
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.chdir(tmp_path)
    # Otherwise `configure_startup` would set this variable for all later tests.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    runtime.configure_startup()
    assert gc.get_threshold() != thresholds
    yield thresholds
    gc.set_threshold(*thresholds)
    gc.unfreeze()
    signal.signal(signal.SIGTERM, sigterm_handler)


def run_cli_in_process(command_line):
    result = CliRunner().invoke(app, command_line, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("command_line", "workload_target"),
    [
        ("import archive", "tracker.services.batch.importer.ImportPlan.run"),
        ("import archive --watch", "tracker.store.Store.start_ingest_pool"),
        ("reanalyze", "tracker.store.Store.reanalyze"),
        ("reanalyze ann", "tracker.store.Store.reanalyze"),
        ("export -o visits.csv", "tracker.store.Store.export"),
        ("evaluate archive", "tracker.research.evaluation.runner.evaluate_dataset"),
        ("train archive -o weights.onnx", "tracker.research.training.trainer.train_network"),
        ("serve --port 0", "uvicorn.Server.run"),
        ("pacs listen --port 0", "tracker.pacs.service.run_service"),
    ],
)
def test_thresholds_are_restored_before_workload_starts(
    command_line,
    workload_target,
    populated_store,
    default_thresholds,
    request,
    monkeypatch,
    tmp_path,
):
    if command_line.startswith("train"):
        request.getfixturevalue("torch")
    patient_directory = tmp_path / "archive/ann"
    patient_directory.mkdir(parents=True)
    (patient_directory / "photo.jpg").touch()
    recorded_thresholds = []

    def record_thresholds_and_exit(*_args, **_kwargs):
        recorded_thresholds.append(gc.get_threshold())
        raise typer.Exit

    monkeypatch.setattr(workload_target, record_thresholds_and_exit)
    run_cli_in_process(command_line)
    assert recorded_thresholds == [default_thresholds]


def test_analyze_restores_thresholds_after_first_of_several_photos(
    first_analysis, default_thresholds, monkeypatch
):
    startup_thresholds = gc.get_threshold()
    recorded_thresholds = []

    def record_thresholds(*_args, **_kwargs):
        recorded_thresholds.append(gc.get_threshold())
        return first_analysis

    monkeypatch.setattr("tracker.analyze", record_thresholds)
    run_cli_in_process("analyze first.jpg second.jpg")
    assert recorded_thresholds == [startup_thresholds, default_thresholds]
