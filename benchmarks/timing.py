"""Measure the time and memory of subprocesses, and the time of function calls.

Run as a script, this is the launcher for `measure_process`.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

# An installed package has cached bytecode, so the measured processes must be able to cache it too.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

TRACKER_COMMAND = [sys.executable, "-m", "tracker"]
SUCCESS_EXIT_CODES = (0, 3)  # 3: the photograph was stored, but is held


class Cost(NamedTuple):
    """The resources that one operation used. `peak_mb` is 0 if memory was not measured."""

    cpu_seconds: float
    wall_seconds: float
    peak_mb: float = 0.0

    def __str__(self):
        memory = f"{self.peak_mb:5.0f} MB" if self.peak_mb else ""
        return f"{self.cpu_seconds:7.3f} s CPU {self.wall_seconds:7.3f} s wall {memory:8}"


def measure_process(*command, **popen_options):
    """Run `command`. Peak memory is that of the largest single process in its process tree."""
    # A child inherits its parent's peak RSS, so the command is started from a small launcher.
    launcher_command = [sys.executable, __file__, *map(str, command)]
    output = subprocess.check_output(launcher_command, text=True, **popen_options)
    return Cost(*map(float, output.split()))


def measure_call(function, *args, **kwargs):
    """Call `function` in this process, and return its CPU and wall time."""
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    function(*args, **kwargs)
    return Cost(time.process_time() - cpu_start, time.perf_counter() - wall_start)


def compute_median_cost(costs):
    """Return the median of each field of `costs`."""
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def print_cost(label, cost, note=""):
    print(f"{label:46}{cost}  {note}", flush=True)


def main(command):
    start_time = time.perf_counter()
    exit_code = subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wall_seconds = time.perf_counter() - start_time
    if exit_code not in SUCCESS_EXIT_CODES:
        sys.exit(f"{command} exited with code {exit_code}.")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss / 1024)


if __name__ == "__main__":
    main(sys.argv[1:])
