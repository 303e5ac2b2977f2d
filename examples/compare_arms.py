"""Compare two arms' mean change in exudate area, at the visit nearest a study day.

tracker export --level endpoint --pseudonymize --keep arm -o endpoints.csv
python examples/compare_arms.py endpoints.csv arm 365

A patient's two eyes are correlated, so the bootstrap resamples patients instead of eyes. This is
also valid if a patient has one eye in each arm.
"""

import csv
import sys
from collections import defaultdict

import numpy as np

WINDOW_DAYS = 45
RESAMPLE_COUNT = 10_000


def read_visits_by_eye(csv_path, arm_column):
    """Return the rows that have an arm, by (patient, eye, arm)."""
    visits_by_eye = defaultdict(list)
    with open(csv_path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row[arm_column]:
                visits_by_eye[row["patient"], row["eye"], row[arm_column]].append(row)
    return visits_by_eye


def find_nearest_change(visits, target_day):
    """Return the change in mm² at the measured visit nearest `target_day`, or None if too far."""
    candidates = []
    for visit in visits:
        if visit["change_from_baseline_mm2"] and visit["study_day"]:
            distance_days = abs(int(visit["study_day"]) - target_day)
            if distance_days <= WINDOW_DAYS:
                candidates.append((distance_days, visit["change_from_baseline_mm2"]))
    if not candidates:
        return None
    _, change_mm2 = min(candidates)
    return float(change_mm2)


def aggregate_by_patient(visits_by_eye, arms, target_day):
    """Return the summed change in mm², and the number of measured eyes, both as (patients, 2)."""
    change_sums = defaultdict(lambda: np.zeros(2))
    eye_counts = defaultdict(lambda: np.zeros(2))
    for (patient, _, arm), visits in visits_by_eye.items():
        change_mm2 = find_nearest_change(visits, target_day)
        if change_mm2 is not None:
            arm_index = arms.index(arm)
            change_sums[patient][arm_index] += change_mm2
            eye_counts[patient][arm_index] += 1
    return (
        np.reshape(list(change_sums.values()), (-1, 2)),
        np.reshape(list(eye_counts.values()), (-1, 2)),
    )


def compute_bootstrap_interval(change_sums, eye_counts):
    """Return the 95% interval of the second arm's mean change minus the first's."""
    patient_count = len(change_sums)
    probabilities = [1 / patient_count] * patient_count
    weights = np.random.default_rng(0).multinomial(patient_count, probabilities, RESAMPLE_COUNT)
    resampled_sums = weights @ change_sums
    resampled_counts = weights @ eye_counts
    has_both_arms = resampled_counts.all(axis=1)
    resampled_means = resampled_sums[has_both_arms] / resampled_counts[has_both_arms]
    return np.percentile(resampled_means[:, 1] - resampled_means[:, 0], [2.5, 97.5])


def main(csv_path, arm_column, target_day):
    visits_by_eye = read_visits_by_eye(csv_path, arm_column)
    enrolled_arms = [arm for _, _, arm in visits_by_eye]  # one item for each eye
    arms = sorted(set(enrolled_arms))
    if len(arms) != 2:
        sys.exit(f"{arm_column} must name two arms, and names {len(arms)}.")

    change_sums, eye_counts = aggregate_by_patient(visits_by_eye, arms, target_day)
    measured_counts = eye_counts.sum(axis=0)
    if not measured_counts.all():
        sys.exit(f"An arm has no eye measured within {WINDOW_DAYS} days of day {target_day}.")
    mean_changes_mm2 = change_sums.sum(axis=0) / measured_counts
    for arm, mean_mm2, measured_count in zip(arms, mean_changes_mm2, measured_counts, strict=True):
        print(
            f"{arm}: {mean_mm2:+.3f} mm² in the {measured_count:.0f} measured "
            f"of {enrolled_arms.count(arm)} eyes"
        )

    difference_mm2 = mean_changes_mm2[1] - mean_changes_mm2[0]
    lower_mm2, upper_mm2 = compute_bootstrap_interval(change_sums, eye_counts)
    print(
        f"{arms[1]} less {arms[0]}: {difference_mm2:+.3f} mm², "
        f"95% interval {lower_mm2:+.3f} to {upper_mm2:+.3f}"
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
