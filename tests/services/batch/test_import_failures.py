"""An import that is interrupted, or that loses a worker, its scheduler or its database."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import psycopg
import pytest
import sqlalchemy as sa
from helpers.cli import TRACKER_COMMAND, run_cli, run_cli_json

import tracker

# A sitecustomize module that aborts the process when Pillow opens a file that ends in b"crash".
CRASHING_DECODER_SOURCE = """
import os

import PIL.Image

original_open = PIL.Image.open


def open_or_abort(file, *args, **kwargs):
    if hasattr(file, "getvalue") and file.getvalue().endswith(b"crash"):
        os.abort()
    return original_open(file, *args, **kwargs)


PIL.Image.open = open_or_abort
"""


@pytest.fixture
def manifest_path(simulated_series, other_patient_photo, tmp_path):
    """A manifest of five photographs: four of patient ann, and one of patient bob."""
    dated_path = shutil.copy(other_patient_photo, tmp_path / "2026-01-01.jpg")
    lines = ["MRN,file,arm"]
    lines.extend(f"ann,{visit.photograph},A" for visit in simulated_series)
    lines.append(f"bob,{dated_path},B")
    path = tmp_path / "manifest.csv"
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def import_args(manifest_path):
    return ["import", manifest_path, "--column", "patient=MRN"]


def wait_for_first_photo(store, import_process):
    while not store.photos():
        assert import_process.poll() is None
        time.sleep(0.05)


def start_dask_process(exit_stack, args, scheduler_file, log_file):
    """Start a Dask scheduler or worker on the loopback interface. `exit_stack` kills it."""
    command = [sys.executable, "-m", "dask", *args, "--scheduler-file", scheduler_file]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = exit_stack.enter_context(subprocess.Popen(command, stdout=log_file, stderr=log_file))
    exit_stack.callback(process.kill)
    return process


def test_killed_import_resumes_without_repeating_work(
    store, database_url, populated_store, import_args
):
    args = [*import_args, "--db", database_url]
    process = subprocess.Popen(
        [*TRACKER_COMMAND, *args], start_new_session=True, stderr=subprocess.DEVNULL
    )
    wait_for_first_photo(store, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    rows = run_cli_json(*args)

    assert {row["status"] for row in rows} == {"duplicate", "stored"}
    assert len(store.upkeep.log()) == 5
    assert store.progress("ann") == populated_store.progress("ann")


def test_sigint_during_worker_startup_prints_no_traceback(import_args):
    process = subprocess.Popen(
        [*TRACKER_COMMAND, *import_args],
        start_new_session=True,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # The first child is multiprocessing's resource tracker, and the second is a worker.
    while len(psutil.Process(process.pid).children()) < 2:
        assert process.poll() is None
        time.sleep(0.002)
    time.sleep(0.03)

    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate(timeout=60)

    assert re.fullmatch(r"The import stopped after storing 0 of 5 files.*resume.\n+", stderr)
    assert process.returncode == 130


@pytest.mark.parametrize("options", [["--dry-run"], []])
def test_file_that_crashes_decoder_is_refused_and_import_continues(
    options, simulated_series, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER_SOURCE)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    patient_directory = tmp_path / "archive/ann"
    patient_directory.mkdir(parents=True)
    for visit in simulated_series[:3]:
        shutil.copy(visit.photograph, patient_directory)
    crashing_content = simulated_series[3].photograph.read_bytes() + b"crash"
    (patient_directory / "1 bad.jpg").write_bytes(crashing_content)

    result = run_cli("import", patient_directory.parent, *options, status=1, env=environment)

    assert "1 bad.jpg crashed its decoder" in result.stdout
    assert "1 refused" in result.stderr
    if "--dry-run" in options:
        assert "3 ready" in result.stderr
    else:
        assert len(run_cli_json("photos")) == 3


def test_full_disk_stops_import_with_count_cause_and_resume_hint(import_args):
    def limit_file_size():
        max_file_bytes = 2_500_000
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = run_cli(*import_args, status=1, preexec_fn=limit_file_size)

    stored_count = len(run_cli_json("photos"))
    assert 0 < stored_count < 5
    expected_pattern = rf".*disk is full.*after storing {stored_count} of 5 files.*to resume.\n"
    assert re.fullmatch(expected_pattern, result.stderr)

    run_cli(*import_args)
    assert len(run_cli_json("photos")) == 5


def test_lost_postgres_connection_stops_import_with_count(postgres_url, import_args):
    command = [*TRACKER_COMMAND, *import_args, "--db", postgres_url, "--workers", "1"]
    with tracker.Store(postgres_url) as store:
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        wait_for_first_photo(store, process)

    database_name = sa.make_url(postgres_url).database
    server_url = os.environ["TRACKER_TEST_POSTGRES"]
    with psycopg.connect(server_url, autocommit=True) as admin_connection:
        admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
        admin_connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s",
            [database_name],
        )
        _, stderr = process.communicate(timeout=60)
        admin_connection.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")

    stored_count = len(run_cli_json("photos", "--db", postgres_url))
    expected_pattern = rf".*server is running.*after storing {stored_count} of 5 files.*\n"
    assert re.fullmatch(expected_pattern, stderr)


def test_cluster_that_loses_worker_stores_every_photo_once(
    postgres_url, populated_store, import_args
):
    from distributed import LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        tracker.Store(postgres_url) as store,
    ):
        args = [*import_args, "--db", postgres_url, "--scheduler", cluster.scheduler_address]
        process = subprocess.Popen([*TRACKER_COMMAND, *args])
        wait_for_first_photo(store, process)

        workers = cluster.scheduler.workers.values()
        busiest_worker = max(workers, key=lambda worker: len(worker.processing))
        os.kill(cluster.workers[busiest_worker.name].pid, signal.SIGKILL)

        assert process.wait(timeout=300) == 0
        assert len(store.photos()) == 5
        assert len(store.upkeep.log()) == 5
        assert store.upkeep.check() == []
        assert store.progress("ann") == populated_store.progress("ann")


def test_lost_scheduler_stops_import_and_dask_log_has_no_identifiers(
    postgres_url, manifest_path, import_args, tmp_path
):
    # This file does not exist, so its task fails in a worker.
    with manifest_path.open("a") as manifest_file:
        manifest_file.write("\naaron,secret-name.jpg,A")
    scheduler_file = tmp_path / "dask.json"
    log_path = tmp_path / "dask.log"

    with log_path.open("w") as log_file, ExitStack() as exit_stack:
        scheduler_args = ["scheduler", "--port", "0"]
        worker_args = ["worker", "--no-nanny", "--nthreads", "1"]
        scheduler = start_dask_process(exit_stack, scheduler_args, scheduler_file, log_file)
        worker = start_dask_process(exit_stack, worker_args, scheduler_file, log_file)
        while "Registered to" not in log_path.read_text():
            assert worker.poll() is None
            time.sleep(0.1)

        scheduler_address = json.loads(scheduler_file.read_text())["address"]
        args = [*import_args, "--db", postgres_url, "--scheduler", scheduler_address]
        process = subprocess.Popen([*TRACKER_COMMAND, *args], stderr=subprocess.PIPE, text=True)
        exit_stack.callback(process.kill)
        store = exit_stack.enter_context(tracker.Store(postgres_url))
        wait_for_first_photo(store, process)

        scheduler.kill()
        _, stderr = process.communicate(timeout=60)

    assert process.returncode == 1
    assert re.fullmatch(r"The Dask scheduler .* was lost.*of 6 files.*to resume.\n", stderr)
    assert not re.search(r"secret-name|aaron|\.jpg", log_path.read_text())
