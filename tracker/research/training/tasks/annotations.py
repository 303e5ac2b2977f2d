"""The annotation network's dataset: real retinas with synthetic annotations drawn on them."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tracker.errors import InputError
from tracker.imaging import contrast
from tracker.imaging.annotations import compute_annotation_features
from tracker.imaging.field_of_view import find_field_of_view
from tracker.imaging.frame import make_frame
from tracker.io.images import read_image
from tracker.research.datasets import list_files_by_stem
from tracker.research.simulation import camera
from tracker.research.training.augmentation.overlays import draw_random_annotation
from tracker.research.training.task import Batch, TrainingDataset

PATCH_SIZE_PX = 128
BATCH_SIZE = 16
MAX_PHOTO_COUNT = 600
CENTRES_PER_PHOTO = 200
FULL_COVERAGE_DIFFERENCE = 90  # the change in grey level at which a pixel is fully covered
# The coverage above which a pixel is labelled as annotation. A line one pixel wide in a large
# photograph covers a third of a patch pixel.
MIN_COVERAGE = 0.12


class _Example(NamedTuple):
    pixels: np.ndarray  # the working frame
    patch_centres: np.ndarray  # (n, 2), mostly on the strongest edges, which are hard negatives
    edge_strength: float  # of those edges


class AnnotationDataset(TrainingDataset):
    """Patches with and without annotations, for `compute_annotation_loss`."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        paths = list(list_files_by_stem(directory / "images").values())
        if not paths:
            raise InputError(
                f"{directory} contains no photographs. Put some without annotations in images/."
            )
        stride = len(paths) // MAX_PHOTO_COUNT + 1
        self.examples = [_load_example(path) for path in paths[::stride]]
        weights = np.array([example.edge_strength for example in self.examples]) ** 2 + 1
        self.hard_example_probabilities = weights / weights.sum()

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample patches, with bool masks of their annotations as the targets."""
        inputs = []
        masks = []
        for _ in range(BATCH_SIZE):
            patch, coverage = self._sample_patch(rng)
            inputs.append(compute_annotation_features(patch))
            masks.append(coverage > MIN_COVERAGE)
        return Batch.from_images(inputs, np.stack(masks))

    def _sample_patch(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return uint8 pixels, and the fraction of each pixel that an annotation covers."""
        probabilities = self.hard_example_probabilities if rng.random() < 0.6 else None
        example = self.examples[rng.choice(len(self.examples), p=probabilities)]
        # Annotations are drawn at a photograph's original resolution, and resized with it.
        log_zoom = rng.uniform(np.log(0.45), np.log(3))
        if rng.random() >= 0.7:
            log_zoom = 0.0
        zoom = np.exp(log_zoom)
        zoomed_size = round(PATCH_SIZE_PX * zoom)
        clean_patch = cv2.resize(_crop_clean_patch(rng, example), (zoomed_size, zoomed_size))

        patch = clean_patch
        if rng.random() < 0.55:
            for _ in range(rng.integers(1, 3)):
                patch = draw_random_annotation(rng, patch, zoom)
        difference = cv2.absdiff(patch, clean_patch).max(axis=2)
        coverage = np.minimum(difference / np.float32(FULL_COVERAGE_DIFFERENCE), 1)
        if rng.random() < 0.6:
            jpeg_quality = int(rng.integers(70, 98))
            patch = camera.simulate_exposure(rng, patch, noise_sigma=0, jpeg_quality=jpeg_quality)

        interpolation = cv2.INTER_CUBIC
        if zoom > 1:
            interpolation = rng.choice([cv2.INTER_AREA, cv2.INTER_LINEAR])
        size = (PATCH_SIZE_PX, PATCH_SIZE_PX)
        patch = cv2.resize(patch, size, interpolation=interpolation)
        coverage = cv2.resize(coverage, size, interpolation=interpolation)
        return patch, coverage


def _load_example(path: Path) -> _Example:
    photo = read_image(path)
    frame = make_frame(photo.pixels, find_field_of_view(photo.pixels))
    # Edge strength is measured in cells of 8 by 8 frame pixels.
    kernel = np.ones((3, 3))
    gradient = cv2.morphologyEx(frame.pixels[::2, ::2, 1], cv2.MORPH_GRADIENT, kernel)
    cell_mask = cv2.erode(frame.field_mask[::8, ::8].view(np.uint8).copy(), kernel, borderValue=0)
    edge_strengths = (contrast.downsample_image(gradient, 4) * cell_mask).ravel() + 1e-3

    weights = edge_strengths.astype(float) ** 4
    cell_count = len(weights)
    probabilities = 0.8 * (weights / weights.sum()) + 0.2 / cell_count
    cell_indices = np.random.default_rng(0).choice(cell_count, CENTRES_PER_PHOTO, p=probabilities)
    rows, columns = np.divmod(cell_indices, cell_mask.shape[1])
    patch_centres = 8.0 * np.column_stack([columns, rows])
    return _Example(frame.pixels, patch_centres, float(np.percentile(edge_strengths, 99.8)))


def _crop_clean_patch(rng: np.random.Generator, example: _Example) -> np.ndarray:
    """Crop a uint8 square of random size, and augment its orientation, colour and sharpness."""
    size = round(PATCH_SIZE_PX * rng.uniform(0.8, 1.6))
    centre = rng.choice(example.patch_centres) + rng.uniform(-40, 40, 2)
    pixels = cv2.getRectSubPix(example.pixels, (size, size), centre)
    image = np.ascontiguousarray(np.rot90(pixels, int(rng.integers(4))), np.float32)
    if rng.random() < 0.6:
        mean_colour = image.mean(axis=(0, 1))
        transform = camera.sample_colour_transform(rng, mean_colour, strength=rng.random())
        image = transform(image)
    if rng.random() < 0.4:  # Make edges stronger than those of any training photograph.
        image = camera.sharpen_image(image, amount=rng.uniform(0, 1.2), sigma_px=rng.uniform(1, 6))
    return camera.simulate_exposure(rng, image, noise_sigma=rng.exponential(1), jpeg_quality=None)
