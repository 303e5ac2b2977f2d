"""Measure the test-retest limit of each trial endpoint, on pairs of an unchanged eye.

python benchmarks/retest.py DATA
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import tracker
from tracker.exports.tables import ENDPOINTS
from tracker.research.datasets import read_rows


def export_endpoints(photo_paths):
    """Ingest `photo_paths` as yearly visits, and return one row of endpoints for each."""
    with (
        tempfile.TemporaryDirectory() as directory,
        tracker.Store(Path(directory, "tracker.db")) as store,
    ):
        for year, path in enumerate(photo_paths, 2010):
            store.ingest("x", path, date=f"{year}-01-01")
        output_path = Path(directory, "endpoints.json")
        store.export(output_path, format="json", level="endpoint")
        return json.loads(output_path.read_text())


def print_repeatability(endpoint, row_pairs):
    values = np.array([[row[endpoint] for row in pair] for pair in row_pairs], float)
    is_incomplete = np.isnan(values).any(axis=1)
    values = values[~is_incomplete]
    differences = np.abs(np.diff(values))
    limit = 1.96 * np.sqrt(np.mean(differences**2))  # Bland and Altman's repeatability coefficient
    print(
        f"{endpoint}, {len(values)}, {np.median(values):.3f}, {limit:.3f}, {differences.max():.3f}"
    )


def main(data_directory):
    row_pairs = [
        export_endpoints([data_directory / row["first"], data_directory / row["second"]])
        for row in read_rows(data_directory / "pairs/pairs.csv")
        if row["exudates"] == "same"
    ]
    exudate_pairs = [pair for pair in row_pairs if any(row["lesion_count"] for row in pair)]
    print(f"{len(exudate_pairs)} of {len(row_pairs)} unchanged pairs have exudate")
    print("endpoint, pairs, median value, 95% limit, largest difference")
    for endpoint in ENDPOINTS:
        print_repeatability(endpoint, exudate_pairs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
