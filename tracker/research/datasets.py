"""Dataset directories: photographs with ground truth, as `train` and `evaluate` read them."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tracker.errors import InputError
from tracker.io.validation import is_system_file
from tracker.records import EXUDATE, LESION_TYPES, LesionType
from tracker.retinopathy import REFERABLE_GRADE

# The macula is gradable in the first two. In the last, even the main vessels are hard to trace.
QUALITY_GRADES = ("good", "usable", "partial", "reject")
# Findings in the `seen` column of labels.csv that resemble exudates.
LOOK_ALIKES = ("laser", "oil_or_fibrosis", "drusen")
# The values of the `exudates` column of labels.csv, as `Case.has_exudates`.
EXUDATE_LABELS = {"yes": True, "no": False, "unsure": None}
MAX_GRADE = 4  # ICDR grades: none, mild, moderate, severe, proliferative
# The lowest and the highest ICDR grade for each value of the `retinopathy` column.
GRADE_RANGES = {"none": (0, 0), "npdr": (1, 3), "pdr": (4, 4)}

Row = dict[str, str]


@dataclass(frozen=True)
class Case:
    """A photograph and its labels. A type that is neither masked nor absent is unlabelled."""

    path: Path
    masks: Mapping[LesionType, Path] = field(default_factory=dict)
    absent_types: frozenset[LesionType] = frozenset()
    grade_range: tuple[int, int] = (0, MAX_GRADE)  # the lowest and highest possible ICDR grade
    source: str = ""  # its camera or data set
    is_weakly_labelled: bool = False  # its exudates have at most an image-level label
    has_exudates: bool | None = False  # None if it is not known
    has_look_alikes: bool = False  # laser scars, oil, fibrosis or drusen

    @property
    def mask(self) -> Path | None:
        """The mask of its exudates."""
        return self.masks.get(EXUDATE)


def list_files_by_stem(directory: Path) -> dict[str, Path]:
    """Return the files of `directory` by name without suffix; none if it does not exist."""
    if not directory.is_dir():
        return {}
    paths = sorted(directory.iterdir())
    return {path.stem: path for path in paths if path.is_file() and not is_system_file(path.name)}


def read_rows(csv_path: Path, split: str | None = None) -> list[Row]:
    """Read a CSV file. Given `split`, return only the rows with that `split` or `use` value."""
    try:
        with csv_path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{csv_path} cannot be read: {error}. See docs/models.md.") from error
    if split is not None:
        rows = [row for row in rows if split in (row.get("split"), row.get("use"))]
    if not rows:
        scope = f" in the split {split!r}" if split else ""
        raise InputError(f"{csv_path} has no rows{scope}.")
    return rows


def has_look_alikes(row: Row) -> bool:
    """Return whether a row of labels.csv lists any of `LOOK_ALIKES`."""
    return any(finding in row.get("seen", "") for finding in LOOK_ALIKES)


def is_wide_field(row: Row) -> bool:
    """Return whether a row of labels.csv describes a wide-field photograph."""
    return "wide_field" in row.get("seen", "")


def list_cases(directory: Path, split: str | None = None) -> list[Case]:
    """List the photographs of `images/`, followed by those of `healthy/`.

    Parameters
    ----------
    directory
        The dataset. A photograph in `images/` needs a mask or an image-level label in labels.csv.
        One that has no mask and the quality `reject` is skipped. A photograph that has any mask
        has no lesion of a type whose mask directory exists and holds no file for it.
    split
        If given, only the photographs of `images/` in this split of labels.csv are listed.
    """
    image_paths = list_files_by_stem(directory / "images")
    mask_paths = {
        lesion_type: list_files_by_stem(directory / lesion_type.mask_directory)
        for lesion_type in list_masked_types(directory)
    }
    labels_path = directory / "labels.csv"
    rows_by_image = {}
    if split or labels_path.exists():
        rows_by_image = {row.get("image"): row for row in read_rows(labels_path, split)}

    cases = []
    for stem, path in image_paths.items():
        row = rows_by_image.get(stem, {})
        if split and not row:
            continue
        masks = {
            lesion_type: mask_path
            for lesion_type, paths in mask_paths.items()
            if (mask_path := paths.get(stem) or paths.get(f"{stem}_EX"))
        }
        if masks:
            absent_types = frozenset(mask_paths.keys() - masks.keys())
            cases.append(_create_case(path, row, masks, absent_types))
        elif row.get("exudates") not in EXUDATE_LABELS and not row.get("dr_grade"):
            raise InputError(
                f"{path} has no mask in {directory / 'exudates'}. Add one of the same name, "
                f"or move the photograph to {directory / 'healthy'} if it has no exudates."
            )
        elif row.get("quality") != "reject":
            cases.append(_create_case(path, row, {}, _infer_absent_types(row)))
    for path in list_files_by_stem(directory / "healthy").values():
        cases.append(Case(path, absent_types=frozenset([EXUDATE])))
    if not cases:
        raise InputError(
            f"{directory} contains no photographs. Put them in images/, and masks in exudates/."
        )
    return cases


def list_masked_types(directory: Path) -> list[LesionType]:
    """List the lesion types for which a dataset has a mask directory."""
    return [
        lesion_type
        for lesion_type in LESION_TYPES
        if (directory / lesion_type.mask_directory).is_dir()
    ]


def list_masked_photos(directory: Path, split: str | None = None) -> list[tuple[Path, Path | None]]:
    """List (photograph, exudate mask) for the cases with pixel-level labels; None means empty."""
    cases = list_cases(directory, split)
    return [(case.path, case.mask) for case in cases if not case.is_weakly_labelled]


def _create_case(
    path: Path, row: Row, masks: Mapping[LesionType, Path], absent_types: frozenset[LesionType]
) -> Case:
    if EXUDATE in masks or EXUDATE in absent_types:
        has_exudates: bool | None = EXUDATE in masks
    else:
        has_exudates = EXUDATE_LABELS.get(row.get("exudates", ""))
    return Case(
        path=path,
        masks=masks,
        absent_types=absent_types,
        grade_range=_read_grade_range(row),
        source=row.get("source", ""),
        is_weakly_labelled=EXUDATE not in masks and not (masks and EXUDATE in absent_types),
        has_exudates=has_exudates,
        has_look_alikes=not masks and has_look_alikes(row),
    )


def _infer_absent_types(row: Row) -> frozenset[LesionType]:
    """Return the lesion types that the grades in a row of labels.csv rule out."""
    _, max_grade = _read_grade_range(row)
    absent_types = {
        lesion_type for lesion_type in LESION_TYPES if lesion_type.min_grade > max_grade
    }
    if row.get("exudates") == "no" or row.get("dme_grade") == "0":
        absent_types.add(EXUDATE)
    elif row.get("exudates") == "yes":
        absent_types.discard(EXUDATE)
    return frozenset(absent_types)


def _read_grade_range(row: Row) -> tuple[int, int]:
    """Return the lowest and highest ICDR grade that a row of labels.csv allows."""
    if grade := row.get("dr_grade"):
        if grade not in map(str, range(MAX_GRADE + 1)):
            raise InputError(
                f"The dr_grade of {row.get('image')!r} is {grade!r}; it must be 0 to {MAX_GRADE}."
            )
        return int(grade), int(grade)
    min_grade, max_grade = GRADE_RANGES.get(row.get("retinopathy", ""), (0, MAX_GRADE))
    is_referable = row.get("exudates") == "yes" or "laser" in row.get("seen", "")
    if is_referable and max_grade >= REFERABLE_GRADE:
        min_grade = max(min_grade, REFERABLE_GRADE)
    return min_grade, max_grade
