"""Create the dataset directories on which the shipped weights are trained and evaluated.

    python benchmarks/splits.py DATA OUTPUT_DIRECTORY

Every image is a symbolic link. Splits are by eye: no training eye is used for validation or tests.
"""

import csv
import sys
from pathlib import Path

from tracker.research.datasets import list_files_by_stem, read_rows

DRUSEN_VALIDATION_PATIENTS = ("person3", "person6")
FIRE_SHEEN_PAIRS = ("A10", "A11", "A12")


def create_link(source_path, directory):
    directory.mkdir(parents=True, exist_ok=True)
    link_path = directory / source_path.name
    link_path.unlink(missing_ok=True)
    link_path.symlink_to(source_path.resolve())


def write_labels(directory, rows):
    """Write labels.csv with every column of `rows` except `path`."""
    columns = dict.fromkeys(column for row in rows for column in row if column != "path")
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(columns), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def write_labelled_dataset(directory, rows):
    """Link the photographs of `rows` into `directory`, and write their image-level labels."""
    for row in rows:
        create_link(row["path"], directory / "images")
    write_labels(directory, rows)


def read_dataset_rows(dataset_directory, split=None):
    """Read a dataset's labels.csv, and add the `path` of each photograph."""
    return [
        row | {"path": dataset_directory / f"images/{row['image']}.jpg"}
        for row in read_rows(dataset_directory / "labels.csv", split)
    ]


def assign_splits(rows, id_column, validation_ids):
    """Set each row's `split`, by whether its `id_column` is in `validation_ids`."""
    for row in rows:
        row["split"] = "validation" if row[id_column] in validation_ids else "train"


def split_idrid(data_directory):
    """Return IDRiD's non-test rows: those with masks, and those with grades."""
    masked_rows = read_dataset_rows(data_directory / "idrid")
    graded_rows = read_dataset_rows(data_directory / "idrid_grading")
    test_eyes = {row["eye_id"] for row in masked_rows + graded_rows if row["split"] == "test"}
    masked_rows = [row for row in masked_rows if row["split"] == "train"]
    graded_rows = [
        row | {"patient": row["eye_id"]}
        for row in graded_rows
        if row["split"] == "train" and row["eye_id"] not in test_eyes
    ]

    masked_eyes = {row["eye_id"] for row in masked_rows}
    unmasked_eyes = {row["eye_id"] for row in graded_rows} - masked_eyes
    validation_eyes = {*sorted(masked_eyes)[4::9], *sorted(unmasked_eyes)[3::7]}
    assign_splits(masked_rows + graded_rows, "eye_id", validation_eyes)
    return masked_rows, graded_rows


def split_clinic(data_directory):
    rows = read_dataset_rows(data_directory / "clinic", "train")
    patients = sorted({row["patient"] for row in rows})
    assign_splits(rows, "patient", set(patients[2::6]))
    return rows


def split_drusen(data_directory):
    rows = [
        row | {"exudates": "no", "seen": "drusen", "patient": row["person"]}
        for row in read_dataset_rows(data_directory / "drusen")
    ]
    assign_splits(rows, "patient", DRUSEN_VALIDATION_PATIENTS)
    return rows


def select_retinopathy_rows(graded_rows):
    """Select IDRiD photographs with retinopathy, and label them by their oedema grade."""
    selected_rows = []
    for row in graded_rows:
        if row["dr_grade"] == "0":
            continue
        image_number = int(row["image"][-3:])
        if row["dme_grade"] == "0":
            selected_rows.append(row | {"exudates": "no"})
        elif image_number % 3 == 0:  # This camera has masks, so a third of these is sufficient.
            selected_rows.append(row | {"exudates": "yes"})
    return selected_rows


def create_idrid_links(data_directory, output_directory, masked_rows, graded_rows):
    """Link IDRiD's photographs that have pixel-level labels: a mask, or no disease."""
    for row in masked_rows:
        mask_path = data_directory / f"idrid/exudates/{row['image']}.png"
        create_link(row["path"], output_directory / row["split"] / "images")
        create_link(mask_path, output_directory / row["split"] / "exudates")
    for row in graded_rows:
        if row["dr_grade"] == "0" and row["dme_grade"] == "0":
            create_link(row["path"], output_directory / row["split"] / "healthy")


def create_healthy_links(data_directory, output_directory):
    """Link the photographs of RIDB, HRF and FIRE that have no exudates."""
    for stem, path in list_files_by_stem(data_directory / "ridb/images").items():
        person_number = int(stem[6:8])  # as in "person08_1"
        if person_number <= 5:
            split = "train"
        elif person_number == 6:
            split = "validation"
        else:
            split = "ridb"
        create_link(path, output_directory / split / "healthy")

    for stem, path in list_files_by_stem(data_directory / "hrf/images").items():
        image_number, diagnosis = stem.split("_")
        if diagnosis == "h":  # healthy
            split = "train" if int(image_number) <= 5 else "hrf"
        elif diagnosis == "g":  # glaucoma
            split = "train" if int(image_number) <= 10 else "validation"
        else:
            continue
        create_link(path, output_directory / split / "healthy")

    for stem, path in list_files_by_stem(data_directory / "fire/images").items():
        if stem.startswith(FIRE_SHEEN_PAIRS):
            create_link(path, output_directory / "sheen/healthy")


def main(data_directory, output_directory):
    masked_rows, graded_rows = split_idrid(data_directory)
    clinic_rows = split_clinic(data_directory)
    drusen_rows = split_drusen(data_directory)
    create_idrid_links(data_directory, output_directory, masked_rows, graded_rows)
    create_healthy_links(data_directory, output_directory)
    write_labelled_dataset(output_directory / "anatomy", graded_rows + clinic_rows)

    # These have no mask, only a label for whether they contain exudates.
    weakly_labelled_rows = clinic_rows + drusen_rows + select_retinopathy_rows(graded_rows)
    training_rows = [row for row in weakly_labelled_rows if row["split"] == "train"]
    validation_rows = [row for row in weakly_labelled_rows if row["split"] == "validation"]
    drusen_validation_rows = [row for row in drusen_rows if row["split"] == "validation"]
    write_labelled_dataset(output_directory / "train", training_rows)
    write_labelled_dataset(output_directory / "validation", validation_rows)
    write_labelled_dataset(output_directory / "drusen", drusen_validation_rows)

    # Eyes with drusen are scarce, so after evaluation the context classifier's last training steps
    # include the held-out ones.
    write_labelled_dataset(output_directory / "last", training_rows + drusen_validation_rows)
    for subdirectory in ("images", "exudates", "healthy"):
        for path in (output_directory / "train" / subdirectory).iterdir():
            create_link(path, output_directory / "last" / subdirectory)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
