"""Simulate a series of visits from one healthy photograph, with ground truth for every lesion."""

import csv
import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import skimage.data
from PIL import Image

from tracker.anatomy.preprocess import PreprocessedImage, preprocess_image
from tracker.anatomy.vessels import VESSEL_LEVEL, compute_vessel_map
from tracker.errors import InputError
from tracker.imaging import contrast
from tracker.imaging.field_of_view import find_field_of_view
from tracker.io.images import DecodedImage, read_image
from tracker.records import FileMetadata, LesionStatus
from tracker.research.simulation.camera import generate_smooth_noise, simulate_retake
from tracker.research.simulation.exudates import Deposit, Fate, plan_deposits, render_deposits

VISIT_INTERVAL_DAYS = 91
LAST_VISIT_DATE = dt.date(2026, 6, 1)
MAX_VISITS = 60
JPEG_QUALITY = 93
# The RGB that an exudate adds, as a fraction of the retina's green level.
RELATIVE_EXUDATE_COLOUR = np.array([0.36, 0.8, 0.08])
TEXTURE_SCALE_MM = 0.035
# Lesions avoid the edge of the gradable region, and the optic disc.
EDGE_EROSION_KERNEL_PX = 151
DISC_MARGIN_RADII = 1.6


@dataclass(frozen=True)
class SimulatedVisit:
    """One visit of a simulated series, with its ground-truth label image."""

    date: dt.date
    photograph: Path
    labels: Path  # a PNG whose pixel values are the lesion numbers


class _GroundTruthRow(NamedTuple):
    """One lesion at one visit. The field names are the header of fates.csv."""

    image: str
    date: dt.date
    lesion: int
    fate: str
    status: str
    x: float | None  # the centroid in the photograph's pixels; None if the lesion is not in it
    y: float | None
    area_mm2: float


def load_sample_retina() -> DecodedImage:
    """Load scikit-image's healthy left eye (Mikael Häggström, CC0)."""
    pixels = skimage.data.retina()
    height, width = pixels.shape[:2]
    return DecodedImage(pixels, (width, height), FileMetadata())


def simulate(
    folder: Path, source: Path | None = None, *, visits: int = 4, seed: int = 0
) -> list[SimulatedVisit]:
    """Write a series of visits whose exudates appear, grow, merge and resolve.

    Parameters
    ----------
    folder
        The output directory, which must be new or empty. It receives the photographs in `images/`,
        their label images in `exudates/`, and each lesion's status at each visit in `fates.csv`.
    source
        A photograph of a healthy eye with a gradable macula. By default, scikit-image's.
    visits
        The number of visits, from 1 to `MAX_VISITS`.
    seed
        The random seed. The same arguments give the same files.
    """
    _validate_arguments(folder, visits)
    photo = _load_source(source)
    preprocessed = preprocess_image(photo, str(source))
    anatomy = preprocessed.anatomy
    if preprocessed.get_ungradable_reason() or anatomy.fovea is None:
        raise InputError(
            f"{source} has no gradable macula to simulate lesions on. Choose another photograph."
        )
    clearance_px = _compute_clearance(preprocessed)

    rng = np.random.default_rng(seed)
    deposits = plan_deposits(rng, visits, clearance_px, anatomy.fovea, anatomy.px_per_mm)
    texture = generate_smooth_noise(rng, clearance_px.shape, TEXTURE_SCALE_MM * anatomy.px_per_mm)
    retina_green = np.median(photo.pixels[..., 1][clearance_px > 0])
    exudate_colour = RELATIVE_EXUDATE_COLOUR * retina_green
    field = find_field_of_view(photo.pixels)

    (folder / "images").mkdir(parents=True)
    (folder / "exudates").mkdir()
    series = []
    ground_truth: list[_GroundTruthRow] = []
    for visit_index in range(visits):
        date = LAST_VISIT_DATE - dt.timedelta(VISIT_INTERVAL_DAYS * (visits - 1 - visit_index))
        visit = SimulatedVisit(
            date,
            photograph=folder / f"images/simulated_{date}.jpg",
            labels=folder / f"exudates/simulated_{date}.png",
        )
        retina, labels = render_deposits(
            photo.pixels, deposits, visit_index, texture, exudate_colour
        )
        retake = simulate_retake(rng, retina, field)
        warped_labels = retake.warp_labels(labels)
        Image.fromarray(retake.pixels).save(visit.photograph, quality=JPEG_QUALITY)
        Image.fromarray(warped_labels).save(visit.labels, compress_level=1)
        series.append(visit)
        ground_truth += _iter_ground_truth(
            visit, visit_index, deposits, labels, warped_labels, anatomy.px_per_mm
        )
    with (folder / "fates.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_GroundTruthRow._fields)
        writer.writerows(ground_truth)
    return series


def _validate_arguments(output_directory: Path, visit_count: int) -> None:
    if not 1 <= visit_count <= MAX_VISITS:
        raise InputError(f"visits is {visit_count}; it must be from 1 to {MAX_VISITS}.")
    if not output_directory.exists():
        return
    if not output_directory.is_dir() or any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not an empty directory. Specify a new one.")


def _load_source(source: Path | None) -> DecodedImage:
    """Load the source, and take its decoded size for its full size: the series has that size."""
    photo = read_image(source) if source else load_sample_retina()
    height, width = photo.pixels.shape[:2]
    return DecodedImage(photo.pixels, (width, height), photo.metadata)


def _compute_clearance(preprocessed: PreprocessedImage) -> np.ndarray:
    """Return each photograph pixel's distance to a vessel, the disc or the gradable edge."""
    gradable_mask = preprocessed.gradable
    green = contrast.quantize_contrast(preprocessed.contrast[..., 1])
    vessel_map = compute_vessel_map(green, gradable_mask)
    free_mask = (gradable_mask & (vessel_map < VESSEL_LEVEL)).view(np.uint8)
    kernel = np.ones((EDGE_EROSION_KERNEL_PX, EDGE_EROSION_KERNEL_PX), np.uint8)
    free_mask &= cv2.erode(gradable_mask.view(np.uint8), kernel, borderValue=0)
    preprocessed.clear_disc(free_mask, DISC_MARGIN_RADII)
    return cv2.distanceTransform(preprocessed.frame.crop.warp_to_photo(free_mask), cv2.DIST_L2, 3)


def _iter_ground_truth(
    visit: SimulatedVisit,
    visit_index: int,
    deposits: list[Deposit],
    labels: np.ndarray,
    warped_labels: np.ndarray,
    px_per_mm: float,
) -> Iterator[_GroundTruthRow]:
    """Yield a row for each lesion that is present at `visit`, or has just resolved.

    Areas are measured in `labels`, the source's frame, and centroids in `warped_labels`, the
    frame of the visit's photograph.
    """
    areas_mm2 = np.bincount(labels[labels > 0], minlength=len(deposits) + 1) / px_per_mm**2
    rows, columns = np.nonzero(warped_labels)
    pixel_labels = warped_labels[rows, columns]
    for label, deposit in enumerate(deposits, 1):
        status = _get_true_status(deposit, visit_index, labels, label)
        if status is None:
            continue
        in_lesion = pixel_labels == label
        is_visible = in_lesion.any()
        yield _GroundTruthRow(
            image=visit.photograph.stem,
            date=visit.date,
            lesion=label,
            fate=deposit.fate,
            status=status,
            x=round(columns[in_lesion].mean(), 1) if is_visible else None,
            y=round(rows[in_lesion].mean(), 1) if is_visible else None,
            area_mm2=round(areas_mm2[label], 5),
        )


def _get_true_status(
    deposit: Deposit, visit_index: int, labels: np.ndarray, label: int
) -> LesionStatus | None:
    """Return a lesion's status, or None if it is absent at this visit and the previous one."""
    radius_px = deposit.radii_px[visit_index]
    previous_radius_px = deposit.radii_px[max(visit_index - 1, 0)]
    if not radius_px:
        return LesionStatus.RESOLVED if previous_radius_px else None
    if visit_index == 0:
        return LesionStatus.BASELINE
    if not previous_radius_px:
        return LesionStatus.NEW
    if deposit.fate == Fate.MERGES and _has_adjacent_lesion(labels, label):
        return LesionStatus.MERGED
    return LesionStatus.GROWN if radius_px > previous_radius_px else LesionStatus.STABLE


def _has_adjacent_lesion(labels: np.ndarray, label: int) -> bool:
    lesion_mask = (labels == label).view(np.uint8)
    neighbourhood = cv2.dilate(lesion_mask, np.ones((3, 3), np.uint8)).view(bool)
    adjacent_labels = set(np.unique(labels[neighbourhood]).tolist()) - {0, label}
    return bool(adjacent_labels)
