"""Create the dataset directories on which the lesion network is trained and calibrated.

    python benchmarks/lesion_splits.py DATA DDR DEEPDRID OUTPUT_DIRECTORY

DDR and DEEPDRID hold those two datasets at full size, in the layout of DATA/idrid. The output has
the subdirectories train/ and validation/, and no test photograph is in either.
"""

import sys
from pathlib import Path

from splits import (
    assign_splits,
    create_link,
    read_dataset_rows,
    split_clinic,
    split_drusen,
    split_idrid,
    write_labelled_dataset,
)

from tracker.records import LESION_TYPES
from tracker.research.datasets import list_files_by_stem


def split_ddr(ddr_directory):
    """Hold out half of the official validation split, and train on the rest of it too."""
    rows = [row for row in read_dataset_rows(ddr_directory) if row["split"] != "test"]
    validation_images = sorted(row["image"] for row in rows if row["split"] == "validation")
    assign_splits(rows, "image", set(validation_images[::2]))
    return rows


def split_deepdrid(deepdrid_directory):
    rows = read_dataset_rows(deepdrid_directory, "train")
    patients = sorted({row["patient"] for row in rows})
    assign_splits(rows, "patient", set(patients[2::5]))
    return rows


def split_healthy_eyes(data_directory):
    """Return rows for the eyes of RIDB and HRF that have no retinopathy and are not for testing."""
    splits_by_path = {}
    for stem, path in list_files_by_stem(data_directory / "ridb/images").items():
        person_number = int(stem[6:8])  # as in "person08_1"
        if person_number <= 6:
            splits_by_path[path] = "validation" if person_number == 6 else "train"
    for stem, path in list_files_by_stem(data_directory / "hrf/images").items():
        image_number, diagnosis = stem.split("_")
        if diagnosis == "h" and int(image_number) <= 5:
            splits_by_path[path] = "train"
        elif diagnosis == "g":
            splits_by_path[path] = "train" if int(image_number) <= 10 else "validation"
    return [
        {"image": path.stem, "path": path, "split": split, "dr_grade": "0"}
        for path, split in splits_by_path.items()
    ]


def main(data_directory, ddr_directory, deepdrid_directory, output_directory):
    idrid_masked_rows, idrid_graded_rows = split_idrid(data_directory)
    masked_rows = idrid_masked_rows + split_ddr(ddr_directory)
    rows = [
        *masked_rows,
        *idrid_graded_rows,
        *split_clinic(data_directory),
        *split_deepdrid(deepdrid_directory),
        *split_healthy_eyes(data_directory),
        *(row | {"dr_grade": "0"} for row in split_drusen(data_directory)),
    ]
    for row in rows:
        row["source"] = row["path"].parents[1].name
    for split in ("train", "validation"):
        split_rows = [row for row in rows if row["split"] == split]
        write_labelled_dataset(output_directory / split, split_rows)
    for row in masked_rows:
        for lesion_type in LESION_TYPES:
            mask_path = row["path"].parents[1] / lesion_type.mask_directory / f"{row['image']}.png"
            if mask_path.exists():
                create_link(mask_path, output_directory / row["split"] / lesion_type.mask_directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
