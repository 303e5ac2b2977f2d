"""The anatomy network's dataset, for landmarks and image quality.

Good photographs with synthetic degradations give dense labels of where an image is poor. Real
photographs, each with one image-level grade, supply the appearance of real poor quality.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tracker.anatomy.landmarks import locate_landmarks
from tracker.anatomy.prediction import CELL_PX, compute_anatomy_features, predict_anatomy
from tracker.errors import InputError
from tracker.imaging import contrast
from tracker.imaging.field_of_view import find_field_of_view
from tracker.imaging.frame import Frame, make_frame
from tracker.io.images import read_image
from tracker.research.datasets import (
    QUALITY_GRADES,
    Row,
    is_wide_field,
    list_files_by_stem,
    read_rows,
)
from tracker.research.simulation import camera
from tracker.research.training.augmentation import degradation, geometry
from tracker.research.training.augmentation.geometry import INPUT_SHAPE, AnatomyExample
from tracker.research.training.losses import AnatomyLabels, AnatomyTargets
from tracker.research.training.task import Batch, TrainingDataset

DEGRADED_SAMPLES_PER_BATCH = 6
GRADED_SAMPLES_PER_BATCH = 4
POSTERIOR_POLE_FRACTION = 0.45  # of a wide field's width: about the view of a 45° camera


class _Sample(NamedTuple):
    pixels: np.ndarray  # uint8 RGB
    field_mask: np.ndarray
    labels: AnatomyLabels


class AnatomyDataset(TrainingDataset):
    """Degraded and graded views of photographs, for `compute_anatomy_loss`."""

    def __init__(self, directory: Path, split: str | None) -> None:
        super().__init__()
        image_paths = list_files_by_stem(directory / "images")
        labels_path = directory / "labels.csv"
        try:
            rows = read_rows(labels_path, split)
            examples = [_load_example(image_paths[row["image"]], row) for row in rows]
        except (KeyError, ValueError) as error:
            raise InputError(
                f"Every row of {labels_path} needs an image that is in images/, and either "
                f"quality or disc_x, disc_y, fovea_x and fovea_y ({error})."
            ) from error

        self.ground_truth_examples = [
            example for example in examples if example.landmark_weight == 1
        ]
        if not self.ground_truth_examples:
            raise InputError(
                f"No row of {labels_path} has disc_x, disc_y, fovea_x and fovea_y. "
                "Add them to some rows."
            )
        located_examples = [example for example in examples if example.landmark_weight]
        self.good_examples = [
            example
            for example in located_examples
            if example.quality_grade == "good" and not example.is_wide_field
        ]
        # Each quality grade, and the wide fields, are sampled equally often.
        strata = []
        for grade in QUALITY_GRADES:
            strata.append([example for example in examples if example.quality_grade == grade])
        strata.append([example for example in located_examples if example.is_wide_field])
        self.strata = [stratum for stratum in strata if stratum]

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample views, with `AnatomyTargets`."""
        samples = [self._sample_degraded_view(rng) for _ in range(DEGRADED_SAMPLES_PER_BATCH)]
        if self.strata:
            samples += [self._sample_graded_view(rng) for _ in range(GRADED_SAMPLES_PER_BATCH)]
        samples = [_apply_postprocessing(rng, sample) for sample in samples]
        inputs = [compute_anatomy_features(sample.pixels, sample.field_mask) for sample in samples]
        cell_masks = [_downsample_to_cells(sample.field_mask) > 0.5 for sample in samples]
        targets = AnatomyTargets([sample.labels for sample in samples], np.stack(cell_masks))
        return Batch.from_images(inputs, targets)

    def _sample_degraded_view(self, rng: np.random.Generator) -> _Sample:
        """Sample a view with a synthetic degradation and its quality map."""
        examples = self.ground_truth_examples
        if self.good_examples and rng.random() < 0.25:
            examples = self.good_examples
        example = examples[rng.integers(len(examples))]
        image, landmarks = geometry.crop_random_view(rng, example)
        field_mask = geometry.sample_field_mask(rng)
        if rng.random() < 0.07:
            image = degradation.generate_non_fundus_image(rng, INPUT_SHAPE)
            quality_map = np.zeros((2, *INPUT_SHAPE), np.float32)
        else:
            colour_strength = rng.uniform(0.3, 1)
            if rng.random() < 0.7:
                image = _augment_colours(rng, image, colour_strength)
            _, fovea = landmarks
            image, quality_map = degradation.degrade_image(
                rng, image, fovea, example.vessel_contrast
            )
        gradability, _ = quality_map
        gradable_fraction = gradability[field_mask].mean()
        labels = AnatomyLabels(
            landmarks,
            landmark_weight=example.landmark_weight if gradable_fraction > 0.1 else 0.0,
            is_legible=gradable_fraction > 0.5,
            quality_map=np.stack([_downsample_to_cells(channel) for channel in quality_map]),
        )
        return _Sample(_simulate_sensor(rng, image), field_mask, labels)

    def _sample_graded_view(self, rng: np.random.Generator) -> _Sample:
        """Sample a view that preserves the real quality of a graded photograph."""
        stratum = self.strata[rng.integers(len(self.strata))]
        example = stratum[rng.integers(len(stratum))]
        is_legible = example.quality_grade in ("good", "usable")
        quality_grade: str | None = example.quality_grade
        if example.is_wide_field and example.landmark_weight > 0 and rng.random() < 0.5:
            image, landmarks = geometry.crop_posterior_pole(rng, example)
        else:
            image, landmarks = geometry.crop_full_field(rng, example)
            if example.is_wide_field and not is_legible:
                quality_grade = None

        # The colour changes, but the exposure hardly does, because the grade depends on it.
        recoloured = _augment_colours(rng, image, rng.uniform(0, 0.8))
        gain = np.exp(rng.normal(0, 0.18)) * image.mean() / recoloured.mean()
        pixels = _simulate_sensor(rng, recoloured * float(gain))
        labels = AnatomyLabels(
            landmarks, example.landmark_weight, is_legible, quality_grade=quality_grade
        )
        return _Sample(pixels, geometry.sample_field_mask(rng), labels)


def _load_example(path: Path, row: Row) -> AnatomyExample:
    """Load a photograph. If `row` has no landmarks, the shipped network pseudo-labels them."""
    photo = read_image(path)
    field = find_field_of_view(photo.pixels)
    is_wide = is_wide_field(row)
    field_px = geometry.WIDE_FIELD_PX if is_wide else geometry.STANDARD_FIELD_PX
    frame = make_frame(photo.pixels, field, field_px=field_px, photo_size=photo.size)
    centre = (np.array([field.x, field.y]) - field.box[:2]) * field_px / (2 * field.radius)
    quality_grade = row.get("quality", "")

    landmarks = np.array([centre, centre])
    landmark_weight = 0.0
    if row.get("disc_x") or not quality_grade:
        true_disc = [float(row["disc_x"]), float(row["disc_y"])]
        true_fovea = [float(row["fovea_x"]), float(row["fovea_y"])]
        landmarks = frame.crop.to_frame(np.array([true_disc, true_fovea]))
        landmark_weight = 1.0
    elif quality_grade != "reject":
        region = field
        if is_wide:
            region = field.crop_around(field.x, field.y, POSTERIOR_POLE_FRACTION * field.radius)
        predicted = locate_landmarks(predict_anatomy(photo, region))
        if predicted.side_is_clear and predicted.side == row.get("side", predicted.side):
            landmarks = frame.crop.to_frame(np.array([predicted.disc, predicted.fovea]))
            landmark_weight = 0.2 if quality_grade == "partial" else 0.5

    disc, _ = landmarks
    return AnatomyExample(
        canvas=geometry.extend_field(frame, centre, disc, field_px),
        field_px=field_px,
        landmarks=landmarks - centre,
        landmark_weight=landmark_weight,
        vessel_contrast=_measure_vessel_contrast(frame),
        quality_grade=quality_grade,
    )


def _measure_vessel_contrast(frame: Frame) -> float:
    green = frame.pixels[..., 1] + 4.0
    background = contrast.blur_masked_image(green, frame.field_mask, 6)
    relative_contrast = green / (background + 1e-6) - 1
    return -float(np.percentile(relative_contrast[frame.field_mask], 8))


def _augment_colours(rng: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    mean_colour = np.array(cv2.mean(image)[:3])
    transform = camera.sample_colour_transform(rng, mean_colour, strength)
    return transform(image)


def _simulate_sensor(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Round to uint8, sometimes with noise or JPEG compression."""
    mean_green = cv2.mean(image)[1]
    noise_sigma = min(rng.exponential(0.8), 0.05 * mean_green)
    if rng.random() >= 0.3:
        noise_sigma = 0.0
    jpeg_quality = int(rng.integers(70, 98)) if rng.random() < 0.3 else None
    return camera.simulate_exposure(rng, image, noise_sigma, jpeg_quality)


def _apply_postprocessing(rng: np.random.Generator, sample: _Sample) -> _Sample:
    """Sometimes rotate, enhance or sharpen a sample as software may, and drop its quality label."""
    if not sample.labels.is_legible:
        return sample
    choice = rng.random()
    if choice >= 0.2:
        return sample

    pixels = sample.pixels
    field_mask = sample.field_mask
    labels = replace(sample.labels, quality_map=None, quality_grade=None)
    if choice < 0.07:
        pixels = np.ascontiguousarray(pixels.swapaxes(0, 1))
        if rng.random() < 0.8:
            field_mask = field_mask.T.copy()
        labels = replace(labels, landmark_weight=0, is_rotated=True)
    elif choice < 0.14:
        pixels = degradation.apply_contrast_enhancement(rng, pixels * field_mask[..., None])
        labels = replace(labels, is_enhanced=True)
    else:
        # In-camera processing is no reason to hold a photograph, so it is not labelled enhanced.
        pixels = _simulate_in_camera_processing(rng, pixels)
    return _Sample(pixels, field_mask, labels)


def _simulate_in_camera_processing(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Sharpen uint8 RGB, and raise its global contrast."""
    gain = rng.uniform(1, 1.6)
    sharpening = rng.uniform(0, 0.8)
    pixels = cv2.addWeighted(pixels, 1 + sharpening, camera.blur_image(pixels, 1), -sharpening, 0)
    mean_colour = np.array(cv2.mean(pixels)[:3])
    return cv2.transform(pixels, np.column_stack([gain * np.eye(3), (1 - gain) * mean_colour]))


def _downsample_to_cells(image: np.ndarray) -> np.ndarray:
    """Return the mean of `image` in each of the network's output cells, flattened."""
    return contrast.downsample_image(image.astype(np.float32), CELL_PX).ravel()
