"""Plot each eye's exudate area from an export, optionally coloured by a manifest column.

tracker export --format csv --pseudonymize --keep arm -o visits.csv
python examples/cohort_plot.py visits.csv cohort.png arm
"""

import csv
import datetime as dt
import sys
from collections import defaultdict

from matplotlib.figure import Figure

DAYS_PER_MONTH = 30.44


def read_visits_by_eye(csv_path):
    """Return the rows that have an area and a recorded date, by (patient, eye)."""
    visits_by_eye = defaultdict(list)
    with open(csv_path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["area_mm2"] and row["date_assumed"] == "False":
                visits_by_eye[row["patient"], row["eye"]].append(row)
    return visits_by_eye


def plot_areas(visits_by_eye, group_column):
    """Plot one line for each eye, with one colour for each value of `group_column`."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    lines_by_group = {}
    for visits in visits_by_eye.values():
        group = "all eyes" if group_column is None else visits[0][group_column]
        dates = [dt.date.fromisoformat(visit["date"]) for visit in visits]
        months = [(date - dates[0]).days / DAYS_PER_MONTH for date in dates]
        areas_mm2 = [float(visit["area_mm2"]) for visit in visits]
        colour = lines_by_group[group].get_color() if group in lines_by_group else None
        lines = axes.plot(months, areas_mm2, "o-", color=colour, alpha=0.6)
        lines_by_group[group] = lines[0]
    axes.set(xlabel="Months since the first visit", ylabel="Exudate area (mm²)", ylim=(0, None))
    # Matplotlib parses text between dollar signs as a formula.
    legend_labels = [group.replace("$", r"\$") for group in lines_by_group]
    axes.legend(lines_by_group.values(), legend_labels)
    return figure


def main(csv_path, output_path, group_column=None):
    figure = plot_areas(read_visits_by_eye(csv_path), group_column)
    figure.savefig(output_path, dpi=150)


if __name__ == "__main__":
    main(*sys.argv[1:4])
