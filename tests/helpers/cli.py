"""Run the `tracker` command in a subprocess, and wait for other processes."""

import json
import os
import subprocess
import sys
import time

import pytest

TRACKER_COMMAND = [sys.executable, "-m", "tracker"]
POLL_INTERVAL_SECONDS = 0.05


def skip_or_fail(reason):
    """Skip a test that lacks an optional dependency, or fail it in CI, which must have them all."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def wait_until(predicate, timeout=120):
    """Poll `predicate` for at most `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Predicate still false after {timeout} s."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


def run_cli(*args, status=0, **options):
    """Run `tracker`, and assert that it exits with `status` and prints no traceback.

    `options` are passed to `subprocess.run`. Standard input is empty by default.
    """
    options.setdefault("input", "")
    command = [*TRACKER_COMMAND, *map(str, args)]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in process.stderr
    assert process.returncode == status, process.stderr
    return process


def run_cli_json(*args, status=0):
    """Run `tracker` with `--json`, and parse its standard output."""
    process = run_cli(*args, "--json", status=status)
    return json.loads(process.stdout)
