"""Worker pools: local processes, or a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from tracker import runtime
from tracker.errors import InputError, TrackerError

logger = logging.getLogger(__name__)

MAX_WINDOWS_WORKERS = 61  # Windows limits the number of processes that one process can wait for.
LOW_PRIORITY_NICENESS = 10
DASK_CONNECT_TIMEOUT_SECONDS = 15
DASK_CLOSE_TIMEOUT_SECONDS = 3


class WorkerPool:
    """A pool that runs up to `worker_count` tasks concurrently."""

    worker_count: int
    _executor: Executor

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Schedule `function(*arguments)` in a worker, with the cycle collector paused."""
        return self._executor.submit(_call_with_gc_paused, function, *arguments)

    def is_worker_lost(self, future: Future[Any]) -> bool:
        """Wait for a task, and return whether it failed because a worker died. Log the loss."""
        raise NotImplementedError

    def check_connection(self) -> None:
        """Raise `TrackerError` if the submitted tasks can never finish."""

    def restart_lost_workers(self) -> None:
        """Replace any workers that have died. Call this only when no task is in flight."""

    def close(self) -> None:
        """Cancel the tasks that have not started, and release the workers."""
        raise NotImplementedError


class ProcessPool(WorkerPool):
    """A pool of local worker processes.

    Parameters
    ----------
    worker_count
        The number of processes, or None for one per CPU core.
    max_workers
        An upper limit on the number of processes. At least one is always started.
    is_low_priority
        Whether to lower the scheduling priority of the processes. It has no effect on Windows.
    """

    def __init__(
        self,
        worker_count: int | None,
        max_workers: int = sys.maxsize,
        *,
        is_low_priority: bool = False,
    ) -> None:
        if sys.platform == "win32":
            max_workers = min(max_workers, MAX_WINDOWS_WORKERS)
        requested_count = worker_count or get_cpu_count()
        self.worker_count = max(1, min(requested_count, max_workers))
        self._is_low_priority = is_low_priority
        self._is_broken = False
        self._start_workers()

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return super().submit_task(function, *arguments)
        except BrokenExecutor as error:
            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            return failed_future

    def is_worker_lost(self, future: Future[Any]) -> bool:
        error = future.exception()
        if not isinstance(error, BrokenExecutor):
            return False
        # One lost process fails every task in flight, so only the first failure is logged.
        if not self._is_broken:
            runtime.log_exception(logger, "A worker process terminated unexpectedly.", error)
        self._is_broken = True
        return True

    def restart_lost_workers(self) -> None:
        if self._is_broken:
            self._is_broken = False
            self.close()
            self._start_workers()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _start_workers(self) -> None:
        """Start all the worker processes, and check that they can run tasks."""
        self._executor = ProcessPoolExecutor(
            self.worker_count,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_initialize_worker,
            initargs=(self._is_low_priority,),
        )
        # The executor starts a process for each task that finds no idle worker.
        with _defer_sigint():
            probes = [self.submit_task(os.getpid) for _ in range(self.worker_count)]
        if any(self.is_worker_lost(probe) for probe in probes):
            raise TrackerError(
                "The worker processes cannot start. Check the free memory or, in a program, "
                'call this under `if __name__ == "__main__":`.'
            )


class DaskPool(WorkerPool):
    """The workers of a Dask scheduler. The cluster itself replaces workers that die."""

    def __init__(self, scheduler_address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                '--scheduler needs Dask. Install the extra: pip install ".[cluster]".'
            ) from error
        # These loggers would print a traceback for each failure that is reported here in one line.
        for logger_name in ("distributed.client", "distributed.batched"):
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        try:
            self._client = Client(
                scheduler_address, set_as_default=False, timeout=DASK_CONNECT_TIMEOUT_SECONDS
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler responds at {scheduler_address}. Check the address."
            ) from error
        self._scheduler_address = scheduler_address
        self._scheduler_connection = self._client.scheduler_comm
        self._executor = self._client.get_executor(pure=False)
        self.worker_count = max(1, sum(self._client.nthreads().values()))

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self.check_connection()
        return super().submit_task(function, *arguments)

    def is_worker_lost(self, future: Future[Any]) -> bool:
        from distributed import KilledWorker

        self.check_connection()
        error = future.exception()
        if not isinstance(error, KilledWorker):
            return False
        runtime.log_exception(logger, "A Dask worker terminated unexpectedly.", error)
        return True

    def check_connection(self) -> None:
        connection = self._scheduler_connection
        if self._client.status != "running" or not connection or connection.closed():
            raise TrackerError(
                f"The Dask scheduler at {self._scheduler_address} was lost. Restart it."
            )

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=DASK_CLOSE_TIMEOUT_SECONDS)


def get_cpu_count() -> int:
    """Return the number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _call_with_gc_paused(function: Callable[..., Any], *arguments: Any) -> Any:
    # An eye's record is so many small objects that the collector would take a third of the time.
    with runtime.pause_gc():
        return function(*arguments)


@contextmanager
def _defer_sigint() -> Iterator[None]:
    """Defer SIGINT until the block ends. Processes started in the block keep it blocked."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    received_signals = []
    previous_handler = signal.signal(
        signal.SIGINT, lambda signal_number, _frame: received_signals.append(signal_number)
    )
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(signal.SIGINT, previous_handler)
    if received_signals:
        signal.raise_signal(signal.SIGINT)


def _initialize_worker(is_low_priority: bool) -> None:
    if is_low_priority and sys.platform != "win32":
        os.nice(LOW_PRIORITY_NICENESS)
    runtime.configure_startup()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_wait_for_parent_and_exit, daemon=True).start()


def _wait_for_parent_and_exit() -> None:
    """Terminate this worker when its parent process ends, so that it is never orphaned."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
