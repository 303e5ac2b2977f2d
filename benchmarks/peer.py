"""Time retinalysis-registration and tracker on the same FIRE pairs, including file reading.

    python benchmarks/peer.py DATA [PEER_ENVIRONMENT]

The peer is AGPL and needs OpenCV 4, so it is installed in a separate virtual environment. This file
runs there too, so each package is imported only in the functions that use it.
"""

import csv
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import (
    TRACKER_COMMAND,
    Cost,
    compute_median_cost,
    measure_call,
    measure_process,
    print_cost,
)

PEER_REQUIREMENT = "retinalysis-registration==1.0.0"
DEFAULT_PEER_ENVIRONMENT = ".venv-peer"
PAIR_STRIDE = 8  # One in this many of FIRE's pairs is used.
BASELINE_DATE = "2026-01-01"
FOLLOW_UP_DATE = "2026-06-01"


def measure_peer_registration(first_path, second_path):
    from rtnls_registration import Registration, open_image

    return measure_call(lambda: Registration()(open_image(first_path), open_image(second_path)))


def measure_registration(first_path, second_path):
    import tracker

    return measure_call(tracker.register, first_path, second_path)


def measure_follow_up_ingest(first_path, second_path):
    import tracker

    with (
        tempfile.TemporaryDirectory() as directory,
        tracker.Store(Path(directory, "tracker.db")) as store,
    ):
        store.ingest("x", first_path, date=BASELINE_DATE)
        return measure_call(store.ingest, "x", second_path, date=FOLLOW_UP_DATE)


def measure_follow_up_command(first_path, second_path):
    with tempfile.TemporaryDirectory() as directory:
        command = [*TRACKER_COMMAND, "ingest", "--db", Path(directory, "tracker.db"), "x"]
        measure_process(*command, first_path, "--date", BASELINE_DATE)
        return measure_process(*command, second_path, "--date", FOLLOW_UP_DATE)


OPERATIONS = {
    "peer": measure_peer_registration,
    "register": measure_registration,
    "ingest": measure_follow_up_ingest,
}


def run_worker(operation, path_pairs):
    """Print the median `Cost` of `operation` as JSON. The first pair is a warm-up."""
    costs = [OPERATIONS[operation](*paths) for paths in path_pairs]
    median_cost = compute_median_cost(costs[1:])
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(median_cost._replace(peak_mb=peak_mb)))


def measure_in_subprocess(python_path, operation, path_pairs):
    """Call `run_worker` in a new process, so that the peak memory is that of `operation` alone."""
    command = [python_path, __file__, "--measure", operation, json.dumps(path_pairs)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    last_line = result.stdout.splitlines()[-1]
    return Cost(*json.loads(last_line))


def install_peer(environment_directory):
    subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
    pip_path = environment_directory / "bin/pip"
    subprocess.run([pip_path, "install", "--quiet", PEER_REQUIREMENT], check=True)


def list_path_pairs(data_directory):
    with (data_directory / "fire/pairs.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [
        [str(data_directory / f"fire/images/{row[column]}.jpg") for column in ("first", "second")]
        for row in rows[::PAIR_STRIDE]
    ]


def print_speedup(label, cost, peer_cost):
    cpu_speedup = peer_cost.cpu_seconds / cost.cpu_seconds
    wall_speedup = peer_cost.wall_seconds / cost.wall_seconds
    print_cost(
        label, cost, f"speedup {cpu_speedup:.2f} in CPU time, {wall_speedup:.2f} in wall time"
    )


def main(data_directory, environment_directory):
    if not environment_directory.exists():
        install_peer(environment_directory)
    peer_python_path = environment_directory / "bin/python"
    path_pairs = list_path_pairs(data_directory)

    peer_cost = measure_in_subprocess(peer_python_path, "peer", path_pairs)
    print_cost("peer: registration", peer_cost)
    cost = measure_in_subprocess(sys.executable, "register", path_pairs)
    print_speedup("tracker.register", cost, peer_cost)
    cost = measure_in_subprocess(sys.executable, "ingest", path_pairs)
    print_speedup("Store.ingest, a follow-up", cost, peer_cost)
    cost = compute_median_cost(measure_follow_up_command(*paths) for paths in path_pairs[1:])
    print_speedup("tracker ingest, a follow-up, new process", cost, peer_cost)

    many_lesion_pairs = [path_pairs[0]] * 6  # A01, an eye with hundreds of exudates
    peer_cost = measure_in_subprocess(peer_python_path, "peer", many_lesion_pairs)
    print_cost("peer: an eye with hundreds of exudates", peer_cost)
    cost = measure_in_subprocess(sys.executable, "ingest", many_lesion_pairs)
    print_speedup("Store.ingest, the same eye", cost, peer_cost)


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        run_worker(sys.argv[2], json.loads(sys.argv[3]))
    else:
        environment = sys.argv[2] if len(sys.argv) > 2 else DEFAULT_PEER_ENVIRONMENT
        main(Path(sys.argv[1]), Path(environment))
