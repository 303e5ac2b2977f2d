"""Local worker pools: their size, the cycle collector, and the logging of failures."""

import gc
import operator
import os
from contextlib import closing
from pathlib import Path

import pytest
from helpers.worker_tasks import raise_error_with_identifiers

from tracker.io.import_sources import ImportEntry
from tracker.services.batch import executors
from tracker.services.batch.tasks import run_task


@pytest.fixture
def pool():
    with closing(executors.ProcessPool(1)) as process_pool:
        yield process_pool


def test_worker_count_is_limited_to_61_on_windows(monkeypatch):
    monkeypatch.setattr(executors.ProcessPool, "_start_workers", lambda self: None)
    monkeypatch.setattr(executors.sys, "platform", "win32")

    assert executors.ProcessPool(128, 1000).worker_count == 61


def test_task_runs_with_gc_disabled_in_worker_only(pool):
    assert pool.submit_task(gc.isenabled).result() is False
    assert gc.isenabled()


def test_task_exception_is_not_reported_as_lost_worker(pool, caplog):
    future = pool.submit_task(operator.truediv, 1, 0)

    assert not pool.is_worker_lost(future)
    assert isinstance(future.exception(), ZeroDivisionError)
    assert caplog.records == []


def test_lost_worker_is_logged_once_per_broken_pool(pool, caplog):
    for expected_record_count in (1, 2):
        crashing_future = pool.submit_task(os._exit, 1)
        assert pool.is_worker_lost(crashing_future)
        later_future = pool.submit_task(os.getpid)
        assert pool.is_worker_lost(later_future)

        assert len(caplog.records) == expected_record_count
        record = caplog.records[-1]
        assert record.levelname == "ERROR"
        assert record.message.startswith("A worker process terminated unexpectedly.")
        assert "BrokenProcessPool" in record.message

        pool.restart_lost_workers()
        assert not pool.is_worker_lost(pool.submit_task(os.getpid))


def test_unexpected_exception_is_logged_to_worker_stderr_without_identifiers(capfd):
    """This relies on `logging.lastResort`, which a handler on the tracker logger would disable."""
    entry = ImportEntry("secret-name.jpg", Path("secret-name.jpg"), patient="aaron")

    # The worker is started here, so that it inherits the stderr that `capfd` reads.
    with closing(executors.ProcessPool(1)) as process_pool:
        future = process_pool.submit_task(run_task, raise_error_with_identifiers, None, entry)
        result = future.result()

    assert result.status == "refused"
    assert result.reason.startswith("secret-name.jpg could not be processed: ValueError(")
    assert "aaron" in result.reason
    stderr = capfd.readouterr().err
    assert "An import task raised an unexpected exception." in stderr
    assert "in raise_error_with_identifiers" in stderr
    assert "ValueError" in stderr
    assert "secret-name" not in stderr
    assert "aaron" not in stderr
